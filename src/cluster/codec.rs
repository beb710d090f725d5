//! Plans as bytes. DataFusion and Ballista encode their own nodes, and ours are here.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::Schema;
use ballista_core::serde::BallistaPhysicalExtensionCodec;
use datafusion::common::{DataFusionError, Result, ScalarValue};
use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::{AggregateUDF, ColumnarValue, ScalarUDF, WindowUDF};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Literal;
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion_proto::physical_plan::to_proto::serialize_physical_expr_with_converter;
use datafusion_proto::physical_plan::{
    AsExecutionPlan, PhysicalExtensionCodec, PhysicalPlanDecodeContext, PhysicalPlanNodeExt,
    PhysicalProtoConverterExtension,
};
use datafusion_proto::protobuf::{PhysicalExprNode, PhysicalPlanNode};
use prost::Message;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Plan;
use super::settled::Settled;
use super::write::WriteExec;
use crate::engine::Memory;
use crate::engine::host::remote::{Aggregate, Barrier, FileJob, Function, PortableScan};
use crate::error::{Error, ErrorKind, bail, error};
use crate::sql::first_state;
use crate::storage::Storage;
use crate::storage::cache::Cache;

type Expr = Arc<dyn PhysicalExpr>;

/// What our values begin with. Their layout is not kept from one version to the next.
const SIGNATURE: &str = concat!("rowlake ", env!("CARGO_PKG_VERSION"), ";");

/// Our nodes, with DataFusion's bytes for what they contain.
#[derive(Serialize, Deserialize)]
enum Ours {
    Barrier,
    Scan(PortableScan<Vec<u8>>),
    Write(FileJob<Vec<u8>>),
    /// Over empty inputs.
    Settled(Vec<u8>),
}

pub fn pack(value: &impl Serialize) -> Result<Vec<u8>> {
    postcard::to_extend(value, SIGNATURE.as_bytes().to_vec()).map_err(garbled)
}

pub fn unpack<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let Some(value) = bytes.strip_prefix(SIGNATURE.as_bytes()) else {
        let version = env!("CARGO_PKG_VERSION");
        bail!(
            Unsupported,
            "all of a cluster and its clients must be one version of Rowlake, and not all are {version}"
        );
    };
    postcard::from_bytes(value).map_err(garbled)
}

fn garbled(cause: impl std::error::Error + Send + Sync + 'static) -> DataFusionError {
    Error::wrap(ErrorKind::Internal, cause).context("a message of the cluster").into()
}

/// The nodes that it decodes run on its storage and in its memory.
#[derive(Clone)]
pub struct Codec {
    pub storage: Arc<Storage>,
    pub memory: Memory,
    state: Arc<SessionState>,
    ballista: Arc<BallistaPhysicalExtensionCodec>,
}

impl fmt::Debug for Codec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Codec")
    }
}

impl Codec {
    pub fn new(storage: Storage, memory: Memory) -> Self {
        Self { storage: Arc::new(storage), state: first_state(&memory, None), memory, ballista: Arc::default() }
    }

    /// For a process that only passes plans on.
    pub async fn for_plans() -> crate::error::Result<Self> {
        Ok(Self::new(Storage::open("/", None, None, Arc::new(Cache::new(0))).await?, Memory::new(None)?))
    }

    /// It has the functions that every process of a cluster knows by name.
    pub fn state(&self) -> &SessionState {
        &self.state
    }

    pub fn encode(&self, plan: &Plan, subqueries: Subqueries) -> Result<Vec<u8>> {
        Ok(subqueries.execution_plan_to_proto(plan, self)?.encode_to_vec())
    }

    pub fn decode(&self, bytes: &[u8]) -> Result<Plan> {
        PhysicalPlanNode::try_decode(bytes)?.try_into_physical_plan(&self.state.task_ctx(), self)
    }
}

/// Refuses a function that the executors lack, or know as another under its name.
fn check_known<F: PartialEq>(function: &F, known: Option<&Arc<F>>) -> Result<()> {
    match known {
        Some(known) if **known == *function => Ok(()),
        _ => bail!(Unsupported, "the executors do not have a function of the statement"),
    }
}

