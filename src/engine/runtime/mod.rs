//! What a statement runs on and may use: threads, memory, stacks, and paths outside the lake.

pub mod deep;
pub mod memory;
pub mod outside;
pub mod pool;
