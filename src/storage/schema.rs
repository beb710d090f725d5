//! How columns are held in Parquet.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, FixedSizeBinaryArray, StringViewArray};
use arrow::datatypes::{DataType, Field, IntervalMonthDayNano, IntervalMonthDayNanoType, Schema, TimeUnit};
use parquet::arrow::{ArrowSchemaConverter, PARQUET_FIELD_ID_META_KEY};
use parquet::basic::{ConvertedType, LogicalType, Repetition, Type as Physical};
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use crate::error::Result;
use crate::format::coerce::{self, Coercion};
use crate::format::column::{Column, ColumnType, Container};
use crate::format::layout::Layout;
use crate::format::nested::{self, Parts};
use crate::format::types::LeafType;
use crate::format::value::Value;
use crate::format::variant::shredding::{METADATA, Shredding, VALUE};
use crate::format::{arrays, text};

/// How a file holds intervals and 128-bit integers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// As DuckDB writes them: Parquet's interval, which has no sign and ends at milliseconds, and a double.
    Usual,
    /// As text, which any reader of the format casts to the column's type. For values that the usual form would change.
    Spelled,
}

fn pack_interval(span: IntervalMonthDayNano) -> Option<Vec<u8>> {
    let millis = i32::try_from(span.nanoseconds / 1_000_000).ok().filter(|_| span.nanoseconds % 1_000_000 == 0)?;
    let parts = [span.months, span.days, millis];
    parts.iter().all(|part| *part >= 0).then(|| parts.map(i32::to_le_bytes).concat())
}

fn has_two_forms(ty: &ColumnType) -> bool {
    ty.leaf().is_some_and(|leaf| leaf.is_wide() || leaf == LeafType::Interval)
}

impl Form {
    /// The form that these values need.
    pub fn needed(column: &Column, array: &ArrayRef) -> Result<Self> {
        let mut form = Form::Usual;
        if column.ty.contains(&has_two_forms) {
            nested::walk(column, array, &mut |column, array| {
                let misfits = |row| match column.ty.value_at(array, row) {
                    Some(Value::Wide(int)) => {
                        int.to_i128().is_none_or(|int| int.unsigned_abs() > 1 << f64::MANTISSA_DIGITS)
                    }
                    Some(Value::Interval(span)) => pack_interval(span).is_none(),
                    _ => false,
                };
                if has_two_forms(&column.ty) && (0..array.len()).any(misfits) {
                    form = Form::Spelled;
                }
            })?;
        }
        Ok(form)
    }

    /// The type that a leaf is converted to on its way to a file.
    fn stand_in(self, ty: LeafType) -> LeafType {
        match ty {
            LeafType::Timestamp(TimeUnit::Second) => LeafType::Timestamp(TimeUnit::Microsecond),
            _ if self == Form::Spelled && has_two_forms(&ty.into()) => LeafType::Varchar,
            _ if ty.is_wide() => LeafType::Float64,
            other => other,
        }
    }

