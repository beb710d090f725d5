//! Variants as flat bytes that are equal where the variants are, for grouping.
//!
//! A string is its own bytes, so that a shredded column of strings needs no encoding. Any other value begins with a byte
//! that no UTF-8 text has.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use parquet::variant::Variant;

use crate::error::{Result, error};
use crate::format::document::Document;

const BOOLEAN: u8 = 0xfd;
const INTEGER: u8 = 0xfe;
/// Followed by the length of the metadata, that, and the value.
const ENCODED: u8 = 0xff;

fn of_boolean(flag: bool) -> [u8; 2] {
    [BOOLEAN, flag.into()]
}

fn of_integer(int: i64) -> [u8; 9] {
    let mut key = [INTEGER; 9];
    key[1..].copy_from_slice(&int.to_le_bytes());
    key
}

/// Of variants in our one form.
pub fn of_variants(variants: &ArrayRef) -> Result<ArrayRef> {
    let spelled = super::encode(super::each(variants)?.map(|variant| Ok(variant?.map(Document::Variant))), true)?;
    let part = |index, row| spelled.as_struct().column(index).as_binary_view().value(row);
    let key = |row, variant: Variant<'_, '_>| match variant {
        _ if let Some(text) = variant.as_string() => text.as_bytes().to_vec(),
        Variant::BooleanTrue | Variant::BooleanFalse => of_boolean(variant == Variant::BooleanTrue).to_vec(),
        Variant::Int64(int) => of_integer(int).to_vec(),
        _ => [&[ENCODED][..], &(part(0, row).len() as u32).to_le_bytes(), part(0, row), part(1, row)].concat(),
    };
    let keys = super::each(&spelled)?.enumerate().map(|(row, variant)| Ok(variant?.map(|variant| key(row, variant))));
    Ok(Arc::new(keys.collect::<Result<BinaryArray>>()?))
}

/// Of a shredded path's typed column.
pub fn of_typed(typed: &ArrayRef) -> Result<ArrayRef> {
    Ok(match typed.data_type() {
        ty if ty.is_string() => cast(typed, &DataType::Binary)?,
        ty if ty.is_signed_integer() => {
            let ints = cast(typed, &DataType::Int64)?;
            Arc::new(BinaryArray::from_iter(ints.as_primitive::<Int64Type>().iter().map(|int| int.map(of_integer))))
        }
        DataType::Boolean => {
            Arc::new(BinaryArray::from_iter(typed.as_boolean().iter().map(|flag| flag.map(of_boolean))))
        }
        _ => of_variants(&super::from_array(typed)?)?,
    })
}

fn decode(key: &[u8]) -> Option<Variant<'_, '_>> {
    match key {
        [BOOLEAN, flag] => Some((*flag != 0).into()),
        [INTEGER, int @ ..] => Some(i64::from_le_bytes(int.try_into().ok()?).into()),
        [ENCODED, rest @ ..] => {
            let (length, parts) = rest.split_first_chunk()?;
            let (metadata, value) = parts.split_at_checked(u32::from_le_bytes(*length) as usize)?;
            Variant::try_new(metadata, value).ok()
        }
        text => str::from_utf8(text).ok().map(Variant::from),
    }
}

pub fn to_variants(keys: &ArrayRef) -> Result<ArrayRef> {
    let no_key = || error!(Internal, "a value is not the key of a variant");
    let document = |key| decode(key).map(Document::Variant).ok_or_else(no_key);
    let keys = keys.as_binary_opt::<i32>().ok_or_else(no_key)?;
    super::encode(keys.iter().map(|key| key.map(document).transpose()), false)
}
