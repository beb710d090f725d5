//! The types that hold no other column, and their spellings in the catalog, in SQL and in Arrow.

use std::collections::HashMap;
use std::fmt;

use arrow::datatypes::{DataType, Field, IntervalUnit, TimeUnit};
use serde::{Deserialize, Serialize};

use super::variant;

const EXTENSION_NAME: &str = "ARROW:extension:name";
const EXTENSION_METADATA: &str = "ARROW:extension:metadata";

/// The type of a column, or of a field within one, that is no list, struct or map.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum LeafType {
    Boolean,
    Int8,
    Int16,
    Int32,
    Int64,
    UInt8,
    UInt16,
    UInt32,
    UInt64,
    Int128,
    UInt128,
    Float32,
    Float64,
    Decimal {
        precision: u8,
        scale: u8,
    },
    Date,
    Time,
    TimeNs,
    /// A time of day in UTC. Parquet keeps no offset, so neither does an inlined value.
    TimeTz,
    Timestamp(#[serde(with = "Unit")] TimeUnit),
    TimestampTz,
    /// Only in format 1.1.
    TimestampTzNs,
    Interval,
    Varchar,
    Json,
    Blob,
    Uuid,
    Geometry,
    Variant,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "TimeUnit")]
enum Unit {
    Second,
    Millisecond,
    Microsecond,
    Nanosecond,
}

use LeafType::*;

/// Each type without parameters, with its name in the catalog and in SQL.
const NAMES: [(LeafType, &str, &str); 30] = [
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
    (Int128, "int128", "HUGEINT"),
    (UInt128, "uint128", "UHUGEINT"),
    (TimeNs, "time_ns", "TIME_NS"),
    (TimeTz, "timetz", "TIME WITH TIME ZONE"),
    (TimestampTzNs, "timestamptz_ns", "TIMESTAMPTZ_NS"),
    (Interval, "interval", "INTERVAL"),
    (Json, "json", "JSON"),
    (Geometry, "geometry", "GEOMETRY"),
    (Variant, "variant", "VARIANT"),
];

/// The Arrow extension names that tell a type from another with the same storage.
const EXTENSIONS: [(LeafType, &str); 7] = [
    (TimeNs, "rowlake.time_ns"),
    (Uuid, "arrow.uuid"),
    (Json, "arrow.json"),
    (Geometry, "geoarrow.wkb"),
    (Variant, "arrow.parquet.variant"),
    (TimeTz, "rowlake.timetz"),
    (UInt128, "rowlake.uint128"),
];

