//! `AT TIME ZONE`: from an instant to what a zone's clocks show, and back.

use arrow::array::timezone::Tz;
use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use chrono::{Datelike, Days, NaiveDate, NaiveDateTime, Offset, TimeDelta, TimeZone};

use super::arithmetic::overflow;
use super::calendar::{Clock, Day, of_ticks};
use super::operand::Operand;
use crate::error::{Result, error};
use crate::format::types::LeafType;

/// The last year for which chrono-tz lists the changes of the clocks.
const LAST_YEAR: i32 = 2099;

fn zone(name: &str) -> Result<Tz> {
    let known = chrono_tz::TZ_VARIANTS.iter().map(|zone| zone.name()).find(|known| known.eq_ignore_ascii_case(name));
    known.unwrap_or(name).parse().map_err(|_| error!(Invalid, "there is no time zone {name:?}"))
}

/// A moment for which the zones have the same rules. A later year follows the last one with its calendar.
fn listed(days: i64, nanos: i64) -> Option<NaiveDateTime> {
    let day = Day::new(days);
    let date = match i32::try_from(day.year()) {
        Ok(year @ 1..=LAST_YEAR) => day.date.with_year(year)?,
        _ if day.year() < 1 => NaiveDate::from_ymd_opt(1, 1, 1)?,
        _ => (LAST_YEAR - 28..=LAST_YEAR)
            .filter_map(|year| day.date.with_year(year))
            .rfind(|like| like.weekday() == day.date.weekday())?,
    };
    date.and_hms_opt(0, 0, 0)?.checked_add_signed(TimeDelta::nanoseconds(nanos))
}

/// A time that the clocks show twice means the later instant, and one that they skip is read as before the change.
fn offset_of_local(zone: Tz, local: NaiveDateTime) -> Option<i32> {
    let before = || Some(zone.offset_from_utc_datetime(&local.checked_sub_days(Days::new(1))?));
    Some(zone.offset_from_local_datetime(&local).latest().or_else(before)?.fix().local_minus_utc())
}

pub fn at_time_zone(value: &Operand, zones: &Operand, to: LeafType) -> Result<ArrayRef> {
    let (clock, names, moments) = (Clock::of_operand(value)?, zones.texts()?, cast(&value.each()?, &DataType::Int64)?);
    let mut last: Option<(&str, Tz)> = None;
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
                true => -offset_of_local(zone, listed(days, nanos)?)?,
                false => zone.offset_from_utc_datetime(&listed(days, nanos)?).fix().local_minus_utc(),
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
