//! How long to go on trying.

use std::time::{Duration, Instant};

/// A longer gap between two tries is taken for a pause of this process, which says nothing of what it waits for.
const LONGEST_TRY: Duration = Duration::from_secs(2);

pub struct RetryBudget {
    left: Duration,
    asked: Instant,
}

impl RetryBudget {
    pub fn new(span: Duration) -> Self {
        Self { left: span, asked: Instant::now() }
    }

    /// To be asked after each try.
    pub fn lasts(&mut self) -> bool {
        let taken = std::mem::replace(&mut self.asked, Instant::now()).elapsed();
        self.left = self.left.saturating_sub(taken.min(LONGEST_TRY));
        !self.left.is_zero()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_counts_as_one_try() {
        let mut budget = RetryBudget::new(Duration::from_secs(5));
        let after_pause = |_| {
            budget.asked -= Duration::from_secs(10);
            budget.lasts()
        };
        assert_eq!([1, 2, 3].map(after_pause), [true, true, false]);
    }
}
