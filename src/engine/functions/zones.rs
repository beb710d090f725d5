//! `AT TIME ZONE`: from an instant to what a zone's clocks show, and back.

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};

use super::arithmetic::overflow;
use super::calendar::{Clock, of_ticks};
use super::operand::Operand;
use crate::error::{Result, error};
use crate::format::types::LeafType;
use crate::format::zones::Zone;

pub fn at_time_zone(value: &Operand, zones: &Operand, to: LeafType) -> Result<ArrayRef> {
    let (clock, names, moments) = (Clock::of_operand(value)?, zones.texts()?, cast(&value.each()?, &DataType::Int64)?);
    let zone = |name| Zone::named(name).ok_or_else(|| error!(Invalid, "there is no time zone {name:?}"));
    let mut last: Option<(&str, Zone)> = None;
    let mut shifted = Vec::with_capacity(value.rows);
    for (row, given) in moments.as_primitive::<Int64Type>().iter().zip(&names).enumerate() {
        let (Some(ticks), Some(name)) = given else {
            shifted.push(None);
            continue;
        };
        let (_, zone) = *last
            .insert(last.filter(|(known, _)| *known == name).map_or_else(|| zone(name).map(|zone| (name, zone)), Ok)?);
        let shift = || {
            let (days, nanos) = clock.split(ticks);
            let seconds = match to.is_zoned() {
                true => -zone.offset_of_local(days, nanos)?,
                false => zone.offset_at(days, nanos)?,
            };
            clock.join(days, nanos + i64::from(seconds) * 1_000_000_000)
        };
        shifted.push(Some(if clock.is_finite(ticks) {
            shift().ok_or_else(|| overflow(value.shown(row), to))?
        } else {
            ticks
        }));
    }
    of_ticks(&Int64Array::from(shifted), to)
}
