//! The format's identifiers, as types that cannot be mixed up.

use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub i64);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl From<$name> for i64 {
            fn from(id: $name) -> i64 {
                id.0
            }
        }

        impl From<i64> for $name {
            fn from(id: i64) -> Self {
                Self(id)
            }
        }
    };
}

id! {
    /// The number of a snapshot: the `n` of `AT (VERSION => n)`. A new lake is at 0.
    SnapshotId
}
id! {
    /// A schema. Negative until the transaction that creates it commits.
    SchemaId
}
id! {
    /// A table. Negative until the transaction that creates it commits.
    TableId
}
id! {
    /// A view. Negative until the transaction that creates it commits.
    ViewId
}
id! {
    /// A macro. Negative until the transaction that creates it commits.
    MacroId
}
id! {
    /// A partitioning or a sort order. Negative until the transaction that sets it commits.
    SpecId
}
id! {
    /// A column within its table, and its Parquet field id.
    ColumnId
}
id! {
    /// A data file, a delete file or a name mapping; they share one sequence.
    FileId
}

impl SnapshotId {
    /// The end of something that has not ended.
    pub(crate) const NEVER: Self = Self(i64::MAX);
}

/// Row ids and file ids from here up belong to a transaction that has not committed.
pub const PROVISIONAL: i64 = 1 << 62;

/// The snapshots that see a catalog row: from `begin`, up to but not including `end`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lifetime {
    pub begin: SnapshotId,
    pub end: SnapshotId,
}

impl Lifetime {
    pub fn since(begin: SnapshotId) -> Self {
        Self { begin, end: SnapshotId::NEVER }
    }

    pub fn contains(self, snapshot: SnapshotId) -> bool {
        self.begin <= snapshot && snapshot < self.end
    }
}

/// A process's lease. It has 32 bits, which end the UUID in the name of each file that is written under it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LeaseId(pub i64);

impl LeaseId {
    pub fn of(uuid: uuid::Uuid) -> Self {
        Self((uuid.as_u128() as u32).into())
    }
}
