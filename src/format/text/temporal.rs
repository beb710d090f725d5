//! Dates, times and timestamps as text.
//!
//! The format's dates reach years in the millions, past chrono's. The calendar repeats every 400
//! years, so chrono works within one such cycle and the whole cycles are added on.

use std::fmt::Write;

use chrono::{Datelike, NaiveDate};

use super::number;
use crate::format::types::LeafType;
use crate::format::value::infinity;
use crate::format::zones::Zone;

const CYCLE_YEARS: i128 = 400;
const CYCLE_DAYS: i128 = 146_097;
const DAY_SECONDS: i128 = 86_400;

pub fn format(int: i128, ty: LeafType) -> String {
    if infinity(ty) == Some(int.abs()) {
        return if int < 0 { "-infinity" } else { "infinity" }.to_owned();
    }
    let day = DAY_SECONDS * 10i128.pow(ty.scale());
    let zone = if ty.is_zoned() { "+00" } else { "" };
    match ty {
        LeafType::Date => format_date(int),
        _ if ty.is_time() => format_time(int, ty.scale()) + zone,
        _ => {
            format!("{} {}{zone}", format_date(int.div_euclid(day)), format_time(int.rem_euclid(day), ty.scale()))
        }
    }
}

/// `None` for an infinite instant.
pub fn format_in(int: i128, ty: LeafType, zone: Zone) -> Option<String> {
    let offset = zone.offset_of(int, ty, true).filter(|_| infinity(ty) != Some(int.abs()))?;
    Some(
        format(int + offset, ty).strip_suffix("+00")?.to_owned()
            + &format_offset((offset / 10i128.pow(ty.scale())) as i32),
    )
}

/// Seconds east of UTC, with only the parts that are needed: `+01` or `-03:30`.
pub fn format_offset(seconds: i32) -> String {
    let time = format_time(seconds.abs().into(), 0);
    let (hours, rest) = time.split_at(2);
    format!("{}{hours}{}", if seconds < 0 { '-' } else { '+' }, rest.trim_end_matches(":00"))
}

/// The year, month and day of a day since 1970. The year before 1 is 0.
pub fn calendar(days: i128) -> (i128, u32, u32) {
    let date = NaiveDate::from_epoch_days(days.rem_euclid(CYCLE_DAYS) as i32).unwrap_or_default();
    (i128::from(date.year()) + days.div_euclid(CYCLE_DAYS) * CYCLE_YEARS, date.month(), date.day())
}

fn format_date(days: i128) -> String {
    let (year, month, day) = calendar(days);
    let (year, era) = if year > 0 { (year, "") } else { (1 - year, " (BC)") };
    format!("{year:04}-{month:02}-{day:02}{era}")
}

pub fn format_time(int: i128, scale: u32) -> String {
    let unit = 10i128.pow(scale);
    let (seconds, fraction) = (int / unit, int % unit);
    let mut text = format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    if fraction != 0 {
        let _ = write!(text, ".{fraction:0width$}", width = scale as usize);
        text.truncate(text.trim_end_matches('0').len());
    }
    text
}

/// What a zone or an offset in the text does to a value of a type that has none.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Offsets {
    Applied,
    Ignored,
    /// They are applied, and text without one is in this zone.
    Or(Zone),
}

pub fn parse(text: &str, ty: LeafType, offsets: Offsets) -> Option<i128> {
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    if unsigned.eq_ignore_ascii_case("infinity") {
        return infinity(ty).map(|infinity| if unsigned == text { infinity } else { -infinity });
    }
    let mut rest = Cursor(text);
    let unit = 10i128.pow(ty.scale());
    let int = if ty == LeafType::TimeTz {
        (rest.time(ty.scale())? - rest.offset()? * unit).rem_euclid(DAY_SECONDS * unit)
    } else if ty.is_time() {
        let time = rest.time(ty.scale())?;
        if offsets == Offsets::Ignored {
            rest.offset()?;
        }
        time
    } else {
        let (days, has_time) = (rest.date()?, rest.take(" ") || rest.take("T") || rest.take("t"));
        let mut time = if has_time { rest.time(ty.scale())? } else { 0 };
        let offset = match offsets {
            Offsets::Or(zone) if rest.0.is_empty() => zone.offset_of(days * DAY_SECONDS * unit + time, ty, false)?,
            _ if has_time => rest.zone(days, time / unit)? * unit,
            _ => 0,
        };
        time -= if ty.is_zoned() || offsets == Offsets::Applied { offset } else { 0 };
        if ty == LeafType::Date { days } else { days * DAY_SECONDS * unit + time }
    };
    // A finite instant must not land on the number that means infinity.
    (rest.0.is_empty() && infinity(ty) != Some(int.abs())).then_some(int)
}

