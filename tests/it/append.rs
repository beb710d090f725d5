//! `Lake::append`, and where its rows go.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use futures::future::join_all;
use parquet::file::reader::{FileReader, SerializedFileReader};
use rowlake::arrow::array::*;
use rowlake::arrow::datatypes::Int8Type;
use rowlake::{AppendOptions, ErrorKind, SnapshotId};

use crate::support::store::TestStore;
use crate::support::{Place, Sql, assert_error, eventually, ids};

on_both!(
    columns_match_by_name,
    new_columns_are_added_only_when_asked,
    a_bad_append_changes_nothing,
    only_small_writes_are_inlined,
    a_large_write_is_one_described_file,
    files_end_at_the_target_size,
    a_failed_or_dropped_write_leaves_no_file,
    waiting_appends_share_commits_and_fail_alone,
    a_table_too_wide_to_inline_still_works
);

fn batch<const N: usize>(columns: [(&str, ArrayRef); N]) -> RecordBatch {
    RecordBatch::try_from_iter(columns).unwrap()
}

async fn columns_match_by_name(place: Place) {
    let lake =
        place.with("CREATE SCHEMA s; CREATE TABLE s.t (id BIGINT, kind TEXT, n INT DEFAULT 7, seen TIMESTAMPTZ)").await;
    let rows = batch([
        ("SEEN", Arc::new(TimestampMillisecondArray::from(vec![1500]).with_timezone("Asia/Tokyo"))),
        ("kind", Arc::new(DictionaryArray::<Int8Type>::from_iter(["click"]))),
        ("Id", Arc::new(UInt8Array::from(vec![1]))),
    ]);
    assert_eq!(lake.append("s.t", [rows, ids([2])]).await.unwrap(), SnapshotId(3));
    assert_eq!(lake.run("FROM s.t ORDER BY id").await, ["1 click 7 1970-01-01T00:00:01.500Z", "2 NULL 7 NULL"]);
    assert_eq!(lake.append("s.t", ids([])).await.unwrap(), SnapshotId(3));

    let stream =
        lake.session().sql("SELECT value AS id FROM range(3, 100)").await.unwrap().execute_stream().await.unwrap();
    assert_eq!(lake.append("s.t", stream).await.unwrap(), SnapshotId(4));
    assert_eq!(lake.one("SELECT sum(id) FROM s.t").await, "4950");
}

async fn a_bad_append_changes_nothing(place: Place) {
    let lake = place.with("CREATE TABLE t (id INT NOT NULL, note TEXT)").await;
    let one = |name, array: ArrayRef| batch([(name, array)]);
    for (bad, naming) in [
        (one("id", Arc::new(StringArray::from(vec!["1"]))), "column \"id\" of table main.t: a value of type VARCHAR"),
        (one("id", Arc::new(Float64Array::from(vec![1.5]))), "1.5 does not fit type INTEGER without losing digits"),
        (ids([i64::MAX]), "9223372036854775807 is not a value of type INTEGER"),
        (one("id", Arc::new(Int32Array::from(vec![None]))), "column \"id\" of table main.t: NULL"),
        (one("note", Arc::new(StringArray::from(vec!["x"]))), "column \"id\" of table main.t: NULL"),
        (one("idd", Arc::new(Int32Array::from(vec![1]))), "table main.t has no column \"idd\""),
    ] {
        assert_error(lake.append("t", bad.clone()).await, ErrorKind::Invalid, naming);
        assert_error(lake.append("t", [ids(0..300_000), bad]).await, ErrorKind::Invalid, naming);
    }
    assert_error(lake.append("u", ids([1])).await, ErrorKind::NotFound, "main.u");
    assert_eq!((lake.current_snapshot().await.unwrap(), place.objects().len()), (SnapshotId(1), 0));
}

