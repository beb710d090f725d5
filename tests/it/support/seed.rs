//! Seeded randomness. `ROWLAKE_SEED` is the first seed of a test, and `ROWLAKE_SEEDS` how many it runs.

use std::ops::Range;

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng, TestRunner};

/// The random choices of one run. If that fails, its seed is printed.
pub struct Seed {
    pub number: u64,
    random: TestRng,
}

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} is not a number")))
}

fn generator(seed: u64) -> TestRng {
    TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_le_bytes().repeat(4))
}

pub fn seeds() -> impl Iterator<Item = Seed> {
    (setting("ROWLAKE_SEED").unwrap_or(1)..).take(setting("ROWLAKE_SEEDS").unwrap_or(1) as usize).map(Seed::new)
}

/// A source of generated values, and its seed.
pub fn runner() -> (TestRunner, u64) {
    let seed = setting("ROWLAKE_SEED").unwrap_or(1);
    (TestRunner::new_with_rng(Default::default(), generator(seed)), seed)
}

impl Seed {
    fn new(number: u64) -> Self {
        Self { number, random: generator(number) }
    }

    /// Choices for a part of the run that goes at its own pace.
    pub fn fork(&mut self) -> Self {
        Self { number: self.number, random: generator(self.random.random()) }
    }

    pub fn within(&mut self, range: Range<i64>) -> i64 {
        self.random.random_range(range)
    }

    pub fn percent(&mut self, percent: i64) -> bool {
        self.within(0..100) < percent
    }

    pub fn try_pick<T>(&mut self, items: impl IntoIterator<Item = T>) -> Option<T> {
        let mut items = Vec::from_iter(items);
        (!items.is_empty()).then(|| items.swap_remove(self.random.random_range(0..items.len())))
    }

    /// So many of the cases, or all of them with `ROWLAKE_EVERY_CASE=1`.
    pub fn sample<T>(&mut self, cases: impl IntoIterator<Item = T>, count: usize) -> Vec<T> {
        let mut cases = Vec::from_iter(cases);
        while cases.len() > count && setting("ROWLAKE_EVERY_CASE") != Some(1) {
            cases.swap_remove(self.random.random_range(0..cases.len()));
        }
        cases
    }

    pub fn pick<T>(&mut self, items: impl IntoIterator<Item = T>) -> T {
        self.try_pick(items).unwrap()
    }
}

impl Drop for Seed {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("repeat this with ROWLAKE_SEED={}", self.number);
        }
    }
}
