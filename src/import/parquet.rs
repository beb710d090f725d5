//! The rows of a Parquet file that is no part of the lake. Reading them blocks.

use std::fs::File;
use std::io::Read;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use bytes::Bytes;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::arrow::{ProjectionMask, parquet_to_arrow_schema};
use parquet::basic::ConvertedType;
use parquet::errors::ParquetError;
use parquet::file::metadata::{FileMetaData, ParquetMetaData, ParquetMetaDataReader};
use parquet::file::reader::{ChunkReader, Length};

use super::input::{Input, Opened, Progress, Stream, spool, unreadable};
use crate::error::{Error, Result, bail, error};
use crate::format::coerce::{self, Coercion};
use crate::format::column::ColumnType;
use crate::format::types::LeafType;
use crate::storage::{fields_as_read, undecodable, with_raw_intervals};

impl Length for Input {
    fn len(&self) -> u64 {
        self.size
    }
}

/// Enough for reading a footer.
impl ChunkReader for Input {
    type T = Stream;

    fn get_read(&self, start: u64) -> Result<Stream, ParquetError> {
        self.stored(start).map_err(|error| ParquetError::External(error.into()))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        let mut bytes = Vec::new();
        self.get_read(start)?.take(length as u64).read_to_end(&mut bytes)?;
        Ok(bytes.into())
    }
}

pub struct Footer {
    pub metadata: ArrowReaderMetadata,
    /// One that has only NULLs has no type.
    pub columns: Vec<(String, Option<ColumnType>)>,
}

/// The file is the caller's input, and no part of the lake.
fn decoding<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| Err(undecodable(panic))).map_err(Error::of_input)
}

impl Footer {
    pub fn of(input: &Input, opened: Opened) -> Result<Self> {
        match opened.is_packed {
            true => Self::read(&spool(opened.bytes)?),
            false => Self::read(input),
        }
    }

    pub fn read(file: &impl ChunkReader) -> Result<Self> {
        decoding(|| {
            let footer = ParquetMetaDataReader::new().parse_and_finish(file)?;
            let stored = footer.file_metadata().schema_descr();
            let mut intervals = Vec::new();
            for (leaf, column) in stored
                .columns()
                .iter()
                .enumerate()
                .filter(|(_, column)| column.converted_type() == ConvertedType::INTERVAL)
            {
                if !stored.get_column_root(leaf).is_primitive() {
                    bail!(Unsupported, "the intervals within {} are not supported; use add_data_files", column.path());
                }
                intervals.push(stored.get_column_root_idx(leaf));
            }
            // Arrow would leave out an interval's months, and wrap Spark's timestamps around.
            let (raw, mut options) =
                (with_raw_intervals(stored)?, ArrowReaderOptions::new().with_skip_arrow_metadata(true));
            let schema = raw.as_ref().unwrap_or(stored);
            // Only Arrow's own note in the file tells a duration from a number.
            let noted = parquet_to_arrow_schema(stored, footer.file_metadata().key_value_metadata()).ok();
            let with_durations =
                |(index, field): (usize, &FieldRef)| match noted.as_ref().and_then(|noted| noted.fields().get(index)) {
                    Some(noted) if matches!(noted.data_type(), DataType::Duration(_)) => noted.clone(),
                    _ => field.clone(),
                };
            let fields: arrow::datatypes::Fields =
                fields_as_read(schema)?.iter().enumerate().map(with_durations).collect();
            let decoded = Schema::new(Vec::from_iter(fields.iter().map(with_views)));
            if decoded.fields != parquet_to_arrow_schema(schema, None)?.fields {
                options = options.with_schema(Arc::new(decoded));
            }
            let footer = match raw {
                Some(raw) => {
                    ArrowReaderMetadata::load(file, options.clone().with_parquet_schema(raw.into()))?.metadata().clone()
                }
                None => Arc::new(footer),
            };
            let metadata = ArrowReaderMetadata::try_new(with_rows_counted(footer), options)?;
            let column = |(index, field): (usize, &FieldRef)| {
                let ty = if intervals.contains(&index) { Some(LeafType::Interval.into()) } else { type_of(field) };
                let unknown = || {
                    error!(
                        Unsupported,
                        "column {:?} has type {}, which is not supported",
                        field.name(),
                        field.data_type()
                    )
                };
                Ok((field.name().clone(), Some(ty.ok_or_else(unknown)?).filter(|_| !field.data_type().is_null())))
            };
            Ok(Self { metadata, columns: fields.iter().enumerate().map(column).collect::<Result<_>>()? })
        })
    }

