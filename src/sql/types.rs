//! SQL's names for column types.

use arrow::datatypes::TimeUnit;
use datafusion::sql::sqlparser::ast::{DataType, ExactNumberInfo, TimezoneInfo};

use crate::format::types::ColumnType;

/// The column type that DuckDB takes a SQL type for. `None` if it is not supported.
pub fn column_type(sql: &DataType) -> Option<ColumnType> {
    use DataType as Sql;
    let zoned = |zone: &TimezoneInfo| matches!(zone, TimezoneInfo::WithTimeZone | TimezoneInfo::Tz);
    Some(match sql {
        Sql::Bool | Sql::Boolean => ColumnType::Boolean,
        Sql::TinyInt(_) => ColumnType::Int8,
        Sql::SmallInt(_) | Sql::Int2(_) | Sql::Int16 => ColumnType::Int16,
        Sql::Int(_) | Sql::Integer(_) | Sql::Int4(_) | Sql::Int32 => ColumnType::Int32,
        Sql::BigInt(_) | Sql::Int8(_) | Sql::Int64 => ColumnType::Int64,
        Sql::UTinyInt | Sql::TinyIntUnsigned(_) | Sql::UInt8 => ColumnType::UInt8,
        Sql::USmallInt | Sql::SmallIntUnsigned(_) | Sql::UInt16 => ColumnType::UInt16,
        Sql::IntUnsigned(_) | Sql::IntegerUnsigned(_) | Sql::UInt32 => ColumnType::UInt32,
        Sql::UBigInt | Sql::BigIntUnsigned(_) | Sql::UInt64 => ColumnType::UInt64,
        Sql::Real
        | Sql::Float4
        | Sql::Float32
        | Sql::Float(ExactNumberInfo::None | ExactNumberInfo::Precision(..=24)) => ColumnType::Float32,
        Sql::Double(ExactNumberInfo::None)
        | Sql::DoublePrecision
        | Sql::Float8
        | Sql::Float64
        | Sql::Float(ExactNumberInfo::Precision(..=53)) => ColumnType::Float64,
        Sql::Decimal(digits) | Sql::Numeric(digits) | Sql::Dec(digits) => match *digits {
            ExactNumberInfo::None => ColumnType::decimal(18, 3)?,
            ExactNumberInfo::Precision(precision) => ColumnType::decimal(precision.try_into().ok()?, 0)?,
            ExactNumberInfo::PrecisionAndScale(precision, scale) => {
                ColumnType::decimal(precision.try_into().ok()?, scale)?
            }
        },
        // The format has no lengths, and DuckDB accepts and drops them too.
        Sql::Varchar(_) | Sql::Char(_) | Sql::Character(_) | Sql::CharacterVarying(_) | Sql::Text | Sql::String(_) => {
            ColumnType::Varchar
        }
        Sql::Blob(None) | Sql::Bytea | Sql::Binary(None) | Sql::Varbinary(None) => ColumnType::Blob,
        Sql::Uuid => ColumnType::Uuid,
        Sql::Date => ColumnType::Date,
        Sql::Time(None | Some(6), zone) if !zoned(zone) => ColumnType::Time,
        Sql::Timestamp(None | Some(6), zone) if zoned(zone) => ColumnType::TimestampTz,
        Sql::Timestamp(_, zone) if zoned(zone) => return None,
        Sql::Timestamp(digits, _) | Sql::Datetime(digits) => ColumnType::Timestamp(match digits.unwrap_or(6) {
            0 => TimeUnit::Second,
            1..=3 => TimeUnit::Millisecond,
            4..=6 => TimeUnit::Microsecond,
            7..=9 => TimeUnit::Nanosecond,
            _ => return None,
        }),
        Sql::Custom(name, arguments) if arguments.is_empty() => match name.to_string().to_ascii_lowercase().as_str() {
            "int1" => ColumnType::Int8,
            "short" => ColumnType::Int16,
            "long" => ColumnType::Int64,
            "uinteger" => ColumnType::UInt32,
            other => ColumnType::from_catalog(other)?,
        },
        _ => return None,
    })
}
