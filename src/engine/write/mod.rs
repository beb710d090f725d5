//! Everything that changes a table. A write sends its rows to a [`destination`], which inlines them or makes files,
//! and adds the result to a [`transaction`], which the committer then takes.

pub mod add_files;
pub mod amend;
pub mod append;
pub mod backlog;
pub mod bad_rows;
pub mod batches;
pub mod change;
pub mod checks;
pub mod compact;
pub mod destination;
mod duplicates;
mod new_columns;
pub mod producers;
pub mod query;
pub mod returned;
pub mod sink;
pub mod transaction;
pub mod upsert;
