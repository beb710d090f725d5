//! The writes of one catalog transaction, as data that either driver can turn into SQL.

use std::borrow::Cow;

use crate::error::{Error, Result};
use crate::format::ids::{ColumnId, FileId, LeaseId, MacroId, SchemaId, SnapshotId, SpecId, TableId, ViewId};
use crate::format::names::quote;
use crate::format::snapshot::{Instant, Snapshot};

/// How a catalog column is stored. Each driver gives it a type of its database.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Boolean,
    SmallInt,
    Integer,
    BigInt,
    Real,
    Double,
    Numeric(u8, u8),
    Time,
    TimeTz,
    Interval,
    Instant,
    Uuid,
    Text,
    /// A user's string, which may hold NUL.
    AnyText,
    Blob,
}

impl Kind {
    /// Whether values travel as text, though PostgreSQL has a type of its own for them.
    pub fn is_spelled(self) -> bool {
        matches!(self, Kind::Numeric(..) | Kind::Time | Kind::TimeTz | Kind::Interval | Kind::Instant | Kind::Uuid)
    }
}

/// A value to store. Booleans are integers, and [spelled](Kind::is_spelled) kinds are text.
#[derive(Debug, Clone, PartialEq)]
pub enum Param {
    Null,
    Int(i64),
    Float(f64),
    Text(String),
    Blob(Vec<u8>),
}

macro_rules! into_param {
    ($($variant:ident($convert:expr): $($ty:ty),+;)+) => {$($(
        impl From<$ty> for Param {
            fn from(value: $ty) -> Self {
                Param::$variant($convert(value))
            }
        }
    )+)+};
}

into_param! {
    Int(i64::from): i64, bool, SnapshotId, SchemaId, TableId, ColumnId, FileId, ViewId, MacroId, SpecId;
    Int(u64::cast_signed): u64;
    Text(String::from): String, &String, &str, uuid::Uuid;
    Text(|instant: Instant| instant.to_string()): Instant;
}

impl<T: Into<Param>> From<Option<T>> for Param {
    fn from(value: Option<T>) -> Self {
        value.map_or(Param::Null, Into::into)
    }
}

/// What a write does with the values given for a column.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Stores them.
    Set,
    /// Picks the rows where the column equals them.
    Equal,
    /// The same, with NULL equal to NULL.
    Same,
    /// Picks the rows where the column is no greater.
    AtMost,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Field {
    pub name: Cow<'static, str>,
    pub kind: Kind,
    pub role: Role,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Insert,
    /// Inserts, or updates the row with the same primary key, which is the `Equal` column.
    Upsert,
    Update,
    /// Updates the picked rows that have not ended.
    UpdateLive,
    Delete,
}

/// One statement, applied for each row of values.
#[derive(Debug, Clone)]
pub struct Write {
    pub action: Action,
    pub table: Cow<'static, str>,
    pub fields: Cow<'static, [Field]>,
    /// Row by row.
    pub values: Vec<Param>,
}

/// Builds a [`Write`] of one row: `row!(Update "t" { Equal id: BigInt = 7, Set name: Text = "x" })`.
macro_rules! row {
    ($action:ident $table:tt { $($role:ident $name:ident: $kind:ident = $value:expr),+ $(,)? }) => {{
        use std::borrow::Cow;
        use $crate::catalog::batch::{Action, Field, Kind, Role, Write};
        const FIELDS: &[Field] =
            &[$(Field { name: Cow::Borrowed(stringify!($name)), kind: Kind::$kind, role: Role::$role }),+];
        Write { action: Action::$action, table: $table.into(), fields: Cow::Borrowed(FIELDS), values: vec![$($value.into()),+] }
    }};
}
pub(super) use row;

impl Write {
    pub fn rows(&self) -> std::slice::ChunksExact<'_, Param> {
        self.values.chunks_exact(self.fields.len())
    }

    pub fn has_several(&self) -> bool {
        self.rows().len() > 1
    }

    /// Whether the two differ only in their values.
    pub fn is_like(&self, other: &Self) -> bool {
        self.table == other.table && self.action == other.action && self.fields == other.fields
    }

    /// The statement, given an expression for each field's value and the relations, if any, that
    /// those expressions draw on.
    pub fn sql(&self, schema: &str, operands: &[String], from: Option<&str>) -> String {
        let table = format!("{schema}.{}", quote(&self.table));
        let list = |separator: &str, item: &dyn Fn(&str, Role, &str) -> Option<String>| {
            let items = self.fields.iter().zip(operands);
            items
                .filter_map(|(field, operand)| item(&quote(&field.name), field.role, operand))
                .collect::<Vec<_>>()
                .join(separator)
        };
        let clause = |keyword: &str| from.map(|from| format!(" {keyword} {from}")).unwrap_or_default();
        let insert = || {
            let (names, values) = (list(", ", &|name, _, _| Some(name.to_owned())), operands.join(", "));
            match from {
                None => format!("INSERT INTO {table} ({names}) VALUES ({values})"),
                Some(from) => format!("INSERT INTO {table} ({names}) SELECT {values} FROM {from}"),
            }
        };
        let picked = || {
            list(" AND ", &|name, role, operand| match role {
                Role::Set => None,
                Role::Equal => Some(format!("t.{name} = {operand}")),
                Role::Same => Some(format!("t.{name} IS NOT DISTINCT FROM {operand}")),
                Role::AtMost => Some(format!("t.{name} <= {operand}")),
            })
        };
        match self.action {
            Action::Insert => insert(),
            Action::Upsert => {
                let key = list(", ", &|name, role, _| (role != Role::Set).then(|| name.to_owned()));
                let set = list(", ", &|name, role, _| (role == Role::Set).then(|| format!("{name} = excluded.{name}")));
                format!("{} ON CONFLICT ({key}) DO UPDATE SET {set}", insert())
            }
            Action::Update | Action::UpdateLive => {
                let set = list(", ", &|name, role, operand| (role == Role::Set).then(|| format!("{name} = {operand}")));
                let live = if self.action == Action::UpdateLive { " AND t.end_snapshot IS NULL" } else { "" };
                format!("UPDATE {table} AS t SET {set}{} WHERE {}{live}", clause("FROM"), picked())
            }
            Action::Delete => format!("DELETE FROM {table} AS t{} WHERE {}", clause("USING"), picked()),
        }
    }
}

