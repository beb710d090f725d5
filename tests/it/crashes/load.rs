//! Writes whose outcomes are noted, and the check that a lake holds exactly those that it should.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use rowlake::{Cleanup, ErrorKind, Lake, Result, Schedule};

use crate::support::{Sql, assert_sound, ids};

/// The rows of write `w` have the ids from `100 * w` on. Some writes also count themselves in `tally`,
/// under one of a few keys. A scheduler keeps refreshing the view `sizes`.
pub const TABLES: &str = "CREATE TABLE t (id BIGINT); CREATE TABLE tally (k BIGINT PRIMARY KEY, n BIGINT); \
    CREATE MATERIALIZED VIEW sizes AS SELECT id / 100 AS write, count(*), count(DISTINCT id) FROM t GROUP BY 1; \
    CALL set_option('data_inlining_row_limit', 10)";

/// Does every job many times a second.
pub fn restless() -> Schedule {
    let ms = Duration::from_millis;
    Schedule::default()
        .with_flush_interval(ms(40))
        .with_tidy_interval(ms(40))
        .with_retention(ms(300))
        .with_file_retention(ms(300))
}

fn size(write: i64) -> i64 {
    if write % 3 == 0 { 30 } else { 2 }
}

fn is_tallied(write: i64) -> bool {
    write % 4 == 0
}

pub async fn write(lake: &Lake, write: i64) -> Result<()> {
    let (first, end) = (100 * write, 100 * write + size(write));
    let insert = format!("INSERT INTO t FROM range({first}, {end})");
    match write % 4 {
        0 => {
            let count = format!("INSERT INTO tally VALUES ({}, 1) ON CONFLICT DO UPDATE SET n = n + 1", write % 3);
            lake.attempt(&format!("BEGIN; {insert}; {count}; COMMIT")).await.map(drop)
        }
        1 => lake.attempt(&insert).await.map(drop),
        2 => lake.append("t", ids(first..end)).await.map(drop),
        _ => {
            // Its rows are updated in place, so that there are deletes to carry over.
            lake.append("t", ids(first..end)).await?;
            let _ = lake.attempt(&format!("UPDATE t SET id = id WHERE id IN ({first}, {})", first - 300)).await;
            Ok(())
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Outcome {
    Acknowledged,
    Failed,
    Unknown,
}

impl Outcome {
    pub fn of(result: &Result<()>) -> Self {
        match result.as_ref().map_err(|error| (error.kind(), error)) {
            Ok(()) => Self::Acknowledged,
            Err((ErrorKind::CommitUnknown, _)) => Self::Unknown,
            Err((ErrorKind::Unavailable | ErrorKind::Conflict, _)) => Self::Failed,
            // Another process's cleanup may take a file that is being read.
            Err((ErrorKind::Corrupt, error)) if error.to_string().contains("the file is missing") => Self::Failed,
            Err((_, error)) => panic!("{error:?}"),
        }
    }
}

/// Every write that was begun.
#[derive(Default)]
pub struct Outcomes(pub Mutex<BTreeMap<i64, Outcome>>);

impl Outcomes {
    pub fn count(&self, outcome: Outcome) -> usize {
        self.0.lock().values().filter(|noted| **noted == outcome).count()
    }

    /// Writes from four tasks until `disturbance` has ended.
    pub async fn write_during(&self, lake: &Lake, disturbance: impl Future<Output = ()>) {
        let is_over = Mutex::new(false);
        let writers = (0..4).map(async |_| {
            while !*is_over.lock() {
                let number = {
                    let mut noted = self.0.lock();
                    let number = noted.len() as i64;
                    noted.insert(number, Outcome::Unknown);
                    number
                };
                let outcome = Outcome::of(&write(lake, number).await);
                self.0.lock().insert(number, outcome);
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        });
        tokio::join!(join_all(writers), async {
            disturbance.await;
            *is_over.lock() = true;
        });
    }

    /// Waits for so many more writes to have an outcome.
    pub async fn more(&self, count: usize, outcome: Outcome) {
        let wanted = self.count(outcome) + count;
        crate::support::eventually(&format!("{count} more {outcome:?}"), async || self.count(outcome) >= wanted).await;
    }

    /// An acknowledged write is there once, a failed one is not, and any other is whole or absent.
    pub async fn check(&self, lake: &Lake) {
        let query = "SELECT id / 100, count(*), count(DISTINCT id) FROM t GROUP BY 1";
        let found: Vec<(i64, i64, i64)> = lake.session().query(query, &[]).await.unwrap();
        let viewed: Vec<(i64, i64, i64)> = lake.session().query("FROM sizes", &[]).await.unwrap();
        assert_eq!(BTreeSet::from_iter(&viewed), BTreeSet::from_iter(&found));
        assert_eq!(viewed.len(), found.len());
        let mut absent = self.0.lock().clone();
        for &(write, rows, distinct) in &found {
            assert_eq!([rows, distinct], [size(write); 2], "the rows of write {write}");
            let outcome = absent.remove(&write);
            assert!(outcome.is_some_and(|outcome| outcome != Outcome::Failed), "write {write} is there: {outcome:?}");
        }
        absent.retain(|_, outcome| *outcome == Outcome::Acknowledged);
        assert!(absent.is_empty(), "lost: {absent:?}");
        let tallied = found.iter().filter(|(write, ..)| is_tallied(*write)).count();
        assert_eq!(lake.one("SELECT coalesce(sum(n), 0) FROM tally").await, tallied.to_string());
        assert_sound(lake).await;
    }

    /// On the handle that lived through it all, and after maintenance on a new one.
    pub async fn check_both(&self, live: &Lake, fresh: Lake) {
        self.check(live).await;
        fresh.checkpoint().await.unwrap();
        // A cleanup that was killed has deleted files that are still listed as waiting for it.
        fresh.cleanup_old_files(&Cleanup::all()).await.unwrap();
        fresh.delete_orphaned_files(&Cleanup::all()).await.unwrap();
        self.check(&fresh).await;
        let [done, failed, unknown] = [Outcome::Acknowledged, Outcome::Failed, Outcome::Unknown].map(|o| self.count(o));
        println!("{done} writes acknowledged, {failed} failed, {unknown} in doubt");
    }
}
