//! A view's query, bound and taken apart, and running the plans that are made from it.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};

use arrow::array::RecordBatch;
use arrow::row::{RowConverter, SortField};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::logical_expr::{Aggregate, Distinct, LogicalPlan};
use datafusion::physical_plan::execute_stream;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::groups::Grouping;
use super::pipelines::Pipelines;
use super::support::{self, refusal};
use super::{Sources, sources};
use crate::common::stack;
use crate::engine::Engine;
use crate::engine::optimizer::once::Once;
use crate::engine::optimizer::physical::{Plan, plan_optimized};
use crate::engine::optimizer::plans;
use crate::engine::optimizer::typing::zone;
use crate::engine::runtime::deep;
use crate::error::{Error, Result, bail, error};
use crate::format::coerce::Coercion;
use crate::format::column::{Column, ColumnType};
use crate::format::definitions::Definitions;
use crate::format::ids::{ColumnId, TableId};
use crate::format::materialized::{MaterializedView, Mode};
use crate::format::names::{self, TableName};
use crate::format::routines::{DIALECT, SqlView};
use crate::format::snapshot::Snapshot;
use crate::format::table::Table;
use crate::state::LakeSnapshot;

pub type Rows = BoxStream<'static, Result<RecordBatch>>;

pub struct ViewPlan {
    /// With the needs that the query has now.
    pub definition: MaterializedView,
    pub query: LogicalPlan,
    pub columns: Vec<Column>,
    /// The grouping that the query ends in, if any, or why it cannot be kept incrementally.
    pub shape: Result<Option<Grouping>>,
    /// Whether the query gives the same rows as long as its tables do.
    pub is_repeatable: bool,
    /// Whether a purge or a repair came between the first computation of the rows and its commit.
    pub was_overtaken: OnceCell<bool>,
    /// The snapshot that the rows were computed from. Should it expire, a table state that no longer serves it says so.
    pub base: OnceCell<Option<Snapshot>>,
    /// The lake's settings in the view's time zone.
    pub state: SessionState,
    pub pipelines: Pipelines,
}

/// Each view's plan, for as long as the definitions and the functions stay what they were.
#[derive(Default)]
pub struct ViewPlans(Mutex<HashMap<TableId, Cached>>);

struct Cached {
    definitions: Weak<Definitions>,
    functions: Weak<SessionState>,
    plan: Arc<ViewPlan>,
}

impl ViewPlan {
    /// The plan of a view that a snapshot has.
    pub async fn of(engine: &Engine, at: &Arc<LakeSnapshot>, table: &Table) -> Result<Arc<Self>> {
        let (definitions, functions) = (Arc::downgrade(&at.definitions), Arc::downgrade(&engine.planner().state()));
        let cache = &engine.shared.view_plans.0;
        let is_current = |known: &&Cached| known.definitions.ptr_eq(&definitions) && known.functions.ptr_eq(&functions);
        if let Some(known) = cache.lock().get(&table.id).filter(is_current) {
            return Ok(known.plan.clone());
        }
        let plan = Arc::new(Self::bind(engine, at, &table.name, table.materialized_view()?.0).await?);
        if !has_types(table, &plan.columns) {
            bail!(Invalid, "another engine has changed it or what it reads, and the columns no longer fit; replace it");
        }
        // Any other plan holds the lake, or rows that a function gave once.
        if !plan.definition.is_opaque {
            let mut cache = cache.lock();
            cache.retain(|_, known| known.definitions.strong_count() > 0);
            cache.insert(table.id, Cached { definitions, functions, plan: plan.clone() });
        }
        Ok(plan)
    }

    pub async fn bind(
        engine: &Engine,
        at: &Arc<LakeSnapshot>,
        name: &TableName,
        mut definition: MaterializedView,
    ) -> Result<Self> {
        let (own_zone, sources) = (definition.zone()?, Arc::new(Sources::new(&definition.needs)));
        let view = SqlView {
            id: i64::MIN.into(),
            uuid: uuid::Uuid::nil(),
            schema_id: at.definitions.schema(&name.schema)?.id,
            name: name.clone(),
            dialect: DIALECT.to_owned(),
            sql: definition.sql.clone(),
            aliases: definition.aliases.clone(),
            tags: Default::default(),
        };
        let query =
            zone::during(own_zone, engine.planner().view_over(engine, at.clone(), &view, sources.clone())).await?;
        let mut state = SessionState::clone(&engine.planner().state());
        if let Some(zone) = own_zone {
            state.config_mut().options_mut().execution.time_zone = Some(zone.to_string());
        }
        state.mark_start_execution();
        let pipelines = Pipelines::new(state.clone());
        let (columns, is_deep) = (columns_of(&query, None)?, deep::is_deep(&query)?);
        let is_foreign =
            |node: &LogicalPlan| matches!(node, LogicalPlan::TableScan(_)) && sources::table_of(node).is_none();
        definition.needs = sources.needs(&query);
        definition.is_opaque = plans::any_node(&query, &mut { is_foreign });
        let varies =
            plans::any_node(&query, &mut |node| plans::any_part(node, |part| support::varying_call(part).is_some()));
        let (query, shape) = match definition.mode {
            Mode::Full => (query, Err(error!(Internal, "a view that is refreshed in full has no delta"))),
            Mode::Incremental if is_deep => (query, Err(refusal("a query with so many levels"))),
            Mode::Incremental => {
                let query = stack::with(4 * plans::STEP, || query.transform_up(plain).data())?;
                let shape =
                    stack::with(4 * plans::STEP, || zone::with(own_zone, || shape_of(&query, &columns, &state)));
                (query, shape)
            }
        };
        let is_repeatable = !varies && !definition.is_opaque;
        let (was_overtaken, base) = Default::default();
        Ok(Self { definition, query, columns, shape, is_repeatable, was_overtaken, base, state, pipelines })
    }

