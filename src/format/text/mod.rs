//! The text form of values, as statistics, defaults and inlined rows hold them.
//!
//! Writing gives DuckDB's own spelling. Reading also takes the variants that people type, such as
//! ISO 8601 instants and numbers with an exponent, so SQL literals share this parser.

mod interval;
pub mod nested;
mod number;
mod temporal;

use std::fmt::Write;

pub use temporal::{calendar, format_offset};

use self::temporal::Offsets;
use super::types::LeafType;
use super::value::{Value, in_range, in_wide_range};
use super::zones::Zone;

/// The text of `value`, which has the type `ty`.
pub fn format(value: &Value<'_>, ty: LeafType) -> String {
    match (value, ty) {
        (Value::Int(int), LeafType::Boolean) => (*int != 0).to_string(),
        (Value::Int(int), _) if ty.is_number() => number::format_exact(*int, ty.scale()),
        (Value::Int(int), _) => temporal::format(*int, ty),
        (Value::Float(float), _) => number::format_float(*float, ty),
        (Value::Text(text), _) => text.to_string(),
        (Value::Wide(int), _) => int.to_string(),
        (Value::Interval(span), _) => interval::format(*span),
        (Value::Items(_), _) => ty.to_string(),
        (Value::Bytes(bytes), LeafType::Uuid) => {
            uuid::Uuid::from_slice(bytes).map_or_else(|_| escape(bytes), |uuid| uuid.to_string())
        }
        (Value::Bytes(bytes), _) => escape(bytes),
    }
}

/// As [`format`], with an instant as the clocks of a zone show it.
pub fn format_in(value: &Value<'_>, ty: LeafType, zone: Option<Zone>) -> String {
    let local = match (value, zone) {
        (Value::Int(int), Some(zone)) if ty.is_instant() => temporal::format_in(*int, ty, zone),
        _ => None,
    };
    local.unwrap_or_else(|| format(value, ty))
}

/// As [`parse`], for an instant whose text may leave its zone out.
pub fn parse_instant(text: &str, ty: LeafType, zone: Zone) -> Option<Value<'static>> {
    temporal::parse(text.trim(), ty, Offsets::Or(zone)).filter(|int| in_range(*int, ty)).map(Value::Int)
}

/// A date, a time or a timestamp as the clocks of the text's own zone show it.
pub fn parse_local(text: &str, ty: LeafType) -> Option<Value<'static>> {
    temporal::parse(text.trim(), ty, Offsets::Ignored).filter(|int| in_range(*int, ty)).map(Value::Int)
}

/// The value that `text` spells, with surplus digits rounded. `None` if it is not one of type `ty`.
pub fn parse(text: &str, ty: LeafType) -> Option<Value<'_>> {
    let trimmed = text.trim();
    let int = match ty {
        LeafType::Varchar | LeafType::Json => return Some(Value::Text(text.into())),
        LeafType::Variant => return None,
        LeafType::Interval => return interval::parse(trimmed).map(Value::Interval),
        LeafType::Int128 | LeafType::UInt128 => {
            return number::parse_wide(trimmed).filter(|int| in_wide_range(*int, ty)).map(Value::Wide);
        }
        LeafType::Blob | LeafType::Geometry => return Some(Value::Bytes(unescape(text)?.into())),
        LeafType::Uuid => return Some(Value::Bytes(uuid::Uuid::try_parse(trimmed).ok()?.as_bytes().to_vec().into())),
        LeafType::Float32 | LeafType::Float64 => return number::parse_float(trimmed, ty).map(Value::Float),
        LeafType::Boolean => match trimmed.to_ascii_lowercase().as_str() {
            "true" | "t" | "yes" | "y" | "1" => 1,
            "false" | "f" | "no" | "n" | "0" => 0,
            _ => return None,
        },
        _ if ty.is_number() => number::parse_exact(trimmed, ty.scale())?,
        _ => temporal::parse(trimmed, ty, Offsets::Applied)?,
    };
    in_range(int, ty).then_some(Value::Int(int))
}

