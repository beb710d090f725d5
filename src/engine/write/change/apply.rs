//! Streaming the result of a row change's query into a transaction.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::compute::kernels::cmp;
use arrow::datatypes::{Int64Type, SchemaRef};
use datafusion::common::ScalarValue;

use datafusion::execution::SessionState;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{Expr, LogicalPlan, lit};
use futures::{StreamExt, TryStreamExt, stream};

use super::{Action, RowChange, hosted, wide};
use crate::commit::NewRows;
use crate::engine::optimizer::direct::Direct;
use crate::engine::read::scan::{Output, Scan, places};
use crate::engine::runtime::deep;
use crate::engine::write::destination::{RowIds, RowWriter};
use crate::engine::write::transaction::Deleted;
use crate::engine::{Defaults, LakeTable, Returned, Transaction};
use crate::error::{Result, bail, error};
use crate::format::coerce::Coercion;
use crate::format::ids::PROVISIONAL;

/// The most values of a MERGE's key that are remembered one by one.
const MOST_KEYS: usize = 50_000;
const CLAUSE_COLUMN: usize = Output::PLACE.len();

impl RowChange {
    /// Makes the change in a transaction, and returns how many rows it affected.
    pub async fn run(&self, transaction: &mut Transaction, state: &SessionState) -> Result<u64> {
        let table = &self.table;
        transaction.check_rows_writable(table)?;
        if self.has(|clause| matches!(clause.action, Action::Delete | Action::Update(_))) {
            table.check_rows_removable("updated or deleted")?;
        }
        let (plan, projection) = self.query(transaction, state).await?;
        let (unread, mut batches) =
            match Direct::of(&plan, state).map_or(Ok(None), |direct| direct.compile(|| state))? {
                Some(by_key) => (0, stream::iter([by_key.run(state).await]).boxed()),
                None => {
                    let unread = self.drop_covered_files(transaction, state).await?;
                    let plan = if unread > 0 { self.query(transaction, state).await?.0 } else { plan.clone() };
                    (unread, deep::frame(state.clone(), plan)?.execute_stream().await?.boxed())
                }
            };

        let destination = transaction.destination(table);
        let mut sink = Sink {
            change: self,
            returned: destination.returned.filter(|_| self.returns),
            defaults: transaction.engine.defaults(),
            with_ids: destination.layout_with_ids().arrow.clone(),
            deleted: Deleted::default(),
            updated: [destination.row_writer(RowIds::Kept)?, destination.row_writer(RowIds::Provisional)?],
            inserted: destination.row_writer(RowIds::New)?,
            keys: self.keys().into_iter().map(|(key, _)| Keys { key, ..Keys::default() }).collect(),
            count: 0,
        };
        while let Some(batch) = batches.try_next().await? {
            sink.take(&if let Some(projection) = &projection { projection.apply(&batch)? } else { batch }).await?;
        }
        let (deleted, keys, count) = (std::mem::take(&mut sink.deleted), std::mem::take(&mut sink.keys), sink.count);
        let (updated, inserted) = sink.finish().await?;

        if self.is_merge {
            transaction.reads.note(table, &keys.into_iter().map(Keys::filter).collect::<Vec<_>>());
        }
        let with_new_keys = inserted.len() + if self.sets_key() { updated.len() } else { 0 };
        transaction.delete(table, deleted)?;
        transaction.add_rows(table, updated);
        transaction.add_new_rows(table, inserted);
        Box::pin(transaction.check_keys(table, with_new_keys)).await?;
        Ok(unread + count)
    }

    /// The query for the rows to change, and what is then to be made of its result.
    async fn query(
        &self,
        transaction: &mut Transaction,
        state: &SessionState,
    ) -> Result<(LogicalPlan, Option<wide::Projection>)> {
        let target = self.target_in(transaction).await?;
        // A MERGE's scan has no filters; what it could have matched is known from its keys.
        let target = if self.is_merge { target } else { target.noting(transaction.reads.clone()) };
        let rows = self.rows(target)?;
        let projection = wide::Projection::of(self, rows.schema(), state)?;
        Ok((hosted::rebind(if projection.is_some() { rows } else { self.result_of(rows)? }, transaction)?, projection))
    }

