//! Finding rows by their primary key, and keeping it unique.
//!
//! Each data file and each run of inlined rows has a [`KeyIndex`](crate::state::KeyIndex) of its own. Neither ever
//! changes, so whatever a flush, a compaction or another process does, the indexes of a snapshot's files are right.
//! A file without one is searched by its statistics, bloom filters and page index.

mod dense;
mod fetch;
mod find;
mod index;
mod narrow;
mod probe;
mod unique;

pub use dense::{MANY_KEYS, are_surely_unique};
pub use find::Found;
pub use narrow::keys_in;
pub use probe::Probe;
pub use unique::first_duplicate;
