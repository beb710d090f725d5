//! Name mappings: which column each field of a file is, for files that were made without field ids.

use arrow::datatypes::FieldRef;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use super::column::{Column, Container};
use super::ids::ColumnId;
use super::partition::folder_values;
use super::reshape::{FieldIds, children};
use super::text;
use super::types::LeafType;
use super::value::Value;
use crate::error::{Result, error};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NameMapping(pub Vec<MappedName>);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct MappedName {
    pub name: String,
    pub column: ColumnId,
    /// Whether the value is that of a folder `name=value` in the file's path. A name of that form is its own folder.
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

    /// Whether a value is in the mapping itself, where other engines do not find it.
    pub fn has_constants(&self) -> bool {
        self.0.iter().any(|mapped| mapped.in_path && mapped.name.contains('='))
    }

    /// The value that a file's path gives a column, if it is one that the path gives.
    pub fn value_in_path(&self, path: &str, column: &Column) -> Option<Result<Option<Value<'static>>>> {
        let name = &self.0.iter().find(|mapped| mapped.in_path && mapped.column == column.id)?.name;
        Some(value_of_folder(name, path, column))
    }
}

/// The value of the folder `name=` in a path, or of `name` itself if it has that form.
fn value_of_folder(name: &str, path: &str, column: &Column) -> Result<Option<Value<'static>>> {
    let own = format!("{name}/");
    let mut folders = folder_values(&own).chain(folder_values(path).filter(|(key, _)| key.eq_ignore_ascii_case(name)));
    let (_, spelled) = folders.next().ok_or_else(|| error!(Corrupt, "the path has no folder {name}="))?;
    let Some(spelled) = spelled.filter(|spelled| !spelled.is_empty() || column.ty.leaf() == Some(LeafType::Varchar))
    else {
        return Ok(None);
    };
    match text::nested::parse(&spelled, &column.ty) {
        Some(value) => Ok(Some(value.into_owned())),
        None => Err(error!(Invalid, "'{spelled}' in the folder {name}= is not a value of type {}", column.ty)),
    }
}

/// The name under which a mapping gives a column a value: that of a folder in the file's path that has it, if there is one.
pub fn constant_name(path: &str, column: &Column, value: &Value<'_>) -> String {
    let gives_it = |name: &&str| matches!(value_of_folder(name, path, column), Ok(Some(found)) if found == *value);
    // DuckDB would read a time without a zone in its session's.
    let is_sure = |spelled: &str| {
        column.ty.leaf() != Some(LeafType::TimestampTz) || spelled.ends_with('Z') || spelled.contains('+')
    };
    let folders = folder_values(path).filter(|(_, spelled)| spelled.as_deref().is_some_and(is_sure));
    let mut folders: Vec<_> = folders.map(|(name, _)| name).filter(gives_it).collect();
    folders.sort_by_key(|name| !name.eq_ignore_ascii_case(&column.name));
    folders.first().map(|name| name.to_string()).unwrap_or_else(|| {
        let spelled = text::nested::format(value, &column.ty);
        // Escaped, a text is never taken for NULL.
        let escaped =
            utf8_percent_encode(&spelled, NON_ALPHANUMERIC).to_string().replace('n', "%6E").replace('N', "%4E");
        format!("{}={escaped}", column.id)
    })
}
