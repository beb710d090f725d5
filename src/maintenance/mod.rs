//! Work that keeps a lake small, quick and whole. Only a purge and a repair change what a remaining snapshot reads.
//!
//! The [`scheduler`] of one process holds the leader lease. It runs a [`flush`](mod@flush) when a table's backlog is large or old, and now and
//! then a round: [`expire`](mod@expire) removes old snapshots, [`compact`](mod@compact) merges files, and [`cleanup`] deletes those that nothing reads. A flush and a
//! merge commit as any writer does. Whatever removes something asks [`pins`] first.

pub mod backup;
mod cleanup;
mod compact;
mod expire;
mod export;
mod flush;
pub mod history;
mod jobs;
mod pins;
mod purge;
mod repair;
mod rounds;
mod schedule;
mod scheduler;
mod status;
pub mod tags;
mod verify;
pub mod views;

pub use cleanup::{Cleanup, delete_orphans, delete_replaced};
pub use compact::{Compacted, Compaction, Goal, compact};
pub use expire::{Expiry, expire};
pub use export::export;
pub use flush::{Flushed, flush, flush_all, flush_one};
pub use jobs::{Job, check_health};
pub use purge::purge;
pub use repair::{Dropped, Repair, Repaired, repair};
pub use rounds::{Upkeep, checkpoint, maintain_once, vacuum};
pub use schedule::Schedule;
pub use scheduler::Keeper;
pub use status::{Status, status};
pub use verify::verify;

use crate::error::{ErrorKind, Result};

/// Does a job for each table. One that is damaged, unsupported or too large does not keep the others from
/// their turn: its error is returned at the end.
async fn for_each_table<T, R, F>(tables: Vec<T>, job: impl Fn(T) -> F) -> Result<Vec<R>>
where
    F: Future<Output = Result<Option<R>>>,
{
    let (mut report, mut refused) = (Vec::new(), None);
    for table in tables {
        match job(table).await {
            Ok(done) => report.extend(done),
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::Unsupported
                        | ErrorKind::Corrupt
                        | ErrorKind::Invalid
                        | ErrorKind::TimedOut
                        | ErrorKind::Exhausted
                ) =>
            {
                refused = refused.or(Some(error))
            }
            Err(error) => return Err(error),
        }
    }
    refused.map_or(Ok(report), Err)
}
