//! Paths into variants, whole or as a file has shredded them, and the order of variants.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, BooleanArray, StructArray, new_null_array};
use arrow::compute::{cast, filter, interleave, is_not_null};
use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};

use super::kernel::{Family, Kernel, text};
use super::operand::Operand;
use crate::error::{Result, bail, error, sqlstate};
use crate::format::column::ColumnType;
use crate::format::document::{Document, Shape, Strictness};
use crate::format::path::Step;
use crate::format::types::LeafType::{self, *};
use crate::format::value::Value;
use crate::format::variant;
use crate::format::zones::Zone;

pub const KERNELS: Family = &[("variant_typeof", Kernel::Batch(type_names))];

/// What a scan makes of the value at a path. It never fails, since a filter may yet drop the row.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Reading {
    pub steps: Vec<Step>,
    /// A value that does not convert to it becomes NULL.
    pub ty: LeafType,
    /// With this it gives only the error of each such value, as text.
    pub gives_errors: bool,
    /// With this it gives each variant's [key](variant::keys).
    pub gives_keys: bool,
    pub zone: Option<String>,
}

impl Reading {
    pub fn result(&self) -> LeafType {
        match self {
            Self { gives_errors: true, .. } => Varchar,
            Self { gives_keys: true, .. } => Blob,
            _ => self.ty,
        }
    }

    /// Of variants in our one form.
    pub fn of_variants(&self, variants: &ArrayRef) -> Result<ArrayRef> {
        if self.ty == Variant {
            let found = at_path(variants, &self.steps)?;
            return if self.gives_keys { variant::keys::of_variants(&found) } else { Ok(found) };
        }
        let (to, zone) = (self.ty.into(), self.zone.as_deref().map(Zone::parse).transpose()?);
        ColumnType::from(self.result()).build(variant::each(variants)?.map(|variant| {
            let Some(found) = variant?.and_then(|variant| variant::find(variant, &self.steps)) else { return Ok(None) };
            Ok(match Document::Variant(found).read(&to, Strictness::Exact, zone) {
                Ok(value) => value.filter(|_| !self.gives_errors),
                Err(error) => self.gives_errors.then(|| Value::Text(error.to_string().into())),
            })
        }))
    }

    /// Of a shredded path's typed column, which is where the steps end.
    fn of_typed(&self, typed: &ArrayRef) -> Result<ArrayRef> {
        if self.gives_keys {
            return variant::keys::of_typed(typed);
        }
        let is_plain = |from: LeafType| {
            (from == self.ty && !from.is_document())
                || (from.is_number() && self.ty.is_number())
                || (self.ty == Varchar && from.arrow().is_integer())
                || (from == Varchar && !self.ty.is_instant() && !self.ty.is_document())
        };
        let from = if typed.data_type().is_string() { Some(Varchar) } else { LeafType::of_exact(typed.data_type()) };
        let converted = from
            .filter(|from| is_plain(*from))
            .map(|from| super::convert(&cast(typed, &from.arrow())?, Some(from), &self.ty.into()));
        match converted {
            Some(Ok(_)) if self.gives_errors => Ok(new_null_array(&DataType::Utf8View, typed.len())),
            Some(Ok(values)) => Ok(values),
            _ => self.of_variants(&variant::from_array(typed)?),
        }
    }

    /// Of a file's columns: the typed one, or else NULL, and then the metadata and the encoded values if there are any.
    pub(super) fn of_shredded(&self, typed: &Operand, encoded: &[Operand]) -> Result<ArrayRef> {
        let typed = typed.each()?;
        let values = if typed.data_type().is_null() {
            new_null_array(&self.result().arrow(), typed.len())
        } else {
            self.of_typed(&typed)?
        };
        let [metadata, encoded] = encoded else { return Ok(values) };
        let encoded = cast(&encoded.each()?, &DataType::BinaryView)?;
        let is_other = BooleanArray::from_unary(encoded.as_binary_view(), |bytes| bytes != [0]);
        let is_other = arrow::compute::and_kleene(&is_other, &is_not_null(&encoded)?)?;
        if is_other.true_count() == 0 {
            return Ok(values);
        }
        let parts =
            vec![cast(&filter(&metadata.each()?, &is_other)?, &DataType::BinaryView)?, filter(&encoded, &is_other)?];
        let others = self.of_variants(&variant::from_array(
            &(Arc::new(StructArray::try_new(variant::fields(), parts, None)?) as _),
        )?)?;
        let mut taken = 0..;
        let source = |(row, is_other): (usize, bool)| if is_other { (1, taken.next().unwrap_or(0)) } else { (0, row) };
        Ok(interleave(&[&values, &others], &Vec::from_iter(is_other.values().iter().enumerate().map(source)))?)
    }
}

