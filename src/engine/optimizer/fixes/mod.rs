//! Corrections of DataFusion, one to a file.
//!
//! Each has a statement in `tests/it/datafusion.rs` that plain DataFusion answers wrongly. Once an upgrade makes that test
//! fail, the correction can go.

pub mod dynamic_filters;
pub mod filters;
pub mod frames;
pub mod guards;
pub mod join_keys;
pub mod offsets;
pub mod orders;
pub mod projections;
pub mod pushdown;
pub mod simplifier;
pub mod statistics;
