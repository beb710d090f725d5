//! Sequences of numbers. The format has none, and they are no part of any snapshot.

use serde::{Deserialize, Serialize};

use crate::error::{Result, bail, error, sqlstate};

/// What a CREATE SEQUENCE says.
#[derive(Debug, Clone, Copy, Default)]
pub struct SequenceOptions {
    pub start: Option<i64>,
    pub increment: Option<i64>,
    pub min: Option<i64>,
    pub max: Option<i64>,
    pub cycles: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sequence {
    /// `None` once it has given its last value.
    next: Option<i64>,
    increment: i64,
    min: i64,
    max: i64,
    cycles: bool,
}

impl Sequence {
    pub fn new(options: SequenceOptions) -> Result<Self> {
        let increment = options.increment.unwrap_or(1);
        let usual = if increment < 0 { (i64::MIN, -1) } else { (1, i64::MAX) };
        let (min, max) = (options.min.unwrap_or(usual.0), options.max.unwrap_or(usual.1));
        let start = options.start.unwrap_or(if increment < 0 { max } else { min });
        if increment == 0 {
            bail!(Invalid, "the INCREMENT of a sequence cannot be 0");
        }
        if min >= max || !(min..=max).contains(&start) {
            bail!(Invalid, "a sequence from MINVALUE {min} to MAXVALUE {max} cannot START at {start}");
        }
        Ok(Self { next: Some(start), increment, min, max, cycles: options.cycles })
    }

    pub fn draw(&mut self) -> Result<i64> {
        let (first, last) = if self.increment < 0 { (self.max, self.min) } else { (self.min, self.max) };
        let value =
            self.next.ok_or_else(|| error!(Invalid, "it has reached its limit, {last}").coded(sqlstate::USED_UP))?;
        let within = value.checked_add(self.increment).filter(|next| (self.min..=self.max).contains(next));
        self.next = within.or(self.cycles.then_some(first));
        Ok(value)
    }
}
