//! How people spell numbers, dates and missing values, turned into the spellings that [`text`] reads.

use std::borrow::Cow;

use crate::format::text;
use crate::format::types::LeafType;

const MISSING: [&str; 13] = ["", "na", "n/a", "n.a.", "#n/a", "<na>", "nat", "null", "none", r"\n", "-", "--", "?"];
/// As in POSIX.
const FIRST_YEAR: u32 = 1969;
const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

/// How a column spells what can be read in two ways.
#[derive(Clone, Copy)]
pub struct ValueFormat {
    pub mark: u8,
    pub day_first: bool,
    pub first_year: Option<u32>,
}

/// Whether text stands for NULL in a column that is not text.
pub fn is_missing(text: &str) -> bool {
    text.len() <= 4 && MISSING.iter().any(|word| word.eq_ignore_ascii_case(text))
}

/// Whether it is a number, a date, a time or a truth value.
pub fn is_typed(text: &str) -> bool {
    b".,".iter().any(|mark| number(text, *mark).is_some())
        || [true, false].iter().any(|day_first| moment(text, *day_first, None).is_some())
        || clock(text).is_some_and(|time| text::parse(&time, LeafType::Time).is_some())
        || ["true", "false"].iter().any(|word| word.eq_ignore_ascii_case(text))
}

/// A quick test that most text passes, and nothing that [`is_typed`], missing or a special float.
pub fn is_surely_text(text: &str) -> bool {
    match text.as_bytes() {
        // The longest of the words is "infinity".
        [first @ (b'a'..=b'z' | b'A'..=b'Z' | b'{' | b'[' | b'/'), ..] if text.len() > 8 => {
            let is_month = |month: &&str| month.as_bytes()[..3].eq_ignore_ascii_case(&text.as_bytes()[..3]);
            !b"jfmasond".contains(&first.to_ascii_lowercase()) || !MONTHS.iter().any(is_month)
        }
        [first, ..] if first.is_ascii_alphabetic() => {
            let is_word =
                ["true", "false", "nan", "inf", "infinity"].iter().any(|word| word.eq_ignore_ascii_case(text));
            // The shortest date with a month's name is like "May 1 24".
            text.len() < 8 && !is_word && !is_missing(text)
        }
        _ => false,
    }
}

/// In a column of anything but floats or text, it is one more way to spell NULL.
pub fn is_nan(text: &str) -> bool {
    text.eq_ignore_ascii_case("nan")
}

pub fn is_special_float(text: &str) -> bool {
    ["nan", "inf", "infinity"].iter().any(|word| word.eq_ignore_ascii_case(text.trim_start_matches(['+', '-'])))
}

#[derive(Debug, PartialEq)]
pub struct Number<'a> {
    /// With a point, and no other separator.
    pub plain: Cow<'a, str>,
    /// Digits before the decimal mark, and after it.
    pub whole: usize,
    pub fraction: Option<usize>,
    pub has_exponent: bool,
    /// Whether its thousands are set apart by points or spaces, as the parts of an address or a phone number are.
    pub is_loose: bool,
}

impl Number<'_> {
    /// Whether a number would not keep all of it: leading zeros, a phone number's plus, or the letter of `10E2`.
    pub fn is_code(&self) -> bool {
        let unsigned = self.plain.trim_start_matches(['-', '+']);
        let has_letter = || self.fraction.is_none() && unsigned.contains('E') && !unsigned.contains(['+', '-']);
        (self.whole > 1 && unsigned.starts_with('0'))
            || (self.plain.starts_with('+') && self.fraction.is_none() && self.whole > 6)
            || (self.has_exponent && (has_letter() || self.plain.parse().is_ok_and(f64::is_infinite)))
    }

    /// Whether a double gives back every digit. It does for any 15, and is itself spelled with up to 17.
    pub fn fits_double(&self) -> bool {
        let digits = |spelled: &str| {
            let digits: String =
                spelled.chars().take_while(|c| !matches!(c, 'e' | 'E')).filter(char::is_ascii_digit).collect();
            digits.trim_matches('0').to_owned()
        };
        self.whole + self.fraction.unwrap_or(0) <= 15
            || match digits(&self.plain) {
                own if own.len() > 17 => false,
                own => self
                    .plain
                    .parse::<f64>()
                    .is_ok_and(|float| digits(&format!("{float:.*e}", own.len().saturating_sub(1))) == own),
            }
    }
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

/// A number whose decimal mark is `mark`.
pub fn number(text: &str, mark: u8) -> Option<Number<'_>> {
    let respelled = || {
        // An accountant's negative. Without a mark it is as likely a footnote or part of a phone number.
        let negative = text.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')).or(text.strip_suffix('-'));
        let narrow =
            |c: char| if ('＋'..='９').contains(&c) { char::from_u32(u32::from(c) - 0xfee0).unwrap_or(c) } else { c };
        match negative {
            Some(unsigned) => unsigned.contains(['.', ',']).then(|| format!("-{unsigned}")),
            None => text.ends_with(|last| ('０'..='９').contains(&last)).then(|| text.chars().map(narrow).collect()),
        }
    };
    usual_number(text, mark).or_else(|| {
        let respelled = respelled()?;
        let Number { plain, whole, fraction, has_exponent, is_loose } = usual_number(&respelled, mark)?;
        Some(Number { plain: plain.into_owned().into(), whole, fraction, has_exponent, is_loose })
    })
}

