//! What a lake should hold at one snapshot, as plain values.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// Every value stands for a small number, which each type spells in its own way.
pub type Value = Option<i64>;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Type {
    Integer,
    BigInt,
    Double,
    Text,
    Date,
    List,
    Struct,
}

impl Type {
    pub const ALL: [Self; 7] =
        [Self::Integer, Self::BigInt, Self::Double, Self::Text, Self::Date, Self::List, Self::Struct];

    pub fn is_nested(self) -> bool {
        matches!(self, Self::List | Self::Struct)
    }

    /// Its name, its literal and what a query shows, with `#` for the number.
    fn forms(self) -> [&'static str; 3] {
        match self {
            Self::Integer => ["INTEGER", "#", "#"],
            Self::BigInt => ["BIGINT", "#", "#"],
            Self::Double => ["DOUBLE", "#.0", "#.0"],
            Self::Text => ["VARCHAR", "'s#'", "s#"],
            Self::Date => ["DATE", "DATE '2024-0#-01'", "2024-0#-01"],
            Self::List => ["INTEGER[]", "[#, 0]", "[#, 0]"],
            Self::Struct => ["STRUCT(n INTEGER)", "{'n': #}", "{n: #}"],
        }
    }

    pub fn name(self) -> &'static str {
        self.forms()[0]
    }

    pub fn literal(self, value: Value) -> String {
        value.map_or("NULL".into(), |number| self.forms()[1].replace('#', &number.to_string()))
    }

    fn shown(self, value: Value) -> String {
        value.map_or("NULL".into(), |number| self.forms()[2].replace('#', &number.to_string()))
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Column {
    pub id: i64,
    pub name: String,
    pub ty: Type,
    /// What the rows have that were written without the column.
    pub initial: Value,
    pub default: Value,
    pub not_null: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Row {
    /// The same through updates, as the row id should be.
    pub identity: i64,
    /// New with each update.
    pub version: i64,
    /// By column id.
    pub values: BTreeMap<i64, Value>,
}

impl Row {
    pub fn get(&self, column: &Column) -> Value {
        self.values.get(&column.id).copied().unwrap_or(column.initial)
    }
}

/// What the lake knows of a table's key.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Key {
    Undeclared,
    Primary,
    /// It is still NOT NULL.
    Dropped,
}

/// A table begins with its key, `k BIGINT`, which is not among its `columns`.
#[derive(Debug, Clone, PartialEq)]
pub struct Definition {
    pub schema: &'static str,
    pub name: String,
    pub key: Key,
    pub columns: Vec<Column>,
    /// The ids of the columns that it is partitioned by, and sorted by.
    pub arranged_by: [Option<i64>; 2],
}

#[derive(Debug, Clone, PartialEq)]
pub struct Table {
    pub definition: Definition,
    pub rows: BTreeMap<i64, Row>,
}

impl Table {
    pub fn name(&self) -> String {
        format!("{}.{}", self.definition.schema, self.definition.name)
    }

    /// A row as a query of this table shows it.
    pub fn show(&self, key: i64, row: &Row) -> String {
        let values = self.definition.columns.iter().map(|column| format!(" {}", column.ty.shown(row.get(column))));
        format!("{key}{}", values.collect::<String>())
    }

    pub fn listed(&self) -> Vec<String> {
        self.rows.iter().map(|(key, row)| self.show(*key, row)).collect()
    }

    fn is_valid(&self) -> bool {
        let mut required = self.definition.columns.iter().filter(|column| column.not_null);
        required.all(|column| self.rows.values().all(|row| row.get(column).is_some()))
    }

    fn merge(base: &Self, ours: &Self, theirs: &Self) -> Option<Self> {
        let definition = three_way(&base.definition, &ours.definition, &theirs.definition)?.clone();
        Some(Self { definition, rows: merge_maps(&base.rows, &ours.rows, &theirs.rows, |_, _, _| None)? })
    }
}

/// The tables by an id of the model's own.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct World(pub BTreeMap<i64, Arc<Table>>);

impl World {
    /// Whether names are unique, and NOT NULL holds.
    pub fn is_valid(&self) -> bool {
        self.names().len() == self.0.len() && self.0.values().all(|table| table.is_valid())
    }

    pub fn names(&self) -> BTreeSet<String> {
        self.0.values().map(|table| table.name()).collect()
    }

    /// What a transaction that led from `base` to `ours` leaves, after others have led to `theirs`.
    /// `None` if snapshot isolation forbids its commit.
    pub fn merge(base: &Self, ours: &Self, theirs: &Self) -> Option<Self> {
        let table = |base: &Arc<Table>, ours: Option<&Arc<Table>>, theirs: Option<&Arc<Table>>| match ours {
            Some(ours) => Some(Some(Table::merge(base, ours, theirs?)?.into())),
            None => Some(None),
        };
        merge_maps(&base.0, &ours.0, &theirs.0, table).map(Self).filter(Self::is_valid)
    }

    /// The changes to a table that led here from `old`, in the columns of `shape`.
    pub fn changes(&self, old: &Self, table: i64, shape: &Table) -> Vec<String> {
        let rows = |world: &Self| world.0.get(&table).map(|table| table.rows.clone()).unwrap_or_default();
        let mut changes = Vec::new();
        for (from, other, plain, update) in [
            (rows(old), rows(self), "delete", "update_preimage"),
            (rows(self), rows(old), "insert", "update_postimage"),
        ] {
            for (key, row) in from.iter().filter(|(key, row)| other.get(key) != Some(row)) {
                let goes_on = other.get(key).is_some_and(|other| other.identity == row.identity);
                changes.push(format!("{} {}", if goes_on { update } else { plain }, shape.show(*key, row)));
            }
        }
        changes
    }
}

/// The side that has changed. `None` if both have.
fn three_way<T: PartialEq>(base: T, ours: T, theirs: T) -> Option<T> {
    if ours == base { Some(theirs) } else { (theirs == base).then_some(ours) }
}

/// `both` decides where both sides have changed an entry, and gives `None` for a conflict.
fn merge_maps<T: Clone + PartialEq>(
    base: &BTreeMap<i64, T>,
    ours: &BTreeMap<i64, T>,
    theirs: &BTreeMap<i64, T>,
    both: impl Fn(&T, Option<&T>, Option<&T>) -> Option<Option<T>>,
) -> Option<BTreeMap<i64, T>> {
    let mut merged = BTreeMap::new();
    for key in base.keys().chain(ours.keys()).chain(theirs.keys()) {
        let [base, ours, theirs] = [base, ours, theirs].map(|side| side.get(key));
        let entry = match three_way(base, ours, theirs) {
            Some(changed) => changed.cloned(),
            None => both(base?, ours, theirs)?,
        };
        merged.extend(entry.map(|entry| (*key, entry)));
    }
    Some(merged)
}
