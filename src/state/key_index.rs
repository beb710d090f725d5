//! Where each key is in rows that never change: a data file, or a run of inlined rows.
//!
//! So no commit has to keep an index current. A row that it finds may have been deleted since.

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::sync::LazyLock;

use crate::format::ids::SnapshotId;
use crate::format::key::Print;

/// The mean entries of a bucket, which share a cache line.
const BUCKET: usize = 4;

/// Numbers in two halves. The upper ones take no room while they are all zero.
#[derive(Default)]
struct Halves<T> {
    low: Vec<T>,
    high: Vec<T>,
}

impl<T: Copy + Default + PartialEq> Halves<T> {
    fn push(&mut self, low: T, high: T) {
        if high != T::default() || !self.high.is_empty() {
            self.high.resize(self.low.len(), T::default());
            self.high.push(high);
        }
        self.low.push(low);
    }

    fn get(&self, index: usize) -> (T, T) {
        (self.low[index], self.high.get(index).copied().unwrap_or_default())
    }

    fn reordered(self, order: &[u32]) -> Self {
        Self { low: reordered(self.low, order), high: reordered(self.high, order) }
    }

    fn bytes(&self) -> usize {
        size_of_val(&self.low[..]) + size_of_val(&self.high[..])
    }
}

/// Each item at the place that `order` has for it.
fn reordered<T: Copy + Default>(items: Vec<T>, order: &[u32]) -> Vec<T> {
    let mut moved = vec![T::default(); items.len()];
    items.into_iter().zip(order).for_each(|(item, place)| moved[*place as usize] = item);
    moved
}

/// Rows on their way into an index.
#[derive(Default)]
pub struct Entries {
    prints: Halves<u64>,
    positions: Vec<u32>,
    /// Empty if the rows' ids follow from their positions.
    row_ids: Halves<u32>,
}

impl Entries {
    /// Either all rows come with their ids, or none.
    pub fn push(&mut self, print: Print, position: u32, row_id: Option<i64>) {
        self.prints.push(print as u64, (print >> 64) as u64);
        self.positions.push(position);
        row_id.into_iter().for_each(|id| self.row_ids.push(id as u32, (id >> 32) as u32));
    }

    fn print(&self, entry: usize) -> Print {
        let (low, high) = self.prints.get(entry);
        Print::from(high) << 64 | Print::from(low)
    }

    /// The rows that were deleted by snapshot `since` may be missing.
    pub fn into_index(self, since: SnapshotId) -> KeyIndex {
        let buckets = self.positions.len() / BUCKET + 1;
        let mut order: Vec<_> =
            (0..self.positions.len()).map(|entry| bucket(self.print(entry), buckets) as u32).collect();
        let mut starts = vec![0; buckets + 1];
        order.iter().for_each(|bucket| starts[*bucket as usize] += 1);
        (1..starts.len()).for_each(|bucket| starts[bucket] += starts[bucket - 1]);
        // Each bucket fills from its end, which so becomes its start.
        for place in &mut order {
            let start = &mut starts[*place as usize];
            *start -= 1;
            *place = *start;
        }
        let Self { prints, positions, row_ids } = self;
        let entries = Self {
            prints: prints.reordered(&order),
            positions: reordered(positions, &order),
            row_ids: row_ids.reordered(&order),
        };
        KeyIndex { starts, entries, since }
    }
}

fn bucket(print: Print, buckets: usize) -> usize {
    static SECRET: LazyLock<u64> = LazyLock::new(|| RandomState::new().hash_one(0));
    let fold = |a: u64, b: u64| (u128::from(a) * u128::from(b)).to_le_bytes();
    let mix = |word: u64| {
        fold(word, 0x9e37_79b9_7f4a_7c15).as_chunks().0.iter().fold(0, |sum, half| sum ^ u64::from_le_bytes(*half))
    };
    let hash = mix(mix(print as u64 ^ *SECRET) ^ (print >> 64) as u64);
    ((u128::from(hash) * buckets as u128) >> 64) as usize
}

/// A hash table without empty places: its entries are in the order of their buckets.
pub struct KeyIndex {
    starts: Vec<u32>,
    entries: Entries,
    /// It serves this snapshot and later ones.
    pub since: SnapshotId,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Entry {
    pub print: Print,
    pub position: u32,
    /// Unless it follows from the position.
    pub row_id: Option<i64>,
}

impl KeyIndex {
    /// What so many rows take, if their prints are wide and if they have ids of their own.
    pub fn estimate(rows: u64, is_wide: bool, has_ids: bool) -> u64 {
        rows * (13 + if is_wide { 8 } else { 0 } + if has_ids { 4 } else { 0 })
    }

    pub fn bytes(&self) -> usize {
        let Entries { prints, positions, row_ids } = &self.entries;
        size_of::<Self>()
            + size_of_val(&self.starts[..])
            + prints.bytes()
            + size_of_val(&positions[..])
            + row_ids.bytes()
    }

    fn within(&self, entries: Range<usize>) -> impl ExactSizeIterator<Item = Entry> {
        let Entries { positions, row_ids, .. } = &self.entries;
        entries.map(|entry| Entry {
            print: self.entries.print(entry),
            position: positions[entry],
            row_id: (!row_ids.low.is_empty())
                .then(|| row_ids.get(entry))
                .map(|(low, high)| i64::from(high) << 32 | i64::from(low)),
        })
    }

    pub fn all(&self) -> impl ExactSizeIterator<Item = Entry> {
        self.within(0..self.entries.positions.len())
    }

    pub fn find(&self, print: Print) -> impl Iterator<Item = Entry> {
        let bucket = bucket(print, self.starts.len() - 1);
        self.within(self.starts[bucket] as usize..self.starts[bucket + 1] as usize)
            .filter(move |entry| entry.print == print)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn each_row_is_found_by_its_print_alone(rows in proptest::collection::vec((0..40u128, 0..3u32, 0..i64::MAX), 0..200)) {
            let entry = |((low, shift, id), position): (&(u128, u32, i64), u32)| Entry { print: low << (50 * shift), position, row_id: Some(id >> (20 * shift)) };
            let (all, mut entries) = (Vec::from_iter(rows.iter().zip(0..).map(entry)), Entries::default());
            all.iter().for_each(|entry| entries.push(entry.print, entry.position, entry.row_id));
            let index = entries.into_index(SnapshotId(0));
            for print in all.iter().map(|entry| entry.print).chain([41]) {
                let mut found: Vec<_> = index.find(print).collect();
                found.sort_by_key(|entry| entry.position);
                proptest::prop_assert!(found.iter().eq(all.iter().filter(|entry| entry.print == print)));
            }
        }
    }

    #[test]
    fn the_estimate_is_its_size() {
        let mut entries = Entries::default();
        (0..100_000).for_each(|row| entries.push(Print::from(row) << 20, row, Some(row.into())));
        let index = entries.into_index(SnapshotId(0));
        assert!((index.bytes() as u64).abs_diff(KeyIndex::estimate(100_000, false, true)) < 200);
        assert!(index.starts.windows(2).all(|bucket| bucket[1] - bucket[0] < 40));
    }
}
