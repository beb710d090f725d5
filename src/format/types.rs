//! Column types, and their spellings in the catalog, in SQL and in Arrow.

use std::collections::HashMap;
use std::fmt;

use arrow::datatypes::{DataType, Field, TimeUnit};

/// The type of a column whose values Rowlake can read and write.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum ColumnType {
    Boolean,
    Int8,
    Int16,
    Int32,
    Int64,
    UInt8,
    UInt16,
    UInt32,
    UInt64,
    Float32,
    Float64,
    Decimal { precision: u8, scale: u8 },
    Date,
    Time,
    Timestamp(TimeUnit),
    TimestampTz,
    Varchar,
    Blob,
    Uuid,
}

use ColumnType::*;

/// Each type without parameters, with its name in the catalog and in SQL.
const NAMES: [(ColumnType, &str, &str); 21] = [
    (Boolean, "boolean", "BOOLEAN"),
    (Int8, "int8", "TINYINT"),
    (Int16, "int16", "SMALLINT"),
    (Int32, "int32", "INTEGER"),
    (Int64, "int64", "BIGINT"),
    (UInt8, "uint8", "UTINYINT"),
    (UInt16, "uint16", "USMALLINT"),
    (UInt32, "uint32", "UINTEGER"),
    (UInt64, "uint64", "UBIGINT"),
    (Float32, "float32", "FLOAT"),
    (Float64, "float64", "DOUBLE"),
    (Date, "date", "DATE"),
    (Time, "time", "TIME"),
    (Timestamp(TimeUnit::Second), "timestamp_s", "TIMESTAMP_S"),
    (Timestamp(TimeUnit::Millisecond), "timestamp_ms", "TIMESTAMP_MS"),
    (Timestamp(TimeUnit::Microsecond), "timestamp", "TIMESTAMP"),
    (Timestamp(TimeUnit::Nanosecond), "timestamp_ns", "TIMESTAMP_NS"),
    (TimestampTz, "timestamptz", "TIMESTAMP WITH TIME ZONE"),
    (Varchar, "varchar", "VARCHAR"),
    (Blob, "blob", "BLOB"),
    (Uuid, "uuid", "UUID"),
];

impl ColumnType {
    /// `None` unless the precision is 1 to 38 and the scale within it.
    pub fn decimal(precision: i64, scale: i64) -> Option<Self> {
        ((1..=38).contains(&precision) && (0..=precision).contains(&scale))
            .then_some(Decimal { precision: precision as u8, scale: scale as u8 })
    }

    /// Reads `ducklake_column.column_type`. `None` for a type that is not supported.
    pub fn from_catalog(name: &str) -> Option<Self> {
        let name = name.to_ascii_lowercase();
        if let Some(arguments) = name.strip_prefix("decimal(") {
            let (precision, scale) = arguments.strip_suffix(')')?.split_once(',')?;
            return Self::decimal(precision.trim().parse().ok()?, scale.trim().parse().ok()?);
        }
        let name = if name == "timestamp_us" { "timestamp" } else { &name };
        NAMES.iter().find(|entry| entry.1 == name).map(|entry| entry.0)
    }

    /// The spelling in `ducklake_column.column_type`.
    pub fn catalog_name(self) -> String {
        match NAMES.iter().find(|entry| entry.0 == self) {
            Some(entry) => entry.1.to_owned(),
            None => self.to_string().to_ascii_lowercase(),
        }
    }

    /// The type that a column made from Arrow values gets.
    pub fn from_arrow(data_type: &DataType) -> Option<Self> {
        Some(match data_type {
            DataType::Boolean => Boolean,
            DataType::Int8 => Int8,
            DataType::Int16 => Int16,
            DataType::Int32 | DataType::Null => Int32,
            DataType::Int64 => Int64,
            DataType::UInt8 => UInt8,
            DataType::UInt16 => UInt16,
            DataType::UInt32 => UInt32,
            DataType::UInt64 => UInt64,
            DataType::Float16 | DataType::Float32 => Float32,
            DataType::Float64 => Float64,
            DataType::Decimal32(precision, scale)
            | DataType::Decimal64(precision, scale)
            | DataType::Decimal128(precision, scale)
            | DataType::Decimal256(precision, scale) => {
                let zeros = i64::from(*scale).min(0);
                Self::decimal(i64::from(*precision) - zeros, i64::from(*scale) - zeros)?
            }
            DataType::Date32 | DataType::Date64 => Date,
            DataType::Time32(_) | DataType::Time64(_) => Time,
            DataType::Timestamp(unit, None) => Timestamp(*unit),
            DataType::Timestamp(_, Some(_)) => TimestampTz,
            DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => Varchar,
            DataType::FixedSizeBinary(16) => Uuid,
            DataType::Binary | DataType::LargeBinary | DataType::BinaryView | DataType::FixedSizeBinary(_) => Blob,
            DataType::Dictionary(_, values) => Self::from_arrow(values)?,
            DataType::RunEndEncoded(_, values) => Self::from_arrow(values.data_type())?,
            _ => return None,
        })
    }

