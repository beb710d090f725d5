//! Finding the groupings that an optimized plan has several times.
//!
//! Each use of a WITH query is a copy, which the rules fit to its place with that place's filters and columns. What is
//! still the same afterwards would be the same work, so one run of it computes no value that the copies would not.
//! Only groupings are worth keeping: they read all of their input anyway, and give no more rows than they hold.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::Field;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, JoinType, NullEquality, Result};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan};

use super::{Kept, Once, marked, new_id};
use crate::common::stack;
use crate::engine::LakeTable;
use crate::engine::optimizer::plans;

/// What decides a node's rows. Names do not, and the rules give each copy some of its own.
#[derive(PartialEq, Eq, Hash)]
struct Shape {
    step: Step,
    exprs: Vec<Expr>,
    /// The ids of its subqueries' shapes, and then of its inputs'.
    below: Vec<u64>,
    fields: Vec<Field>,
}

#[derive(PartialEq, Eq, Hash)]
enum Step {
    /// With the address of its table, since scans of two versions of a table count as equal.
    Scan(Box<TableScan>, usize),
    Unchanged,
    Projection,
    Filter,
    Union,
    Window,
    Aggregate {
        keys: usize,
    },
    Join {
        keys: usize,
        kind: JoinType,
        nulls: NullEquality,
        is_null_aware: bool,
    },
}

impl Step {
    fn of(node: &LogicalPlan) -> Option<Self> {
        Some(match node {
            LogicalPlan::TableScan(scan) => {
                let table = source_as_provider(&scan.source).ok()?;
                let is_steady = table.is::<LakeTable>() || table.is::<Kept>();
                is_steady.then(|| Self::Scan(scan.clone().into(), Arc::as_ptr(&table).addr()))?
            }
            LogicalPlan::SubqueryAlias(_) | LogicalPlan::Subquery(_) => Self::Unchanged,
            LogicalPlan::Projection(_) => Self::Projection,
            LogicalPlan::Filter(_) => Self::Filter,
            LogicalPlan::Union(_) => Self::Union,
            LogicalPlan::Window(_) => Self::Window,
            LogicalPlan::Aggregate(groups) => Self::Aggregate { keys: groups.group_expr.len() },
            LogicalPlan::Join(join) => Self::Join {
                keys: join.on.len(),
                kind: join.join_type,
                nulls: join.null_equality,
                is_null_aware: join.null_aware,
            },
            _ => return None,
        })
    }
}

impl Shape {
    /// `None` if the node's rows could depend on anything else.
    fn of(node: &LogicalPlan, below: Vec<u64>) -> Option<Self> {
        let is_unsettled = |part: &Expr| match part {
            Expr::ScalarSubquery(_) => false,
            Expr::OuterReferenceColumn(..) | Expr::Placeholder(_) => true,
            _ => part.is_volatile_node() || plans::subquery_of(part).is_some(),
        };
        let (step, inputs) = (Step::of(node).filter(|_| !plans::any_part(node, is_unsettled))?, node.inputs());
        let nameless = |part: Expr| {
            Ok(Transformed::yes(match part {
                Expr::Alias(alias) => *alias.expr,
                Expr::Column(column) => {
                    let places = inputs.iter().map(|input| input.schema().maybe_index_of_column(&column));
                    Expr::Column(Column::new_unqualified(format!("{:?}", Vec::from_iter(places))))
                }
                Expr::ScalarSubquery(_) => Expr::Column(Column::new_unqualified("subquery")),
                other => other,
            }))
        };
        let exprs = node.expressions().into_iter().map(|expr| expr.transform_up(nameless).data().ok());
        let fields = node.schema().fields().iter().map(|field| Field::clone(field).with_name("")).collect();
        Some(Self { step, exprs: exprs.collect::<Option<_>>()?, below, fields })
    }
}

#[derive(Default)]
struct Finder {
    ids: HashMap<Shape, u64>,
    has_repeats: bool,
}

impl Finder {
    /// Also gives the id of the plan's shape, if it has one.
    fn mark(&mut self, plan: LogicalPlan) -> Result<(LogicalPlan, Option<u64>)> {
        stack::with(256 << 10, || {
            let mut below = Vec::new();
            let mut descend = |part| {
                let (part, id) = self.mark(part)?;
                below.push(id);
                Ok(Transformed::yes(part))
            };
            let plan = plan.map_subqueries(&mut descend)?.data.map_children(descend)?.data;
            let Some(shape) = Option::from_iter(below).and_then(|below| Shape::of(&plan, below)) else {
                return Ok((plan, None));
            };
            let is_grouping = match &plan {
                // Where the copies have the same HAVING too, only the groups that pass are kept.
                LogicalPlan::Filter(having) => Once::of(&having.input).is_some(),
                other => matches!(other, LogicalPlan::Aggregate(_)),
            };
            self.has_repeats |= is_grouping && self.ids.contains_key(&shape);
            let id = *self.ids.entry(shape).or_insert_with(new_id);
            Ok((if is_grouping { marked(id, plan) } else { plan }, Some(id)))
        })
    }
}

/// The plan with one mark for all groupings that are the same. `None` if no two are.
pub fn with_marks(plan: &LogicalPlan) -> Result<Option<LogicalPlan>> {
    let (mut finder, mut groupings) = (Finder::default(), 0);
    let is_second = &mut |node: &LogicalPlan| {
        groupings += usize::from(matches!(node, LogicalPlan::Aggregate(_)));
        groupings > 1
    };
    if !plans::any_node(plan, is_second) {
        return Ok(None);
    }
    let (plan, _) = finder.mark(plan.clone())?;
    Ok(finder.has_repeats.then_some(plan))
}
