//! One module for each kind of statement.
//!
//! A [`write`](mod@write) is given a transaction, and is run again if that conflicts. [`insert`] builds VALUES into a batch without planning.
//! [`change`] lowers DELETE, UPDATE and MERGE to the engine's one kind of row change, and [`conflict`] lowers ON CONFLICT to an upsert.

pub mod change;
pub mod conflict;
pub mod copy;
pub mod define;
pub mod describe;
pub mod insert;
pub mod returning;
pub mod sequences;
pub mod write;
