//! A range of a table's changes as rows, and as a DataFusion table.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int64Array, RecordBatch, StringViewArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::events;
use super::events::{Deletions, IdsBySnapshot};
use crate::engine::Engine;
use crate::engine::read::scan::{Output, RowLocation, Scan, ScanRows, places};
use crate::error::{Error, Result, bail};
use crate::format::ids::SnapshotId;
use crate::format::names;
use crate::format::snapshot::Snapshot;
use crate::format::table::Table;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FeedKind {
    /// Rows with their `snapshot_id`, `rowid` and `change_type`.
    Changes,
    /// The rows that were added, new versions included, with their `snapshot_id` and `rowid`.
    Insertions,
    /// The rows that were deleted, old versions included, with the same.
    Deletions,
}

/// The changes that snapshots `first` to `last` made to a table, in its columns at `last`.
#[derive(Debug, Clone)]
pub struct Feed {
    engine: Engine,
    table: Arc<Table>,
    first: SnapshotId,
    last: SnapshotId,
    kind: FeedKind,
    schema: SchemaRef,
}

/// The rows of a feed, found but not yet read.
pub struct Located {
    feed: Feed,
    scan: Scan,
    insertions: ScanRows,
    deletions: Option<Deletions>,
}

impl Feed {
    /// Fails if expiry has taken part of the history that the range needs.
    pub async fn new(
        engine: &Engine,
        table: &Arc<Table>,
        first: SnapshotId,
        last: SnapshotId,
        kind: FeedKind,
    ) -> Result<Self> {
        table.check_readable()?;
        let mut connection = engine.state().catalog.connection().await?;
        let created = connection.namings(table.id).await?.first().copied().unwrap_or_default();
        // What a snapshot deleted is kept only while the one before it is.
        let needed = if kind == FeedKind::Insertions { first } else { SnapshotId(first.0 - 1) };
        if let Some(expired) = connection.last_expired(needed.max(created), last).await? {
            bail!(
                NotFound,
                "the changes to table {} from snapshot {first} on are lost: snapshot {expired} has expired",
                table.name
            );
        }
        let own = match kind {
            FeedKind::Changes => {
                &[("snapshot_id", DataType::Int64), ("rowid", DataType::Int64), ("change_type", DataType::Utf8View)][..]
            }
            _ => &[("snapshot_id", DataType::Int64), ("rowid", DataType::Int64)],
        };
        // A column of the table that has one of those names gets a number.
        let mut taken: HashSet<_> = own.iter().map(|(name, _)| (*name).to_owned()).collect();
        let columns =
            table.columns().iter().map(|column| column.ty.field(&names::unique(&column.name, &mut taken), true));
        let fields: Vec<_> = own.iter().map(|(name, ty)| Field::new(*name, ty.clone(), false)).chain(columns).collect();
        Ok(Self {
            engine: engine.clone(),
            table: table.relaxed(),
            first: first.max(created),
            last,
            kind,
            schema: Arc::new(Schema::new(fields)),
        })
    }

    pub fn into_table(self) -> Result<Arc<dyn TableProvider>> {
        Ok(Arc::new(StreamingTable::try_new(self.schema.clone(), vec![Arc::new(self)])?))
    }

    pub async fn locate(self) -> Result<Located> {
        let state = self.engine.state();
        let before = SnapshotId(self.first.0 - 1);
        let base = state
            .catalog
            .connection()
            .await?
            .snapshot(before)
            .await?
            .unwrap_or(Snapshot { id: before, ..Snapshot::default() });
        let data = match state.table(self.table.id, base.id).await {
            // The snapshot before has expired, which `new` has found to be harmless.
            Err(error) if error.kind() == crate::error::ErrorKind::Conflict => {
                state.table(self.table.id, self.first).await?
            }
            data => data?,
        };
        let scan = Scan::new(&self.engine, &self.table, data, self.last);
        let insertions = match self.kind {
            FeedKind::Deletions => ScanRows::none(),
            _ => events::insertions(&scan, self.first).await?,
        };
        let deletions =
            if self.kind == FeedKind::Insertions { None } else { Some(Deletions::find(&scan, base).await?) };
        Ok(Located { feed: self, scan, insertions, deletions })
    }
}

