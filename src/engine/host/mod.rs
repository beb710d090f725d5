//! The lake inside someone else's DataFusion: a host's context, or a cluster's task.

pub mod catalog;
#[cfg(feature = "cluster")]
pub mod remote;
