//! From a program's structs to a table's columns.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{IntervalMonthDayNano, Schema, TimeUnit};
use serde::Serialize;

use super::capture::capture;
use super::given::{Clock, Given};
use super::{epoch, exact};
use crate::error::{Error, Result, bail, error, sqlstate};
use crate::format::coerce::{self, Coercion};
use crate::format::column::{Column, ColumnType, Container};
use crate::format::document::Document;
use crate::format::ids::ColumnId;
use crate::format::table::Table;
use crate::format::types::LeafType;
use crate::format::value::{Value, in_range, rescale};
use crate::format::{batches, text, variant};

/// One row: its fields in the order of their names, or why it is no row.
pub struct Record {
    fields: Result<Vec<(Given, Given)>, Box<Error>>,
    /// Whether a value that its column would round is refused.
    is_exact: bool,
}

impl Record {
    pub fn new(row: impl Serialize) -> Self {
        Self { fields: capture(&row).and_then(Self::fields_of).map_err(Box::new), is_exact: false }
    }

    #[cfg(feature = "cli")]
    pub fn exact(row: Result<Given>) -> Self {
        Self { fields: row.and_then(Self::fields_of).map_err(Box::new), is_exact: true }
    }

    fn fields_of(row: Given) -> Result<Vec<(Given, Given)>> {
        match if let Given::Json(json) = row { Given::parse(&json)? } else { row } {
            Given::Object(fields) => fields.iter().try_for_each(|(key, _)| key.name().map(drop)).map(|()| fields),
            _ => bail!(Invalid, "a row must be a struct or a map"),
        }
    }

    pub(super) fn fields(&self) -> Result<&[(Given, Given)]> {
        self.fields.as_deref().map_err(|error| Error::clone(error))
    }

    pub fn has_same_fields(&self, other: &Self) -> bool {
        let (Ok(own), Ok(others)) = (&self.fields, &other.fields) else { return false };
        own.len() == others.len() && own.iter().zip(others).all(|(a, b)| a.0.text() == b.0.text())
    }
}

/// How the values of one write become those of a table's columns.
pub struct Conversion {
    pub(super) epoch_unit: Option<TimeUnit>,
    /// Whether the table has been given what the rows need, so that a value without a column is an empty one.
    pub(super) new_columns: bool,
    inferred: BTreeSet<ColumnId>,
}

type Converted = Result<Option<Value<'static>>>;

impl Conversion {
    pub fn new(table: &Table, epoch_unit: Option<TimeUnit>, new_columns: bool) -> Self {
        Self { epoch_unit, new_columns, inferred: table.inferred() }
    }

    /// Rows that all have the same fields, as those columns of a table.
    pub fn to_batch(&self, records: &[Record], table: &Table) -> Result<RecordBatch> {
        let rows: Vec<_> = records.iter().map(Record::fields).collect::<Result<_>>()?;
        let is_exact = records.iter().any(|record| record.is_exact);
        let (mut fields, mut columns) = (Vec::new(), Vec::new());
        for (index, (name, _)) in rows.first().copied().unwrap_or_default().iter().enumerate() {
            let (name, given) = (name.name()?, rows.iter().map(|row| &row[index].1));
            let column = match table.find_column(name) {
                Err(_) if self.new_columns && given.clone().all(Given::is_empty) => continue,
                position => &table.columns()[position?],
            };
            let values = given.map(|given| self.convert(given, column, is_exact));
            columns.push(column.ty.build(values).map_err(|error| table.blame(column, error))?);
            fields.push(column.ty.field(name, true));
        }
        batches::new(Arc::new(Schema::new(fields)), columns, records.len())
    }

    /// Whether `[]` and `{}` are NULL where they do not fit. They would have been, had they come before the column.
    pub(super) fn takes_empty_as_null(&self, column: &Column) -> bool {
        self.new_columns && self.inferred.contains(&column.id) && !column.ty.leaf().is_some_and(LeafType::is_document)
    }

