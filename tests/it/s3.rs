//! Lakes in a real S3 server, which the `AWS_*` variables name.

use std::process::Command;
use std::time::Duration;

use futures::TryStreamExt;
use rowlake::object_store::aws::{AmazonS3, AmazonS3Builder};
use rowlake::object_store::path::Path;
use rowlake::object_store::{ObjectStore, ObjectStoreExt};
use rowlake::{Cleanup, ErrorKind, Pool, Schedule};

use crate::cli::rowlake;
use crate::support::duckdb::DuckDb;
use crate::support::{MARK, ORPHAN, Place, Sql, eventually, ids, variable};

on_both!(
    #[ignore = "needs an S3 server: use tests/run"]
    a_lake_lives_its_whole_life_in_a_bucket,
    a_large_file_goes_up_in_parts,
    files_are_copied_to_a_bucket_and_imported_from_it,
    the_scheduler_works_on_a_pool,
    a_store_that_cannot_be_used_gets_no_lake,
    an_outage_fails_only_what_needs_files,
);

struct Bucket {
    store: AmazonS3,
    lake: Path,
}

impl Bucket {
    fn of(place: &Place) -> Self {
        let url = variable("ROWLAKE_TEST_S3");
        let store = AmazonS3Builder::from_env().with_url(&url).with_allow_http(true).build().unwrap();
        Self { store, lake: place.data_path().strip_prefix(url).unwrap().to_str().unwrap().into() }
    }

    async fn keys(&self) -> Vec<Path> {
        let all: Vec<_> =
            self.store.list(Some(&self.lake)).map_ok(|object| object.location).try_collect().await.unwrap();
        all.into_iter().filter(|key| key.filename() != Some(MARK)).collect()
    }
}

async fn a_lake_lives_its_whole_life_in_a_bucket(place: Place) {
    let place = place.on_s3();
    let (bucket, totals) = (Bucket::of(&place), "SELECT count(*), sum(id), count(DISTINCT p) FROM t");
    let lake = place
        .with(
            "CREATE TABLE t (id BIGINT, p VARCHAR) PARTITIONED BY (p);
             INSERT INTO t SELECT value, ['a/b', '50% + é?#', NULL][value % 3 + 1] FROM range(90);
             INSERT INTO t SELECT value, 'a/b' FROM range(90, 120); INSERT INTO t VALUES (120, '');
             DELETE FROM t WHERE id < 45; UPDATE t SET id = 0 WHERE id = 50",
        )
        .await;
    assert_eq!(place.open().await.one(totals).await, "76 6220 3");
    lake.run("CHECKPOINT").await;
    assert_eq!(lake.one(&format!("{totals} AT (VERSION => 3)")).await, "120 7140 2");

    // Of two strays, only the one under the data path is an orphan.
    let strays = ["", "2"].map(|suffix| format!("{}{suffix}/{ORPHAN}.parquet", bucket.lake).into());
    for stray in &strays {
        bucket.store.put(stray, "x".into()).await.unwrap();
    }
    assert_eq!(lake.delete_orphaned_files(&Cleanup::all()).await.unwrap(), [format!("s3://lakes/{}", strays[0])]);
    bucket.store.head(&strays[1]).await.unwrap();

    let (folder, copy) = (place.folder.path().join("backup"), place.another().on_s3());
    lake.backup(&folder).await.unwrap();
    let restored = copy.builder().restore(&folder).await.unwrap();
    assert_eq!((restored.one(totals).await, restored.verify(true).await.unwrap().len()), ("76 6220 3".into(), 0));

    lake.run("CALL rewrite_data_files(delete_threshold => 0); VACUUM RETAIN 0 HOURS").await;
    assert_eq!((bucket.keys().await.len(), lake.verify(true).await.unwrap().len()), (4, 0));
    let local = place.another();
    local.with("CREATE TABLE t AS SELECT value AS id FROM range(20)").await;
    let outside = Path::from(format!("{}2/in/0.parquet", bucket.lake));
    bucket.store.put(&outside, std::fs::read(&local.objects()[0]).unwrap().into()).await.unwrap();
    let pattern = format!("{}2/*/*.parquet", place.data_path().display());
    lake.run(&format!("CREATE TABLE added (id BIGINT); CALL add_data_files('added', '{pattern}')")).await;
    assert_eq!(lake.one("SELECT count(*), sum(id) FROM added").await, "20 190");

    bucket.store.delete(&bucket.keys().await[0]).await.unwrap();
    place.open().await.fails(totals, ErrorKind::Corrupt, "the file is missing").await;
    lake.run("DROP TABLE t; DROP TABLE added; VACUUM RETAIN 0 HOURS").await;
    assert_eq!(bucket.keys().await, []);
    bucket.store.head(&outside).await.unwrap();
}

async fn a_large_file_goes_up_in_parts(place: Place) {
    let place = place.on_s3();
    let lake = place.with("CALL set_option('parquet_compression', 'uncompressed'); CREATE TABLE t AS SELECT value AS id, value || repeat('x', 1000) AS s FROM range(25000)").await;
    let bucket = Bucket::of(&place);
    let object = bucket.store.head(&bucket.keys().await[0]).await.unwrap();
    assert!(
        object.size > 25_000_000 && object.e_tag.unwrap().contains('-'),
        "a multipart upload's tag counts its parts"
    );
    let folder = place.folder.path().join("backup");
    lake.backup(&folder).await.unwrap();
    for lake in [lake, Place::sqlite().builder().restore(&folder).await.unwrap()] {
        assert_eq!(lake.one("SELECT count(*) FROM t WHERE s = id || repeat('x', 1000)").await, "25000");
    }
}

