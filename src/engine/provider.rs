//! A lake's table as a DataFusion table.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType, lit};
use datafusion::physical_plan::ExecutionPlan;

use super::host::StatementPin;
use super::scan::Scan;
use super::{Engine, InsertTarget};
use crate::error::bail;
use crate::format::arrays;
use crate::format::ids::SnapshotId;
use crate::format::table::{Column, Table};

/// How a table learns which snapshot to read.
#[derive(Debug)]
enum Binding {
    /// Our own session has chosen it before planning.
    Fixed(SnapshotId),
    /// In a host's context the statement's first scan chooses it.
    Statement { pin: StatementPin, defaults: HashMap<String, Expr> },
}

#[derive(Debug)]
pub struct LakeTable {
    engine: Engine,
    table: Arc<Table>,
    binding: Binding,
}

impl LakeTable {
    pub fn at(engine: Engine, table: Arc<Table>, snapshot: SnapshotId) -> Self {
        Self { engine, table, binding: Binding::Fixed(snapshot) }
    }

    pub(super) fn hosted(engine: Engine, table: Arc<Table>, pin: StatementPin) -> Self {
        let default = |column: &Column| {
            let value = arrays::repeat(column.ty, Some(&column.default_value().ok()??), 1).ok()?;
            Some((column.name.clone(), lit(ScalarValue::try_from_array(&value, 0).ok()?)))
        };
        let defaults = table.columns().iter().filter_map(default).collect();
        Self { engine, table, binding: Binding::Statement { pin, defaults } }
    }

    async fn snapshot(&self, session: &dyn Session) -> Result<SnapshotId> {
        let view = match &self.binding {
            Binding::Fixed(snapshot) => return Ok(*snapshot),
            Binding::Statement { pin, .. } => pin.view(&self.engine, session).await?,
        };
        if view.definitions.table_by_id(self.table.id).is_none_or(|now| now.layout != self.table.layout) {
            bail!(
                Conflict,
                "table {} was dropped or altered after the statement was planned; plan it again",
                self.table.name
            );
        }
        Ok(view.snapshot.id)
    }
}

#[async_trait]
impl TableProvider for LakeTable {
    fn schema(&self) -> SchemaRef {
        self.table.layout.arrow.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn get_column_default(&self, column: &str) -> Option<&Expr> {
        match &self.binding {
            Binding::Fixed(_) => None,
            Binding::Statement { defaults, .. } => defaults.get(column),
        }
    }

    /// Filters only prune: DataFusion still applies each of them to the rows.
    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.table.check_readable()?;
        let snapshot = self.snapshot(session).await?;
        let data = self.engine.state().table(self.table.id, snapshot).await?;
        let scan = Scan { engine: self.engine.clone(), table: self.table.clone(), data, snapshot };
        let projection = projection.cloned().unwrap_or_else(|| (0..self.table.columns().len()).collect());
        scan.plan(session, projection, filters, limit).await
    }

    async fn insert_into(
        &self,
        session: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        op: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        // DataFusion has filled in the columns left out, with NULL where we gave it no default.
        for column in self.table.columns() {
            column.default_value().map_err(|error| self.table.blame(column, error))?;
        }
        let targets = (0..self.table.columns().len()).collect();
        InsertTarget::new(self.engine.clone(), self.table.clone(), targets, &input.schema())
            .insert_into(session, input, op)
            .await
    }
}
