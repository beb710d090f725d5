//! The values that a client binds to a statement.

use arrow::datatypes::IntervalMonthDayNano;
use bytes::Bytes;
use datafusion::common::ScalarValue;
use pgwire::api::Type;

use super::types::{DAY_MICROS, EPOCH_DAYS, NUMERIC, TYPES};
use super::wire::{Body, utf8};
use crate::error::{Result, error, sqlstate};
use crate::frontend::values::{
    Coercion, ColumnType, Container, LeafType, Value, in_range, infinity, of_postgres, text,
};

/// Whether a client has left a parameter's type to us.
pub fn is_open(oid: u32) -> bool {
    oid == 0 || oid == Type::UNKNOWN.oid()
}

fn list_of(leaf: LeafType) -> ColumnType {
    ColumnType::nested(Container::List, [(String::new(), leaf.into())])
}

/// A parameter of PostgreSQL's type `oid`. `None` is NULL.
pub fn decode(given: Option<&Bytes>, oid: u32, is_binary: bool) -> Result<ScalarValue> {
    let known = TYPES.iter().find(|(own, array, ..)| [own.oid(), array.oid()].contains(&oid));
    let (own, array, _, leaf) =
        known.ok_or_else(|| error!(Unsupported, "parameters of the type with OID {oid} are not supported"))?;
    let is_array = oid == array.oid();
    // How many digits a number has is known only once it is read.
    let read_as = if *leaf == NUMERIC { LeafType::Varchar } else { *leaf };
    let wrap = |leaf: LeafType| if is_array { list_of(leaf) } else { leaf.into() };
    let value = match given {
        None => None,
        Some(bytes) if is_binary => {
            let one = |bytes: Bytes| of_binary(bytes, own, *leaf);
            let value = if is_array { of_array(Body(bytes.clone()), one) } else { one(bytes.clone()) };
            Some(value.ok_or_else(|| error!(Invalid, "it is no binary value of type {}", wrap(*leaf)).coded("22P03"))?)
        }
        Some(bytes) => {
            let text = utf8(bytes)?;
            let misfit =
                || error!(Invalid, "'{text:.80}' is not a value of type {}", wrap(*leaf)).coded(sqlstate::BAD_VALUE);
            Some(of_postgres(text, &wrap(read_as)).ok_or_else(misfit)?)
        }
    };
    let mut values = wrap(read_as).repeat(value.as_ref(), 1)?;
    if *leaf == NUMERIC {
        values = wrap(number_type(value.as_ref())).coerce(&values, Coercion::Assignment)?;
    }
    Ok(match value {
        // DataFusion's own literals are not views.
        Some(Value::Text(text)) if *leaf != NUMERIC => text.into_owned().into(),
        None if !is_array && matches!(leaf, LeafType::Varchar | LeafType::Json) => ScalarValue::Utf8(None),
        _ => ScalarValue::try_from_array(&values, 0)?,
    })
}

/// The type that keeps every digit of some numbers in text.
fn number_type(value: Option<&Value<'_>>) -> LeafType {
    let (mut whole, mut scale) = (1, 0);
    let items: Vec<_> = match value {
        Some(Value::Items(items)) => items.iter().flatten().collect(),
        other => other.into_iter().collect(),
    };
    for item in items {
        let spelled = text::format(item, LeafType::Varchar).trim().trim_start_matches(['-', '+']).to_ascii_lowercase();
        let (mantissa, exponent) = spelled
            .split_once('e')
            .map_or((&*spelled, Ok(0)), |(mantissa, exponent)| (mantissa, exponent.parse::<i16>()));
        let (before, after) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let Some(exponent) = exponent.ok().filter(|_| !mantissa.contains('n')).map(i64::from) else {
            return LeafType::Float64;
        };
        (whole, scale) = (
            whole.max(before.trim_start_matches('0').len() as i64 + exponent),
            scale.max(after.len() as i64 - exponent),
        );
    }
    let wide = (scale == 0 && whole == 39).then_some(LeafType::Int128);
    LeafType::decimal(whole + scale, scale)
        .or(LeafType::decimal(38, scale).filter(|_| whole == 1))
        .or(wide)
        .unwrap_or(LeafType::Float64)
}

