//! The result of a query, in the same form from either database.

use std::collections::HashMap;

use crate::error::{Result, bail, error};
use crate::format::ids::{ColumnId, FileId, MacroId, SchemaId, SnapshotId, SpecId, TableId, ViewId};

/// A stored value. A boolean is an integer; text is its bytes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Cell<'a> {
    Null,
    Int(i64),
    Float(f64),
    Bytes(&'a [u8]),
}

/// A cell in 16 bytes. Neither database has a value of 4 GiB.
enum Slot {
    Null,
    Int(i64),
    Float(f64),
    Bytes { start: usize, length: u32 },
}

/// Rows of cells, held in two allocations however many there are.
#[derive(Default)]
pub struct Rows {
    columns: Vec<String>,
    slots: Vec<Slot>,
    bytes: Vec<u8>,
    /// The catalog table to name if a cell is not what it should be.
    source: String,
}

impl Rows {
    pub fn new(columns: Vec<String>) -> Self {
        Self { columns, ..Self::default() }
    }

    pub fn of(self, source: impl Into<String>) -> Self {
        Self { source: source.into(), ..self }
    }

    /// Adds the next cell, row by row.
    pub fn push(&mut self, cell: Cell<'_>) {
        self.slots.push(match cell {
            Cell::Null => Slot::Null,
            Cell::Int(int) => Slot::Int(int),
            Cell::Float(float) => Slot::Float(float),
            Cell::Bytes(bytes) => {
                self.bytes.extend_from_slice(bytes);
                Slot::Bytes { start: self.bytes.len() - bytes.len(), length: bytes.len() as u32 }
            }
        });
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    pub fn width(&self) -> usize {
        self.columns.len()
    }

    pub fn len(&self) -> usize {
        self.slots.len().checked_div(self.columns.len()).unwrap_or(0)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Row<'_>> + DoubleEndedIterator + Clone {
        self.slots.chunks_exact(self.columns.len().max(1)).map(|slots| Row { rows: self, slots })
    }

    pub fn column_index(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column == name)
    }

    /// What is read from each row, in lists by a key that is read from it too.
    pub fn group<K: Eq + std::hash::Hash, T>(
        &self,
        read: impl FnMut(Row<'_>) -> Result<(K, T)>,
    ) -> Result<HashMap<K, Vec<T>>> {
        self.map(read).map(grouped)
    }

    pub fn first(&self) -> Option<Row<'_>> {
        self.iter().next()
    }

    pub fn map<T, C: FromIterator<T>>(&self, read: impl FnMut(Row<'_>) -> Result<T>) -> Result<C> {
        self.iter().map(read).collect()
    }
}

/// The items in lists by their keys.
pub fn grouped<K: Eq + std::hash::Hash, T>(pairs: Vec<(K, T)>) -> HashMap<K, Vec<T>> {
    let mut groups: HashMap<K, Vec<T>> = HashMap::new();
    pairs.into_iter().for_each(|(key, item)| groups.entry(key).or_default().push(item));
    groups
}

/// No id or count is larger. Half the range leaves every later increment room.
pub const MOST_COUNT: i64 = i64::MAX / 2 - 1;

#[derive(Clone, Copy)]
pub struct Row<'a> {
    rows: &'a Rows,
    slots: &'a [Slot],
}

