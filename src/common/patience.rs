//! How long to go on trying.

use std::time::{Duration, Instant};

/// A longer gap between two tries is taken for a pause of this process, which says nothing of what it waits for.
const LONGEST_TRY: Duration = Duration::from_secs(2);

pub struct Patience {
    left: Duration,
    asked: Instant,
}

impl Patience {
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
        let mut patience = Patience::new(Duration::from_secs(5));
        let after_pause = |_| {
            patience.asked -= Duration::from_secs(10);
            patience.lasts()
        };
        assert_eq!([1, 2, 3].map(after_pause), [true, true, false]);
    }
}
