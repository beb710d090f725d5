//! Small tools that know nothing of lakes.

pub mod holds;
#[cfg(any(feature = "server", feature = "iceberg", feature = "cluster"))]
pub mod listen;
pub mod metrics;
pub mod patience;
#[cfg(feature = "iceberg")]
pub mod seats;
pub mod stack;
pub mod stop;
#[cfg(any(feature = "server", feature = "iceberg", feature = "cluster"))]
pub mod tls;
