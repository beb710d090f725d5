//! Computing a window whose `RANGE` ends before its row from whole partitions. DataFusion's streaming form closes the
//! frame of a NULL key at the end of a batch, though more NULLs follow.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{WindowFrame, WindowFrameBound, WindowFrameUnits};
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};

use crate::engine::optimizer::physical::Plan;

pub fn from_whole_partitions(node: Plan) -> Result<Transformed<Plan>> {
    let ends_early = |frame: &WindowFrame| {
        frame.units == WindowFrameUnits::Range && matches!(frame.end_bound, WindowFrameBound::Preceding(_))
    };
    match node.downcast_ref::<BoundedWindowAggExec>() {
        Some(window) if window.window_expr().iter().any(|call| ends_early(call.get_window_frame())) => {
            let whole = WindowAggExec::try_new(
                window.window_expr().to_vec(),
                window.input().clone(),
                !window.partition_keys().is_empty(),
            )?;
            Ok(Transformed::yes(Arc::new(whole)))
        }
        _ => Ok(Transformed::no(node)),
    }
}
