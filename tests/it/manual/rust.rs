//! The manual's Rust. Each block stands here too, among what it takes for granted, so that it is compiled.

use std::path::Path;
use std::time::Duration;

use futures::TryStreamExt;
use rowlake::arrow::array::RecordBatch;
use rowlake::{Batches, Lake, Pool, Result, Schedule, SnapshotId, UpsertOptions};

use super::{TOP, blocks};
use crate::support::files_under;

#[derive(serde::Serialize, serde::Deserialize)]
struct User {
    id: i64,
}

#[expect(dead_code, unused_variables, unused_mut, unused_assignments, reason = "it is only compiled")]
async fn examples(
    (batch, keys): (RecordBatch, RecordBatch),
    (users, offset): (Vec<User>, i64),
    mut last_done: SnapshotId,
    apply: impl Fn(&RecordBatch),
) -> Result<()> {
    let rows = || batch.clone();
    let batch = rows();
    let lake = Lake::open("lake.sqlite").await?;
    let keeper = lake.maintain(Schedule::default());
    let mut session = lake.session();
    session.sql("CREATE TABLE events (id BIGINT, seen TIMESTAMPTZ)").await?;
    let snapshot = lake.append("events", batch).await?;
    session.sql("SELECT count(*) FROM events").await?.show().await?;

    lake.append("users", Batches::from_rows(&users)?).await?;
    let found: Vec<User> = session.query("FROM users WHERE id = $1", &[7.into()]).await?;

    let batch = rows();
    let applied = lake.append_once("orders-feed", offset, "orders", batch).await?.is_some();

    let pool = Pool::new(4).with_concurrency(8).with_query_timeout(Duration::from_secs(30));
    let lake = Lake::builder("lake.sqlite").with_pool(pool).open().await?;

    let context = rowlake::datafusion::prelude::SessionContext::new();
    let mut both = lake.session_with(&context);
    both.sql("DELETE FROM orders USING blocked WHERE orders.customer = blocked.id").await?;

    let mut session = lake.confined_to(&["/srv/uploads"]).await?.session();

    let keeper = lake.maintain(Schedule::default().with_retention(Duration::from_secs(7 * 86_400)));

    let batch = rows();
    lake.upsert("stock", batch).await?;
    lake.delete_keys("stock", keys).await?;

    let batch = rows();
    let changes = UpsertOptions::default().with_operation_column("op").with_ordering_column("version");
    lake.upsert_once("orders-log", offset, "orders", batch, &changes).await?;

    let mut changes = lake.follow("events", last_done).await?;
    while let Some(batch) = changes.try_next().await? {
        apply(&batch.rows);
        if batch.is_last {
            last_done = batch.snapshot;
        }
    }
    Ok(())
}

/// Without comments and white space.
fn bare(code: &str) -> String {
    code.lines().flat_map(|line| line.split(" // ").next().unwrap().split_whitespace()).collect()
}

#[test]
fn every_block_is_compiled() {
    let pages = files_under(&Path::new(TOP).join("docs")).into_iter().filter(|page| page.extension().unwrap() == "md");
    let all = pages.chain(["README.md".into()]).flat_map(blocks);
    let examples: Vec<_> = all.filter(|(language, _)| language == "rust").map(|(_, code)| code).collect();
    assert!(!examples.is_empty());
    let compiled = bare(include_str!("rust.rs"));
    for paragraph in examples.iter().flat_map(|example| example.split("\n\n")) {
        assert!(compiled.contains(&bare(paragraph)), "{paragraph}");
    }
}
