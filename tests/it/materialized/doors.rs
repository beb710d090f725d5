//! Views through the Rust API and a host's context.

use rowlake::arrow::array::AsArray;
use rowlake::arrow::datatypes::Int64Type;
use rowlake::datafusion::prelude::SessionContext;
use rowlake::{At, ErrorKind, Prepared, SnapshotId};

use crate::support::{Place, Sql, assert_error, ids};

on_both!(every_door_reads_a_view_as_it_is_now_and_none_writes, a_write_that_read_a_view_has_read_its_tables);

const LAKE: &str = "CREATE TABLE t AS SELECT value AS id FROM range(4); \
    CREATE MATERIALIZED VIEW v AS SELECT sum(id) AS id FROM t; CREATE VIEW plain AS FROM v";

async fn every_door_reads_a_view_as_it_is_now_and_none_writes(place: Place) {
    let (lake, context) = (place.with(LAKE).await, SessionContext::new());
    lake.register(&context, "lake").unwrap();
    lake.append("t", ids([10])).await.unwrap();
    for sql in
        ["SELECT * FROM lake.main.v", "SELECT * FROM lake.main.plain", "SELECT max(id) FROM lake.main.v WHERE id > 0"]
    {
        assert_eq!([context.one(sql).await, lake.session_with(&context).one(sql).await], ["16", "16"]);
    }
    // A frame is read at the snapshot of its first scan, by which the view may have been refreshed.
    let frame = context.sql("SELECT * FROM lake.main.v").await.unwrap();
    lake.run("INSERT INTO t VALUES (1); REFRESH MATERIALIZED VIEW v; INSERT INTO t VALUES (1)").await;
    assert_eq!(crate::support::lines(frame).await.unwrap(), ["18"]);
    context.run("INSERT INTO lake.main.t SELECT id FROM lake.main.v").await;
    assert_eq!(place.builder().read_only(true).open().await.unwrap().one("FROM v").await, "36");
    assert_eq!(lake.at(At::from(SnapshotId(4))).await.unwrap().one("FROM v").await, "16");

    assert_eq!(lake.last_changed("v").await.unwrap(), lake.current_snapshot().await.unwrap());
    let copied = place.folder.path().join("v.csv");
    lake.run(&format!("COPY v TO '{}'", copied.display())).await;
    assert_eq!(std::fs::read_to_string(copied).unwrap(), "id\n36\n");
    context.fails("INSERT INTO lake.main.v VALUES (1)", ErrorKind::Invalid, "cannot be written to").await;
    assert_error(lake.append("v", ids([1])).await, ErrorKind::Invalid, "main.v is a materialized view");
    assert_error(lake.upsert("v", ids([1])).await, ErrorKind::Invalid, "main.v is a materialized view");
    assert_eq!(context.catalog("lake").unwrap().schema_names(), ["main"]);
}

async fn a_write_that_read_a_view_has_read_its_tables(place: Place) {
    let lake = place.with(LAKE).await;
    let mut session = lake.session();
    session.run("BEGIN; INSERT INTO t FROM v").await;
    lake.append("t", ids([10])).await.unwrap();
    session.fails("COMMIT", ErrorKind::Conflict, "may have matched").await;
}

#[tokio::test]
async fn a_lookup_by_the_key_of_its_table_finds_the_current_row() {
    let place = Place::sqlite();
    let lake = place
        .with("CREATE TABLE t (id BIGINT PRIMARY KEY, n BIGINT); INSERT INTO t VALUES (1, 10); CREATE MATERIALIZED VIEW v AS FROM t")
        .await;
    let (mut session, by_id) = (lake.session(), Prepared::new("SELECT n FROM v WHERE id = $1").unwrap());
    for (change, expected) in
        [("UPDATE t SET n = 11", &[11][..]), ("DELETE FROM t", &[]), ("INSERT INTO t VALUES (1, 12)", &[12])]
    {
        lake.run(change).await;
        let batches = session.fetch(&by_id, &[1_i64.into()]).await.unwrap();
        let found = batches.iter().flat_map(|batch| batch.column(0).as_primitive::<Int64Type>().values().to_vec());
        assert_eq!(Vec::from_iter(found), expected, "{change}");
    }
}
