//! The second reading of some files: their rows, in the types of the columns that they are for.

use std::sync::{Arc, Weak};

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, StringViewBuilder};
use arrow::datatypes::Schema;
use futures::{Stream, stream};
use tokio::sync::mpsc;

use super::csv::{Csv, Sink};
use super::input::{Progress, changed};
use super::json::JsonRows;
use super::options::{Format, ReadOptions};
use super::parquet::Footer;
use super::postgres::of_postgres;
use super::rejects::Reject;
use super::row::{Fault, TextCell, TextRow, escaped};
use super::survey::{File, Survey, Targets};
use super::value_format::{ValueFormat, moment};
use super::values::{Typed, exactly, of_json, of_text};
use crate::engine::Engine;
use crate::error::{Result, bail, error, sqlstate};
use crate::format::batches;
use crate::format::coerce::Coercion;
use crate::format::column::Column;
use crate::format::column::ColumnType;
use crate::format::types::LeafType;
use crate::format::value::Value;
use crate::format::{text, zones};

/// A batch ends at so many rows, or bytes of text, or values.
const BATCH: (usize, usize, usize) = (8192, 8 << 20, 1 << 18);

pub enum Converted {
    /// With a field for each of the file's targets.
    Rows(RecordBatch),
    Reject(Box<Reject>),
}

/// Reads the files on a thread of its own, for as long as the stream is kept.
pub fn convert(
    engine: &Engine,
    survey: &Arc<Survey>,
    targets: Arc<[Targets]>,
    progress: Arc<Progress>,
) -> impl Stream<Item = Result<Converted>> + Send + use<> {
    let ((sender, receiver), engine, survey, watched) =
        (mpsc::channel(4), engine.clone(), survey.clone(), Arc::downgrade(&progress));
    let reader = tokio::task::spawn_blocking(move || {
        survey.files.iter().zip(targets.iter()).try_for_each(|(file, targets)| {
            let converter = Converter { engine: &engine, file, targets, reading: &survey.reading };
            let send = &mut |next| sender.blocking_send(next).map_err(|_| error!(Cancelled, "the reading was stopped"));
            converter
                .run(&watched, send)
                .and_then(|()| file.input.check_unchanged())
                .map_err(|error| file.input.blame(error))
        })
    });
    stream::try_unfold((receiver, reader, progress), async |(mut receiver, reader, progress)| {
        match receiver.recv().await {
            Some(next) => Ok(Some((next, (receiver, reader, progress)))),
            None => reader.await?.map(|()| None),
        }
    })
}

struct Converter<'a> {
    engine: &'a Engine,
    file: &'a File,
    targets: &'a Targets,
    reading: &'a ReadOptions,
}

fn is_text(column: &Column) -> bool {
    matches!(column.ty, ColumnType::Leaf(LeafType::Varchar))
}

/// The rows of a text file that are to make the next batch.
struct Held<'a> {
    converter: &'a Converter<'a>,
    /// A column of text is built as its values come, and any other at the end.
    columns: Vec<(Option<StringViewBuilder>, Vec<Typed>)>,
    rows: usize,
    bytes: usize,
}

impl<'a> Held<'a> {
    fn new(converter: &'a Converter<'a>) -> Self {
        let columns = converter
            .columns()
            .map(|column| (is_text(column).then(|| StringViewBuilder::with_capacity(0)), Vec::new()));
        Self { converter, columns: columns.collect(), rows: 0, bytes: 0 }
    }

    fn add(&mut self, TextRow { line, raw, cells }: TextRow<'_>, sink: Sink<'_, Converted>) -> Result<()> {
        let width = self.converter.file.own(self.converter.targets).len();
        if cells.as_ref().is_ok_and(|cells| cells.last().is_some_and(|(index, _)| *index >= width)) {
            return Err(changed());
        }
        let values = match cells.and_then(|cells| self.converter.values(cells)) {
            Ok(values) => values,
            Err(fault) => return sink(self.converter.reject(line, fault, Some(raw))),
        };
        for ((texts, others), value) in self.columns.iter_mut().zip(values) {
            match (texts, value) {
                (Some(texts), Some(Value::Text(text))) => texts.append_value(text),
                (Some(texts), None) => texts.append_null(),
                (_, value) => others.push(value.map(Value::into_owned)),
            }
        }
        (self.rows, self.bytes) = (self.rows + 1, self.bytes + raw.len());
        if self.rows >= BATCH.0 || self.bytes >= BATCH.1 || self.rows * width >= BATCH.2 {
            self.send(sink)
        } else {
            Ok(())
        }
    }

