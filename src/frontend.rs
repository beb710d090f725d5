//! All that a protocol server needs beyond the public API.
//!
//! Such a front end has to know what a statement is before it runs. It calls [`Statement::split`], looks at each one's [`Verb`],
//! asks the session for the types of its parameters and columns, and runs it under a [`Stop`] of its own. [`values`] converts
//! between the client's values and the lake's, and [`copy`] carries rows that arrive or leave as text.

use arrow::array::RecordBatch;
use datafusion::dataframe::DataFrame;

pub use crate::engine::runtime::deep::frame as frame_of_plan;
use crate::error::Result;
pub use crate::format::limits::STATEMENT_BYTES;
pub use crate::format::names::{MAIN_SCHEMA, fold, quote};
pub use crate::sql::{
    ACTIVITY, Output, PG_CATALOG, Relation, SESSION_SETTINGS, Savepoint, Session, Statement, Stop, TIME_ZONE, Verb,
    table_of,
};
use crate::storage::PathAllowlist;

/// The lake's types, and single values of them.
pub mod values {
    pub use crate::format::batches::stack_for;
    pub use crate::format::coerce::Coercion;
    pub use crate::format::column::{ColumnDefault, ColumnType, Container};
    pub use crate::format::snapshot::Instant;
    pub use crate::format::text;
    pub use crate::format::types::LeafType;
    pub use crate::format::value::{Value, in_range, infinity, rescale};
    pub use crate::format::zones::Zone;
    pub use crate::import::{Shown, as_json, of_postgres};
    pub use crate::sql::json_parameter;
}

/// `COPY` with the client.
pub mod copy {
    pub use crate::import::{Format, Input, ReadOptions, quoted};
    pub use crate::sql::{Direction, Incoming};
    pub use crate::storage::Scratch;
}

/// Rows that the front end has made itself, as a query's result.
pub fn frame_of(rows: RecordBatch) -> Result<DataFrame> {
    crate::sql::frame_of(crate::engine::plain_state(), rows)
}

/// Checks the folders that clients are to be confined to. It may wait for the disk.
pub fn check_folders(folders: &[String]) -> Result<()> {
    PathAllowlist::default().narrowed_to(folders).map(drop)
}
