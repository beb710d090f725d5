//! Literals and parameters as values of a column, without the planner.

use datafusion::common::ScalarValue;
use datafusion::sql::sqlparser::ast::{self, CastKind, Expr, UnaryOperator};

use super::parse::parameter_index;
use super::types::column_type;
use crate::error::{Result, error};
use crate::format::coerce::{self, Coercion};
use crate::format::types::ColumnType;
use crate::format::value::Value;
use crate::format::{arrays, text};

/// A value or NULL, or why the literal is not one of the wanted type.
pub type Literal = Result<Option<Value<'static>>>;

/// The value of `expr` as type `to`. `None` if the expression takes evaluating.
pub fn literal(expr: &Expr, to: ColumnType, parameters: &[ScalarValue]) -> Option<Literal> {
    let assign = |value: Value<'_>, from| {
        coerce::value(value, from, to, Coercion::Assignment).map(|value| Some(value.into_owned()))
    };
    let typed = |expr: &Expr, sql_type| {
        let from = column_type(sql_type)?;
        // DataFusion casts anything but text in its own way, such as cutting a fraction off.
        string(expr)?;
        Some(literal(expr, from, parameters)?.and_then(|value| value.map_or(Ok(None), |value| assign(value, from))))
    };
    if let Some(spelled) = string(expr) {
        return Some(assign(Value::Text(spelled.into()), ColumnType::Varchar));
    }
    if let Some(digits) = number(expr) {
        // Parsed straight into the column's type, so that no digit passes through a float.
        let from = if to.is_number() || to == ColumnType::Varchar { to } else { ColumnType::Float64 };
        let value = text::parse(&digits, from).ok_or_else(|| error!(Invalid, "{digits} is not a value of type {to}"));
        return Some(
            value
                .and_then(|value| assign(value, from))
                .map_err(|_| error!(Invalid, "{digits} is not a value of type {to}")),
        );
    }
    Some(match expr {
        Expr::Nested(inner) => return literal(inner, to, parameters),
        Expr::TypedString(typed_string) => {
            return typed(&Expr::Value(typed_string.value.clone()), &typed_string.data_type);
        }
        Expr::Cast { kind: CastKind::Cast | CastKind::DoubleColon, expr, data_type, format: None, .. } => {
            return typed(expr, data_type);
        }
        Expr::Value(value) => match &value.value {
            ast::Value::Null => Ok(None),
            ast::Value::Boolean(flag) => assign(Value::Int((*flag).into()), ColumnType::Boolean),
            ast::Value::HexStringLiteral(hex) => assign(Value::Bytes(text::from_hex(hex)?.into()), ColumnType::Blob),
            ast::Value::Placeholder(name) => of_scalar(parameters.get(parameter_index(name).ok()?)?, to),
            _ => return None,
        },
        _ => return None,
    })
}

/// Whether the word DEFAULT stands for a value.
pub fn is_default(expr: &Expr) -> bool {
    matches!(expr, Expr::Identifier(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("default"))
}

/// A parameter or an evaluated expression as type `to`.
pub fn of_scalar(scalar: &ScalarValue, to: ColumnType) -> Literal {
    if scalar.is_null() {
        return Ok(None);
    }
    let array = coerce::array(&scalar.to_array()?, to, Coercion::Assignment)?;
    Ok(arrays::value_at(&array, to, 0).map(Value::into_owned))
}

fn string(expr: &Expr) -> Option<&str> {
    let Expr::Value(value) = expr else { return None };
    match &value.value {
        ast::Value::SingleQuotedString(text) | ast::Value::EscapedStringLiteral(text) => Some(text),
        ast::Value::DollarQuotedString(quoted) => Some(&quoted.value),
        _ => None,
    }
}

/// The digits of a number, with its sign.
pub fn number(expr: &Expr) -> Option<String> {
    let (sign, expr) = match expr {
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => ("-", &**expr),
        Expr::UnaryOp { op: UnaryOperator::Plus, expr } => ("", &**expr),
        _ => ("", expr),
    };
    let Expr::Value(ast::ValueWithSpan { value: ast::Value::Number(digits, _), .. }) = expr else { return None };
    Some(sign.chars().chain(digits.chars().filter(|digit| *digit != '_')).collect())
}
