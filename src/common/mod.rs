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

/// Makes an `async fn` return a boxed future. Rust compiles an unboxed future's body, with all that it awaits, again in
/// each crate that awaits it, so every large one that the public API reaches has this attribute.
pub use async_recursion::async_recursion as boxed;
