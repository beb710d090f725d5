//! The steps of `window_funnel` and `retention`, which mean what they do in ClickHouse.
//!
//! Each row's conditions are packed into the bits of one number. `retention` needs only their union, and a funnel each
//! group's list of times and numbers.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use arrow::datatypes::Int64Type;

use super::kernel::{Cell, Family, Kernel, Row, count, int, list};
use super::operand::Operand;
use crate::error::{Result, bail};
use crate::format::column::ColumnType;

pub const KERNELS: Family =
    &[("steps", Kernel::Batch(steps)), ("funnel", Kernel::Row(funnel)), ("retained", Kernel::Row(retained))];

const MOST_STEPS: usize = 32;

/// Of a struct of conditions: a bit for each that holds, and one after the last.
fn steps(given: &[Operand], _: &ColumnType) -> Result<ArrayRef> {
    let conditions = given[0].each()?;
    let conditions = conditions.as_struct().columns();
    if conditions.len() > MOST_STEPS {
        bail!(Invalid, "there can be up to {MOST_STEPS} conditions, and there are {}", conditions.len());
    }
    let mut bits = vec![1 << conditions.len(); given[0].rows];
    for (step, holds) in conditions.iter().map(AsArray::as_boolean).enumerate() {
        holds.values().set_indices().filter(|row| holds.is_valid(*row)).for_each(|row| bits[row] |= 1 << step);
    }
    Ok(Arc::new(Int64Array::from(bits)))
}

/// Takes the events, the window and the mode.
fn funnel(row: Row<'_>) -> Cell<'_> {
    let (events, window) = (row.list(0)?, row.int(1)?);
    let must_increase = match row.text(2)? {
        "" => false,
        "strict_increase" => true,
        other => bail!(Unsupported, "the mode {other:?} of window_funnel is not supported, only strict_increase"),
    };
    if window < 0 {
        bail!(Invalid, "the window of window_funnel cannot be negative");
    }
    let [times, bits] = [0, 1].map(|index| events.as_struct().column(index).as_primitive::<Int64Type>().values());
    let each_step = |(time, bits): (&i64, &i64)| {
        let (time, bits) = (*time, *bits);
        (0..bits.checked_ilog2().unwrap_or(0) as usize)
            .filter(move |step| bits >> step & 1 == 1)
            .map(move |step| (time, step))
    };
    let mut events = Vec::from_iter(times.iter().zip(bits).flat_map(each_step));
    // Of events at one time the earlier steps come first, unless they are not to count for each other.
    events.sort_unstable_by_key(|(time, step)| (*time, if must_increase { MOST_STEPS - step } else { *step }));
    // For each step that is reached, when the latest chain that reaches it began.
    let mut starts: Vec<i64> = Vec::new();
    for (time, step) in events {
        let before = step.checked_sub(1).map_or(Some(time), |before| starts.get(before).copied());
        match (before.filter(|start| time.abs_diff(*start) <= window.unsigned_abs()), starts.get_mut(step)) {
            (Some(start), Some(known)) => *known = start,
            (Some(start), None) => starts.push(start),
            (None, _) => {}
        }
    }
    count(starts.len())
}

fn retained(row: Row<'_>) -> Cell<'_> {
    let bits = row.int(0)?;
    list((0..bits.checked_ilog2().unwrap_or(0)).map(|step| int(bits & bits >> step & 1)))
}