/// The same by SQL's cast. To that a bare number is an interval of seconds, and an offset means nothing in a type
/// without a zone, except in DuckDB's `TIMESTAMP_NS`.
pub fn cast(text: &str, ty: LeafType) -> Option<Value<'_>> {
    match ty {
        LeafType::Interval => {
            interval::parse(text).or_else(|| interval::parse(&format!("{text} seconds"))).map(Value::Interval)
        }
        LeafType::Boolean
            if let Some(flag) = ["off", "on"].iter().position(|word| text.trim().eq_ignore_ascii_case(word)) =>
        {
            Some(Value::Int(flag as i128))
        }
        _ if ty.is_time() || (ty.is_timestamp() && ty.scale() < 9) => parse_local(text, ty),
        _ => parse(text, ty),
    }
}

fn escape(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for &byte in bytes {
        if (b' '..=b'~').contains(&byte) && !b"\\'\"".contains(&byte) {
            text.push(byte.into());
        } else {
            let _ = write!(text, "\\x{byte:02X}");
        }
    }
    text
}

fn unescape(text: &str) -> Option<Vec<u8>> {
    let mut parts = text.split('\\');
    let mut bytes = parts.next()?.as_bytes().to_vec();
    for part in parts {
        let (hex, rest) = part.strip_prefix('x')?.split_at_checked(2)?;
        bytes.extend(from_hex(hex)?);
        bytes.extend(rest.as_bytes());
    }
    Some(bytes)
}

/// The digits after the point that a number or a time needs, going by its text.
pub fn digits_after_point(text: &str) -> i64 {
    let exponent =
        text.trim().rsplit_once(['e', 'E']).and_then(|(rest, power)| Some((rest, power.parse::<i32>().ok()?)));
    let (rest, exponent) = exponent.unwrap_or((text, 0));
    let (whole, fraction) = rest.split_once('.').unwrap_or((rest, ""));
    let fraction = fraction.split(|c: char| !c.is_ascii_digit() && c != '_').next().unwrap_or_default();
    let needed = match fraction.replace('_', "").trim_end_matches('0').len() as i64 {
        0 if !whole.contains(|c| ('1'..='9').contains(&c)) => return 0,
        0 => whole.trim_end_matches('0').len() as i64 - whole.len() as i64,
        digits => digits,
    };
    (needed - i64::from(exponent)).max(0)
}

pub fn to_hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        let _ = write!(text, "{byte:02X}");
        text
    })
}

pub fn from_hex(text: &str) -> Option<Vec<u8>> {
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    text.as_bytes().chunks(2).map(|pair| Some((digit(pair.first()?)? * 16 + digit(pair.get(1)?)?) as u8)).collect()
}

