//! Time zones: how far their clocks are from UTC, in any year.

use arrow::array::timezone::Tz;
use chrono::{Datelike, Days, NaiveDate, NaiveDateTime, Offset, TimeDelta, TimeZone};

use super::text::calendar;

/// The last year for which chrono-tz lists the changes of the clocks.
const LAST_YEAR: i32 = 2099;

#[derive(Clone, Copy)]
pub struct Zone(Tz);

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

impl Zone {
    /// By its name in any case, or by an offset.
    pub fn named(name: &str) -> Option<Self> {
        let mut names = chrono_tz::TZ_VARIANTS.iter().map(|zone| zone.name());
        names.find(|known| known.eq_ignore_ascii_case(name)).unwrap_or(name).parse().ok().map(Self)
    }

    /// Seconds east of UTC at an instant, which is given as a day since 1970 and a time of that day.
    pub fn offset_at(self, days: i64, nanos: i64) -> Option<i32> {
        Some(self.0.offset_from_utc_datetime(&listed(days, nanos)?).fix().local_minus_utc())
    }

    /// The same for what the clocks show. A time that they show twice means the later instant, and one that they skip
    /// is read as before the change.
    pub fn offset_of_local(self, days: i64, nanos: i64) -> Option<i32> {
        let local = listed(days, nanos)?;
        let before = || Some(self.0.offset_from_utc_datetime(&local.checked_sub_days(Days::new(1))?));
        Some(self.0.offset_from_local_datetime(&local).latest().or_else(before)?.fix().local_minus_utc())
    }
}
