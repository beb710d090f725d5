//! Following a table's changes as they are committed.

use std::fmt;
use std::ops::RangeInclusive;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::{SortColumn, concat_batches, lexsort_to_indices, partition, take_record_batch};
use arrow::datatypes::Int64Type;
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};

use super::{Feed, FeedKind};
use crate::common::stack;
use crate::engine::Engine;
use crate::error::{Result, bail};
use crate::format::batches;
use crate::format::ids::{SnapshotId, TableId};
use crate::format::names::TableName;
use crate::format::snapshot::Point;
use crate::state::LakeSnapshot;

/// How often other processes' commits are looked for. Our own are seen at once.
const POLL: Duration = Duration::from_millis(100);
/// Snapshots are read together, and sorted in memory, up to this many and this many rows.
const MOST_SNAPSHOTS: i64 = 4096;
const MOST_ROWS: u64 = 65_536;

/// Changes that one snapshot made to a table.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ChangeBatch {
    /// The snapshot.
    pub snapshot: SnapshotId,
    /// The columns `snapshot_id`, `rowid` and `change_type`, then the table's. The type is `insert`,
    /// `delete`, `update_preimage` or `update_postimage`; old versions come before new ones.
    pub rows: RecordBatch,
    /// Whether these are the snapshot's last rows. If so, following again after it resumes here.
    pub is_last: bool,
}

/// An endless stream of a table's changes in commit order, from [`Lake::follow`](crate::Lake::follow).
/// It ends after its first error.
pub struct ChangeStream(BoxStream<'static, Result<ChangeBatch>>);

impl Stream for ChangeStream {
    type Item = Result<ChangeBatch>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(context)
    }
}

impl fmt::Debug for ChangeStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ChangeStream").finish_non_exhaustive()
    }
}

impl Engine {
    pub fn follow(&self, name: TableName, after: SnapshotId) -> BoxFuture<'_, Result<ChangeStream>> {
        Box::pin(async move {
            let hold = self.state().hold_from(after.max(SnapshotId(0)));
            self.state().publish_holds().await;
            let view = self.view().await?;
            if !(0..=view.snapshot.id.0).contains(&after.0) {
                bail!(NotFound, "snapshot {after} does not exist; the newest is {}", view.snapshot.id);
            }
            let table = view.definitions.table(&name)?;
            // An expired position is refused now, and not at the first poll.
            let next = SnapshotId(after.0 + 1);
            Feed::new(self, table, next, next.min(view.snapshot.id), FeedKind::Changes).await?;
            let namings = self.state().catalog.connection().await?.namings(table.id).await?;
            let [created, named] =
                [namings.first(), namings.last()].map(|snapshot| snapshot.copied().unwrap_or_default());
            // Resuming across a replacement would pass the new table off as the old one.
            let first_position = if named == created { SnapshotId(created.0 - 1) } else { named };
            if after < first_position
                && means_another(&*self.state().view_at(&view, Point::Version(after)).await?, &name, table.id)
            {
                bail!(
                    NotFound,
                    "table {name} was replaced at snapshot {named}; follow the new one after {first_position}"
                );
            }

            let done = after.max(SnapshotId(created.0 - 1));
            let follower =
                Follower { engine: self.clone(), table: table.id, name, named, done, epoch: view.epoch, _hold: hold };
            let windows = stream::try_unfold(follower, |mut follower| async move {
                Ok::<_, crate::error::Error>(Some((follower.next_window().await?, follower)))
            });
            let until_error = windows.try_flatten().scan(false, |failed, item| {
                std::future::ready((!std::mem::replace(failed, item.is_err())).then_some(item))
            });
            Ok(ChangeStream(until_error.boxed()))
        })
    }
}

fn means_another(view: &LakeSnapshot, name: &TableName, table: TableId) -> bool {
    view.definitions.find(name).is_some_and(|found| found.id() != table.0)
}

struct Follower {
    engine: Engine,
    table: TableId,
    name: TableName,
    /// When the table got that name.
    named: SnapshotId,
    /// Every change up to this snapshot has been handed out.
    done: SnapshotId,
    epoch: u64,
    /// Keeps the snapshots whose changes have not been taken yet.
    _hold: Arc<RangeInclusive<SnapshotId>>,
}

