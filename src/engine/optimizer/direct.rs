//! Queries that need no optimizer: a few rows by their primary key, or one row of constants.
//!
//! Optimizing such a query takes many times as long as answering it. So its expressions are compiled one by one, and applied
//! to the rows that the key's index finds.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::SchemaRef;
use datafusion::common::{DFSchema, DFSchemaRef, Result};
use datafusion::execution::SessionState;
use datafusion::execution::context::ExecutionProps;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, FetchType, Filter, LogicalPlan, Operator, SkipType};
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};

use super::fixes::guards::guarded;
use super::pacing::is_costly;
use super::physical::PhysicalPlanner;
use super::typing::zone;
use super::{compile, plans};
use crate::engine::LakeTable;
use crate::engine::read::keys::{Probe, keys_in};
use crate::engine::runtime::deep;
use crate::engine::write::change::hosted::lake_table;
use crate::format::batches;

/// Each row is read by itself, so for more a scan is quicker.
const MOST_KEYS: usize = 8;

/// In the settings of a frame whose optimizer is off only because its plan needs none. It has the passes to go back to.
struct Unoptimized(usize);

/// A plan of a form that can be run directly.
pub struct Direct<'a> {
    lookup: Option<Lookup<'a>>,
    /// Projections and limits, from the last to the first.
    steps: Vec<&'a LogicalPlan>,
}

struct Lookup<'a> {
    filter: &'a Filter,
    table: LakeTable,
    /// The parts of the filter that only compare columns with values.
    tests: Vec<Expr>,
    probe: Probe,
}

enum Step {
    Filter(Arc<dyn PhysicalExpr>),
    Project(Vec<Arc<dyn PhysicalExpr>>, SchemaRef),
    /// How many rows are skipped, and the most that are kept.
    Limit(usize, usize),
}

pub struct Compiled<'a> {
    /// With the columns that are read.
    lookup: Option<(Lookup<'a>, Vec<usize>)>,
    steps: Vec<Step>,
}

/// Whether an expression means what it says before any typing or simplifying.
fn is_plain(expr: &Expr, columns: &DFSchema) -> bool {
    let compares = |column: &Expr, value: &Expr| {
        matches!(column, Expr::Column(_))
            && value.as_literal().is_some_and(|value| {
                let ty = value.data_type();
                !ty.is_floating()
                    && !ty.is_nested()
                    && !matches!(ty, arrow::datatypes::DataType::Interval(_))
                    && column.get_type(columns).is_ok_and(|own| own == ty)
            })
    };
    match expr {
        Expr::Column(_) | Expr::Literal(..) => true,
        Expr::Alias(alias) => is_plain(&alias.expr, columns),
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => compares(left, right),
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And | Operator::Or, right }) => {
            [left, right].iter().all(|side| matches!(***side, Expr::BinaryExpr(_)) && is_plain(side, columns))
        }
        Expr::InList(list) => list.list.iter().all(|value| compares(&list.expr, value)),
        _ => false,
    }
}

impl<'a> Lookup<'a> {
    fn of(filter: &'a Filter) -> Option<Self> {
        let rows = if let LogicalPlan::SubqueryAlias(alias) = &*filter.input { &alias.input } else { &filter.input };
        let LogicalPlan::TableScan(scan) = &**rows else { return None };
        let is_whole = scan.projection.is_none() && scan.filters.is_empty() && scan.fetch.is_none();
        let table = lake_table(&scan.source).filter(|table| is_whole && table.can_look_up())?;
        let tests = split_conjunction(&filter.predicate).into_iter();
        let tests = Vec::from_iter(tests.filter(|test| is_plain(test, filter.input.schema())).cloned());
        Some(Self { filter, probe: keys_in(&table.table, &tests, MOST_KEYS)?, table, tests })
    }
}

impl<'a> Direct<'a> {
    /// `None` for any other plan, and where someone else's rules or planner must see it.
    pub fn of(plan: &'a LogicalPlan, state: &SessionState) -> Option<Self> {
        let is_on = state.config_options().optimizer.max_passes > 0 || skipped_passes(state).is_some();
        let (mut steps, mut node) = (Vec::new(), plan);
        let lookup = loop {
            let input = match node {
                LogicalPlan::Projection(projection) => &projection.input,
                LogicalPlan::Limit(limit) => &limit.input,
                LogicalPlan::EmptyRelation(none) if none.produce_one_row && none.schema.fields().is_empty() => {
                    break None;
                }
                LogicalPlan::Filter(filter) => break Some(Lookup::of(filter)?),
                _ => return None,
            };
            steps.push(std::mem::replace(&mut node, input));
        };
        let needs_plan = &mut |node: &LogicalPlan| plans::any_part(node, plans::needs_own_node);
        (is_on && PhysicalPlanner::is_alone_in(state) && deep::is_deep(plan).is_ok_and(|is_deep| !is_deep))
            .then_some(Self { lookup, steps })
            .filter(|_| !plans::any_node(plan, needs_plan))
    }

