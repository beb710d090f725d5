//! A function's argument, which has a value for each row or one for all.

use arrow::array::{
    Array, ArrayRef, ArrowPrimitiveType, AsArray, Datum, Int64Array, PrimitiveArray, StringViewArray, UInt32Array,
};
use arrow::buffer::NullBuffer;
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, FieldRef};
use datafusion::logical_expr::ColumnarValue;

use crate::error::{Result, error};
use crate::format::column::ColumnType;
use crate::format::text;
use crate::format::types::LeafType;

pub struct Operand {
    pub values: ArrayRef,
    field: FieldRef,
    pub rows: usize,
}

impl Operand {
    pub fn new(value: ColumnarValue, field: FieldRef, rows: usize) -> Result<Self> {
        let values = match value {
            ColumnarValue::Array(values) => values,
            ColumnarValue::Scalar(value) => value.to_array()?,
        };
        Ok(Self { values, field, rows })
    }

    fn is_constant(&self) -> bool {
        self.values.len() != self.rows
    }

    /// Where a row's value is.
    pub fn index(&self, row: usize) -> usize {
        if self.is_constant() { 0 } else { row }
    }

    /// For each row.
    pub fn nulls(&self) -> Option<NullBuffer> {
        let nulls = self.values.logical_nulls().filter(|nulls| nulls.null_count() > 0)?;
        Some(if self.is_constant() { NullBuffer::new_null(self.rows) } else { nulls })
    }

    /// For an argument that typing has given the Arrow type of some column type. JSON counts as text.
    pub fn column_type(&self) -> Result<ColumnType> {
        let plain = arrow::datatypes::Field::new("", self.values.data_type().clone(), true);
        ColumnType::from_field(&plain).ok_or_else(|| self.unexpected())
    }

    pub fn leaf(&self) -> Option<LeafType> {
        LeafType::from_field(&self.field)
    }

    /// For an argument that typing has given a plain type.
    pub fn ty(&self) -> Result<LeafType> {
        LeafType::of_exact(self.values.data_type()).ok_or_else(|| self.unexpected())
    }

    fn unexpected(&self) -> crate::error::Error {
        error!(Internal, "a function was given a value of type {}", self.values.data_type())
    }

    /// With a value for each row.
    pub fn each(&self) -> Result<ArrayRef> {
        match self.is_constant() {
            true => Ok(take(&self.values, &UInt32Array::from(vec![0; self.rows]), None)?),
            false => Ok(self.values.clone()),
        }
    }

    pub fn primitive<T: ArrowPrimitiveType>(&self) -> Result<&PrimitiveArray<T>> {
        self.values.as_primitive_opt().ok_or_else(|| self.unexpected())
    }

    /// Dates, times or timestamps as counts of their unit.
    pub fn ticks(&self) -> Result<Int64Array> {
        Ok(cast(&self.values, &DataType::Int64)?.as_primitive().clone())
    }

    /// With a text for each row.
    pub fn texts(&self) -> Result<StringViewArray> {
        Ok(cast(&self.each()?, &DataType::Utf8View)?.as_string_view().clone())
    }

    /// A row's value, for an error.
    pub fn shown(&self, row: usize) -> String {
        let (ty, row) = (ColumnType::from_field(&self.field), self.index(row));
        ty.and_then(|ty| Some(text::nested::format(&ty.value_at(&self.values, row)?, &ty))).unwrap_or_default()
    }
}

impl Datum for Operand {
    fn get(&self) -> (&dyn Array, bool) {
        (&self.values, self.is_constant())
    }
}

/// Combines the values of each row in which neither is NULL. An array of one value stands for all rows. The error is
/// the first row for which `combine` has no result.
pub fn zip<A: ArrowPrimitiveType, B: ArrowPrimitiveType, O: ArrowPrimitiveType>(
    left: &PrimitiveArray<A>,
    right: &PrimitiveArray<B>,
    combine: impl Fn(A::Native, B::Native) -> Option<O::Native>,
) -> Result<PrimitiveArray<O>, usize> {
    let rows = left.len().max(right.len());
    let nulls_of = |side: &dyn Array| match side.len() == rows {
        true => side.nulls().cloned(),
        false => side.is_null(0).then(|| NullBuffer::new_null(rows)),
    };
    let nulls = NullBuffer::union(nulls_of(left).as_ref(), nulls_of(right).as_ref());
    let (left, right, mut failed) = (&left.values()[..], &right.values()[..], None);
    let [left_mask, right_mask] = [left.len(), right.len()].map(|length| if length == rows { usize::MAX } else { 0 });
    let value = |row: usize| {
        combine(left[row & left_mask], right[row & right_mask]).unwrap_or_else(|| {
            if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                failed.get_or_insert(row);
            }
            Default::default()
        })
    };
    let values = (0..rows).map(value).collect();
    failed.map_or_else(|| Ok(PrimitiveArray::new(values, nulls)), Err)
}
