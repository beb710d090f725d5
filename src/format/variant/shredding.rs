//! Splitting the common paths of variants off into typed columns, as Parquet's specification of shredding has it.
//!
//! Each shredded path is a struct of `value` and `typed_value`. A value goes into `typed_value` only if it has exactly that
//! type, and otherwise stays encoded in `value`, so reading gives back what was written. The library's own shredding would
//! cut `1.5` to fit a column of integers.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, NullBufferBuilder, StructArray};
use arrow::datatypes::{DataType, Field, Fields, TimeUnit};
use parquet::variant::{Variant, VariantBuilderExt, VariantMetadata, VariantValueArrayBuilder};

use crate::error::{Result, error};
use crate::format::arrays;
use crate::format::document::Shape;
use crate::format::types::LeafType::{self, *};
use crate::format::value::Value;

pub const METADATA: &str = "metadata";
pub const VALUE: &str = "value";
pub const TYPED: &str = "typed_value";

/// With fewer rows than this, the footer grows by more than the columns save.
const LEAST_ROWS: usize = 100;
const SAMPLE: usize = 1000;
/// A path is common if one in so many rows has it.
const RAREST: usize = 20;
const MOST_LEAVES: usize = 64;
const MOST_DEPTH: usize = 4;

/// Which paths of a column are shredded.
#[derive(Debug, Clone)]
pub enum Shredding {
    Leaf(LeafType),
    /// In the order of the keys.
    Object(Vec<(String, Shredding)>),
}

/// A NaN stays encoded, so that a typed column's bounds hold for all its values.
fn typed<'a>(variant: &Variant<'a, 'a>) -> Option<(Value<'a>, LeafType)> {
    if matches!(variant, Variant::Object(_) | Variant::List(_)) {
        return None;
    }
    match super::shape(variant).ok()? {
        Shape::Scalar(Value::Float(float), _) if float.is_nan() => None,
        Shape::Scalar(
            value,
            ty @ (Boolean | Int32 | Int64 | Float64 | Varchar | Date | TimestampTz | Timestamp(TimeUnit::Microsecond)),
        ) => Some((value, ty)),
        _ => None,
    }
}

impl Shredding {
    /// By a sample of some rows. `None` if nothing is worth a column.
    pub fn choose(arrays: &[&ArrayRef]) -> Result<Option<Self>> {
        let (rows, mut sample) = (arrays.iter().map(|array| array.len()).sum::<usize>(), Vec::new());
        if rows < LEAST_ROWS {
            return Ok(None);
        }
        // An even step could miss rows that come in a rhythm.
        let mut draw = fastrand::Rng::with_seed(rows as u64);
        let picked = |array: &&ArrayRef| {
            Vec::from_iter((0..array.len()).filter(|_| draw.usize(..rows) < SAMPLE).map(|row| array.slice(row, 1)))
        };
        let picked = Vec::from_iter(arrays.iter().flat_map(picked));
        for row in &picked {
            sample.extend(super::each(row)?.next().transpose()?.flatten());
        }
        Ok(Self::of(&sample, sample.len().div_ceil(RAREST).max(1), &mut { MOST_LEAVES }, 0))
    }

    fn of(values: &[Variant<'_, '_>], least: usize, leaves: &mut usize, depth: usize) -> Option<Self> {
        let (mut members, mut types, mut objects) = (BTreeMap::<_, Vec<_>>::new(), Vec::<(LeafType, usize)>::new(), 0);
        for value in values {
            if let Variant::Object(object) = value {
                objects += 1;
                object.iter().for_each(|(key, value)| members.entry(key).or_default().push(value));
            } else if let Some((_, ty)) = typed(value) {
                match types.iter_mut().find(|(known, _)| *known == ty) {
                    Some((_, count)) => *count += 1,
                    None => types.push((ty, 1)),
                }
            }
        }
        if let Some((ty, _)) =
            types.into_iter().max_by_key(|(_, count)| *count).filter(|(_, count)| *count >= least.max(objects))
        {
            *leaves = leaves.checked_sub(1)?;
            return Some(Self::Leaf(ty));
        }
        let (mut members, mut names) = (Vec::from_iter(members), HashSet::new());
        members.sort_by_key(|(_, values)| std::cmp::Reverse(values.len()));
        // DuckDB reads the keys as a struct's fields, which need names that differ in more than their case.
        members.retain(|(key, values)| {
            depth < MOST_DEPTH
                && values.len() >= least
                && !key.is_empty()
                && !key.contains('\0')
                && names.insert(key.to_lowercase())
        });
        let field =
            |(key, values): (&str, Vec<_>)| Some((key.to_owned(), Self::of(&values, least, leaves, depth + 1)?));
        let mut fields = Vec::from_iter(members.into_iter().filter_map(field));
        fields.sort_by(|a, b| a.0.cmp(&b.0));
        (!fields.is_empty()).then_some(Self::Object(fields))
    }

    fn fields(&self) -> Vec<Field> {
        vec![Field::new(VALUE, DataType::BinaryView, true), self.typed_field()]
    }

