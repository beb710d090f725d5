//! Functions on numbers that DataFusion lacks, and the draws of a repeatable sample.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array};
use arrow::row::{RowConverter, SortField};

use super::kernel::{Cell, Family, Kernel, Row, float, int, text};
use super::operand::Operand;
use crate::error::{Result, bail};
use crate::format::column::ColumnType;

pub const KERNELS: Family = &[
    (
        "even",
        Kernel::Row(|row| row.float(0).and_then(|value| float(((value.abs() / 2.0).ceil() * 2.0).copysign(value)))),
    ),
    ("round_even", Kernel::Row(round_even)),
    ("signbit", Kernel::Row(|row| int(row.float(0)?.is_sign_negative()))),
    ("xor", Kernel::Row(|row| int(row.int(0)? ^ row.int(1)?))),
    ("bit_count", Kernel::Row(bit_count)),
    ("bin", Kernel::Row(|row| text(format!("{:b}", row.int(0)?)))),
    ("to_base", Kernel::Row(to_base)),
    ("format_bytes", Kernel::Row(format_bytes)),
    ("draw", Kernel::Batch(draws)),
];

fn round_even(row: Row<'_>) -> Cell<'_> {
    let (value, unit) = (row.float(0)?, 10f64.powf(row.int(1)? as f64));
    float(Some((value * unit).round_ties_even() / unit).filter(|rounded| rounded.is_finite()).unwrap_or(value))
}

/// A negative number has as many bits as its type.
fn bit_count(row: Row<'_>) -> Cell<'_> {
    let (ty, width) =
        (row.arguments[0].column_type()?, row.arguments[0].values.data_type().primitive_width().unwrap_or(8));
    let crate::format::value::Value::Int(value) = row.value(0, &ty)? else {
        bail!(Invalid, "bit_count takes an integer of up to 64 bits")
    };
    int((value & ((1 << (8 * width)) - 1)).count_ones())
}

fn to_base(row: Row<'_>) -> Cell<'_> {
    let (value @ 0.., radix @ 2..=36, width @ 0..=64) = (row.int(0)?, row.int(1)?, row.int(2)?) else {
        bail!(Invalid, "to_base takes a number from 0 on, a radix from 2 to 36, and a length of up to 64");
    };
    let places = std::iter::successors(Some(value), |rest| Some(rest / radix).filter(|rest| *rest > 0));
    let digits = String::from_iter(places.filter_map(|rest| char::from_digit((rest % radix) as u32, 36)));
    text(format!("{:0>1$}", String::from_iter(digits.to_ascii_uppercase().chars().rev()), width as usize))
}

fn format_bytes(row: Row<'_>) -> Cell<'_> {
    let (sign, bytes) = (if row.int(0)? < 0 { "-" } else { "" }, row.int(0)?.unsigned_abs());
    text(match bytes.checked_ilog(1024).unwrap_or(0).min(5) {
        0 => format!("{sign}{bytes} {}", if bytes == 1 { "byte" } else { "bytes" }),
        power => {
            let finer = bytes >> (10 * (power - 1));
            format!("{sign}{}.{} {}iB", finer >> 10, finer % 1024 * 10 / 1024, char::from(b"KMGTP"[power as usize - 1]))
        }
    })
}

/// A number from 0 up to 1 that looks random, and depends only on the row's arguments.
fn draws(given: &[Operand], _: &ColumnType) -> Result<ArrayRef> {
    let columns = given.iter().map(Operand::each).collect::<Result<Vec<_>>>()?;
    let converter =
        RowConverter::new(columns.iter().map(|column| SortField::new(column.data_type().clone())).collect())?;
    let draw = |mut bytes: &[u8]| {
        (murmur3::murmur3_x64_128(&mut bytes, 0).unwrap_or(0) as u64 >> 11) as f64 / (1u64 << 53) as f64
    };
    Ok(Arc::new(Float64Array::from_iter_values(
        converter.convert_columns(&columns)?.iter().map(|row| draw(row.data())),
    )))
}