impl PhysicalExtensionCodec for Codec {
    fn try_encode(&self, node: Plan, out: &mut Vec<u8>, inner: &dyn PhysicalProtoConverterExtension) -> Result<()> {
        let encode = |expr: &Expr| Ok(inner.physical_expr_to_proto(expr, self)?.encode_to_vec());
        let ours = if let Some(scan) = PortableScan::of(&node, encode)? {
            Ours::Scan(scan)
        } else if let Some(write) = node.downcast_ref::<WriteExec>() {
            Ours::Write(write.job.convert(|expr, _| encode(expr))?)
        } else if node.is::<Barrier>() {
            Ours::Barrier
        } else if let Some(Settled(node)) = node.downcast_ref() {
            let empty = node.children().iter().map(|input| Arc::new(EmptyExec::new(input.schema())) as Plan).collect();
            let alone = replace_children_if_necessary(node.clone(), empty)?;
            Ours::Settled(inner.execution_plan_to_proto(&alone, self)?.encode_to_vec())
        } else {
            return self.ballista.try_encode(node, out, inner);
        };
        out.extend(pack(&ours)?);
        Ok(())
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Plan],
        task: &TaskContext,
        inner: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Plan> {
        if !bytes.starts_with(b"rowlake ") {
            return self.ballista.try_decode(bytes, inputs, task, inner);
        }
        let context = PhysicalPlanDecodeContext::new(task, self);
        let decode = |bytes: &Vec<u8>, columns: &Schema| {
            inner.proto_to_physical_expr(&PhysicalExprNode::decode(&bytes[..]).map_err(garbled)?, columns, &context)
        };
        match (unpack(bytes)?, inputs) {
            (Ours::Scan(scan), []) => scan.plan(&self.storage, task.session_config(), decode),
            (Ours::Write(job), [rows]) => Ok(WriteExec::plan(self, Arc::new(job.convert(decode)?), rows.clone())),
            (Ours::Barrier, [rows]) => Ok(Barrier::over(rows.clone())),
            (Ours::Settled(alone), _) => {
                let alone = inner.proto_to_execution_plan(&PhysicalPlanNode::try_decode(&alone)?, &context)?;
                Ok(Arc::new(Settled(replace_children_if_necessary(alone, inputs.to_vec())?)))
            }
            _ => Err(error!(Internal, "a node of the plan has {} inputs", inputs.len()).into()),
        }
    }

    fn try_encode_udf(&self, function: &ScalarUDF, out: &mut Vec<u8>) -> Result<()> {
        match Function::of(function) {
            Some(ours) => pack(ours).map(|bytes| out.extend(bytes)),
            None => check_known(function, self.state.scalar_functions().get(function.name())),
        }
    }

    fn try_decode_udf(&self, _: &str, bytes: &[u8]) -> Result<Arc<ScalarUDF>> {
        unpack(bytes).map(Function::udf)
    }

    fn try_encode_udaf(&self, function: &AggregateUDF, out: &mut Vec<u8>) -> Result<()> {
        match Aggregate::of(function) {
            Some(ours) => pack(ours).map(|bytes| out.extend(bytes)),
            None => check_known(function, self.state.aggregate_functions().get(function.name())),
        }
    }

    fn try_decode_udaf(&self, _: &str, bytes: &[u8]) -> Result<Arc<AggregateUDF>> {
        unpack(bytes).and_then(Aggregate::udaf)
    }

    fn try_encode_udwf(&self, function: &WindowUDF, _: &mut Vec<u8>) -> Result<()> {
        check_known(function, self.state.window_functions().get(function.name()))
    }
}

/// How the values of scalar subqueries are encoded. Each is a job of its own, and goes into the next as a literal.
#[derive(Clone, Copy)]
pub enum Subqueries {
    /// As NULL, to see whether the plan can be encoded at all.
    Pending,
    Done,
}

impl PhysicalProtoConverterExtension for Subqueries {
    fn physical_expr_to_proto(&self, expr: &Expr, codec: &dyn PhysicalExtensionCodec) -> Result<PhysicalExprNode> {
        if !expr.is::<ScalarSubqueryExpr>() {
            return serialize_physical_expr_with_converter(expr, codec, self);
        }
        let nothing = arrow::array::RecordBatch::new_empty(Arc::new(Schema::empty()));
        let value = match (self, expr.evaluate(&nothing)) {
            (Self::Pending, _) => ScalarValue::try_from(expr.data_type(&nothing.schema())?)?,
            (Self::Done, Ok(ColumnarValue::Scalar(value))) => value,
            (Self::Done, _) => bail!(Internal, "a subquery has no value yet"),
        };
        serialize_physical_expr_with_converter(&(Arc::new(Literal::new(value)) as Expr), codec, self)
    }

    fn execution_plan_to_proto(&self, plan: &Plan, codec: &dyn PhysicalExtensionCodec) -> Result<PhysicalPlanNode> {
        PhysicalPlanNode::try_from_physical_plan_with_converter(plan.clone(), codec, self)
    }

    fn proto_to_execution_plan(
        &self,
        plan: &PhysicalPlanNode,
        context: &PhysicalPlanDecodeContext<'_>,
    ) -> Result<Plan> {
        self.default_proto_to_execution_plan(plan, context)
    }

    fn proto_to_physical_expr(
        &self,
        expr: &PhysicalExprNode,
        columns: &Schema,
        context: &PhysicalPlanDecodeContext<'_>,
    ) -> Result<Expr> {
        self.default_proto_to_physical_expr(expr, columns, context)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_versions_message_is_refused() {
        let ours = pack(&7_u8).unwrap();
        assert_eq!(unpack::<u8>(&ours).unwrap(), 7);
        let theirs = [b"rowlake 0.0.1;", &ours[SIGNATURE.len()..]].concat();
        let refusal = Error::from(unpack::<u8>(&theirs).unwrap_err());
        assert_eq!(refusal.kind(), ErrorKind::Unsupported);
        assert!(refusal.to_string().contains(env!("CARGO_PKG_VERSION")), "{refusal}");
    }
}
