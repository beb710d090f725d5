//! SQL's names for column types.

use arrow::datatypes::TimeUnit;
use datafusion::sql::sqlparser::ast::{
    ArrayElemTypeDef, DataType, ExactNumberInfo, Ident, ObjectNamePart, TimezoneInfo,
};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::dialect::LakeDialect;
use crate::error::{Result, error};
use crate::format::column::{ColumnType, Container};
use crate::format::types::LeafType;

/// The column type that DuckDB takes a SQL type for. `None` if it is not supported.
pub fn column_type(sql: &DataType) -> Option<ColumnType> {
    let unnamed = |sql: &DataType| Some((String::new(), column_type(sql)?));
    Some(match sql {
        DataType::Array(ArrayElemTypeDef::SquareBracket(element, None) | ArrayElemTypeDef::AngleBracket(element)) => {
            ColumnType::nested(Container::List, [unnamed(element)?])
        }
        DataType::Map(key, value) => ColumnType::nested(Container::Map, [unnamed(key)?, unnamed(value)?]),
        DataType::Struct(fields, _) if !fields.is_empty() => {
            let fields = fields
                .iter()
                .map(|field| Some((field.field_name.as_ref()?.value.clone(), column_type(&field.field_type)?)));
            ColumnType::nested(Container::Struct, fields.collect::<Option<Vec<_>>>()?)
        }
        // DuckDB stores some types' names in quotes.
        DataType::Custom(name, _)
            if let [ObjectNamePart::Identifier(Ident { value, quote_style: Some(_), .. })] = &name.0[..] =>
        {
            named(value)?.into()
        }
        _ => leaf_type(sql)?.into(),
    })
}

/// As [`column_type`], for a type that is to be stored.
pub fn stored_type(sql: &DataType) -> Result<ColumnType> {
    column_type(sql).ok_or_else(|| error!(Unsupported, "type {sql} is not supported"))
}

pub fn named(name: &str) -> Option<LeafType> {
    leaf_type(&Parser::new(&LakeDialect).try_with_sql(name).ok()?.parse_data_type().ok()?)
}

/// The type that all of a text spells.
pub fn parsed(text: &str) -> Option<ColumnType> {
    let mut tokens = super::parse::tokenize(text).ok()?;
    super::shorthand::bracket_structs(&mut tokens);
    let mut parser = Parser::new(&LakeDialect).with_tokens_with_locations(tokens);
    column_type(&parser.parse_data_type().ok()?).filter(|_| parser.peek_token() == Token::EOF)
}

pub fn begins_type(token: &Token) -> bool {
    matches!(token, Token::Word(word) if matches!(word.keyword, Keyword::STRUCT | Keyword::MAP) || named(&word.value).is_some())
}

fn leaf_type(sql: &DataType) -> Option<LeafType> {
    use DataType as Sql;
    let zoned = |zone: &TimezoneInfo| matches!(zone, TimezoneInfo::WithTimeZone | TimezoneInfo::Tz);
    Some(match sql {
        Sql::Bool | Sql::Boolean => LeafType::Boolean,
        Sql::TinyInt(_) => LeafType::Int8,
        Sql::SmallInt(_) | Sql::Int2(_) | Sql::Int16 => LeafType::Int16,
        Sql::Int(_) | Sql::Integer(_) | Sql::Int4(_) | Sql::Int32 => LeafType::Int32,
        Sql::BigInt(_) | Sql::Int8(_) | Sql::Int64 => LeafType::Int64,
        Sql::UTinyInt | Sql::TinyIntUnsigned(_) | Sql::UInt8 => LeafType::UInt8,
        Sql::USmallInt | Sql::SmallIntUnsigned(_) | Sql::UInt16 => LeafType::UInt16,
        Sql::IntUnsigned(_) | Sql::IntegerUnsigned(_) | Sql::UInt32 => LeafType::UInt32,
        Sql::UBigInt | Sql::BigIntUnsigned(_) | Sql::UInt64 => LeafType::UInt64,
        Sql::Real
        | Sql::Float4
        | Sql::Float32
        | Sql::Float(ExactNumberInfo::None | ExactNumberInfo::Precision(..=24)) => LeafType::Float32,
        Sql::Double(ExactNumberInfo::None)
        | Sql::DoublePrecision
        | Sql::Float8
        | Sql::Float64
        | Sql::Float(ExactNumberInfo::Precision(..=53)) => LeafType::Float64,
        Sql::Decimal(digits) | Sql::Numeric(digits) | Sql::Dec(digits) => match *digits {
            ExactNumberInfo::None => LeafType::decimal(18, 3)?,
            ExactNumberInfo::Precision(precision) => LeafType::decimal(precision.try_into().ok()?, 0)?,
            ExactNumberInfo::PrecisionAndScale(precision, scale) => {
                LeafType::decimal(precision.try_into().ok()?, scale)?
            }
        },
        // The format has no lengths, and DuckDB accepts and drops them too.
        Sql::Varchar(_) | Sql::Char(_) | Sql::Character(_) | Sql::CharacterVarying(_) | Sql::Text | Sql::String(_) => {
            LeafType::Varchar
        }
        Sql::Blob(None) | Sql::Bytea | Sql::Binary(None) | Sql::Varbinary(None) => LeafType::Blob,
        Sql::Uuid => LeafType::Uuid,
        Sql::HugeInt | Sql::Int128 => LeafType::Int128,
        Sql::UHugeInt | Sql::UInt128 => LeafType::UInt128,
        Sql::JSON => LeafType::Json,
        Sql::Interval { fields: None, precision: None } => LeafType::Interval,
        Sql::Time(None | Some(6), zone) if zoned(zone) => LeafType::TimeTz,
        Sql::Date => LeafType::Date,
        Sql::Time(None | Some(6), zone) if !zoned(zone) => LeafType::Time,
        Sql::Timestamp(None | Some(6), zone) if zoned(zone) => LeafType::TimestampTz,
        Sql::Timestamp(_, zone) if zoned(zone) => return None,
        Sql::Timestamp(digits, _) | Sql::Datetime(digits) => LeafType::Timestamp(match digits.unwrap_or(6) {
            0 => TimeUnit::Second,
            1..=3 => TimeUnit::Millisecond,
            4..=6 => TimeUnit::Microsecond,
            7..=9 => TimeUnit::Nanosecond,
            _ => return None,
        }),
        Sql::Custom(name, arguments) if arguments.is_empty() => match name.to_string().to_ascii_lowercase().as_str() {
            "int1" => LeafType::Int8,
            "short" => LeafType::Int16,
            "long" => LeafType::Int64,
            "uinteger" => LeafType::UInt32,
            // These two are in the later format only.
            "null" | "timestamptz_ns" => return None,
            other => LeafType::from_catalog(other)?,
        },
        _ => return None,
    })
}
