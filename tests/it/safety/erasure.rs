//! `PURGE`.

use std::fs;

use rowlake::datafusion::common::ScalarValue;
use rowlake::{ErrorKind, Lake};

use crate::support::duckdb::DuckDb;
use crate::support::{Place, Sql, assert_sound, files_under};

on_both!(
    the_rows_leave_every_snapshot_and_every_byte,
    a_dropped_or_replaced_table_is_purged_too,
    what_expired_tables_and_emptied_partitions_left_is_purged,
    what_is_beyond_reach_is_reported,
    a_purge_beside_writers_loses_none_of_their_rows,
    bad_statements_change_nothing,
);

const SECRET: &str = "zz-erase-me@example.org";

/// The person is in a flushed file, a merged one, a rewritten one, one with a dropped column, and in inlined versions.
fn history() -> String {
    format!(
        "CALL set_option('parquet_compression', 'uncompressed');
         CREATE TABLE t (id BIGINT, email VARCHAR, gone INT);
         INSERT INTO t VALUES (1, 'a', 1), (2, '{SECRET}', 2), (3, 'c', 3); UPDATE t SET gone = 9 WHERE id < 3; CALL flush_inlined_data();
         INSERT INTO t SELECT value, CASE WHEN value % 10 = 5 THEN '{SECRET}' ELSE 'm' || value END, 0 FROM range(10, 60);
         DELETE FROM t WHERE id BETWEEN 20 AND 35; OPTIMIZE t; CALL create_tag('kept'); DELETE FROM t WHERE id IN (44, 45);
         ALTER TABLE t DROP gone; ALTER TABLE t ADD p INT DEFAULT 7; ALTER TABLE t SET PARTITIONED BY (email);
         CALL rewrite_data_files(delete_threshold => 0.1); DELETE FROM t WHERE id = 57;
         ALTER TABLE t RENAME TO u; INSERT INTO u VALUES (70, '{SECRET}', 1), (71, 'x', 1); UPDATE u SET p = 2 WHERE id >= 70"
    )
}

/// A query of each snapshot, and of the change feed.
async fn queries(lake: &Lake) -> Vec<String> {
    let newest = lake.current_snapshot().await.unwrap().0;
    let name = |version| if version > newest - 3 { "u" } else { "t" };
    let mut queries: Vec<_> = (1..=newest)
        .map(|version| format!("SELECT *, rowid FROM {} AT (VERSION => {version}) ORDER BY id", name(version)))
        .collect();
    queries.push(format!("FROM table_changes('u', 1, {newest}) ORDER BY 1, 2, 3"));
    queries
}

async fn without_the_secret(lake: &Lake, queries: &[String]) -> Vec<Vec<String>> {
    let mut results = Vec::new();
    for query in queries {
        results.push(lake.run(query).await.into_iter().filter(|row| !row.contains(SECRET)).collect());
    }
    results
}

/// The files, folders and catalog tables that still have the secret.
async fn traces(place: &Place) -> Vec<String> {
    let has_it = |bytes: &[u8]| bytes.windows(11).any(|part| part == &SECRET.as_bytes()[..11]);
    // Closing the catalog's file here would release this process's locks on it.
    let read = |file: &std::path::Path| std::process::Command::new("cat").arg(file).output().unwrap().stdout;
    let mut found: Vec<_> = files_under(place.folder.path()).into_iter().filter(|file| has_it(&read(file))).collect();
    let folders = fs::read_dir(place.data_path().join("main/t")).unwrap().map(|entry| entry.unwrap().path());
    found.extend(folders.filter(|folder| has_it(folder.as_os_str().as_encoded_bytes())));
    let mut found: Vec<_> = found.iter().map(|path| path.display().to_string()).collect();
    if place.postgres.is_some() {
        let hex: String = SECRET.bytes().take(11).map(|byte| format!("{byte:02x}")).collect();
        let sampled = "SELECT tablename::text FROM pg_stats WHERE schemaname = current_schema()";
        let values = "concat(most_common_vals, histogram_bounds)";
        found.extend(place.raw(&format!("{sampled} AND {values} ~ '{}|{hex}'", &SECRET[..11])).await);
        for table in place.raw("SELECT tablename::text FROM pg_tables WHERE schemaname = current_schema()").await {
            found.extend(
                place.raw(&format!("SELECT '{table}' FROM {table} r WHERE r::text ~ '{}|{hex}'", &SECRET[..11])).await,
            );
        }
    }
    found
}

