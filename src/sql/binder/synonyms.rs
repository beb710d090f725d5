//! Functions that DuckDB has under other names than DataFusion, among them those that it writes into
//! stored SQL in place of syntax: a view's `[1, 2]` is stored as `main.list_value(1, 2)`.

use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::{
    AccessExpr, BinaryOperator, DictionaryField, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments,
    Ident, Value,
};

use super::context::parts;
use super::macros::{parse_expression, substitute};
use crate::error::Result;
use crate::format::names::{MAIN_SCHEMA, fold};

const RENAMED: [(&str, &str); 6] = [
    ("list_value", "make_array"),
    ("struct_extract", "get_field"),
    ("strftime", "to_char"),
    ("get_current_timestamp", "now"),
    ("transaction_timestamp", "now"),
    ("list", "array_agg"),
];
const PARTS: [&str; 8] = ["year", "quarter", "month", "week", "day", "hour", "minute", "second"];

/// The SQL for a call of a function with this many arguments, the first of which is `x`.
fn template(name: &str, arguments: usize) -> Option<String> {
    let unit = || {
        name.strip_prefix("to_")?
            .strip_suffix('s')
            .filter(|unit| PARTS.contains(unit) || ["millisecond", "microsecond"].contains(unit))
    };
    Some(match (name, arguments) {
        ("gen_random_uuid" | "uuidv4", 0) => "CAST(uuid() AS UUID)".to_owned(),
        (part, 1) if PARTS.contains(&part) => format!("date_part('{part}', x)"),
        (_, 1) => format!("CAST(CAST(x AS VARCHAR) || ' {}' AS INTERVAL)", unit()?),
        _ => return None,
    })
}

pub fn translate(expr: &mut Expr, state: &SessionState) -> Result<()> {
    match expr {
        Expr::Function(function) => {
            if let Some(translated) = function_call(function, state)? {
                *expr = translated;
            }
        }
        Expr::AnyOp { left, compare_op: BinaryOperator::Eq, right, .. } if let Expr::Subquery(subquery) = &**right => {
            *expr = Expr::InSubquery { expr: left.clone(), subquery: subquery.clone(), negated: false };
        }
        // DataFusion wants a string for a field of anything but a column, as in `list[1].field`.
        Expr::CompoundFieldAccess { root, access_chain } => {
            // The parser takes `main.f(..)[1]` for a field of `main`.
            if let [AccessExpr::Dot(call), _, ..] = &access_chain[..]
                && !matches!(call, Expr::Identifier(_) | Expr::Value(_))
                && root.to_string() == MAIN_SCHEMA
            {
                **root = call.clone();
                access_chain.remove(0);
            }
            let is_name = matches!(**root, Expr::Identifier(_) | Expr::CompoundIdentifier(_));
            for access in access_chain.iter_mut().skip_while(|access| is_name && matches!(access, AccessExpr::Dot(_))) {
                if let AccessExpr::Dot(Expr::Identifier(field)) = access {
                    *access = AccessExpr::Dot(Expr::value(Value::SingleQuotedString(field.value.clone())));
                }
            }
        }
        _ => {}
    }
    Ok(())
}

/// Changes a call in place, or gives what is to replace it.
fn function_call(function: &mut Function, state: &SessionState) -> Result<Option<Expr>> {
    let name = match parts(&function.name)?[..] {
        [only] => fold(only),
        [schema, name] if schema.eq_ignore_ascii_case(MAIN_SCHEMA) => fold(name),
        _ => return Ok(None),
    };
    if function.name.0.len() > 1 {
        function.name = Ident::new(&name).into();
    }
    let is_known = state.scalar_functions().contains_key(&name) || state.aggregate_functions().contains_key(&name);
    let (FunctionArguments::List(list), false) = (&mut function.args, is_known) else { return Ok(None) };
    if let Some((_, ours)) = RENAMED.iter().find(|(theirs, _)| *theirs == name) {
        function.name = Ident::new(*ours).into();
    } else if name == "count_star" && list.args.is_empty() {
        function.name = Ident::new("count").into();
        list.args.push(FunctionArg::Unnamed(FunctionArgExpr::Wildcard));
    } else if name == "struct_pack" {
        let field = |argument: &FunctionArg| match argument {
            FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. }
            | FunctionArg::Unnamed(FunctionArgExpr::Expr(value @ Expr::Identifier(name))) => {
                Some(DictionaryField { key: name.clone(), value: value.clone().into() })
            }
            _ => None,
        };
        return Ok(list.args.iter().map(field).collect::<Option<_>>().map(Expr::Dictionary));
    } else if let Some(sql) = template(&name, list.args.len()) {
        let mut translated = parse_expression(&sql)?;
        if let [FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))] = &list.args[..] {
            substitute(&mut translated, &[("x", argument.clone())]);
        }
        return Ok(Some(translated));
    }
    Ok(None)
}