impl LeafType {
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
        let name = match name.as_str() {
            "timestamp_us" => "timestamp",
            // Format 1.1's type of a column of NULLs, which DuckDB shows as an integer.
            "null" => "int32",
            other => other,
        };
        NAMES.iter().find(|entry| entry.1 == name).map(|entry| entry.0)
    }

    /// The spelling in `ducklake_column.column_type`.
    pub fn catalog_name(self) -> String {
        match NAMES.iter().find(|entry| entry.0 == self) {
            Some(entry) => entry.1.to_owned(),
            None => self.to_string().to_ascii_lowercase(),
        }
    }

    /// The type that a column made from an Arrow field gets, going by its extension name too.
    pub fn from_field(field: &Field) -> Option<Self> {
        let named = EXTENSIONS.iter().find(|entry| field.extension_type_name() == Some(entry.1)).map(|entry| entry.0);
        let plain = Self::from_arrow(field.data_type());
        // A cast may have left the name on values of another type.
        match named {
            Some(Variant) if variant::is_storage(field.data_type()) => named,
            Some(ty) if ty != Variant && Self::from_arrow(&ty.arrow()) == plain => named,
            _ => plain,
        }
    }

    /// The type whose own Arrow type this is.
    pub fn of_exact(data_type: &DataType) -> Option<Self> {
        [Self::from_arrow(data_type)?, TimeNs, TimestampTzNs].into_iter().find(|ty| ty.arrow() == *data_type)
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
            DataType::Decimal256(39.., 0) => Int128,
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
            DataType::Interval(_) | DataType::Duration(_) => Interval,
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
            Time | TimeTz => DataType::Time64(TimeUnit::Microsecond),
            TimeNs => DataType::Time64(TimeUnit::Nanosecond),
            Timestamp(unit) => DataType::Timestamp(unit, None),
            TimestampTz => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            TimestampTzNs => DataType::Timestamp(TimeUnit::Nanosecond, Some("UTC".into())),
            Interval => DataType::Interval(IntervalUnit::MonthDayNano),
            Int128 | UInt128 => DataType::Decimal256(39, 0),
            Variant => DataType::Struct(variant::fields()),
            Varchar | Json => DataType::Utf8View,
            Blob | Geometry => DataType::Binary,
            Uuid => DataType::FixedSizeBinary(16),
        }
    }

    /// An Arrow field of this type, with its extension name if it has one.
    pub fn field(self, name: &str, nullable: bool) -> Field {
        let mut metadata = HashMap::new();
        if let Some((_, extension)) = EXTENSIONS.iter().find(|entry| entry.0 == self) {
            metadata.insert(EXTENSION_NAME.to_owned(), (*extension).to_owned());
        }
        if matches!(self, Json | Variant) {
            metadata.insert(EXTENSION_METADATA.to_owned(), String::new());
        }
        Field::new(name, self.arrow(), nullable).with_metadata(metadata)
    }

    /// Whether statistics say anything of the type's values. For the others DuckDB's are absent, in
    /// another order than ours, or wrong.
    pub fn has_bounds(self) -> bool {
        !matches!(self, Int128 | UInt128 | TimeTz | Interval | Geometry | Variant)
    }

    /// Whether a column of this type can become one of type `to` with every value intact.
    pub fn widens_to(self, to: Self) -> bool {
        let digits =
            |ty: Self| ty.exact_range().map(|(least, greatest)| greatest.max(-least).ilog10() + 1 - ty.scale());
        let mantissa = if to == Float32 { 1 << 24 } else { 1 << 53 };
        match (self, self.exact_range(), to) {
            _ if self == to => true,
            (Float32, _, Float64) | (Json, _, Varchar) => true,
            // Nanoseconds end in 2262. Microseconds end before dates do, which the caller checks the rows for.
            (Date | Timestamp(_), _, Timestamp(_) | TimestampTz) => self.scale() <= to.scale() && to.scale() <= 6,
            (_, Some(_), Decimal { .. }) => self.scale() <= to.scale() && digits(self) <= digits(to),
            (Decimal { .. }, ..) => false,
            (_, Some((_, greatest)), Float32 | Float64) => greatest <= mantissa,
            (_, Some((least, _)), Int128 | UInt128) => least == 0 || to == Int128,
            (_, Some((least, greatest)), _) => {
                to.exact_range().is_some_and(|range| range.0 <= least && greatest <= range.1)
            }
            _ => false,
        }
    }

    /// The least and greatest value of a decimal type, unscaled, or of an integer type of up to 64 bits.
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
            Time | TimeTz | TimestampTz | Timestamp(TimeUnit::Microsecond) => 6,
            TimeNs | TimestampTzNs | Timestamp(TimeUnit::Nanosecond) => 9,
            _ => 0,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Float32 | Float64)
    }

    pub fn is_number(self) -> bool {
        self.is_float() || self.is_wide() || self.exact_range().is_some()
    }

    pub fn is_wide(self) -> bool {
        matches!(self, Int128 | UInt128)
    }

    pub fn is_time(self) -> bool {
        matches!(self, Time | TimeNs | TimeTz)
    }

    /// Whether the values are in UTC, and spelled with an offset.
    pub fn is_zoned(self) -> bool {
        matches!(self, TimeTz | TimestampTz | TimestampTzNs)
    }

    pub fn is_instant(self) -> bool {
        matches!(self, TimestampTz | TimestampTzNs)
    }

    pub fn is_document(self) -> bool {
        matches!(self, Json | Variant)
    }

    pub fn is_timestamp(self) -> bool {
        matches!(self, Timestamp(_) | TimestampTz | TimestampTzNs)
    }
}

/// The name in SQL.
impl fmt::Display for LeafType {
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
    pub(crate) fn all() -> Vec<LeafType> {
        let decimals = [(38, 0), (38, 38), (9, 2)].map(|(precision, scale)| Decimal { precision, scale });
        NAMES.iter().map(|entry| entry.0).chain(decimals).collect()
    }

    #[test]
    fn only_changes_that_lose_nothing_widen() {
        let decimal = |precision, scale| Decimal { precision, scale };
        let (seconds, nanos) = (Timestamp(TimeUnit::Second), Timestamp(TimeUnit::Nanosecond));
        for (from, to) in [
            (Int8, Int16),
            (UInt32, Int64),
            (UInt64, Int128),
            (Int32, Float64),
            (Int32, decimal(12, 2)),
            (decimal(4, 1), decimal(5, 2)),
            (seconds, TimestampTz),
        ] {
            assert!(from.widens_to(to) && !to.widens_to(from), "{from} to {to}");
        }
        for (from, to) in [
            (Int8, UInt64),
            (Int8, UInt128),
            (Int32, Float32),
            (Int64, Float64),
            (Int32, decimal(11, 2)),
            (decimal(4, 1), decimal(4, 2)),
            (decimal(4, 1), Float64),
            (seconds, nanos),
            (Int32, Varchar),
        ] {
            assert!(!from.widens_to(to), "{from} to {to}");
        }
    }

    #[test]
    fn every_type_survives_the_catalog_and_arrow() {
        for ty in all() {
            assert_eq!(LeafType::from_catalog(&ty.catalog_name()), Some(ty));
            // Arrow's nanoseconds make the ordinary type, which DuckDB can write.
            let made = match ty {
                TimestampTzNs => TimestampTz,
                other => other,
            };
            assert_eq!(LeafType::from_field(&ty.field("", true)), Some(made));
        }
        for name in ["list", "decimal(39,0)", "decimal(3,4)", "decimal(", ""] {
            assert_eq!(LeafType::from_catalog(name), None);
        }
    }
}