    fn send(&mut self, sink: Sink<'_, Converted>) -> Result<()> {
        let Self { converter, columns, rows, .. } = std::mem::replace(self, Self::new(self.converter));
        let build = |(column, (texts, others)): (&Column, (Option<StringViewBuilder>, Vec<Typed>))| match texts {
            Some(mut texts) => Ok(Arc::new(texts.finish()) as _),
            None => column.ty.build(others.into_iter().map(Ok)),
        };
        sink(converter.rows(converter.columns().zip(columns).map(build).collect::<Result<_>>()?, rows)?)
    }
}

fn misfit(column: &Column, value: &str) -> Fault {
    let reason = format!("is not a value of type {}", column.ty);
    Fault { cell: Some((column.name.clone(), value.to_owned())), reason, sqlstate: sqlstate::BAD_VALUE }
}

fn null_in(column: &Column, value: &str) -> Fault {
    Fault {
        reason: "stands for NULL, and the column is NOT NULL".to_owned(),
        sqlstate: sqlstate::NOT_NULL,
        ..misfit(column, value)
    }
}

impl Converter<'_> {
    fn reject(&self, line: u64, fault: Fault, raw: Option<&[u8]>) -> Converted {
        let raw = raw.map(|raw| escaped(raw).trim_end_matches(['\r', '\n']).to_owned());
        Converted::Reject(Box::new(Reject { file: self.file.input.name.clone(), line, fault, raw }))
    }

    /// Those that are in the file itself.
    fn columns(&self) -> impl Iterator<Item = &Column> {
        self.file.own(self.targets).iter().flatten().map(|(column, _)| column)
    }

    fn rows(&self, mut columns: Vec<ArrayRef>, rows: usize) -> Result<Converted> {
        self.file
            .of_folders(self.targets, rows)
            .try_for_each(|(_, values)| values.map(|values| columns.push(values)))?;
        let fields = self.targets.iter().flatten().map(|(column, _)| column.ty.field(&column.name, true));
        Ok(Converted::Rows(batches::new(Arc::new(Schema::new(Vec::from_iter(fields))), columns, rows)?))
    }

    fn run(&self, progress: &Weak<Progress>, sink: Sink<'_, Converted>) -> Result<()> {
        let opened = self.file.input.open(self.reading, progress)?;
        if opened.format == Format::Parquet {
            let mut done = 0;
            return Footer::for_each(&self.file.input, opened, progress, |columns, rows| {
                done += rows as u64;
                self.take_typed(&columns, rows, done - rows as u64, sink)
            });
        }
        self.columns().try_for_each(|column| self.check_zone(column, None))?;
        if opened.format == Format::Json {
            let (mut json, mut held) =
                (JsonRows::open(opened.bytes, self.reading, self.file.keeps_case)?, Held::new(self));
            while let Some(row) = json.next()? {
                held.add(row, sink)?;
            }
            return held.send(sink);
        }
        let of_piece = |piece: &mut Csv<'_>, sink: Sink<'_, Converted>| {
            let mut held = Held::new(self);
            while let Some(row) = piece.next()? {
                held.add(row, sink)?;
            }
            held.send(sink)
        };
        Csv::open(opened.bytes, opened.delimiter, self.reading)?.in_pieces(of_piece, sink)
    }

    /// A value for each column. The cells are in the order of their columns.
    fn values<'r>(&self, cells: Vec<(usize, TextCell<'r>)>) -> Result<Vec<Option<Value<'r>>>, Fault> {
        let (mut cells, mut values) = (cells.into_iter().peekable(), Vec::with_capacity(self.targets.len()));
        for (index, target) in self.file.own(self.targets).iter().enumerate() {
            let cell = cells.next_if(|(own, _)| *own == index).map(|(_, cell)| cell);
            let Some((column, spelling)) = target else { continue };
            let (value, given) = match cell {
                None if column.default.is_some() => (Some(self.default(column)?), ""),
                None | Some(TextCell::Null) => (Some(None), ""),
                Some(TextCell::Text(text)) if self.reading.is_exact => {
                    (of_postgres(text, &column.ty, None).map(Some), text)
                }
                Some(TextCell::Text(text)) if is_text(column) => {
                    values.push(Some(Value::Text(text.into())));
                    continue;
                }
                Some(TextCell::Text(text)) => (of_text(text, &column.ty, *spelling), text),
                Some(TextCell::Json(value)) => {
                    (of_json(value, &column.ty, *spelling, &self.reading.nulls), value.get())
                }
            };
            values.push(match value.ok_or_else(|| misfit(column, given))? {
                None if !column.nullable => return Err(null_in(column, given)),
                value => value.map(|value| self.in_zone(value, given, column, *spelling)),
            });
        }
        Ok(values)
    }

    /// Reads the text of an instant again, in case it has no offset.
    fn in_zone(&self, value: Value<'static>, given: &str, column: &Column, spelling: ValueFormat) -> Value<'static> {
        let Some((zone, leaf)) = self.reading.zone.zip(column.ty.leaf().filter(|leaf| leaf.is_instant())) else {
            return value;
        };
        let given = given.trim_matches('"').trim();
        let plain = moment(given, spelling.day_first, spelling.first_year).map_or(given.into(), |moment| moment.plain);
        text::parse_instant(&plain, leaf, zone).unwrap_or(value)
    }

    /// Refuses a column whose values would depend on the time zone, where only UTC is followed. `given` is the type in the file.
    fn check_zone(&self, column: &Column, given: Option<ColumnType>) -> Result<()> {
        let has_instant = |ty: &ColumnType| ty.contains(&|ty| ty.leaf().is_some_and(LeafType::is_instant));
        let depends = || match (&given, column.ty.leaf()) {
            (None, leaf) => leaf.is_none() && has_instant(&column.ty),
            (Some(ColumnType::Leaf(from)), Some(to)) => zones::decides_cast(*from, to),
            (Some(from), _) => has_instant(from) != has_instant(&column.ty),
        };
        match self.reading.zone.filter(|_| depends()) {
            Some(zone) => bail!(
                Unsupported,
                "converting column {:?} in time zone {zone} is not supported here; cast it in a query, or RESET TimeZone",
                column.name
            ),
            None => Ok(()),
        }
    }

    fn default(&self, column: &Column) -> Result<Typed, Fault> {
        let failed = |cause| Fault::of_row(format!("the default of column {:?} failed: {cause}", column.name));
        let one = self.engine.defaults().values(column, 1).map_err(failed)?;
        Ok(column.ty.value_at(&one, 0).map(Value::into_owned))
    }

    /// Takes a batch of Parquet that comes after `before` rows.
    fn take_typed(&self, given: &[ArrayRef], rows: usize, before: u64, sink: Sink<'_, Converted>) -> Result<()> {
        if given.len() != self.file.own(self.targets).len() {
            return Err(changed());
        }
        for (column, values) in self.columns().zip(given).filter(|(_, values)| !values.data_type().is_null()) {
            self.check_zone(
                column,
                ColumnType::from_field(&arrow::datatypes::Field::new("", values.data_type().clone(), true)),
            )?;
        }
        if let Ok(columns) = self.columns().zip(given).map(|(column, values)| fitted(column, values)).collect() {
            return sink(self.rows(columns, rows)?);
        }
        let mut fits = Vec::with_capacity(rows);
        for row in 0..rows {
            let fault =
                self.columns().zip(given).find_map(|(column, values)| fitted(column, &values.slice(row, 1)).err());
            fits.push(fault.is_none());
            fault.map_or(Ok(()), |fault| sink(self.reject(before + row as u64 + 1, fault, None)))?;
        }
        let fits = BooleanArray::from(fits);
        let kept = |(column, values): (&Column, &ArrayRef)| match fits.true_count() {
            0 => column.ty.repeat(None, 0),
            _ => column.ty.coerce(&arrow::compute::filter(values, &fits)?, Coercion::Assignment),
        };
        sink(self.rows(self.columns().zip(given).map(kept).collect::<Result<_>>()?, fits.true_count())?)
    }
}

