//! Moments as text and back, by the patterns of DuckDB's `strftime` and of PostgreSQL's `to_char`.

use std::fmt::Write;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, StringBuilder};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use chrono::format::{Parsed, StrftimeItems};
use chrono::{Datelike, NaiveTime, Timelike};

use super::calendar::{Clock, DAY_NANOS, Day, of_ticks};
use super::operand::Operand;
use super::zones::Zones;
use crate::error::{Result, bail, error, sqlstate};
use crate::format::text::format_offset;
use crate::format::types::LeafType;
use crate::format::zones::Zone;

const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
const WEEKDAYS: [&str; 7] = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];

pub struct Moment {
    day: Day,
    days: i64,
    time: NaiveTime,
    /// For an instant, the zone that shows it and how many seconds that is east of UTC.
    zone: Option<(Zone, i32)>,
}

impl Moment {
    fn offset(&self) -> i32 {
        self.zone.map_or(0, |(_, offset)| offset)
    }

    fn iso_year(&self) -> i64 {
        self.day.year() + i64::from(self.day.date.iso_week().year() - self.day.date.year())
    }

    fn month_name(&self) -> &'static str {
        MONTHS[self.day.date.month0() as usize]
    }

    fn day_name(&self) -> &'static str {
        WEEKDAYS[self.day.date.weekday().num_days_from_sunday() as usize]
    }

    /// Weeks since the year's first that began on the day from which the weekday is counted.
    fn week(&self, weekday: u32) -> i64 {
        ((self.day.date.ordinal0() + 7 - weekday) / 7).into()
    }
}

/// Writes a moment by a pattern, or else gives the text of an infinite one.
type Writer = fn(Result<&Moment, i64>, &str, &mut String) -> Result<bool>;

pub fn format(value: &Operand, patterns: &Operand, zone: Option<&Operand>, write: Writer) -> Result<ArrayRef> {
    let (clock, zone) =
        (Clock::of_operand(value)?, Zones::of(zone)?.at(0).filter(|_| value.ty().is_ok_and(LeafType::is_zoned)));
    let (moments, mut texts, mut text) = (cast(&value.each()?, &DataType::Int64)?, StringBuilder::new(), String::new());
    for given in moments.as_primitive::<Int64Type>().iter().zip(&patterns.texts()?) {
        let (Some(ticks), Some(pattern)) = given else {
            texts.append_null();
            continue;
        };
        let (days, nanos) = clock.split(ticks);
        let zone = zone.map(|zone| (zone, zone.offset_at(days, nanos).unwrap_or(0)));
        let nanos = nanos + zone.map_or(0, |(_, offset)| i64::from(offset) * 1_000_000_000);
        let (days, nanos) = (days + nanos.div_euclid(DAY_NANOS), nanos.rem_euclid(DAY_NANOS));
        let time = NaiveTime::MIN + chrono::TimeDelta::nanoseconds(nanos);
        let moment = Moment { day: Day::new(days), days, time, zone };
        text.clear();
        let has_text = write(if clock.is_finite(ticks) { Ok(&moment) } else { Err(ticks) }, pattern, &mut text)?;
        texts.append_option(has_text.then_some(&text));
    }
    Ok(cast(&(Arc::new(texts.finish()) as ArrayRef), &DataType::Utf8View)?)
}

fn number(out: &mut String, value: impl Into<i64>, width: usize) {
    let _ = write!(out, "{:0width$}", value.into());
}

pub fn strftime(moment: Result<&Moment, i64>, pattern: &str, out: &mut String) -> Result<bool> {
    let moment = match moment {
        Ok(moment) => moment,
        Err(ticks) => {
            out.push_str(if ticks < 0 { "-infinity" } else { "infinity" });
            return Ok(true);
        }
    };
    let (date, time, year, mut rest) = (moment.day.date, moment.time, moment.day.year(), pattern.chars());
    while let Some(next) = rest.next() {
        if next != '%' {
            out.push(next);
            continue;
        }
        let is_padded = rest.as_str().strip_prefix('-').map(|after| rest = after.chars()).is_none();
        let width = |width: usize| if is_padded { width } else { 0 };
        match rest.next().unwrap_or(' ') {
            '%' => out.push('%'),
            'a' => out.push_str(&moment.day_name()[..3]),
            'A' => out.push_str(moment.day_name()),
            'b' | 'h' => out.push_str(&moment.month_name()[..3]),
            'B' => out.push_str(moment.month_name()),
            'p' => out.push_str(if time.hour12().0 { "PM" } else { "AM" }),
            'Y' => number(out, year, if year < 0 { 0 } else { 4 }),
            'G' => number(out, moment.iso_year(), 4),
            'y' => number(out, year.abs() % 100, width(2)),
            'm' => number(out, date.month(), width(2)),
            'd' => number(out, date.day(), width(2)),
            'j' => number(out, date.ordinal(), width(3)),
            'w' => number(out, date.weekday().num_days_from_sunday(), 0),
            'u' => number(out, date.weekday().number_from_monday(), 0),
            'U' => number(out, moment.week(date.weekday().num_days_from_sunday()), 2),
            'W' => number(out, moment.week(date.weekday().num_days_from_monday()), 2),
            'V' => number(out, date.iso_week().week(), 2),
            'H' => number(out, time.hour(), width(2)),
            'I' => number(out, time.hour12().1, width(2)),
            'M' => number(out, time.minute(), width(2)),
            'S' => number(out, time.second(), width(2)),
            'g' => number(out, time.nanosecond() / 1_000_000, 3),
            'f' => number(out, time.nanosecond() / 1000, 6),
            'n' => number(out, time.nanosecond(), 9),
            'z' => out.push_str(&format_offset(moment.offset())),
            'Z' => out.extend(moment.zone.map(|(zone, _)| zone.to_string())),
            'c' => drop(strftime(Ok(moment), "%Y-%m-%d %H:%M:%S", out)?),
            'x' | 'F' => drop(strftime(Ok(moment), "%Y-%m-%d", out)?),
            'X' | 'T' => drop(strftime(Ok(moment), "%H:%M:%S", out)?),
            other => bail!(Unsupported, "%{other} is not supported in the pattern {pattern:?} of strftime"),
        }
    }
    Ok(true)
}

