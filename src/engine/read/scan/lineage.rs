//! What a scan can tell about a row besides its values: which row it is, and where it is stored.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, new_null_array};
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{Expr, ident, lit, when};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::projection::{ProjectionExpr, ProjectionExprs};
use datafusion_datasource::TableSchema;
use parquet::arrow::RowNumber;

use crate::error::{Result, bail, error};
use crate::format::files::{DataFile, ROW_ID, SNAPSHOT_ID};
use crate::format::ids::{FileId, SnapshotId};
use crate::format::inlined::InlinedRows;
use crate::format::layout::Layout;
use crate::format::table::Table;

/// A column of a scan's result.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Output {
    /// The table's column at this position.
    Column(usize),
    /// The hidden columns that SQL can name. For an inlined row the last two are NULL.
    RowId,
    Snapshot,
    FileName,
    RowNumber,
    /// The parts of a [`RowLocation`].
    PlaceRow,
    PlaceBegin,
    PlaceFile,
    PlacePosition,
}

const FIRST_ROW_ID: &str = "_ducklake_internal_first_row_id";
const FILE_BEGIN: &str = "_ducklake_internal_file_begin";
const FILE_NAME: &str = "_ducklake_internal_file_name";
const FILE_ID: &str = "_ducklake_internal_file_id";
const POSITION: &str = "_ducklake_internal_position";

impl Output {
    pub const HIDDEN: [Output; 4] = [Output::RowId, Output::Snapshot, Output::FileName, Output::RowNumber];
    pub const PLACE: [Output; 4] = [Output::PlaceRow, Output::PlaceBegin, Output::PlaceFile, Output::PlacePosition];

    /// All of a table's own columns.
    pub fn columns(table: &Table) -> impl Iterator<Item = Output> + use<> {
        (0..table.columns().len()).map(Output::Column)
    }

    pub fn column(&self) -> Option<usize> {
        if let Output::Column(index) = self { Some(*index) } else { None }
    }

    /// The name of an output that is not one of the table's columns.
    pub fn name(self) -> &'static str {
        match self {
            Output::Column(_) => "",
            Output::RowId => "rowid",
            Output::Snapshot => "snapshot_id",
            Output::FileName => "filename",
            Output::RowNumber => "file_row_number",
            Output::PlaceRow => "_ducklake_internal_place_row",
            Output::PlaceBegin => "_ducklake_internal_place_begin",
            Output::PlaceFile => "_ducklake_internal_place_file",
            Output::PlacePosition => "_ducklake_internal_place_position",
        }
    }

    pub fn schema(table: &Table, outputs: &[Output]) -> SchemaRef {
        let field = |output: &Output| match output {
            Output::Column(index) => table.layout.arrow.fields()[*index].clone(),
            Output::FileName => Arc::new(Field::new(output.name(), DataType::Utf8View, true)),
            _ => Arc::new(Field::new(output.name(), DataType::Int64, true)),
        };
        Arc::new(Schema::new(outputs.iter().map(field).collect::<Vec<_>>()))
    }

    pub fn of_inlined(self, table: &Table, rows: &InlinedRows) -> Result<ArrayRef> {
        Ok(match self {
            Output::Column(index) => {
                let column = &table.columns()[index];
                rows.source.layout.read(&rows.values, column).map_err(|error| table.blame(column, error))?
            }
            Output::RowId | Output::PlaceRow => Arc::new(rows.row_ids.clone()),
            Output::Snapshot => Arc::new(rows.begins.unary_opt::<_, Int64Type>(|begin| (begin >= 0).then_some(begin))),
            Output::PlaceBegin => Arc::new(rows.begins.clone()),
            Output::FileName => new_null_array(&DataType::Utf8View, rows.len()),
            Output::RowNumber | Output::PlaceFile | Output::PlacePosition => {
                new_null_array(&DataType::Int64, rows.len())
            }
        })
    }

    /// A file's own columns of ids win over what the catalog says of the whole file.
    fn of_file(self, table: &Table) -> datafusion::common::Result<Expr> {
        let or_else =
            |embedded: &str, otherwise| when(ident(embedded).is_not_null(), ident(embedded)).otherwise(otherwise);
        match self {
            Output::Column(index) => Ok(ident(&table.columns()[index].name)),
            Output::RowId | Output::PlaceRow => or_else(ROW_ID.1, ident(FIRST_ROW_ID) + ident(POSITION)),
            Output::Snapshot => {
                or_else(SNAPSHOT_ID.1, when(ident(FILE_BEGIN).gt_eq(lit(0i64)), ident(FILE_BEGIN)).end()?)
            }
            Output::PlaceBegin => or_else(SNAPSHOT_ID.1, ident(FILE_BEGIN)),
            Output::FileName => Ok(ident(FILE_NAME)),
            Output::RowNumber | Output::PlacePosition => Ok(ident(POSITION)),
            Output::PlaceFile => Ok(ident(FILE_ID)),
        }
    }
}