/// The text that is still to be read.
struct Cursor<'a>(&'a str);

impl<'a> Cursor<'a> {
    fn take(&mut self, prefix: &str) -> bool {
        self.0.strip_prefix(prefix).map(|rest| self.0 = rest).is_some()
    }

    fn digits(&mut self, most: usize) -> &'a str {
        let (digits, rest) = self.0.split_at(self.0.bytes().take(most).take_while(u8::is_ascii_digit).count());
        self.0 = rest;
        digits
    }

    /// A field of one or two digits, which is below `limit`.
    fn field(&mut self, limit: u32) -> Option<u32> {
        self.digits(2).parse().ok().filter(|field| *field < limit)
    }

    /// Days since 1970.
    fn date(&mut self) -> Option<i128> {
        // A year of one or two digits is far more often a day or a month in another order.
        let mut year: i128 = Some(self.digits(8)).filter(|year| year.len() > 2)?.parse().ok()?;
        let separator = if self.0.starts_with('/') { "/" } else { "-" };
        let month = self.take(separator).then(|| self.field(13))??;
        let day = self.take(separator).then(|| self.field(32))??;
        if self.take(" (BC)") {
            year = (year > 0).then_some(1 - year)?;
        }
        let date = NaiveDate::from_ymd_opt(year.rem_euclid(CYCLE_YEARS) as i32, month, day)?;
        Some(i128::from(date.to_epoch_days()) + year.div_euclid(CYCLE_YEARS) * CYCLE_DAYS)
    }

    /// The time since midnight, with `scale` digits of a second.
    fn time(&mut self, scale: u32) -> Option<i128> {
        let mut hour = self.field(25)?;
        let minute = self.take(":").then(|| self.field(60))??;
        // A leap second is the start of the next minute.
        let second = if self.take(":") { self.field(61)? } else { 0 };
        let start = self.0;
        let fraction = if self.take(".") {
            let length = 1 + self.digits(usize::MAX).len();
            number::parse_exact(start.get(..length)?, scale)?
        } else {
            0
        };
        let half = |name: &&str| self.0.get(..3).is_some_and(|next| next.eq_ignore_ascii_case(name));
        if let Some(half) =
            [" AM", " PM"].iter().position(half).filter(|_| !self.0[3..].starts_with(char::is_alphabetic))
        {
            (hour, self.0) = ((hour <= 12).then_some(hour % 12 + 12 * half as u32)?, &self.0[3..]);
        }
        let unit = 10i128.pow(scale);
        Some(i128::from(hour * 3600 + minute * 60 + second) * unit + fraction)
            .filter(|time| *time <= DAY_SECONDS * unit)
    }

    /// The offset that follows, or that which a named zone has when its clocks show this day and time.
    fn zone(&mut self, days: i128, seconds: i128) -> Option<i128> {
        let is_name = |name: &&str| name.starts_with(char::is_alphabetic);
        let Some(zone) = self.0.strip_prefix(' ').filter(is_name).and_then(Zone::named) else { return self.offset() };
        self.0 = "";
        zone.offset_of_local(days.try_into().ok()?, (seconds * 1_000_000_000).try_into().ok()?).map(i128::from)
    }

    /// Seconds east of UTC; 0 when no zone is given.
    fn offset(&mut self) -> Option<i128> {
        self.take(" ");
        let sign = if self.take("+") {
            1
        } else if self.take("-") {
            -1
        } else {
            let _ = self.take("Z") || self.take("z") || self.take("UTC");
            return Some(0);
        };
        let mut seconds = self.field(24)? * 3600;
        for unit in [60, 1] {
            if self.take(":") || !self.0.is_empty() {
                seconds += self.field(60)? * unit;
            }
        }
        Some(sign * i128::from(seconds))
    }
}
