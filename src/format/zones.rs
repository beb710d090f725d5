//! Time zones: how far their clocks are from UTC, in any year.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt;
use std::sync::LazyLock;

use arrow::datatypes::TimeUnit;
use chrono::{Datelike, Days, FixedOffset, NaiveDate, NaiveDateTime, Offset, TimeDelta, TimeZone};
use chrono_tz::Tz;

use super::coerce::{self, Coercion};
use super::text::{self, calendar};
use super::types::LeafType;
use super::value::{Value, in_range, infinity};
use crate::error::{Result, error, sqlstate};

/// The last year for which chrono-tz lists the changes of the clocks.
const LAST_YEAR: i32 = 2099;
const DAY_SECONDS: i64 = 86_400;
const REMEMBERED_DAYS: usize = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Zone {
    Named(Tz),
    Fixed(FixedOffset),
}

/// A moment for which the zones have the same rules. A later year follows the last one with its calendar.
fn listed(days: i64, nanos: i64) -> Option<NaiveDateTime> {
    let (year, month, day) = calendar(days.into());
    let in_year = |year| NaiveDate::from_ymd_opt(year, month, day);
    let date = match i32::try_from(year) {
        Ok(year @ 1..=LAST_YEAR) => in_year(year)?,
        _ if year < 1 => NaiveDate::from_ymd_opt(1, 1, 1)?,
        _ => {
            let weekday = NaiveDate::from_epoch_days(days.rem_euclid(7) as i32)?.weekday();
            (LAST_YEAR - 28..=LAST_YEAR).filter_map(in_year).rfind(|like| like.weekday() == weekday)?
        }
    };
    date.and_hms_opt(0, 0, 0)?.checked_add_signed(TimeDelta::nanoseconds(nanos))
}

fn look_up(zone: Tz, days: i64, nanos: i64) -> Option<i32> {
    Some(zone.offset_from_utc_datetime(&listed(days, nanos)?).fix().local_minus_utc())
}

/// The offset that a zone has throughout a day and the two beside it, if it has only one. A look-up takes far longer
/// than the arithmetic that it serves, and most rows share their day with many others.
fn steady(zone: Tz, days: i64) -> Option<i32> {
    type Known = Option<((Tz, i64), Option<i32>)>;
    thread_local!(static KNOWN: RefCell<Vec<Known>> = RefCell::new(vec![None; REMEMBERED_DAYS]));
    KNOWN.with_borrow_mut(|known| {
        match &mut known[(days as usize).wrapping_add(zone as usize * 421) % REMEMBERED_DAYS] {
            Some((key, offset)) if *key == (zone, days) => *offset,
            slot => {
                let is_kept = |first: &i32| (0..=2).all(|later| look_up(zone, days + later, 0) == Some(*first));
                slot.insert(((zone, days), look_up(zone, days - 1, 0).filter(is_kept))).1
            }
        }
    })
}

impl Zone {
    pub const UTC: Self = Self::Named(Tz::UTC);

    /// By its name in any case, or by an offset.
    pub fn named(name: &str) -> Option<Self> {
        static ALL: LazyLock<HashMap<String, Tz>> = LazyLock::new(|| {
            chrono_tz::TZ_VARIANTS.iter().map(|zone| (zone.name().to_ascii_lowercase(), *zone)).collect()
        });
        let offset = || {
            Some(
                name.parse::<arrow::array::timezone::Tz>()
                    .ok()?
                    .offset_from_utc_datetime(&NaiveDateTime::default())
                    .fix(),
            )
        };
        let named = name.parse().ok().or_else(|| ALL.get(&name.to_ascii_lowercase()).copied());
        named.map(Self::Named).or_else(|| offset().map(Self::Fixed))
    }

    pub fn parse(name: &str) -> Result<Self> {
        Self::named(name).ok_or_else(|| {
            let hint = super::names::suggestion(name, chrono_tz::TZ_VARIANTS.iter().map(|zone| zone.name()));
            error!(Invalid, "there is no time zone {name:?}{hint}")
        })
    }

    /// Seconds east of UTC at an instant, which is given as a day since 1970 and a time of that day.
    pub fn offset_at(self, days: i64, nanos: i64) -> Option<i32> {
        match self {
            Self::Fixed(offset) => Some(offset.local_minus_utc()),
            Self::Named(zone) => steady(zone, days).or_else(|| look_up(zone, days, nanos)),
        }
    }

    /// The same for what the clocks show. A time that they show twice means the later instant, and one that they skip
    /// is read as before the change.
    pub fn offset_of_local(self, days: i64, nanos: i64) -> Option<i32> {
        let Self::Named(zone) = self else { return self.offset_at(days, nanos) };
        steady(zone, days).or_else(|| {
            let local = listed(days, nanos)?;
            let before = || Some(zone.offset_from_utc_datetime(&local.checked_sub_days(Days::new(1))?));
            Some(zone.offset_from_local_datetime(&local).latest().or_else(before)?.fix().local_minus_utc())
        })
    }