    async fn target_in(&self, transaction: &mut Transaction) -> Result<LakeTable> {
        let overlay = transaction.overlay_to_change(&self.table).await?;
        Ok(LakeTable::at(transaction.engine.clone(), self.table.clone(), &transaction.view).over(overlay))
    }

    /// Deletes the files whose statistics show that a DELETE takes every row, and counts those rows.
    async fn drop_covered_files(&self, transaction: &mut Transaction, state: &SessionState) -> Result<u64> {
        if self.source.is_some() || self.returns || !self.has(|clause| matches!(clause.action, Action::Delete)) {
            return Ok(0);
        }
        let (overlay, snapshot) = (transaction.overlay_to_change(&self.table).await?, transaction.view.snapshot.id);
        let with_files = [overlay.committed, overlay.own]
            .into_iter()
            .flatten()
            .filter(|data| data.files_at(snapshot).next().is_some());
        let scans: Vec<_> =
            with_files.map(|data| Scan::new(&transaction.engine, &self.table, data, snapshot)).collect();
        let filter = match &self.condition {
            _ if scans.is_empty() => None,
            None => Some(lit(true)),
            Some(condition) => {
                let rows = self.scan_target(self.target_in(transaction).await?)?.filter(condition.clone())?;
                whole_filter(&state.optimize(&rows.build()?)?)
            }
        };
        let Some(filter) = filter else { return Ok(0) };

        let (mut deleted, mut count) = (Deleted::default(), 0);
        for scan in &scans {
            // A flush since the snapshot may have put later rows into a file too.
            let mut files = scan.covered_files(state, &filter).await?;
            files.retain(|file| !file.reaches_past(snapshot));
            count += scan.live_rows(&files).await?;
            deleted.whole_files.extend(files.iter().map(|file| file.id));
        }
        transaction.delete(&self.table, deleted)?;
        Ok(count)
    }
}

/// The filter of an optimized plan that only filters a table by its own columns.
fn whole_filter(plan: &LogicalPlan) -> Option<Expr> {
    match plan {
        LogicalPlan::Projection(projection) => whole_filter(&projection.input),
        LogicalPlan::SubqueryAlias(alias) => whole_filter(&alias.input),
        LogicalPlan::TableScan(_) => Some(lit(true)),
        LogicalPlan::Filter(filter) if matches!(*filter.input, LogicalPlan::TableScan(_)) => {
            Some(unnormalize_col(filter.predicate.clone()))
        }
        _ => None,
    }
}

struct Sink<'a> {
    change: &'a RowChange,
    returned: Option<&'a Returned>,
    defaults: Defaults<'a>,
    with_ids: SchemaRef,
    deleted: Deleted,
    /// New versions of committed rows, and of the transaction's own.
    updated: [RowWriter<'a>; 2],
    inserted: RowWriter<'a>,
    keys: Vec<Keys>,
    count: u64,
}

