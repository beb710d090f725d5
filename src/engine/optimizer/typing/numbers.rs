//! The types of numbers: of literals, and of the results of arithmetic on decimals.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;

use crate::engine::functions::Arithmetic;
use crate::format::types::LeafType;
use crate::format::{arrays, text};

/// The most digits of a decimal.
const MOST: u32 = 38;
/// How many digits a quotient has, however small it is, if its type has room. It never has fewer places.
const SIGNIFICANT: u32 = 16;
/// A product keeps all its places if that leaves so many digits before the point, or all that it can need. A quotient
/// leaves as many, for the sums that it will be part of.
const ROOM: u32 = 14;
/// Otherwise it keeps at least so many.
const ROUNDED_PLACES: u32 = 18;

/// A number as SQL spells it: an integer, else a decimal with its own digits, and a double if it has an exponent or
/// too many digits.
pub fn number(digits: &str) -> Option<ScalarValue> {
    if let Ok(integer) = digits.parse::<i64>() {
        return Some(integer.into());
    }
    let unsigned = digits.strip_prefix(['-', '+']).unwrap_or(digits);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let decimal =
        LeafType::decimal((whole.trim_start_matches('0').len() + fraction.len()).max(1) as i64, fraction.len() as i64);
    let candidates = match (digits.contains(['e', 'E']), digits.contains('.')) {
        (true, _) => vec![],
        (false, true) => vec![decimal],
        (false, false) => vec![Some(LeafType::UInt64), decimal, Some(LeafType::Int128), Some(LeafType::UInt128)],
    };
    let (value, ty) = candidates
        .into_iter()
        .flatten()
        .chain([LeafType::Float64])
        .find_map(|ty| Some((text::parse(digits, ty)?, ty)))?;
    ScalarValue::try_from_array(&arrays::build(ty, std::iter::once(Ok(Some(value)))).ok()?, 0).ok()
}

/// The digits of an exact number, before and after its point.
#[derive(Clone, Copy)]
pub struct Digits {
    pub whole: u32,
    pub scale: u32,
}

impl Digits {
    pub fn of(ty: LeafType) -> Option<Self> {
        let whole = match ty {
            LeafType::Int64 => 20,
            _ if ty.is_wide() => MOST + 1,
            _ => ty.exact_range()?.1.ilog10() + 1 - ty.scale(),
        };
        Some(Self { whole, scale: ty.scale() })
    }

    pub fn decimal(self) -> LeafType {
        let scale = self.scale.min(MOST);
        LeafType::Decimal { precision: (self.whole + scale).clamp(1, MOST) as u8, scale: scale as u8 }
    }

    /// The type of an average of such numbers.
    pub fn average(self) -> LeafType {
        self.with_places((self.scale + SIGNIFICANT).min(MOST - ROOM)).decimal()
    }

    /// With as many of the wanted places as there is room for.
    fn with_places(self, wanted: u32) -> Self {
        Self { scale: wanted.min(MOST.saturating_sub(self.whole)).max(SIGNIFICANT).max(self.scale), ..self }
    }
}

/// An operand of arithmetic on decimals.
#[derive(Clone, Copy)]
pub struct Operand {
    declared: Digits,
    /// If it is a literal, its value is below ten to this power, and at least a tenth of that.
    magnitude: Option<i32>,
}

impl Operand {
    pub fn new(declared: Digits, value: Option<&ScalarValue>) -> Self {
        let size = value.and_then(|value| match value.cast_to(&DataType::Float64).ok()? {
            ScalarValue::Float64(size) => size.filter(|size| *size != 0.0),
            _ => None,
        });
        Self { declared, magnitude: size.map(|size| size.abs().log10().floor() as i32 + 1) }
    }

    fn whole(self) -> u32 {
        self.magnitude.map_or(self.declared.whole, |magnitude| magnitude.max(0).cast_unsigned())
    }
}

pub fn result(op: Arithmetic, left: Operand, right: Operand) -> LeafType {
    let (a, b) = (left.declared, right.declared);
    let scale = a.scale.max(b.scale);
    match op {
        Arithmetic::Add | Arithmetic::Subtract => Digits { whole: a.whole.max(b.whole) + 1, scale },
        Arithmetic::Remainder => Digits { whole: a.whole.min(b.whole), scale },
        Arithmetic::Multiply => {
            let (places, needed) = (a.scale + b.scale, left.whole() + right.whole());
            let is_exact = places + needed.min(ROOM) <= MOST;
            let rounded = MOST.saturating_sub(needed).max(ROUNDED_PLACES).min(places);
            Digits { whole: a.whole + b.whole + 1, scale: if is_exact { places } else { rounded } }
        }
        Arithmetic::Divide => {
            // The largest quotient has the least divisor, and the least one the largest.
            let least = right.magnitude.map_or(-b.scale.cast_signed(), |magnitude| magnitude - 1);
            let whole = (left.whole().cast_signed() - least).max(0).cast_unsigned() + 1;
            // A large literal is sure to make it small.
            let most = (MOST - ROOM).max(right.magnitude.map_or(0, |_| right.whole() + SIGNIFICANT));
            Digits { whole, scale: a.scale }.with_places((a.scale + right.whole() + SIGNIFICANT).min(most))
        }
    }
    .decimal()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_literal_has_the_narrowest_exact_type() {
        let types = ["7", "18446744073709551615", "-0.050", "1e3", &"9".repeat(38), &format!("0.{}", "3".repeat(39))];
        let types = types.map(|digits| number(digits).unwrap().data_type().to_string());
        assert_eq!(types, ["Int64", "UInt64", "Decimal128(3, 3)", "Float64", "Decimal128(38, 0)", "Float64"]);
        assert_eq!(number("seven"), None);
    }
}
