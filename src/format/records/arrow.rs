//! What a write's options mean for an Arrow batch.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StructArray, new_null_array};
use arrow::datatypes::{DataType, Field, FieldRef, Schema};

use super::epoch;
use super::write::Conversion;
use crate::error::Result;
use crate::format::coerce::{self, Coercion};
use crate::format::column::{Column, ColumnType, Container};
use crate::format::nested::Parts;
use crate::format::table::Table;
use crate::format::types::LeafType;
use crate::format::{arrays, batches};

/// A field without the parts that have no type, which is how a reader of JSON gives `null`, `[]` and `{}`.
pub fn typed_part(field: &FieldRef) -> Option<FieldRef> {
    let data_type = match Container::of_arrow(field.data_type()) {
        None => return (!field.data_type().is_null()).then(|| field.clone()),
        Some((container, children)) => {
            let typed: Vec<_> = children.iter().filter_map(|child| Some(Field::clone(&*typed_part(child)?))).collect();
            container.can_have(typed.len()).then(|| container.arrow(typed))?
        }
    };
    Some(Field::clone(field).with_data_type(data_type).into())
}

impl Conversion {
    /// A batch with its epoch numbers as times, and with new columns on, without the parts that have no type and no column.
    pub fn prepare(&self, batch: RecordBatch, table: &Table) -> Result<RecordBatch> {
        let fields = batch.schema_ref().fields();
        if !self.new_columns && !table.columns().iter().any(has_moment) {
            return Ok(batch);
        }
        let blame = |column: &Column, error| table.blame(column, error);
        let (fields, columns) = self.prepare_fields(fields, batch.columns(), table.columns(), &blame)?;
        batches::new(Arc::new(Schema::new(fields)), columns, batch.num_rows())
    }

    fn prepare_fields(
        &self,
        fields: &[FieldRef],
        arrays: &[ArrayRef],
        columns: &[Column],
        blame: &dyn Fn(&Column, crate::error::Error) -> crate::error::Error,
    ) -> Result<(Vec<FieldRef>, Vec<ArrayRef>)> {
        let (mut kept, mut next) = ((Vec::new(), Vec::new()), 0);
        for (field, array) in fields.iter().zip(arrays) {
            let is_named = |at: &usize| columns[*at].name.eq_ignore_ascii_case(field.name());
            let array = match (next..columns.len()).chain(0..next).find(is_named) {
                Some(at) => {
                    next = at + 1;
                    self.prepare_array(field, array, &columns[at]).map_err(|error| blame(&columns[at], error))?
                }
                None if self.new_columns && typed_part(field).is_none() => continue,
                None => array.clone(),
            };
            let is_same = array.data_type() == field.data_type() && (field.is_nullable() || array.null_count() == 0);
            let retyped = || Field::new(field.name(), array.data_type().clone(), true).into();
            kept.extend([(if is_same { field.clone() } else { retyped() }, array)]);
        }
        Ok(kept)
    }

    fn prepare_array(&self, field: &FieldRef, array: &ArrayRef, column: &Column) -> Result<ArrayRef> {
        let given = Container::of_arrow(array.data_type()).map(|(container, _)| container);
        match &column.ty {
            ColumnType::Leaf(to) if epoch::is_moment(*to) && given.is_none() => self.moments(array, *to),
            ColumnType::Nested(container, children) if given == Some(*container) => {
                let is_needed = has_moment(column) || (self.new_columns && has_untyped_part(field));
                let Some(parts) = is_needed.then(|| Parts::of(array)).transpose()?.flatten() else {
                    return Ok(array.clone());
                };
                if *container == Container::Struct {
                    let blame = |field: &Column, error: crate::error::Error| {
                        error.context(format_args!("field {:?}", field.name))
                    };
                    let (fields, arrays) = self.prepare_fields(&parts.fields, &parts.children, children, &blame)?;
                    let nulls = array.as_struct().nulls().cloned();
                    return Ok(Arc::new(StructArray::try_new_with_length(fields.into(), arrays, nulls, array.len())?));
                }
                let each = parts.fields.iter().zip(&parts.children).zip(children);
                let arrays = each.map(|((field, array), child)| self.prepare_array(field, array, child));
                let arrays: Vec<_> = arrays.collect::<Result<_>>()?;
                let fields = arrays.iter().map(|array| Field::new("", array.data_type().clone(), true)).collect();
                parts.frame.fill(fields, arrays)
            }
            _ if self.takes_empty_as_null(column) && typed_part(field).is_none() => {
                Ok(new_null_array(&DataType::Null, array.len()))
            }
            _ => Ok(array.clone()),
        }
    }

    fn moments(&self, array: &ArrayRef, to: LeafType) -> Result<ArrayRef> {
        let from = LeafType::from_arrow(array.data_type()).filter(|ty| ty.is_number() && !array.data_type().is_null());
        let Some(from) = from else { return Ok(array.clone()) };
        let (unit, numbers) = (epoch::stated(self.epoch_unit, to)?, coerce::array(array, from, Coercion::Lossless)?);
        let moment = |number| epoch::moment((number, from), unit, to, Coercion::Lossless);
        arrays::build(to, (0..numbers.len()).map(|row| arrays::value_at(&numbers, from, row).map(moment).transpose()))
    }
}

fn has_moment(column: &Column) -> bool {
    column.ty.contains(&|ty| ty.leaf().is_some_and(epoch::is_moment))
}

fn has_untyped_part(field: &FieldRef) -> bool {
    match Container::of_arrow(field.data_type()) {
        Some((_, children)) => children.is_empty() || children.iter().any(has_untyped_part),
        None => field.data_type().is_null(),
    }
}