impl Sink<'_> {
    async fn take(&mut self, batch: &RecordBatch) -> Result<()> {
        let (change, table) = (self.change, &*self.change.table);
        let width = table.columns().len();
        let old = CLAUSE_COLUMN + 1;
        let mut next_value = if change.reads_old() { old + width } else { old };
        for (number, clause) in (0..).zip(&change.clauses) {
            let assigned = clause.action.values();
            let values = next_value..next_value + assigned.len();
            next_value = values.end;
            let mut rows =
                filter_record_batch(batch, &cmp::eq(batch.column(CLAUSE_COLUMN), &Int64Array::new_scalar(number))?)?;
            if rows.num_rows() == 0 {
                continue;
            }
            if !matches!(clause.action, Action::Insert(_)) {
                rows = self.delete(&rows)?;
            }
            self.count += rows.num_rows() as u64;
            let (mut given, mut targets) =
                (rows.columns()[values].to_vec(), assigned.iter().map(|(column, _)| *column).collect::<Vec<_>>());
            match clause.action {
                Action::Delete if let Some(returned) = self.returned => {
                    returned.add(&rows.columns()[old..], rows.num_rows(), "DELETE")?
                }
                Action::Nothing | Action::Delete => {}
                Action::Insert(_) => self.inserted.write(self.conform((&given, &targets), rows.num_rows())?).await?,
                Action::Update(_) => {
                    let set: HashSet<_> = targets.iter().copied().collect();
                    for unchanged in (0..width).filter(|column| !set.contains(column)) {
                        given.push(rows.column(old + unchanged).clone());
                        targets.push(unchanged);
                    }
                    self.update(&self.conform((&given, &targets), rows.num_rows())?, rows.column(0)).await?;
                }
            }
        }
        self.keys.iter_mut().zip(&batch.columns()[next_value..]).try_for_each(|(keys, values)| keys.add(values))
    }

    fn conform(&self, given: (&[ArrayRef], &[usize]), rows: usize) -> Result<RecordBatch> {
        self.change.table.conform(given, rows, Coercion::Assignment, |column| self.defaults.values(column, rows))
    }

    /// The new versions of rows, and the new rows.
    async fn finish(self) -> Result<(Vec<NewRows>, Vec<NewRows>)> {
        let [kept, provisional] = self.updated;
        Ok(([kept.finish().await?, provisional.finish().await?].concat(), self.inserted.finish().await?))
    }

    /// Deletes the rows, and returns those that had not come before.
    fn delete(&mut self, rows: &RecordBatch) -> Result<RecordBatch> {
        let is_first: BooleanArray = places(rows)?.map(|place| Some(self.deleted.insert(place))).collect();
        if self.change.is_merge && is_first.false_count() > 0 {
            bail!(
                Invalid,
                "MERGE matched a row of table {} more than once; each may have one source row",
                self.change.table.name
            );
        }
        Ok(filter_record_batch(rows, &is_first)?)
    }

    async fn update(&mut self, values: &RecordBatch, row_ids: &ArrayRef) -> Result<()> {
        let rows =
            RecordBatch::try_new(self.with_ids.clone(), [values.columns(), std::slice::from_ref(row_ids)].concat())?;
        let ids =
            row_ids.as_primitive_opt::<Int64Type>().ok_or_else(|| error!(Internal, "row ids are not integers"))?;
        for (writer, is_own) in self.updated.iter_mut().zip([false, true]) {
            writer
                .write(filter_record_batch(&rows, &BooleanArray::from_unary(ids, |id| (id >= PROVISIONAL) == is_own))?)
                .await?;
        }
        Ok(())
    }
}

/// The values that a MERGE looked for in one key: each of them, or past a limit their range.
#[derive(Default)]
struct Keys {
    key: Expr,
    each: HashSet<ScalarValue>,
    range: Option<(ScalarValue, ScalarValue)>,
}

impl Keys {
    fn add(&mut self, values: &Arc<dyn arrow::array::Array>) -> Result<()> {
        for row in (0..values.len()).filter(|row| values.is_valid(*row)) {
            let value = ScalarValue::try_from_array(values, row)?;
            match &mut self.range {
                Some((least, _)) if value < *least => *least = value.clone(),
                Some((_, greatest)) if value > *greatest => *greatest = value.clone(),
                Some(_) => {}
                None => self.range = Some((value.clone(), value.clone())),
            }
            if self.each.len() <= MOST_KEYS {
                self.each.insert(value);
            }
        }
        Ok(())
    }

    fn filter(self) -> Expr {
        match self.range {
            None => lit(false),
            Some((least, greatest)) if self.each.len() > MOST_KEYS => self.key.between(lit(least), lit(greatest)),
            Some(_) => self.key.in_list(self.each.into_iter().map(lit).collect(), false),
        }
    }
}
