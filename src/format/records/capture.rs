//! A serializer that keeps what serde's data model drops: which strings are a `serde_json::Value`'s, and which structs
//! are raw JSON or times.

use std::any::type_name;
use std::fmt;

use serde::ser::{self, Serialize};

use super::given::{Clock, Given};
use crate::error::{Error, Result, error};
use crate::format::json;
use crate::format::types::LeafType;

/// The structs, each of one string, as which `serde_json` spells a `RawValue` and a number of any precision.
const RAW_VALUE: &str = "$serde_json::private::RawValue";
const NUMBER: &str = "$serde_json::private::Number";

pub fn capture<T: Serialize + ?Sized>(value: &T) -> Result<Given> {
    Capture { rust_type: "", depth: 0 }.within(value).map_err(|Refusal(error)| *error)
}

#[derive(Debug)]
struct Refusal(Box<Error>);

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Refusal {}

impl ser::Error for Refusal {
    fn custom<T: fmt::Display>(message: T) -> Self {
        error!(Invalid, "{message}").into()
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self(error.into())
    }
}

type Captured<T = Given> = Result<T, Refusal>;

#[derive(Clone, Copy)]
struct Capture {
    /// Of the value that is being serialized.
    rust_type: &'static str,
    depth: usize,
}

impl Capture {
    fn within<T: Serialize + ?Sized>(self, value: &T) -> Captured {
        value.serialize(Self { rust_type: type_name::<T>(), ..self })
    }

    fn open<T>(self, name: &'static str, variant: Option<&'static str>, length: usize) -> Captured<Parts<T>> {
        if self.depth > json::DEPTH {
            return Err(json::too_deep().into());
        }
        let parts = Vec::with_capacity(length.min(1024));
        Ok(Parts { inner: Self { depth: self.depth + 1, ..self }, name, variant, parts })
    }
}

/// As in JSON, an enum's variant with contents is an object of one key.
fn in_variant(variant: Option<&'static str>, contents: Given) -> Given {
    variant.into_iter().fold(contents, |contents, name| Given::Object(vec![(Given::Word(name.into()), contents)]))
}

macro_rules! numbers {
    ($($method:ident($rust:ty) $kind:ident $ty:ident;)+) => {$(
        fn $method(self, value: $rust) -> Captured {
            Ok(Given::$kind(value.into(), LeafType::$ty))
        }
    )+};
}

type Items = Parts<Given>;
type Entries = Parts<(Given, Given)>;
type Name = &'static str;

impl ser::Serializer for Capture {
    type Ok = Given;
    type Error = Refusal;
    type SerializeSeq = Items;
    type SerializeTuple = Items;
    type SerializeTupleStruct = Items;
    type SerializeTupleVariant = Items;
    type SerializeMap = Entries;
    type SerializeStruct = Entries;
    type SerializeStructVariant = Entries;

    numbers! {
        serialize_bool(bool) Int Boolean;
        serialize_i8(i8) Int Int8;
        serialize_i16(i16) Int Int16;
        serialize_i32(i32) Int Int32;
        serialize_i64(i64) Int Int64;
        serialize_u8(u8) Int UInt8;
        serialize_u16(u16) Int UInt16;
        serialize_u32(u32) Int UInt32;
        serialize_u64(u64) Int UInt64;
        serialize_f32(f32) Float Float32;
        serialize_f64(f64) Float Float64;
    }

    fn serialize_char(self, value: char) -> Captured {
        Ok(Given::Text(value.to_string().into()))
    }

