//! Finding the rows that a write is refused for.
//!
//! Rows are converted and checked a slice at a time. Only a slice that fails is halved, again and again, down to its bad rows.

use std::collections::BTreeMap;

use super::batches::Slice;
use crate::error::{Error, ErrorKind, Result};

/// A row that was left out of a write, such as [`Lake::append_valid`](crate::Lake::append_valid).
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct BadRow {
    /// Its place among all the rows that were given, from 0.
    pub index: usize,
    /// What is wrong with it.
    pub error: Error,
}

/// What a bad row does to its write.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OnBadRow {
    /// The write fails. This is for SQL, whose rows have no order that its author could count in.
    Fail,
    /// The write fails, and the error has the row's index.
    Name,
    Skip,
}

/// Those of one write.
pub struct BadRows {
    pub action: OnBadRow,
    skipped: BTreeMap<usize, Error>,
}

fn may_be_of_row(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Invalid | ErrorKind::AlreadyExists)
}

impl BadRows {
    pub fn new(action: OnBadRow) -> Self {
        Self { action, skipped: BTreeMap::new() }
    }

    /// Fails, unless the row is to be skipped.
    pub(super) fn reject(&mut self, index: usize, error: Error) -> Result<()> {
        match self.action {
            OnBadRow::Name if may_be_of_row(&error) => Err(error.of_row(index)),
            OnBadRow::Skip if may_be_of_row(&error) => {
                self.skipped.entry(index).or_insert(error);
                Ok(())
            }
            _ => Err(error),
        }
    }

    /// Converts a slice's good rows, in as few parts as it takes. Each comes with the index of its first row.
    pub(super) fn sift<T>(&mut self, slice: &Slice, convert: impl Fn(&Slice) -> Result<T>) -> Result<Vec<(usize, T)>> {
        let (mut good, mut parts, mut is_checked) = (Vec::new(), vec![slice.indexes.clone()], !slice.is_typed());
        while let Some(part) = parts.pop() {
            if self.skipped.range(part.clone()).next().is_none() {
                let error = match convert(&slice.part(part.clone())) {
                    Ok(converted) => {
                        good.push((part.start, converted));
                        continue;
                    }
                    Err(error) if self.action == OnBadRow::Fail || !may_be_of_row(&error) => return Err(error),
                    Err(error) => error,
                };
                // What is wrong without any row is wrong with the batch.
                if !std::mem::replace(&mut is_checked, true) {
                    convert(&slice.part(part.start..part.start))?;
                }
                if part.len() == 1 {
                    self.reject(part.start, error)?;
                }
            }
            if part.len() > 1 {
                let middle = part.start + part.len() / 2;
                parts.extend([middle..part.end, part.start..middle]);
            }
        }
        Ok(good)
    }

    pub(super) fn into_vec(self) -> Vec<BadRow> {
        self.skipped.into_iter().map(|(index, error)| BadRow { index, error }).collect()
    }
}
