//! A value as a program gave it, before a column says what it means.

use std::borrow::Cow;
use std::cmp::Ordering;

use serde::ser::{Error as _, Serialize, Serializer};
use serde_json::value::RawValue;

use crate::error::{Error, ErrorKind, Result, bail};
use crate::format::document::{Document, Shape};
use crate::format::text;
use crate::format::types::LeafType;
use crate::format::value::Value;

pub enum Given {
    Null,
    /// A boolean too.
    Int(i128, LeafType),
    Float(f64, LeafType),
    /// A Rust string, which a JSON column takes to be JSON text.
    Text(Cow<'static, str>),
    /// A string that is known to be no more than that: one within JSON, or the name of an enum's variant.
    Word(Cow<'static, str>),
    /// JSON text.
    Json(String),
    Bytes(Vec<u8>),
    /// A decimal, a time or another value for which a binding's language has a type, and serde has none.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    Typed(Value<'static>, LeafType),
    /// With its seconds and nanoseconds.
    Clock(Clock, u64, u32),
    List(Vec<Given>),
    /// A struct or a map, in the order of its keys.
    Object(Vec<(Given, Given)>),
}

/// The standard library's types of time, which serde spells as structs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Clock {
    SystemTime,
    Duration,
}

impl Clock {
    pub fn of_struct(name: &str, fields: &[&str]) -> Option<Self> {
        let clock = match name {
            "SystemTime" => Self::SystemTime,
            "Duration" => Self::Duration,
            _ => return None,
        };
        (clock.fields() == fields).then_some(clock)
    }

    /// Of the seconds and of the nanoseconds.
    fn fields(self) -> [&'static str; 2] {
        match self {
            Self::SystemTime => ["secs_since_epoch", "nanos_since_epoch"],
            Self::Duration => ["secs", "nanos"],
        }
    }

    pub fn as_struct(self, seconds: u64, nanos: u32) -> Given {
        let values = [Given::Int(seconds.into(), LeafType::UInt64), Given::Int(nanos.into(), LeafType::UInt32)];
        Given::object(self.fields().into_iter().map(|name| Given::Text(name.into())).zip(values).collect())
    }
}

impl Given {
    /// Of equal keys the last counts.
    pub fn object(mut entries: Vec<(Given, Given)>) -> Self {
        let order = |a: &(Given, Given), b: &(Given, Given)| match (&a.0, &b.0) {
            (Self::Int(a, _), Self::Int(b, _)) => a.cmp(b),
            (a, b) => (a.rank(), a.text()).cmp(&(b.rank(), b.text())),
        };
        if !entries.is_sorted_by(|a, b| order(a, b) == Ordering::Less) {
            entries.sort_by(order);
            entries.dedup_by(|later, earlier| {
                let is_same = later.0.rank() < 2 && order(later, earlier) == Ordering::Equal;
                is_same.then(|| std::mem::swap(later, earlier)).is_some()
            });
        }
        Self::Object(entries)
    }

    fn rank(&self) -> u8 {
        match self {
            Self::Text(_) | Self::Word(_) => 0,
            Self::Int(..) => 1,
            _ => 2,
        }
    }

    /// What JSON text says. A number that no type holds stays text.
    pub fn parse(json: &str) -> Result<Self> {
        Self::of_document(&Document::of_json(json))
    }

    fn of_document(document: &Document<'_>) -> Result<Self> {
        Ok(match document.shape()? {
            _ if document.is_huge_number() => Self::Json(document.to_json(None)?),
            Shape::Scalar(Value::Int(int), LeafType::Decimal { .. }) if u64::try_from(int).is_ok() => {
                Self::Int(int, LeafType::UInt64)
            }
            Shape::Scalar(Value::Int(int), ty) => Self::Int(int, ty),
            Shape::Scalar(Value::Float(float), ty) => Self::Float(float, ty),
            Shape::Scalar(Value::Text(text), _) => Self::Word(text.into_owned().into()),
            Shape::Scalar(..) | Shape::Null => Self::Null,
            Shape::List(items) => Self::List(items.iter().map(Self::of_document).collect::<Result<_>>()?),
            Shape::Object(members) => {
                let entry = |(key, value): (Cow<'_, str>, _)| {
                    Ok((Self::Word(key.into_owned().into()), Self::of_document(&value)?))
                };
                Self::object(members.into_iter().map(entry).collect::<Result<_>>()?)
            }
        })
    }

    pub fn text(&self) -> Option<&str> {
        if let Self::Text(text) | Self::Word(text) = self { Some(text) } else { None }
    }

    pub fn name(&self) -> Result<&str> {
        let Some(name) = self.text() else { bail!(Invalid, "the name of a column or a field must be text") };
        Ok(name)
    }

    pub fn scalar(&self) -> Option<(Value<'_>, LeafType)> {
        Some(match self {
            Self::Int(int, ty) => (Value::Int(*int), *ty),
            Self::Float(float, ty) => (Value::Float(*float), *ty),
            Self::Text(text) | Self::Word(text) => (Value::Text(Cow::Borrowed(text)), LeafType::Varchar),
            Self::Bytes(bytes) => (Value::Bytes(bytes.into()), LeafType::Blob),
            Self::Typed(value, ty) => (value.borrowed(), *ty),
            _ => return None,
        })
    }

    /// Whether it has no value at any depth, and so suggests no type.
    pub fn is_empty(&self) -> bool {
        match self {
            Self::Null => true,
            Self::List(items) => items.iter().all(Self::is_empty),
            Self::Object(entries) => entries.iter().all(|(_, value)| value.is_empty()),
            _ => false,
        }
    }

    pub fn to_json(&self) -> Result<String> {
        serde_json::to_string(self).map_err(|error| Error::wrap(ErrorKind::Invalid, error))
    }
}

impl Serialize for Given {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => out.serialize_unit(),
            Self::Int(int, LeafType::Boolean) => out.serialize_bool(*int != 0),
            Self::Int(int, _) => out.serialize_i128(*int),
            Self::Float(float, LeafType::Float32) => out.serialize_f32(*float as f32),
            Self::Float(float, _) => out.serialize_f64(*float),
            Self::Text(text) | Self::Word(text) => out.serialize_str(text),
            Self::Json(json) => serde_json::from_str::<&RawValue>(json).map_err(S::Error::custom)?.serialize(out),
            Self::Bytes(bytes) => out.serialize_bytes(bytes),
            Self::Typed(value, ty) if ty.is_number() => Self::Json(text::format(value, *ty)).serialize(out),
            Self::Typed(value, ty) if ty.is_timestamp() || ty.is_time() => {
                out.serialize_str(&text::format_iso(value, *ty))
            }
            Self::Typed(value, ty) => out.serialize_str(&text::format(value, *ty)),
            Self::Clock(clock, seconds, nanos) => clock.as_struct(*seconds, *nanos).serialize(out),
            Self::List(items) => out.collect_seq(items),
            Self::Object(entries) => out.collect_map(entries.iter().map(|(key, value)| (key, value))),
        }
    }
}
