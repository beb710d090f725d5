//! Rows from files outside the lake, and rows to them.
//!
//! A file is read twice. The [`survey`] finds its columns, their types and how its values are spelled, so that
//! nothing late in a file surprises the load. The second reading [converts](convert) its rows.

mod convert;
mod csv;
mod decode;
mod encode;
mod export;
mod folders;
mod guess;
mod input;
mod json;
mod load;
mod options;
mod parquet;
mod postgres;
mod rejects;
mod row;
mod row_groups;
mod survey;
mod table;
mod value_format;
mod values;

pub use encode::{RowEncoder, TextFormat};
#[cfg(feature = "server")]
pub use encode::{Shown, as_json, quoted};
pub use export::Export;
pub use input::Input;
pub use load::{Import, Imported, import, load};
pub use options::{Format, ReadOptions, flag};
#[cfg(feature = "server")]
pub use postgres::of_postgres;
pub use table::table;
