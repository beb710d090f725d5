//! What could lose, damage or leak rows under default settings.

mod clocks;
mod erasure;
mod history;
#[cfg(unix)]
mod leaks;
mod ownership;
mod pins;
mod repair;
