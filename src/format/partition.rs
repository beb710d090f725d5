//! How a table's rows are divided among files, and ordered within them.

use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use super::column::ColumnType;
use super::ids::{ColumnId, SpecId};
use super::text;
use super::types::LeafType;
use super::value::{Value, infinity};

const NULL_FOLDER: &str = "__HIVE_DEFAULT_PARTITION__";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
/// File systems take 255 bytes for a name, and object stores 1,024 for a whole path.
const MOST_FOLDER_BYTES: usize = 250;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Transform {
    Identity,
    /// Parts of the calendar, such as 2024 and 1 to 12, and not counts since 1970.
    Year,
    Month,
    Day,
    Hour,
    Bucket(u32),
    Unknown(String),
}

impl Transform {
    pub fn from_catalog(name: &str) -> Self {
        let buckets = || {
            name.strip_prefix("bucket(")?
                .strip_suffix(')')?
                .trim()
                .parse::<i32>()
                .ok()?
                .try_into()
                .ok()
                .filter(|count| *count > 0)
        };
        let named = [Self::Identity, Self::Year, Self::Month, Self::Day, Self::Hour]
            .into_iter()
            .find(|known| known.to_string() == name);
        named.or_else(|| buckets().map(Self::Bucket)).unwrap_or_else(|| Self::Unknown(name.to_owned()))
    }

    /// Whether each value of a type has a partition, and the same one as in DuckDB.
    pub fn applies_to(&self, ty: &ColumnType) -> bool {
        // A zoned time is hashed with the offset that we do not keep, and the others have no text.
        let is_opaque = |ty: &ColumnType| {
            matches!(ty, ColumnType::Leaf(LeafType::Variant | LeafType::Geometry) | ColumnType::Unknown(_))
        };
        match (self, ty.leaf()) {
            (Self::Identity, _) => !ty.contains(&is_opaque),
            (Self::Unknown(_), _) | (_, None) => false,
            (Self::Bucket(_), Some(leaf)) => !is_opaque(ty) && leaf != LeafType::TimeTz,
            (Self::Hour, Some(LeafType::Time | LeafType::TimeNs)) => true,
            (_, Some(leaf)) => leaf == LeafType::Date || leaf.is_timestamp(),
        }
    }

    /// The partition of a value, under any transform but the identity. An infinite time has none.
    pub fn number(&self, value: &Value<'_>, ty: LeafType) -> Option<i64> {
        if let Self::Bucket(count) = self {
            return Some(((hash(value, ty) & 0x7fff_ffff) % count).into());
        }
        let Value::Int(int) = *value else { return None };
        let hour = 3600 * 10i128.pow(ty.scale());
        let hours = if ty == LeafType::Date { int * 24 } else { int.div_euclid(hour) };
        let date = || text::calendar(hours.div_euclid(24));
        match self {
            _ if infinity(ty) == Some(int.abs()) => None,
            Self::Year => Some(date().0 as i64),
            Self::Month => Some(date().1.into()),
            Self::Day => Some(date().2.into()),
            Self::Hour if ty.is_time() => Some(hours as i64),
            Self::Hour => Some(hours.rem_euclid(24) as i64),
            _ => None,
        }
    }

    /// The partition of each value of an array.
    pub fn apply(&self, array: &ArrayRef, ty: &ColumnType) -> ArrayRef {
        let Some(leaf) = ty.leaf().filter(|_| *self != Self::Identity) else { return array.clone() };
        Arc::new(Int64Array::from_iter((0..array.len()).map(|row| self.number(&ty.value_at(array, row)?, leaf))))
    }

    /// The stored text of a row of what [`Transform::apply`] gave.
    pub fn spell(&self, applied: &dyn Array, ty: &ColumnType, row: usize) -> Option<String> {
        let ty = if *self == Self::Identity { ty } else { &ColumnType::Leaf(LeafType::Int64) };
        ty.value_at(applied, row).map(|value| text::nested::format(&value, ty))
    }
}

/// As stored.
impl fmt::Display for Transform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Identity => "identity",
            Self::Year => "year",
            Self::Month => "month",
            Self::Day => "day",
            Self::Hour => "hour",
            Self::Bucket(count) => return write!(f, "bucket({count})"),
            Self::Unknown(name) => name,
        })
    }
}