/// All that the Parquet reader is asked for: columns in the file, constants, and the row number.
pub fn stored(table: &Table) -> (Arc<Layout>, TableSchema) {
    let layout = table.layout.with([ROW_ID.column(), SNAPSHOT_ID.column()]);
    let types = [
        (FIRST_ROW_ID, DataType::Int64),
        (FILE_BEGIN, DataType::Int64),
        (FILE_ID, DataType::Int64),
        (FILE_NAME, DataType::Utf8View),
    ];
    let constants: Vec<_> = types.into_iter().map(|(name, ty)| Arc::new(Field::new(name, ty, true))).collect();
    let position = Field::new(POSITION, DataType::Int64, true).with_extension_type(RowNumber);
    let schema = TableSchema::builder(layout.arrow.clone())
        .with_table_partition_cols(constants)
        .with_virtual_columns(vec![position]);
    (layout, schema.build())
}

/// A file's values for the constants of [`stored`].
pub(super) fn constants(file: &DataFile, path: &str) -> Vec<ScalarValue> {
    vec![ScalarValue::Int64(file.row_id_start), file.begin.0.into(), file.id.0.into(), ScalarValue::new_utf8view(path)]
}

pub(super) fn projection(
    session: &dyn Session,
    table: &Table,
    stored: &TableSchema,
    outputs: &[Output],
) -> datafusion::common::Result<ProjectionExprs> {
    let (input, result) = (DFSchema::try_from(stored.table_schema().clone())?, Output::schema(table, outputs));
    let expr = |(output, field): (&Output, &Arc<Field>)| {
        if let Output::Column(index) = output {
            return Ok(ProjectionExpr::new(Arc::new(Column::new(field.name(), *index)), field.name()));
        }
        // The conditional keeps the row number's extension type off the result's field.
        let value = match output.of_file(table)? {
            position if position == ident(POSITION) => when(position.clone().is_not_null(), position).end()?,
            other => other,
        };
        Ok(ProjectionExpr::new(session.create_physical_expr(value, &input)?, field.name()))
    };
    Ok(ProjectionExprs::new(
        outputs.iter().zip(result.fields()).map(expr).collect::<datafusion::common::Result<Vec<_>>>()?,
    ))
}

/// Which version of which row, and where it is stored.
#[derive(Debug, Clone, Copy)]
pub struct RowLocation {
    pub row_id: i64,
    /// Negative for a row that is not committed.
    pub begin: SnapshotId,
    /// `None` for an inlined row.
    pub in_file: Option<(FileId, u64)>,
}

/// The places in a batch whose first columns are [`Output::PLACE`].
pub fn places(batch: &RecordBatch) -> Result<impl Iterator<Item = RowLocation>> {
    let ints = |index| batch.columns().get(index).and_then(|column: &ArrayRef| column.as_primitive_opt::<Int64Type>());
    let [Some(row_ids), Some(begins), Some(files), Some(positions)] = [0, 1, 2, 3].map(ints) else {
        return Err(error!(Internal, "the rows have no places"));
    };
    if row_ids.null_count() > 0 {
        bail!(Corrupt, "a data file has neither row ids nor a row_id_start");
    }
    Ok((0..batch.num_rows()).map(move |row| RowLocation {
        row_id: row_ids.value(row),
        begin: SnapshotId(begins.value(row)),
        in_file: files.is_valid(row).then(|| (FileId(files.value(row)), positions.value(row).cast_unsigned())),
    }))
}
