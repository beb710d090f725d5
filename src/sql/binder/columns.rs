//! `COLUMNS (..)`, which repeats the item or the condition around it for each of some columns.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, lit};
use datafusion::sql::sqlparser::ast::{self, FunctionArg, FunctionArgExpr, SelectItem};
use regex::Regex;

use super::Scope;
use super::natives::{constant_items, constant_text};
use super::relation::{Named, Visibility};
use super::scope::{Layer, typer};
use crate::error::{Result, bail, error, sqlstate};

/// The first time that an expression is bound finds the columns, and each further time takes the next.
#[derive(Default)]
pub struct Expansion {
    found: OnceLock<Found>,
    index: AtomicUsize,
}

struct Found {
    /// The argument, which must be the same wherever it comes in the expression.
    text: String,
    pattern: Option<Regex>,
    columns: Vec<Named>,
}

impl Expansion {
    /// The name of the item that was just bound, if it has `COLUMNS`. In an alias `\1` is a group of the pattern.
    pub fn name(&self, alias: Option<&ast::Ident>) -> Option<String> {
        let Found { pattern, columns, .. } = self.found.get()?;
        let own = &columns.get(self.index.load(Relaxed))?.name;
        let Some(alias) = alias else { return Some(own.clone()) };
        let groups = pattern.as_ref().and_then(|pattern| pattern.captures(own));
        let group = |number| groups.as_ref().and_then(|groups| groups.get(number)).map_or("", |group| group.as_str());
        Some(
            (1..10).fold(alias.value.replace("\\0", own), |name, number| {
                name.replace(&format!("\\{number}"), group(number))
            }),
        )
    }

    /// Goes on to the next column, if there is one.
    pub fn advance(&self) -> bool {
        self.found.get().is_some_and(|found| self.index.fetch_add(1, Relaxed) + 1 < found.columns.len())
    }
}

impl Scope<'_> {
    pub(super) async fn each_column(&self, argument: &FunctionArg) -> Result<Expr> {
        let Some(expansion) = self.expansion else {
            bail!(Unsupported, "COLUMNS is supported only among the items and in WHERE")
        };
        let found = match expansion.found.get() {
            Some(found) => found,
            None => {
                let found = Scope { expansion: None, ..*self }.matching(argument).await?;
                expansion.found.get_or_init(|| found)
            }
        };
        match found.columns.get(expansion.index.load(Relaxed)) {
            _ if found.text != argument.to_string() => {
                bail!(Invalid, "one expression cannot have two different COLUMNS")
            }
            Some(column) => Ok(column.value.clone()),
            None => Err(error!(Invalid, "COLUMNS({argument}) matches no column").coded(sqlstate::NO_COLUMN)),
        }
    }

    async fn matching(&self, argument: &FunctionArg) -> Result<Found> {
        let all =
            self.layers().find_map(|layer| if let Layer::Clause(clause) = layer { Some(clause.columns) } else { None });
        let all = all.unwrap_or_default();
        let (mut columns, mut pattern) =
            (Vec::from_iter(all.iter().filter(|column| column.visibility == Visibility::Shown).cloned()), None);
        match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Wildcard) => {}
            FunctionArg::Unnamed(FunctionArgExpr::WildcardWithOptions(options)) => {
                columns = self.star(&SelectItem::Wildcard(options.clone()), all).await?
            }
            FunctionArg::Unnamed(FunctionArgExpr::Expr(ast::Expr::Lambda(lambda)))
                if let [parameter] = &lambda.params[..] =>
            {
                for column in std::mem::take(&mut columns) {
                    let name = [Named::new(&parameter.name.value, lit(column.name.as_str()))];
                    let test = self.with(Layer::Lambda(&name)).condition(&lambda.body, "COLUMNS").await?;
                    columns.extend((self.evaluate(test).await? == ScalarValue::Boolean(Some(true))).then_some(column));
                }
            }
            other => match self.positional(std::slice::from_ref(other)).await?.swap_remove(0) {
                list if typer().ty(&list)?.is_list() => {
                    let names = constant_items(&list)?
                        .ok_or_else(|| error!(Invalid, "the names of COLUMNS must be a constant list"))?;
                    if let Some(missing) =
                        names.iter().find(|name| !columns.iter().any(|column| column.is_named(&name.to_string())))
                    {
                        return Err(error!(Invalid, "column {missing} does not exist").coded(sqlstate::NO_COLUMN));
                    }
                    columns.retain(|column| names.iter().any(|name| column.is_named(&name.to_string())));
                }
                text => {
                    let regex = Regex::new(&constant_text(&text, "the pattern of COLUMNS")?)
                        .map_err(|cause| error!(Invalid, "{cause}"))?;
                    columns.retain(|column| regex.is_match(&column.name));
                    pattern = Some(regex);
                }
            },
        }
        Ok(Found { text: argument.to_string(), pattern, columns })
    }
}
