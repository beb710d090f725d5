//! The definition of a table at one snapshot.

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::batches;
use super::coerce::Coercion;
use super::column::{Column, ColumnType};
use super::files::StoredPath;
use super::ids::{ColumnId, SchemaId, TableId};
use super::layout::Layout;
use super::limits::{COLUMNS, TYPE_DEPTH, VALUE_BYTES};
use super::names::{self, TableName};
use super::partition::{PartitionKey, SortKey, Spec};
use crate::error::{Error, Result, bail, error, sqlstate};

/// The rows of `ducklake_tag` for a table or a view.
pub type Tags = BTreeMap<String, String>;
/// The tag that is a comment.
pub const COMMENT: &str = "comment";

/// A table's definition.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Table {
    pub id: TableId,
    pub uuid: Uuid,
    pub schema_id: SchemaId,
    pub name: TableName,
    /// As stored: relative to the schema's folder, or absolute.
    pub path: StoredPath,
    /// Relative to the data path, or absolute.
    pub directory: StoredPath,
    pub layout: Arc<Layout>,
    /// The highest id that a column or field has ever had. None is used twice.
    pub last_column: ColumnId,
    pub partitioning: Option<Spec<PartitionKey>>,
    pub sorting: Option<Spec<SortKey>>,
    pub tags: Tags,
    pub column_comments: BTreeMap<ColumnId, String>,
    /// What is wrong with the catalog's rows for this definition, which is then not whole.
    pub damage: Option<String>,
}

impl Table {
    pub fn columns(&self) -> &[Column] {
        &self.layout.columns
    }

    /// The table without NOT NULL, for reading rows that may predate it.
    pub fn relaxed(&self) -> Arc<Self> {
        let columns = self.columns().iter().map(|column| Column { nullable: true, ..column.clone() });
        Arc::new(Self { layout: Layout::new(columns.collect()), ..self.clone() })
    }

    /// The position of the column with this name, in any case.
    pub fn find_column(&self, name: &str) -> Result<usize> {
        let found = self.columns().iter().position(|column| column.name.eq_ignore_ascii_case(name));
        found.ok_or_else(|| {
            let hint = names::suggestion(name, self.columns().iter().map(|column| column.name.as_str()));
            error!(Invalid, "table {} has no column {name:?}{hint}", self.name).coded(sqlstate::NO_COLUMN)
        })
    }

    /// The positions of the named columns, none of which may be named twice.
    pub fn find_columns<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Result<Vec<usize>> {
        let mut seen = vec![false; self.columns().len()];
        let (mut next, by_name) = (0, OnceCell::<HashMap<_, _>>::new());
        let all = || self.columns().iter().map(|column| names::fold(&column.name)).zip(0..).collect();
        let find = |name: &str| {
            // They mostly come in the table's order, which needs no index.
            let is_next = self.columns().get(next).is_some_and(|column| column.name.eq_ignore_ascii_case(name));
            let found = if is_next { Some(next) } else { by_name.get_or_init(all).get(&names::fold(name)).copied() };
            let position = found.map_or_else(|| self.find_column(name), Ok)?;
            next = position + 1;
            if std::mem::replace(&mut seen[position], true) {
                bail!(Invalid, "column {name:?} of table {} is given twice", self.name);
            }
            Ok(position)
        };
        names.into_iter().map(find).collect()
    }

    /// Adds the table and the column to an error about the column's values.
    pub fn blame(&self, column: &Column, error: Error) -> Error {
        error.context(format_args!("column {:?} of table {}", column.name, self.name))
    }

    pub fn check_whole(&self) -> Result<()> {
        self.damage.as_ref().map_or(Ok(()), |damage| Err(error!(Corrupt, "table {}: {damage}", self.name)))
    }

    /// Refuses a table whose rows cannot be read faithfully.
    pub fn check_readable(&self) -> Result<()> {
        self.check_whole()?;
        match self.columns().iter().find(|column| column.ty.contains(&|ty| matches!(ty, ColumnType::Unknown(_)))) {
            Some(column) => Err(self.blame(column, error!(Unsupported, "type {} is not supported", column.ty))),
            None => Ok(()),
        }
    }

