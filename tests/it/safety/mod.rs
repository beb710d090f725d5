//! What could lose, damage or leak rows under default settings.

mod clocks;
mod erasure;
mod foreign;
#[cfg(target_os = "linux")]
mod guests;
mod history;
#[cfg(unix)]
mod leaks;
mod ownership;
mod pins;
mod repair;