    /// The Arrow type in which the column is read.
    pub fn arrow(self) -> DataType {
        match self {
            Boolean => DataType::Boolean,
            Int8 => DataType::Int8,
            Int16 => DataType::Int16,
            Int32 => DataType::Int32,
            Int64 => DataType::Int64,
            UInt8 => DataType::UInt8,
            UInt16 => DataType::UInt16,
            UInt32 => DataType::UInt32,
            UInt64 => DataType::UInt64,
            Float32 => DataType::Float32,
            Float64 => DataType::Float64,
            Decimal { precision, scale } => DataType::Decimal128(precision, scale as i8),
            Date => DataType::Date32,
            Time => DataType::Time64(TimeUnit::Microsecond),
            Timestamp(unit) => DataType::Timestamp(unit, None),
            TimestampTz => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            Varchar => DataType::Utf8View,
            Blob => DataType::Binary,
            Uuid => DataType::FixedSizeBinary(16),
        }
    }

    /// An Arrow field of this type, with the extension name that tells a UUID from 16 bytes.
    pub fn field(self, name: &str, nullable: bool) -> Field {
        let field = Field::new(name, self.arrow(), nullable);
        match self {
            Uuid => field.with_metadata(HashMap::from([("ARROW:extension:name".into(), "arrow.uuid".into())])),
            _ => field,
        }
    }

    /// The type in which Parquet holds the column: it has no timestamps in whole seconds.
    pub fn in_parquet(self) -> Self {
        match self {
            Timestamp(TimeUnit::Second) => Timestamp(TimeUnit::Microsecond),
            other => other,
        }
    }

    /// The least and greatest value of an integer or decimal type, unscaled.
    pub fn exact_range(self) -> Option<(i128, i128)> {
        let signed = |bits: u32| (-(1 << (bits - 1)), (1 << (bits - 1)) - 1);
        let unsigned = |bits: u32| (0, (1 << bits) - 1);
        Some(match self {
            Int8 => signed(8),
            Int16 => signed(16),
            Int32 => signed(32),
            Int64 => signed(64),
            UInt8 => unsigned(8),
            UInt16 => unsigned(16),
            UInt32 => unsigned(32),
            UInt64 => unsigned(64),
            Decimal { precision, .. } => (1 - 10i128.pow(precision.into()), 10i128.pow(precision.into()) - 1),
            _ => return None,
        })
    }

    /// Digits after the decimal point of a number, or of the seconds of a time.
    pub fn scale(self) -> u32 {
        match self {
            Decimal { scale, .. } => scale.into(),
            Timestamp(TimeUnit::Millisecond) => 3,
            Time | TimestampTz | Timestamp(TimeUnit::Microsecond) => 6,
            Timestamp(TimeUnit::Nanosecond) => 9,
            _ => 0,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Float32 | Float64)
    }

    pub fn is_number(self) -> bool {
        self.is_float() || self.exact_range().is_some()
    }

    pub fn is_timestamp(self) -> bool {
        matches!(self, Timestamp(_) | TimestampTz)
    }
}

/// The name in SQL.
impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Decimal { precision, scale } => write!(f, "DECIMAL({precision},{scale})"),
            _ => f.write_str(NAMES.iter().find(|entry| entry.0 == *self).map_or("", |entry| entry.2)),
        }
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    /// One of each type.
    pub(crate) fn all() -> Vec<ColumnType> {
        let decimals = [(38, 0), (38, 38), (9, 2)].map(|(precision, scale)| Decimal { precision, scale });
        NAMES.iter().map(|entry| entry.0).chain(decimals).collect()
    }

    #[test]
    fn every_type_survives_the_catalog_and_arrow() {
        for ty in all() {
            assert_eq!(ColumnType::from_catalog(&ty.catalog_name()), Some(ty));
            assert_eq!(ColumnType::from_arrow(&ty.arrow()), Some(ty));
        }
        for name in ["list", "decimal(39,0)", "decimal(3,4)", "decimal(", ""] {
            assert_eq!(ColumnType::from_catalog(name), None);
        }
    }
}