    /// Each key of the partitioning with its column. Refuses one that rows cannot be divided by.
    pub fn partition_keys(&self) -> Result<Vec<(&PartitionKey, &Column)>> {
        let keys = self.partitioning.iter().flat_map(|spec| &spec.keys);
        keys.map(|key| match self.layout.column(key.column) {
            Some(column) if key.transform.applies_to(&column.ty) => Ok((key, column)),
            Some(column) => Err(self.blame(
                column,
                error!(Unsupported, "partitioning type {} by {} is not supported", column.ty, key.transform),
            )),
            None => bail!(
                Unsupported,
                "table {} is partitioned by field {}, which is none of its columns",
                self.name,
                key.column
            ),
        })
        .collect()
    }

    /// Full rows of the table from the columns that a writer gave. `targets` has the position of
    /// each given column; the others are asked of `default`.
    pub fn conform(
        &self,
        (given, targets): (&[ArrayRef], &[usize]),
        rows: usize,
        coercion: Coercion,
        default: impl Fn(&Column) -> Result<ArrayRef>,
    ) -> Result<RecordBatch> {
        let mut sources = vec![None; self.columns().len()];
        for (array, &target) in given.iter().zip(targets) {
            sources[target] = Some(array);
        }
        let mut sources = sources.into_iter();
        self.assemble(rows, |column| {
            sources.next().flatten().map_or_else(|| default(column), |array| column.ty.coerce(array, coercion))
        })
    }

    /// Rows written for another layout of this table, as rows of its present one.
    pub fn refit(&self, written_for: &Layout, rows: &RecordBatch) -> Result<RecordBatch> {
        self.assemble(rows.num_rows(), |column| written_for.read(rows, column))
    }

    fn assemble(&self, rows: usize, mut values: impl FnMut(&Column) -> Result<ArrayRef>) -> Result<RecordBatch> {
        let checked = |column: &Column| {
            let array = values(column).map_err(|error| self.blame(column, error))?;
            if !column.nullable && array.null_count() > 0 {
                return Err(self.null_in(column));
            }
            Ok(array)
        };
        let columns = self.columns().iter().map(checked).collect::<Result<_>>()?;
        batches::new(self.layout.arrow.clone(), columns, rows)
    }

    /// Refuses rows, which begin with this table's columns, that have a value too large to store.
    pub fn check_sizes(&self, rows: &RecordBatch) -> Result<()> {
        for (column, values) in self.columns().iter().zip(rows.columns()) {
            let is_large = |row| batches::array_bytes(&values.slice(row, 1)) > VALUE_BYTES;
            if batches::array_bytes(values) > VALUE_BYTES && (0..values.len()).any(is_large) {
                return Err(self.blame(column, error!(Invalid, "a value is larger than {} MiB", VALUE_BYTES >> 20)));
            }
        }
        Ok(())
    }

    /// The error for a NULL in a column that forbids it.
    pub fn null_in(&self, column: &Column) -> Error {
        let of_key =
            self.is_in_key(column.id).then(|| format!(" of the primary key ({})", self.key_names().join(", ")));
        let error = error!(Invalid, "NULL violates the NOT NULL constraint{}", of_key.unwrap_or_default());
        self.blame(column, error.coded(sqlstate::NOT_NULL))
    }

    /// Refuses columns that could be stored but not read back.
    pub fn check_columns(&self) -> Result<()> {
        if self.layout.all().count() > COLUMNS {
            bail!(Invalid, "table {} would have more than {COLUMNS} columns and fields", self.name);
        }
        check_siblings(&format!("table {}", self.name), "column", self.columns(), 0)
    }
}

fn check_siblings(owner: &str, what: &str, columns: &[Column], depth: usize) -> Result<()> {
    if columns.is_empty() {
        bail!(Invalid, "{owner} needs at least one {what}");
    }
    if depth > TYPE_DEPTH {
        bail!(Invalid, "a type is nested more than {TYPE_DEPTH} deep");
    }
    let mut seen = HashSet::new();
    for column in columns {
        names::check(what, &column.name)?;
        let folded = names::fold(&column.name);
        if folded.starts_with("_ducklake_internal_") {
            bail!(Invalid, "the {what} name {:?} is reserved by the format", column.name);
        }
        if !seen.insert(folded) {
            bail!(Invalid, "{owner} would have two {what}s named {:?}", column.name);
        }
        if let ColumnType::Nested(_, children) = &column.ty {
            check_siblings(&format!("{what} {:?} of {owner}", column.name), "field", children, depth + 1)?;
        }
    }
    Ok(())
}
