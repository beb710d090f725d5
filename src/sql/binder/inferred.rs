//! The types that a statement's parameters should have, by what they meet.

#![cfg_attr(not(feature = "server"), allow(dead_code))]

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};
use parking_lot::Mutex;

use crate::format::column::{ColumnType, Container};
use crate::format::types::LeafType;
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

    pub fn note_plan(&self, plan: &LogicalPlan) -> Result<()> {
        let of_field =
            |field: &arrow::datatypes::Field| ColumnType::from_field(field).filter(|_| !field.data_type().is_null());
        plan.apply_with_subqueries(|node| {
            let input =
                node.inputs().first().map_or_else(|| Arc::new(DFSchema::empty()), |input| input.schema().clone());
            node.apply_expressions(|expr| {
                self.note(expr, || matches!(node, LogicalPlan::Limit(_)).then_some(LeafType::Int64.into()));
                expr.apply(|part| {
                    match part {
                        Expr::Cast(cast) => self.note(&cast.expr, || of_field(&cast.field)),
                        Expr::Placeholder(parameter) => self.note(part, || of_field(parameter.field.as_ref()?)),
                        // What `x = ANY($1)` has become.
                        Expr::ScalarFunction(call)
                            if let ("array_has", [list, item]) = (call.name(), &call.args[..]) =>
                        {
                            let item = || of_field(&item.to_field(&input).ok()?.1);
                            self.note(list, || Some(ColumnType::nested(Container::List, [(String::new(), item()?)])));
                        }
                        _ => {}
                    }
                    Ok(TreeNodeRecursion::Continue)
                })
            })
        })
        .map(drop)
    }
}
