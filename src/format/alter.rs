//! Changing a table's columns. No change touches stored rows: those are read by field id.
//!
//! A column or a field within one is named by its path, such as `["address", "zip"]`. A list's
//! child is `element`, and a map's are `key` and `value`.

use arrow::datatypes::FieldRef;

use super::coerce::{self, Coercion};
use super::column::{Column, ColumnDefault, ColumnType, Container};
use super::ids::ColumnId;
use super::layout::Layout;
use super::partition::{Transform, hashes_alike};
use super::table::Table;
use super::text;
use crate::error::{Result, bail, error, sqlstate};

fn position(columns: &[Column], name: &str) -> Option<usize> {
    columns.iter().position(|column| column.name.eq_ignore_ascii_case(name))
}

impl Table {
    pub fn find_path(&self, path: &[String]) -> Result<&Column> {
        let (mut siblings, mut found) = (self.columns(), None);
        for name in path {
            found = position(siblings, name).map(|index| &siblings[index]);
            siblings = found.map_or(&[], |column| column.ty.children());
        }
        found.ok_or_else(|| {
            error!(Invalid, "table {} has no column {:?}", self.name, path.join(".")).coded(sqlstate::NO_COLUMN)
        })
    }

    /// Edits the columns among which a path's last name is, or would be.
    fn edit_siblings(
        &mut self,
        path: &[String],
        edit: impl FnOnce(Container, &mut Vec<Column>, &mut ColumnId) -> Result<()>,
    ) -> Result<()> {
        let (mut columns, parents) = (self.columns().to_vec(), &path[..path.len().saturating_sub(1)]);
        let (mut container, mut siblings) = (Container::Struct, &mut columns);
        for name in parents {
            match position(siblings, name).map(|index| &mut siblings[index].ty) {
                Some(ColumnType::Nested(inner, children)) => (container, siblings) = (*inner, children),
                _ => bail!(Invalid, "table {} has no struct, list or map {:?}", self.name, parents.join(".")),
            }
        }
        let edited = edit(container, siblings, &mut self.last_column);
        edited.map_err(|error| error.context(format_args!("column {:?} of table {}", path.join("."), self.name)))?;
        self.layout = Layout::new(columns);
        let layout = &self.layout;
        self.column_comments.retain(|id, _| layout.column(*id).is_some());
        self.check_columns()
    }

    fn edit_column(
        &mut self,
        path: &[String],
        edit: impl FnOnce(Container, &mut Column, &mut ColumnId) -> Result<()>,
    ) -> Result<()> {
        let id = self.find_path(path)?.id;
        self.edit_siblings(path, |container, siblings, last| {
            siblings.iter_mut().find(|column| column.id == id).map_or(Ok(()), |column| edit(container, column, last))
        })
    }

    /// Adds a column, or a field to a struct, as the last. The path ends with its name.
    pub fn add_column(&mut self, path: &[String], mut column: Column) -> Result<()> {
        if let Ok(taken) = self.find_path(path) {
            return Err(error!(AlreadyExists, "table {} already has a column {:?}", self.name, taken.name)
                .coded(sqlstate::COLUMN_EXISTS));
        }
        self.edit_siblings(path, |container, siblings, last| {
            in_struct(container)?;
            column.number(last);
            siblings.push(column);
            Ok(())
        })
    }

    /// Adds the columns, and the fields of structs, that a writer's rows have and the table lacks.
    pub fn add_missing(&mut self, parent: &[String], fields: &[FieldRef]) -> Result<()> {
        for field in fields {
            let path = [parent, std::slice::from_ref(field.name())].concat();
            match self.find_path(&path).cloned() {
                Ok(column) => self.add_missing_within(&path, &column.ty, field)?,
                Err(_) => {
                    let ty = ColumnType::from_field(field).filter(|_| !field.data_type().is_null());
                    let ty = ty.ok_or_else(|| {
                        error!(
                            Unsupported,
                            "column {:?} of Arrow type {} cannot be added to table {}",
                            path.join("."),
                            field.data_type(),
                            self.name
                        )
                    })?;
                    self.add_column(&path, Column::new(ColumnId(0), field.name(), ty))?;
                }
            }
        }
        Ok(())
    }

    fn add_missing_within(&mut self, path: &[String], ty: &ColumnType, field: &FieldRef) -> Result<()> {
        match (ty, Container::of_arrow(field.data_type())) {
            (ColumnType::Nested(Container::Struct, _), Some((Container::Struct, fields))) => {
                self.add_missing(path, fields)
            }
            (ColumnType::Nested(container, children), Some((given, fields))) if *container == given => {
                children.iter().zip(fields).try_for_each(|(child, field)| {
                    self.add_missing_within(&[path, std::slice::from_ref(&child.name)].concat(), &child.ty, field)
                })
            }
            _ => Ok(()),
        }
    }

