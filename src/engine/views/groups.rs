//! The grouping that a view's query ends in: merging a change into its stored totals, and making the view's rows of those.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, new_null_array};
use arrow::compute::{cast, filter_record_batch, interleave};
use arrow::datatypes::{Field, Int64Type, Schema, SchemaRef};
use datafusion::common::{DFSchema, DFSchemaRef};
use datafusion::execution::SessionState;
use datafusion::execution::context::ExecutionProps;
use datafusion::logical_expr::utils::disjunction;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, ident, lit};
use datafusion::physical_expr::PhysicalExpr;
use futures::TryStreamExt;

use super::delta::Differ;
use super::measures::{ADDED, Measures, REMOVED, STORED};
use super::patch::{Budget, Patch, around, candidates, filtered, group_keys, pace};
use super::pipelines::Pipelines;
use super::plan::{columns_of, conformed, run};
use crate::engine::optimizer::typing::Typer;
use crate::engine::optimizer::{compile, plans};
use crate::engine::{Output, Scan};
use crate::error::{Result, bail, error};
use crate::format::batches;
use crate::format::column::Column;
use crate::format::table::Table;

/// So many groups are merged at a time.
const CHUNK: usize = 8192;

pub struct Grouping {
    /// The rows that are grouped.
    pub input: LogicalPlan,
    /// Those of the groups, and then those of the values of each `count(DISTINCT)`.
    pub totals: Vec<Totals>,
    /// Where each of those counts is among the groups' totals.
    distinct: Vec<usize>,
    /// From the groups' totals to the view's rows.
    steps: Vec<Step>,
}

/// What one table holds for each group: its keys, its number of rows, and any further totals.
pub struct Totals {
    keys: Vec<Expr>,
    /// Passes the rows that count.
    test: Option<Expr>,
    calls: Vec<Expr>,
    pub columns: Vec<Column>,
    /// These two are over a group's stored, added and removed totals.
    merge: Step,
    stale: Option<Arc<dyn PhysicalExpr>>,
    sides: SchemaRef,
}

enum Step {
    Filter(Arc<dyn PhysicalExpr>),
    Project(Vec<Arc<dyn PhysicalExpr>>, SchemaRef),
}

/// What a patch is made with.
pub struct Work<'a> {
    pub differ: &'a Differ,
    pub state: &'a SessionState,
    /// For a small change that reads nothing but its own rows.
    pub pipelines: Option<&'a Pipelines>,
    pub budget: &'a Budget,
}

impl Work<'_> {
    /// The rows of a part of the delta, as those of a table.
    pub async fn collect(&self, delta: LogicalPlan, into: &Arc<Table>) -> Result<Vec<RecordBatch>> {
        let rows = match self.pipelines {
            Some(pipelines) => pipelines.run(delta, into).await?,
            None => run(self.state, delta, into).await?,
        };
        self.budget.collect(rows).await
    }
}

/// A table of totals, and its rows.
pub struct Stored {
    pub table: Arc<Table>,
    pub scans: Vec<Scan>,
}

fn schema_of(stems: &[&str], columns: &[Column]) -> Result<DFSchemaRef> {
    let fields = stems.iter().flat_map(|stem| {
        columns.iter().enumerate().map(move |(index, column)| column.ty.field(&format!("{stem}{index}"), true))
    });
    Ok(Arc::new(DFSchema::try_from(Schema::new(Vec::from_iter(fields)))?))
}

fn passes(test: &Arc<dyn PhysicalExpr>, rows: &RecordBatch) -> Result<BooleanArray> {
    let values = test.evaluate(rows)?.into_array(rows.num_rows())?;
    Ok(values.as_boolean_opt().cloned().unwrap_or_else(|| BooleanArray::new_null(rows.num_rows())))
}

impl Step {
    fn project(exprs: &[Expr], input: &DFSchemaRef, output: &DFSchema, statement: &ExecutionProps) -> Result<Self> {
        let exprs = exprs.iter().map(|expr| Ok(compile(expr.clone().unalias(), input, statement)?));
        let fields = output.fields().iter().map(|field| Field::clone(field).with_nullable(true));
        Ok(Self::Project(exprs.collect::<Result<_>>()?, Schema::new(Vec::from_iter(fields)).into()))
    }

