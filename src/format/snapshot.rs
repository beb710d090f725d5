//! Snapshots, and the ways to name one.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use chrono::{DateTime, Utc};

use super::ids::SnapshotId;
use super::text;
use super::types::LeafType;
use super::value::Value;
use crate::error::{Result, bail};

/// A `ducklake_snapshot` row.
///
/// DuckDB also uses them as cache keys. So a commit that touches statistics advances
/// `next_file_id`, and one that touches definitions or inlined tables advances `schema_version`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Snapshot {
    pub id: SnapshotId,
    pub schema_version: i64,
    pub next_catalog_id: i64,
    pub next_file_id: i64,
    /// It tells this snapshot from one with the same id in a catalog that was set back. `None` if it cannot be read.
    pub time: Option<Instant>,
}

/// Who made a commit, and why.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct CommitInfo {
    pub author: Option<String>,
    pub message: Option<String>,
    pub extra_info: Option<String>,
}

impl CommitInfo {
    pub fn new(author: Option<String>, message: Option<String>, extra_info: Option<String>) -> Result<Self> {
        if [&author, &message, &extra_info].into_iter().flatten().any(|text| text.contains('\0')) {
            bail!(Invalid, "a commit's author, message and extra information cannot hold a NUL character");
        }
        Ok(Self { author, message, extra_info })
    }
}

/// A moment, in microseconds since 1970.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instant(pub i64);

/// Tells the time.
pub type Clock = Arc<dyn Fn() -> SystemTime + Send + Sync>;

fn micros(span: Duration) -> i64 {
    i64::try_from(span.as_micros()).unwrap_or(i64::MAX)
}

impl Instant {
    pub fn plus(self, span: Duration) -> Self {
        Self(self.0.saturating_add(micros(span)))
    }

    /// Whether a date must come from a wrong clock.
    pub fn is_far_ahead_of(self, now: Self) -> bool {
        self.since(now) > Duration::from_secs(86_400)
    }

    pub fn minus(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(micros(span)))
    }

    /// How long after `earlier` this is, or zero if it is not.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0).try_into().unwrap_or(0))
    }

    /// Reads a stored instant, whatever offset it was written with.
    pub fn parse(stored: &str) -> Option<Self> {
        match text::parse(stored, LeafType::TimestampTz)? {
            Value::Int(micros) => micros.try_into().ok().map(Self),
            _ => None,
        }
    }
}

impl From<DateTime<Utc>> for Instant {
    fn from(time: DateTime<Utc>) -> Self {
        Self(time.timestamp_micros())
    }
}

impl From<SystemTime> for Instant {
    fn from(time: SystemTime) -> Self {
        Self(time.duration_since(SystemTime::UNIX_EPOCH).map_or_else(|before| -micros(before.duration()), micros))
    }
}

impl fmt::Display for Instant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&text::format(&Value::Int(self.0.into()), LeafType::TimestampTz))
    }
}

/// A point in a lake's history, for [`Lake::at`](crate::Lake::at).
///
/// A [`SnapshotId`] or its number converts to that snapshot. A [`SystemTime`] or a chrono
/// `DateTime<Utc>` converts to the last snapshot committed at or before that time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct At(pub(crate) Point);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Point {
    Version(SnapshotId),
    Time(Instant),
}

impl From<SnapshotId> for At {
    fn from(id: SnapshotId) -> Self {
        Self(Point::Version(id))
    }
}

impl From<i64> for At {
    fn from(id: i64) -> Self {
        SnapshotId(id).into()
    }
}

impl From<DateTime<Utc>> for At {
    fn from(time: DateTime<Utc>) -> Self {
        Self(Point::Time(time.into()))
    }
}

impl From<SystemTime> for At {
    fn from(time: SystemTime) -> Self {
        Self(Point::Time(time.into()))
    }
}
