//! Work that moves rows without changing what any snapshot reads.

mod flush;
mod scheduler;

pub use flush::{Flushed, flush};
pub use scheduler::{Keeper, Schedule};
