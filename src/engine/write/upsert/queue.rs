//! The queue in which a process's upserts to a table wait.
//!
//! Each would otherwise read a row that the one ahead of it is replacing, and lose. The small ones that wait
//! together are resolved in order as one transaction, so a hot key costs no more than any other.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::UpsertOptions;
use crate::commit::{Origin, Position};
use crate::engine::write::batches::Held;
use crate::engine::write::destination::SCHEDULED_LIMIT;
use crate::engine::{BadRow, Batches, Engine, OnBadRow, Start};
use crate::error::{ErrorKind, Result, error};
use crate::format::ids::SnapshotId;
use crate::format::names::{TableName, fold};

/// The most writes in one transaction.
const MOST_MEMBERS: usize = 1024;

#[derive(Default)]
pub struct UpsertQueues(Mutex<HashMap<[String; 2], Weak<UpsertQueue>>>);

#[derive(Default)]
struct UpsertQueue {
    lock: tokio::sync::Mutex<()>,
    waiting: Mutex<Vec<(Member, Reply)>>,
}

type Reply = oneshot::Sender<Result<(SnapshotId, Vec<BadRow>)>>;

struct Member {
    rows: Held,
    options: UpsertOptions,
}

impl UpsertQueues {
    fn of(&self, name: &TableName) -> Arc<UpsertQueue> {
        let (mut queues, name) = (self.0.lock(), [fold(&name.schema), fold(&name.table)]);
        queues.get(&name).and_then(Weak::upgrade).unwrap_or_else(|| {
            let queue = Arc::default();
            queues.retain(|_, queue| queue.strong_count() > 0);
            queues.insert(name, Arc::downgrade(&queue));
            queue
        })
    }
}

impl Engine {
    /// Writes rows by key in one commit, matching their columns by name.
    #[tracing::instrument(level = "debug", skip_all, fields(table = %name))]
    pub fn upsert<'a>(
        &'a self,
        name: &'a TableName,
        batches: Batches,
        (options, on_bad_row): (&'a UpsertOptions, OnBadRow),
        position: Option<&'a Position>,
    ) -> BoxFuture<'a, Result<(SnapshotId, Vec<BadRow>)>> {
        Box::pin(async move {
            self.committer()?;
            let (member, queue) =
                (Member { rows: batches.into_held().await?, options: options.clone() }, self.shared.upserts.of(name));
            if position.is_some() || on_bad_row == OnBadRow::Skip || member.rows.len() > SCHEDULED_LIMIT {
                let _guard = queue.lock.lock().await;
                return self.upsert_all(name, &[&member], position, on_bad_row).await;
            }
            let (reply, answer) = oneshot::channel();
            queue.waiting.lock().push((member, reply));
            // On a task of its own, a group does not depend on any one caller's staying.
            tokio::spawn(self.clone().serve(name.clone(), queue));
            answer.await.unwrap_or_else(|_| Err(error!(CommitUnknown, "the runtime stopped during the upsert")))
        })
    }

    /// Commits what is waiting, unless an earlier task has.
    async fn serve(self, name: TableName, queue: Arc<UpsertQueue>) {
        let _guard = queue.lock.lock().await;
        let mut group: Vec<_> = {
            let mut waiting = queue.waiting.lock();
            let count = waiting.len().min(MOST_MEMBERS);
            waiting.drain(..count).collect()
        };
        group.retain(|(_, reply)| !reply.is_closed());
        if group.is_empty() {
            return;
        }
        match self
            .upsert_all(&name, &Vec::from_iter(group.iter().map(|(member, _)| member)), None, OnBadRow::Name)
            .await
        {
            // One member's fault must not fail the others.
            Err(error)
                if group.len() > 1
                    && !matches!(
                        error.kind(),
                        ErrorKind::Unavailable | ErrorKind::CommitUnknown | ErrorKind::Conflict
                    ) =>
            {
                for (member, reply) in group {
                    let _ = reply.send(self.upsert_all(&name, &[&member], None, OnBadRow::Name).await);
                }
            }
            outcome => group.into_iter().for_each(|(_, reply)| drop(reply.send(outcome.clone()))),
        }
    }

    async fn upsert_all(
        &self,
        name: &TableName,
        members: &[&Member],
        position: Option<&Position>,
        on_bad_row: OnBadRow,
    ) -> Result<(SnapshotId, Vec<BadRow>)> {
        let done = self.transact(Origin::Append, Start::AfterLock(name.clone()), |attempt| {
            let transaction = &mut attempt.transaction;
            (transaction.position, transaction.writers) = (position.cloned(), members.len());
            let writes: Vec<_> = members.iter().map(|member| (member.rows.read(), &member.options)).collect();
            transaction.upsert_into(name, writes, on_bad_row)
        });
        done.await.map(|((_, bad), snapshot)| (snapshot, bad))
    }
}