    fn apply(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        match self {
            Self::Filter(test) => Ok(filter_record_batch(rows, &passes(test, rows)?)?),
            Self::Project(exprs, schema) => {
                let column = |(expr, field): (&Arc<dyn PhysicalExpr>, &Arc<Field>)| {
                    let values = expr.evaluate(rows)?.into_array(rows.num_rows())?;
                    // A sum may have room for more digits than its column, and must not become NULL if it uses them.
                    let options = arrow::compute::CastOptions { safe: false, ..Default::default() };
                    Ok(arrow::compute::cast_with_options(&values, field.data_type(), &options)?)
                };
                let columns = exprs.iter().zip(schema.fields()).map(column).collect::<Result<_>>()?;
                batches::new(schema.clone(), columns, rows.num_rows())
            }
        }
    }
}

impl Grouping {
    /// `above` are the nodes from the query's last down to the one over `groups`.
    pub fn new(groups: &Aggregate, above: &[&LogicalPlan], statement: &ExecutionProps) -> Result<Self> {
        let (input, keys) = (LogicalPlan::clone(&groups.input), &groups.group_expr);
        let (mut measures, mut values) = (Measures::new(keys.len()), Vec::new());
        values.extend((0..keys.len()).map(|index| ident(format!("{STORED}{index}"))));
        for call in &groups.aggr_expr {
            values.push(measures.add(call, Typer(input.schema()))?);
        }
        let (distinct, mut positions) = (std::mem::take(&mut measures.distinct), Vec::new());
        let mut totals = vec![Totals::new(&input, keys.clone(), None, measures, statement)?];
        for values in distinct {
            let keys = [&keys[..], &[values.value]].concat();
            let measures = Measures::new(keys.len());
            totals.push(Totals::new(&input, keys, Some(values.test), measures, statement)?);
            positions.push(values.position);
        }
        let stored = schema_of(&[STORED], &totals[0].columns)?;
        let mut steps = vec![Step::project(&values, &stored, &groups.schema, statement)?];
        for node in above.iter().rev() {
            steps.extend(match node {
                LogicalPlan::Filter(node) => {
                    Some(Step::Filter(compile(node.predicate.clone(), node.input.schema(), statement)?))
                }
                LogicalPlan::Projection(node) => {
                    Some(Step::project(&node.expr, node.input.schema(), &node.schema, statement)?)
                }
                _ => None,
            });
        }
        Ok(Self { input, totals, distinct: positions, steps })
    }

    /// The rows of the view for some groups' totals. The same totals always give the same rows.
    pub fn finish(&self, totals: &RecordBatch, view: &Table) -> Result<RecordBatch> {
        conformed(view, &self.steps.iter().try_fold(totals.clone(), |rows, step| step.apply(&rows))?)
    }

    /// The patch of each table of totals.
    pub async fn patches(&self, work: &Work<'_>, stored: &[Stored]) -> Result<Vec<Patch>> {
        let (delta, mut patches) = (work.differ.delta(&self.input)?, Vec::new());
        let sides = [work.differ.union(delta.added)?, work.differ.union(delta.removed)?];
        let Some(((groups, own), of_values)) = self.totals.first().zip(stored.first()).zip(stored.get(1..)) else {
            bail!(Internal, "a grouping has no totals")
        };
        let mut merger = Merger::of(groups, own, &sides, work).await?;
        for ((values, stored), position) in self.totals[1..].iter().zip(of_values).zip(&self.distinct) {
            let patch = Merger::of(values, stored, &sides, work).await?.patch(&self.input).await?;
            merger.count_values(*position, &patch).await?;
            patches.push(patch);
        }
        patches.insert(0, merger.patch(&self.input).await?);
        Ok(patches)
    }
}

impl Totals {
    fn new(
        input: &LogicalPlan,
        keys: Vec<Expr>,
        test: Option<Expr>,
        Measures { calls, merged, stale, .. }: Measures,
        statement: &ExecutionProps,
    ) -> Result<Self> {
        let columns = columns_of(&totals_of(input.clone(), &keys, None, &calls)?, Some(STORED))?;
        let sides = schema_of(&[STORED, ADDED, REMOVED], &columns)?;
        let merge = Step::project(&merged, &sides, &*schema_of(&[STORED], &columns[keys.len()..])?, statement)?;
        let stale = disjunction(stale).map(|test| compile(test, &sides, statement)).transpose()?;
        Ok(Self { keys, test, calls, columns, merge, stale, sides: sides.inner().clone() })
    }

    /// The totals of some of the grouping's input.
    pub fn of(&self, rows: LogicalPlan) -> Result<LogicalPlan> {
        totals_of(rows, &self.keys, self.test.clone(), &self.calls)
    }
}

