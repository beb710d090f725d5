//! Small tools that know nothing of lakes.

pub mod holds;
#[cfg(any(feature = "server", feature = "iceberg", feature = "cluster"))]
pub mod listen;
pub mod metrics;
pub mod stack;
#[cfg(any(feature = "server", feature = "iceberg", feature = "cluster"))]
pub mod tls;
