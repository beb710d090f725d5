//! Primary keys. The format has none, so a table's is a tag with the ids of its columns, which other engines ignore.

use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, RecordBatch};

use super::ids::ColumnId;
use super::layout::Layout;
use super::names::{quote_if_needed, string_literal};
use super::table::Table;
use super::types::LeafType;
use super::value::Value;
use super::{arrays, text};
use crate::error::{Error, Result, bail, error, sqlstate};

pub const KEY_TAG: &str = "rowlake_primary_key";

/// Stands for one value of a key, within this process. A key of one UUID or whole number, such as a date or a decimal,
/// is its own print. Any other has 128 bits of hash under a random secret, so that no one can make two alike, and a
/// trillion keys are less likely to have two alike than one in 10^14.
pub type Print = u128;

/// The columns of a key, with the types that its prints are for.
pub type KeyColumns = Arc<[(ColumnId, LeafType)]>;

#[derive(Clone)]
pub struct PrimaryKey {
    pub table: Arc<Table>,
    /// Of its columns in the table.
    pub positions: Vec<usize>,
    pub shape: KeyColumns,
}

/// Whether values are equal exactly when they are stored alike.
fn can_be_key(ty: LeafType) -> bool {
    !ty.is_float() && !matches!(ty, LeafType::Interval | LeafType::Json | LeafType::Variant | LeafType::Geometry)
}

impl Table {
    /// Empty if it has no key.
    pub fn key_ids(&self) -> impl Iterator<Item = ColumnId> {
        let ids = self.tags.get(KEY_TAG).into_iter().flat_map(|ids| ids.split(','));
        ids.map(|id| ColumnId(id.parse().unwrap_or(-1)))
    }

    pub fn is_in_key(&self, column: ColumnId) -> bool {
        self.key_ids().any(|id| id == column)
    }

    /// As SQL lists them.
    pub fn key_names(&self) -> Vec<String> {
        let name = |id: ColumnId| {
            self.layout.column(id).map_or(format!("\"dropped column {id}\""), |column| quote_if_needed(&column.name))
        };
        self.key_ids().map(name).collect()
    }

    /// Refuses a key that cannot be kept.
    pub fn key(self: &Arc<Self>) -> Result<Option<PrimaryKey>> {
        let (positions, shape): (Vec<_>, Vec<_>) = self.key_columns()?.into_iter().unzip();
        Ok((!positions.is_empty()).then(|| PrimaryKey { table: self.clone(), positions, shape: shape.into() }))
    }

    pub fn key_columns(&self) -> Result<Vec<(usize, (ColumnId, LeafType))>> {
        let column = |id| {
            let Some(position) = self.layout.position(id) else {
                bail!(
                    Invalid,
                    "another engine has dropped a column of the primary key of table {}; DROP PRIMARY KEY",
                    self.name
                );
            };
            let column = &self.columns()[position];
            let unfit =
                || self.blame(column, error!(Unsupported, "type {} is not supported in a primary key", column.ty));
            Ok((position, (id, column.ty.leaf().filter(|ty| can_be_key(*ty)).ok_or_else(unfit)?)))
        };
        self.key_ids().map(column).collect()
    }

    /// Makes the columns NOT NULL too.
    pub fn add_key(&mut self, names: &[String]) -> Result<()> {
        if self.tags.contains_key(KEY_TAG) {
            bail!(AlreadyExists, "table {} already has the primary key ({})", self.name, self.key_names().join(", "));
        }
        let (positions, mut columns) = (self.find_columns(names.iter().map(String::as_str))?, self.columns().to_vec());
        let ids: Vec<_> = positions.iter().map(|position| columns[*position].id.to_string()).collect();
        positions.iter().for_each(|position| columns[*position].nullable = false);
        self.layout = Layout::new(columns);
        self.tags.insert(KEY_TAG.to_owned(), ids.join(","));
        self.key_columns().map(drop)
    }

    pub fn no_key(&self) -> Error {
        error!(Invalid, "table {} has no primary key", self.name).coded(sqlstate::NO_KEY)
    }
}

/// A value of a key's column, as a hasher takes it.
struct Hashed<'a>(Value<'a>);

impl Hash for Hashed<'_> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        match &self.0 {
            Value::Int(int) => int.hash(hasher),
            Value::Wide(int) => int.hash(hasher),
            Value::Text(text) => text.hash(hasher),
            Value::Bytes(bytes) => bytes.hash(hasher),
            Value::Float(_) | Value::Interval(_) | Value::Items(_) => {}
        }
    }
}

impl PrimaryKey {
    /// The key's columns of some rows that begin with the table's.
    pub fn of_rows(&self, rows: &RecordBatch) -> Vec<ArrayRef> {
        self.positions.iter().map(|position| rows.column(*position).clone()).collect()
    }

    /// The same for rows of any of the table's layouts.
    pub fn read(&self, layout: &Layout, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
        self.positions.iter().map(|position| layout.read(rows, &self.table.columns()[*position])).collect()
    }

