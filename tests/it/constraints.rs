//! CHECK constraints and append-only tables, by the ways to write that are not a session's SQL.

use rowlake::datafusion::prelude::SessionContext;
use rowlake::{AppendOptions, Batches, ErrorKind, Import};

use crate::support::duckdb::DuckDb;
use crate::support::{Place, Sql, assert_error, assert_sound, ids};

on_both!(every_writer_checks_its_rows, no_writer_takes_rows_from_an_append_only_table);
on_both!(
    #[ignore = "needs DuckDB: use tests/run"]
    duckdb_reads_what_it_does_not_enforce
);

async fn every_writer_checks_its_rows(place: Place) {
    let lake = place.with("CREATE TABLE t (id BIGINT PRIMARY KEY CONSTRAINT small CHECK (id < 50))").await;
    let naming = "(id) = (50) violates the constraint small";
    let error = assert_error(lake.append("t", ids(0..60)).await, ErrorKind::Invalid, naming);
    assert_eq!(error.sqlstate(), "23514");
    assert_error(lake.upsert("t", ids([50])).await, ErrorKind::Invalid, naming);
    for name in ["rows.csv", "rows.parquet"] {
        let file = place.folder.path().join(name).display().to_string();
        lake.run(&format!("COPY (SELECT value AS id FROM range(60)) TO '{file}'")).await;
        lake.fails(&format!("COPY t FROM '{file}'"), ErrorKind::Invalid, naming).await;
        assert_error(lake.import("t", [&file], &Import::default()).await, ErrorKind::Invalid, naming);
        if name.ends_with("parquet") {
            lake.fails(&format!("CALL add_data_files('t', '{file}')"), ErrorKind::Invalid, naming).await;
        }
    }
    let context = SessionContext::new();
    lake.register(&context, "lake").unwrap();
    context.run("INSERT INTO lake.main.t VALUES (1)").await;
    context.fails("INSERT INTO lake.main.t VALUES (50)", ErrorKind::Invalid, naming).await;
    context.fails("UPDATE lake.main.t SET id = 50", ErrorKind::Invalid, naming).await;
    assert_eq!(lake.run("FROM t").await, ["1"]);

    // A backup keeps the constraints, and the sequences too.
    assert_eq!(lake.one("CREATE SEQUENCE s START 7; SELECT nextval('s')").await, "7");
    let (backup, other) = (place.folder.path().join("backup"), place.another());
    lake.backup(&backup).await.unwrap();
    let restored = other.builder().restore(&backup).await.unwrap();
    restored.fails("INSERT INTO t VALUES (50)", ErrorKind::Invalid, naming).await;
    assert_eq!(restored.one("SELECT nextval('s')").await, "8");
}

async fn no_writer_takes_rows_from_an_append_only_table(place: Place) {
    let lake = place.with("CREATE TABLE t (id BIGINT PRIMARY KEY) TBLPROPERTIES (rowlake_append_only = true)").await;
    lake.append("t", ids(0..3)).await.unwrap();
    lake.upsert("t", ids([3])).await.unwrap();
    assert_error(lake.delete_keys("t", ids([1])).await, ErrorKind::Invalid, "append-only");
    let context = SessionContext::new();
    lake.register(&context, "lake").unwrap();
    context.fails("DELETE FROM lake.main.t", ErrorKind::Invalid, "append-only").await;
    context.fails("INSERT OVERWRITE lake.main.t VALUES (9)", ErrorKind::Invalid, "append-only").await;
    assert_eq!(lake.one("CHECKPOINT; SELECT count(*) FROM t").await, "4");
}

async fn duckdb_reads_what_it_does_not_enforce(place: Place) {
    let lake = place.with("CREATE SCHEMA s; CREATE SEQUENCE ids; CREATE TABLE t (id BIGINT CHECK (id < 50))").await;
    lake.run("INSERT INTO t SELECT nextval('ids') FROM range(40); ALTER TABLE t SET SCHEMA s").await;
    assert_sound(&lake).await;
    let mut duckdb = DuckDb::attach(&place);
    assert_eq!(duckdb.run("INSERT INTO s.t VALUES (50); SELECT sum(id) FROM s.t"), ["870"]);
    let faults = lake.verify(true).await.unwrap();
    assert!(
        faults.len() == 1 && faults[0].to_string().contains("(50) violates the constraint t_id_check"),
        "{faults:?}"
    );

    duckdb.run("ALTER TABLE s.t RENAME id TO other");
    lake.fails("INSERT INTO s.t VALUES (1)", ErrorKind::Invalid, "constraint t_id_check of table s.t").await;
    lake.run("ALTER TABLE s.t DROP CONSTRAINT t_id_check; INSERT INTO s.t VALUES (1)").await;
}

#[tokio::test]
async fn a_column_that_an_append_widens_is_checked_again() {
    let (place, options) = (Place::sqlite(), AppendOptions::default().with_new_columns(true));
    let lake = place.with("CREATE TABLE t (id INT)").await;
    let row = |n: serde_json::Value| Batches::from_rows([serde_json::json!({ "n": n })]).unwrap();
    lake.append_with("t", row(10.into()), &options).await.unwrap();
    lake.run("ALTER TABLE t ADD CHECK (length(n::VARCHAR) < 4)").await;
    assert_error(lake.append_with("t", row(1.5.into()), &options).await, ErrorKind::Invalid, "(n) = (10.0) violates");
}
