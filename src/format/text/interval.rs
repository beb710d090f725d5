//! Intervals as text: DuckDB's spelling, PostgreSQL's, and amounts with units.

use arrow::datatypes::IntervalMonthDayNano;

use super::{number, temporal};

const SECOND: i128 = 1_000_000;

/// Each unit's spellings, whether it counts months, days or microseconds, and how many.
const UNITS: [(&[&str], usize, i128); 10] = [
    (&["year", "yr", "y"], 0, 12),
    (&["quarter"], 0, 3),
    (&["month", "mon"], 0, 1),
    (&["week", "w"], 1, 7),
    (&["day", "d"], 1, 1),
    (&["hour", "hr", "h"], 2, 3600 * SECOND),
    (&["minute", "min", "m"], 2, 60 * SECOND),
    (&["second", "sec", "s"], 2, SECOND),
    (&["millisecond", "msec", "ms"], 2, 1000),
    (&["microsecond", "usec", "us"], 2, 1),
];

pub fn format(span: IntervalMonthDayNano) -> String {
    let amounts = [(span.months / 12, "year"), (span.months % 12, "month"), (span.days, "day")];
    let spell =
        |(count, unit): (i32, &str)| format!("{count} {unit}{}", if count.unsigned_abs() == 1 { "" } else { "s" });
    let mut parts: Vec<_> = amounts.into_iter().filter(|(count, _)| *count != 0).map(spell).collect();
    if span.nanoseconds != 0 || parts.is_empty() {
        let sign = if span.nanoseconds < 0 { "-" } else { "" };
        parts.push(format!("{sign}{}", temporal::format_time(span.nanoseconds.unsigned_abs().into(), 9)));
    }
    parts.join(" ")
}

/// `None` also for a fraction of a month or a day, whose length is not fixed.
pub fn parse(text: &str) -> Option<IntervalMonthDayNano> {
    let text = text.to_ascii_lowercase();
    let (mut words, mut totals) = (text.split_whitespace(), [0i128; 3]);
    words.clone().next()?;
    while let Some(word) = words.next() {
        let (part, millionths) = if word.contains(':') {
            (2, clock(word)?.checked_mul(SECOND)?)
        } else {
            let (amount, unit) = word.split_at(word.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(word.len()));
            let unit = if unit.is_empty() { words.next()? } else { unit };
            let find = |unit: &str| UNITS.iter().find(|(names, ..)| names.contains(&unit));
            let (_, part, size) = find(unit).or_else(|| find(unit.strip_suffix('s')?))?;
            (*part, number::parse_exact(amount, 6)?.checked_mul(*size)?)
        };
        totals[part] = totals[part].checked_add(millionths)?;
    }
    let whole = |millionths: i128| i32::try_from(millionths / SECOND).ok().filter(|_| millionths % SECOND == 0);
    let micros = i64::try_from(crate::format::value::rescale(totals[2], 6, 0)?.0).ok()?;
    Some(IntervalMonthDayNano::new(whole(totals[0])?, whole(totals[1])?, micros.checked_mul(1000)?))
}

/// The microseconds of `[-]H:MM[:SS.fraction]`, with any number of hours.
fn clock(word: &str) -> Option<i128> {
    let unsigned = word.strip_prefix(['-', '+']).unwrap_or(word);
    let mut fields = unsigned.splitn(3, ':');
    let (hours, minutes) = (fields.next()?.parse::<u64>().ok()?, fields.next()?.parse::<u8>().ok()?);
    let seconds = fields.next().map_or(Some(0), |seconds| number::parse_exact(seconds, 6))?;
    let micros = (i128::from(hours) * 60 + i128::from(minutes)) * 60 * SECOND;
    (minutes < 60 && (0..=60 * SECOND).contains(&seconds))
        .then(|| if word.starts_with('-') { -micros - seconds } else { micros + seconds })
}
