//! Storing a view's rows as of the transaction's snapshot. The rows, the totals and that snapshot's id commit together.

use std::sync::Arc;

use arrow::compute::filter_record_batch;
use datafusion::physical_plan::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;

use super::patch::{Bag, Patch, all_rows, candidates, tally};
use super::plan::{Rows, ViewPlan};
use super::reader::{Inner, Pending};
use super::{ViewAccess, ViewReader};
use crate::common::stack::WithStack;
use crate::engine::optimizer::plans::STEP;
use crate::engine::write::transaction::Deleted;
use crate::engine::{Batches, Matching, Output, RowChange, Transaction, places};
use crate::error::{Result, error};
use crate::format::materialized::{Mode, REFRESH_TAG, Refresh, Tally, VIEW_TAG, to_tag};
use crate::format::table::Table;

/// When a refresh computes all of a view's rows anew.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Recompute {
    IfNeeded,
    Always,
}

impl Transaction {
    pub fn refresh_view<'a>(&'a mut self, view: &'a Arc<Table>, recompute: Recompute) -> BoxFuture<'a, Result<()>> {
        let refresh = async move {
            let before = std::mem::replace(&mut self.view_access, ViewAccess::Owner);
            let done = self.store_view(view, recompute).await;
            self.view_access = before;
            done.map_err(|error| view.blame_view(error))
        };
        Box::pin(WithStack::new(2 * STEP, Box::pin(refresh)))
    }

    async fn store_view(&mut self, view: &Arc<Table>, recompute: Recompute) -> Result<()> {
        self.check_rows_writable(view)?;
        let overlays = self.overlays()?;
        let (reader, (_, last)) = (ViewReader::new(&self.engine, &self.view, overlays), view.materialized_view()?);
        let plan = reader.plan(view).await?;
        let mut patched = None;
        if plan.definition.mode == Mode::Incremental
            && recompute == Recompute::IfNeeded
            && let Some(pending) = reader.pending(view, Inner::Stored).await?
        {
            patched = self.apply_pending(view, &pending, last.tally).await?;
        }
        let has_written = reader.has_written(&plan.definition);
        let is_stored = plan.definition.mode == Mode::Incremental && !has_written;
        let inner = if is_stored { Inner::Stored } else { Inner::Current };
        let tally = match patched {
            Some(tally) => tally,
            None => self.recompute_view(view, &plan, &reader, inner).await?,
        };
        let snapshot = (!has_written).then_some(self.view.snapshot.id);
        let refresh = Refresh {
            snapshot,
            time: Some(self.engine.state().now().0),
            was_incremental: patched.is_some(),
            tally,
            ..last
        };
        let mut table = Table::clone(view);
        table.tags.insert(VIEW_TAG.to_owned(), to_tag(&plan.definition)?);
        table.tags.insert(REFRESH_TAG.to_owned(), to_tag(&refresh)?);
        self.alter_table(view, table).map(drop)
    }

    /// Returns what becomes of the tally of the view's tables. `None`, and nothing is changed, if a row to be removed is not there.
    async fn apply_pending(&mut self, view: &Arc<Table>, pending: &Pending, mut all: Tally) -> Result<Option<Tally>> {
        let patches = pending.totals.iter().map(|(table, patch)| (table, patch)).chain([(view, &*pending.rows)]);
        let mut changes = Vec::new();
        for (table, patch) in Vec::from_iter(patches.filter(|(_, patch)| !patch.is_empty())) {
            let Some(deleted) = self.find_removed(table, patch).await? else { return Ok(None) };
            all = all.with(tally(table, &patch.added).await?).without(tally(table, &patch.removed).await?);
            changes.push((table, deleted, patch.added.clone()));
        }
        for (table, deleted, added) in changes {
            self.delete(table, deleted)?;
            self.insert_all(table, added.into()).await?;
        }
        Ok(Some(all))
    }

    async fn find_removed(&mut self, table: &Arc<Table>, patch: &Patch) -> Result<Option<Deleted>> {
        let (mut bag, mut deleted) = (Bag::of(table, &patch.removed).await?, Deleted::default());
        if !bag.is_empty() {
            let (scans, outputs) = (self.scans(table).await?, Output::PLACE.into_iter().chain(Output::columns(table)));
            let mut rows = candidates(scans, outputs.collect(), &patch.removed, table.columns().len()).await?;
            while !bag.is_empty()
                && let Some(batch) = rows.try_next().await?
            {
                let is_removed = bag.take(&batch.columns()[Output::PLACE.len()..]).await?;
                places(&filter_record_batch(&batch, &is_removed)?)?.for_each(|place| _ = deleted.insert(place));
            }
        }
        Ok(bag.is_empty().then_some(deleted))
    }

    /// Returns the tally of the view's tables.
    async fn recompute_view(
        &mut self,
        view: &Arc<Table>,
        plan: &Arc<ViewPlan>,
        reader: &ViewReader,
        inner: Inner,
    ) -> Result<Tally> {
        let grouping = match plan.definition.mode {
            Mode::Incremental => plan.shape.as_ref().map_err(Clone::clone)?.as_ref(),
            Mode::Full => None,
        };
        let Some(grouping) = grouping else {
            self.drop_totals(view.uuid)?;
            return self.replace_rows(view, plan.run_now(reader.filled(&plan.query, inner)?, view).await?).await;
        };
        let tables = match reader.totals_of(view, grouping) {
            Some(tables) => tables,
            None => self.create_totals(view, grouping)?,
        };
        let mut all = Tally::default();
        for (table, totals) in tables.iter().zip(&grouping.totals) {
            let rows = plan.run_now(totals.of(reader.filled(&grouping.input, inner)?)?, table).await?;
            all = all.with(self.replace_rows(table, rows).await?);
        }
        // The rows are made of the stored totals, and not computed beside them, so that those find them again to the last bit.
        let groups = tables.first().ok_or_else(|| error!(Internal, "a grouping has no totals"))?;
        let (totals, plan, table) = (all_rows(self.scans(groups).await?, &[]).await?, plan.clone(), view.clone());
        let rows = totals.map(move |totals| match &plan.shape {
            Ok(Some(grouping)) => grouping.finish(&totals?, &table),
            _ => Err(error!(Internal, "a view has lost its grouping")),
        });
        Ok(all.with(self.replace_rows(view, rows.boxed()).await?))
    }

    async fn replace_rows(&mut self, table: &Arc<Table>, rows: Rows) -> Result<Tally> {
        RowChange::truncate(table)?.run(self, &self.engine.planner().state()).await?;
        let all = Arc::new(Mutex::new(Tally::default()));
        let shared = (table.clone(), all.clone());
        let rows = rows.and_then(move |batch| {
            let (table, all) = shared.clone();
            async move {
                let more = tally(&table, std::slice::from_ref(&batch)).await?;
                let mut all = all.lock();
                *all = all.with(more);
                Ok(batch)
            }
        });
        let rows: SendableRecordBatchStream =
            Box::pin(RecordBatchStreamAdapter::new(table.layout.arrow.clone(), rows.boxed().map_err(Into::into)));
        self.insert_all(table, rows.into()).await?;
        Ok(*all.lock())
    }

    async fn insert_all(&mut self, table: &Arc<Table>, rows: Batches) -> Result<()> {
        let all = Vec::from_iter(0..table.columns().len());
        Box::pin(self.insert(table, Matching::Positions(&all), rows)).await.map(drop)
    }
}
