//! `printf` and `format`. Their patterns differ in spelling, and say the same things about a value.

use arrow::array::ArrayRef;

use super::kernel::{Family, Kernel, each_row, text};
use super::operand::Operand;
use crate::error::{Result, bail, error};
use crate::format::column::ColumnType;
use crate::format::types::LeafType;
use crate::format::value::Value;

pub const KERNELS: Family = &[
    ("printf", Kernel::Batch(|given, to| formatted(given, to, ['%', '%'], Spec::of_printf))),
    ("format", Kernel::Batch(|given, to| formatted(given, to, ['{', '}'], Spec::of_format))),
];

/// The greatest width or precision.
const MOST_WIDTH: usize = 10_000;

#[derive(Default)]
struct Spec {
    argument: Option<usize>,
    fill: Option<char>,
    align: Option<char>,
    /// For a number that is not negative.
    sign: Option<char>,
    shows_base: bool,
    pads_with_zeros: bool,
    separator: Option<char>,
    width: usize,
    precision: Option<usize>,
    kind: Option<char>,
}

fn take(rest: &mut &str, any_of: &str) -> Option<char> {
    let next = rest.chars().next().filter(|next| any_of.contains(*next))?;
    *rest = &rest[next.len_utf8()..];
    Some(next)
}

fn take_number(rest: &mut &str) -> Option<usize> {
    let digits;
    (digits, *rest) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
    (!digits.is_empty()).then(|| digits.parse().unwrap_or(usize::MAX))
}

impl Spec {
    /// Reads what follows a `%`.
    fn of_printf(rest: &mut &str) -> Option<Self> {
        let (mut spec, mut ahead) = (Self { align: Some('>'), ..Self::default() }, *rest);
        if let (Some(position), Some(_)) = (take_number(&mut ahead), take(&mut ahead, "$")) {
            (spec.argument, *rest) = (Some(position.checked_sub(1)?), ahead);
        }
        while let Some(flag) = take(rest, "-+ #0,_'") {
            match flag {
                '-' => spec.align = Some('<'),
                '+' | ' ' => spec.sign = spec.sign.max(Some(flag)),
                '#' => spec.shows_base = true,
                '0' => spec.pads_with_zeros = true,
                _ => spec.separator = Some(flag),
            }
        }
        spec.pads_with_zeros &= spec.align != Some('<');
        spec.sizes(rest);
        while take(rest, "hlLjzt").is_some() {}
        Some(Self { kind: Some(take(rest, "diuxXobfFeEgGsc")?), ..spec })
    }

    /// Reads what follows a `{`.
    fn of_format(rest: &mut &str) -> Option<Self> {
        let mut spec = Self { argument: take_number(rest), ..Self::default() };
        if take(rest, ":").is_some() {
            let mut ahead = rest.chars();
            if let (Some(fill), Some('<' | '>' | '^')) = (ahead.next(), ahead.next()) {
                (spec.fill, *rest) = (Some(fill), &rest[fill.len_utf8()..]);
            }
            (spec.align, spec.sign) = (take(rest, "<>^"), take(rest, "+ -").filter(|sign| *sign != '-'));
            (spec.separator, spec.shows_base) = (take(rest, ",_'"), take(rest, "#").is_some());
            spec.pads_with_zeros = take(rest, "0").is_some();
            spec.sizes(rest);
            spec.kind = take(rest, "dxXobfFeEgGsc");
        }
        take(rest, "}").map(|_| spec)
    }

    fn sizes(&mut self, rest: &mut &str) {
        self.width = take_number(rest).unwrap_or(0);
        self.separator = self.separator.or_else(|| take(rest, ",_"));
        self.precision = take(rest, ".").map(|_| take_number(rest).unwrap_or(0));
    }

    /// The prefix of a number, and its digits.
    fn number(&self, value: &Value<'_>) -> Option<(&'static str, String)> {
        let prefix = |prefix| if self.shows_base { prefix } else { "" };
        Some(match (value, self.kind) {
            (Value::Int(int), None | Some('d' | 'i' | 'u')) => {
                ("", format!("{:01$}", int.unsigned_abs(), self.precision.unwrap_or(0)))
            }
            (Value::Wide(int), None | Some('d' | 'i' | 'u')) => ("", int.wrapping_abs().to_string()),
            (Value::Int(int), Some('x' | 'X')) => (prefix("0x"), format!("{:x}", int.unsigned_abs())),
            (Value::Int(int), Some('o')) => (prefix("0"), format!("{:o}", int.unsigned_abs())),
            (Value::Int(int), Some('b')) => (prefix("0b"), format!("{:b}", int.unsigned_abs())),
            (Value::Float(float), kind) => {
                match (kind.map(|kind| kind.to_ascii_lowercase()), self.precision.unwrap_or(6)) {
                    (None | Some('f' | 'e' | 'g'), _) if !float.is_finite() => {
                        ("", if float.is_nan() { "nan" } else { "inf" }.to_owned())
                    }
                    (Some('f'), places) => ("", format!("{:.places$}", float.abs())),
                    (Some('e'), places) => ("", scientific(float.abs(), places).0),
                    (None, _) if self.precision.is_none() => {
                        ("", crate::format::text::format(&Value::Float(float.abs()), LeafType::Float64))
                    }
                    (None | Some('g'), digits) => ("", general(float.abs(), digits.max(1))),
                    _ => return None,
                }
            }
            _ => return None,
        })
    }