pub fn at_path(variants: &ArrayRef, steps: &[Step]) -> Result<ArrayRef> {
    let found = |variant: Result<Option<_>>| {
        Ok(variant?.and_then(|variant| variant::find(variant, steps)).map(Document::Variant))
    };
    variant::encode(variant::each(variants)?.map(found), false)
}

/// The values, unless a scan has found one that does not convert.
pub fn checked(values: &Operand, errors: &Operand) -> Result<ArrayRef> {
    match errors.nulls().is_some_and(|nulls| nulls.null_count() == nulls.len()) {
        true => values.each(),
        false => Err(error!(Invalid, "{}", errors.texts()?.iter().flatten().next().unwrap_or_default())
            .coded(sqlstate::BAD_VALUE)),
    }
}

pub fn canonical(variants: &ArrayRef) -> Result<ArrayRef> {
    variant::encode(variant::each(variants)?.map(|variant| Ok(variant?.map(Document::Variant))), true)
}

/// Booleans come first, then numbers, text, bytes, dates and times, lists and objects.
pub fn sort_key(variants: &ArrayRef) -> Result<ArrayRef> {
    let key = |variant: parquet::variant::Variant<'_, '_>| {
        let (document, rising) = (Document::Variant(variant), |int: i128| (int ^ i128::MIN).to_be_bytes());
        Ok(match document.shape()? {
            Shape::Scalar(Value::Int(flag), Boolean) => vec![0, flag as u8],
            Shape::Scalar(value, ty) if ty.is_number() => {
                // The whole part decides between numbers that come to one double.
                let (float, whole) = match value {
                    Value::Int(int) => (int as f64 / 10f64.powi(ty.scale() as i32), int / 10i128.pow(ty.scale())),
                    Value::Float(float) => (if float.is_nan() { f64::NAN } else { float + 0.0 }, float as i128),
                    _ => bail!(Internal, "a variant's number is of another kind"),
                };
                let bits = if float < 0.0 { !float.to_bits() } else { float.to_bits() | 1 << 63 };
                [&[1], &bits.to_be_bytes()[..], &rising(whole)].concat()
            }
            Shape::Scalar(Value::Text(text), _) => [&[2], text.as_bytes()].concat(),
            Shape::Scalar(Value::Bytes(bytes), _) => [&[3], &bytes[..]].concat(),
            Shape::Scalar(Value::Int(ticks), ty) => {
                let nanos = ticks * if ty == Date { 86_400_000_000_000 } else { 10i128.pow(9 - ty.scale()) };
                [&[4 + u8::from(!ty.is_time())][..], &rising(nanos)].concat()
            }
            _ => [&[6], document.to_json(None)?.as_bytes()].concat(),
        })
    };
    Ok(Arc::new(
        variant::each(variants)?.map(|variant| variant?.map(key).transpose()).collect::<Result<BinaryArray>>()?,
    ))
}

fn type_names(given: &[Operand], to: &ColumnType) -> Result<ArrayRef> {
    let variants = given.first().ok_or_else(|| error!(Internal, "variant_typeof has no argument"))?.each()?;
    to.build(variant::each(&variants)?.map(|variant| {
        let Some(variant) = variant? else { return text("VARIANT_NULL") };
        text(match Document::Variant(variant).shape()? {
            Shape::Null => "VARIANT_NULL".to_owned(),
            Shape::List(items) => format!("ARRAY({})", items.len()),
            Shape::Object(members) => {
                format!("OBJECT({})", Vec::from_iter(members.into_iter().map(|(key, _)| key)).join(", "))
            }
            Shape::Scalar(flag, Boolean) => if flag == Value::Int(0) { "BOOL_FALSE" } else { "BOOL_TRUE" }.to_owned(),
            Shape::Scalar(Value::Int(int), Decimal { scale, .. }) => {
                format!(
                    "DECIMAL({}, {scale})",
                    (int.unsigned_abs().checked_ilog10().unwrap_or(0) + 1).max(scale.into())
                )
            }
            Shape::Scalar(_, ty) if ty.is_time() || ty.is_timestamp() => {
                let (kind, unit) =
                    (if ty.is_time() { "TIME" } else { "TIMESTAMP" }, if ty.scale() == 9 { "NANOS" } else { "MICROS" });
                format!("{kind}_{unit}{}", if ty.is_zoned() { "_TZ" } else { "" })
            }
            Shape::Scalar(_, ty) if ty.arrow().is_integer() => ty.catalog_name().to_ascii_uppercase(),
            Shape::Scalar(_, ty) => ty.to_string(),
        })
    }))
}
