//! Entry points for the fault and fuzz harnesses in `tests/`, which need more than the public API. None of this is stable.
//!
//! A lake that is opened within [`PLAN`]'s scope has its catalog driver and its local store wrapped, so that a test can
//! count their calls and fail any one. [`PARSERS`] hands a fuzzer's text to each private parser, and panics if it misbehaves.

mod parsers;

pub use parsers::PARSERS;

pub use crate::common::faults::{Fault, FaultPlan, PLAN};
