//! INSERT as a DataFusion plan.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result, internal_err};
use datafusion::datasource::sink::{DataSink, DataSinkExec};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan};

use crate::commit::Origin;
use crate::engine::forward;
use crate::engine::{Engine, Matching};
use crate::error::{Error, bail};
use crate::format::table::Table;

/// Some columns of a table, as something to insert into. It commits when its plan is executed and
/// not before, because EXPLAIN plans it too.
#[derive(Debug, Clone)]
pub struct InsertTarget {
    engine: Engine,
    table: Arc<Table>,
    targets: Vec<usize>,
    /// The input's own, so that converting and checking the values is left to the lake.
    schema: SchemaRef,
}

impl InsertTarget {
    pub fn new(engine: Engine, table: Arc<Table>, targets: Vec<usize>, input: &Schema) -> Self {
        Self { engine, table, targets, schema: Arc::new(input.clone()) }
    }

    async fn write_rows(&self, data: SendableRecordBatchStream, _: &Arc<TaskContext>) -> Result<u64> {
        let mut transaction = self.engine.begin(Origin::Sql).await?;
        let inserted = transaction.insert(&self.table, Matching::Positions(&self.targets), data.into()).await;
        let committed: Result<_, Error> = transaction.finish(inserted).await;
        Ok(committed?.0)
    }
}

#[async_trait]
impl TableProvider for InsertTarget {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        _: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        internal_err!("an insert target is not read")
    }

    async fn insert_into(
        &self,
        _: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        op: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if op != InsertOp::Append {
            bail!(Unsupported, "{op} is not supported for table {}", self.table.name);
        }
        self.engine.committer()?;
        let sink = Self { schema: input.schema(), ..self.clone() };
        Ok(Arc::new(DataSinkExec::new(input, Arc::new(sink), None)))
    }
}

impl DataSink for InsertTarget {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    forward!(InsertTarget: write_all => write_rows);
}

impl DisplayAs for InsertTarget {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "LakeInsert(table={})", self.table.name)
    }
}
