//! `INTERSECT` and `EXCEPT`, by counting how often each side has each row.

use datafusion::common::{Column, Result};
use datafusion::functions_aggregate::count::count;
use datafusion::logical_expr::{Expr, LogicalPlan, Operator, Unnest, lit};

use super::plans::{self, NameGenerator};
use super::typing::{self, Typer};
use crate::error::bail;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SetOperation {
    Intersect,
    Except,
}

/// The columns go by position, and are named as the left's are. With `all`, rows count as often as they come.
pub fn combine(
    left: LogicalPlan,
    operation: SetOperation,
    all: bool,
    right: LogicalPlan,
    names: &NameGenerator,
) -> Result<LogicalPlan> {
    let schema = left.schema().clone();
    let tagged = |side: LogicalPlan, tags: [Option<bool>; 2]| {
        let exprs =
            plans::columns(side.schema()).chain(tags.map(|tag| lit(datafusion::common::ScalarValue::Boolean(tag))));
        let exprs = names.all_named(exprs).0;
        plans::project(side, exprs)
    };
    let both = typing::plans::union(vec![tagged(left, [Some(true), None])?, tagged(right, [None, Some(true)])?])?;
    let mut keys: Vec<_> = plans::columns(both.schema()).collect();
    let (counts, counted) = names.all_named(keys.split_off(schema.fields().len()).into_iter().map(count));
    let groups = plans::aggregate(both, keys.clone(), counts)?;
    let (typer, [in_left, in_right]) = (Typer(groups.schema()), &counted[..]) else {
        bail!(Internal, "two sides are not two")
    };
    let times = match (operation, all) {
        (SetOperation::Intersect, _) => typer.call_named("least", counted.clone())?,
        (SetOperation::Except, true) => typer.binary(in_left.clone(), Operator::Minus, in_right.clone())?,
        (SetOperation::Except, false) => typer.binary(lit(1_i64), Operator::Minus, in_right.clone())?,
    };
    let (copies, copy) = names.named(typer.call_named("range", vec![times.clone()])?);
    let mut rows = plans::filter(groups, [times.gt(lit(0_i64))])?;
    if all {
        let copy: Vec<Column> = copy.try_as_col().into_iter().cloned().collect();
        let listed = plans::project(rows, keys.iter().cloned().chain([copies]).collect::<Vec<Expr>>())?;
        rows = LogicalPlan::Unnest(Unnest::try_new(listed.into(), copy, Default::default())?);
    }
    plans::project_as(rows, keys, &schema)
}
