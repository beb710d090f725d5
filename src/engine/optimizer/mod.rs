//! From a logical plan to the plan that runs.

pub mod cast;
pub mod fixes;
pub mod joins;
pub mod physical;
