//! Moments from text, by the patterns of DuckDB's `strptime`. They are put into chrono's words.

use arrow::array::{ArrayRef, AsArray};
use chrono::format::{Item, Parsed, StrftimeItems, parse_and_remainder};
use chrono::{NaiveDate, NaiveTime, Timelike};

use super::calendar::Clock;
use super::kernel::{Family, Kernel, each_row, int};
use super::operand::Operand;
use crate::error::{Result, bail, error, sqlstate};
use crate::format::column::ColumnType;
use crate::format::types::LeafType;
use crate::format::zones::Zone;

/// Each takes the text, a list of patterns, and the zone of a text that names none.
pub const KERNELS: Family = &[
    ("strptime", Kernel::Batch(|given, to| moments(given, to, true))),
    ("try_strptime", Kernel::Batch(|given, to| moments(given, to, false))),
];

enum Piece {
    Chrono(Vec<Item<'static>>),
    /// Up to so many digits after the point.
    Fraction(usize),
    Zone,
}

fn pieces(pattern: &str) -> Result<Vec<Piece>> {
    let (mut pieces, mut rest) = (Vec::new(), pattern.chars());
    while let Some(next) = rest.next() {
        let field = (next == '%').then(|| rest.find(|field| *field != '-').unwrap_or(' '));
        let chrono = match field {
            None => next.to_string(),
            Some(digits @ ('g' | 'f' | 'n')) => {
                pieces.push(Piece::Fraction(if digits == 'g' {
                    3
                } else if digits == 'f' {
                    6
                } else {
                    9
                }));
                continue;
            }
            Some('Z') => {
                pieces.push(Piece::Zone);
                continue;
            }
            Some('z') => "%#z".to_owned(),
            Some('c') => "%F %T".to_owned(),
            Some('x') => "%F".to_owned(),
            Some('X') => "%T".to_owned(),
            Some(same) if "%aAbBhpYGymdjwuUWVHIMSFT".contains(same) => format!("%{same}"),
            Some(other) => bail!(Unsupported, "%{other} is not supported in the pattern {pattern:?} of strptime"),
        };
        pieces.push(Piece::Chrono(
            StrftimeItems::new(&chrono).parse_to_owned().map_err(|cause| error!(Internal, "{cause}"))?,
        ));
    }
    Ok(pieces)
}

/// What the text leaves out is that of 1 January 1900, at midnight. A weekday counts only with a week.
fn date(given: &Parsed) -> Option<NaiveDate> {
    let year =
        given.year().or(given.year_mod_100().map(|short| short + if short < 69 { 2000 } else { 1900 })).unwrap_or(1900);
    let weekday = given.weekday();
    let in_week = |week: u32, first: chrono::Weekday| {
        let start = NaiveDate::from_weekday_of_month_opt(year, 1, first, 1)?;
        start.checked_add_signed(chrono::TimeDelta::days(
            7 * (i64::from(week) - 1) + i64::from(weekday.unwrap_or(first).days_since(first)),
        ))
    };
    match (
        given.ordinal(),
        given.week_from_sun(),
        given.week_from_mon(),
        given.isoweek().or(given.isoyear().map(|_| 1)),
    ) {
        _ if given.month().or(given.day()).is_some() => {
            NaiveDate::from_ymd_opt(year, given.month().unwrap_or(1), given.day().unwrap_or(1))
        }
        (Some(day), ..) => NaiveDate::from_yo_opt(year, day),
        (_, Some(week), ..) => in_week(week, chrono::Weekday::Sun),
        (_, _, Some(week), _) => in_week(week, chrono::Weekday::Mon),
        (.., Some(week)) => {
            NaiveDate::from_isoywd_opt(given.isoyear().unwrap_or(1900), week, weekday.unwrap_or(chrono::Weekday::Mon))
        }
        _ => NaiveDate::from_ymd_opt(year, 1, 1),
    }
}

fn moment(text: &str, pieces: &[Piece], clock: Clock, mut zone: Zone) -> Option<i64> {
    let (mut rest, mut given, mut nanos) = (text.trim(), Parsed::new(), 0);
    for piece in pieces {
        let length = match piece {
            Piece::Chrono(items) => rest.len() - parse_and_remainder(&mut given, rest, items.iter()).ok()?.len(),
            Piece::Fraction(most) => {
                let length = rest.bytes().take(*most).take_while(u8::is_ascii_digit).count();
                nanos = rest[..length].parse::<i64>().ok()? * 10i64.pow(9 - length as u32);
                length
            }
            Piece::Zone => {
                let length =
                    rest.bytes().take_while(|byte| byte.is_ascii_alphanumeric() || b"/_+-:".contains(byte)).count();
                zone = Zone::named(&rest[..length])?;
                length
            }
        };
        rest = &rest[length..];
    }
    let hour = given.hour_div_12().unwrap_or(0) * 12 + given.hour_mod_12().unwrap_or(0);
    let time = NaiveTime::from_hms_opt(hour, given.minute().unwrap_or(0), given.second().unwrap_or(0))
        .filter(|_| rest.is_empty())?;
    let seconds = i64::from(time.num_seconds_from_midnight()) - i64::from(given.offset().unwrap_or(0));
    let ticks = clock.join(date(&given)?.to_epoch_days().into(), seconds * 1_000_000_000 + nanos)?;
    if given.offset().is_some() { Some(ticks) } else { clock.instant(zone, ticks) }
}

fn moments(given: &[Operand], to: &ColumnType, must_fit: bool) -> Result<ArrayRef> {
    let (Some(clock), [_, patterns, _]) = (to.leaf().and_then(Clock::of), given) else {
        bail!(Internal, "strptime has the wrong arguments")
    };
    let (is_zoned, mut known) = (to.leaf().is_some_and(LeafType::is_zoned), None::<(usize, Vec<_>, Zone)>);
    each_row(given, to, &mut |row| {
        let (text, place) = (row.text(0)?, patterns.index(row.row));
        known.take_if(|(known, ..)| *known != place);
        let (_, patterns, zone) = match &mut known {
            Some(known) => known,
            unknown => {
                let each = row.list(1)?.as_string_view().iter().flatten().map(pieces).collect::<Result<Vec<_>>>()?;
                unknown.insert((place, each, if is_zoned { Zone::parse(row.text(2)?)? } else { Zone::UTC }))
            }
        };
        match patterns.iter().find_map(|pieces| moment(text, pieces, clock, *zone)) {
            Some(ticks) => int(ticks),
            None if must_fit && !patterns.is_empty() => {
                Err(error!(Invalid, "'{text:.80}' does not fit the pattern {}", given[1].shown(row.row))
                    .coded(sqlstate::BAD_VALUE))
            }
            None => Ok(None),
        }
    })
}
