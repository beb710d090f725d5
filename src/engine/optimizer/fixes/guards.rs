//! Keeping a test that can fail from the rows that another test rules out.
//!
//! In `WHERE n <> 0 AND 10 / n > 1`, DataFusion skips the second test only if few rows of a batch pass the first. So
//! whether the query failed would depend on how the rows lie.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, case, lit};
use datafusion::physical_expr::utils::{conjunction_opt, split_conjunction};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_plan::filter::{FilterExec, FilterExecBuilder};

use crate::engine::functions::Function;
use crate::engine::optimizer::physical::Plan;

type Test = Arc<dyn PhysicalExpr>;

pub fn in_filter(node: Plan) -> Result<Transformed<Plan>> {
    match node.downcast_ref::<FilterExec>() {
        Some(filter) if can_fail(filter.predicate()) => {
            let guarded = FilterExecBuilder::from(filter).with_predicate(guarded(filter.predicate())?).build()?;
            Ok(Transformed::yes(Arc::new(guarded)))
        }
        _ => Ok(Transformed::no(node)),
    }
}

fn can_fail(test: &Test) -> bool {
    let fails = |call: &ScalarFunctionExpr| Function::of(call.fun()).is_some_and(Function::can_fail);
    test.exists(|part| Ok(part.downcast_ref().is_some_and(fails))).unwrap_or(true)
}

/// For a test that only matters where it is true. The parts that can fail come last, in their order.
pub fn guarded(test: &Test) -> Result<Test> {
    if let Some(either) =
        test.downcast_ref::<BinaryExpr>().filter(|binary| *binary.op() == Operator::Or && can_fail(test))
    {
        let otherwise = test.clone().map_children(|side| guarded(&side).map(Transformed::yes)).data()?;
        let sides = otherwise.children();
        return if can_fail(either.right()) {
            case(None, vec![(sides[0].clone(), lit(true))], Some(sides[1].clone()))
        } else {
            Ok(otherwise)
        };
    }
    let parts = split_conjunction(test);
    if parts.len() == 1 {
        return Ok(test.clone());
    }
    let (risky, safe): (Vec<_>, Vec<_>) = parts.into_iter().cloned().partition(can_fail);
    let mut tests =
        conjunction_opt(safe).map(Ok).into_iter().chain(risky.iter().map(guarded)).collect::<Result<Vec<_>>>()?;
    let last = tests.pop().unwrap_or_else(|| lit(true));
    let rejects = |test| (Arc::new(BinaryExpr::new(test, Operator::IsDistinctFrom, lit(true))) as Test, lit(false));
    if tests.is_empty() { Ok(last) } else { case(None, tests.into_iter().map(rejects).collect(), Some(last)) }
}
