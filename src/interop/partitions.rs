//! A table's partitioning in another format's terms.

use chrono::NaiveDate;
use serde::{Deserialize, Serialize};

use super::TableFormat;
use crate::format::column::Column;
use crate::format::files::DataFile;
use crate::format::ids::ColumnId;
use crate::format::partition::{PartitionValue, Transform, hashes_alike};
use crate::format::table::Table;
use crate::format::text;
use crate::format::types::LeafType;
use crate::format::value::Value;

/// Iceberg counts years, months, days or hours since 1970. Each takes ours up to it.
pub const CALENDAR: [Transform; 4] = [Transform::Year, Transform::Month, Transform::Day, Transform::Hour];

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Rule {
    Identity,
    /// So many parts of the [`CALENDAR`].
    Calendar(usize),
    Bucket(u32),
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct PartitionField {
    pub column: i64,
    pub rule: Rule,
}

impl Rule {
    /// Whether the format puts each value of a type where the lake does.
    fn has_equal(self, format: TableFormat, ty: LeafType) -> bool {
        use LeafType::*;
        let is_integer = matches!(ty, Int8 | Int16 | Int32 | Int64);
        let is_micros = ty == Timestamp(arrow::datatypes::TimeUnit::Microsecond);
        match (self, format) {
            (Rule::Identity, TableFormat::Delta) if matches!(ty, Decimal { .. }) => true,
            (Rule::Identity, _) => is_integer || is_micros || matches!(ty, Boolean | Date | Varchar | TimestampTz),
            (_, TableFormat::Delta) => false,
            // DuckDB takes the parts of a zoned time in its session's zone.
            (Rule::Calendar(parts), _) => is_micros || (ty == Date && parts < CALENDAR.len()),
            (Rule::Bucket(_), _) => is_integer || matches!(ty, Date | Varchar),
        }
    }
}

impl PartitionField {
    pub fn column(self, table: &Table) -> Option<(&Column, LeafType)> {
        let column = table.layout.column(ColumnId(self.column))?;
        Some((column, column.ty.leaf()?))
    }

    /// `None` if the catalog does not tell, and `Some(None)` for NULL.
    pub fn value(self, table: &Table, file: &DataFile) -> Option<Option<Value<'static>>> {
        let (column, ty) = self.column(table)?;
        let stored = |transform: &Transform| {
            let values = &file.partition.as_ref()?.values;
            values.iter().find(|value| value.key.column == column.id && value.key.transform == *transform)
        };
        let parsed = |stored: &PartitionValue, ty| match &stored.text {
            Some(spelled) => text::parse(spelled, ty).map(|value| Some(value.into_owned())),
            None => Some(None),
        };
        match self.rule {
            Rule::Identity => parsed(stored(&Transform::Identity)?, ty),
            Rule::Bucket(count) => {
                let bucket = stored(&Transform::Bucket(count))?;
                parsed(bucket, LeafType::Int32).filter(|_| bucket.ty.is_some_and(|then| hashes_alike(then, ty)))
            }
            Rule::Calendar(count) => {
                let mut parts = [1970, 1, 1, 0];
                for (part, transform) in parts.iter_mut().zip(CALENDAR.get(..count)?) {
                    let Some(spelled) = &stored(transform)?.text else { return Some(None) };
                    *part = spelled.parse::<i32>().ok()?;
                }
                let date = NaiveDate::from_ymd_opt(parts[0], parts[1].try_into().ok()?, parts[2].try_into().ok()?)?;
                let (years, days) = (parts[0] - 1970, date.to_epoch_days());
                let counts = [years, years * 12 + parts[1] - 1, days, days.checked_mul(24)?.checked_add(parts[3])?];
                Some(Some(Value::Int((*counts.get(count.checked_sub(1)?)?).into())))
            }
        }
    }
}

/// Those of a table's keys that the format has, and that every file has a value for. Statistics make up for the others.
pub fn keys(format: TableFormat, table: &Table, files: &[&DataFile]) -> Vec<PartitionField> {
    // To Delta an empty text is NULL.
    let is_held = |value: Option<Value<'_>>| format != TableFormat::Delta || value != Some(Value::Text("".into()));
    let carries = |key: &PartitionField| {
        key.column(table).is_some_and(|(_, ty)| key.rule.has_equal(format, ty))
            && files.iter().all(|file| key.value(table, file).is_some_and(is_held))
    };
    let ours = table.partitioning.as_ref().map_or(&[][..], |spec| &spec.keys);
    let keys = ours.iter().filter_map(|key| {
        let has = |part: &&Transform| ours.iter().any(|other| other.column == key.column && other.transform == **part);
        let rules = match key.transform {
            Transform::Identity => vec![Rule::Identity],
            Transform::Bucket(count) => vec![Rule::Bucket(count)],
            Transform::Year => (1..=CALENDAR.iter().take_while(has).count()).rev().map(Rule::Calendar).collect(),
            _ => Vec::new(),
        };
        rules.into_iter().map(|rule| PartitionField { column: key.column.0, rule }).find(carries)
    });
    // Delta needs a column that is read from the files.
    keys.take(if format == TableFormat::Delta { table.columns().len().saturating_sub(1) } else { usize::MAX }).collect()
}