async fn only_small_writes_are_inlined(place: Place) {
    let lake = place.with("CREATE TABLE t (id BIGINT, big TEXT)").await;
    let mut objects = Vec::new();
    let mut write = async |rows: RecordBatch| {
        lake.append("t", rows).await.unwrap();
        objects.push(place.objects().len());
    };
    write(ids(0..10)).await;
    write(ids(0..11)).await;
    write(batch([("big", Arc::new(StringArray::from(vec!["x".repeat(1 << 20)])))])).await;
    let keeper = lake.maintain(Default::default());
    write(ids(0..1000)).await;
    write(ids(0..1001)).await;
    keeper.shutdown().await.unwrap();
    write(ids(0..11)).await;
    assert_eq!(objects, [0, 1, 2, 2, 3, 4]);
    assert_eq!(place.open().await.one("SELECT count(*), max(length(big)) FROM t").await, "2034 1048576");
}

async fn a_large_write_is_one_described_file(place: Place) {
    let query = "SELECT value AS id, nullif(value % 3, 0)::TEXT AS tag, 1e0 / (value - 5) * (value - 5) AS x FROM range(300000)";
    place.with(&format!("CREATE TABLE t AS {query}")).await;
    let [path] = &place.objects()[..] else { panic!("not one file") };
    let bytes = std::fs::read(path).unwrap();
    let reader = SerializedFileReader::new(std::fs::File::open(path).unwrap()).unwrap();
    let fields = reader.metadata().file_metadata().schema().get_fields();
    assert_eq!(fields.iter().map(|field| field.get_basic_info().id()).collect::<Vec<_>>(), [1, 2, 3]);
    assert_eq!(reader.num_row_groups(), 3);

    let footer = u32::from_le_bytes(bytes[bytes.len() - 8..][..4].try_into().unwrap());
    let file = "SELECT record_count || ' ' || file_size_bytes || ' ' || footer_size || ' ' || row_id_start FROM ducklake_data_file";
    assert_eq!(place.raw(file).await, [format!("300000 {} {footer} 0", bytes.len())]);
    let stats = "SELECT value_count || ' ' || null_count || ' ' || min_value || ' ' || max_value || ' ' || \
        CASE WHEN contains_nan THEN 'nan' ELSE '-' END FROM ducklake_file_column_stats WHERE column_size_bytes > 0 ORDER BY column_id";
    assert_eq!(
        place.raw(stats).await,
        ["300000 0 0 299999 -", "200000 100000 1 2 -", "300000 0 0.9999999999999999 1.0 nan"]
    );
}

/// Different ids that no encoding makes small.
fn scattered(count: i64) -> RecordBatch {
    ids((0..count).map(|id| BuildHasherDefault::<DefaultHasher>::new().hash_one(id).cast_signed()))
}

async fn files_end_at_the_target_size(place: Place) {
    let lake = place.with("CREATE TABLE t (id BIGINT); CALL set_option('target_file_size', '100KB')").await;
    lake.append("t", scattered(100_000)).await.unwrap();
    assert!(place.objects().len() > 2);
    assert_eq!(lake.one("SELECT count(DISTINCT id), (SELECT id FROM current_snapshot()) FROM t").await, "100000 2");
    assert_eq!(place.raw("SELECT max(row_id_start + record_count) FROM ducklake_data_file").await, ["100000"]);
}

async fn a_failed_or_dropped_write_leaves_no_file(place: Place) {
    let (lake, store) = TestStore::lake(&place).await;
    lake.run("CREATE TABLE t (id BIGINT); CALL set_option('target_file_size', '100KB')").await;
    store.fail_writes.store(true, SeqCst);
    assert_error(lake.append("t", ids(0..2000)).await, ErrorKind::Unavailable, "main/t/ducklake-");
    store.fail_writes.store(false, SeqCst);

    let rows = futures::StreamExt::chain(futures::stream::iter([Ok(scattered(200_000))]), futures::stream::pending());
    let endless: rowlake::datafusion::execution::SendableRecordBatchStream =
        Box::pin(rowlake::datafusion::physical_plan::stream::RecordBatchStreamAdapter::new(ids([]).schema(), rows));
    tokio::select! {
        _ = lake.append("t", endless) => panic!("the stream has no end"),
        () = eventually("files", async || place.objects().len() > 2) => {}
    }
    eventually("no files", async || place.objects().is_empty()).await;
    assert_eq!(lake.one("SELECT count(*) FROM t").await, "0");
}

