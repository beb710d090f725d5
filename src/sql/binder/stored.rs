//! Functions that give other values in DuckDB. A view or a macro is shared with DuckDB, and so a call in one is given
//! DuckDB's meaning or is refused.

use arrow::datatypes::DataType;
use datafusion::logical_expr::expr::{AggregateFunction, InList, ScalarFunction};
use datafusion::logical_expr::{BinaryExpr, Expr, WindowFunctionDefinition, lit, when};

use super::Scope;
use super::scope::typer;
use crate::engine::functions::{Op, builtin};
use crate::engine::optimizer::typing::row;
use crate::error::{Result, bail};

/// DuckDB drops or ignores NULL elements in the first four, and counts bytes in the last. The library has DuckDB's meaning
/// for their usual forms.
const REFUSED: [&str; 5] = ["array_distinct", "array_intersect", "array_has_all", "array_resize", "levenshtein"];

impl Scope<'_> {
    /// Types a node whose operands are typed.
    pub(super) fn typed(&self, node: Expr) -> datafusion::common::Result<Expr> {
        super::json::keeping_json(node, |node| self.with_meaning(node))
    }

    fn with_meaning(&self, node: Expr) -> datafusion::common::Result<Expr> {
        match node {
            Expr::ScalarFunction(call) if self.is_stored => Ok(scalar(call)?),
            _ if self.is_stored
                && let Some(DataType::Decimal128(precision, scale)) = interpolated(&node) =>
            {
                // DuckDB keeps the column's places, and rounds down.
                let exact = typer().coerce(
                    typer().typed(node)?,
                    &DataType::Decimal128(38.min(precision + 6), scale + 6.min(38 - precision as i8)),
                )?;
                typer().call_named("floor", vec![exact, lit(i64::from(scale))])
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) if self.is_stored => {
                typer().binary(whole(*left), op, whole(*right))
            }
            Expr::InList(InList { expr, list, negated }) if self.is_stored => {
                typer().typed(whole(*expr).in_list(list.into_iter().map(whole).collect(), negated))
            }
            other => typer().typed(other),
        }
    }
}

/// DuckDB compares a row as one value, in which NULLs are equal.
fn whole(value: Expr) -> Expr {
    row(&value).map(|items| Op::Plain("struct".to_owned()).call(items.to_vec())).unwrap_or(value)
}

fn is_list(expr: &Expr) -> bool {
    typer().ty(expr).is_ok_and(|ty| ty.is_list())
}

/// The type of the values between which a call finds a percentile.
fn interpolated(node: &Expr) -> Option<DataType> {
    let (function, arguments) = match node {
        Expr::AggregateFunction(AggregateFunction { func, params }) => (func, &params.args),
        Expr::WindowFunction(call) if let WindowFunctionDefinition::AggregateUDF(func) = &call.fun => {
            (func, &call.params.args)
        }
        _ => return None,
    };
    builtin::aggregate_name(function).filter(|name| ["median", "percentile_cont"].contains(name))?;
    typer().ty(arguments.first()?).ok()
}

fn scalar(ScalarFunction { func, mut args }: ScalarFunction) -> Result<Expr> {
    let name = builtin::scalar_name(&func).unwrap_or_default();
    let is_separator = |expr: &Expr| {
        expr.as_literal()
            .and_then(|text| text.try_as_str()?)
            .is_some_and(|text| !text.is_empty() || name == "array_to_string")
    };
    let call = |name, args| typer().call_named(name, args);
    Ok(match (name, &mut args[..]) {
        _ if REFUSED.contains(&name) => {
            bail!(Unsupported, "{name} gives other values in DuckDB, and so is not supported in a view or a macro")
        }
        ("split_part" | "string_to_array" | "array_to_string", [_, separator, ..]) if !is_separator(separator) => {
            bail!(
                Unsupported,
                "DuckDB reads an empty separator otherwise, so in a view or a macro {name} needs a literal one"
            )
        }
        // A negative start counts from the end.
        ("substr", [text, start, ..]) if !matches!(start.as_literal(), Some(first) if *first >= 0_i64.into()) => {
            let from_end = typer().call_named("character_length", vec![text.clone()])? + start.clone() + lit(1_i64);
            *start = typer().all_typed(when(start.clone().lt(lit(0_i64)), from_end).otherwise(start.clone())?)?;
            call(name, args)?
        }
        ("array_sort", [_] | [_, _]) => {
            args.extend([lit("ASC"), lit("NULLS LAST")].into_iter().skip(args.len() - 1));
            call(name, args)?
        }
        ("array_concat" | "concat", [first, ..]) if is_list(first) => {
            let joined = call("array_concat", args)?;
            let none = typer().coerce(call("make_array", Vec::new())?, &typer().ty(&joined)?)?;
            call("coalesce", vec![joined, none])?
        }
        ("round" | "trunc", [value]) if typer().ty(value)?.is_integer() => std::mem::take(value),
        ("to_hex", [_]) => {
            let digits = call(name, args)?;
            call("upper", vec![digits])?
        }
        _ => typer().typed(func.call(args))?,
    })
}
