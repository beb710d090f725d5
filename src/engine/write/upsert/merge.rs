//! The aggregating merge, as an update that is computed from the table's row and the event.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::DFSchema;
use datafusion::functions::core::expr_fn::{coalesce, greatest, least};
use datafusion::logical_expr::ident;

use super::events::Update;
use crate::engine::optimizer::{compile, this_moment};
use crate::error::{Result, bail, error};
use crate::format::table::Table;
use crate::format::types::LeafType;

/// How [`OnConflict::Aggregate`](super::OnConflict::Aggregate) combines a column's value in the table with a new one. If either
/// is NULL, the result is the other.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Merge {
    /// Their sum, of numbers or intervals. One that the column cannot hold is an error.
    Sum,
    /// The lesser.
    Min,
    /// The greater.
    Max,
    /// The one in the table.
    First,
    /// The new one.
    #[default]
    Last,
}

/// For each column outside the key.
pub fn update(table: &Table, merges: &[(String, Merge)]) -> Result<Update> {
    let mut chosen = vec![Merge::default(); table.columns().len()];
    for (position, (_, merge)) in
        table.find_columns(merges.iter().map(|(name, _)| name.as_str()))?.into_iter().zip(merges)
    {
        let column = &table.columns()[position];
        if table.is_in_key(column.id) {
            bail!(
                Invalid,
                "column {:?} is in the primary key of table {}, and cannot be merged",
                column.name,
                table.name
            );
        }
        let fits = match merge {
            Merge::Sum => column.ty.leaf().is_some_and(|ty| ty.is_number() || ty == LeafType::Interval),
            Merge::Min | Merge::Max => {
                column.ty.leaf().is_some_and(|ty| ![LeafType::Geometry, LeafType::Variant].contains(&ty))
            }
            Merge::First | Merge::Last => true,
        };
        if !fits {
            return Err(table.blame(column, error!(Invalid, "Merge::{merge:?} does not apply to type {}", column.ty)));
        }
        chosen[position] = *merge;
    }
    let fields = ["old", "new"].into_iter().flat_map(|side| {
        table.columns().iter().enumerate().map(move |(index, column)| column.ty.field(&format!("{side}{index}"), true))
    });
    let (input, mut values) = (Arc::new(Schema::new(Vec::from_iter(fields))), Vec::new());
    let (columns, now) = (Arc::new(DFSchema::try_from(input.clone())?), this_moment());
    for (index, merge) in
        chosen.into_iter().enumerate().filter(|(index, _)| !table.is_in_key(table.columns()[*index].id))
    {
        let (old, new) = (ident(format!("old{index}")), ident(format!("new{index}")));
        let value = match merge {
            Merge::Sum => coalesce(vec![old.clone() + new.clone(), old, new]),
            Merge::Min => least(vec![old, new]),
            Merge::Max => greatest(vec![old, new]),
            Merge::First => coalesce(vec![old, new]),
            Merge::Last => coalesce(vec![new, old]),
        };
        values.push((index, compile(value, &columns, &now)?));
    }
    Ok(Update { input, condition: None, values })
}

impl Update {
    /// Without the values of the columns that a write does not have.
    pub(super) fn only(&self, has: &[bool]) -> Self {
        let values = self.values.iter().filter(|(position, _)| has[*position]).cloned().collect();
        Self { input: self.input.clone(), condition: self.condition.clone(), values }
    }
}
