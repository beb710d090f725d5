//! What a statement runs on and may use: threads, memory, stacks, and paths outside the lake.
//!
//! A query's plan is measured by [`deep`], which gives a very deep one a larger stack. It then waits for a place in the
//! [`pool`], and reserves from [`memory`] as it runs, spilling when that is refused. [`outside`] checks each path that it names.

pub mod deep;
pub mod memory;
pub mod outside;
pub mod pool;
