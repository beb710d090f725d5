//! JSON, a variant, or a value of a column type, all seen as one kind of tree.
//!
//! Every conversion among them is one of three walks: [`Document::write`] gives JSON, [`Document::read`] a value of some type,
//! and [`variant::encode`] a variant.

use std::borrow::Cow;
use std::fmt::Write;

use parquet::variant::Variant;
use serde::{Deserialize, Serialize};

use super::column::{Column, ColumnType, Container};
use super::types::LeafType;
use super::value::Value;
use super::zones::Zone;
use super::{json, text, variant};
use crate::error::{Result, bail, error, sqlstate};

#[derive(Clone)]
pub enum Document<'a> {
    /// Without white space around it.
    Json(&'a str),
    Variant(Variant<'a, 'a>),
    Typed(Option<&'a Value<'a>>, &'a ColumnType),
}

/// The outermost level of a document.
pub enum Shape<'a> {
    Null,
    Scalar(Value<'a>, LeafType),
    List(Vec<Document<'a>>),
    Object(Vec<(Cow<'a, str>, Document<'a>)>),
}

/// What happens to the parts of a document that do not fit a type.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Strictness {
    /// They become NULL.
    Lenient,
    /// They are errors, and so is a key that a JSON object lacks.
    Strict,
    /// A key that the type lacks is an error too, except in a variant.
    Exact,
}

fn json_shape(text: &str) -> Result<Shape<'_>> {
    let malformed = || error!(Invalid, "'{text:.80}' is malformed JSON").coded(sqlstate::BAD_VALUE);
    Ok(match text.as_bytes().first().ok_or_else(malformed)? {
        b'{' => {
            Shape::Object(json::members(text)?.into_iter().map(|(key, value)| (key, Document::Json(value))).collect())
        }
        b'[' => Shape::List(json::elements(text)?.into_iter().map(Document::Json).collect()),
        b'"' => Shape::Scalar(Value::Text(json::string(text)?), LeafType::Varchar),
        first @ (b't' | b'f') => Shape::Scalar(Value::Int((*first == b't').into()), LeafType::Boolean),
        _ if text == "null" => Shape::Null,
        _ => match text.parse::<i128>() {
            Ok(int) if i64::try_from(int).is_ok() => Shape::Scalar(Value::Int(int), LeafType::Int64),
            Ok(int) if int.unsigned_abs() < 10u128.pow(38) => {
                Shape::Scalar(Value::Int(int), LeafType::Decimal { precision: 38, scale: 0 })
            }
            _ => Shape::Scalar(Value::Float(text.parse().map_err(|_| malformed())?), LeafType::Float64),
        },
    })
}

impl<'a> Document<'a> {
    pub fn of_json(text: &'a str) -> Self {
        Self::Json(text.trim_ascii())
    }

    /// JSON or a variant within a typed value becomes a document of its own kind.
    pub fn typed(value: Option<&'a Value<'a>>, ty: &'a ColumnType) -> Result<Self> {
        Ok(match (value, ty.leaf()) {
            (Some(Value::Text(text)), Some(LeafType::Json)) => Self::of_json(text),
            (Some(value), Some(LeafType::Variant)) => Self::Variant(variant::decode(value)?),
            _ => Self::Typed(value, ty),
        })
    }

    /// Whether it is a JSON number that no type holds without rounding it to a whole one, or at all.
    pub fn is_huge_number(&self) -> bool {
        let Self::Json(text) = self else { return false };
        let digits = text.trim_start_matches('-');
        digits.starts_with(|first: char| first.is_ascii_digit())
            && ((digits.len() > 38 && digits.bytes().all(|byte| byte.is_ascii_digit()))
                || digits.parse() == Ok(f64::INFINITY))
    }

