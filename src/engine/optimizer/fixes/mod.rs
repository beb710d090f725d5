//! Corrections of DataFusion.

pub mod nulls;
pub mod orders;
pub mod pushdown;
pub mod rewrite;