fn totals_of(rows: LogicalPlan, keys: &[Expr], test: Option<Expr>, calls: &[Expr]) -> Result<LogicalPlan> {
    let (names, rows) = (plans::NameGenerator::of_analysis(&rows), plans::filter(rows, test)?);
    let are_apart = |(index, key): (usize, &Expr)| key.try_as_col().is_some() && !keys[..index].contains(key);
    let (rows, keys) = match keys.iter().enumerate().all(are_apart) {
        true => (rows, keys.to_vec()),
        false => names.extend(rows, keys.to_vec())?,
    };
    Ok(plans::aggregate(rows, keys, names.all_named(calls.iter().cloned()).0)?)
}

/// A batch of a merger's pool, and a row of it.
type Cell = (usize, usize);

/// The pool's row of NULLs.
const ABSENT: Cell = (0, 0);

/// Where a touched group's totals are.
#[derive(Clone, Copy, Default)]
struct Group {
    stored: Cell,
    added: Cell,
    removed: Cell,
}

/// The groups of one table that a change touches.
struct Merger<'a> {
    totals: &'a Totals,
    stored: &'a Stored,
    work: &'a Work<'a>,
    /// Rows in the table's columns.
    pool: Vec<RecordBatch>,
    numbers: HashMap<Box<[u8]>, usize>,
    groups: Vec<Group>,
    /// By the position of a `count(DISTINCT)`, how many more values each group has.
    more_values: HashMap<usize, Vec<i64>>,
}

impl<'a> Merger<'a> {
    /// `sides` are the added and the removed rows.
    async fn of(
        totals: &'a Totals,
        stored: &'a Stored,
        sides: &[Option<LogicalPlan>; 2],
        work: &'a Work<'a>,
    ) -> Result<Self> {
        let schema = &stored.table.layout.arrow;
        let nulls = schema.fields().iter().map(|field| new_null_array(field.data_type(), 1)).collect();
        let (pool, numbers, groups, more_values) =
            (vec![batches::new(schema.clone(), nulls, 1)?], HashMap::new(), Vec::new(), HashMap::new());
        let mut merger = Self { totals, stored, work, pool, numbers, groups, more_values };
        for (rows, is_added) in sides.iter().zip([true, false]) {
            let Some(rows) = rows.clone() else { continue };
            for batch in work.collect(totals.of(rows)?, &stored.table).await? {
                for (row, key) in merger.keys_of(&batch)?.iter().enumerate() {
                    let number = *merger.numbers.entry(key.data().into()).or_insert(merger.groups.len());
                    merger.groups.resize(merger.numbers.len(), Group::default());
                    let group = &mut merger.groups[number];
                    *(if is_added { &mut group.added } else { &mut group.removed }) = (merger.pool.len(), row);
                }
                pace(batch.num_rows()).await;
                merger.pool.push(batch);
            }
        }
        Ok(merger)
    }

    fn keys_of(&self, rows: &RecordBatch) -> Result<arrow::row::Rows> {
        group_keys(&rows.columns()[..self.totals.keys.len()], rows.num_rows())
    }

    /// For each row that begins with a group's keys, the number of that group if it is touched.
    fn find(&self, rows: &RecordBatch) -> Result<Vec<Option<usize>>> {
        Ok(self.keys_of(rows)?.iter().map(|key| self.numbers.get(key.data()).copied()).collect())
    }

    /// Takes the change to a `count(DISTINCT)` from the patch of its values. One that stays is on both sides, or on neither.
    async fn count_values(&mut self, position: usize, values: &Patch) -> Result<()> {
        let mut more = vec![0; self.groups.len()];
        for (batch, step) in [(&values.added, 1), (&values.removed, -1)] {
            for batch in batch {
                self.find(batch)?.into_iter().flatten().for_each(|number| more[number] += step);
                pace(batch.num_rows()).await;
            }
        }
        self.more_values.insert(position, more);
        Ok(())
    }

    /// Reads the stored totals of the touched groups, and returns them.
    async fn read_stored(&mut self) -> Result<Vec<RecordBatch>> {
        let (first, outputs) = (self.pool.len(), Output::columns(&self.stored.table).collect());
        let mut rows = candidates(self.stored.scans.clone(), outputs, &self.pool[1..], self.totals.keys.len()).await?;
        while let Some(batch) = rows.try_next().await? {
            let found = self.find(&batch)?;
            if let Some(rows) = filtered(&batch, &found.iter().map(|number| Some(number.is_some())).collect())? {
                for (row, number) in found.into_iter().flatten().enumerate() {
                    self.groups[number].stored = (self.pool.len(), row);
                }
                self.pool.push(self.work.budget.hold(&conformed(&self.stored.table, &rows)?)?);
            }
            pace(batch.num_rows()).await;
        }
        Ok(self.pool[first..].to_vec())
    }

