//! Mirrors a stream of changes into a keyed table exactly once, though the source delivers some of them twice.

use std::collections::BTreeMap;

use rowlake::{Batches, Lake, Result, UpsertOptions};
use serde::Serialize;

/// What a database's change log holds. A change's offset is its place in the log, from 1.
#[derive(Serialize)]
struct Change {
    op: &'static str,
    account: i64,
    balance: Option<i64>,
}

fn change_log() -> Vec<Change> {
    let change = |n: i64| match n % 7 {
        0 => Change { op: "delete", account: n * n % 23, balance: None },
        _ => Change { op: "upsert", account: n * n % 23, balance: Some(n) },
    };
    (0..1000).map(change).collect()
}

/// Applies the changes that the lake lacks. Each batch and its last offset are one commit.
async fn mirror(lake: &Lake, log: &[Change]) -> Result<()> {
    let options = UpsertOptions::default().with_operation_column("op");
    let mut offset = lake.producers().await?.get("bank").copied().unwrap_or(0);
    println!("Resuming after offset {offset}.");
    for changes in log[offset as usize..].chunks(8) {
        offset += changes.len() as i64;
        lake.upsert_once("bank", offset, "accounts", Batches::from_rows(changes)?, &options).await?;
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let (lake, log) = (Lake::temporary().await?, change_log());
    let mut session = lake.session();
    session.sql("CREATE TABLE accounts (account BIGINT PRIMARY KEY, balance BIGINT NOT NULL)").await?;

    // The consumer stops part of the way, and two copies of it start again.
    mirror(&lake, &log[..400]).await?;
    tokio::try_join!(mirror(&lake, &log), mirror(&lake, &log))?;

    let mut source = BTreeMap::new();
    for change in &log {
        match change.balance {
            Some(balance) => source.insert(change.account, balance),
            None => source.remove(&change.account),
        };
    }
    let mirrored: Vec<(i64, i64)> = session.query("FROM accounts ORDER BY account", &[]).await?;
    assert_eq!(mirrored, Vec::from_iter(source));
    println!("After {} changes, the table has the source's {} accounts.", log.len(), mirrored.len());
    lake.close().await
}
