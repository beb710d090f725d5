//! Mending the order of keys in variants. DuckDB marks a dictionary as sorted whether it is or not,
//! and lists an object's fields as they were given. The encoding requires both to be true.

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use parquet::variant::VariantMetadata;

use crate::error::Result;
use crate::format::nested::Parts;

const SORTED: u8 = 1 << 4;
const OBJECT: u8 = 2;
const ARRAY: u8 = 3;
const MOST_DEPTH: usize = 256;

/// The same variants, shredded or not. What is damaged is left for validation to find.
pub fn mend(variants: &ArrayRef) -> Result<ArrayRef> {
    let Some(given) = variants.as_struct_opt().and_then(|parts| parts.column_by_name("metadata")) else {
        return Ok(variants.clone());
    };
    let unmark = |metadata: &[u8]| match metadata.split_first() {
        Some((header, rest)) if VariantMetadata::try_new(metadata).is_err() => [&[header & !SORTED], rest].concat(),
        _ => metadata.to_vec(),
    };
    let metadata = BinaryViewArray::from_iter(
        cast(given, &DataType::BinaryView)?.as_binary_view().iter().map(|bytes| bytes.map(unmark)),
    );
    let keys: Vec<_> = metadata.iter().map(|bytes| VariantMetadata::try_new(bytes?).ok()).collect();
    mend_within(variants, &metadata, &Vec::from_iter(keys.iter().map(Option::as_ref)))
}

/// `keys` has the dictionary for each of the array's rows.
fn mend_within(
    array: &ArrayRef,
    metadata: &BinaryViewArray,
    keys: &[Option<&VariantMetadata<'_>>],
) -> Result<ArrayRef> {
    let Some(Parts { frame, fields, children }) = Parts::of(array)? else { return Ok(array.clone()) };
    let mut mended = Vec::new();
    for (field, child) in fields.iter().zip(&children) {
        let mut own = keys.to_vec();
        if let Some(offsets) = &frame.offsets {
            own = vec![None; child.len()];
            offsets.windows(2).zip(keys).for_each(|(ends, keys)| own[ends[0] as usize..ends[1] as usize].fill(*keys));
        }
        mended.push(match (field.name().as_str(), child.data_type().is_binary()) {
            ("metadata", true) => cast(metadata, child.data_type())?,
            ("value", true) => {
                let sort = |(value, keys): (Option<&[u8]>, Option<&VariantMetadata<'_>>)| {
                    let mut value = value?.to_vec();
                    keys.and_then(|keys| sort_fields(&mut value, keys, 0));
                    Some(value)
                };
                let values = cast(child, &DataType::BinaryView)?;
                cast(&BinaryViewArray::from_iter(values.as_binary_view().iter().zip(own).map(sort)), child.data_type())?
            }
            _ => mend_within(child, metadata, &own)?,
        });
    }
    let typed =
        fields.iter().zip(&mended).map(|(field, child)| (**field).clone().with_data_type(child.data_type().clone()));
    frame.fill(typed.collect(), mended)
}

fn number(bytes: &[u8]) -> usize {
    bytes.iter().rev().fold(0, |number, byte| number << 8 | usize::from(*byte))
}

/// An object is a header, a count, its fields' ids, their offsets and their values; an array has no ids.
/// The values may lie in any order, so only the ids and offsets move.
fn sort_fields(value: &mut [u8], keys: &VariantMetadata<'_>, depth: usize) -> Option<()> {
    let (header, rest) = value.split_first_mut().filter(|_| depth < MOST_DEPTH)?;
    let (kind, bits) = (*header & 3, usize::from(*header >> 2));
    let (id_width, is_large) = match kind {
        OBJECT => ((bits >> 2 & 3) + 1, bits >> 4 & 1 == 1),
        ARRAY => (0, bits >> 2 & 1 == 1),
        _ => return Some(()),
    };
    let (count, rest) = rest.split_at_mut_checked(if is_large { 4 } else { 1 })?;
    let (count, width) = (number(count), (bits & 3) + 1);
    let (ids, rest) = rest.split_at_mut_checked(count * id_width)?;
    let (offsets, values) = rest.split_at_mut_checked((count + 1) * width)?;
    let mut starts: Vec<_> = offsets.chunks(width).map(number).collect();
    starts.sort_unstable();
    starts.windows(2).try_for_each(|ends| sort_fields(values.get_mut(ends[0]..ends[1])?, keys, depth + 1))?;
    if kind == OBJECT {
        let field = |(id, offset): (&[u8], &[u8])| Some((keys.get(number(id)).ok()?, id.to_vec(), offset.to_vec()));
        let mut fields = ids.chunks(id_width).zip(offsets.chunks(width)).map(field).collect::<Option<Vec<_>>>()?;
        fields.sort_unstable();
        for ((id, offset), field) in ids.chunks_mut(id_width).zip(offsets.chunks_mut(width)).zip(fields) {
            id.copy_from_slice(&field.1);
            offset.copy_from_slice(&field.2);
        }
    }
    Some(())
}
