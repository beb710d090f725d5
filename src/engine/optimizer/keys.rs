//! Grouping and sorting by values, where DataFusion would go by their bits.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::functions_aggregate::first_last::first_value;
use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::utils::grouping_set_to_exprlist;
use datafusion::logical_expr::{
    Aggregate, Distinct, DistinctOn, Expr, LogicalPlan, Sort, SortExpr, WindowFrame, lit, when,
};

use super::plans::{self, NameGenerator};
use super::typing::{Typer, has_leaf};
use crate::engine::functions::{Op, is_variant};
use crate::format::types::LeafType;

/// Rewrites one node.
pub fn by_values(plan: LogicalPlan, names: &NameGenerator) -> Result<Transformed<LogicalPlan>> {
    match plan {
        LogicalPlan::Sort(sort) => {
            let expr = Typer(sort.input.schema()).sort_keys(sort.expr)?;
            Ok(Transformed::yes(LogicalPlan::Sort(Sort { expr, ..sort })))
        }
        LogicalPlan::Aggregate(aggregate) => grouped(aggregate, names),
        LogicalPlan::Distinct(Distinct::All(input)) => {
            let keys = plans::columns(input.schema()).collect();
            grouped(Aggregate::try_new(input, keys, Vec::new())?, names).data().map(Transformed::yes)
        }
        LogicalPlan::Distinct(Distinct::On(DistinctOn { on_expr, select_expr, sort_expr, input, schema })) => {
            let mut rows =
                first_of_each(Arc::unwrap_or_clone(input), on_expr, sort_expr.clone().unwrap_or_default(), names)?;
            if let Some(keys) = sort_expr {
                rows = by_values(LogicalPlan::Sort(Sort { expr: keys, input: rows.into(), fetch: None }), names)?.data;
            }
            plans::project_as(rows, select_expr, &schema).map(Transformed::yes)
        }
        other => Ok(Transformed::no(other)),
    }
}

/// The rows with a column that numbers those of each partition from 1, and that column.
pub fn numbered(
    input: LogicalPlan,
    partition: Vec<Expr>,
    order: Vec<SortExpr>,
    names: &NameGenerator,
) -> Result<(LogicalPlan, Expr)> {
    let mut call = WindowFunction::new(row_number_udwf(), Vec::new());
    (call.params.partition_by, call.params.order_by, call.params.window_frame) =
        (partition, order, WindowFrame::new(None));
    let (call, number) = names.named(call.into());
    Ok((plans::window(input, vec![call])?, number))
}

/// For `DISTINCT ON`. The rows get one more column.
pub fn first_of_each(
    input: LogicalPlan,
    keys: Vec<Expr>,
    order: Vec<SortExpr>,
    names: &NameGenerator,
) -> Result<LogicalPlan> {
    let typer = Typer(input.schema());
    let (keys, order) = (keys.into_iter().map(|key| typer.key(key)).collect::<Result<_>>()?, typer.sort_keys(order)?);
    let (rows, number) = numbered(input, keys, order, names)?;
    plans::filter(rows, [number.eq(lit(1_u64))])
}

/// Computes the keys beneath the node, so that each is a column. DataFusion takes a cast for its column, two constants
/// for one key, and draws a random key anew for a filter.
fn grouped(aggregate: Aggregate, names: &NameGenerator) -> Result<Transformed<LogicalPlan>> {
    let typer = Typer(aggregate.input.schema());
    let given: Vec<Expr> = grouping_set_to_exprlist(&aggregate.group_expr)?.into_iter().cloned().collect();
    // A variant is a struct, and flat bytes are grouped many times faster.
    let flat = given.iter().map(|key| Ok(is_variant(&typer.ty(key)?))).collect::<Result<Vec<_>>>()?;
    let as_key = |(key, is_flat): (&Expr, &bool)| match key.clone().unalias() {
        key if *is_flat => Ok(Op::VariantKey.giving(LeafType::Blob).call(vec![key])),
        key => typer.key(key),
    };
    let keys = given.iter().zip(&flat).map(as_key).collect::<Result<Vec<_>>>()?;
    let is_ready = |(index, key): (usize, &Expr)| {
        (key.try_as_col().is_some() && !keys[..index].contains(key)) || is_computed(&given[index], &aggregate.input)
    };
    if keys.iter().enumerate().all(is_ready) {
        return Ok(Transformed::no(LogicalPlan::Aggregate(aggregate)));
    }
    let is_spelled = |key: &Expr| Ok(has_leaf(&typer.ty(key)?, |ty| matches!(ty, DataType::Interval(_))));
    let spelled = given.iter().map(is_spelled).collect::<Result<Vec<_>>>()?;
    let Aggregate { input, group_expr, aggr_expr, schema, .. } = aggregate;
    let (input, keys) = names.extend(Arc::unwrap_or_clone(input), keys)?;
    let key_of = |key: Expr| {
        Ok(Transformed::yes(given.iter().position(|given| *given == key).map_or(key, |index| keys[index].clone())))
    };
    let groups = match &group_expr[..] {
        [sets @ Expr::GroupingSet(_)] => vec![sets.clone().map_children(key_of)?.data],
        _ => keys.clone(),
    };
    // A group of intervals shows one of its own, and not the spelling that they were compared in.
    let firsts = given.iter().zip(&spelled).filter(|(_, is_spelled)| **is_spelled);
    let (firsts, mut shown) = names.all_named(firsts.map(|(key, _)| first_value(key.clone().unalias(), Vec::new())));
    let rows = plans::aggregate(input, groups, [aggr_expr, firsts].concat())?;
    let mut outputs: Vec<_> = plans::columns(rows.schema()).collect();
    for (key, _) in outputs.iter_mut().zip(spelled).filter(|(_, is_spelled)| *is_spelled) {
        *key = when(key.clone().is_not_null(), shown.remove(0)).end()?;
    }
    for (key, _) in outputs.iter_mut().zip(flat).filter(|(_, is_flat)| *is_flat) {
        *key = Op::OfVariantKey.giving(LeafType::Variant).call(vec![key.clone()]);
    }
    plans::project_as(rows, outputs, &schema).map(Transformed::yes)
}

/// Whether an earlier analysis has made the key.
fn is_computed(key: &Expr, input: &LogicalPlan) -> bool {
    let (Some(column), LogicalPlan::Projection(below)) = (key.try_as_col(), input) else { return false };
    let Some(Expr::Alias(computed)) = below.schema.maybe_index_of_column(column).map(|index| &below.expr[index]) else {
        return false;
    };
    Typer(below.input.schema()).key(Expr::clone(&computed.expr)).is_ok_and(|key| key == *computed.expr)
}
