//! Planning stored SQL for the engine, outside any session, and keeping the functions that all sessions have.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::{Expr, LogicalPlan};
use futures::future::BoxFuture;
use parking_lot::RwLock;

use super::context::Context;
use crate::engine::host::enclosed::Enclosed;
use crate::engine::{Engine, Memory, OwnFunction, Planner, Sources, StatementPin, Workers};
use crate::error::Result;
use crate::format::names::MAIN_SCHEMA;
use crate::format::routines::SqlView;
use crate::state::LakeSnapshot;

pub struct SqlPlanner(RwLock<Registry>);

struct Registry {
    /// In the order of their registration.
    functions: Vec<OwnFunction>,
    /// With all of them.
    state: Arc<SessionState>,
}

/// In a state's settings: how many of the lake's functions it has.
struct Registered(usize);

fn add_functions(functions: &[OwnFunction], state: &mut Arc<SessionState>) -> Result<()> {
    let known = || state.config().get_extension::<Registered>().map_or(0, |known| known.0);
    if functions.is_empty() || known() >= functions.len() {
        return Ok(());
    }
    let (new, state) = (&functions[known()..], Arc::make_mut(state));
    for function in new {
        match function {
            OwnFunction::Scalar(function) => drop(state.register_udf(function.clone())?),
            OwnFunction::Aggregate(function) => drop(state.register_udaf(function.clone())?),
            OwnFunction::Window(function) => drop(state.register_udwf(function.clone())?),
        }
    }
    state.config_mut().set_extension(Arc::new(Registered(functions.len())));
    Ok(())
}

impl SqlPlanner {
    pub fn for_lake(memory: &Memory, workers: Option<&Arc<Workers>>) -> Arc<dyn Planner> {
        Arc::new(Self(RwLock::new(Registry { functions: Vec::new(), state: super::first_state(memory, workers) })))
    }
}

impl Planner for SqlPlanner {
    fn state(&self) -> Arc<SessionState> {
        self.0.read().state.clone()
    }

    fn register(&self, function: OwnFunction) -> Result<()> {
        let Registry { functions, state } = &mut *self.0.write();
        functions.push(function);
        add_functions(functions, state)
    }

    fn add_functions(&self, state: &mut Arc<SessionState>) -> Result<()> {
        add_functions(&self.0.read().functions, state)
    }

    fn expression(&self, engine: &Engine, sql: &str, columns: &SchemaRef) -> Result<Expr> {
        Context::new(engine, engine.cached_view(), MAIN_SCHEMA, &self.state()).plan_expression(sql, columns)
    }

    fn view<'a>(
        &'a self,
        engine: &'a Engine,
        at: Arc<LakeSnapshot>,
        view: &'a SqlView,
        pin: StatementPin,
    ) -> BoxFuture<'a, Result<Arc<dyn TableProvider>>> {
        Box::pin(async move {
            let state = self.state();
            let context = Context { pin: Some(pin), ..Context::new(engine, at, MAIN_SCHEMA, &state) };
            context.plan_view(view).await.map(Enclosed::view)
        })
    }

    fn view_over<'a>(
        &'a self,
        engine: &'a Engine,
        at: Arc<LakeSnapshot>,
        view: &'a SqlView,
        sources: Arc<Sources>,
    ) -> BoxFuture<'a, Result<LogicalPlan>> {
        Box::pin(async move {
            let state = self.state();
            Context { sources: Some(sources), ..Context::new(engine, at, MAIN_SCHEMA, &state) }.plan_view(view).await
        })
    }
}