async fn the_scheduler_works_on_a_pool(place: Place) {
    let place = place.on_s3();
    let lake = place.builder().with_pool(Pool::new(1)).open().await.unwrap();
    lake.run("CREATE TABLE t (id BIGINT)").await;
    let keeper = lake.maintain(Schedule::default().with_flush_interval(Duration::ZERO));
    lake.append("t", ids(0..5)).await.unwrap();
    eventually("the flush", async || lake.run("FROM list_files('t')").await.len() == 1).await;
    lake.check_health().await.unwrap();
    keeper.shutdown().await.unwrap();
    assert_eq!((lake.one("SELECT sum(id) FROM t").await, Bucket::of(&place).keys().await.len()), ("10".into(), 1));
}

/// The error of a command that has to fail.
fn refusal(command: &mut Command, sql: &str) -> String {
    let output = command.args(["sql", sql]).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    String::from_utf8(output.stderr).unwrap()
}

async fn a_store_that_cannot_be_used_gets_no_lake(place: Place) {
    let place = place.on_s3();
    // Should the check ever let this through, the client still asks only our own server.
    let metadata = ("AWS_METADATA_ENDPOINT", variable("AWS_ENDPOINT_URL"));
    let unset = refusal(
        rowlake(&place).env_remove("AWS_ACCESS_KEY_ID").env_remove("AWS_SECRET_ACCESS_KEY").envs([metadata]),
        "SELECT 1",
    );
    assert!(unset.contains("no credentials for s3://lakes: set AWS_ACCESS_KEY_ID"), "{unset}");
    let wrong = refusal(rowlake(&place).env("AWS_SECRET_ACCESS_KEY", "mistyped"), "SELECT 1");
    assert!(wrong.contains("403") && !wrong.contains("mistyped"), "{wrong}");
    let elsewhere = place.builder().with_data_path("s3://no-such-bucket/lake").open().await;
    crate::support::assert_error(elsewhere, ErrorKind::Unavailable, "s3://no-such-bucket/lake");
    assert_eq!(place.builder().create(false).open().await.unwrap_err().kind(), ErrorKind::NotFound);
}

async fn an_outage_fails_only_what_needs_files(place: Place) {
    let place = place.on_s3();
    let lake = place.with("CREATE TABLE t (id BIGINT)").await;
    // A server that hangs up on every request.
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || listener.incoming().for_each(drop));
    let error = refusal(
        rowlake(&place).env("AWS_ENDPOINT_URL", endpoint),
        "INSERT INTO t VALUES (7); INSERT INTO t FROM range(50)",
    );
    assert!(error.contains(&format!("file {}/", place.data_path().display())), "{error}");
    assert_eq!(lake.run("CHECKPOINT; FROM t").await, ["7"]);
}

mod duckdb {
    use super::*;

    on_both!(
        #[ignore = "needs an S3 server and DuckDB: use tests/run"]
        both_write_to_one_bucket
    );

    async fn both_write_to_one_bucket(place: Place) {
        let place = place.on_s3();
        let lake = place.with("CREATE TABLE t (id BIGINT, p VARCHAR) PARTITIONED BY (p); INSERT INTO t SELECT value, 'a b/50%' FROM range(50)").await;
        let (mut duckdb, totals) = (DuckDb::attach(&place), "SELECT count(*), sum(id), min(p), max(p) FROM t");
        duckdb.run("INSERT INTO t SELECT range, 'a b/50%' FROM range(50, 100); DELETE FROM t WHERE id < 20");
        assert_eq!(lake.one(totals).await, "80 4760 a b/50% a b/50%");
        lake.run("OPTIMIZE t; VACUUM RETAIN 0 HOURS").await;
        assert_eq!(duckdb.run(totals), ["80 4760 a b/50% a b/50%"]);
        assert_eq!(lake.delete_orphaned_files(&Cleanup::all()).await.unwrap(), [""; 0]);
    }
}

async fn files_are_copied_to_a_bucket_and_imported_from_it(place: Place) {
    let (lake, folder) = (place.open().await, format!("{}/{}", variable("ROWLAKE_TEST_S3"), uuid::Uuid::new_v4()));
    for name in ["a.csv.gz", "b.jsonl", "c.parquet"] {
        lake.run(&format!("COPY (FROM range(100)) TO '{folder}/{name}'")).await;
    }
    for (files, rows) in [("", 300), ("/*.parquet", 100), ("/b.jsonl", 100)] {
        assert_eq!(lake.import("t", [format!("{folder}{files}")], &Default::default()).await.unwrap().rows, rows);
    }
    assert_eq!(lake.one("SELECT sum(value) FROM t").await, "24750");
    let confined = lake.confined_to(&[&folder]).await.unwrap();
    assert_eq!(confined.one(&format!("SELECT count(*) FROM read_csv('{folder}/a.csv.gz')")).await, "100");
    confined.fails(&format!("FROM read_csv('{folder}2/a.csv')"), ErrorKind::Denied, "outside").await;
}
