//! The values that a client binds to a statement.

use arrow::datatypes::IntervalMonthDayNano;
use bytes::Bytes;
use datafusion::common::ScalarValue;
use fallible_iterator::FallibleIterator;
use pgwire::api::Type;
use postgres_protocol::types::{
    array_from_sql, bool_from_sql, date_from_sql, float4_from_sql, float8_from_sql, int2_from_sql, int4_from_sql,
    int8_from_sql, oid_from_sql, text_from_sql, time_from_sql, timestamp_from_sql, uuid_from_sql,
};

use super::types::{DAY_MICROS, EPOCH_DAYS, NUMERIC, TYPES};
use super::wire::{Body, utf8};
use crate::error::{Result, error, sqlstate};
use crate::frontend::values::{
    Coercion, ColumnType, Container, LeafType, Value, Zone, in_range, infinity, json_parameter, of_postgres, text,
};

/// Whether a client has left a parameter's type to us.
pub fn is_open(oid: u32) -> bool {
    oid == 0 || oid == Type::UNKNOWN.oid()
}

fn list_of(leaf: LeafType) -> ColumnType {
    ColumnType::nested(Container::List, [(String::new(), leaf.into())])
}

/// A parameter of PostgreSQL's type `oid`. `None` is NULL.
pub fn decode(given: Option<&Bytes>, oid: u32, is_binary: bool, zone: Option<Zone>) -> Result<ScalarValue> {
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
            let one = |bytes: &[u8]| of_binary(bytes, own, *leaf);
            let value = if is_array { of_array(bytes, one) } else { one(bytes) };
            Some(value.ok_or_else(|| error!(Invalid, "it is no binary value of type {}", wrap(*leaf)).coded("22P03"))?)
        }
        Some(bytes) => {
            let text = utf8(bytes)?;
            let misfit =
                || error!(Invalid, "'{text:.80}' is not a value of type {}", wrap(*leaf)).coded(sqlstate::BAD_VALUE);
            Some(of_postgres(text, &wrap(read_as), zone).ok_or_else(misfit)?)
        }
    };
    let mut values = wrap(read_as).repeat(value.as_ref(), 1)?;
    if *leaf == NUMERIC {
        values = wrap(number_type(value.as_ref())).coerce(&values, Coercion::Assignment)?;
    }
    Ok(match value {
        Some(Value::Text(json)) if *leaf == LeafType::Json => json_parameter(&json)?,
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

fn of_array(bytes: &[u8], one: impl Fn(&[u8]) -> Option<Value<'static>>) -> Option<Value<'static>> {
    let array = array_from_sql(bytes).ok().filter(|array| array.dimensions().count().is_ok_and(|count| count <= 1))?;
    // The library's own `collect` would make room for as many items as the client claims.
    let items = array.values().iterator().map(|item| item.ok()?.map_or(Some(None), |bytes| one(bytes).map(Some)));
    items.collect::<Option<_>>().map(Value::Items)
}

fn of_binary(bytes: &[u8], ty: &Type, leaf: LeafType) -> Option<Value<'static>> {
    // The least and the greatest number are the infinities.
    let since = |epoch: i128, count: i128| {
        infinity(leaf).map(|infinity| if count.abs() >= infinity { count.signum() * infinity } else { count + epoch })
    };
    let whole = match leaf {
        NUMERIC => return of_numeric(Body(Bytes::copy_from_slice(bytes))).map(|spelled| Value::Text(spelled.into())),
        LeafType::Varchar | LeafType::Json => {
            let text = if *ty == Type::JSONB { bytes.strip_prefix(&[1])? } else { bytes };
            return Some(Value::Text(text_from_sql(text).ok()?.to_owned().into()));
        }
        LeafType::Blob => return Some(Value::Bytes(bytes.to_vec().into())),
        LeafType::Uuid => return Some(Value::Bytes(uuid_from_sql(bytes).ok()?.to_vec().into())),
        LeafType::Float32 => return Some(Value::Float(float4_from_sql(bytes).ok()?.into())),
        LeafType::Float64 => return Some(Value::Float(float8_from_sql(bytes).ok()?)),
        LeafType::Interval => {
            let (micros, rest) = bytes.split_at_checked(8)?;
            let (days, months) = rest.split_at_checked(4)?;
            let (months, days) = (int4_from_sql(months).ok()?, int4_from_sql(days).ok()?);
            let nanoseconds = int8_from_sql(micros).ok()?.checked_mul(1000)?;
            return Some(Value::Interval(IntervalMonthDayNano::new(months, days, nanoseconds)));
        }
        LeafType::Boolean => bool_from_sql(bytes).ok()?.into(),
        LeafType::Int16 => int2_from_sql(bytes).ok()?.into(),
        LeafType::Int32 => int4_from_sql(bytes).ok()?.into(),
        LeafType::UInt32 => oid_from_sql(bytes).ok()?.into(),
        LeafType::Date => since(EPOCH_DAYS, date_from_sql(bytes).ok()?.into())?,
        LeafType::Timestamp(_) | LeafType::TimestampTz => {
            since(EPOCH_DAYS * DAY_MICROS, timestamp_from_sql(bytes).ok()?.into())?
        }
        LeafType::TimeTz => {
            let (time, seconds_west) = bytes.split_at_checked(8)?;
            let (time, seconds_west) = (time_from_sql(time).ok()?, int4_from_sql(seconds_west).ok()?);
            (i128::from(time) + i128::from(seconds_west) * 1_000_000).rem_euclid(DAY_MICROS)
        }
        _ => int8_from_sql(bytes).ok()?.into(),
    };
    in_range(whole, leaf).then_some(Value::Int(whole))
}

/// No library reads all 38 digits of one.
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
