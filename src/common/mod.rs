//! Small tools that know nothing of lakes.

pub mod cache;
#[cfg(feature = "iceberg")]
pub mod capped;
#[cfg(feature = "testing")]
pub mod faults;
pub mod holds;
#[cfg(any(feature = "server", feature = "iceberg", feature = "cluster"))]
pub mod listen;
pub mod metrics;
pub mod retry;
pub mod stack;
pub mod stop;
#[cfg(any(feature = "server", feature = "iceberg", feature = "cluster"))]
pub mod tls;
