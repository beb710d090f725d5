//! The functions that can make gigabytes of a few small arguments. No pool counts a function's result, so it is measured beforehand.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::compute::kernels::length::length;
use arrow::datatypes::{DataType, Float64Type};
use datafusion::common::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs};

use crate::engine::Memory;

pub const GROWING: [&str; 7] = ["array_repeat", "array_resize", "generate_series", "lpad", "range", "repeat", "rpad"];

/// One for each row, or one for all. NULL is 0.
struct Numbers(Vec<f64>);

impl Numbers {
    fn of(values: &ArrayRef) -> Result<Self> {
        let numbers = cast(values, &DataType::Float64)?;
        Ok(Self(numbers.as_primitive::<Float64Type>().iter().map(|number| number.unwrap_or(0.0)).collect()))
    }

    fn at(&self, row: usize) -> f64 {
        self.0.get(row).or(self.0.first()).copied().unwrap_or(0.0)
    }
}

/// The bytes of a row on average. A view's text is shared among its copies.
pub fn row_bytes(values: &dyn Array) -> f64 {
    let bytes = match values.data_type() {
        DataType::Utf8View | DataType::BinaryView => return 16.0,
        DataType::List(_) => {
            let (lists, offsets) = (values.as_list::<i32>(), values.as_list::<i32>().offsets());
            row_bytes(lists.values()) * f64::from(offsets[lists.len()] - offsets[0])
        }
        _ => values.to_data().get_slice_memory_size().unwrap_or(0) as f64,
    };
    bytes / values.len().max(1) as f64
}

/// Fails with `Exhausted` if the result of a call would be too large.
pub fn check(name: &str, call: &ScalarFunctionArgs) -> Result<()> {
    if !GROWING.contains(&name) {
        return Ok(());
    }
    let is_constant = call.args.iter().all(|argument| matches!(argument, ColumnarValue::Scalar(_)));
    let given = call.args.iter().map(|argument| match argument {
        ColumnarValue::Array(values) => Ok(values.clone()),
        ColumnarValue::Scalar(value) => value.to_array(),
    });
    let given = given.collect::<Result<Vec<_>>>()?;
    let total = |each: &dyn Fn(usize) -> f64| {
        (0..if is_constant { 1 } else { call.number_rows }).map(|row| each(row).max(0.0)).sum::<f64>()
    };
    let bytes = match (name, &given[..]) {
        ("repeat", [text, times]) if text.data_type().is_string() => {
            let (lengths, times) = (Numbers::of(&length(text)?)?, Numbers::of(times)?);
            total(&|row| lengths.at(row) * times.at(row))
        }
        ("lpad" | "rpad" | "array_repeat" | "array_resize", [first, count, ..]) => {
            let (counts, each) = (Numbers::of(count)?, if name == "array_repeat" { row_bytes(first) } else { 4.0 });
            total(&|row| counts.at(row) * each)
        }
        ("range" | "generate_series", _) if given.iter().all(|bound| bound.data_type().is_integer()) => {
            let count = match &given.iter().map(Numbers::of).collect::<Result<Vec<_>>>()?[..] {
                [end] => total(&|row| end.at(row)),
                [start, end] => total(&|row| end.at(row) - start.at(row)),
                [start, end, step] => {
                    total(&|row| if step.at(row) == 0.0 { 0.0 } else { (end.at(row) - start.at(row)) / step.at(row) })
                }
                _ => 0.0,
            };
            8.0 * count
        }
        _ => 0.0,
    };
    Memory::check_result(name, bytes, &call.config_options)
}
