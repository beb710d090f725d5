//! VARIANT values, in Parquet's encoding. They are held whole, however a file has shredded them.

mod encoding;
pub mod keys;
mod order;
pub mod shredding;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, StructArray};
use arrow::buffer::NullBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Fields};
use parquet::variant::{
    Variant, VariantArray, VariantArrayBuilder, VariantBuilderExt, cast_to_variant, unshred_variant,
};

pub use encoding::encode;
pub(super) use encoding::{encode_one, shape};

use super::document::{Document, Strictness};
use super::path::{Step, position};
use super::types::LeafType;
use super::value::Value;
use crate::error::{Result, bail, error};

/// The encoding of a null. As in DuckDB, a variant that is just that is SQL's NULL.
const NULL: &[u8] = &[0];

pub fn fields() -> Fields {
    vec![Field::new("metadata", DataType::BinaryView, false), Field::new("value", DataType::BinaryView, true)].into()
}

/// Whether an Arrow type is one in which variants come, shredded or not.
pub fn is_storage(data_type: &DataType) -> bool {
    let DataType::Struct(fields) = data_type else { return false };
    fields.len() > 1
        && fields.find("metadata").is_some_and(|(_, field)| field.data_type().is_binary())
        && fields.iter().all(|field| ["metadata", "value", "typed_value"].contains(&field.name().as_str()))
}

/// Variants in any of their forms, or any other values, as variants of our one form.
pub fn from_array(array: &ArrayRef) -> Result<ArrayRef> {
    if !is_storage(array.data_type()) {
        return from_array(&of_plain(array)?.into());
    }
    let whole = unshred_variant(&VariantArray::try_new(&order::mend(array)?)?)?;
    let [metadata, values] =
        [whole.metadata_column(), whole.value_column()].map(|part| cast(part, &DataType::BinaryView));
    let (metadata, values) = (metadata?, values?);
    let mut valid = Vec::with_capacity(whole.len());
    for (row, pair) in metadata.as_binary_view().iter().zip(values.as_binary_view()).enumerate() {
        valid.push(match pair {
            (Some(metadata), Some(value)) if whole.is_valid(row) && value != NULL => {
                Variant::try_new(metadata, value).map(|_| true)?
            }
            _ => false,
        });
    }
    let nulls = NullBuffer::from(valid);
    Ok(Arc::new(StructArray::try_new(fields(), vec![metadata, values], Some(nulls))?))
}

fn of_plain(array: &ArrayRef) -> Result<VariantArray> {
    let Some(uuids) = array.as_fixed_size_binary_opt().filter(|bytes| bytes.value_length() == 16) else {
        return cast_to_variant(array).map_err(|cause| {
            error!(Invalid, "a value of Arrow type {} does not fit type VARIANT: {cause}", array.data_type())
        });
    };
    let mut variants = VariantArrayBuilder::new(uuids.len());
    for bytes in uuids {
        match bytes.and_then(|bytes| uuid::Uuid::from_slice(bytes).ok()) {
            Some(uuid) => variants.append_value(uuid),
            None => variants.append_null(),
        }
    }
    Ok(variants.build())
}

pub fn from_json(json: &ArrayRef) -> Result<ArrayRef> {
    encode(cast(json, &DataType::Utf8View)?.as_string_view().iter().map(|json| Ok(json.map(Document::of_json))), false)
}

/// Variants, or any other values, as JSON text.
pub fn to_json(array: &ArrayRef) -> Result<ArrayRef> {
    super::coerce::documents(
        &from_array(array)?,
        &LeafType::Variant.into(),
        &LeafType::Json.into(),
        Strictness::Exact,
        None,
    )
}

/// Each variant of an array in our one form.
pub fn each(array: &dyn Array) -> Result<impl ExactSizeIterator<Item = Result<Option<Variant<'_, '_>>>>> {
    let part =
        |index| array.as_struct_opt()?.columns().get(index).and_then(|part: &ArrayRef| part.as_binary_view_opt());
    let (metadata, values) =
        part(0).zip(part(1)).ok_or_else(|| error!(Internal, "{} is no variant", array.data_type()))?;
    Ok((0..array.len()).map(|row| {
        Ok(array.is_valid(row).then(|| Variant::try_new(metadata.value(row), values.value(row))).transpose()?)
    }))
}

pub(super) fn decode<'a>(value: &'a Value<'_>) -> Result<Variant<'a, 'a>> {
    let [metadata, value] = parts(value)?;
    Ok(Variant::try_new(metadata, value)?)
}

fn parts<'a>(value: &'a Value<'_>) -> Result<[&'a [u8]; 2]> {
    match value {
        Value::Items(parts) if let [Some(Value::Bytes(metadata)), Some(Value::Bytes(value))] = &parts[..] => {
            Ok([metadata, value])
        }
        _ => bail!(Invalid, "a value is not a variant"),
    }
}

/// What a variant has at a path of keys and indexes. A null there counts as nothing.
pub fn find<'a>(variant: Variant<'a, 'a>, steps: &[Step]) -> Option<Variant<'a, 'a>> {
    let found = steps.iter().try_fold(variant, |variant, step| match (variant, step) {
        (Variant::Object(object), Step::Key(key)) => object.get(key),
        (Variant::List(list), Step::Index(index)) => list.get(position(*index, list.len())?),
        _ => None,
    });
    found.filter(|found| *found != Variant::Null)
}

pub(super) fn value_at(array: &dyn Array, row: usize) -> Option<Value<'static>> {
    let part = |part: &ArrayRef| Some(Value::Bytes(part.as_binary_view_opt()?.value(row).to_vec().into()));
    Some(Value::Items(array.as_struct_opt()?.columns().iter().map(part).collect()))
}

pub(super) fn build(values: Vec<Option<Value<'_>>>) -> Result<ArrayRef> {
    let pairs = values.iter().map(|value| value.as_ref().map(parts).transpose()).collect::<Result<Vec<_>>>()?;
    let part =
        |index: usize| Arc::new(BinaryViewArray::from_iter(pairs.iter().map(|pair| pair.map(|pair| pair[index])))) as _;
    let nulls = pairs.iter().map(Option::is_some).collect();
    Ok(Arc::new(StructArray::try_new(fields(), vec![part(0), part(1)], Some(nulls))?))
}
