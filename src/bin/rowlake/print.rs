//! Printing results.

use std::collections::HashSet;
use std::io::{BufWriter, Write};
use std::sync::Arc;

use futures::TryStreamExt;
use rowlake::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, StringArray};
use rowlake::arrow::compute::cast;
use rowlake::arrow::datatypes::{DataType, Field, FieldRef, Int64Type, Schema};
use rowlake::arrow::error::ArrowError;
use rowlake::arrow::json::writer::{
    Encoder, EncoderFactory, EncoderOptions, JsonArray, LineDelimited, NullableEncoder,
};
use rowlake::arrow::util::display::{ArrayFormatter, FormatOptions};
use rowlake::arrow::util::pretty::pretty_format_batches_with_options;
use rowlake::arrow::{csv, json};
use rowlake::datafusion::dataframe::DataFrame;

use crate::Result;
use crate::args::Format;

/// Writes a line to standard error, which may be closed.
pub fn note(line: std::fmt::Arguments<'_>) {
    let _ = writeln!(std::io::stderr(), "{line}");
}

/// Runs a query and prints its rows. All formats but the table stream.
pub async fn rows(frame: DataFrame, format: Format) -> Result<()> {
    let mut batches = frame.execute_stream().await.map_err(rowlake::Error::from)?;
    let mut out = BufWriter::new(std::io::stdout());
    let empty = printable(&RecordBatch::new_empty(batches.schema()), format)?;
    let (mut table, mut text, mut is_first) = (vec![empty.clone()], Vec::new(), true);
    if format == Format::Csv {
        csv::Writer::new(&mut text).write(&empty)?;
    }
    while let Some(batch) = batches.try_next().await.map_err(rowlake::Error::from)? {
        let batch = printable(&batch, format)?;
        let objects = json::WriterBuilder::new().with_explicit_nulls(true).with_encoder_factory(Arc::new(Floats));
        match format {
            _ if batch.num_rows() == 0 => {}
            Format::Table => table.push(batch),
            Format::Csv => csv::WriterBuilder::new().with_header(false).build(&mut text).write(&batch)?,
            Format::Jsonl => objects.build::<_, LineDelimited>(&mut text).write(&batch)?,
            Format::Json => {
                // Each batch opens an array; after the first, that is a comma.
                objects.build::<_, JsonArray>(&mut text).write(&batch)?;
                if let Some(opening) = text.first_mut().filter(|_| !std::mem::take(&mut is_first)) {
                    *opening = b',';
                }
            }
        }
        out.write_all(&std::mem::take(&mut text))?;
    }
    match format {
        Format::Table => {
            writeln!(out, "{}", pretty_format_batches_with_options(&table, &FormatOptions::new().with_null("NULL"))?)?
        }
        Format::Json => writeln!(out, "{}", if is_first { "[]" } else { "]" })?,
        Format::Csv | Format::Jsonl => out.write_all(&text)?,
    }
    Ok(out.flush()?)
}

/// The batch with text in place of what Arrow's writers would garble or refuse.
fn printable(batch: &RecordBatch, format: Format) -> Result<RecordBatch> {
    let (mut fields, mut columns, mut taken) = (Vec::new(), Vec::new(), HashSet::new());
    for (field, column) in batch.schema().fields().iter().zip(batch.columns()) {
        let column = match field.data_type() {
            DataType::FixedSizeBinary(16) => {
                let uuids = column
                    .as_fixed_size_binary()
                    .iter()
                    .map(|bytes| Some(uuid::Uuid::from_slice(bytes?).ok()?.to_string()));
                Arc::new(StringArray::from_iter(uuids))
            }
            DataType::Date32 | DataType::Time64(_) | DataType::Timestamp(..) => moments(column)?,
            nested
                if (nested.is_nested() && format == Format::Csv)
                    || (format != Format::Table && has_unspellable_keys(nested)) =>
            {
                let shown = ArrayFormatter::try_new(column, &FormatOptions::new().with_null("NULL"))?;
                Arc::new(StringArray::from_iter(
                    (0..column.len()).map(|row| column.is_valid(row).then(|| shown.value(row).to_string())),
                ))
            }
            _ => column.clone(),
        };
        // An object cannot have one key twice.
        let mut name = field.name().clone();
        for number in (1..).take_while(|_| matches!(format, Format::Json | Format::Jsonl)) {
            if taken.insert(name.clone()) {
                break;
            }
            name = format!("{}_{number}", field.name());
        }
        fields.push(Field::new(name, column.data_type().clone(), true));
        columns.push(column);
    }
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)?)
}

/// Whether a type has a map whose keys are not text, as those of a JSON object are.
fn has_unspellable_keys(data_type: &DataType) -> bool {
    match data_type {
        DataType::Map(entries, _) => {
            matches!(entries.data_type(), DataType::Struct(pair) if !pair[0].data_type().is_string())
                || has_unspellable_keys(entries.data_type())
        }
        DataType::List(item) => has_unspellable_keys(item.data_type()),
        DataType::Struct(fields) => fields.iter().any(|field| has_unspellable_keys(field.data_type())),
        _ => false,
    }
}

/// Dates and times in ISO 8601. A lake also has infinities, the end of the day, and years that
/// Arrow cannot show, which are given in the column's own unit.
fn moments(column: &ArrayRef) -> Result<ArrayRef> {
    let infinity = if *column.data_type() == DataType::Date32 { i32::MAX.into() } else { i64::MAX };
    let shown = ArrayFormatter::try_new(column, &FormatOptions::new())?;
    let numbers = cast(column, &DataType::Int64)?;
    let text = |(row, number): (usize, Option<i64>)| {
        number.map(|number| match shown.value(row).try_to_string() {
            _ if number == infinity => "infinity".to_owned(),
            _ if number == -infinity => "-infinity".to_owned(),
            Ok(text) => text,
            Err(_) if matches!(column.data_type(), DataType::Time64(_)) => "24:00:00".to_owned(),
            Err(_) => format!("{number} ({})", column.data_type()),
        })
    };
    Ok(Arc::new(StringArray::from_iter(numbers.as_primitive::<Int64Type>().iter().enumerate().map(text))))
}

/// JSON has no NaN or infinity. Arrow would write `null` for them; we write their names as strings.
#[derive(Debug)]
struct Floats;

struct FloatEncoder<'a>(ArrayFormatter<'a>);

impl EncoderFactory for Floats {
    fn make_default_encoder<'a>(
        &self,
        _: &'a FieldRef,
        array: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> std::result::Result<Option<NullableEncoder<'a>>, ArrowError> {
        if !array.data_type().is_floating() {
            return Ok(None);
        }
        let encoder = FloatEncoder(ArrayFormatter::try_new(array, &FormatOptions::new())?);
        Ok(Some(NullableEncoder::new(Box::new(encoder), array.nulls().cloned())))
    }
}

impl Encoder for FloatEncoder<'_> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        let text = self.0.value(row).to_string();
        let quote = if text.ends_with(|last: char| last.is_ascii_digit()) { "" } else { "\"" };
        out.extend([quote, &text, quote].concat().bytes());
    }
}
