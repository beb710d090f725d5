//! Column statistics: of a set of rows, of a file, and of a whole table.

use std::collections::BTreeMap;

use arrow::array::{Array, ArrayRef, RecordBatch};
use serde::{Deserialize, Serialize};

use super::column::Column;
use super::ids::ColumnId;
use super::layout::Layout;
use super::types::LeafType;
use super::value::Value;
use super::{arrays, nested, text};
use crate::error::Result;

/// The length at which a string or blob bound is cut.
const BOUND_BYTES: usize = 256;

/// What is known about one column of some rows.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ColumnStats {
    /// Values that are not NULL.
    pub value_count: u64,
    pub null_count: u64,
    /// The least and greatest value apart from NaN.
    pub bounds: Option<(Value<'static>, Value<'static>)>,
    pub contains_nan: bool,
    /// Set for floats whose bounds come from a footer, which says nothing of NaN.
    pub may_hide_nan: bool,
}

/// Statistics of columns and of the fields within them. A container has only its counts.
pub type StatsByColumn = BTreeMap<ColumnId, ColumnStats>;

impl ColumnStats {
    pub fn of(array: &dyn Array, ty: LeafType) -> Self {
        let (bounds, contains_nan) = if ty.has_bounds() { arrays::extremes(array, ty) } else { (None, false) };
        // One character past the cut is enough to order bounds and to know that they were cut.
        let keep = |value: Value<'_>| prefix(&value, BOUND_BYTES + 4).unwrap_or(value.into_owned());
        Self { bounds: bounds.map(|(min, max)| (keep(min), keep(max))), contains_nan, ..Self::counts(array) }
    }

    fn counts(array: &dyn Array) -> Self {
        Self {
            value_count: (array.len() - array.null_count()) as u64,
            null_count: array.null_count() as u64,
            ..Self::default()
        }
    }

    /// Adds a column's values to the statistics of it and of its fields.
    pub fn gather(all: &mut StatsByColumn, column: &Column, array: &ArrayRef) -> Result<()> {
        nested::walk(column, array, &mut |column, array| {
            let stats = column.ty.leaf().map_or_else(|| Self::counts(array), |leaf| Self::of(array, leaf));
            all.entry(column.id).or_default().merge(stats);
        })
    }

    pub fn of_batch(batch: &RecordBatch, layout: &Layout) -> Result<StatsByColumn> {
        let mut all = StatsByColumn::new();
        layout
            .columns
            .iter()
            .zip(batch.columns())
            .try_for_each(|(column, array)| Self::gather(&mut all, column, array))?;
        Ok(all)
    }

    /// Whether there are values that the bounds may not cover.
    pub fn lacks_bounds(&self) -> bool {
        self.may_hide_nan || (self.bounds.is_none() && self.value_count > 0 && !self.contains_nan)
    }

    pub fn merge(&mut self, other: Self) {
        self.value_count += other.value_count;
        self.null_count += other.null_count;
        self.contains_nan |= other.contains_nan;
        self.may_hide_nan |= other.may_hide_nan;
        self.bounds = match (self.bounds.take(), other.bounds) {
            (Some(a), Some(b)) => {
                Some((std::cmp::min_by(a.0, b.0, Value::compare), std::cmp::max_by(a.1, b.1, Value::compare)))
            }
            (a, b) => a.or(b),
        };
    }

    /// The row of `ducklake_file_column_stats` for a file of these rows.
    pub fn for_file(&self, ty: LeafType) -> FileColumnStats {
        FileColumnStats {
            null_count: Some(self.null_count),
            min: self.bounds.as_ref().and_then(|(min, _)| lower_bound(min, ty)),
            max: self.bounds.as_ref().and_then(|(_, max)| upper_bound(max, ty)),
            contains_nan: (ty.is_float() && !self.may_hide_nan).then_some(self.contains_nan),
        }
    }
}

/// The parts of a `ducklake_file_column_stats` row that pruning uses. `None` is unknown.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct FileColumnStats {
    pub null_count: Option<u64>,
    pub min: Option<String>,
    pub max: Option<String>,
    pub contains_nan: Option<bool>,
}

/// A row of `ducklake_table_column_stats`.
///
/// DuckDB's optimizer trusts these rows, so they are either right or absent. Two NULL bounds mean
/// that the column has no values yet; the only way to say "unknown" is to delete the row.
#[derive(Debug, Clone, PartialEq, Default)]
pub struct TableColumnStats {
    pub contains_null: Option<bool>,
    pub contains_nan: Option<bool>,
    pub min: Option<String>,
    pub max: Option<String>,
}

impl TableColumnStats {
    pub fn empty(ty: LeafType) -> Self {
        Self { contains_null: Some(false), contains_nan: ty.is_float().then_some(false), min: None, max: None }
    }

