//! What changed in a table between two snapshots.
//!
//! The catalog's rows and the delete files say which positions were added and deleted when. Only
//! those rows are then read. An update is a row id that one snapshot both deleted and added.

mod events;
mod follow;
mod net;
mod rows;

pub use events::{deleted_row_ids, deletions_from, insertions};
pub use follow::{ChangeBatch, ChangeStream};
pub use net::NetChange;
pub use rows::{Feed, FeedKind};