/// Typed values as a column's, or the fault of the first if they do not all fit.
fn fitted(column: &Column, values: &ArrayRef) -> Result<ArrayRef, Fault> {
    let first = || arrow::util::display::array_value_to_string(values, 0).unwrap_or_default();
    let fitted = column.ty.coerce(values, Coercion::Assignment).map_err(|_| misfit(column, &first()))?;
    // An assignment would round a fraction, and cut a time off a date.
    let is_whole = column.ty.leaf().is_some_and(|leaf| leaf == LeafType::Date || leaf.arrow().is_integer());
    let given = values.data_type();
    if is_whole && (given.is_floating() || given.is_decimal() || given.is_temporal()) && given != fitted.data_type() {
        let back = arrow::compute::cast(&fitted, given).ok();
        back.filter(|back| {
            arrow::compute::kernels::cmp::distinct(back, values).is_ok_and(|differs| differs.true_count() == 0)
        })
        .ok_or_else(|| misfit(column, &first()))?;
    }
    if let Some(leaf) = column.ty.leaf().filter(|_| is_whole && given.is_string()) {
        let texts = arrow::compute::cast(values, &arrow::datatypes::DataType::Utf8View)
            .map_err(|_| misfit(column, &first()))?;
        texts
            .as_string_view()
            .iter()
            .flatten()
            .try_for_each(|text| exactly(text, leaf).map(drop).ok_or_else(|| misfit(column, text)))?;
    }
    if !column.nullable && fitted.null_count() > 0 {
        return Err(null_in(column, ""));
    }
    Ok(fitted)
}