/// A time or a timestamp as ISO 8601 spells it, unless it is before the year 1.
pub fn format_iso(value: &Value<'_>, ty: LeafType) -> String {
    let text = format(value, ty);
    if text.contains("BC") { text } else { text.replacen(' ', "T", 1).replace("+00", "Z") }
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::TimeUnit;
    use proptest::prelude::*;

    use super::LeafType::*;
    use super::*;
    use crate::format::types::tests::all;

    const MICROS: LeafType = Timestamp(TimeUnit::Microsecond);
    const MONEY: LeafType = Decimal { precision: 5, scale: 2 };

    fn respell(text: &str, ty: LeafType) -> Option<String> {
        parse(text, ty).map(|value| format(&value, ty))
    }

    #[test]
    fn the_formats_spellings_are_kept() {
        for (ty, texts) in [
            (Date, &["2024-02-29", "12345-01-01", "0044-03-15 (BC)", "infinity", "-infinity"][..]),
            (Time, &["01:02:03.5", "24:00:00", "00:00:00.000001"]),
            (MICROS, &["2024-01-02 03:04:05.12", "0044-03-15 (BC) 01:00:00", "1969-12-31 23:59:59.999999"]),
            (Timestamp(TimeUnit::Nanosecond), &["2024-01-02 03:04:05.123456789", "-infinity"]),
            (TimestampTz, &["2024-01-02 03:04:05+00", "infinity"]),
            (Float64, &["100.0", "0.1", "-0.0", "inf", "-inf", "nan"]),
            (Float32, &["0.1"]),
            (MONEY, &["12.00", "-0.01"]),
            (UInt64, &["18446744073709551615"]),
            (Blob, &["a\\x00\\xFF\\x5C"]),
            (Int128, &["-170141183460469231731687303715884105728"]),
            (UInt128, &["340282366920938463463374607431768211455"]),
            (TimeTz, &["01:02:03.25+00"]),
            (Interval, &["1 year 2 months 3 days 04:05:06.789123", "-1 month -2 days -100:00:00", "1 day", "00:00:00"]),
        ] {
            for text in texts {
                assert_eq!(respell(text, ty).as_deref(), Some(*text));
            }
        }
    }

    #[test]
    fn other_spellings_are_read() {
        for (text, ty, expected) in [
            ("2024-01-02T03:04:05Z", TimestampTz, "2024-01-02 03:04:05+00"),
            ("2024-01-02 03:04:05+05:30", TimestampTz, "2024-01-01 21:34:05+00"),
            ("2024-01-02 03:04:05 -0800", TimestampTz, "2024-01-02 11:04:05+00"),
            ("2024-01-02", MICROS, "2024-01-02 00:00:00"),
            ("2024-1-2 3:04", MICROS, "2024-01-02 03:04:00"),
            ("2024-01-02 23:00:00", Date, "2024-01-02"),
            ("-.250", MONEY, "-0.25"),
            ("1.255", MONEY, "1.26"),
            ("1.5e2", Int32, "150"),
            ("1e-7", Float64, "1e-07"),
            ("1.5e300", Float64, "1.5e+300"),
            ("T", Boolean, "true"),
            ("01:02:03+05:30", TimeTz, "19:32:03+00"),
            ("-1 years -2 mons +3 days -04:05:06", Interval, "-1 year -2 months 3 days -04:05:06"),
            ("14 months 0 days 1500000 microseconds", Interval, "1 year 2 months 00:00:01.5"),
            ("1.5 hours 2 weeks", Interval, "14 days 01:30:00"),
            ("1.5 weeks", Interval, "10 days 12:00:00"),
            ("@ 1.5 years, 1.5 months ago", Interval, "-1 year -7 months -15 days"),
            ("2 centuries 1 decade", Interval, "210 years"),
            ("12:30 am", Time, "00:30:00"),
            ("2150-07-01 12:00 PM America/New_York", TimestampTz, "2150-07-01 16:00:00+00"),
            ("2026-11-01 01:30:00 america/new_york", TimestampTz, "2026-11-01 06:30:00+00"),
        ] {
            assert_eq!(respell(text, ty).as_deref(), Some(expected), "{text}");
        }
    }

    #[test]
    fn nonsense_is_refused() {
        for (text, ty) in [
            ("2023-02-29", Date),
            ("0000-01-01 (BC)", Date),
            ("24:00:01", Time),
            ("2024-01-01 00:60:00", MICROS),
            ("2300-01-01", Timestamp(TimeUnit::Nanosecond)),
            ("300000-01-01", Timestamp(TimeUnit::Second)),
            ("128", Int8),
            ("-1", UInt8),
            ("999.995", MONEY),
            (".", MONEY),
            ("1e39", Float32),
            ("\\x0", Blob),
            ("170141183460469231731687303715884105728", Int128),
            ("-1", UInt128),
            ("1 fortnight", Interval),
            ("10", Interval),
            ("3000000 hours", Interval),
        ] {
            assert_eq!(parse(text, ty), None, "{text}");
        }
    }

    proptest! {
        #[test]
        fn whole_values_round_trip(int in any::<i128>(), shift in 0..127u32) {
            let int = int >> shift;
            for ty in all().into_iter().filter(|ty| in_range(int, *ty)) {
                let text = format(&Value::Int(int), ty);
                prop_assert_eq!(parse(&text, ty), Some(Value::Int(int)), "{} as {}", text, ty);
            }
        }

        #[test]
        fn whatever_parses_has_a_stable_spelling(text in "[-+0-9:. eTZ\\\\xé]{0,45}") {
            for ty in all() {
                if let Some(spelled) = respell(&text, ty) {
                    prop_assert_eq!(respell(&spelled, ty), Some(spelled));
                }
            }
        }
    }
}
