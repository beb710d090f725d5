//! When snapshots were committed, where some of their writers' clocks were wrong.

use std::time::Duration;

use super::snapshot::Instant;

/// Clocks that are right may differ by this much.
const AHEAD: Duration = Duration::from_secs(1);
/// DuckDB dates a commit by the start of its transaction, so a date may rightly be before the last one.
const BEHIND: Duration = Duration::from_secs(30 * 60);
/// A time that is asked for as the present has passed a little when it is looked up.
const PRESENT: Duration = Duration::from_secs(1);

/// Makes the dates of snapshots, oldest first, ascend. One that is after `now`, or well before an earlier one, becomes that of
/// the next snapshot with a right date, which is no earlier than the true one. So a wrong date neither hides later commits, nor
/// moves its own into the past.
pub fn credible(dates: impl Iterator<Item = Instant>, now: Instant) -> Vec<Instant> {
    let mut newest = Instant(i64::MIN);
    let mut judged = Vec::from_iter(dates.map(|date| {
        if date.since(now) > AHEAD {
            Err(date)
        } else if date < newest.minus(BEHIND) {
            Err(now.minus(PRESENT).max(newest))
        } else {
            newest = newest.max(date);
            Ok(newest)
        }
    }));
    let mut next = Instant(i64::MAX);
    for date in judged.iter_mut().rev() {
        next = *date.as_ref().unwrap_or_else(|bound| bound).min(&next);
        *date = Ok(next);
    }
    judged.into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_date_becomes_the_next_right_one() {
        let hours = |hours: &[i64]| Vec::from_iter(hours.iter().map(|hour| Instant(hour * 3_600_000_000)));
        let now = hours(&[100])[0].plus(PRESENT);
        for (dated, expected) in [
            (&[1, 2, 3][..], &[1, 2, 3][..]),
            (&[1, 112, 3, 4], &[1, 3, 3, 4]),
            (&[1, 2, 900], &[1, 2, 900]),
            (&[10, 2, 3, 20], &[10, 20, 20, 20]),
            (&[10, 2], &[10, 100]),
            (&[10, 900, 2], &[10, 100, 100]),
        ] {
            assert_eq!(credible(hours(dated).into_iter(), now), hours(expected), "{dated:?}");
        }
    }
}