fn of_array(mut body: Body, one: impl Fn(Bytes) -> Option<Value<'static>>) -> Option<Value<'static>> {
    let (dimensions, ..) = (body.int().ok()?, body.int().ok()?, body.int().ok()?);
    let length = match dimensions {
        0 => 0,
        1 => (body.int().ok()?, body.int().ok()?).0,
        _ => return None,
    };
    let items = (0..length).map(|_| body.value().ok()?.map_or(Some(None), |bytes| one(bytes).map(Some)));
    items.collect::<Option<_>>().map(Value::Items)
}

fn of_binary(bytes: Bytes, ty: &Type, leaf: LeafType) -> Option<Value<'static>> {
    let int = |bytes: &[u8]| {
        bytes.iter().fold(-i128::from(bytes.first().is_some_and(|first| *first > 127)), |int, byte| {
            int << 8 | i128::from(*byte)
        })
    };
    let size = TYPES.iter().find(|entry| entry.0 == *ty).and_then(|entry| usize::try_from(entry.2).ok());
    if leaf != LeafType::Varchar && size.is_some_and(|size| size != bytes.len()) {
        return None;
    }
    // The least and the greatest number are the infinities.
    let since = |epoch: i128| {
        infinity(leaf).map(|infinity| {
            if int(&bytes).abs() >= infinity { int(&bytes).signum() * infinity } else { int(&bytes) + epoch }
        })
    };
    let whole = match leaf {
        NUMERIC => return of_numeric(Body(bytes)).map(|spelled| Value::Text(spelled.into())),
        LeafType::Varchar | LeafType::Json => {
            let text = if *ty == Type::JSONB { bytes.strip_prefix(&[1])? } else { &bytes };
            return Some(Value::Text(str::from_utf8(text).ok()?.to_owned().into()));
        }
        LeafType::Blob | LeafType::Uuid => return Some(Value::Bytes(bytes.to_vec().into())),
        LeafType::Float32 => return Some(Value::Float(f32::from_be_bytes(bytes[..].try_into().ok()?).into())),
        LeafType::Float64 => return Some(Value::Float(f64::from_be_bytes(bytes[..].try_into().ok()?))),
        LeafType::Interval => {
            let nanoseconds = i64::try_from(int(&bytes[..8]) * 1000).ok()?;
            return Some(Value::Interval(IntervalMonthDayNano::new(
                int(&bytes[12..]) as i32,
                int(&bytes[8..12]) as i32,
                nanoseconds,
            )));
        }
        LeafType::UInt32 => (int(&bytes) as u32).into(),
        LeafType::Date => since(EPOCH_DAYS)?,
        LeafType::Timestamp(_) | LeafType::TimestampTz => since(EPOCH_DAYS * DAY_MICROS)?,
        // The zone is in seconds west.
        LeafType::TimeTz => (int(&bytes[..8]) + int(&bytes[8..]) * 1_000_000).rem_euclid(DAY_MICROS),
        _ => int(&bytes),
    };
    in_range(whole, leaf).then_some(Value::Int(whole))
}

fn of_numeric(mut body: Body) -> Option<String> {
    let [count, weight, sign, scale] = [body.short().ok()?, body.short().ok()?, body.short().ok()?, body.short().ok()?];
    let sign = match sign {
        0 => "",
        0x4000 => "-",
        0xC000 => return Some("nan".to_owned()),
        0xD000 => return Some("inf".to_owned()),
        0xF000 => return Some("-inf".to_owned()),
        _ => return None,
    };
    let groups = (0..count).map(|_| body.short().ok().filter(|group| *group < 10_000)).collect::<Option<Vec<_>>>()?;
    let weight = i32::from(weight.cast_signed());
    let group = |place: i32| {
        format!("{:04}", usize::try_from(weight - place).ok().and_then(|index| groups.get(index)).unwrap_or(&0))
    };
    let whole: String = (0..=weight.max(0)).rev().map(group).collect();
    let fraction: String = (1..=i32::from(scale.div_ceil(4))).map(|place| group(-place)).collect();
    Some(format!("{sign}{whole}.{}", &fraction[..scale.into()]))
}