fn usual_number(text: &str, mark: u8) -> Option<Number<'_>> {
    let unsigned = text.strip_prefix(['-', '+', '\u{2212}']).unwrap_or(text);
    if !unsigned.starts_with(|first: char| first.is_ascii_digit() || first == char::from(mark)) {
        return None;
    }
    let (mantissa, exponent) =
        unsigned.split_at(unsigned.bytes().position(|byte| byte | 32 == b'e').unwrap_or(unsigned.len()));
    let (grouped, fraction) =
        mantissa.split_once(char::from(mark)).map_or((mantissa, None), |(whole, fraction)| (whole, Some(fraction)));
    let has_exponent = !exponent.is_empty();
    if !fraction.is_none_or(is_digits)
        || mantissa.len() == usize::from(fraction.is_some())
        || (has_exponent && exponent[1..].parse::<i16>().is_err())
    {
        return None;
    }
    let separator = grouped.chars().find(|c| !c.is_ascii_digit());
    let whole: Cow<'_, str> = match separator {
        None => grouped.into(),
        Some(separator @ (',' | '.' | ' ' | '\u{a0}' | '\u{202f}' | '\'' | '\u{2019}')) => {
            let fits = |(index, group): (usize, &str)| {
                is_digits(group) && (group.len() == 3 || (index == 0 && matches!(group.len(), 1 | 2)))
            };
            (!grouped.starts_with('0') && grouped.split(separator).enumerate().all(fits))
                .then(|| grouped.replace(separator, ""))?
                .into()
        }
        Some(_) => return None,
    };
    let plain = match separator.is_none() && text.is_ascii() && (mark == b'.' || fraction.is_none()) {
        true => text.into(),
        false => {
            let sign = if text.starts_with(['-', '\u{2212}']) { "-" } else { &text[..text.len() - unsigned.len()] };
            format!("{sign}{whole}{}{}{exponent}", fraction.map_or("", |_| "."), fraction.unwrap_or_default()).into()
        }
    };
    Some(Number {
        plain,
        whole: whole.len(),
        fraction: fraction.map(str::len),
        has_exponent,
        is_loose: matches!(separator, Some('.' | ' ')),
    })
}

#[derive(Debug, PartialEq)]
pub struct Moment<'a> {
    /// In ISO 8601.
    pub plain: Cow<'a, str>,
    /// Its year, if nothing has told the century.
    pub guessed_year: Option<u32>,
    pub has_time: bool,
    pub has_zone: bool,
    pub has_nanoseconds: bool,
}

/// A date, perhaps with a time. `day_first` says how to read one like `01/02/2024`.
pub fn moment(spelled: &str, day_first: bool, first_year: Option<u32>) -> Option<Moment<'_>> {
    if !(6..=64).contains(&spelled.len()) {
        return None;
    }
    let (mut parts, mut rest, mut separator) = ([""; 3], spelled, "");
    for (index, part) in parts.iter_mut().enumerate() {
        let is_word = rest.starts_with(|c: char| c.is_ascii_alphabetic());
        let length = rest
            .bytes()
            .take_while(|byte| if is_word { byte.is_ascii_alphabetic() } else { byte.is_ascii_digit() })
            .count();
        (*part, rest) = rest.split_at(length);
        if index < 2 {
            (separator, rest) = rest.split_at(rest.bytes().take(2).take_while(|byte| b"-/., ".contains(byte)).count());
        }
        if length == 0 || separator.is_empty() {
            return None;
        }
    }
    let [first, second, third] = parts;
    let named = |word: &str| {
        let begins = |month: &&str| {
            word.len() >= 3 && month.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
        };
        MONTHS.iter().position(begins).map(|index| index as u32 + 1)
    };
    let small = |digits: &str| digits.parse::<u32>().ok().filter(|_| digits.len() <= 2);
    let (year, month, day) = match (named(first), named(second)) {
        (Some(month), _) => (third, month, second),
        (_, Some(month)) if first.len() == 4 => (first, month, third),
        (_, Some(month)) => (third, month, first),
        _ if !["-", "/", ".", ". "].contains(&separator) => return None,
        _ if first.len() == 4 => (first, small(second)?, third),
        // With a short year, anything but slashes is as likely a version or a code.
        _ if third.len() != 4 && separator != "/" => return None,
        _ if day_first => (third, small(second)?, first),
        _ => (third, small(first)?, second),
    };
    let (is_short, start) = (year.len() == 2, first_year.unwrap_or(FIRST_YEAR));
    let year = match (year.len(), year.parse::<u32>().ok()?) {
        (4, year) => year,
        (2, year) => start + (100 + year - start % 100) % 100,
        _ => return None,
    };
    let time = match rest {
        "" => None,
        _ => Some(clock(rest.strip_prefix(", ").or(rest.strip_prefix([' ', 'T']))?.trim_start())?),
    };
    let plain: Cow<'_, str> = match (&time, small(day)?) {
        (None | Some(Cow::Borrowed(_)), _)
            if first.len() == 4
                && separator == "-"
                && is_digits(second)
                && spelled.is_ascii()
                && !rest.starts_with([','])
                && !rest.contains("  ") =>
        {
            spelled.into()
        }
        (Some(time), day) => format!("{year:04}-{month}-{day} {time}").into(),
        (None, day) => format!("{year:04}-{month}-{day}").into(),
    };
    text::parse(&plain, LeafType::TimestampTz)?;
    let time = time.as_deref().unwrap_or_default();
    let fraction = time.split_once('.').map_or("", |(_, fraction)| fraction);
    Some(Moment {
        guessed_year: (is_short && first_year.is_none()).then_some(year),
        has_time: !time.is_empty(),
        has_zone: time.contains(['Z', 'U', '+', '-']),
        has_nanoseconds: fraction.bytes().take_while(u8::is_ascii_digit).skip(6).any(|digit| digit != b'0'),
        plain,
    })
}

