//! The types that a statement's parameters should have, by what they meet.

#![cfg_attr(not(feature = "server"), allow(dead_code))]

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::Field;
use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};
use parking_lot::Mutex;

use crate::engine::optimizer::plans;
use crate::format::column::ColumnType;
use crate::sql::parser::parse::parameter_index;

#[derive(Clone, Default)]
pub struct Inferred(Arc<Mutex<HashMap<usize, ColumnType>>>);

impl Inferred {
    pub fn take(&self) -> HashMap<usize, ColumnType> {
        std::mem::take(&mut self.0.lock())
    }

    /// The first suggestion for a parameter counts.
    pub fn suggest(&self, name: &str, ty: ColumnType) {
        if let Ok(index) = parameter_index(name) {
            self.0.lock().entry(index).or_insert(ty);
        }
    }

    /// Suggests a type for an expression, if that is a parameter.
    pub fn note(&self, expr: &Expr, ty: impl FnOnce() -> Option<ColumnType>) {
        if let Expr::Placeholder(parameter) = expr
            && let Some(ty) = ty()
        {
            self.suggest(&parameter.id, ty);
        }
    }

    /// Suggests a type for a value of a plan, if that is a parameter which the plan only passes on.
    pub fn note_origin(&self, plan: &LogicalPlan, value: &Expr, ty: &Field) {
        match (value, plan) {
            (Expr::Alias(named), _) => self.note_origin(plan, &named.expr, ty),
            (Expr::Column(column) | Expr::OuterReferenceColumn(_, column), LogicalPlan::Projection(node)) => {
                let own = node.schema.maybe_index_of_column(column);
                own.into_iter().for_each(|index| self.note_origin(&node.input, &node.expr[index], ty));
            }
            (Expr::Column(_) | Expr::OuterReferenceColumn(..), _) => {
                plan.inputs().into_iter().for_each(|input| self.note_origin(input, value, ty));
            }
            _ => self.note(value, || ColumnType::from_field(ty)),
        }
    }

    /// Typing has given each parameter the type that it meets.
    pub fn note_parts(&self, expr: &Expr) -> Result<()> {
        let of_field = |field: &Field| ColumnType::from_field(field).filter(|_| !field.data_type().is_null());
        plans::each_deep_part(expr, &mut |part, _| {
            if let Expr::Placeholder(parameter) = part {
                self.note(part, || of_field(parameter.field.as_ref()?));
            }
            false
        });
        Ok(())
    }

    pub fn note_plan(&self, plan: &LogicalPlan) -> Result<()> {
        plan.apply(|node| node.apply_expressions(|expr| self.note_parts(expr).map(|()| TreeNodeRecursion::Continue)))
            .map(drop)
    }
}
