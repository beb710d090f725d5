//! Reading single rows that were found by their keys.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::datatypes::SchemaRef;
use futures::TryStreamExt;

use super::{Found, Probe};
use crate::engine::read::scan::{Output, RowLocation, Scan, ScanRows};
use crate::error::{Result, error};
use crate::format::batches;
use crate::format::ids::FileId;

fn of_place(output: Output, place: RowLocation) -> ArrayRef {
    Arc::new(Int64Array::from(vec![match output {
        Output::PlaceRow => Some(place.row_id),
        Output::PlaceBegin => Some(place.begin.0),
        Output::PlaceFile => place.in_file.map(|(file, _)| file.0),
        _ => place.in_file.map(|(_, position)| position.cast_signed()),
    }]))
}

impl Scan {
    /// The outputs are the table's columns, or parts of the row's place.
    pub async fn fetch(
        &self,
        probe: &Probe,
        found: Found,
        outputs: &[Output],
        schema: &SchemaRef,
    ) -> Result<RecordBatch> {
        let missing = || error!(Internal, "a row that was found could not be read");
        let columns = Vec::from_iter(
            outputs.iter().filter_map(Output::column).filter(|column| !probe.key.positions.contains(column)),
        );
        let values = match (found.place.in_file, found.inlined) {
            _ if columns.is_empty() => Vec::new(),
            (Some((file, position)), _) => self.values_at(file, position, &columns).await?.ok_or_else(missing)?,
            (None, inlined) => {
                let (run, row) = inlined.ok_or_else(missing)?;
                let rows = self.data.inlined().nth(run).ok_or_else(missing)?;
                let value = |column: &usize| Ok(Output::Column(*column).of_inlined(&self.table, rows)?.slice(row, 1));
                columns.iter().map(value).collect::<Result<_>>()?
            }
        };
        let mut values = values.into_iter();
        let value = |output: &Output| {
            output.column().map_or_else(
                || Some(of_place(*output, found.place)),
                |column| probe.value(found.key, column).or_else(|| values.next()),
            )
        };
        batches::new(schema.clone(), outputs.iter().filter_map(value).collect(), 1)
    }

    async fn values_at(&self, file: FileId, position: u64, columns: &[usize]) -> Result<Option<Vec<ArrayRef>>> {
        if let Some(values) = self.decoded_at(file, position, columns).await? {
            return Ok(Some(values));
        }
        let only = ScanRows::in_files([(file, Some(Arc::new([position].into())))]);
        let (scan, outputs) =
            (Scan { is_repeatable: true, ..self.of(only) }, columns.iter().copied().map(Output::Column));
        let found: Vec<_> = Box::pin(scan.read(&Vec::from_iter(outputs), &[])).await?.try_collect().await?;
        Ok(found.into_iter().find(|batch| batch.num_rows() == 1).map(|row| row.columns().to_vec()))
    }
}
