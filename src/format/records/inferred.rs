//! The columns and fields whose types were taken from the rows that added them. Only these are ever widened unasked.
//!
//! A table's tag lists each one's id with that type. One that ALTER TABLE has retyped no longer matches, and so has a
//! type that somebody chose.

use std::collections::{BTreeSet, HashMap};

use crate::error::{Result, error};
use crate::format::column::Column;
use crate::format::ids::ColumnId;
use crate::format::layout::Layout;
use crate::format::stats::StatsByColumn;
use crate::format::table::Table;
use crate::format::types::LeafType;
use crate::format::value::Value;

pub const INFERRED_TAG: &str = "rowlake_inferred_columns";

/// A DOUBLE that is nearer to zero than this stands for one whole number only.
pub const EXACT_BELOW: i64 = 1 << 53;

pub fn is_large(int: i128) -> bool {
    int.unsigned_abs() >= EXACT_BELOW as u128
}

impl Table {
    pub(super) fn inferred(&self) -> BTreeSet<ColumnId> {
        let Some(tag) = self.tags.get(INFERRED_TAG) else { return BTreeSet::new() };
        let entries = tag.split(' ').filter_map(|entry| entry.split_once(':'));
        let types: HashMap<_, _> = entries.filter_map(|(id, ty)| Some((ColumnId(id.parse().ok()?), ty))).collect();
        let is_listed = |column: &&Column| types.get(&column.id).is_some_and(|ty| *ty == column.ty.catalog_name());
        self.layout.all().filter(is_listed).map(|column| column.id).collect()
    }

    pub(super) fn set_inferred(&mut self, ids: &BTreeSet<ColumnId>) {
        let listed = self.layout.all().filter(|column| ids.contains(&column.id));
        let entries: Vec<_> = listed.map(|column| format!("{}:{}", column.id, column.ty.catalog_name())).collect();
        self.tags.insert(INFERRED_TAG.to_owned(), entries.join(" "));
    }
}

impl Layout {
    /// The columns and fields that are DOUBLE here, and had a type in `old` of which that does not hold every value.
    pub fn made_inexact(&self, old: &Layout) -> Vec<ColumnId> {
        let is_inexact = |ty: LeafType| !ty.widens_to(LeafType::Float64);
        let before = old.all().filter(|column| column.ty.leaf().is_some_and(is_inexact));
        let before: BTreeSet<_> = before.map(|column| column.id).collect();
        let now = self.all().filter(|column| column.ty.leaf() == Some(LeafType::Float64));
        now.map(|column| column.id).filter(|id| before.contains(id)).collect()
    }
}

/// Refuses rows that were written for an earlier layout, if a column that has become DOUBLE since may round them.
pub fn check_widened(table: &Table, written_for: &Layout, stats: &StatsByColumn) -> Result<()> {
    if std::ptr::eq(&*table.layout, written_for) {
        return Ok(());
    }
    let is_exact = |id: &ColumnId| {
        stats.get(id).is_some_and(|stats| match stats.bounds {
            Some((Value::Int(min), Value::Int(max))) => !is_large(min) && !is_large(max),
            _ => stats.value_count == 0,
        })
    };
    match table.layout.made_inexact(written_for).iter().all(is_exact) {
        true => Ok(()),
        false => Err(error!(Invalid, "a column of table {} is DOUBLE now, and would round a number", table.name)),
    }
}
