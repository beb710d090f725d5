//! Rows as `serde` values, on their way into columns and out of them.
//!
//! The column's type decides what a value means. Going by the Rust type alone could not tell a map from
//! a struct or from JSON, nor bytes from a list.
//!
//! A row is first [captured](capture) as a [`given`] tree. If new columns are on, it may [`grow`] its table. Then
//! [`write`](mod@write) converts it. An Arrow batch needs only [`arrow`](mod@self::arrow).

mod arrow;
mod capture;
mod epoch;
mod exact;
mod given;
mod grow;
mod inferred;
mod parse;
mod read;
mod write;

#[cfg(feature = "cli")]
pub use given::Given;
pub use grow::Growth;
pub use inferred::{EXACT_BELOW, INFERRED_TAG, check_widened};
pub use read::from_batch;
#[cfg(feature = "cli")]
pub use read::in_lake_type;
pub use write::{Conversion, Record};
