//! Data files and delete files that are missing, cut short, swapped or scrambled.

use std::fs;
use std::path::{Path, PathBuf};

use rowlake::ErrorKind;

use super::{BYSTANDER, assert_bystander_works};
use crate::support::{Place, Sql, assert_error, assert_sound, seeds};

on_both!(a_damaged_file_is_named, a_changed_value_is_neither_read_nor_merged);

/// Two data files that differ only in their values, and likewise two delete files.
const TWINS: &str = "CREATE TABLE t TBLPROPERTIES (parquet_compression = 'uncompressed') AS FROM range(1000, 1100);
    INSERT INTO t FROM range(2000, 2100); DELETE FROM t WHERE value < 1020 OR value >= 2080";
const ANSWER: &str = "160 247920";
const QUERY: &str = "SELECT count(*), sum(value) FROM t";

fn name(file: &Path) -> &str {
    file.file_name().unwrap().to_str().unwrap()
}

/// The data files, and then the delete files.
fn twins(place: &Place) -> [PathBuf; 4] {
    let mut files = crate::support::files_under(&place.data_path().join("main/t"));
    files.sort_by_key(|file| name(file).contains("-delete"));
    files.try_into().unwrap()
}

async fn a_damaged_file_is_named(place: Place) {
    place.with(&format!("{TWINS}; {BYSTANDER}")).await;
    let files = twins(&place);
    for (index, file) in files.iter().enumerate() {
        let [whole, twin, other_kind] = [index, index ^ 1, index ^ 2].map(|index| fs::read(&files[index]).unwrap());
        assert_eq!(whole.len(), twin.len());
        for (case, bytes) in [
            ("missing", None),
            ("empty", Some(Vec::new())),
            ("halved", Some(whole[..whole.len() / 2].to_vec())),
            ("a byte short", Some(whole[..whole.len() - 1].to_vec())),
            ("zeroed", Some(vec![0; whole.len()])),
            ("shifted", Some([b"PAR1", &whole[..]].concat())),
            ("swapped with its twin", Some(twin)),
            ("swapped with the other kind", Some(other_kind)),
        ] {
            bytes.map_or_else(|| fs::remove_file(file), |bytes| fs::write(file, bytes)).unwrap();
            let (lake, case) = (place.open().await, format!("{} {case}", name(file)));
            for sql in [QUERY, "UPDATE t SET value = 0", "OPTIMIZE t"] {
                let error = lake.attempt(sql).await.expect_err(&case);
                assert!(
                    error.kind() == ErrorKind::Corrupt && error.to_string().contains(name(file)),
                    "{case}: {error:?}"
                );
            }
            let faults = lake.verify(false).await.unwrap();
            assert!(matches!(&faults[..], [fault] if fault.to_string().contains(name(file))), "{case}: {faults:?}");
            assert_bystander_works(&lake, &case).await;
        }
        fs::write(file, whole).unwrap();
    }
    assert_eq!(place.open().await.one(QUERY).await, ANSWER);
}

async fn a_changed_value_is_neither_read_nor_merged(place: Place) {
    let lake = place.with(TWINS).await;
    let file = &twins(&place)[0];
    let whole = fs::read(file).unwrap();
    let mut changed = whole.clone();
    changed[whole.windows(8).position(|bytes| bytes == 1050_i64.to_le_bytes()).unwrap()] ^= 1;
    fs::write(file, changed).unwrap();
    for sql in [QUERY, "OPTIMIZE t"] {
        assert!(assert_error(lake.attempt(sql).await, ErrorKind::Corrupt, name(file)).to_string().contains("checksum"));
    }
    assert!(lake.verify(true).await.unwrap()[0].to_string().contains("checksum"));
    fs::write(file, whole).unwrap();
    assert_sound(&lake).await;
}

#[tokio::test]
async fn a_row_group_with_another_count_is_named() {
    let place = Place::sqlite();
    place.with(TWINS).await;
    let file = &twins(&place)[0];
    let mut bytes = fs::read(file).unwrap();
    // Thrift's form of 100, whose last place in the footer is the row group's count.
    let count = bytes.windows(3).rposition(|field| field == [0x16, 0xC8, 0x01]).unwrap();
    bytes[count + 2] = 0x28;
    fs::write(file, bytes).unwrap();
    let error = assert_error(place.open().await.attempt(QUERY).await, ErrorKind::Corrupt, name(file));
    assert!(error.to_string().contains("its footer does not match"), "{error}");
}

#[tokio::test]
async fn a_changed_byte_anywhere_ends_in_the_right_answer_or_an_error() {
    let place = Place::sqlite();
    place.with(TWINS).await;
    let uncached = place.builder().with_cache_bytes(0).open().await.unwrap();
    for (mut seed, file) in twins(&place).iter().flat_map(|file| seeds().map(move |seed| (seed, file))) {
        let whole = fs::read(file).unwrap();
        for offset in seed.sample(0..whole.len(), 60) {
            let mut changed = whole.clone();
            changed[offset] ^= seed.within(1..256) as u8;
            fs::write(file, changed).unwrap();
            // A filter reads the statistics and the page index.
            let queries = [
                (QUERY, ANSWER),
                ("SELECT sum(value) FROM t WHERE value BETWEEN 1050 AND 2009", "73770"),
                ("SELECT min(value), max(value) FROM t", "1020 2079"),
                ("SELECT value FROM t ORDER BY value DESC LIMIT 1", "2079"),
            ];
            // On a handle with a cache, the first query of a column notes it, the second decodes it, and the rest find it.
            let cached = place.open().await;
            let runs =
                queries[..2].iter().map(|query| (&uncached, query)).chain(queries.iter().map(|query| (&cached, query)));
            for (lake, &(query, answer)) in runs {
                match lake.attempt(query).await {
                    Ok(rows) => assert_eq!(rows, [answer], "byte {offset} of {file:?}"),
                    Err(error) => {
                        assert!(error.to_string().contains(".parquet"), "byte {offset} of {file:?}: {error:?}")
                    }
                }
            }
        }
        fs::write(file, whole).unwrap();
    }
}

mod duckdb {
    use super::*;
    use crate::support::duckdb::DuckDb;

    #[tokio::test]
    #[ignore = "needs DuckDB: use tests/run"]
    async fn its_swapped_files_are_found() {
        let place = Place::sqlite();
        DuckDb::attach(&place).run(
            "CALL lake.set_option('parquet_compression', 'uncompressed');
             CREATE TABLE t AS SELECT range AS value FROM range(1000, 1100); INSERT INTO t FROM range(2000, 2100);
             DELETE FROM t WHERE value < 1020 OR value >= 2080",
        );
        let [data, other_data, ..] = twins(&place);
        // Our index would refuse this, and a read-only open makes none.
        let open = async || place.builder().read_only(true).open().await.unwrap();
        let swap = "UPDATE ducklake_delete_file SET data_file_id = 1 - data_file_id";
        place.raw(swap).await;
        open().await.fails(QUERY, ErrorKind::Corrupt, "it deletes from").await;
        place.raw(swap).await;
        // Nothing in its data files says which they are.
        fs::copy(other_data, &data).unwrap();
        assert!(open().await.verify(true).await.unwrap()[0].to_string().contains(name(&data)));
    }
}