    fn gather(&self, cells: impl Iterator<Item = Cell>) -> Result<Vec<ArrayRef>> {
        let cells = Vec::from_iter(cells);
        let column = |index| {
            let arrays = Vec::from_iter(self.pool.iter().map(|batch| batch.column(index).as_ref()));
            Ok(interleave(&arrays, &cells)?)
        };
        (0..self.totals.columns.len()).map(column).collect()
    }

    /// The merged totals of the groups from `first` on, and which of them have to be recomputed instead.
    fn merged(&self, first: usize, groups: &[Group]) -> Result<(RecordBatch, BooleanArray)> {
        let mut added = self.gather(groups.iter().map(|group| group.added))?;
        for (position, more) in &self.more_values {
            let more = Int64Array::from(more[first..first + groups.len()].to_vec());
            added[*position] = cast(&more, added[*position].data_type())?;
        }
        let stored = self.gather(groups.iter().map(|group| group.stored))?;
        let removed = self.gather(groups.iter().map(|group| group.removed))?;
        let sides = batches::new(self.totals.sides.clone(), [stored, added, removed].concat(), groups.len())?;
        let any = |group: &Group| {
            [group.stored, group.added].into_iter().find(|cell| *cell != ABSENT).unwrap_or(group.removed)
        };
        let mut columns = self.gather(groups.iter().map(any))?;
        columns.splice(self.totals.keys.len().., self.totals.merge.apply(&sides)?.columns().iter().cloned());
        let stale = self.totals.stale.as_ref().map(|test| passes(test, &sides)).transpose()?;
        let merged = batches::new(self.stored.table.layout.arrow.clone(), columns, groups.len())?;
        Ok((conformed(&self.stored.table, &merged)?, stale.unwrap_or_else(|| BooleanArray::new_null(groups.len()))))
    }

    async fn patch(mut self, input: &LogicalPlan) -> Result<Patch> {
        if self.groups.is_empty() {
            return Ok(Patch::default());
        }
        let (removed, keys) = (self.read_stored().await?, self.totals.keys.len());
        let (mut added, mut stale, mut is_stale) = (Vec::new(), Vec::new(), Vec::new());
        for (chunk, groups) in self.groups.chunks(CHUNK).enumerate() {
            let (merged, must_recompute) = self.merged(chunk * CHUNK, groups)?;
            let counts = merged.column(keys).as_primitive_opt::<Int64Type>();
            let counts = counts.ok_or_else(|| error!(Internal, "a count is no integer"))?.values();
            if counts.iter().any(|count| *count < 0) {
                bail!(Corrupt, "a group has lost more rows than its stored totals count");
            }
            // Without keys there is a group even of no rows.
            let fates = counts
                .iter()
                .zip(&must_recompute)
                .map(|(count, must)| (*count > 0 || keys == 0).then_some(must == Some(true)));
            let fates = Vec::from_iter(fates);
            let those = |wanted| filtered(&merged, &fates.iter().map(|fate| Some(*fate == Some(wanted))).collect());
            added.extend(those(false)?);
            stale.extend(those(true)?);
            is_stale.extend(fates.iter().map(|fate| *fate == Some(true)));
            pace(groups.len()).await;
        }
        if !stale.is_empty() {
            added.extend(self.recomputed(input, &stale, &is_stale).await?);
        }
        Patch::net(&self.stored.table, added, removed).await
    }

    /// The totals of some groups, from their rows. Filters on the keys spare reading most others.
    async fn recomputed(
        &self,
        input: &LogicalPlan,
        stale: &[RecordBatch],
        is_stale: &[bool],
    ) -> Result<Vec<RecordBatch>> {
        let mut tests = vec![lit(true)];
        for (index, (key, column)) in self.totals.keys.iter().zip(&self.totals.columns).enumerate() {
            tests.extend(around(
                key.clone(),
                &column.ty,
                &Vec::from_iter(stale.iter().map(|rows| rows.column(index))),
                true,
            )?);
        }
        let plan = self.totals.of(plans::filter(self.work.differ.now(input)?, tests)?)?;
        let (mut rows, mut fresh) = (run(self.work.state, plan, &self.stored.table).await?, Vec::new());
        while let Some(batch) = rows.try_next().await? {
            let is_wanted =
                self.find(&batch)?.into_iter().map(|number| Some(number.is_some_and(|number| is_stale[number])));
            fresh.extend(filtered(&batch, &is_wanted.collect())?.map(|rows| self.work.budget.hold(&rows)).transpose()?);
        }
        Ok(fresh)
    }
}
