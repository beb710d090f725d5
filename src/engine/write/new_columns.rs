//! Altering a table for the rows of an append.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;

use super::append::{AppendOptions, Intake, Matching};
use super::bad_rows::BadRows;
use super::batches::{Held, SLICE_ROWS, Slice};
use crate::engine::Transaction;
use crate::error::Result;
use crate::format::records::Growth;
use crate::format::table::Table;

impl Transaction {
    /// Adds and widens what the rows need, and returns the table. A row that is bad all the same changes nothing.
    pub(super) async fn grow(
        &mut self,
        table: &Arc<Table>,
        (held, schemas): (Option<Held>, Vec<SchemaRef>),
        options: &AppendOptions,
        bad: &mut BadRows,
    ) -> Result<Arc<Table>> {
        let (mut growth, engine) = (Growth::new(table.clone()), self.engine.clone());
        for schema in schemas {
            while let Some(wider) = growth.for_fields(schema.fields())? {
                if let Some(wider) = self.if_exact(table, wider, &mut growth).await? {
                    growth.keep(wider);
                }
            }
        }
        if let Some(Held::Records(records)) = held {
            for (index, record) in records.iter().enumerate() {
                while let Some(wider) = growth.for_record(record) {
                    let Some(wider) = self.if_exact(table, wider, &mut growth).await? else { continue };
                    let intake = || Intake::new(&engine, &wider, Matching::Names, Some(options));
                    match wider
                        .check_columns()
                        .and_then(|()| intake()?.checked(&Slice::of_records(&records, index..index + 1)))
                    {
                        Ok(_) => growth.keep(wider.clone()),
                        Err(error) => {
                            growth.undo(Vec::new());
                            bad.reject(index, error)?;
                        }
                    }
                    tokio::task::consume_budget().await;
                    break;
                }
                if (index + 1) % SLICE_ROWS == 0 {
                    tokio::task::yield_now().await;
                }
            }
        }
        let wider = self.alter_table(table, Table::clone(growth.table()))?;
        self.guard_exact(table, &wider);
        Box::pin(self.check_new_constraints(table, &wider)).await?;
        Ok(wider)
    }

    /// A proposed table, unless it would round a stored value. Then the next proposal will not.
    async fn if_exact(&mut self, stored: &Arc<Table>, wider: Table, growth: &mut Growth) -> Result<Option<Arc<Table>>> {
        let (wider, mut large) = (Arc::new(wider), Vec::new());
        for id in wider.layout.made_inexact(&growth.table().layout) {
            if id <= stored.last_column && self.has_large_number(stored, &wider, id).await? {
                large.push(id);
            }
        }
        if large.is_empty() {
            return Ok(Some(wider));
        }
        growth.undo(large);
        Ok(None)
    }
}