/// A field of `to_char`.
enum Field {
    Number(i64, usize),
    /// It takes the case of its pattern, and is padded to a width.
    Name(&'static str, usize),
    Fixed(String),
    Unsupported,
}

/// The field at the start of a pattern, and how long its name is. A name comes before any that is a prefix of it.
fn field(moment: &Moment, pattern: &str) -> Option<(Field, usize)> {
    use Field::*;
    let (date, time) = (moment.day.date, moment.time);
    let year = if moment.day.year() > 0 { moment.day.year() } else { 1 - moment.day.year() };
    let digits = |count: u32| Number((time.nanosecond() / 10u32.pow(9 - count)).into(), count as usize);
    let names = "HH24 HH12 HH MI SSSSS SSSS SS MS US FF1 FF2 FF3 FF4 FF5 FF6 AM PM A.M. P.M. Y,YYY YYYY YYY YY Y IYYY IYY IY IDDD \
        ID IW I BC AD B.C. A.D. MONTH MON MM DAY DY DDD DD D WW W CC J Q RM TZH TZM TZ OF FX TM";
    let is_next = |name: &&str| {
        let given = pattern.get(..name.len()).unwrap_or_default();
        let is_capitalized = ["Month", "Mon", "Day", "Dy"].contains(&given);
        given.eq_ignore_ascii_case(name)
            && (given == *name || is_capitalized || !given.bytes().any(|byte| byte.is_ascii_uppercase()))
    };
    let name = names.split_whitespace().find(is_next)?;
    let field = match name {
        "HH24" => Number(time.hour().into(), 2),
        "HH12" | "HH" => Number(time.hour12().1.into(), 2),
        "MI" => Number(time.minute().into(), 2),
        "SSSSS" | "SSSS" => Number(time.num_seconds_from_midnight().into(), 0),
        "SS" => Number(time.second().into(), 2),
        "MS" => digits(3),
        "US" => digits(6),
        _ if let Some(count) = name.strip_prefix("FF") => digits(count.parse().ok()?),
        "AM" | "PM" => Name(if time.hour12().0 { "PM" } else { "AM" }, 0),
        "A.M." | "P.M." => Name(if time.hour12().0 { "P.M." } else { "A.M." }, 0),
        "BC" | "AD" => Name(if moment.day.year() > 0 { "AD" } else { "BC" }, 0),
        "B.C." | "A.D." => Name(if moment.day.year() > 0 { "A.D." } else { "B.C." }, 0),
        "YYYY" => Number(year, 4),
        "IYYY" => Number(moment.iso_year(), 4),
        "YYY" | "YY" | "Y" => Number(year % 10i64.pow(name.len() as u32), name.len()),
        "IYY" | "IY" | "I" => Number(moment.iso_year() % 10i64.pow(name.len() as u32), name.len()),
        "MONTH" => Name(moment.month_name(), 9),
        "MON" => Name(&moment.month_name()[..3], 0),
        "MM" => Number(date.month().into(), 2),
        "DAY" => Name(moment.day_name(), 9),
        "DY" => Name(&moment.day_name()[..3], 0),
        "DDD" => Number(date.ordinal().into(), 3),
        "IDDD" => Number((date.iso_week().week0() * 7 + date.weekday().number_from_monday()).into(), 3),
        "DD" => Number(date.day().into(), 2),
        "D" => Number(date.weekday().number_from_sunday().into(), 0),
        "ID" => Number(date.weekday().number_from_monday().into(), 0),
        "WW" => Number((date.ordinal0() / 7 + 1).into(), 2),
        "IW" => Number(date.iso_week().week().into(), 2),
        "W" => Number((date.day0() / 7 + 1).into(), 0),
        "CC" => Number((year - 1) / 100 + 1, 2),
        "J" => Number(moment.days + 2_440_588, 0),
        "Q" => Number((date.month0() / 3 + 1).into(), 0),
        "TZ" if moment.zone.is_none_or(|(zone, _)| zone == Zone::UTC) => Name(moment.zone.map_or("", |_| "UTC"), 0),
        "OF" => Fixed(format_offset(moment.offset() / 60 * 60)),
        "TZH" => Fixed(format_offset(moment.offset())[..3].to_owned()),
        "TZM" => Fixed(format!("{:02}", moment.offset().abs() / 60 % 60)),
        "FX" => Fixed(String::new()),
        _ => Unsupported,
    };
    Some((field, name.len()))
}

pub fn to_char(moment: Result<&Moment, i64>, pattern: &str, out: &mut String) -> Result<bool> {
    let (Ok(moment), mut rest) = (moment, pattern) else { return Ok(false) };
    if pattern.contains('%') {
        return strftime(Ok(moment), pattern, out);
    }
    while let Some(next) = rest.chars().next() {
        if let Some(quoted) = rest.strip_prefix('"') {
            let (text, after) = quoted.split_once('"').unwrap_or((quoted, ""));
            out.push_str(text);
            rest = after;
            continue;
        }
        let is_padded = rest.strip_prefix("FM").or_else(|| rest.strip_prefix("fm")).map(|after| rest = after).is_none();
        let Some((found, length)) = field(moment, rest) else {
            out.extend(is_padded.then_some(next));
            rest = &rest[if is_padded { next.len_utf8() } else { 0 }..];
            continue;
        };
        let given;
        (given, rest) = rest.split_at(length);
        match found {
            Field::Number(value, width) => {
                let is_fraction = ["MS", "US", "FF"].iter().any(|name| given.to_ascii_uppercase().starts_with(name));
                number(out, value, if is_padded || is_fraction { width } else { 0 });
                if let Some(suffix @ ("TH" | "th")) = rest.get(..2) {
                    let ending = ["th", "st", "nd", "rd"]
                        .get((value % 10) as usize)
                        .filter(|_| value % 100 / 10 != 1)
                        .unwrap_or(&"th");
                    out.push_str(&if suffix == "TH" { ending.to_ascii_uppercase() } else { (*ending).to_owned() });
                    rest = &rest[2..];
                }
            }
            Field::Name(name, width) => {
                let name = match [given.to_ascii_uppercase(), given.to_ascii_lowercase()].map(|cased| cased == given) {
                    [true, _] => name.to_ascii_uppercase(),
                    [_, true] => name.to_ascii_lowercase(),
                    _ => name.to_owned(),
                };
                let _ = write!(out, "{name:0$}", if is_padded { width } else { 0 });
            }
            Field::Fixed(text) => out.push_str(&text),
            Field::Unsupported => bail!(Unsupported, "{given} is not supported in the pattern {pattern:?} of to_char"),
        }
    }
    Ok(!pattern.is_empty())
}

/// The patterns are chrono's, as in DataFusion. A time that names no offset is in the zone.
pub fn parse(zone: &Operand, texts: &Operand, patterns: &[Operand], ty: LeafType) -> Result<ArrayRef> {
    let clock = Clock::of(ty).ok_or_else(|| error!(Internal, "{ty} is no type of moments"))?;
    let patterns = patterns.iter().map(Operand::texts).collect::<Result<Vec<_>>>()?;
    let zone = Zones::of(Some(zone))?.at(0).unwrap_or(Zone::UTC);
    let by = |text: &str, pattern: &str| {
        let mut parsed = Parsed::new();
        chrono::format::parse(&mut parsed, text, StrftimeItems::new(pattern)).ok()?;
        let offset = parsed.offset().unwrap_or(0);
        let midnight = || {
            parsed
                .to_naive_date()
                .ok()
                .filter(|_| parsed.hour_mod_12().is_none())
                .map(|date| date.and_time(NaiveTime::MIN))
        };
        let local = parsed.to_naive_datetime_with_offset(offset).ok().or_else(midnight)?;
        let seconds = i64::from(local.num_seconds_from_midnight()) - i64::from(offset);
        let ticks =
            clock.join(local.date().to_epoch_days().into(), seconds * 1_000_000_000 + i64::from(local.nanosecond()))?;
        if parsed.offset().is_some() || parsed.timestamp().is_some() { Some(ticks) } else { clock.instant(zone, ticks) }
    };
    let parse = |row: usize, text: &str| {
        let mut given = patterns.iter().filter(|patterns| patterns.is_valid(row)).map(|patterns| patterns.value(row));
        let misfit = || {
            error!(Invalid, "'{text:.80}' fits no given pattern; those are written as in '%Y-%m-%d'")
                .coded(sqlstate::BAD_VALUE)
        };
        given.find_map(|pattern| by(text, pattern)).ok_or_else(misfit)
    };
    let texts = texts.texts()?;
    let moments = texts.iter().enumerate().map(|(row, text)| text.map(|text| parse(row, text)).transpose());
    of_ticks(&moments.collect::<Result<Int64Array>>()?, ty)
}