async fn the_rows_leave_every_snapshot_and_every_byte(place: Place) {
    let (lake, other) = (place.with(&history()).await, place.open().await);
    let queries = queries(&lake).await;
    let expected = without_the_secret(&other, &queries).await;
    #[cfg(all(feature = "iceberg", feature = "delta"))]
    for format in [rowlake::TableFormat::Iceberg, rowlake::TableFormat::Delta] {
        lake.export(format, "u").await.unwrap();
    }
    lake.run(&format!("INSERT INTO u VALUES (80, '{SECRET}', 1)")).await;
    if place.postgres.is_some() {
        place.raw("ANALYZE ducklake_file_column_stats, ducklake_file_partition_value").await;
    }
    assert!(traces(&place).await.len() > 5);

    let (mut session, secret) = (lake.session(), [ScalarValue::from(SECRET)]);
    let report: Vec<(i64, i64, String)> = session.query("PURGE FROM u WHERE email = $1", &secret).await.unwrap();
    assert_eq!(report[0].0, 8);
    assert!(
        report[0].2.contains("backups") && report[0].2.contains("PostgreSQL") == place.postgres.is_some(),
        "{report:?}"
    );
    assert_eq!(traces(&place).await, [""; 0]);
    for handle in [&lake, &other, &place.open().await] {
        for (query, rows) in queries.iter().zip(&expected) {
            assert_eq!(&handle.run(query).await, rows, "{query}");
        }
    }
    assert_sound(&lake).await;
    assert!(lake.one(&format!("PURGE FROM u WHERE email = '{SECRET}'")).await.starts_with("0 0 "));
    lake.run("INSERT INTO u VALUES (90, 'y', 1); CHECKPOINT; VACUUM RETAIN 0 HOURS").await;
    assert_sound(&lake).await;
    place.assert_no_orphans().await;
}

async fn a_dropped_or_replaced_table_is_purged_too(place: Place) {
    let rows = format!("SELECT value AS id, CASE WHEN value = 3 THEN '{SECRET}' END AS email FROM range(20)");
    let lake = place.with(&format!("CREATE TABLE t AS {rows}; INSERT INTO t VALUES (20, '{SECRET}'); CREATE OR REPLACE TABLE t AS {rows}; DROP TABLE t")).await;
    assert!(lake.one("PURGE FROM t WHERE email IS NOT NULL").await.starts_with("3 2 "));
    for version in 1..=3 {
        assert_eq!(lake.one(&format!("SELECT count(*), count(email) FROM t AT (VERSION => {version})")).await, "19 0");
    }
    assert_eq!(traces(&place).await, [""; 0]);
    assert_sound(&lake).await;
    lake.run("VACUUM RETAIN 0 HOURS").await;
    assert_eq!(place.objects().len(), 0);
}

async fn what_expired_tables_and_emptied_partitions_left_is_purged(place: Place) {
    let expire = "CALL expire_snapshots(older_than => now())";
    for (then, exists) in [
        (format!("CREATE TABLE u AS FROM t; DROP TABLE t; ALTER TABLE u RENAME TO t; {expire}"), true),
        (format!("CREATE OR REPLACE TABLE t AS FROM t; {expire}"), true),
        (format!("DROP TABLE t; {expire}"), false),
        ("DELETE FROM t WHERE id = 3; OPTIMIZE t; VACUUM RETAIN 0 HOURS".into(), true),
        // No export can have this column.
        ("ALTER TABLE t ADD pause INTERVAL".into(), true),
    ] {
        let place = place.another();
        let rows = format!("SELECT value, CASE WHEN value = 3 THEN '{SECRET}' ELSE 'a' END FROM range(20)");
        let lake = place
            .with(&format!("CREATE TABLE t (id BIGINT, email VARCHAR) PARTITIONED BY (email); INSERT INTO t {rows}"))
            .await;
        #[cfg(feature = "delta")]
        if !then.contains("VACUUM") {
            lake.export(rowlake::TableFormat::Delta, "t").await.unwrap();
        }
        let outcome = lake.attempt(&format!("{then}; PURGE FROM t WHERE id = 3")).await;
        assert_eq!(
            outcome.as_ref().err().map(|error| error.kind()),
            (!exists).then_some(ErrorKind::NotFound),
            "{outcome:?}"
        );
        assert_eq!(traces(&place).await, [""; 0], "{then}");
        assert_sound(&lake).await;
    }
}

