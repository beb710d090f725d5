//! Integers, decimals and floats as text.

use arrow::datatypes::i256;

use crate::format::types::LeafType;

pub fn format_exact(int: i128, scale: u32) -> String {
    if scale == 0 {
        return int.to_string();
    }
    let (size, unit) = (int.unsigned_abs(), 10u128.pow(scale));
    let sign = if int < 0 { "-" } else { "" };
    format!("{sign}{}.{:0width$}", size / unit, size % unit, width = scale as usize)
}

/// The number times ten to the `scale`, rounded half away from zero. No digit passes through a float.
pub fn parse_exact(text: &str, scale: u32) -> Option<i128> {
    let size = i128::try_from(magnitude(text, scale)?).ok()?;
    Some(if text.starts_with('-') { -size } else { size })
}

pub fn parse_wide(text: &str) -> Option<i256> {
    let size = i256::from_parts(magnitude(text, 0)?, 0);
    Some(if text.starts_with('-') { -size } else { size })
}

fn magnitude(text: &str, scale: u32) -> Option<u128> {
    let (mantissa, exponent) = match text.split_once(['e', 'E']) {
        Some((mantissa, exponent)) => (mantissa, exponent.parse::<i16>().ok()?),
        None => (text, 0),
    };
    let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let mut digits = whole.bytes().chain(fraction.bytes());
    if whole.len() + fraction.len() == 0 || !digits.clone().all(|digit| digit.is_ascii_digit()) {
        return None;
    }
    let Ok(kept) = usize::try_from(whole.len() as i64 + i64::from(exponent) + i64::from(scale)) else {
        return Some(0);
    };
    let mut int = 0u128;
    for _ in 0..kept {
        int = int.checked_mul(10)?.checked_add((digits.next().unwrap_or(b'0') - b'0').into())?;
    }
    int.checked_add(digits.next().is_some_and(|digit| digit >= b'5').into())
}

pub fn format_float(float: f64, ty: LeafType) -> String {
    let text = match ty {
        _ if float.is_nan() => "nan".to_owned(),
        LeafType::Float32 => format!("{:?}", float as f32),
        _ => format!("{float:?}"),
    };
    // PostgreSQL and DuckDB give an exponent a sign and two digits.
    match text.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
        None => text,
    }
}

pub fn parse_float(text: &str, ty: LeafType) -> Option<f64> {
    let float: f64 = match ty {
        LeafType::Float32 => text.parse::<f32>().ok()?.into(),
        _ => text.parse().ok()?,
    };
    let overflowed = float.is_infinite() && text.bytes().any(|byte| byte.is_ascii_digit());
    (!overflowed).then_some(float)
}