    /// Gives each batch's columns to `take`.
    pub fn for_each(
        input: &Input,
        opened: Opened,
        progress: &Weak<Progress>,
        take: impl FnMut(Vec<ArrayRef>, usize) -> Result<()>,
    ) -> Result<()> {
        match input.on_disk().filter(|_| !opened.is_packed) {
            Some(path) => Self::for_each_in(File::open(path).map_err(unreadable)?, input.size, progress, take),
            // A copy has been counted while it was made.
            None => Self::for_each_in(spool(opened.bytes)?, 0, progress, take),
        }
    }

    fn for_each_in(
        file: impl ChunkReader + 'static,
        size: u64,
        progress: &Weak<Progress>,
        mut take: impl FnMut(Vec<ArrayRef>, usize) -> Result<()>,
    ) -> Result<()> {
        let footer = Self::read(&file)?;
        let (all, groups) =
            (footer.metadata.metadata().file_metadata().num_rows().max(1), footer.metadata.metadata().num_row_groups());
        footer.for_each_of(file, (0..groups).collect(), &Vec::from_iter(0..footer.columns.len()), |columns, rows| {
            take(columns, rows)?;
            Progress::advance(progress, (size as f64 * rows as f64 / all as f64) as u64)
        })
    }

    /// The same for some row groups, and for the columns at some ascending positions.
    pub fn for_each_of(
        &self,
        file: impl ChunkReader + 'static,
        groups: Vec<usize>,
        positions: &[usize],
        mut take: impl FnMut(Vec<ArrayRef>, usize) -> Result<()>,
    ) -> Result<()> {
        let rows = self.metadata.metadata().file_metadata().num_rows().max(1).cast_unsigned();
        let bytes: i64 = self
            .metadata
            .metadata()
            .row_groups()
            .iter()
            .fold(0, |sum, group| sum.saturating_add(group.total_byte_size()));
        let batch_rows = ((8 << 20) / (bytes.cast_unsigned() / rows).max(1)).clamp(1, 8192);
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(file, self.metadata.clone());
        let wanted = ProjectionMask::roots(self.metadata.parquet_schema(), positions.iter().copied());
        let mut batches = decoding(|| {
            Ok(builder.with_row_groups(groups).with_projection(wanted).with_batch_size(batch_rows as usize).build()?)
        })?;
        while let Some(batch) = decoding(|| batches.next().transpose().map_err(Error::from))? {
            take(unpacked(&batch, positions.iter().map(|position| &self.columns[*position]))?, batch.num_rows())?;
        }
        Ok(())
    }
}

/// Some writers leave the footer's count of rows at 0, and the reader would then give none.
fn with_rows_counted(footer: Arc<ParquetMetaData>) -> Arc<ParquetMetaData> {
    let (own, rows) =
        (footer.file_metadata(), footer.row_groups().iter().map(|group| group.num_rows()).fold(0, i64::saturating_add));
    if rows == own.num_rows() {
        return footer;
    }
    let (writer, notes) = (own.created_by().map(str::to_owned), own.key_value_metadata().cloned());
    let counted =
        FileMetaData::new(own.version(), rows, writer, notes, own.schema_descr_ptr(), own.column_orders().cloned());
    Arc::new(ParquetMetaData::new(counted, footer.row_groups().to_vec()))
}

/// Text is decoded straight into the form that a lake's rows have, and so is not copied twice.
fn with_views(field: &FieldRef) -> FieldRef {
    match field.data_type() {
        DataType::Utf8 if field.extension_type_name().is_none() => {
            Arc::new(Field::clone(field).with_data_type(DataType::Utf8View))
        }
        _ => field.clone(),
    }
}

fn type_of(field: &Field) -> Option<ColumnType> {
    match field.data_type() {
        DataType::Time64(arrow::datatypes::TimeUnit::Nanosecond) => Some(LeafType::TimeNs.into()),
        _ => ColumnType::from_field(field),
    }
}

fn unpacked<'a>(
    batch: &RecordBatch,
    columns: impl Iterator<Item = &'a (String, Option<ColumnType>)>,
) -> Result<Vec<ArrayRef>> {
    let unpack =
        |(values, (_, ty)): (&ArrayRef, &(String, Option<ColumnType>))| match ty.as_ref().and_then(ColumnType::leaf) {
            Some(LeafType::Interval) if !matches!(values.data_type(), DataType::Duration(_)) => {
                coerce::array(values, LeafType::Interval, Coercion::Stored)
            }
            _ => Ok(values.clone()),
        };
    batch.columns().iter().zip(columns).map(unpack).collect()
}
