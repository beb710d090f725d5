//! Name mappings: which column each field of a file is, for files that were made without field ids.

use arrow::datatypes::FieldRef;

use super::column::{Column, Container};
use super::ids::ColumnId;
use super::partition::folder_values;
use super::reshape::{FieldIds, children};
use super::text;
use super::types::LeafType;
use super::value::Value;
use crate::error::{Result, error};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct NameMapping(pub Vec<MappedName>);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MappedName {
    pub name: String,
    pub column: ColumnId,
    /// Whether the value is that of a folder `name=value` in the file's path.
    pub in_path: bool,
    pub within: NameMapping,
}

impl NameMapping {
    /// The ids of a file's fields.
    pub fn ids(&self, fields: &[FieldRef]) -> FieldIds {
        self.ids_in(Container::Struct, fields)
    }

    /// Writers name a list's element and a map's key as they please, so only a struct's names count.
    fn ids_in(&self, container: Container, fields: &[FieldRef]) -> FieldIds {
        let id = |(index, field): (usize, &FieldRef)| {
            let mapped = match container {
                Container::Struct => {
                    self.0.iter().find(|mapped| !mapped.in_path && mapped.name.eq_ignore_ascii_case(field.name()))
                }
                _ => self.0.get(index),
            };
            let within = mapped
                .zip(Container::of_arrow(field.data_type()))
                .map(|(mapped, (inner, _))| mapped.within.ids_in(inner, children(field)));
            (mapped.map(|mapped| mapped.column), within.unwrap_or_default())
        };
        FieldIds(fields.iter().enumerate().map(id).collect())
    }

    /// The value that a file's path gives a column, if it is one that the path gives.
    pub fn value_in_path(&self, path: &str, column: &Column) -> Option<Result<Option<Value<'static>>>> {
        let name = &self.0.iter().find(|mapped| mapped.in_path && mapped.column == column.id)?.name;
        Some(match folder_values(path).find(|(key, _)| key.eq_ignore_ascii_case(name)) {
            None => Err(error!(Corrupt, "the path has no folder {name}=")),
            Some((_, None)) => Ok(None),
            Some((_, Some(spelled))) if spelled.is_empty() && column.ty.leaf() != Some(LeafType::Varchar) => Ok(None),
            Some((_, Some(spelled))) => {
                text::nested::parse(&spelled, &column.ty).map(|value| Some(value.into_owned())).ok_or_else(|| {
                    error!(Invalid, "'{spelled}' in the folder {name}= is not a value of type {}", column.ty)
                })
            }
        })
    }
}
