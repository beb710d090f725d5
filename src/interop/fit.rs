//! Whether another format's readers would read a data file as the lake does.

use std::collections::{BTreeMap, BTreeSet};

use arrow::datatypes::{FieldRef, Fields};

use super::TableFormat;
use super::partitions::Rule;
use super::record::ExportSchema;
use crate::error::{Error, Result, error};
use crate::format::column::{Column, ColumnType, Container};
use crate::format::files::DataFile;
use crate::format::names::fold;
use crate::format::reshape::{FieldIds, children};
use crate::format::table::Table;
use crate::format::types::LeafType;

/// A data file's fields.
pub struct Stored<'a> {
    file: &'a DataFile,
    fields: Fields,
    /// What the lake takes them for, and what they say themselves.
    ids: FieldIds,
    own: FieldIds,
}

/// Some columns, and the fields that lie where they do.
#[derive(Clone, Copy)]
struct Level<'a> {
    columns: &'a [Column],
    fields: &'a [FieldRef],
    ids: &'a FieldIds,
    own: &'a FieldIds,
    /// The parts of a list or a map go by position.
    has_names: bool,
}

impl<'a> Level<'a> {
    fn visit(self, visitor: &mut dyn FnMut(Level<'a>, &'a Column) -> Result<()>) -> Result<()> {
        for column in self.columns {
            visitor(self, column)?;
            if let (ColumnType::Nested(container, columns), Some((index, ids))) = (&column.ty, self.ids.find(column.id))
                && let Some((field, (_, own))) = self.fields.get(index).zip(self.own.0.get(index))
            {
                let has_names = *container == Container::Struct;
                Level { columns, fields: children(field), ids, own, has_names }.visit(visitor)?;
            }
        }
        Ok(())
    }

    /// The fields that are none of the columns.
    fn surplus(self) -> impl Iterator<Item = &'a FieldRef> {
        let fields = self.fields.iter().zip(&self.ids.0);
        fields
            .filter(move |(_, (id, _))| self.columns.iter().all(|column| Some(column.id) != *id))
            .map(|(field, _)| field)
    }

    fn position(self, column: &Column) -> Option<usize> {
        self.ids.find(column.id).map(|(index, _)| index)
    }

    fn field(self, column: &Column) -> Option<&'a FieldRef> {
        self.fields.get(self.position(column)?)
    }
}

