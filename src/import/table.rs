//! Files as a table of a query.

use std::fmt;
use std::sync::Arc;

use arrow::array::{RecordBatch, new_null_array};
use arrow::datatypes::{FieldRef, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::DataFusionError;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use futures::{StreamExt, TryStreamExt};

use super::convert::{Converted, convert};
use super::input::Input;
use super::options::ReadOptions;
use super::row_groups::ParquetFiles;
use super::survey::{Survey, Targets};
use crate::engine::Engine;
use crate::error::{Error, Result, error};
use crate::format::batches;
use crate::format::layout::Layout;

pub async fn table(engine: &Engine, files: &[String], reading: ReadOptions) -> Result<Arc<dyn TableProvider>> {
    let survey = Survey::of(Input::find(engine, files, &reading).await?, reading, &Arc::default()).await?;
    let layout = Layout::new(survey.columns()?.into_iter().map(|(column, _)| column).collect());
    if layout.columns.is_empty() {
        return Err(survey.lacks_columns());
    }
    let named = |name: &str| {
        let column = layout.columns.iter().find(|column| column.name.eq_ignore_ascii_case(name));
        column.ok_or_else(|| error!(Internal, "column {name} was not surveyed"))
    };
    let targets = survey.targets(|names| names.into_iter().map(named).collect())?;
    if survey.is_local_parquet() {
        return Ok(Arc::new(ParquetFiles { survey, targets, layout }));
    }
    let rows = Files { engine: engine.clone(), survey: survey.clone(), targets, schema: layout.arrow.clone() };
    Ok(Arc::new(StreamingTable::try_new(layout.arrow.clone(), vec![Arc::new(rows)])?))
}

struct Files {
    engine: Engine,
    survey: Arc<Survey>,
    targets: Arc<[Targets]>,
    schema: SchemaRef,
}

impl fmt::Debug for Files {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.survey.files.iter().map(|file| &file.input.name)).finish()
    }
}

/// One file's rows, with NULL in the columns that only others have.
fn widened(rows: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let column = |field: &FieldRef| {
        rows.column_by_name(field.name()).cloned().unwrap_or_else(|| new_null_array(field.data_type(), rows.num_rows()))
    };
    batches::new(schema.clone(), schema.fields().iter().map(column).collect(), rows.num_rows())
}

impl PartitionStream for Files {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let schema = self.schema.clone();
        let rows =
            convert(&self.engine, &self.survey, self.targets.clone(), Arc::default()).map(move |next| match next? {
                Converted::Rows(rows) => widened(&rows, &schema),
                Converted::Reject(reject) => Err(Error::from(*reject)),
            });
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), rows.map_err(DataFusionError::from)))
    }
}