fn hash(value: &Value<'_>, ty: LeafType) -> u32 {
    use LeafType::*;
    let of = |bytes: &[u8]| murmur3::murmur3_32_of_slice(bytes, 0);
    match (value, ty) {
        // DuckDB spells a decimal that has no whole digits without the leading zero.
        (_, Decimal { precision: precision @ 19.., scale }) if precision == scale => {
            of(text::format(value, ty).replacen("0.", ".", 1).as_bytes())
        }
        (_, UInt8 | UInt16 | UInt32 | UInt64 | Uuid | Decimal { precision: 19.., .. }) => {
            of(text::format(value, ty).as_bytes())
        }
        (Value::Int(int), _) => of(&(*int as i64).to_le_bytes()),
        (Value::Float(float), _) => of(&(float + 0.0).to_le_bytes()),
        (Value::Bytes(bytes), _) => of(bytes),
        _ => of(text::format(value, ty).as_bytes()),
    }
}

/// Whether a value that a column held as type `old` is in the same bucket now that the type is `new`.
pub fn hashes_alike(old: LeafType, new: LeafType) -> bool {
    use LeafType::*;
    let families: [&[LeafType]; 3] =
        [&[Int8, Int16, Int32, Int64], &[UInt8, UInt16, UInt32, UInt64, Int128, UInt128], &[Float32, Float64]];
    old == new || families.iter().any(|family| family.contains(&old) && family.contains(&new))
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionKey {
    pub column: ColumnId,
    pub transform: Transform,
}

/// A row of `ducklake_sort_expression`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SortKey {
    /// DuckDB's SQL, over the columns' names.
    pub expression: String,
    pub descending: bool,
    pub nulls_first: bool,
}

/// A partitioning or a sort order. It has at least one key.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spec<K> {
    pub id: SpecId,
    pub keys: Vec<K>,
}

/// The partition that a file's rows are in.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Partition {
    pub spec: SpecId,
    pub values: Vec<PartitionValue>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionValue {
    pub key: PartitionKey,
    /// A type that [`hashes_alike`] with the column's when the file was written, if one is known.
    pub ty: Option<LeafType>,
    /// `None` is NULL.
    pub text: Option<String>,
}

/// The folders `name=value/` for a partition. The catalog is what says which partition a file is
/// in, so a path that would be too long is simply left out.
pub fn folders<'a>(keys: impl Iterator<Item = (&'a str, Option<&'a str>)>) -> String {
    let (mut path, escape) = (String::new(), |text| utf8_percent_encode(text, ESCAPED));
    for (name, value) in keys {
        let folder = format!("{}={}/", escape(name), escape(value.unwrap_or(NULL_FOLDER)));
        if folder.len() > MOST_FOLDER_BYTES || path.len() + folder.len() > 2 * MOST_FOLDER_BYTES {
            break;
        }
        path += &folder;
    }
    path
}

/// The names and values of a path's folders `name=value`, outermost first; `None` is NULL.
pub fn folder_values(path: &str) -> impl Iterator<Item = (&str, Option<String>)> {
    let folders = path.rsplit_once('/').map_or("", |(folders, _)| folders).split('/');
    folders.filter_map(|folder| folder.split_once('=')).map(|(name, value)| {
        let is_null = value == NULL_FOLDER || value.eq_ignore_ascii_case("null");
        (name, (!is_null).then(|| percent_decode_str(value).decode_utf8_lossy().into_owned()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hashes_are_the_formats() {
        let money = LeafType::Decimal { precision: 4, scale: 2 };
        for (spelled, ty, expected) in [
            ("34", LeafType::Int32, 2_017_239_379),
            ("iceberg", LeafType::Varchar, 1_210_000_089),
            ("2017-11-16", LeafType::Date, -653_330_422),
            ("14.20", money, -622_427_183),
            ("34", LeafType::UInt8, -427_558_391),
        ] {
            assert_eq!(hash(&text::parse(spelled, ty).unwrap(), ty).cast_signed(), expected, "{spelled}");
        }
    }

    #[test]
    fn awkward_values_stay_inside_their_folder() {
        let path = folders(
            [("a b", Some("../%=é")), ("n", None), ("e", Some("")), ("long", Some(&*"x".repeat(300)))].into_iter(),
        );
        assert_eq!(path, "a%20b=..%2F%25%3D%C3%A9/n=__HIVE_DEFAULT_PARTITION__/e=/");
        let values: Vec<_> = folder_values(&(path + "f=1.parquet")).map(|(_, value)| value).collect();
        assert_eq!(values, [Some("../%=é".into()), None, Some(String::new())]);
    }
}