/// Gives each column that has none a stored name: that of its first file, if no reader could take it for another's.
pub fn name_columns(
    table: &Table,
    files: &[Stored<'_>],
    dropped: &BTreeSet<String>,
    names: &mut BTreeMap<i64, String>,
) -> Result<()> {
    let (mut offered, mut taken) = (BTreeMap::new(), BTreeSet::new());
    for file in files {
        file.top(table).visit(&mut |level, column| {
            match level.field(column) {
                _ if names.contains_key(&column.id.0) => {}
                Some(field) => _ = offered.entry(column.id).or_insert(field.name()),
                // Delta's kernel goes by name where a file lacks the id, and would find a dropped column.
                None => taken.extend(level.fields.iter().map(|field| (column.id, fold(field.name())))),
            }
            Ok(())
        })?;
    }
    for siblings in table.layout.all().map(|column| column.ty.children()).chain([table.columns()]) {
        let mut used: BTreeSet<_> = siblings.iter().filter_map(|column| Some(fold(names.get(&column.id.0)?))).collect();
        for column in siblings {
            names.entry(column.id.0).or_insert_with(|| {
                let wanted = offered.get(&column.id).copied().unwrap_or(&column.name);
                let is_free = !taken.contains(&(column.id, fold(wanted)))
                    && !dropped.contains(&fold(wanted))
                    && used.insert(fold(wanted));
                if is_free { wanted.clone() } else { format!("col-{}", column.id) }
            });
        }
    }
    Ok(())
}

/// Whether a format's readers widen stored values to a type.
fn promotes(format: TableFormat, stored: LeafType, to: LeafType) -> bool {
    let is_integer = |ty: LeafType| ty.exact_range().is_some() && !matches!(ty, LeafType::Decimal { .. });
    match (stored, to) {
        (LeafType::Decimal { .. }, LeafType::Decimal { .. }) => stored.scale() == to.scale(),
        (LeafType::Float32, LeafType::Float64) | (LeafType::Json, LeafType::Varchar) => true,
        (LeafType::Timestamp(_), LeafType::Timestamp(_)) => true,
        // Spark's own files do not say that their times are zoned.
        (LeafType::Timestamp(_), LeafType::TimestampTz) => format == TableFormat::Delta,
        _ => stored == to || (is_integer(stored) && is_integer(to)),
    }
}

impl<'a> Stored<'a> {
    pub fn new(table: &Table, file: &'a DataFile, fields: Fields) -> Self {
        let in_order = &table.columns()[..fields.len().min(table.columns().len())];
        let ids = FieldIds::of_stored(&fields, file.mapping.as_deref(), in_order);
        Self { file, ids, own: FieldIds::of_file(&fields), fields }
    }

    pub fn has_ids(&self) -> bool {
        self.own.has_any()
    }

    fn top<'b>(&'b self, table: &'b Table) -> Level<'b> {
        Level { columns: table.columns(), fields: &self.fields, ids: &self.ids, own: &self.own, has_names: true }
    }

    /// Refuses a file that would be misread. Gives the columns that only a reader which goes by id gets right.
    pub fn check(
        &self,
        format: TableFormat,
        table: &Table,
        shape: &ExportSchema,
        dropped: &BTreeSet<String>,
    ) -> Result<Vec<String>> {
        let (codec, path, mut misnamed) = (format.codec()?, &self.file.object.path, Vec::new());
        let has_ids = self.has_ids();
        // Delta goes either by name or by id, for all files alike.
        let needs_names = !has_ids || (shape.goes_by_name && format == TableFormat::Delta);
        self.top(table).visit(&mut |level, column| {
            let refusal = |what: String| -> Error {
                let advice = format!("INSERT OVERWRITE {0} FROM {0} writes the files anew", table.name);
                let file = path.file_name();
                table.blame(column, error!(Unsupported, "{format} cannot express that file {file} {what}; {advice}"))
            };
            // Iceberg's readers lose their place at a field that the name mapping lacks.
            if !has_ids
                && format == TableFormat::Iceberg
                && level.columns.first().is_some_and(|first| first.id == column.id)
            {
                let mut surplus = level.surplus().filter(|field| !dropped.contains(&fold(field.name())));
                if let Some(field) = surplus.next() {
                    return Err(refusal(format!(
                        "has no field ids, and beside it the unused field {:?}",
                        field.name()
                    )));
                }
            }
            let position = level.position(column);
            if has_ids && level.own.find(column.id).map(|(index, _)| index) != position {
                return Err(refusal("has another writer's field ids".into()));
            }
            let name = shape.stored_names.get(&column.id.0);
            if level.has_names && level.fields.iter().position(|field| Some(field.name()) == name) != position {
                if needs_names || (position.is_none() && format == TableFormat::Delta) {
                    return Err(refusal("names its columns otherwise than the others do".into()));
                }
                misnamed.push(column.name.clone());
            }
            match (level.field(column), column.ty.leaf()) {
                (None, _) => {
                    let in_path = self.file.mapping.as_ref().and_then(|names| names.value_in_path(&path.text, column));
                    let is_key = shape.keys.iter().any(|key| key.column == column.id.0 && key.rule == Rule::Identity);
                    if in_path.unwrap_or_else(|| column.initial_value())?.is_some() && !is_key {
                        return Err(refusal("lacks the column, and reads as its default or its folder's value".into()));
                    }
                }
                (Some(field), Some(ty)) if !field.data_type().is_null() => {
                    let stored = LeafType::from_field(field);
                    if !stored.is_some_and(|stored| codec.type_name(stored).is_some() && promotes(format, stored, ty)) {
                        let stored = stored.map_or_else(|| field.data_type().to_string(), |stored| stored.to_string());
                        return Err(refusal(format!("holds {ty} as {stored}")));
                    }
                }
                _ => {}
            }
            Ok(())
        })?;
        Ok(misnamed)
    }
}