    /// Whether the delta reads nothing but the changed rows.
    pub fn is_linear(&self) -> bool {
        let input = if let Ok(Some(grouping)) = &self.shape { &grouping.input } else { &self.query };
        !plans::any_node(input, &mut |node| matches!(node, LogicalPlan::Join(_) | LogicalPlan::Aggregate(_)))
    }

    /// Runs the query, or one that gives all of a table of totals, with this moment as its `now()`.
    pub async fn run_now(&self, plan: LogicalPlan, into: &Arc<Table>) -> Result<Rows> {
        let mut state = self.state.clone();
        state.mark_start_execution();
        run(&state, plan, into).await
    }
}

/// The rows of a plan, as those of a table.
pub async fn run(state: &SessionState, plan: LogicalPlan, into: &Arc<Table>) -> Result<Rows> {
    Ok(as_rows_of(execute_stream(physical(state, plan).await?, state.task_ctx())?, into))
}

pub async fn physical(state: &SessionState, plan: LogicalPlan) -> Result<Plan> {
    Ok(plan_optimized(&state.optimize(&deep::made_shallow(state, plan)?)?, state).await?)
}

pub fn as_rows_of(rows: SendableRecordBatchStream, table: &Arc<Table>) -> Rows {
    let table = table.clone();
    rows.map_err(Error::from).and_then(move |batch| std::future::ready(conformed(&table, &batch))).boxed()
}

/// Rows whose columns go by position, with the values that the table would store.
pub fn conformed(table: &Table, rows: &RecordBatch) -> Result<RecordBatch> {
    let all = Vec::from_iter(0..table.columns().len());
    table.conform((rows.columns(), &all), rows.num_rows(), Coercion::Assignment, |column| {
        Err(error!(Internal, "column {} has no values", column.name))
    })
}

/// The columns of a table for a plan's rows. With a `stem` they are numbered, and otherwise named as the plan's are.
pub fn columns_of(plan: &LogicalPlan, stem: Option<&str>) -> Result<Vec<Column>> {
    let (mut taken, mut columns) = (HashSet::new(), Vec::new());
    for (index, field) in plan.schema().fields().iter().enumerate() {
        let Some(ty) = ColumnType::from_field(field) else {
            let name = plans::NameGenerator::hint_of(field.name());
            bail!(Unsupported, "column {name:?} has type {}, which cannot be stored", field.data_type());
        };
        let name = stem.map_or_else(|| names::unique(field.name(), &mut taken), |stem| format!("{stem}{index}"));
        columns.push(Column::new(ColumnId(0), name, ty));
    }
    Ok(columns)
}

pub fn has_types(table: &Table, columns: &[Column]) -> bool {
    let spelled = |column: &Column| column.ty.to_string();
    table.columns().iter().map(spelled).eq(columns.iter().map(spelled))
}

/// DISTINCT becomes a grouping. A WITH query need not run once, since a query with a delta gives the same rows each time.
fn plain(node: LogicalPlan) -> datafusion::common::Result<Transformed<LogicalPlan>> {
    Ok(match &node {
        LogicalPlan::Distinct(Distinct::All(input)) => {
            let keys = plans::columns(input.schema()).collect();
            Transformed::yes(LogicalPlan::Aggregate(Aggregate::try_new(input.clone(), keys, Vec::new())?))
        }
        _ if let Some(once) = Once::of(&node) => Transformed::yes(once.input.clone()),
        _ => Transformed::no(node),
    })
}

fn shape_of(query: &LogicalPlan, columns: &[Column], state: &SessionState) -> Result<Option<Grouping>> {
    for column in columns {
        if !RowConverter::supports_fields(&[SortField::new(column.ty.arrow())]) {
            return Err(refusal(format_args!("column {:?} of type {}", column.name, column.ty)));
        }
    }
    let (mut above, mut node) = (Vec::new(), query);
    while let (LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_), [input]) =
        (node, &node.inputs()[..])
    {
        above.push(node);
        node = input;
    }
    let LogicalPlan::Aggregate(groups) = node else { return support::check(query).map(|()| None) };
    above.iter().chain([&node]).try_for_each(|node| support::check_expressions(node))?;
    support::check(&groups.input)?;
    Grouping::new(groups, &above, state.execution_props()).map(Some)
}