impl Follower {
    /// Waits for snapshots after `done`, and gives the changes of the first few.
    async fn next_window(&mut self) -> Result<BoxStream<'static, Result<ChangeBatch>>> {
        let state = self.engine.state();
        let mut own_commits = self.engine.committer().ok().map(crate::commit::Committer::progress);
        let newest = loop {
            self._hold = state.hold_from(self.done);
            let view = self.engine.view().await?;
            state.check_epoch(self.epoch)?;
            if view.snapshot.id > self.done {
                let is_gone =
                    view.definitions.table_by_id(self.table).is_none() || means_another(&view, &self.name, self.table);
                if is_gone || !state.is_unchanged(self.table, self.done) {
                    break view;
                }
                (self.done, self._hold) = (view.snapshot.id, state.hold_from(view.snapshot.id));
            }
            drop(view);
            let own = async {
                match own_commits.as_mut().map(|commits| commits.changed()) {
                    Some(changed) => changed.await.is_ok(),
                    None => false,
                }
            };
            tokio::select! {
                true = own => {}
                () = tokio::time::sleep(POLL) => {}
            }
        };

        let first = SnapshotId(self.done.0 + 1);
        let mut width = (newest.snapshot.id.0 - self.done.0).min(MOST_SNAPSHOTS);
        loop {
            let last = SnapshotId(self.done.0 + width);
            let view = state.view_at(&newest, Point::Version(last)).await?;
            let located = match view.definitions.table_by_id(self.table) {
                Some(_) if last > self.named && means_another(&view, &self.name, self.table) => match width {
                    1 => bail!(NotFound, "the name {} means another table at snapshot {last}", self.name),
                    _ => None,
                },
                Some(table) => {
                    Some(Feed::new(&self.engine, table, first, last, FeedKind::Changes).await?.locate().await?)
                }
                None if width == 1 => bail!(NotFound, "table {} was dropped at snapshot {last}", self.name),
                None => None,
            };
            match located.filter(|located| width == 1 || located.most_rows() <= MOST_ROWS) {
                Some(located) => {
                    self.done = last;
                    let batches =
                        located.read().await?.try_filter(|batch| std::future::ready(batch.num_rows() > 0)).boxed();
                    return if width == 1 {
                        Ok(of_one_snapshot(batches, last))
                    } else {
                        by_snapshot(batches.try_collect().await?)
                    };
                }
                None => width /= 2,
            }
        }
    }
}

/// Streams a snapshot of any size, looking one batch ahead to know the last.
fn of_one_snapshot(
    batches: BoxStream<'static, Result<RecordBatch>>,
    snapshot: SnapshotId,
) -> BoxStream<'static, Result<ChangeBatch>> {
    let each = stream::unfold(batches.peekable(), move |mut batches| async move {
        let rows = batches.next().await?;
        let is_last = Pin::new(&mut batches).peek().await.is_none();
        Some((rows.map(|rows| ChangeBatch { snapshot, rows, is_last }), batches))
    });
    each.boxed()
}

/// One batch for each snapshot, in order.
fn by_snapshot(batches: Vec<RecordBatch>) -> Result<BoxStream<'static, Result<ChangeBatch>>> {
    let Some(first) = batches.first() else { return Ok(stream::empty().boxed()) };
    let needed = batches::stack_for(first.schema_ref());
    let all = stack::with(needed, || concat_batches(first.schema_ref(), &batches))?;
    // Old versions were read first, and must stay so.
    let arrival = Arc::new(arrow::array::UInt32Array::from_iter_values(0..all.num_rows() as u32));
    let keys = [all.column(0).clone(), arrival].map(|values| SortColumn { values, options: None });
    let sorted = stack::with(needed, || take_record_batch(&all, &lexsort_to_indices(&keys, None)?))?;
    let batch = |range: std::ops::Range<usize>| {
        let snapshot = SnapshotId(sorted.column(0).as_primitive::<Int64Type>().value(range.start));
        Ok(ChangeBatch { snapshot, rows: sorted.slice(range.start, range.len()), is_last: true })
    };
    Ok(stream::iter(partition(&sorted.columns()[..1])?.ranges().into_iter().map(batch).collect::<Vec<_>>()).boxed())
}
