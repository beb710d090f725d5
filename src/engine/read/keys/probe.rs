//! Keys to look for.

use arrow::array::{Array, ArrayRef};
use arrow::compute::{concat, sort};
use datafusion::common::{HashMap, ScalarValue};
use datafusion::logical_expr::{Expr, ident, lit};

use crate::error::Result;
use crate::format::key::{PrimaryKey, Print};
use crate::state::{Entry, KeyIndex};

/// The most ranges that a filter has. Each is tested against every row group and page.
const RANGES: usize = 32;

/// Different keys, numbered as they first came.
pub struct Probe {
    pub key: PrimaryKey,
    numbers: HashMap<Print, usize>,
    /// The key's columns, for each batch that was added.
    batches: Vec<Vec<ArrayRef>>,
    /// For each key, its first batch and row.
    firsts: Vec<(u32, u32)>,
}

/// A filter that passes all of some values, and few others.
pub fn near(column: &Expr, values: &dyn Array) -> Result<Expr> {
    let sorted = sort(values, None)?;
    let sorted = sorted.slice(sorted.null_count(), sorted.len() - sorted.null_count());
    let (step, mut ranges) = (sorted.len().div_ceil(RANGES).max(1), Vec::new());
    for start in (0..sorted.len()).step_by(step) {
        let [first, last] =
            [start, (start + step).min(sorted.len()) - 1].map(|row| ScalarValue::try_from_array(&sorted, row));
        ranges.push(match (first?, last?) {
            // Only this can ask a bloom filter.
            (first, last) if first == last => column.clone().eq(lit(first)),
            (first, last) => column.clone().gt_eq(lit(first)).and(column.clone().lt_eq(lit(last))),
        });
    }
    ranges.dedup();
    Ok(ranges.into_iter().reduce(Expr::or).unwrap_or(lit(false)))
}

impl Probe {
    pub fn new(key: &PrimaryKey) -> Self {
        Self { key: key.clone(), numbers: HashMap::default(), batches: Vec::new(), firsts: Vec::new() }
    }

    /// Takes rows of the key's columns, and gives each one's number. One with a NULL has none.
    pub fn add(&mut self, columns: Vec<ArrayRef>) -> Vec<Option<usize>> {
        let batch = self.batches.len() as u32;
        let number = |(print, row): (Option<Print>, u32)| {
            Some(*self.numbers.entry(print?).or_insert_with(|| {
                self.firsts.push((batch, row));
                self.firsts.len() - 1
            }))
        };
        let numbers = self.key.prints(&columns).zip(0..).map(number).collect();
        self.batches.push(columns);
        numbers
    }

    pub fn len(&self) -> usize {
        self.firsts.len()
    }

    pub fn number(&self, print: Print) -> Option<usize> {
        self.numbers.get(&print).copied()
    }

    /// See [`PrimaryKey::stored_hash`].
    pub fn stored_hash(&self, number: usize, ordering: usize) -> String {
        let (batch, row) = self.firsts[number];
        self.key.stored_hash(&self.batches[batch as usize], row as usize, ordering)
    }

    /// A key's value in a column of the table, if that is one of the key's.
    pub fn value(&self, number: usize, column: usize) -> Option<ArrayRef> {
        let ((batch, row), part) = (self.firsts[number], self.key.positions.iter().position(|own| *own == column)?);
        Some(self.batches[batch as usize][part].slice(row as usize, 1))
    }

    pub fn show(&self, number: usize) -> String {
        let (batch, row) = self.firsts[number];
        self.key.show(&self.batches[batch as usize], row as usize)
    }

    /// The entries that have one of the keys, each with its number. The smaller side is looked for in the larger.
    pub fn matches(&self, index: &KeyIndex) -> Vec<(usize, Entry)> {
        match index.all() {
            all if all.len() < self.len() => all.filter_map(|entry| Some((self.number(entry.print)?, entry))).collect(),
            _ => self
                .numbers
                .iter()
                .flat_map(|(print, number)| index.find(*print).map(|entry| (*number, entry)))
                .collect(),
        }
    }

    /// For pruning: every row with one of the keys passes them.
    pub fn filters(&self) -> Result<Vec<Expr>> {
        let filter = |(index, position): (usize, &usize)| {
            let values = concat(&Vec::from_iter(self.batches.iter().map(|columns| &*columns[index])))?;
            near(&ident(&self.key.table.columns()[*position].name), &values)
        };
        self.key.positions.iter().enumerate().map(filter).collect()
    }
}
