//! Giving an array the type of a column, at every depth.
//!
//! Stored fields are found by id, so that those renamed, dropped or added since come out right. A
//! writer's fields are found by name.

use std::collections::HashSet;

use arrow::array::{Array, ArrayRef, AsArray, new_null_array};
use arrow::datatypes::{DataType, FieldRef};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use serde::{Deserialize, Serialize};

use super::coerce::{self, Coercion};
use super::column::{Column, ColumnType, Container};
use super::ids::ColumnId;
use super::mapping::NameMapping;
use super::nested::Parts;
use super::text;
use crate::error::{Result, bail, error};

/// Which column each of some stored fields is, and likewise for the fields within each.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FieldIds(pub Vec<(Option<ColumnId>, FieldIds)>);

/// The fields within an Arrow field.
pub fn children(field: &FieldRef) -> &[FieldRef] {
    Container::of_arrow(field.data_type()).map_or(&[], |(_, children)| children)
}

impl FieldIds {
    /// For fields that are these columns, in order.
    pub fn of_columns(columns: &[Column]) -> Self {
        Self(columns.iter().map(|column| (Some(column.id), Self::of_columns(column.ty.children()))).collect())
    }

    /// For the fields of a Parquet file, which carry their ids.
    pub fn of_file(fields: &[FieldRef]) -> Self {
        let id = |field: &FieldRef| Some(ColumnId(field.metadata().get(PARQUET_FIELD_ID_META_KEY)?.parse().ok()?));
        Self(fields.iter().map(|field| (id(field), Self::of_file(children(field)))).collect())
    }

    /// For the fields of a lake's file: by its name mapping, or else by their own ids. With neither, the format takes
    /// them to be the columns that are `in_order`.
    pub fn of_stored(fields: &[FieldRef], mapping: Option<&NameMapping>, in_order: &[Column]) -> Self {
        match mapping {
            Some(mapping) => mapping.ids(fields),
            None => Some(Self::of_file(fields)).filter(Self::has_any).unwrap_or_else(|| Self::of_columns(in_order)),
        }
    }

    /// Whether any of the outermost fields has an id.
    pub fn has_any(&self) -> bool {
        self.0.iter().any(|(id, _)| id.is_some())
    }

    /// The position of a column, and the ids within it.
    pub fn find(&self, id: ColumnId) -> Option<(usize, &FieldIds)> {
        // The ids nearly always ascend. The reader's own columns, which have none, come last.
        let found = self.0.binary_search_by_key(&(false, Some(id)), |(known, _)| (known.is_none(), *known)).ok();
        let index = found.or_else(|| self.0.iter().position(|(known, _)| *known == Some(id)))?;
        Some((index, &self.0[index].1))
    }
}

impl ColumnType {
    /// A stored array, with `ids` for the fields within it, as this type.
    pub fn read(&self, array: &ArrayRef, ids: &FieldIds) -> Result<ArrayRef> {
        self.reshape(array, Some(ids), Coercion::Stored)
    }

    /// A writer's array as this type, or the reason that it does not fit.
    pub fn coerce(&self, array: &ArrayRef, coercion: Coercion) -> Result<ArrayRef> {
        self.reshape(array, None, coercion)
    }

    fn reshape(&self, array: &ArrayRef, ids: Option<&FieldIds>, coercion: Coercion) -> Result<ArrayRef> {
        let (container, columns) = match self {
            Self::Leaf(leaf) => return coerce::array(array, *leaf, coercion),
            Self::Nested(container, columns) => (*container, columns),
            Self::Unknown(_) => bail!(Unsupported, "type {self} is not supported"),
        };
        let given = array.data_type();
        if *given == DataType::Null || (ids.is_some() && array.null_count() == array.len()) {
            return Ok(new_null_array(&self.arrow(), array.len()));
        }
        if given.is_string() && coercion == Coercion::Assignment {
            return self.coerce(&self.parse_each(array)?, coercion);
        }
        let Some(parts) = Parts::of(array)?.filter(|parts| parts.frame.container == container) else {
            bail!(Invalid, "a value of {} does not fit type {self}", super::column::described(given));
        };
        let sources = match (container, ids) {
            (Container::Struct, Some(ids)) => {
                columns.iter().map(|column| ids.find(column.id).map(|(index, _)| index)).collect()
            }
            (Container::Struct, None) => self.find_by_name(&parts.fields)?,
            _ => (0..columns.len()).map(Some).collect(),
        };
        let none = FieldIds::default();
        let child = |(column, source): (&Column, Option<usize>)| match source
            .and_then(|index| Some((index, parts.children.get(index)?)))
        {
            Some((index, values)) => {
                let within = ids.map(|ids| ids.0.get(index).map_or(&none, |(_, within)| within));
                let named = |error: crate::error::Error| {
                    if container == Container::Struct {
                        error.context(format_args!("field {:?}", column.name))
                    } else {
                        error
                    }
                };
                column.ty.reshape(values, within, coercion).map_err(named)
            }
            None if ids.is_some() => column.ty.repeat(column.initial_value()?.as_ref(), array.len()),
            None => column.ty.repeat(column.default_value()?.as_ref(), array.len()),
        };
        let children: Vec<_> = columns.iter().zip(sources).map(child).collect::<Result<_>>()?;
        if let (Container::Map, None, Some(offsets)) = (container, ids, &parts.frame.offsets) {
            offsets
                .windows(2)
                .try_for_each(|row| check_keys(&columns[0].ty, &children[0], row[0] as usize..row[1] as usize))?;
        }
        parts.frame.fill_columns(columns, children)
    }

    fn parse_each(&self, strings: &ArrayRef) -> Result<ArrayRef> {
        let parse = |spelled| {
            text::nested::parse(spelled, self)
                .ok_or_else(|| error!(Invalid, "'{spelled:.80}' is not a value of type {self}"))
        };
        let strings = arrow::compute::cast(strings, &DataType::Utf8View)?;
        self.build(strings.as_string_view().iter().map(|spelled| spelled.map(parse).transpose()))
    }

    /// Where each of a struct's fields is among those given. DataFusion names a tuple's `c0`, `c1` and so on.
    fn find_by_name(&self, given: &[FieldRef]) -> Result<Vec<Option<usize>>> {
        let columns = self.children();
        let is_tuple = given.len() == columns.len()
            && given.iter().enumerate().all(|(index, field)| *field.name() == format!("c{index}"));
        let mut sources = vec![None; columns.len()];
        for (index, field) in given.iter().enumerate() {
            match columns.iter().position(|column| column.name.eq_ignore_ascii_case(field.name())) {
                Some(position) if sources[position].replace(index).is_none() => {}
                Some(_) => bail!(Invalid, "field {:?} is given twice", field.name()),
                None if is_tuple => return Ok((0..columns.len()).map(Some).collect()),
                None => bail!(Invalid, "type {self} has no field {:?}", field.name()),
            }
        }
        Ok(sources)
    }
}

/// Refuses a map that has a key twice, which DuckDB could not read.
fn check_keys(ty: &ColumnType, keys: &ArrayRef, entries: std::ops::Range<usize>) -> Result<()> {
    let mut seen = HashSet::new();
    for key in entries.filter_map(|entry| ty.value_at(keys, entry)) {
        let spelled = text::nested::format(&key, ty);
        let is_float_zero = spelled == "-0.0" && ty.leaf().is_some_and(|leaf| leaf.is_float());
        if let Some(repeated) = seen.replace(if is_float_zero { "0.0".to_owned() } else { spelled }) {
            bail!(Invalid, "a map has the key '{repeated:.80}' twice");
        }
    }
    Ok(())
}
