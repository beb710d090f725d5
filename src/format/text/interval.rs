//! Intervals as text: DuckDB's spelling, PostgreSQL's, and amounts with units.

use arrow::datatypes::IntervalMonthDayNano;

use super::{number, temporal};

const MILLION: i128 = 1_000_000;
const SECOND: i128 = MILLION;

#[derive(Clone, Copy)]
enum Counts {
    Years,
    Months,
    Days,
    Microseconds,
}

/// Each unit's spellings, what it counts, and how many.
const UNITS: [(&[&str], Counts, i128); 13] = [
    (&["millennium", "millennia"], Counts::Years, 1000),
    (&["century", "centuries"], Counts::Years, 100),
    (&["decade"], Counts::Years, 10),
    (&["year", "yr", "y"], Counts::Years, 1),
    (&["quarter"], Counts::Months, 3),
    (&["month", "mon"], Counts::Months, 1),
    (&["week", "w"], Counts::Days, 7),
    (&["day", "d"], Counts::Days, 1),
    (&["hour", "hr", "h"], Counts::Microseconds, 3600 * SECOND),
    (&["minute", "min", "m"], Counts::Microseconds, 60 * SECOND),
    (&["second", "sec", "s"], Counts::Microseconds, SECOND),
    (&["millisecond", "msec", "ms"], Counts::Microseconds, 1000),
    (&["microsecond", "usec", "us"], Counts::Microseconds, 1),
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

/// As in DuckDB, a fraction of a year becomes whole months, one of a month whole days, and one of a day its time.
pub fn parse(text: &str) -> Option<IntervalMonthDayNano> {
    let text = text.trim().to_ascii_lowercase().replace(", ", " ");
    let (text, sign) = text.strip_suffix(" ago").map_or((&*text, 1), |text| (text, -1));
    let (mut words, mut totals) = (text.trim_start_matches('@').split_whitespace(), [0i128; 3]);
    words.clone().next()?;
    while let Some(word) = words.next() {
        let (counts, millionths) = if word.contains(':') {
            (Counts::Microseconds, clock(word)?.checked_mul(MILLION)?)
        } else {
            let (amount, unit) = word.split_at(word.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(word.len()));
            let unit = if unit.is_empty() { words.next()? } else { unit };
            let find = |unit: &str| UNITS.iter().find(|(names, ..)| names.contains(&unit));
            let (_, counts, size) = find(unit).or_else(|| find(unit.strip_suffix('s')?))?;
            (*counts, number::parse_exact(amount, 6)?.checked_mul(*size)?)
        };
        let (whole, fraction) = (millionths / MILLION, millionths % MILLION);
        let parts = match counts {
            Counts::Years => [millionths.checked_mul(12)? / MILLION, 0, 0],
            Counts::Months => [whole, fraction * 30 / MILLION, 0],
            Counts::Days => [0, whole, fraction * 86_400 * SECOND],
            Counts::Microseconds => [0, 0, millionths],
        };
        for (total, part) in totals.iter_mut().zip(parts) {
            *total = total.checked_add(part.checked_mul(sign)?)?;
        }
    }
    let [months, days, time] = totals;
    let micros = i64::try_from(crate::format::value::rescale(time, 6, 0)?.0).ok()?;
    Some(IntervalMonthDayNano::new(months.try_into().ok()?, days.try_into().ok()?, micros.checked_mul(1000)?))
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