async fn what_is_beyond_reach_is_reported(place: Place) {
    let lake = place
        .with("CREATE TABLE t AS SELECT 1 AS other; CREATE OR REPLACE TABLE t AS SELECT value AS id FROM range(20)")
        .await;
    let shared = place.folder.path().join("shared.parquet");
    fs::copy(&place.objects()[0], &shared).unwrap();
    lake.run(&format!("CALL add_data_files('t', '{}'); UPDATE t SET id = 99 WHERE id = 4", shared.display())).await;
    let reading = lake.session().sql("FROM t").await.unwrap().create_physical_plan().await.unwrap();
    let report = lake.one("PURGE FROM t WHERE id = 4").await;
    for place in ["do not match (2)", "shared.parquet, which is not the lake's", "being read (1;", "an earlier table"] {
        assert!(report.contains(place), "{place} is not in {report}");
    }
    drop(reading);
    assert!(lake.one("PURGE FROM t WHERE id = 4").await.starts_with("0 1 ") && shared.exists());
    let report = lake.one("ALTER TABLE t RENAME id TO old; ALTER TABLE t ADD id INT; PURGE FROM t WHERE id = 5").await;
    assert!(report.contains("an earlier column named id"), "{report}");
}

async fn a_purge_beside_writers_loses_none_of_their_rows(place: Place) {
    let lake = place.with("CREATE TABLE t AS SELECT value AS id, 0 AS n FROM range(100)").await;
    let other_writer = place.open().await;
    let writing = async {
        for round in 0..20 {
            other_writer
                .run(&format!(
                    "UPDATE t SET n = n + 1 WHERE id IN (0, 50, 1 + {round} % 5); {}",
                    ["OPTIMIZE t", "SELECT 1"][round % 2]
                ))
                .await;
        }
    };
    let purging = async {
        for id in 1..=5 {
            lake.run(&format!("PURGE FROM t WHERE id = {id}")).await;
        }
    };
    tokio::join!(writing, purging);
    assert_eq!(lake.one("SELECT count(*), sum(n) FROM t").await, "95 40");
    let newest = lake.current_snapshot().await.unwrap();
    assert_eq!(
        lake.one(&format!("SELECT count(*) FROM table_changes('t', 1, {newest}) WHERE id BETWEEN 1 AND 5")).await,
        "0"
    );
    assert_sound(&lake).await;
}

async fn bad_statements_change_nothing(place: Place) {
    let lake = place.with("CREATE TABLE t AS FROM range(20)").await;
    for (sql, naming) in [
        ("PURGE FROM t", "WHERE"),
        ("PURGE FROM t WHERE", "a condition"),
        ("PURGE FROM t WHERE value", "not a condition"),
        ("PURGE FROM t WHERE value = 1, value = 2", "not one expression"),
        ("PURGE FROM t WHERE value > 1 LIMIT 1", "no clause"),
        ("PURGE FROM t WHERE value > 1 other", "not one expression"),
        ("PURGE FROM t WHERE nothing = 1", "nothing"),
        ("PURGE FROM nowhere WHERE value = 1", "nowhere"),
        ("PURGE FROM t WHERE value IN (SELECT 1)", "subquery"),
        ("PURGE FROM t WHERE random() < 2", "the same answer"),
        ("BEGIN; PURGE FROM t WHERE value = 1", "inside BEGIN"),
    ] {
        let error = lake.attempt(sql).await.unwrap_err();
        assert!(error.to_string().contains(naming), "{sql}: {error}");
    }
    place
        .builder()
        .read_only(true)
        .open()
        .await
        .unwrap()
        .fails("PURGE FROM t WHERE true", ErrorKind::Invalid, "read-only")
        .await;
    assert_eq!(lake.current_snapshot().await.unwrap().0, 1);
}

mod duckdb {
    use super::*;

    on_both!(
        #[ignore = "needs DuckDB: use tests/run"]
        it_reads_what_a_purge_leaves
    );

    async fn it_reads_what_a_purge_leaves(place: Place) {
        let (lake, mut duckdb) = (place.with(&history()).await, DuckDb::attach(&place));
        let mut queries = queries(&lake).await;
        queries.pop();
        let expected = without_the_secret(&lake, &queries).await;
        assert_eq!(duckdb.run("SELECT max(email) FROM u"), [SECRET]);
        lake.run(&format!("PURGE FROM u WHERE email = '{SECRET}'")).await;
        for (query, rows) in queries.iter().zip(&expected) {
            assert_eq!(&duckdb.run(query), rows, "{query}");
        }
        let totals = "SELECT count(*), min(id), max(email) FROM u WHERE id > 0";
        assert_eq!(
            duckdb.run(&format!("INSERT INTO u VALUES (90, 'b', 1); CHECKPOINT; {totals}")),
            lake.run(totals).await
        );
        assert_sound(&lake).await;
    }
}