    fn offset_at_second(self, second: i64) -> Option<i64> {
        self.offset_at(second.div_euclid(DAY_SECONDS), second.rem_euclid(DAY_SECONDS) * 1_000_000_000).map(i64::from)
    }

    /// The instant before which the clocks show less than a time, and from which on they never do. Both are in microseconds.
    /// There is none for a time within an hour that is repeated.
    pub fn first_showing(self, local: i64) -> Option<i64> {
        const SECOND: i64 = 1_000_000;
        let offset = |instant: i64| Some(self.offset_at_second(instant.div_euclid(SECOND))? * SECOND);
        let (before, after) =
            (offset(local.checked_sub(DAY_SECONDS * SECOND)?)?, offset(local.checked_add(DAY_SECONDS * SECOND)?)?);
        let (by_before, by_after) = (local - before, local - after);
        if before >= after {
            let is_early = offset(by_after - 1)? == before;
            return if is_early { Some(by_before) } else { (offset(by_before)? == after).then_some(by_after) };
        }
        let (mut low, mut high) = (by_after, by_before);
        while low < high {
            let middle = low + (high - low) / 2;
            (low, high) = if middle + offset(middle)? >= local { (low, middle) } else { (middle + 1, high) };
        }
        Some(low)
    }

    /// The offset of a finite timestamp in its own ticks, where it is an instant or else what the clocks show.
    pub(super) fn offset_of(self, ticks: i128, ty: LeafType, is_instant: bool) -> Option<i128> {
        let unit = 10i128.pow(ty.scale());
        let second = i64::try_from(ticks.div_euclid(unit)).ok()?;
        let (days, nanos) = (second.div_euclid(DAY_SECONDS), second.rem_euclid(DAY_SECONDS) * 1_000_000_000);
        Some(
            unit * i128::from(if is_instant {
                self.offset_at(days, nanos)
            } else {
                self.offset_of_local(days, nanos)
            }?),
        )
    }
}

impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(zone) => f.write_str(zone.name()),
            Self::Fixed(offset) => offset.fmt(f),
        }
    }
}

/// Whether a cast's value depends on the time zone.
pub fn decides_cast(from: LeafType, to: LeafType) -> bool {
    let is_local = |ty: LeafType| {
        !ty.is_zoned() && (ty.is_timestamp() || ty.is_time() || matches!(ty, LeafType::Date | LeafType::Varchar))
    };
    (from.is_instant() && is_local(to)) || (to.is_instant() && is_local(from) && !from.is_time())
}

/// SQL's cast of one value, in a zone or else in UTC.
pub fn cast(value: Value<'_>, from: LeafType, to: LeafType, zone: Option<Zone>) -> Result<Value<'_>> {
    let Some(zone) = zone.filter(|_| decides_cast(from, to)) else {
        return coerce::value(value, from, to, Coercion::Assignment);
    };
    let misfit = || {
        error!(Invalid, "'{:.80}' is not a value of type {to}", text::format(&value, from)).coded(sqlstate::BAD_VALUE)
    };
    let shifted = |value: Value<'_>, ty, is_instant| match value {
        Value::Int(ticks) if infinity(ty) == Some(ticks.abs()) => Some(Value::Int(ticks)),
        Value::Int(ticks) => {
            let ticks = ticks + zone.offset_of(ticks, ty, is_instant)? * if is_instant { 1 } else { -1 };
            in_range(ticks, ty).then_some(Value::Int(ticks))
        }
        _ => None,
    };
    match &value {
        _ if to == LeafType::Varchar => Ok(Value::Text(text::format_in(&value, from, Some(zone)).into())),
        Value::Text(spelled) => text::parse_instant(spelled, to, zone).ok_or_else(misfit),
        _ if from.is_instant() => {
            let local =
                LeafType::Timestamp(if from.scale() == 9 { TimeUnit::Nanosecond } else { TimeUnit::Microsecond });
            coerce::value(shifted(value.clone(), from, true).ok_or_else(misfit)?, local, to, Coercion::Assignment)
        }
        _ => shifted(coerce::value(value.clone(), from, to, Coercion::Assignment)?, to, false).ok_or_else(misfit),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_instant_parts_the_times_before_a_local_one_from_the_rest() {
        const HALF_HOUR: i64 = 1_800_000_000;
        let mut repeated = 0;
        for name in ["America/New_York", "America/Havana", "America/St_Johns", "Australia/Lord_Howe", "Pacific/Apia"] {
            let zone = Zone::named(name).unwrap();
            let shown =
                |instant: i64| instant + zone.offset_at_second(instant.div_euclid(1_000_000)).unwrap() * 1_000_000;
            // The years 2010 and 2011, in which Apia left out a day.
            for local in (14_610 * 48..15_341 * 48).map(|count| count * HALF_HOUR) {
                let Some(first) = zone.first_showing(local) else {
                    repeated += 1;
                    continue;
                };
                assert!((0..4).all(|step| shown(first - 1 - step * HALF_HOUR) < local), "{name} {local}");
                assert!((0..4).all(|step| shown(first + step * HALF_HOUR) >= local), "{name} {local}");
            }
        }
        assert!((1..20).contains(&repeated), "{repeated}");
    }
}