/// A time of day on the 24-hour clock, with any zone still after it.
pub fn clock(spelled: &str) -> Option<Cow<'_, str>> {
    let (hour, rest) = spelled
        .split_once(':')
        .filter(|(hour, rest)| (1..=2).contains(&hour.len()) && is_digits(hour) && rest.len() >= 2)?;
    let (rest, half) = rest.split_at_checked(rest.len() - 2)?;
    match ["am", "pm"].iter().position(|known| known.eq_ignore_ascii_case(half)) {
        Some(half) => {
            let hour = hour.parse::<usize>().ok().filter(|hour| (1..=12).contains(hour))?;
            Some(format!("{}:{}", hour % 12 + 12 * half, rest.trim_end()).into())
        }
        None => Some(spelled.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_read_by_their_mark() {
        for (spelled, by_point, by_comma) in [
            ("12", Some("12"), Some("12")),
            ("-1.5e-3", Some("-1.5e-3"), None),
            ("\u{2212}2,25", None, Some("-2.25")),
            ("1,234", Some("1234"), Some("1.234")),
            ("0,234", None, Some("0.234")),
            ("1.234.567,5", None, Some("1234567.5")),
            ("1\u{a0}234,5", None, Some("1234.5")),
            ("(1,250.5)", Some("-1250.5"), None),
            ("2,5-", None, Some("-2.5")),
            ("－１２", Some("-12"), Some("-12")),
            ("(555)", None, None),
            ("1,23,4", None, None),
            (".", None, None),
            ("1e", None, None),
            ("12 kg", None, None),
        ] {
            let read = |mark| number(spelled, mark).map(|number| number.plain.into_owned());
            assert_eq!((read(b'.').as_deref(), read(b',').as_deref()), (by_point, by_comma), "{spelled}");
        }
    }

    #[test]
    fn dates_are_read_by_their_order() {
        for (spelled, day_first, month_first) in [
            ("2024-01-31T10:00:00Z", Some("2024-01-31T10:00:00Z"), Some("2024-01-31T10:00:00Z")),
            ("01/02/2024", Some("2024-2-1"), Some("2024-1-2")),
            ("1/31/24 12:05 AM", None, Some("2024-1-31 0:05")),
            ("01.02.2024 13:00", Some("2024-2-1 13:00"), Some("2024-1-2 13:00")),
            ("Sept 3, 1999", Some("1999-9-3"), Some("1999-9-3")),
            ("3-Jan-70", Some("1970-1-3"), Some("1970-1-3")),
            ("2023/02/29", None, None),
            ("1.2.10", None, None),
            ("12 34 2024", None, None),
        ] {
            let read = |order| moment(spelled, order, None).map(|moment| moment.plain.into_owned());
            assert_eq!((read(true).as_deref(), read(false).as_deref()), (day_first, month_first), "{spelled}");
        }
    }

    proptest::proptest! {
        #[test]
        fn what_is_surely_text_is_nothing_else(text in "(?i)(may|sept|na|n/a|inf|infinity|true|none|x|\\{|)[ /-]?[0-9]{0,2}[ /-]?[0-9]{0,4}") {
            let is_other = is_typed(&text) || is_missing(&text) || is_special_float(&text);
            proptest::prop_assert!(!(is_surely_text(&text) && is_other));
        }

        #[test]
        fn no_text_panics(text in "[-+0-9:./, eETZaApPmMé\u{2212}\u{a0}]{0,24}") {
            let plain = b".,".iter().filter_map(|mark| number(&text, *mark)).all(|number| number.plain.parse::<f64>().is_ok());
            proptest::prop_assert!(plain && (moment(&text, true, None).is_none() || is_typed(&text)));
        }
    }
}