impl<'a> Row<'a> {
    pub fn cell(&self, index: usize) -> Cell<'a> {
        match self.slots.get(index) {
            Some(Slot::Null) | None => Cell::Null,
            Some(&Slot::Int(int)) => Cell::Int(int),
            Some(&Slot::Float(float)) => Cell::Float(float),
            Some(&Slot::Bytes { start, length }) => Cell::Bytes(&self.rows.bytes[start..][..length as usize]),
        }
    }

    pub fn get<T: FromCell>(&self, index: usize) -> Result<T> {
        self.decode(index, T::from_cell)
    }

    /// Reads an id, or a number that commits add to.
    pub fn counter(&self, index: usize) -> Result<i64> {
        self.up_to(index, MOST_COUNT)
    }

    /// Reads a number from 0 to `most`, or NULL if `T` allows that.
    pub fn up_to<T: FromCell>(&self, index: usize, most: impl Into<i64>) -> Result<T> {
        let is_outside = |cell| matches!(cell, Cell::Int(int) if !(0..=most.into()).contains(&int));
        self.decode(index, |cell| T::from_cell(cell).filter(|_| !is_outside(cell)))
    }

    /// Reads the end of a row's life, which lies between its beginning in the column before and the `newest` snapshot.
    pub fn end(&self, index: usize, newest: SnapshotId) -> Result<SnapshotId> {
        match self.up_to::<Option<SnapshotId>>(index, newest)? {
            Some(end) if end < self.get(index - 1)? => self.refuse(index),
            end => Ok(end.unwrap_or(SnapshotId::NEVER)),
        }
    }

    /// Reads a cell with `read`, which gives `None` for a cell that makes no sense.
    pub fn decode<T>(&self, index: usize, read: impl FnOnce(Cell<'a>) -> Option<T>) -> Result<T> {
        let cell = self.cell(index);
        read(cell).map_or_else(|| self.refuse(index), Ok)
    }

    #[cold]
    fn refuse<T>(&self, index: usize) -> Result<T> {
        let shown = match self.cell(index) {
            Cell::Null => "NULL".to_owned(),
            Cell::Int(int) => int.to_string(),
            Cell::Float(float) => float.to_string(),
            Cell::Bytes(bytes) => format!("{:?}", String::from_utf8_lossy(&bytes[..bytes.len().min(80)])),
        };
        let column = self.rows.columns.get(index).ok_or_else(|| error!(Internal, "no column {index} in a result"))?;
        bail!(Corrupt, "catalog table {} holds the unusable value {shown} in column {column}", self.rows.source)
    }
}

pub trait FromCell: Sized {
    fn from_cell(cell: Cell<'_>) -> Option<Self>;
}

impl<T: FromCell> FromCell for Option<T> {
    fn from_cell(cell: Cell<'_>) -> Option<Self> {
        if cell == Cell::Null { Some(None) } else { T::from_cell(cell).map(Some) }
    }
}

macro_rules! from_cell {
    ($($ty:ty: $pattern:pat => $value:expr;)+) => {$(
        impl FromCell for $ty {
            fn from_cell(cell: Cell<'_>) -> Option<Self> {
                if let $pattern = cell { $value } else { None }
            }
        }
    )+};
}

from_cell! {
    i64: Cell::Int(int) => Some(int);
    u64: Cell::Int(int @ 0..=MOST_COUNT) => int.try_into().ok();
    bool: Cell::Int(int @ 0..=1) => Some(int != 0);
    String: Cell::Bytes(bytes) => String::from_utf8(bytes.to_vec()).ok();
    uuid::Uuid: Cell::Bytes(bytes) => uuid::Uuid::try_parse_ascii(bytes).ok();
    crate::format::snapshot::Instant: Cell::Bytes(bytes) => Self::parse(str::from_utf8(bytes).ok()?);
    SnapshotId: Cell::Int(int @ 0..=MOST_COUNT) => Some(Self(int));
    SchemaId: Cell::Int(int @ 0..=MOST_COUNT) => Some(Self(int));
    TableId: Cell::Int(int @ 0..=MOST_COUNT) => Some(Self(int));
    ColumnId: Cell::Int(int @ 0..=MOST_COUNT) => Some(Self(int));
    FileId: Cell::Int(int @ 0..=MOST_COUNT) => Some(Self(int));
    ViewId: Cell::Int(int @ 0..=MOST_COUNT) => Some(Self(int));
    MacroId: Cell::Int(int @ 0..=MOST_COUNT) => Some(Self(int));
    SpecId: Cell::Int(int @ 0..=MOST_COUNT) => Some(Self(int));
}
