//! The SQL that a lake stores, as far as the engine has to run it: defaults, sort keys, constraints and views.
//!
//! An expression is read in UTC, whatever the zone of the session that writes.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{AggregateUDF, Expr, LogicalPlan, ScalarUDF, WindowUDF, lit};
use datafusion::physical_expr::PhysicalExpr;
use futures::future::BoxFuture;
use parking_lot::Mutex;

use super::functions::Op;
use super::optimizer::typing::{Typer, zone};
use super::optimizer::{self, this_moment};
use super::{Engine, Sources, StatementPin};
use crate::error::Result;
use crate::format::batches;
use crate::format::coerce::Coercion;
use crate::format::column::Column;
use crate::format::ids::ColumnId;
use crate::format::routines::SqlView;
use crate::format::table::Table;
use crate::state::LakeSnapshot;

/// A function that a program has registered with its lake.
pub enum OwnFunction {
    Scalar(Arc<ScalarUDF>),
    Aggregate(Arc<AggregateUDF>),
    Window(Arc<WindowUDF>),
}

/// Reads SQL for the engine, which knows none itself.
pub trait Planner: Send + Sync {
    /// The settings, functions and memory pool that each session of the lake starts from.
    fn state(&self) -> Arc<SessionState>;

    fn register(&self, function: OwnFunction) -> Result<()>;

    /// Gives a session's state the registered functions that it does not have yet.
    fn add_functions(&self, state: &mut Arc<SessionState>) -> Result<()>;

    /// An expression in DuckDB's dialect, over these columns.
    fn expression(&self, engine: &Engine, sql: &str, columns: &SchemaRef) -> Result<Expr>;

    /// A view for a host's context, where its tables read the snapshot of their statement.
    fn view<'a>(
        &'a self,
        engine: &'a Engine,
        at: Arc<LakeSnapshot>,
        view: &'a SqlView,
        pin: StatementPin,
    ) -> BoxFuture<'a, Result<Arc<dyn TableProvider>>>;

    /// The query of a materialized view, over the placeholders that `sources` gives for its tables.
    fn view_over<'a>(
        &'a self,
        engine: &'a Engine,
        at: Arc<LakeSnapshot>,
        view: &'a SqlView,
        sources: Arc<Sources>,
    ) -> BoxFuture<'a, Result<LogicalPlan>>;
}

impl Engine {
    pub(super) fn parsed(&self, sql: &str, columns: &SchemaRef) -> Result<Expr> {
        zone::with(None, || self.planner().expression(self, sql, columns))
            .map_err(|error| error.context(format_args!("the expression {sql}")))
    }

    /// A condition on a table's rows. Its `now()` is this moment.
    pub fn condition(&self, sql: &str, table: &Table) -> Result<Expr> {
        zone::with(None, || as_condition(self.parsed(sql, &table.layout.arrow)?, sql, table))
    }

    /// A stored expression, ready to evaluate. Its `now()` is this moment.
    pub fn compile(&self, sql: &str, columns: &SchemaRef) -> Result<Arc<dyn PhysicalExpr>> {
        let (expr, columns) = (self.parsed(sql, columns)?, DFSchema::try_from(columns.clone())?.into());
        Ok(zone::with(None, || optimizer::compile(expr, &columns, &this_moment()))?)
    }

    /// What a column gets when a write gives it no value, for a plan to evaluate.
    pub fn default_expr(&self, column: &Column) -> Result<Expr> {
        Ok(match column.default_expression() {
            Some(sql) => Op::Cast.giving(column.ty.clone()).call(vec![self.parsed(sql, &Arc::new(Schema::empty()))?]),
            None => lit(ScalarValue::try_from_array(&column.ty.repeat(column.default_value()?.as_ref(), 1)?, 0)?),
        })
    }

    pub fn defaults(&self) -> Defaults<'_> {
        Defaults { engine: self, compiled: Mutex::default() }
    }
}

/// Ready to prune a table's files with. An error calls it `sql`.
pub fn as_condition(condition: Expr, sql: &str, table: &Table) -> Result<Expr> {
    let columns = Arc::new(DFSchema::try_from(table.layout.arrow.clone())?);
    if Typer(&columns).ty(&condition)? != arrow::datatypes::DataType::Boolean {
        crate::error::bail!(Invalid, "{sql} is not a condition");
    }
    Ok(optimizer::condition(condition, &columns, &this_moment())?)
}

/// Gives one write the values of the columns that it leaves out. All its rows see the same `now()`.
pub struct Defaults<'a> {
    engine: &'a Engine,
    compiled: Mutex<HashMap<ColumnId, Arc<dyn PhysicalExpr>>>,
}

impl Defaults<'_> {
    pub fn values(&self, column: &Column, rows: usize) -> Result<ArrayRef> {
        let Some(sql) = column.default_expression() else { return default_values(column, None, rows) };
        let expr = match self.compiled.lock().entry(column.id) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => new.insert(self.engine.compile(sql, &Arc::new(Schema::empty()))?).clone(),
        };
        default_values(column, Some(&expr), rows)
    }
}

/// A column's default for so many rows. `compiled` is its expression, if it has one.
pub(super) fn default_values(
    column: &Column,
    compiled: Option<&Arc<dyn PhysicalExpr>>,
    rows: usize,
) -> Result<ArrayRef> {
    let Some(expr) = compiled else { return column.ty.repeat(column.default_value()?.as_ref(), rows) };
    let values = expr.evaluate(&batches::new(Arc::new(Schema::empty()), Vec::new(), rows)?)?.into_array(rows)?;
    column.ty.coerce(&values, Coercion::Assignment)
}