    fn check_not_in_key(&self, column: &Column) -> Result<()> {
        if self.is_in_key(column.id) {
            return Err(self.blame(column, error!(Invalid, "it is part of the primary key; DROP PRIMARY KEY first")));
        }
        Ok(())
    }

    pub fn drop_column(&mut self, path: &[String]) -> Result<()> {
        let column = self.find_path(path)?;
        let id = column.id;
        self.check_not_in_key(column)?;
        if self.partitioning.iter().flat_map(|spec| &spec.keys).any(|key| key.column == id) {
            return Err(
                self.blame(column, error!(Invalid, "the table is partitioned by it; change the partitioning first"))
            );
        }
        let is_key = |length: usize| {
            let parent = self.find_path(&path[..length]).map(|parent| &parent.ty);
            matches!(parent, Ok(ColumnType::Nested(Container::Map, parts)) if position(parts, &path[length]) == Some(0))
        };
        if (1..path.len() - 1).any(is_key) {
            return Err(self
                .blame(column, error!(Invalid, "it is part of a map's key, and keys could become equal without it")));
        }
        self.edit_siblings(path, |container, siblings, _| {
            siblings.retain(|column| column.id != id);
            in_struct(container)
        })
    }

    pub fn rename_column(&mut self, path: &[String], name: &str) -> Result<()> {
        self.edit_column(path, |container, column, _| {
            name.clone_into(&mut column.name);
            in_struct(container)
        })
    }

    /// Widens a type. A struct's fields are matched by name, and it may gain some.
    pub fn retype_column(&mut self, path: &[String], to: &ColumnType) -> Result<()> {
        let column = self.find_path(path)?;
        let mut keys = self.partitioning.iter().flat_map(|spec| &spec.keys);
        // DuckDB would look for the old rows in the new type's buckets.
        if keys.any(|key| key.column == column.id && matches!(key.transform, Transform::Bucket(_)))
            && column.ty.leaf().zip(to.leaf()).is_some_and(|(from, to)| from.widens_to(to) && !hashes_alike(from, to))
        {
            return Err(self.blame(
                column,
                error!(Invalid, "as {to} its values are in other buckets; change the partitioning first"),
            ));
        }
        self.edit_column(path, |_, column, last| widen(column, to, last))
    }

    pub fn set_nullable(&mut self, path: &[String], nullable: bool) -> Result<()> {
        if nullable {
            self.check_not_in_key(self.find_path(path)?)?;
        }
        self.edit_column(path, |_, column, _| {
            if path.len() > 1 && !nullable {
                bail!(Unsupported, "NOT NULL is not supported on a nested field");
            }
            column.nullable = nullable;
            Ok(())
        })
    }

    pub fn set_default(&mut self, path: &[String], default: Option<ColumnDefault>) -> Result<()> {
        self.edit_column(path, |_, column, _| {
            column.default = default;
            Ok(())
        })
    }
}

fn in_struct(container: Container) -> Result<()> {
    if container != Container::Struct {
        bail!(Invalid, "the parts of a {} cannot be added, dropped or renamed", container.name());
    }
    Ok(())
}

fn widen(column: &mut Column, to: &ColumnType, last: &mut ColumnId) -> Result<()> {
    match (&mut column.ty, to) {
        (ColumnType::Leaf(from), ColumnType::Leaf(to)) if from.widens_to(*to) => {
            // The old rows' value stays the same number: `0.1` is another in 64 bits than in 32.
            if let Some(value) = column.initial_default.as_deref().and_then(|spelled| text::parse(spelled, *from)) {
                column.initial_default =
                    Some(text::format(&coerce::value(value, *from, *to, Coercion::Assignment)?, *to));
            }
            *from = *to;
        }
        (ColumnType::Nested(container, fields), ColumnType::Nested(wanted, targets)) if container == wanted => {
            for (field, target) in fields.iter_mut().zip(targets.iter().map(Some).chain(std::iter::repeat(None))) {
                match target.filter(|target| target.name.eq_ignore_ascii_case(&field.name)) {
                    Some(target) => widen(field, &target.ty, last)?,
                    None => bail!(
                        Invalid,
                        "type {to} does not keep the field {:?} in its place; fields are dropped with DROP COLUMN, and new ones go last",
                        field.name
                    ),
                }
            }
            for mut added in targets[fields.len()..].iter().cloned() {
                added.number(last);
                fields.push(added);
            }
        }
        (from, _) => bail!(Invalid, "changing type {from} to {to} could lose values; only widening is allowed"),
    }
    Ok(())
}
