//! Telling which rows of an append have a key that is taken: by the table, or by an earlier row of the append.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;

use super::bad_rows::{BadRows, OnBadRow};
use crate::engine::Transaction;
use crate::engine::read::keys::Probe;
use crate::engine::read::scan::Scan;
use crate::error::{Error, Result, sqlstate};
use crate::format::batches;
use crate::format::key::{PrimaryKey, Print};
use crate::format::table::Table;

/// The most bytes of keys that are kept only so that an error can name its row.
const KEPT_BYTES: usize = 64 << 20;

pub(super) struct Duplicates {
    key: PrimaryKey,
    /// As it was before the append.
    transaction: Transaction,
    scans: Option<Vec<Scan>>,
    seen: HashSet<Print>,
    /// The key's columns of the rows so far, each part with the index of its first.
    kept: Vec<(usize, Vec<ArrayRef>)>,
    kept_bytes: usize,
}

impl Duplicates {
    /// `None` if the table has no key, or nobody asks which row it is.
    pub fn new(transaction: &Transaction, table: &Arc<Table>, bad: &BadRows) -> Result<Option<Box<Self>>> {
        let key = if bad.action == OnBadRow::Fail { None } else { table.key()? };
        let (seen, kept) = Default::default();
        Ok(key.map(|key| Self { key, transaction: transaction.fork(), scans: None, seen, kept, kept_bytes: 0 }.into()))
    }

    /// The rows to write of these. Unless duplicates are to be skipped, that is all of them, and none is looked for yet.
    pub async fn pass(&mut self, first: usize, rows: RecordBatch, bad: &mut BadRows) -> Result<RecordBatch> {
        let keys = self.key.of_rows(&rows);
        if bad.action == OnBadRow::Skip {
            return Ok(filter_record_batch(&rows, &self.free(first, keys, bad).await?)?);
        }
        self.kept_bytes += keys.iter().map(|values| batches::array_bytes(values)).sum::<usize>();
        self.kept.extend((self.kept_bytes <= KEPT_BYTES).then_some((first, keys)));
        Ok(rows)
    }

    /// An append's error, with the row if it is about a duplicate.
    pub async fn name_row(&mut self, error: Error, bad: &mut BadRows) -> Error {
        for (first, keys) in std::mem::take(&mut self.kept) {
            if error.sqlstate() == sqlstate::DUPLICATE_KEY
                && let Err(named) = self.free(first, keys, bad).await
            {
                return named;
            }
        }
        error
    }

    /// Rejects the rows whose key is taken, and tells which are left.
    async fn free(&mut self, first: usize, keys: Vec<ArrayRef>, bad: &mut BadRows) -> Result<BooleanArray> {
        if self.scans.is_none() {
            self.scans = Some(self.transaction.scans(&self.key.table).await?);
        }
        let mut probe = Probe::new(&self.key);
        let numbers = probe.add(keys.clone());
        let mut is_stored = vec![false; probe.len()];
        for scan in self.scans.iter().flatten() {
            scan.find(&probe).await?.iter().for_each(|found| is_stored[found.key] = true);
        }
        let mut free = Vec::with_capacity(numbers.len());
        for (row, key) in numbers.into_iter().zip(self.key.prints(&keys)).enumerate() {
            free.push(key.0.zip(key.1).is_none_or(|(number, print)| !is_stored[number] && self.seen.insert(print)));
            if !free[row] {
                bad.reject(first + row, self.key.duplicate(&self.key.show(&keys, row)))?;
            }
        }
        Ok(free.into())
    }
}