    /// A column's values as the Parquet writer takes them.
    pub fn store(self, ty: &ColumnType, array: &ArrayRef) -> Result<ArrayRef> {
        let differs =
            |ty: &ColumnType| ty.leaf().is_some_and(|leaf| leaf == LeafType::Interval || self.stand_in(leaf) != leaf);
        match (ty.leaf().map(|leaf| (leaf, self.stand_in(leaf))), ty.contains(&differs)) {
            (_, false) => Ok(array.clone()),
            (Some((_, LeafType::Interval)), _) => {
                let packed = array.as_primitive::<IntervalMonthDayNanoType>().iter().map(|span| pack_interval(span?));
                Ok(Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(packed, 12)?))
            }
            (Some((leaf, LeafType::Varchar)), _) => {
                let spell = |row| arrays::value_at(array, leaf, row).map(|value| text::format(&value, leaf));
                Ok(Arc::new(StringViewArray::from_iter((0..array.len()).map(spell))))
            }
            (Some((_, stand_in)), _) => coerce::array(array, stand_in, Coercion::Lossless),
            (None, _) => {
                let Some(Parts { frame, children, .. }) = Parts::of(array)? else { return Ok(array.clone()) };
                let children: Vec<_> = ty
                    .children()
                    .iter()
                    .zip(&children)
                    .map(|(child, array)| self.store(&child.ty, array))
                    .collect::<Result<_>>()?;
                let fields = ty
                    .children()
                    .iter()
                    .zip(&children)
                    .map(|(child, array)| Field::new(&child.name, array.data_type().clone(), true));
                frame.fill(fields.collect(), children)
            }
        }
    }

    /// The Arrow schema of what [`Form::store`] gives, and the Parquet schema that it is written under.
    pub fn schemas(
        self,
        layout: &Layout,
        shreddings: &BTreeMap<usize, Shredding>,
    ) -> Result<(Schema, SchemaDescriptor)> {
        let (mut fields, mut types) = (Vec::new(), Vec::new());
        for (index, column) in layout.columns.iter().enumerate() {
            let stored = match shreddings.get(&index) {
                Some(shredding) => DataType::Struct(shredding.column_fields()),
                None => self.store(&column.ty, &column.ty.repeat(None, 0)?)?.data_type().clone(),
            };
            fields.push(Field::new(&column.name, stored, true));
            types.push(self.parquet_type(column, Repetition::OPTIONAL, shreddings.get(&index))?);
        }
        Ok((
            Schema::new(fields),
            SchemaDescriptor::new(Type::group_type_builder("schema").with_fields(types).build()?.into()),
        ))
    }

    fn parquet_type(self, column: &Column, repetition: Repetition, shredding: Option<&Shredding>) -> Result<TypePtr> {
        let (name, id) = (column.name.as_str(), i32::try_from(column.id.0).ok());
        let group = |logical, fields| {
            Type::group_type_builder(name)
                .with_repetition(repetition)
                .with_id(id)
                .with_logical_type(logical)
                .with_fields(fields)
                .build()
        };
        let primitive = |physical| Type::primitive_type_builder(name, physical).with_repetition(repetition).with_id(id);
        let children = || {
            let is_key = |index| index == 0 && matches!(column.ty, ColumnType::Nested(Container::Map, _));
            let each = column.ty.children().iter().enumerate();
            each.map(|(index, child)| {
                self.parquet_type(child, if is_key(index) { Repetition::REQUIRED } else { Repetition::OPTIONAL }, None)
            })
            .collect::<Result<Vec<_>>>()
        };
        let repeated = |name| {
            Ok::<_, crate::error::Error>(vec![
                Type::group_type_builder(name)
                    .with_repetition(Repetition::REPEATED)
                    .with_fields(children()?)
                    .build()?
                    .into(),
            ])
        };
        let part = |name, repetition| {
            Type::primitive_type_builder(name, Physical::BYTE_ARRAY).with_repetition(repetition).build().map(Arc::new)
        };
        Ok(Arc::new(match (&column.ty, column.ty.leaf().map(|leaf| self.stand_in(leaf))) {
            (ColumnType::Nested(Container::List, _), _) => group(Some(LogicalType::List), repeated("list")?),
            (ColumnType::Nested(Container::Map, _), _) => group(Some(LogicalType::Map), repeated("key_value")?),
            (_, None) => group(None, children()?),
            (_, Some(LeafType::Variant)) => {
                let mut parts = vec![part(METADATA, Repetition::REQUIRED)?, part(VALUE, Repetition::OPTIONAL)?];
                if let Some(shredding) = shredding {
                    let typed = ArrowSchemaConverter::new().convert(&Schema::new(vec![shredding.typed_field()]))?;
                    parts.extend_from_slice(typed.root_schema().get_fields());
                }
                group(Some(LogicalType::variant(Some(1))), parts)
            }
            (_, Some(LeafType::Geometry)) => {
                primitive(Physical::BYTE_ARRAY).with_logical_type(Some(LogicalType::geometry(None))).build()
            }
            (_, Some(LeafType::TimeTz)) => primitive(Physical::INT64)
                .with_logical_type(Some(LogicalType::time(true, parquet::basic::TimeUnit::MICROS)))
                .build(),
            (_, Some(LeafType::Interval)) => primitive(Physical::FIXED_LEN_BYTE_ARRAY)
                .with_length(12)
                .with_converted_type(ConvertedType::INTERVAL)
                .build(),
            (_, Some(leaf)) => {
                let mut field = leaf.field(name, repetition == Repetition::OPTIONAL);
                field.metadata_mut().insert(PARQUET_FIELD_ID_META_KEY.to_owned(), column.id.to_string());
                return Ok(ArrowSchemaConverter::new().convert(&Schema::new(vec![field]))?.column(0).self_type_ptr());
            }
        }?))
    }
}

/// A file's schema with its intervals as plain bytes, or `None` if it has none. The Parquet reader
/// would drop their months.
pub fn with_raw_intervals(schema: &SchemaDescriptor) -> Result<Option<SchemaDescriptor>> {
    fn rebuild(ty: &TypePtr) -> parquet::errors::Result<TypePtr> {
        let info = ty.get_basic_info();
        let id = info.has_id().then(|| info.id());
        let rebuilt = match &**ty {
            Type::GroupType { fields, .. } => {
                let group = Type::group_type_builder(info.name())
                    .with_id(id)
                    .with_converted_type(info.converted_type())
                    .with_logical_type(info.logical_type_ref().cloned())
                    .with_fields(fields.iter().map(rebuild).collect::<Result<_, _>>()?);
                if info.has_repetition() { group.with_repetition(info.repetition()) } else { group }.build()
            }
            Type::PrimitiveType { physical_type, type_length, .. }
                if info.converted_type() == ConvertedType::INTERVAL =>
            {
                Type::primitive_type_builder(info.name(), *physical_type)
                    .with_id(id)
                    .with_repetition(info.repetition())
                    .with_length(*type_length)
                    .build()
            }
            Type::PrimitiveType { .. } => return Ok(ty.clone()),
        };
        rebuilt.map(Arc::new)
    }
    if schema.columns().iter().all(|leaf| leaf.converted_type() != ConvertedType::INTERVAL) {
        return Ok(None);
    }
    Ok(Some(SchemaDescriptor::new(rebuild(&schema.root_schema_ptr())?)))
}
