//! Checking rows against a table's CHECK constraints.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{Expr, Volatility};
use datafusion::physical_expr::PhysicalExpr;
use futures::TryStreamExt;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::engine::optimizer::typing::zone;
use crate::engine::{Engine, Output, Scan, as_condition};
use crate::error::{Error, Result, bail, error, sqlstate};
use crate::format::batches;
use crate::format::column::{Column, ColumnType};
use crate::format::layout::Layout;
use crate::format::names::{quote_if_needed, string_literal};
use crate::format::table::Table;
use crate::format::text;
use crate::format::types::LeafType;

/// For how many tables the compiled constraints are kept.
const MOST_KEPT: usize = 1024;

/// One constraint, with its condition in the form `E`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Check<E = Arc<dyn PhysicalExpr>> {
    pub name: String,
    pub sql: String,
    /// The positions of the columns that it uses, in order.
    pub columns: Vec<usize>,
    /// Over those columns alone.
    pub condition: E,
}

/// A table's constraints, ready to evaluate.
#[derive(Clone)]
pub struct Checks {
    pub table: Arc<Table>,
    pub each: Vec<Check>,
}

/// Compiling a constraint takes longer than a small insert does.
#[derive(Default)]
pub struct CompiledChecks(Mutex<HashMap<Uuid, Arc<Checks>>>);

impl<E> Check<E> {
    pub fn with<F>(&self, condition: F) -> Check<F> {
        Check { name: self.name.clone(), sql: self.sql.clone(), columns: self.columns.clone(), condition }
    }

    /// The columns that it uses, without their constraints.
    pub fn layout(&self, table: &Table) -> Arc<Layout> {
        Layout::new(self.columns.iter().map(|position| table.columns()[*position].bare()).collect())
    }

    fn blame(&self, table: &Table, error: Error) -> Error {
        error.context(format_args!("constraint {} of table {}", self.name, table.name))
    }
}

impl Engine {
    /// Reads a constraint. One whose answer could change while the row does not is refused.
    pub fn plan_check(&self, table: &Table, name: &str, sql: &str) -> Result<Check<Expr>> {
        let condition = self.parsed(sql, &table.layout.bare().arrow)?;
        let mut varying = None;
        condition.exists(|part| {
            varying = match part {
                Expr::ScalarFunction(call) if call.func.signature().volatility != Volatility::Immutable => {
                    Some(call.name().to_owned())
                }
                _ => None,
            };
            Ok(varying.is_some())
        })?;
        if let Some(function) = varying {
            bail!(Invalid, "a CHECK must give the same answer each time, and so cannot use {function}");
        }
        let used = condition.column_refs();
        let is_used = |position: &usize| used.iter().any(|used| used.name == table.columns()[*position].name);
        let columns = (0..table.columns().len()).filter(is_used).collect();
        zone::with(None, || as_condition(condition.clone(), sql, table))?;
        Ok(Check { name: name.to_owned(), sql: sql.to_owned(), columns, condition })
    }

    /// `None` if the table has no constraints.
    pub fn checks(&self, table: &Table) -> Result<Option<Arc<Checks>>> {
        if table.checks().next().is_none() {
            return Ok(None);
        }
        let kept = &self.shared.checks.0;
        if let Some(known) = kept.lock().get(&table.uuid).filter(|known| *known.table == *table) {
            return Ok(Some(known.clone()));
        }
        let compile = |(name, sql): (&str, &str)| {
            let place = format!("constraint {name} of table {}", table.name);
            let check = self.plan_check(table, name, sql).map_err(|error| error.context(place))?;
            Ok(check.with(self.compile(sql, &check.layout(table).arrow)?))
        };
        let each = table.checks().map(compile).collect::<Result<_>>()?;
        let (checks, mut kept) = (Arc::new(Checks { table: table.clone().into(), each }), kept.lock());
        if kept.len() >= MOST_KEPT {
            kept.clear();
        }
        kept.insert(table.uuid, checks.clone());
        Ok(Some(checks))
    }
}

impl Check {
    /// The first row for which the condition is false, with the error for it. The rows have only the columns that it uses.
    fn first_violation(&self, table: &Table, rows: &RecordBatch) -> Result<Option<(usize, Error)>> {
        let evaluate = || Ok(self.condition.evaluate(rows)?.into_array(rows.num_rows())?);
        let answers = evaluate().map_err(|error| self.blame(table, error))?;
        let answers = answers.as_boolean_opt().filter(|answers| answers.false_count() > 0);
        let Some(row) = answers.into_iter().flat_map(BooleanArray::iter).position(|answer| answer == Some(false))
        else {
            return Ok(None);
        };
        let columns = Vec::from_iter(self.columns.iter().map(|position| &table.columns()[*position]));
        let names = Vec::from_iter(columns.iter().map(|column| quote_if_needed(&column.name))).join(", ");
        let values = columns.iter().zip(rows.columns()).map(|(column, values)| shown(column, values, row));
        let error = error!(
            Invalid,
            "the row with ({names}) = ({}) violates the constraint {} of table {}: CHECK ({})",
            Vec::from_iter(values).join(", "),
            self.name,
            table.name,
            self.sql
        );
        Ok(Some((row, error.coded(sqlstate::CHECK))))
    }

    /// Fails at the first of a scan's rows that violates it.
    pub async fn check_scan(&self, scan: &Scan) -> Result<()> {
        let outputs = Vec::from_iter(self.columns.iter().copied().map(Output::Column));
        let mut rows = scan.clone().read(&outputs, &[]).await?;
        while let Some(batch) = rows.try_next().await? {
            self.first_violation(&scan.table, &batch)?.map_or(Ok(()), |(_, error)| Err(error))?;
        }
        Ok(())
    }
}

fn shown(column: &Column, values: &arrow::array::ArrayRef, row: usize) -> String {
    let Some(value) = column.ty.value_at(values, row) else { return "NULL".to_owned() };
    match &column.ty {
        ColumnType::Leaf(leaf) if leaf.is_number() || *leaf == LeafType::Boolean => text::format(&value, *leaf),
        ty if ty.contains(&|ty| ty.leaf() == Some(LeafType::Variant)) => "..".to_owned(),
        ty => string_literal(&format!("{:.200}", text::nested::format(&value, ty))),
    }
}

impl Checks {
    /// The first of some rows that violates a constraint, with the error for it. The rows begin with the table's columns.
    pub fn first_violation(&self, rows: &RecordBatch) -> Result<Option<(usize, Error)>> {
        crate::common::stack::with(batches::stack_for(rows.schema_ref()), || {
            let mut found = Vec::new();
            for check in self.each.iter().filter(|_| rows.num_rows() > 0) {
                found.extend(check.first_violation(&self.table, &rows.project(&check.columns)?)?);
            }
            Ok(found.into_iter().min_by_key(|(row, _)| *row))
        })
    }

    pub fn check(&self, rows: &RecordBatch) -> Result<()> {
        self.first_violation(rows)?.map_or(Ok(()), |(_, error)| Err(error))
    }
}

impl Scan {
    /// Fails if one of the rows violates a constraint of the table.
    pub async fn check_constraints(&self) -> Result<()> {
        for check in self.engine.checks(&self.table)?.iter().flat_map(|checks| &checks.each).collect::<Vec<_>>() {
            check.check_scan(self).await?;
        }
        Ok(())
    }
}
