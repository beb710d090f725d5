//! All that a language binding needs beyond the public API. It is for the Python package, and may change with it.
//!
//! The binding turns its language's values into [`Datum`]s and back. Of those, [`Rows`] makes a write's rows and [`parameter`] a
//! statement's parameters. [`Write`] and [`Request`] then carry them out, and [`frames`] adapts Arrow's rows on their way in and out.

mod datum;
pub mod frames;
mod infer;
mod request;
mod write;

use arrow::datatypes::Schema;

pub use datum::{Column, DEPTH, Datum, Rows};
pub use infer::{parameter, table};
pub use request::{Request, is_write};
pub use write::{Kind, Write};

use crate::command::grid::Grid;
use crate::common::metrics::Metrics;
use crate::error::{Error, ErrorKind};

/// An error of the binding's own.
pub fn error(kind: ErrorKind, message: impl Into<String>) -> Error {
    Error::new(kind, message)
}

/// Each number by its name.
pub fn counts(metrics: &Metrics) -> Vec<(&'static str, u64)> {
    metrics.counts()
}

/// Cells as the command draws them.
pub fn grid(schema: &Schema, cells: Vec<Vec<Option<String>>>) -> String {
    let mut grid = Grid::new(schema);
    grid.extend(cells);
    Vec::from_iter(grid.lines(None)).join("\n")
}