    pub fn shape(&self) -> Result<Shape<'a>> {
        let (container, children, items) = match self {
            Self::Json(text) => return json_shape(text),
            Self::Variant(value) => return variant::shape(value),
            Self::Typed(Some(value), ColumnType::Leaf(leaf)) => return Ok(Shape::Scalar(value.borrowed(), *leaf)),
            Self::Typed(Some(Value::Items(items)), ColumnType::Nested(container, children)) => {
                (container, children, items)
            }
            Self::Typed(..) => return Ok(Shape::Null),
        };
        let items =
            items.iter().zip(children.iter().cycle()).map(|(item, child)| Self::typed(item.as_ref(), &child.ty));
        let items = items.collect::<Result<Vec<_>>>()?;
        Ok(match container {
            Container::List => Shape::List(items),
            Container::Struct => {
                Shape::Object(children.iter().map(|child| child.name.as_str().into()).zip(items).collect())
            }
            Container::Map => {
                let entry = |pair: &[Self]| Ok((pair[0].text(None)?.unwrap_or_default(), pair[1].clone()));
                Shape::Object(items.chunks_exact(2).map(entry).collect::<Result<_>>()?)
            }
        })
    }

    /// A string as it is, another single value as a cast spells it, and anything else as JSON.
    pub fn text(&self, zone: Option<Zone>) -> Result<Option<Cow<'a, str>>> {
        Ok(match (self, self.shape()?) {
            (_, Shape::Null) => None,
            (_, Shape::Scalar(Value::Text(text), _)) => Some(text),
            (Self::Json(text), Shape::Scalar(Value::Int(_), _)) if *text != "-0" => Some((*text).into()),
            (Self::Variant(_) | Self::Typed(..), Shape::Scalar(value, ty)) => {
                Some(text::format_in(&value, ty, zone).into())
            }
            _ => Some(self.to_json(zone)?.into()),
        })
    }

    pub fn to_json(&self, zone: Option<Zone>) -> Result<String> {
        let mut text = String::new();
        self.write(&mut text, zone, None, 0).map(|()| text)
    }

    /// Without white space, unless there is an indent for each level. The numbers of JSON are spelled as DuckDB spells them.
    pub fn write(&self, out: &mut String, zone: Option<Zone>, indent: Option<&str>, depth: usize) -> Result<()> {
        let (brackets, entries): (_, Vec<_>) = match self.shape()? {
            _ if depth > json::DEPTH => return Err(json::too_deep()),
            Shape::List(items) => (['[', ']'], items.into_iter().map(|item| (None, item)).collect()),
            Shape::Object(members) => (['{', '}'], members.into_iter().map(|(key, item)| (Some(key), item)).collect()),
            single => {
                match (single, self) {
                    (_, Self::Json(text)) if self.is_huge_number() => out.push_str(text),
                    (Shape::Scalar(value, ty), _) => write_scalar(&value, ty, zone, out),
                    _ => out.push_str("null"),
                }
                return Ok(());
            }
        };
        let new_line = |out: &mut String, depth| {
            indent
                .into_iter()
                .for_each(|indent| out.extend(["\n"].into_iter().chain(std::iter::repeat_n(indent, depth))))
        };
        out.push(brackets[0]);
        for (index, (key, item)) in entries.iter().enumerate() {
            out.extend((index > 0).then_some(','));
            new_line(out, depth + 1);
            if let Some(key) = key {
                json::quote(key, out);
                out.push_str(if indent.is_some() { ": " } else { ":" });
            }
            item.write(out, zone, indent, depth + 1)?;
        }
        if !entries.is_empty() {
            new_line(out, depth);
        }
        out.push(brackets[1]);
        Ok(())
    }

    /// As a value of a type. A time without an offset is in `zone`, or else in UTC.
    pub fn read(&self, to: &ColumnType, strictness: Strictness, zone: Option<Zone>) -> Result<Option<Value<'a>>> {
        match self.convert(to, strictness, zone) {
            Err(_) if strictness == Strictness::Lenient => Ok(None),
            outcome => outcome,
        }
    }

    fn convert(&self, to: &ColumnType, strictness: Strictness, zone: Option<Zone>) -> Result<Option<Value<'a>>> {
        match (self, to.leaf()) {
            (Self::Json("null") | Self::Variant(Variant::Null) | Self::Typed(None, _), _) => return Ok(None),
            (Self::Typed(Some(text), from), Some(LeafType::Json)) if from.leaf() == Some(LeafType::Varchar) => {
                return Ok(Some(text.borrowed()));
            }
            (_, Some(LeafType::Json)) => return Ok(Some(Value::Text(self.to_json(zone)?.into()))),
            (_, Some(LeafType::Variant)) => return variant::encode_one(self).map(Some),
            (Self::Json(_) | Self::Variant(_), Some(LeafType::Varchar)) => {
                return Ok(self.text(zone)?.map(Value::Text));
            }
            // No digit passes through a float.
            (Self::Json(digits), Some(ty @ LeafType::Decimal { .. })) if let Some(value) = text::parse(digits, ty) => {
                return Ok(Some(value));
            }
            _ => {}
        }
        let part = |part: &Self, child: &Column| Ok(part.read(&child.ty, strictness, zone)?.map(Value::into_owned));
        let items =
            match (self.shape()?, to) {
                (Shape::Scalar(value, from), ColumnType::Leaf(to)) => {
                    return super::zones::cast(value, from, *to, zone).map(Some);
                }
                (Shape::List(items), ColumnType::Nested(Container::List, item)) => {
                    items.iter().map(|given| part(given, &item[0])).collect()
                }
                (Shape::Object(members), ColumnType::Nested(Container::Map, pair)) => {
                    let mut seen = std::collections::HashSet::new();
                    if let Some((key, _)) = members.iter().find(|(key, _)| !seen.insert(key)) {
                        bail!(Invalid, "a map has the key '{key:.80}' twice");
                    }
                    let text = LeafType::Varchar.into();
                    let key = |key: &str| {
                        let key = Value::Text(key.into());
                        Ok(Document::Typed(Some(&key), &text)
                            .convert(&pair[0].ty, strictness, zone)?
                            .map(Value::into_owned))
                    };
                    members.iter().flat_map(|(name, value)| [key(name), part(value, &pair[1])]).collect()
                }
                (Shape::Object(members), ColumnType::Nested(Container::Struct, fields)) => {
                    let is_json = matches!(self, Self::Json(_));
                    let same = |key: &str, field: &Column| {
                        if is_json { key == field.name } else { key.eq_ignore_ascii_case(&field.name) }
                    };
                    let unknown = members.iter().find(|(key, _)| !fields.iter().any(|field| same(key, field)));
                    if let Some((key, _)) =
                        unknown.filter(|_| strictness == Strictness::Exact && !matches!(self, Self::Variant(_)))
                    {
                        bail!(Invalid, "type {to} has no field {key:?}; json_transform leaves such keys out");
                    }
                    let field = |field: &Column| match members.iter().find(|(key, _)| same(key, field)) {
                        Some((_, value)) => part(value, field),
                        None if is_json && strictness != Strictness::Lenient => {
                            bail!(
                                Invalid,
                                "'{:.80}' has no key {:?}; json_transform gives NULL for it",
                                self.to_json(zone)?,
                                field.name
                            )
                        }
                        None => Ok(None),
                    };
                    fields.iter().map(field).collect::<Result<_>>()
                }
                (_, ColumnType::Nested(Container::Struct, fields))
                    if strictness == Strictness::Lenient && matches!(self, Self::Json(_)) =>
                {
                    Ok(vec![None; fields.len()])
                }
                _ => Err(error!(Invalid, "'{:.80}' is not a value of type {to}", self.to_json(zone)?)
                    .coded(sqlstate::BAD_VALUE)),
            };
        Ok(Some(Value::Items(items?)))
    }
}

/// JSON has no number for NaN or an infinity, so as in PostgreSQL they become strings.
fn write_scalar(value: &Value<'_>, ty: LeafType, zone: Option<Zone>, out: &mut String) {
    match value {
        Value::Float(float) if float.is_nan() => out.push_str("\"NaN\""),
        Value::Float(float) if float.is_infinite() => {
            out.push_str(if *float < 0.0 { "\"-Infinity\"" } else { "\"Infinity\"" })
        }
        Value::Float(float) if *float != 0.0 && !(1e-6..1e21).contains(&float.abs()) => drop(write!(out, "{float:e}")),
        Value::Float(float) => drop(write!(out, "{float}{}", if float.fract() == 0.0 { ".0" } else { "" })),
        Value::Text(text) => json::quote(text, out),
        _ if ty.is_number() && ty.scale() > 0 => {
            let digits = text::format(value, ty);
            let digits = digits.trim_end_matches('0');
            out.extend([digits, if digits.ends_with('.') { "0" } else { "" }]);
        }
        _ if ty.is_number() || ty == LeafType::Boolean => out.push_str(&text::format(value, ty)),
        _ => json::quote(&text::format_in(value, ty, zone), out),
    }
}