/// The condition under which a commit applies, and its first write.
#[derive(Debug, Clone)]
pub struct Guard {
    /// The newest snapshot must be this one. The primary key alone would let an idle writer commit
    /// into a gap that expiry left, and the id alone into another history.
    pub head: Snapshot,
    /// The lease under which the commit's files were written must not have been revoked.
    pub lease: Option<LeaseId>,
    /// The options must have this digest.
    pub options_digest: String,
    /// The next snapshot's row. Inserting it is the lock that DuckDB's writers respect, so it goes
    /// before every other write; any other order could deadlock with them.
    pub snapshot: Write,
}

impl Guard {
    /// The condition, given expressions for the head's id, the options' digest and any lease, and a test of `snapshot_time`.
    pub fn condition(schema: &str, [head, digest, has_time]: [&str; 3], lease: Option<&str>) -> String {
        let newest = format!("FROM {schema}.ducklake_snapshot ORDER BY snapshot_id DESC LIMIT 1");
        let is_leased = |id| format!(" AND EXISTS (SELECT 1 FROM {schema}.rowlake_lease WHERE lease_id = {id})");
        let (actual, is_leased) = (super::tables::options_digest(schema), lease.map(is_leased).unwrap_or_default());
        format!("(SELECT snapshot_id = {head} AND {has_time} {newest}) AND {actual} = {digest}{is_leased}")
    }
}

/// What a flush must find in a table, among the rows that began by `last` and that it removes. Another engine can add
/// to those unnoticed, by a commit into a gap that expiry left.
#[derive(Debug, Clone)]
pub struct Expected {
    pub table: String,
    pub last: SnapshotId,
    pub rows: u64,
    /// How many of them had ended by `last`. `None` if they have no end.
    pub ended: Option<u64>,
}

impl Expected {
    /// The table with its condition, and what is not NULL for an ended row. `$1` is `last`.
    pub(super) fn sql(&self, schema: &str) -> (String, &'static str) {
        let ended = if self.ended.is_some() { "CASE WHEN end_snapshot <= $1 THEN 1 END" } else { "NULL" };
        (format!("{schema}.{} WHERE begin_snapshot <= $1", quote(&self.table)), ended)
    }

    /// Takes the two counts.
    pub(super) fn check(&self, found: &super::rows::Rows) -> Result<()> {
        match found.first().map(|row| Ok::<_, Error>([row.get::<u64>(0)?, row.get(1)?])).transpose()? {
            Some(counts) if counts == [self.rows, self.ended.unwrap_or(0)] => Ok(()),
            _ => Err(Error::stale(format!("table {} holds other rows than the flush has written", self.table))),
        }
    }
}

/// The writes of one transaction. The effect is that of applying the guard's write, then the statements,
/// then the other writes in the order given.
#[derive(Debug, Clone, Default)]
pub struct Batch {
    pub(super) guard: Option<Guard>,
    pub(super) expected: Vec<Expected>,
    /// DDL, and deletions by a condition. Their table names are not qualified with a schema.
    pub(super) statements: Vec<String>,
    pub(super) writes: Vec<Write>,
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.guard.is_none() && self.statements.is_empty() && self.writes.is_empty()
    }

    pub fn expect(&mut self, expected: Expected) {
        self.expected.push(expected);
    }

    /// About the memory that its values take.
    pub(super) fn bytes(&self) -> usize {
        let own = |param: &Param| match param {
            Param::Text(text) => text.len(),
            Param::Blob(bytes) => bytes.len(),
            _ => 0,
        };
        self.writes.iter().flat_map(|write| &write.values).map(|param| size_of::<Param>() + own(param)).sum()
    }

    /// Adds a write, joining it to the last one on its table if that has the same shape. Callers
    /// never update one row twice in a row with the same shape, so the rows are independent.
    pub(super) fn push(&mut self, write: Write) {
        match self.writes.iter_mut().rev().find(|earlier| earlier.table == write.table) {
            Some(last) if last.is_like(&write) => last.values.extend(write.values),
            _ => self.writes.push(write),
        }
    }
}