    fn convert(&self, given: &Given, column: &Column, is_exact: bool) -> Converted {
        let items = match (&column.ty, given) {
            (_, Given::Null) => return Ok(None),
            (ColumnType::Leaf(LeafType::Variant), _) if is_exact => return exact::variant(given),
            (ColumnType::Leaf(to @ LeafType::Json), _) if is_exact => {
                return exact::check_json(given).and_then(|()| document(given, *to)).map(Some);
            }
            (ColumnType::Leaf(to), _) if to.is_document() => return document(given, *to).map(Some),
            (ty, Given::Json(json)) => {
                return match Given::parse(json)? {
                    Given::Json(digits) => bail!(Invalid, "the number {digits:.80} does not fit type {ty}"),
                    parsed => self.convert(&parsed, column, is_exact),
                };
            }
            (ColumnType::Nested(Container::List, item), Given::List(items)) => {
                items.iter().map(|given| self.convert(given, &item[0], is_exact)).collect()
            }
            (ColumnType::Nested(Container::Map, pair), Given::Object(entries)) => entries
                .iter()
                .flat_map(|(key, value)| {
                    [self.convert(key, &pair[0], is_exact), self.convert(value, &pair[1], is_exact)]
                })
                .collect(),
            (ty @ ColumnType::Nested(Container::Struct, _), Given::Object(entries)) => {
                self.convert_struct(entries, ty, is_exact)
            }
            (ColumnType::Nested(..), Given::Clock(clock, seconds, nanos)) => {
                return self.convert(&clock.as_struct(*seconds, *nanos), column, is_exact);
            }
            _ if given.is_empty() && self.takes_empty_as_null(column) => return Ok(None),
            (ColumnType::Leaf(to), _) => {
                let value = self.convert_leaf(given, column, *to)?;
                if is_exact && let Some(given) = given.scalar() {
                    exact::check(given, &value, *to, self.epoch_unit)?;
                }
                return Ok(Some(value));
            }
            (ty, _) => Err(misfit(given, ty)),
        };
        Ok(Some(Value::Items(items?)))
    }

    fn convert_struct(
        &self,
        entries: &[(Given, Given)],
        ty: &ColumnType,
        is_exact: bool,
    ) -> Result<Vec<Option<Value<'static>>>> {
        let mut found = vec![None; ty.children().len()];
        for (key, given) in entries {
            let name = key.name()?;
            match ty.children().iter().position(|field| field.name.eq_ignore_ascii_case(name)) {
                Some(position) if found[position].replace(given).is_none() => {}
                Some(_) => bail!(Invalid, "field {name:?} is given twice"),
                None if self.new_columns && given.is_empty() => {}
                None => bail!(Invalid, "type {ty} has no field {name:?}"),
            }
        }
        let value = |(field, given): (&Column, Option<&Given>)| {
            let value = given.map_or_else(|| field.default_value(), |given| self.convert(given, field, is_exact));
            value.map_err(|error| error.context(format_args!("field {:?}", field.name)))
        };
        ty.children().iter().zip(found).map(value).collect()
    }

    fn convert_leaf(&self, given: &Given, column: &Column, to: LeafType) -> Result<Value<'static>> {
        match (given.scalar(), given) {
            (Some(number), _) if number.1.is_number() && epoch::is_moment(to) => {
                epoch::moment(number, epoch::stated(self.epoch_unit, to)?, to, Coercion::Assignment)
            }
            // Nobody chose this type, and so nobody agreed to its rounding.
            (Some((value, from)), _)
                if from != to
                    && (to.is_number() || to == LeafType::Boolean)
                    && self.inferred.contains(&column.id)
                    && let Some(number) = as_number(given) =>
            {
                match number.scalar().filter(|_| holds(to, &number)) {
                    Some((Value::Float(float), _)) if to.is_float() => Ok(Value::Float(float)),
                    Some((value, from)) => coerce::value(value, from, to, Coercion::Assignment).map(Value::into_owned),
                    None => Err(error!(
                        Invalid,
                        "{:.80} does not fit type {to} without losing digits",
                        text::format(&value, from)
                    )
                    .coded(sqlstate::OUT_OF_RANGE)),
                }
            }
            (Some((Value::Float(float), _)), _) if float.fract() != 0.0 && to.arrow().is_integer() => {
                bail!(Invalid, "{float} is not a whole number, which type {to} needs")
            }
            // A program's time with an offset is an instant, as one of Arrow's is.
            (Some((Value::Text(ref spelled), _)), _)
                if to.is_timestamp()
                    && let Some(instant) = text::parse(spelled, to) =>
            {
                Ok(instant.into_owned())
            }
            (Some((value, from)), _) => coerce::value(value, from, to, Coercion::Assignment).map(Value::into_owned),
            (None, Given::Clock(clock, seconds, nanos)) => {
                let nanos = i128::from(*seconds) * 1_000_000_000 + i128::from(*nanos);
                let value = match clock {
                    Clock::SystemTime if epoch::is_moment(to) => epoch::of_nanos(nanos, to).map(|at| Value::Int(at.0)),
                    Clock::Duration if to == LeafType::Interval => rescale(nanos, 9, 6)
                        .and_then(|(micros, _)| (micros * 1000).try_into().ok())
                        .map(|nanos| Value::Interval(IntervalMonthDayNano::new(0, 0, nanos))),
                    _ => return Err(misfit(given, &column.ty)),
                };
                value.ok_or_else(|| error!(Invalid, "{seconds} seconds are outside the range of type {to}"))
            }
            (None, Given::List(items)) if matches!(to, LeafType::Blob | LeafType::Geometry) => {
                let byte = |item: &Given| match item {
                    Given::Int(int, ty) if ty.is_number() => u8::try_from(*int).ok(),
                    _ => None,
                };
                let bytes = items.iter().map(byte).collect::<Option<_>>();
                bytes.map(Value::Bytes).ok_or_else(|| misfit(given, &column.ty))
            }
            _ => Err(misfit(given, &column.ty)),
        }
    }
}