    /// The row once `added` is in the table too. `None` if no row can describe that.
    pub fn widened(&self, added: &ColumnStats, ty: LeafType) -> Option<Self> {
        if added.lacks_bounds() {
            return None;
        }
        let mut wider = self.clone();
        if added.null_count > 0 {
            wider.contains_null = Some(true);
        }
        if added.contains_nan {
            wider.contains_nan = Some(true);
        }
        if let Some((min, max)) = &added.bounds {
            let (lower, higher) = match (&self.min, &self.max) {
                (None, None) => (true, true),
                (Some(old_min), Some(old_max)) => {
                    (min.compare(&parse_bound(old_min, ty)?).is_lt(), max.compare(&parse_bound(old_max, ty)?).is_gt())
                }
                _ => return None,
            };
            if lower {
                wider.min = Some(lower_bound(min, ty)?);
            }
            if higher {
                wider.max = Some(upper_bound(max, ty)?);
            }
        }
        Some(wider)
    }
}

/// A row of `ducklake_table_stats`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct TableStats {
    pub record_count: i64,
    pub next_row_id: i64,
    pub file_size_bytes: i64,
}

/// Reads a stored bound. `None` if it is not a value of the type.
pub fn parse_bound(bound: &str, ty: LeafType) -> Option<Value<'_>> {
    match ty {
        LeafType::Blob => Some(Value::Bytes(text::from_hex(bound)?.into())),
        _ => text::parse(bound, ty),
    }
}

fn format_bound(value: &Value<'_>, ty: LeafType) -> Option<String> {
    match (value, ty) {
        (Value::Int(int), LeafType::Boolean) => Some(int.to_string()),
        (Value::Bytes(bytes), LeafType::Blob) => Some(text::to_hex(bytes)),
        // PostgreSQL's text cannot hold NUL.
        (Value::Text(text), _) if text.contains('\0') => None,
        _ => Some(text::format(value, ty)),
    }
}

/// The first `bytes` of a string or blob that is longer.
fn prefix(value: &Value<'_>, bytes: usize) -> Option<Value<'static>> {
    match value {
        Value::Text(text) if text.len() > bytes => {
            Some(Value::Text(text[..text.floor_char_boundary(bytes)].to_owned().into()))
        }
        Value::Bytes(blob) if blob.len() > bytes => Some(Value::Bytes(blob[..bytes].to_vec().into())),
        _ => None,
    }
}

fn lower_bound(min: &Value<'_>, ty: LeafType) -> Option<String> {
    format_bound(prefix(min, BOUND_BYTES).as_ref().unwrap_or(min), ty)
}

/// A cut maximum has its last character raised, which puts it above all that begins the same way.
fn upper_bound(max: &Value<'_>, ty: LeafType) -> Option<String> {
    let raised = match prefix(max, BOUND_BYTES) {
        Some(Value::Text(text)) => {
            let mut text = text.into_owned();
            let last = text.pop()?;
            text.push((last..=char::MAX).nth(1)?);
            Value::Text(text.into())
        }
        Some(Value::Bytes(bytes)) => {
            let mut bytes = bytes.into_owned();
            let last = bytes.pop()?;
            bytes.push(last.checked_add(1)?);
            Value::Bytes(bytes.into())
        }
        _ => return format_bound(max, ty),
    };
    format_bound(&raised, ty)
}

#[cfg(test)]
mod tests {
    use arrow::array::{Float64Array, Int32Array, StringViewArray};
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn nan_is_flagged_and_left_out_of_bounds() {
        let floats = Float64Array::from(vec![Some(f64::NAN), Some(1.0), None, Some(f64::NEG_INFINITY)]);
        let stats = ColumnStats::of(&floats, LeafType::Float64).for_file(LeafType::Float64);
        let expected = FileColumnStats {
            null_count: Some(1),
            min: Some("-inf".into()),
            max: Some("1.0".into()),
            contains_nan: Some(true),
        };
        assert_eq!(stats, expected);
    }

    #[test]
    fn table_bounds_widen_by_value_or_become_unknown() {
        let ty = LeafType::Int32;
        let of = |int| ColumnStats::of(&Int32Array::from(vec![int]), ty);
        let stats = TableColumnStats::empty(ty).widened(&of(9), ty).unwrap().widened(&of(10), ty).unwrap();
        assert_eq!((stats.min.as_deref(), stats.max.as_deref()), (Some("9"), Some("10")));
        assert_eq!(TableColumnStats { min: None, ..stats.clone() }.widened(&of(1), ty), None);
        assert_eq!(TableColumnStats { max: Some("x".into()), ..stats }.widened(&of(1), ty), None);

        let nul = ColumnStats::of(&StringViewArray::from(vec!["a\0"]), LeafType::Varchar);
        assert_eq!(TableColumnStats::empty(LeafType::Varchar).widened(&nul, LeafType::Varchar), None);
    }

    proptest! {
        #[test]
        fn cut_bounds_enclose_the_strings(start in 240..262usize, ends in prop::collection::vec("[aé€😀\u{D7FF}]{0,9}", 1..5)) {
            let strings: Vec<String> = ends.iter().map(|end| "p".repeat(start) + end).collect();
            let mut stats = ColumnStats::default();
            for string in &strings {
                stats.merge(ColumnStats::of(&StringViewArray::from(vec![string.as_str()]), LeafType::Varchar));
            }
            let stored = stats.for_file(LeafType::Varchar);
            let (min, max) = (stored.min.unwrap(), stored.max.unwrap());
            prop_assert!(strings.iter().all(|string| min <= *string && *string <= max));
            prop_assert!(min.len() <= BOUND_BYTES && max.len() <= BOUND_BYTES + 1);
        }
    }
}
