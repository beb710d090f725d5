//! The filters that DataFusion's pruning gets wrong or chokes on, and so is not shown.

use arrow::datatypes::{DataType, Schema};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{
    BinaryExpr, CaseExpr, CastExpr, DynamicFilterPhysicalExpr, InListExpr, Literal, NegativeExpr, TryCastExpr,
};
use std::sync::Arc;

pub fn is_safe_for_pruning(filter: &Arc<dyn PhysicalExpr>, schema: &Schema) -> bool {
    suits_bounds(filter, schema) && seeks_no_zero(filter, schema) && nests_no_case(filter)
}

/// Pruning prints what it cannot use, which takes twice as long for each `CASE` within another.
fn nests_no_case(filter: &Arc<dyn PhysicalExpr>) -> bool {
    let has_case = |node: &&Arc<dyn PhysicalExpr>| node.exists(|part| Ok(part.is::<CaseExpr>())).unwrap_or(true);
    filter.exists(|node| Ok(node.is::<CaseExpr>() && node.children().iter().any(has_case))).is_ok_and(|nests| !nests)
}

/// Pruning applies a cast or a negation to the bounds, which is right only if it keeps values in order.
fn suits_bounds(filter: &Arc<dyn PhysicalExpr>, schema: &Schema) -> bool {
    let reorders = |node: &Arc<dyn PhysicalExpr>| {
        let is_cast = node.is::<CastExpr>() || node.is::<TryCastExpr>();
        Ok(match node.children()[..] {
            [from] if is_cast => !keeps_order(&from.data_type(schema)?, &node.data_type(schema)?),
            // The least integer is its own negation.
            _ => node.is::<NegativeExpr>(),
        })
    };
    filter.exists(reorders).is_ok_and(|reorders| !reorders)
}

fn keeps_order(from: &DataType, to: &DataType) -> bool {
    // Clocks go back in most zones.
    let is_moment = |ty: &DataType| match ty {
        DataType::Timestamp(_, zone) => zone.as_deref().is_none_or(|zone| ["UTC", "+00:00"].contains(&zone)),
        other => matches!(other, DataType::Date32 | DataType::Date64),
    };
    let kinds: [&dyn Fn(&DataType) -> bool; 5] =
        [&DataType::is_numeric, &DataType::is_string, &DataType::is_binary, &is_moment, &|ty| {
            matches!(ty, DataType::Time64(_))
        }];
    from == to || kinds.iter().any(|is_kind| is_kind(from) && is_kind(to))
}

/// Bloom filters and `IN` go by bits, and so tell `0.0` from `-0.0`, while bounds and `=` do not. A
/// filter that is filled in while the query runs may come to hold either.
fn seeks_no_zero(filter: &Arc<dyn PhysicalExpr>, schema: &Schema) -> bool {
    let is_float_zero = |node: &&Arc<dyn PhysicalExpr>| match node.downcast_ref::<Literal>().map(Literal::value) {
        Some(ScalarValue::Float32(value)) => *value == Some(0.0),
        Some(ScalarValue::Float64(value)) => *value == Some(0.0),
        _ => false,
    };
    let may_seek_zero = |node: &Arc<dyn PhysicalExpr>| {
        let is_equality = node.is::<InListExpr>()
            || node
                .downcast_ref::<BinaryExpr>()
                .is_some_and(|binary| matches!(binary.op(), Operator::Eq | Operator::NotEq));
        let is_float = |key: &&Arc<dyn PhysicalExpr>| key.data_type(schema).is_ok_and(|ty| ty.is_floating());
        Ok((is_equality && node.children().iter().any(is_float_zero))
            || (node.is::<DynamicFilterPhysicalExpr>() && node.children().iter().any(is_float)))
    };
    filter.exists(may_seek_zero).is_ok_and(|seeks| !seeks)
}