    fn serialize_str(self, text: &str) -> Captured {
        // It may be behind a reference, a `Box` or an `Arc`.
        let is_json_value = self.rust_type.trim_end_matches('>').ends_with(type_name::<serde_json::Value>());
        let text = text.to_owned().into();
        Ok(if is_json_value { Given::Word(text) } else { Given::Text(text) })
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Captured {
        Ok(Given::Bytes(bytes.to_vec()))
    }

    fn serialize_none(self) -> Captured {
        Ok(Given::Null)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Captured {
        self.within(value)
    }

    fn serialize_unit(self) -> Captured {
        Ok(Given::Null)
    }

    fn serialize_unit_struct(self, _: Name) -> Captured {
        Ok(Given::Null)
    }

    fn serialize_unit_variant(self, _: Name, _: u32, variant: Name) -> Captured {
        Ok(Given::Word(variant.into()))
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: Name, value: &T) -> Captured {
        self.within(value)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(self, _: Name, _: u32, variant: Name, value: &T) -> Captured {
        Ok(in_variant(Some(variant), self.open::<()>("", None, 0)?.inner.within(value)?))
    }

    fn serialize_seq(self, length: Option<usize>) -> Captured<Items> {
        self.open("", None, length.unwrap_or(0))
    }

    fn serialize_tuple(self, length: usize) -> Captured<Items> {
        self.open("", None, length)
    }

    fn serialize_tuple_struct(self, name: Name, length: usize) -> Captured<Items> {
        self.open(name, None, length)
    }

    fn serialize_tuple_variant(self, _: Name, _: u32, variant: Name, length: usize) -> Captured<Items> {
        self.open("", Some(variant), length)
    }

    fn serialize_map(self, length: Option<usize>) -> Captured<Entries> {
        self.open("", None, length.unwrap_or(0))
    }

    fn serialize_struct(self, name: Name, length: usize) -> Captured<Entries> {
        self.open(name, None, length)
    }

    fn serialize_struct_variant(self, _: Name, _: u32, variant: Name, length: usize) -> Captured<Entries> {
        self.open("", Some(variant), length)
    }
}

/// A container that is being filled.
struct Parts<T> {
    inner: Capture,
    /// A struct's own.
    name: Name,
    variant: Option<Name>,
    parts: Vec<T>,
}

macro_rules! lists {
    ($($kind:ident $method:ident;)+) => {$(
        impl ser::$kind for Items {
            type Ok = Given;
            type Error = Refusal;

            fn $method<T: Serialize + ?Sized>(&mut self, value: &T) -> Captured<()> {
                self.inner.within(value).map(|item| self.parts.push(item))
            }

            fn end(self) -> Captured {
                Ok(in_variant(self.variant, Given::List(self.parts)))
            }
        }
    )+};
}

lists! {
    SerializeSeq serialize_element;
    SerializeTuple serialize_element;
    SerializeTupleStruct serialize_field;
    SerializeTupleVariant serialize_field;
}

impl Entries {
    fn finish(mut self) -> Captured {
        Ok(match (self.name, &mut self.parts[..]) {
            (RAW_VALUE, [(_, Given::Text(json))]) => Given::Json(std::mem::take(json).into_owned()),
            (NUMBER, [(_, Given::Text(digits))]) => Given::parse(digits)?,
            (
                name,
                [
                    (Given::Text(first), Given::Int(seconds, LeafType::UInt64)),
                    (Given::Text(second), Given::Int(nanos, LeafType::UInt32)),
                ],
            ) if let Some(clock) = Clock::of_struct(name, &[first, second]) => {
                Given::Clock(clock, *seconds as u64, *nanos as u32)
            }
            _ => in_variant(self.variant, Given::object(self.parts)),
        })
    }
}

macro_rules! structs {
    ($($kind:ident)+) => {$(
        impl ser::$kind for Entries {
            type Ok = Given;
            type Error = Refusal;

            fn serialize_field<T: Serialize + ?Sized>(&mut self, name: Name, value: &T) -> Captured<()> {
                self.inner.within(value).map(|value| self.parts.push((Given::Text(name.into()), value)))
            }

            fn end(self) -> Captured {
                self.finish()
            }
        }
    )+};
}

structs!(SerializeStruct SerializeStructVariant);

impl ser::SerializeMap for Entries {
    type Ok = Given;
    type Error = Refusal;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Captured<()> {
        self.inner.within(key).map(|key| self.parts.push((key, Given::Null)))
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Captured<()> {
        if let Some(entry) = self.parts.last_mut() {
            entry.1 = self.inner.within(value)?;
        }
        Ok(())
    }

    fn end(self) -> Captured {
        self.finish()
    }
}