async fn waiting_appends_share_commits_and_fail_alone(place: Place) {
    let lake =
        place.with("CREATE TABLE t (id BIGINT); CREATE TABLE gone (id BIGINT); CREATE TABLE broken (id BIGINT)").await;
    place.with("DROP TABLE gone").await;
    place.raw("DROP TABLE ducklake_inlined_data_3_3").await;
    for odd in [None, Some("gone"), Some("broken")] {
        let table = |id| odd.filter(|_| id == 50).unwrap_or("t");
        let outcomes = join_all((0..100).map(|id| lake.append(table(id), ids([id])))).await;
        let failed: Vec<_> = (0..).zip(&outcomes).filter(|(_, outcome)| outcome.is_err()).map(|(id, _)| id).collect();
        assert_eq!(failed, odd.map_or(vec![], |_| vec![50]));
        if odd.is_none() {
            assert!(lake.current_snapshot().await.unwrap() < SnapshotId(50));
        }
    }
    assert_eq!(lake.one("SELECT count(*) FROM t").await, "298");
    assert_eq!(place.raw("SELECT count(DISTINCT row_id) FROM ducklake_inlined_data_1_1").await, ["298"]);

    // Each SQL statement keeps a snapshot of its own.
    let before = lake.current_snapshot().await.unwrap();
    join_all((0..20).map(|_| lake.run("INSERT INTO t VALUES (1)"))).await;
    assert_eq!(lake.current_snapshot().await.unwrap().0, before.0 + 20);
    assert_eq!(lake.one(&format!("SELECT count(*) FROM t AT (VERSION => {})", before.0 + 7)).await, "305");
}

async fn a_table_too_wide_to_inline_still_works(place: Place) {
    for width in [280, 2100] {
        let each = |item: &dyn Fn(usize) -> String| (0..width).map(item).collect::<Vec<_>>().join(", ");
        let (columns, values) =
            (each(&|n| format!("c{n} DECIMAL(38,1)")), each(&|_| "1234567890123456789012345678901234567.8".into()));
        let lake = place.with(&format!("CREATE OR REPLACE TABLE t ({columns}); INSERT INTO t VALUES ({values})")).await;
        assert_eq!(lake.one("SELECT c279 FROM t").await, "1234567890123456789012345678901234567.8");
        assert_eq!(place.objects().len(), usize::from(width > 280));
    }
}

async fn new_columns_are_added_only_when_asked(place: Place) {
    let lake = place.with("CREATE TABLE t (id BIGINT, s STRUCT(a BIGINT), seen TIMESTAMP DEFAULT now()); INSERT INTO t (id) VALUES (0)").await;
    let rows = async |query: &str| lake.session().sql(query).await.unwrap().collect().await.unwrap();
    let (wider, adding) = (
        rows("SELECT 1 AS ID, {'b': ['x'], 'a': 1} AS s, 1.5 AS extra").await,
        AppendOptions::default().with_new_columns(true),
    );
    assert_error(lake.append("t", wider.clone()).await, ErrorKind::Invalid, "no column \"extra\"");
    assert_error(
        lake.append_with("t", rows("SELECT 'x' AS id, 1 AS never").await, &adding).await,
        ErrorKind::Invalid,
        "column \"id\"",
    );

    let other = place.open().await;
    let racing = [&lake, &other].repeat(4).into_iter().map(|lake| lake.append_with("t", wider.clone(), &adding));
    assert!(join_all(racing).await.iter().all(Result::is_ok));
    assert_eq!(
        other.run("SELECT * EXCLUDE (seen), count(seen) FROM t GROUP BY id, s, extra ORDER BY id").await,
        ["0 NULL NULL 1", "1 {a: 1, b: [x]} 1.5 8"]
    );
}
