//! Planning stored SQL for the engine, outside any session.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::execution::SessionState;
use datafusion::logical_expr::Expr;
use futures::future::BoxFuture;

use super::context::Context;
use crate::engine::host::enclosed::Enclosed;
use crate::engine::{Engine, Memory, Planner, StatementPin, Workers};
use crate::error::Result;
use crate::format::names::MAIN_SCHEMA;
use crate::format::routines::SqlView;
use crate::state::LakeSnapshot;

pub struct SqlPlanner(Arc<SessionState>);

impl SqlPlanner {
    pub fn for_lake(memory: &Memory, workers: Option<&Arc<Workers>>) -> Arc<dyn Planner> {
        Arc::new(Self(super::first_state(memory, workers)))
    }
}

impl Planner for SqlPlanner {
    fn state(&self) -> Arc<SessionState> {
        self.0.clone()
    }

    fn expression(&self, engine: &Engine, sql: &str, columns: &SchemaRef) -> Result<Expr> {
        Context::new(engine, engine.cached_view(), MAIN_SCHEMA, &self.0).plan_expression(sql, columns)
    }

    fn view<'a>(
        &'a self,
        engine: &'a Engine,
        at: Arc<LakeSnapshot>,
        view: &'a SqlView,
        pin: StatementPin,
    ) -> BoxFuture<'a, Result<Arc<dyn TableProvider>>> {
        Box::pin(async move {
            let context = Context { pin: Some(pin), ..Context::new(engine, at, MAIN_SCHEMA, &self.0) };
            context.plan_view(view).await.map(Enclosed::view)
        })
    }
}
