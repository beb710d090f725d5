//! How an executor decodes a task's plan.
//!
//! The scheduler takes a panic there for the loss of the executor, and offers the task to each executor again for
//! ever, which stops all other statements. An error fails only the task's job.

use std::panic::{AssertUnwindSafe, catch_unwind};

use bytes::BufMut;
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion_proto::physical_plan::{AsExecutionPlan, PhysicalExtensionCodec};
use datafusion_proto::protobuf::PhysicalPlanNode;

use super::Plan;
use crate::error::error;

#[derive(Debug, Clone)]
pub struct TaskPlan(PhysicalPlanNode);

impl AsExecutionPlan for TaskPlan {
    fn try_decode(bytes: &[u8]) -> Result<Self> {
        PhysicalPlanNode::try_decode(bytes).map(Self)
    }

    fn try_encode<B: BufMut>(&self, out: &mut B) -> Result<()> {
        self.0.try_encode(out)
    }

    fn try_into_physical_plan(&self, task: &TaskContext, codec: &dyn PhysicalExtensionCodec) -> Result<Plan> {
        // Ballista resets the plan next, out of our reach.
        let decode = || reset_plan_states(self.0.try_into_physical_plan(task, codec)?);
        catch_unwind(AssertUnwindSafe(decode))
            .unwrap_or_else(|_| Err(error!(Internal, "a task's plan could not be decoded").into()))
    }

    fn try_from_physical_plan(plan: Plan, codec: &dyn PhysicalExtensionCodec) -> Result<Self> {
        PhysicalPlanNode::try_from_physical_plan(plan, codec).map(Self)
    }
}

#[cfg(test)]
mod tests {
    use datafusion_proto::physical_plan::PhysicalProtoConverterExtension as Converter;
    use datafusion_proto::protobuf::PhysicalExtensionNode;
    use datafusion_proto::protobuf::physical_plan_node::PhysicalPlanType;

    use super::*;

    #[derive(Debug)]
    struct Panics;

    impl PhysicalExtensionCodec for Panics {
        fn try_decode(&self, _: &[u8], _: &[Plan], _: &TaskContext, _: &dyn Converter) -> Result<Plan> {
            panic!("a node's constructor")
        }

        fn try_encode(&self, _: Plan, _: &mut Vec<u8>, _: &dyn Converter) -> Result<()> {
            Ok(())
        }
    }

    #[test]
    fn a_panic_in_decoding_is_an_error() {
        let node = PhysicalPlanType::Extension(PhysicalExtensionNode::default());
        let plan = TaskPlan(PhysicalPlanNode { physical_plan_type: Some(node) });
        let refusal = plan.try_into_physical_plan(&TaskContext::default(), &Panics).unwrap_err();
        assert!(refusal.to_string().contains("could not be decoded"), "{refusal}");
    }
}