    fn write(&self, value: &Value<'_>, ty: LeafType, out: &mut String) -> Option<()> {
        let (start, body, usual_align) = match (value, self.kind) {
            (Value::Text(_), None | Some('s')) | (Value::Int(_), None | Some('s')) if !ty.is_number() => {
                let whole = crate::format::text::format(value, ty);
                (String::new(), whole.chars().take(self.precision.unwrap_or(usize::MAX)).collect(), '<')
            }
            (Value::Int(code), Some('c')) => {
                (String::new(), char::from_u32((*code).try_into().ok()?)?.to_string(), '<')
            }
            _ => {
                let is_negative = match value {
                    Value::Int(int) => *int < 0,
                    Value::Wide(int) => int.is_negative(),
                    other => matches!(other, Value::Float(float) if float.is_sign_negative()),
                };
                let (prefix, digits) = self.number(value)?;
                let start = String::from_iter(is_negative.then_some('-').or(self.sign)) + prefix;
                let cased = |text: String| {
                    if self.kind.is_some_and(|kind| kind.is_ascii_uppercase()) {
                        text.to_ascii_uppercase()
                    } else {
                        text
                    }
                };
                (
                    cased(start),
                    cased(self.separator.iter().fold(digits, |digits, separator| grouped(&digits, *separator))),
                    '>',
                )
            }
        };
        let room = self.width.saturating_sub(start.len() + body.chars().count());
        let (before, zeros) = match self.align.unwrap_or(usual_align) {
            _ if self.pads_with_zeros && usual_align == '>' => (0, room),
            '>' => (room, 0),
            '^' => (room / 2, 0),
            _ => (0, 0),
        };
        let fill = |count| std::iter::repeat_n(self.fill.unwrap_or(' '), count);
        out.extend(
            fill(before)
                .chain(start.chars())
                .chain(std::iter::repeat_n('0', zeros))
                .chain(body.chars())
                .chain(fill(room - before - zeros)),
        );
        Some(())
    }
}

/// As C's `%e`, and the exponent.
fn scientific(float: f64, places: usize) -> (String, i32) {
    let text = format!("{float:.places$e}");
    let (digits, exponent) =
        text.split_once('e').map_or((&*text, 0), |(digits, exponent)| (digits, exponent.parse().unwrap_or(0)));
    (format!("{digits}e{exponent:+03}"), exponent)
}

/// As C's `%g`.
fn general(float: f64, digits: usize) -> String {
    let trimmed = |text: &str| {
        if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text }.to_owned()
    };
    match scientific(float, digits - 1) {
        (_, exponent) if (-4..digits as i32).contains(&exponent) => {
            trimmed(&format!("{float:.0$}", (digits as i32 - 1 - exponent) as usize))
        }
        (text, _) => {
            text.split_once('e').map(|(digits, exponent)| format!("{}e{exponent}", trimmed(digits))).unwrap_or_default()
        }
    }
}

fn grouped(digits: &str, separator: char) -> String {
    let whole = digits.bytes().take_while(u8::is_ascii_digit).count();
    let each = digits.char_indices();
    each.flat_map(|(at, digit)| {
        (at > 0 && at < whole && (whole - at) % 3 == 0).then_some(separator).into_iter().chain([digit])
    })
    .collect()
}

/// Each of the `marks` is doubled to stand for itself, and the first begins a value's place.
fn formatted(
    given: &[Operand],
    to: &ColumnType,
    marks: [char; 2],
    read: fn(&mut &str) -> Option<Spec>,
) -> Result<ArrayRef> {
    let types = given.iter().map(Operand::ty).collect::<Result<Vec<_>>>()?;
    each_row(given, to, &mut |row| {
        let (pattern, mut out, mut next) = (row.text(0)?, String::new(), 0);
        let mut rest = pattern;
        while let Some(at) = rest.find(marks) {
            let (place, mark) = (&rest[at..], char::from(rest.as_bytes()[at]));
            out.push_str(&rest[..at]);
            rest = &place[1..];
            if let Some(after) = rest.strip_prefix(mark) {
                out.push(mark);
                rest = after;
                continue;
            }
            let Some(spec) = (mark == marks[0]).then(|| read(&mut rest)).flatten() else {
                bail!(Invalid, "the pattern '{pattern:.80}' is malformed at '{place:.12}'");
            };
            if spec.width.max(spec.precision.unwrap_or(0)) > MOST_WIDTH {
                bail!(Invalid, "a width or a precision in the pattern '{pattern:.80}' is more than {MOST_WIDTH}");
            }
            next = spec.argument.unwrap_or(next).saturating_add(1);
            let ty = *types.get(next).ok_or_else(|| {
                error!(Invalid, "the pattern '{pattern:.80}' needs more than {} values", types.len() - 1)
            })?;
            let misfit = || {
                error!(
                    Invalid,
                    "'{}' in a pattern does not suit a value of type {ty}",
                    &place[..place.len() - rest.len()]
                )
            };
            spec.write(&row.value(next, &ty.into())?, ty, &mut out).ok_or_else(misfit)?;
        }
        text(out + rest)
    })
}
