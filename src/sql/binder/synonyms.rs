//! Functions that DuckDB has under other names than DataFusion, among them those that it writes into stored SQL in place
//! of syntax: a view's `[1, 2]` is stored as `main.list_value(1, 2)`.

use datafusion::logical_expr::{Expr, lit};
use datafusion::sql::sqlparser::ast::{self, FunctionArg};

use super::calls::split;
use super::operators::span_of;
use super::scope::typer;
use super::{Scope, unnest};
use crate::error::{Result, bail};
use crate::format::types::LeafType;

const RENAMED: [(&str, &str); 7] = [
    ("list_value", "make_array"),
    ("struct_extract", "get_field"),
    ("get_current_timestamp", "now"),
    ("transaction_timestamp", "now"),
    ("list", "array_agg"),
    ("count_star", "count"),
    ("quantile_disc", "percentile_disc"),
];
const PARTS: [&str; 8] = ["year", "quarter", "month", "week", "day", "hour", "minute", "second"];

pub(super) fn renamed(name: &str) -> &str {
    RENAMED.iter().find(|(theirs, _)| *theirs == name).map_or(name, |(_, ours)| ours)
}

impl Scope<'_> {
    /// A function that DataFusion lacks. `None` if we do too.
    pub(super) async fn synonym(&self, name: &str, given: &[FunctionArg]) -> Result<Option<Expr>> {
        if name == "struct_pack" {
            let mut arguments = Vec::new();
            for argument in given {
                let ((Some(name), value) | (None, value @ ast::Expr::Identifier(name))) = split(argument)? else {
                    bail!(Invalid, "the field {argument} needs a name")
                };
                arguments.extend([lit(name.value.as_str()), self.expr(value).await?]);
            }
            return Ok(Some(typer().call_named("named_struct", arguments)?));
        }
        let unit = name.strip_prefix("to_").and_then(|units| units.strip_suffix('s'));
        let unit = unit.filter(|unit| PARTS.contains(unit) || ["millisecond", "microsecond"].contains(unit));
        if !given.iter().all(|argument| matches!(split(argument), Ok((None, _)))) {
            return Ok(None);
        }
        let arguments = self.positional(given).await?;
        Ok(Some(match (name, &arguments[..]) {
            ("unnest" | "unnest_outer", [value]) => unnest::call(value.clone(), name != "unnest")?,
            ("gen_random_uuid" | "uuidv4", []) => typer().cast(
                typer().call_named("uuid", Vec::new())?,
                &crate::format::column::ColumnType::from(LeafType::Uuid).field("", true).into(),
            )?,
            ("strftime", [value, pattern]) => typer().strftime(value, pattern)?,
            ("timezone", [zone, value]) => typer().at_time_zone(value.clone(), zone.clone())?,
            (part, [value]) if PARTS.contains(&part) => {
                typer().call_named("date_part", vec![lit(part), value.clone()])?
            }
            (_, [count]) if let Some(unit) = unit => span_of(count.clone(), unit)?,
            _ => return Ok(None),
        }))
    }
}
