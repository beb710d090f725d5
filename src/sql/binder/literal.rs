//! Literals and parameters as values of a column, without the planner.

use datafusion::common::ScalarValue;
use datafusion::sql::sqlparser::ast::{self, CastKind, Expr, UnaryOperator};

use crate::engine::optimizer::typing::zone;
use crate::engine::optimizer::{evaluate, this_moment};
use crate::error::{Result, error, sqlstate};
use crate::format::coerce::Coercion;
use crate::format::column::{Column, ColumnType, Container};
use crate::format::text;
use crate::format::types::LeafType;
use crate::format::value::Value;
use crate::format::zones;
use crate::sql::parser::parse::parameter_index;
use crate::sql::parser::types::column_type;

/// A value or NULL, or why the literal is not one of the wanted type.
pub type Literal = Result<Option<Value<'static>>>;

/// The field of the struct that stands for a parameter of type JSON, which a `ScalarValue` cannot tell from text.
const JSON_FIELD: &str = "arrow.json";

#[cfg(feature = "server")]
pub fn json_parameter(json: &str) -> Result<ScalarValue> {
    Ok(datafusion::common::scalar::ScalarStructBuilder::new().with_name_and_scalar(JSON_FIELD, json.into()).build()?)
}

/// A parameter's value as an expression.
pub fn parameter(value: &ScalarValue) -> Result<datafusion::logical_expr::Expr> {
    let lit = datafusion::logical_expr::lit;
    match value {
        ScalarValue::Struct(fields) if let Some(json) = fields.column_by_name(JSON_FIELD) => {
            Ok(super::typer().to_type(lit(ScalarValue::try_from_array(json, 0)?), &LeafType::Json.into())?)
        }
        _ => Ok(lit(value.clone())),
    }
}

/// The value of `expr` as type `to`. `None` if the expression takes evaluating.
pub fn literal(expr: &Expr, to: &ColumnType, parameters: &[ScalarValue]) -> Option<Literal> {
    match (expr, to) {
        (Expr::Value(value), _) if value.value == ast::Value::Null => Some(Ok(None)),
        (Expr::Value(value), _) if let ast::Value::Placeholder(name) = &value.value => {
            Some(of_scalar(parameters.get(parameter_index(name).ok()?)?, to.clone()))
        }
        (_, ColumnType::Leaf(LeafType::Variant) | ColumnType::Unknown(_)) => None,
        (_, ColumnType::Leaf(leaf)) => leaf_literal(expr, *leaf, parameters),
        (_, ColumnType::Nested(container, children)) => nested_literal(expr, *container, children, parameters),
    }
}

/// Each item takes its own field's type, so the items need none in common and lose no digits.
fn nested_literal(
    expr: &Expr,
    container: Container,
    children: &[Column],
    parameters: &[ScalarValue],
) -> Option<Literal> {
    let items: Vec<&Expr> = match (expr, container) {
        (Expr::Array(list), Container::List) => list.elem.iter().collect(),
        (Expr::Map(map), Container::Map) => map.entries.iter().flat_map(|entry| [&*entry.key, &*entry.value]).collect(),
        (Expr::Tuple(fields), Container::Struct) if fields.len() == children.len() => fields.iter().collect(),
        (Expr::Dictionary(fields), Container::Struct) if fields.len() == children.len() => {
            let field = |child: &Column| {
                Some(&*fields.iter().find(|field| field.key.value.eq_ignore_ascii_case(&child.name))?.value)
            };
            children.iter().map(field).collect::<Option<_>>()?
        }
        _ => return None,
    };
    let values =
        items.into_iter().zip(children.iter().cycle()).map(|(item, child)| literal(item, &child.ty, parameters));
    Some(values.collect::<Option<Result<_>>>()?.map(|items| Some(Value::Items(items))))
}

fn leaf_literal(expr: &Expr, to: LeafType, parameters: &[ScalarValue]) -> Option<Literal> {
    let assign =
        |value: Value<'_>, from| zones::cast(value, from, to, zone::current()).map(|value| Some(value.into_owned()));
    let typed = |expr: &Expr, sql_type| {
        let from = column_type(sql_type)?.leaf().filter(|from| *from != LeafType::Variant)?;
        // Between JSON and another type, a cast reads or writes a document.
        if from != to && (from == LeafType::Json || to == LeafType::Json) {
            return None;
        }
        // DataFusion casts anything but text in its own way, such as cutting a fraction off.
        string(expr)?;
        Some(
            leaf_literal(expr, from, parameters)?.and_then(|value| value.map_or(Ok(None), |value| assign(value, from))),
        )
    };
    if let Some(spelled) = string(expr) {
        return Some(assign(Value::Text(spelled.into()), LeafType::Varchar));
    }
    if let Some(digits) = number(expr) {
        // Parsed straight into the column's type, so that no digit passes through a float.
        let from =
            if to.is_number() || matches!(to, LeafType::Varchar | LeafType::Json) { to } else { LeafType::Float64 };
        let value = text::parse(&digits, from).and_then(|value| assign(value, from).ok());
        let misfit = || error!(Invalid, "{digits} is not a value of type {to}").coded(sqlstate::OUT_OF_RANGE);
        return Some(value.ok_or_else(misfit));
    }
    Some(match expr {
        Expr::Nested(inner) => return literal(inner, &to.into(), parameters),
        Expr::TypedString(typed_string) => {
            return typed(&Expr::Value(typed_string.value.clone()), &typed_string.data_type);
        }
        Expr::Cast { kind: CastKind::Cast | CastKind::DoubleColon, expr, data_type, format: None, .. } => {
            return typed(expr, data_type);
        }
        Expr::Value(value) => match &value.value {
            ast::Value::Boolean(flag) => assign(Value::Int((*flag).into()), LeafType::Boolean),
            ast::Value::HexStringLiteral(hex) => assign(Value::Bytes(text::from_hex(hex)?.into()), LeafType::Blob),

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
pub fn of_scalar(scalar: &ScalarValue, to: impl Into<ColumnType>) -> Literal {
    if scalar.is_null() {
        return Ok(None);
    }
    let to = to.into();
    let is_plain = zone::current().is_none()
        && !scalar.data_type().is_nested()
        && !to.contains(&|ty| ty.leaf().is_some_and(LeafType::is_document));
    let cast = (!is_plain)
        .then(|| Ok::<_, crate::error::Error>(super::typer().assigned(parameter(scalar)?, &to)?))
        .transpose()?;
    let cast = cast
        .map(|cast| match cast {
            datafusion::logical_expr::Expr::Literal(value, _) => Ok(value),
            call => evaluate(call, &this_moment()),
        })
        .transpose()?;
    Ok(to
        .value_at(&to.coerce(&cast.as_ref().unwrap_or(scalar).to_array()?, Coercion::Assignment)?, 0)
        .map(Value::into_owned))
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
