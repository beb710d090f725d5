//! VARIANT values, in Parquet's encoding. They are held whole, however a file has shredded them.

mod order;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, StructArray};
use arrow::buffer::NullBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Fields};
use parquet::variant::{
    Variant, VariantArray, VariantArrayBuilder, VariantBuilderExt, cast_to_variant, json_to_variant, unshred_variant,
    variant_to_json,
};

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
        return from_array(&encode(array)?.into());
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

fn encode(array: &ArrayRef) -> Result<VariantArray> {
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

/// The first whole number in JSON that is too large for 64 bits, and so would be rounded.
fn huge_integer(json: &str) -> Option<&str> {
    let (mut in_string, mut is_escaped) = (false, false);
    let mut numbers = json.split(|c: char| {
        in_string ^= c == '"' && !is_escaped;
        is_escaped = in_string && c == '\\' && !is_escaped;
        in_string || !(c.is_ascii_digit() || "+-.eE".contains(c))
    });
    numbers.find(|number| number.len() > 18 && !number.contains(['.', 'e', 'E']) && number.parse::<i64>().is_err())
}

pub fn from_json(json: &ArrayRef) -> Result<ArrayRef> {
    if let Some(number) = cast(json, &DataType::Utf8View)?.as_string_view().iter().flatten().find_map(huge_integer) {
        bail!(Invalid, "the integer {number:.80} does not fit type VARIANT without losing digits");
    }
    from_array(&json_to_variant(json)?.into())
}

/// Variants, or any other values, as JSON text.
pub fn to_json(array: &ArrayRef) -> Result<ArrayRef> {
    let (fields, parts, nulls) = from_array(array)?.as_struct().clone().into_parts();
    // The encoder takes plain binary only.
    let fields = fields.iter().map(|field| (**field).clone().with_data_type(DataType::Binary)).collect();
    let parts = parts.iter().map(|part| cast(part, &DataType::Binary)).collect::<Result<_, _>>()?;
    let plain: ArrayRef = Arc::new(StructArray::try_new(fields, parts, nulls)?);
    Ok(cast(&variant_to_json(&plain)?, &DataType::Utf8View)?)
}

/// As [`to_json`], but a variant that is a string gives just that.
pub fn to_text(array: &ArrayRef) -> Result<ArrayRef> {
    let text = |json: &str| serde_json::from_str::<String>(json).unwrap_or_else(|_| json.to_owned());
    Ok(Arc::new(arrow::array::StringViewArray::from_iter(
        to_json(array)?.as_string_view().iter().map(|json| json.map(text)),
    )))
}

pub(super) fn value_at(array: &dyn Array, row: usize) -> Option<Value<'static>> {
    let part = |part: &ArrayRef| Some(Value::Bytes(part.as_binary_view_opt()?.value(row).to_vec().into()));
    Some(Value::Items(array.as_struct_opt()?.columns().iter().map(part).collect()))
}

pub(super) fn build(values: Vec<Option<Value<'_>>>) -> Result<ArrayRef> {
    let mut pairs = Vec::with_capacity(values.len());
    for value in &values {
        pairs.push(match value {
            None => None,
            Some(Value::Items(parts)) if let [Some(Value::Bytes(metadata)), Some(Value::Bytes(value))] = &parts[..] => {
                Some([metadata, value])
            }
            Some(other) => bail!(Invalid, "{other:?} is not a variant"),
        });
    }
    let part = |index: usize| {
        Arc::new(BinaryViewArray::from_iter(pairs.iter().map(|pair| pair.map(|pair| &pair[index][..])))) as _
    };
    let nulls = pairs.iter().map(Option::is_some).collect();
    Ok(Arc::new(StructArray::try_new(fields(), vec![part(0), part(1)], Some(nulls))?))
}
