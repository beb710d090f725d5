//! Damage gives an error that names its place, and leaves other tables usable.

use std::fs;

use rowlake::ErrorKind;

use crate::support::{Place, Sql};

on_both!(a_damaged_file_is_named, a_damaged_inlined_value_is_named);

async fn a_damaged_file_is_named(place: Place) {
    place.with("CREATE TABLE t AS FROM range(5000); CREATE TABLE u AS FROM range(50)").await;
    let [file, other] = &place.objects()[..] else { panic!("not two files") };
    let (whole, name) = (fs::read(file).unwrap(), file.file_name().unwrap().to_str().unwrap());
    let scrambled = [&whole[..4], &[0xFF; 200], &whole[204..]].concat();
    for damage in [
        None,
        Some(Vec::new()),
        Some(whole[..whole.len() / 2].to_vec()),
        Some(fs::read(other).unwrap()),
        Some(scrambled),
    ] {
        match damage {
            Some(bytes) => fs::write(file, bytes).unwrap(),
            None => fs::remove_file(file).unwrap(),
        }
        let lake = place.open().await;
        lake.fails("SELECT sum(value) FROM t", ErrorKind::Corrupt, name).await;
        assert_eq!(lake.one("SELECT sum(value) FROM u").await, "1225");
    }
}

async fn a_damaged_inlined_value_is_named(place: Place) {
    place.with("CREATE TABLE t AS SELECT DATE '2024-01-01' AS day; CREATE TABLE u AS SELECT 1").await;
    place.raw("UPDATE ducklake_inlined_data_1_1 SET day = 'soon'").await;
    let lake = place.open().await;
    lake.fails(
        "FROM t",
        ErrorKind::Corrupt,
        "ducklake_inlined_data_1_1 holds the unusable value \"soon\" in column day",
    )
    .await;
    lake.fails("CALL flush_inlined_data()", ErrorKind::Corrupt, "soon").await;
    assert_eq!((lake.one("FROM u").await, place.objects().len()), ("1".into(), 1));
}