/// A value for a JSON or a VARIANT column.
fn document(given: &Given, to: LeafType) -> Result<Value<'static>> {
    Ok(match (given, given.scalar(), to) {
        (Given::Json(json), _, LeafType::Json) => Value::Text(json.clone().into()),
        (Given::Word(_) | Given::Typed(..), _, LeafType::Json) | (_, None, LeafType::Json) => {
            Value::Text(given.to_json()?.into())
        }
        (_, Some((value, from)), LeafType::Json) => coerce::value(value, from, to, Coercion::Assignment)?.into_owned(),
        (_, Some((value, from)), _) => variant::encode_one(&Document::Typed(Some(&value), &from.into()))?,
        (_, None, _) => variant::encode_one(&Document::of_json(&given.to_json()?))?,
    })
}

/// A number, or the one that some text spells.
pub(super) fn as_number(given: &Given) -> Option<Given> {
    match *given {
        Given::Int(int, ty) if ty.is_number() => Some(Given::Int(int, ty)),
        Given::Float(float, ty) => Some(Given::Float(float, ty)),
        _ => {
            let digits = given.text()?.trim();
            let whole = digits.parse().map(|int| Given::Int(int, LeafType::Decimal { precision: 38, scale: 0 }));
            let finite = || digits.parse().ok().filter(|float: &f64| float.is_finite());
            whole.ok().or_else(|| Some(Given::Float(finite()?, LeafType::Float64)))
        }
    }
}

/// Whether a number is exactly a value of a type.
pub(super) fn holds(ty: LeafType, number: &Given) -> bool {
    match (number, ty) {
        (Given::Float(..), LeafType::Float64) => true,
        (&Given::Float(float, _), LeafType::Float32) => f64::from(float as f32) == float || float.is_nan(),
        (&Given::Int(int, _), LeafType::Float64) => int as f64 as i128 == int && int != i128::MAX,
        (&Given::Int(int, _), LeafType::Float32) => int as f32 as i128 == int && int != i128::MAX,
        (&Given::Int(int, _), _) if ty.scale() == 0 && !ty.is_wide() => in_range(int, ty),
        (&Given::Float(float, _), _) if ty.scale() == 0 => {
            float.fract() == 0.0
                && !super::inferred::is_large(float as i128)
                && (ty.is_wide() || in_range(float as i128, ty))
        }
        // Only Arrow's rows add a column of such a type.
        _ => number.scalar().is_some_and(|(value, from)| {
            let there = coerce::value(value.clone(), from, ty, Coercion::Assignment);
            there.and_then(|there| coerce::value(there, ty, from, Coercion::Assignment)).is_ok_and(|back| back == value)
        }),
    }
}

fn misfit(given: &Given, ty: &ColumnType) -> Error {
    let what = match given {
        Given::List(_) => "a sequence",
        Given::Object(_) => "a struct or a map",
        Given::Clock(Clock::SystemTime, ..) => "a SystemTime",
        Given::Clock(Clock::Duration, ..) => "a Duration",
        _ => "a single value",
    };
    error!(Invalid, "{what} does not fit type {ty}")
}
