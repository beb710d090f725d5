//! The rows that a statement has written or deleted, kept for its RETURNING.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use parking_lot::Mutex;

use crate::engine::Memory;
use crate::error::Result;
use crate::format::batches;
use crate::format::table::Table;

pub struct Returned {
    /// The table's columns, and then if that is wanted what was done to the row.
    pub schema: SchemaRef,
    has_action: bool,
    kept: Mutex<(Vec<RecordBatch>, MemoryReservation)>,
}

impl Returned {
    pub fn new(table: &Table, has_action: bool, memory: &Memory) -> Self {
        let action = has_action.then(|| Arc::new(Field::new("_ducklake_internal_action", DataType::Utf8View, true)));
        let fields = Vec::from_iter(table.relaxed().layout.arrow.fields().iter().cloned().chain(action));
        let reservation = MemoryConsumer::new("RETURNING").register(&memory.for_queries().memory_pool);
        Self { schema: Arc::new(Schema::new(fields)), has_action, kept: Mutex::new((Vec::new(), reservation)) }
    }

    /// Takes rows that begin with the table's columns.
    pub(super) fn add(&self, columns: &[arrow::array::ArrayRef], rows: usize, action: &str) -> Result<()> {
        let width = self.schema.fields().len() - usize::from(self.has_action);
        let action = self.has_action.then(|| ScalarValue::new_utf8view(action).to_array_of_size(rows)).transpose()?;
        let batch =
            batches::new(self.schema.clone(), columns.iter().take(width).cloned().chain(action).collect(), rows)?;
        let mut kept = self.kept.lock();
        kept.1.try_grow(batches::value_bytes(&batch))?;
        kept.0.push(batch);
        Ok(())
    }

    pub fn rows(&self) -> Vec<RecordBatch> {
        self.kept.lock().0.clone()
    }
}
