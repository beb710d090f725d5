//! Writing by key.
//!
//! A write's rows become [events](events), whose keys are looked for all at once. They are then
//! [resolved](resolve) in order, and only what is left for each key is [stored](apply): a delete of its row, and a
//! new version with the same row id. Small writes that wait together do all that [as one](queue).

mod apply;
mod events;
mod merge;
mod queue;
mod resolve;
mod tombstones;

use arrow::datatypes::TimeUnit;

pub use events::{KeyedWrite, Rule, Update};
pub use merge::Merge;
pub use queue::UpsertQueues;

/// What an upsert does with a row whose key the table has.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnConflict {
    /// The last write wins: it sets each column that it has.
    #[default]
    Replace,
    /// The first write wins, and the row stays as it is.
    Keep,
    /// As `Replace`, but a NULL keeps the old value.
    Patch,
    /// Each column that the write has is combined with the row's, as [`UpsertOptions::with_merge`] says. By default that is
    /// [`Merge::Last`].
    Aggregate,
}

/// How [`Lake::upsert_with`](crate::Lake::upsert_with) treats its rows.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct UpsertOptions {
    on_conflict: OnConflict,
    ordering: Option<String>,
    merges: Vec<(String, Merge)>,
    operation: Operation,
    epoch_unit: Option<TimeUnit>,
}

/// Which rows of a write are deletes.
#[derive(Debug, Clone, Default)]
enum Operation {
    #[default]
    None,
    All,
    ByColumn(String),
}

impl UpsertOptions {
    /// What to do with a row whose key the table has. The default is [`OnConflict::Replace`].
    pub fn with_on_conflict(self, on_conflict: OnConflict) -> Self {
        Self { on_conflict, ..self }
    }

    /// Combines a column's new value with the one that its key's row has, and so sets [`OnConflict::Aggregate`].
    pub fn with_merge(mut self, column: impl Into<String>, merge: Merge) -> Self {
        self.merges.push((column.into(), merge));
        self.with_on_conflict(OnConflict::Aggregate)
    }

    /// Leaves out a row, a delete too, whose value in this column is less than that of the table's row. Of two
    /// equal values the later wins. A delete leaves its value behind as a tombstone, which keeps older events out
    /// for a week, or as long as the option `rowlake_tombstone_retention` says.
    pub fn with_ordering_column(self, column: impl Into<String>) -> Self {
        Self { ordering: Some(column.into()), ..self }
    }

    /// Takes what each row does from this column of text, which the table need not have.
    ///
    /// `delete`, `d`, `-D`, `update_preimage` and `-U` delete the key's row, and need no other column. `insert`, `update`,
    /// `upsert`, `update_postimage`, `i`, `u`, `c`, `r`, `+I` and `+U` all upsert. Case does not matter.
    pub fn with_operation_column(self, column: impl Into<String>) -> Self {
        Self { operation: Operation::ByColumn(column.into()), ..self }
    }

    /// As [`AppendOptions::with_epoch_unit`](crate::AppendOptions::with_epoch_unit).
    pub fn with_epoch_unit(self, unit: TimeUnit) -> Self {
        Self { epoch_unit: Some(unit), ..self }
    }

    pub(crate) fn deleting() -> Self {
        Self { operation: Operation::All, ..Self::default() }
    }
}