    /// `None` if it needs an optimizer after all. `statement` gives the state with its `now()`, if that is needed.
    pub fn compile<'s>(self, statement: impl Fn() -> &'s SessionState) -> Result<Option<Compiled<'a>>> {
        let compiled = |expr: &Expr, columns: &DFSchemaRef| match is_plain(expr, columns) {
            true => create_physical_expr(expr, columns, &ExecutionProps::new(), &PhysicalPlanningContext::default()),
            false => zone::with(zone::of(statement().config_options()), || {
                compile(expr.clone(), columns, statement().execution_props())
            }),
        };
        let (mut columns, mut steps, mut lookup) = (Arc::new(DFSchema::empty()), Vec::new(), None);
        if let Some(own) = self.lookup {
            let (all, read) = (own.filter.input.schema(), read_by(own.filter, &self.steps)?);
            columns = all.clone();
            if read.len() < all.fields().len() {
                let fields = read.iter().map(|index| all.qualified_field(*index));
                let fields = fields.map(|(table, field)| (table.cloned(), field.clone())).collect();
                columns = DFSchema::new_with_metadata(fields, all.metadata().clone())?.into();
            }
            steps.push(Step::Filter(guarded(&compiled(&own.filter.predicate, &columns)?)?));
            lookup = Some((own, read));
        }
        for node in self.steps.into_iter().rev() {
            steps.push(match node {
                LogicalPlan::Limit(limit) => match (limit.get_skip_type()?, limit.get_fetch_type()?) {
                    (SkipType::Literal(skip), FetchType::Literal(most)) => {
                        Step::Limit(skip, most.unwrap_or(usize::MAX))
                    }
                    _ => return Ok(None),
                },
                LogicalPlan::Projection(projection) => {
                    let values = projection.expr.iter().map(|expr| compiled(expr, &columns));
                    let values = values.collect::<Result<Vec<_>>>()?;
                    for (value, field) in values.iter().zip(projection.schema.fields()) {
                        let (ty, is_nullable) = (value.data_type(columns.inner())?, value.nullable(columns.inner())?);
                        if ty != *field.data_type() || (is_nullable && !field.is_nullable()) {
                            return Ok(None);
                        }
                    }
                    columns = projection.schema.clone();
                    Step::Project(values, columns.inner().clone())
                }
                _ => return Ok(None),
            });
        }
        // That belongs on the pool.
        let has_costly = steps.iter().any(|step| match step {
            Step::Filter(test) => is_costly(test),
            Step::Project(values, _) => values.iter().any(is_costly),
            Step::Limit(..) => false,
        });
        Ok((!has_costly).then_some(Compiled { lookup, steps }))
    }
}

/// The positions of the table's columns that a filter and the steps after it need.
fn read_by(filter: &Filter, steps: &[&LogicalPlan]) -> Result<Vec<usize>> {
    let (all, mut named) = (filter.input.schema(), HashSet::new());
    let Some(first) = steps.iter().rfind(|step| matches!(step, LogicalPlan::Projection(_))) else {
        return Ok((0..all.fields().len()).collect());
    };
    filter.predicate.add_column_refs(&mut named);
    if let LogicalPlan::Projection(first) = first {
        first.expr.iter().for_each(|expr| expr.add_column_refs(&mut named));
    }
    let mut read = named.into_iter().map(|column| all.index_of_column(column)).collect::<Result<Vec<_>>>()?;
    read.sort_unstable();
    read.dedup();
    Ok(read)
}

impl Compiled<'_> {
    pub async fn run(self, state: &SessionState) -> Result<RecordBatch> {
        let mut rows = match &self.lookup {
            Some((Lookup { table, tests, probe, .. }, read)) => table.look_up(state, probe, tests, read).await?,
            None => batches::new(DFSchema::empty().inner().clone(), Vec::new(), 1)?,
        };
        for step in self.steps {
            let count = rows.num_rows();
            rows = match step {
                Step::Project(_, schema) if count == 0 => RecordBatch::new_empty(schema),
                _ if count == 0 => rows,
                Step::Filter(test) => {
                    filter_record_batch(&rows, test.evaluate(&rows)?.into_array(count)?.as_boolean())?
                }
                Step::Limit(skip, most) => rows.slice(skip.min(count), most.min(count.saturating_sub(skip))),
                Step::Project(values, schema) => {
                    let values = values.iter().map(|value| value.evaluate(&rows)?.into_array(count));
                    batches::new(schema, values.collect::<Result<_>>()?, count)?
                }
            };
        }
        Ok(rows)
    }
}

/// Switches off a frame's optimizer if its plan needs none.
pub fn skip_optimizer(state: &mut SessionState, plan: &LogicalPlan) {
    if skipped_passes(state).is_none() && Direct::of(plan, state).is_some() {
        let passes = std::mem::take(&mut state.config_mut().options_mut().optimizer.max_passes);
        state.config_mut().set_extension(Arc::new(Unoptimized(passes)));
    }
}

/// The passes that [`skip_optimizer`] has taken from a state.
pub fn skipped_passes(state: &SessionState) -> Option<usize> {
    let skipped = state.config().get_extension::<Unoptimized>();
    skipped.filter(|_| state.config_options().optimizer.max_passes == 0).map(|skipped| skipped.0)
}
