//! One module for each kind of statement.

pub mod change;
pub mod conflict;
pub mod copy;
pub mod define;
pub mod describe;
pub mod insert;
pub mod write;