    fn values<'a>(&self, columns: &'a [ArrayRef], row: usize) -> impl Iterator<Item = Option<Value<'a>>> {
        self.shape.iter().zip(columns).map(move |((_, ty), values)| arrays::value_at(values, *ty, row))
    }

    /// For each row of the key's columns. One with a NULL, which only another engine writes, has none.
    pub fn prints<'a>(&'a self, columns: &'a [ArrayRef]) -> impl Iterator<Item = Option<Print>> + 'a {
        static SECRETS: LazyLock<[RandomState; 2]> = LazyLock::new(Default::default);
        (0..columns.first().map_or(0, |first| first.len())).map(|row| {
            let mut hashers = None;
            for value in self.values(columns, row) {
                match (value?, &self.shape[..]) {
                    // With the sign in the lowest bit, 64 bits hold what they held before.
                    (Value::Int(int), [_]) => return Some(((int << 1) ^ (int >> 127)).cast_unsigned()),
                    (Value::Bytes(bytes), [(_, LeafType::Uuid)]) => {
                        return Some(u128::from_be_bytes(*bytes.first_chunk()?));
                    }
                    (value, _) => {
                        let (value, both) = (
                            Hashed(value),
                            hashers.get_or_insert_with(|| SECRETS.each_ref().map(RandomState::build_hasher)),
                        );
                        both.iter_mut().for_each(|hasher| value.hash(hasher));
                    }
                }
            }
            hashers.map(|[high, low]| u128::from(high.finish()) << 64 | u128::from(low.finish()))
        })
    }

    /// What stands for a row of the key's columns in a tombstone of the ordering column at a position: 128 bits of SHA-256,
    /// in hex. It goes by the values' text, which a wider type keeps.
    pub fn stored_hash(&self, columns: &[ArrayRef], row: usize, ordering: usize) -> String {
        let mut hasher = ring::digest::Context::new(&ring::digest::SHA256);
        hasher.update(self.table.uuid.as_bytes());
        hasher.update(&self.table.columns()[ordering].id.0.to_le_bytes());
        for (value, (id, ty)) in self.values(columns, row).zip(self.shape.iter()) {
            let spelled = value.map(|value| text::format(&value, *ty)).unwrap_or_default();
            [&id.0.to_le_bytes(), &(spelled.len() as u64).to_le_bytes(), spelled.as_bytes()]
                .iter()
                .for_each(|part| hasher.update(part));
        }
        text::to_hex(&hasher.finish().as_ref()[..16])
    }

    /// A row of the key's columns, as in `(a, b) = (1, 'x')`.
    pub fn show(&self, columns: &[ArrayRef], row: usize) -> String {
        let spelled = |(value, (_, ty)): (Option<Value<'_>>, &(ColumnId, LeafType))| match value
            .map(|value| text::format(&value, *ty))
        {
            None => "NULL".to_owned(),
            Some(number) if ty.is_number() => number,
            Some(text) => string_literal(&format!("{text:.200}")),
        };
        let values: Vec<_> = self.values(columns, row).zip(self.shape.iter()).map(spelled).collect();
        format!("({}) = ({})", self.table.key_names().join(", "), values.join(", "))
    }

    pub fn duplicate(&self, shown: &str) -> Error {
        error!(AlreadyExists, "the duplicate key {shown} violates the primary key of table {}", self.table.name)
            .coded(sqlstate::DUPLICATE_KEY)
    }

    /// Another engine may have taken NOT NULL away.
    pub fn check_nulls(&self, columns: &[ArrayRef]) -> Result<()> {
        let with_null = self.positions.iter().zip(columns).find(|(_, values)| values.null_count() > 0);
        with_null.map_or(Ok(()), |(position, _)| Err(self.table.null_in(&self.table.columns()[*position])))
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{Int64Array, StringViewArray};
    use std::collections::HashSet;

    use super::*;
    use crate::format::column::Column;
    use crate::format::definitions::Schema;

    fn key(types: &[LeafType]) -> PrimaryKey {
        let names = Vec::from_iter((0..types.len()).map(|index| format!("c{index}")));
        let columns = names.iter().zip(types).map(|(name, ty)| Column::new(ColumnId(0), name, *ty)).collect();
        let mut table = Schema::new(0.into(), "main").unwrap().new_table(1.into(), "t", columns).unwrap();
        table.add_key(&names).unwrap();
        Arc::new(table).key().unwrap().unwrap()
    }

    #[test]
    fn a_bigint_is_its_own_print_in_64_bits() {
        let ints: [ArrayRef; 1] =
            [Arc::new(Int64Array::from(vec![Some(0), Some(-1), Some(i64::MAX), Some(i64::MIN), None]))];
        let most = u128::from(u64::MAX);
        assert!(key(&[LeafType::Int64]).prints(&ints).eq([Some(0), Some(1), Some(most - 1), Some(most), None]));
    }

    #[test]
    fn the_parts_of_a_key_do_not_run_together() {
        let texts = [["ab", "a", "", "ab"], ["", "b", "ab", ""]]
            .map(|texts| Arc::new(StringViewArray::from(texts.to_vec())) as ArrayRef);
        assert_eq!(key(&[LeafType::Varchar; 2]).prints(&texts).collect::<HashSet<_>>().len(), 3);
    }
}