    pub fn typed_field(&self) -> Field {
        match self {
            Self::Leaf(ty) => ty.field(TYPED, true),
            Self::Object(fields) => {
                let field = |(key, within): &(String, Self)| Field::new_struct(key, within.fields(), false);
                Field::new_struct(TYPED, Vec::from_iter(fields.iter().map(field)), true)
            }
        }
    }

    /// Those of a whole column.
    pub fn column_fields(&self) -> Fields {
        [Field::new(METADATA, DataType::BinaryView, false)].into_iter().chain(self.fields()).collect()
    }

    pub fn apply(&self, array: &ArrayRef) -> Result<ArrayRef> {
        let whole = array.as_struct_opt().ok_or_else(|| error!(Internal, "{} is no variant", array.data_type()))?;
        let (mut builder, metadata) = (Builder::new(self, array.len()), whole.column(0));
        for (row, variant) in super::each(array)?.enumerate() {
            match variant? {
                Some(variant) => {
                    builder.append(variant, &VariantMetadata::new(metadata.as_binary_view().value(row)))?
                }
                None => builder.skip(),
            }
        }
        let columns = [metadata.clone()].into_iter().chain(builder.finish(self)?).collect();
        Ok(Arc::new(StructArray::try_new(self.column_fields(), columns, array.nulls().cloned())?))
    }
}

struct Builder<'a> {
    values: VariantValueArrayBuilder,
    typed: Typed<'a>,
}

enum Typed<'a> {
    Leaf(LeafType, Vec<Option<Value<'a>>>),
    Object(Vec<(&'a str, Builder<'a>)>, NullBufferBuilder),
}

impl<'a> Builder<'a> {
    fn new(shredding: &'a Shredding, rows: usize) -> Self {
        let typed = match shredding {
            Shredding::Leaf(ty) => Typed::Leaf(*ty, Vec::with_capacity(rows)),
            Shredding::Object(fields) => Typed::Object(
                fields.iter().map(|(key, within)| (key.as_str(), Self::new(within, rows))).collect(),
                NullBufferBuilder::new(rows),
            ),
        };
        Self { values: VariantValueArrayBuilder::new(rows), typed }
    }

    /// For a row that lacks the path.
    fn skip(&mut self) {
        self.values.append_null();
        self.skip_typed();
    }

    fn skip_typed(&mut self) {
        match &mut self.typed {
            Typed::Leaf(_, values) => values.push(None),
            Typed::Object(fields, nulls) => {
                nulls.append_null();
                fields.iter_mut().for_each(|(_, field)| field.skip());
            }
        }
    }

    fn append(&mut self, variant: Variant<'a, 'a>, metadata: &VariantMetadata<'a>) -> Result<()> {
        match (&mut self.typed, &variant) {
            (Typed::Leaf(ty, values), _) if let Some((value, _)) = typed(&variant).filter(|(_, own)| own == ty) => {
                values.push(Some(value));
                self.values.append_null();
            }
            (Typed::Object(fields, nulls), Variant::Object(object)) => {
                nulls.append_non_null();
                // Both are in the order of their keys.
                let (mut fields, mut others) = (fields.iter_mut().peekable(), Vec::new());
                for (key, value) in object.iter() {
                    while let Some((_, missing)) = fields.next_if(|(name, _)| *name < key) {
                        missing.skip();
                    }
                    match fields.next_if(|(name, _)| *name == key) {
                        Some((_, field)) => field.append(value, metadata)?,
                        None => others.push((key, value)),
                    }
                }
                fields.for_each(|(_, missing)| missing.skip());
                if others.is_empty() {
                    self.values.append_null();
                } else {
                    let mut builder = self.values.builder_ext(metadata);
                    let mut rest = builder.try_new_object()?;
                    others.into_iter().try_for_each(|(key, value)| rest.try_insert_bytes(key, value))?;
                    rest.finish();
                }
            }
            _ => {
                self.values.append_value(variant);
                self.skip_typed();
            }
        }
        Ok(())
    }

    fn finish(self, shredding: &Shredding) -> Result<[ArrayRef; 2]> {
        let typed = match (self.typed, shredding, shredding.typed_field().data_type()) {
            (Typed::Leaf(ty, values), ..) => arrays::build(ty, values.into_iter().map(Ok))?,
            (Typed::Object(builders, mut nulls), Shredding::Object(fields), DataType::Struct(arrow)) => {
                let field = |((_, builder), (_, within)): ((_, Self), &(_, Shredding))| {
                    Ok(Arc::new(StructArray::try_new(within.fields().into(), builder.finish(within)?.into(), None)?)
                        as ArrayRef)
                };
                let columns = builders.into_iter().zip(fields).map(field).collect::<Result<_>>()?;
                Arc::new(StructArray::try_new(arrow.clone(), columns, nulls.finish())?)
            }
            _ => return Err(error!(Internal, "a variant was shredded by another plan")),
        };
        Ok([Arc::new(self.values.build()?), typed])
    }
}