impl Located {
    /// No fewer than the rows that there are.
    pub fn most_rows(&self) -> u64 {
        self.scan.chosen_count(&self.insertions)
            + self.deletions.as_ref().map_or(0, |found| self.scan.chosen_count(&found.rows))
    }

    /// Deletions first, and otherwise in no order.
    pub async fn read(self) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let Self { feed, scan, insertions, deletions } = self;
        let mut updated = IdsBySnapshot::new();
        if let Some(deletions) = deletions.as_ref().filter(|_| feed.kind == FeedKind::Changes && !insertions.is_empty())
        {
            updated = deletions.row_ids(&scan).await?;
        }
        if !updated.is_empty() {
            let in_same = |place: RowLocation| Some(place.begin).filter(|snapshot| updated.contains_key(snapshot));
            let inserted = events::ids_by_snapshot(scan.of(insertions.clone()), in_same).await?;
            updated.iter_mut().for_each(|(snapshot, ids)| *ids &= inserted.get(snapshot).cloned().unwrap_or_default());
        }
        let (feed, updated) = (Arc::new(feed), Arc::new(updated));
        let outputs: Vec<_> = Output::PLACE.into_iter().chain(Output::columns(&feed.table)).collect();

        let mut parts = Vec::new();
        let sides = deletions.map(|found| (found.rows.clone(), Some(found))).into_iter().chain([(insertions, None)]);
        for (rows, deletions) in sides.filter(|(rows, _)| !rows.is_empty()).collect::<Vec<_>>() {
            let (feed, updated) = (feed.clone(), updated.clone());
            let batches = scan.of(rows).read(&outputs, &[]).await?.map_err(Error::from);
            parts.push(
                batches.and_then(move |batch| std::future::ready(feed.label(&batch, deletions.as_ref(), &updated))),
            );
        }
        Ok(stream::iter(parts).flatten().boxed())
    }
}

impl Feed {
    /// Puts the feed's own columns in place of the rows' places.
    fn label(
        &self,
        batch: &RecordBatch,
        deletions: Option<&Deletions>,
        updated: &IdsBySnapshot,
    ) -> Result<RecordBatch> {
        let snapshot_of =
            |place: RowLocation| deletions.map_or(Some(place.begin), |deletions| deletions.snapshot_of(place));
        let found: Vec<_> = places(batch)?.map(|place| Some((snapshot_of(place)?, place.row_id))).collect();
        let changes = || found.iter().flatten();
        let mut columns: Vec<ArrayRef> = vec![
            Arc::new(Int64Array::from_iter_values(changes().map(|(snapshot, _)| snapshot.0))),
            Arc::new(Int64Array::from_iter_values(changes().map(|(_, row_id)| *row_id))),
        ];
        if self.kind == FeedKind::Changes {
            let [plain, update] =
                if deletions.is_some() { ["delete", "update_preimage"] } else { ["insert", "update_postimage"] };
            let is_update = |(snapshot, row_id): &(SnapshotId, i64)| {
                updated.get(snapshot).is_some_and(|ids| ids.contains(row_id.cast_unsigned()))
            };
            columns.push(Arc::new(StringViewArray::from_iter_values(
                changes().map(|change| if is_update(change) { update } else { plain }),
            )));
        }
        let is_change: BooleanArray = found.iter().map(|found| Some(found.is_some())).collect();
        columns.extend_from_slice(
            &arrow::compute::filter_record_batch(batch, &is_change)?.columns()[Output::PLACE.len()..],
        );
        Ok(RecordBatch::try_new(self.schema.clone(), columns)?)
    }
}

impl PartitionStream for Feed {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let feed = self.clone();
        let batches = stream::once(async move { feed.locate().await?.read().await }).try_flatten();
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches.map_err(Into::into)))
    }
}
