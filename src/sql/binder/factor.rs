//! The kinds of item that FROM can have.

use datafusion::sql::sqlparser::ast::{self, FunctionArg, FunctionArgExpr, ObjectName, TableFactor};

use super::relation::{Named, Relation};
use super::{Scope, deeper};
use crate::error::{Result, bail, error};

/// For a path in single quotes, the function that reads such a file, and the path.
fn file_of(name: &ObjectName) -> Option<(Result<&'static str>, &str)> {
    let [only] = &name.0[..] else { return None };
    let path = &only.as_ident().filter(|name| name.quote_style == Some('\'') && name.value.contains(['.', '/']))?.value;
    let lower = path.to_ascii_lowercase();
    let reader = match lower.trim_end_matches(".gz").trim_end_matches(".zst").rsplit('.').next()? {
        "csv" | "tsv" => Ok("read_csv"),
        "json" | "jsonl" | "ndjson" => Ok("read_json"),
        "parquet" => Ok("read_parquet"),
        _ => Err(error!(
            Invalid,
            "the name '{path}' does not say the file's format; use read_csv, read_json or read_parquet"
        )),
    };
    Some((reader, path))
}

impl Scope<'_> {
    /// `left` are the columns before it, which functions and LATERAL queries may name.
    pub fn factor<'s>(&'s self, factor: &'s TableFactor, left: &'s [Named]) -> super::Step<'s, Relation> {
        deeper(async move {
            self.binder.count_relations(1)?;
            let beside = self.over(left);
            match factor {
                TableFactor::Table {
                    name,
                    alias,
                    args,
                    version,
                    with_ordinality,
                    json_path: None,
                    sample,
                    with_hints,
                    partitions,
                    index_hints,
                } if with_hints.is_empty() && partitions.is_empty() && index_hints.is_empty() => {
                    let rows = match (args, version) {
                        (Some(ast::TableFunctionArgs { args, settings: None }), None)
                            if let own @ ("json_each" | "json_tree") = &*name.to_string().to_ascii_lowercase()
                                && !with_ordinality =>
                        {
                            beside.json_nodes(own, args, alias.as_ref()).await
                        }
                        (None, None)
                            if let Some((reader, path)) = file_of(name)
                                && !with_ordinality =>
                        {
                            let path = ast::Expr::value(ast::Value::SingleQuotedString(path.to_owned()));
                            let given = [FunctionArg::Unnamed(FunctionArgExpr::Expr(path))];
                            self.function(&ast::Ident::new(reader?).into(), &given, false, alias.as_ref()).await
                        }
                        (Some(ast::TableFunctionArgs { args, settings: None }), None) => {
                            beside.function(name, args, *with_ordinality, alias.as_ref()).await
                        }
                        (None, _) if !with_ordinality => {
                            self.named(name, version.as_ref(), alias.as_ref()).await?.aliased(alias.as_ref())
                        }
                        _ => bail!(Unsupported, "a clause of this table reference is not supported: {factor}"),
                    };
                    self.sampled(rows?, sample.as_ref()).await
                }
                TableFactor::Function { name, args, with_ordinality, alias, .. } => {
                    beside.function(name, args, *with_ordinality, alias.as_ref()).await
                }
                TableFactor::Derived { lateral, subquery, alias, sample } => {
                    let rows = if *lateral || self.is_stored { &beside } else { self }.query(subquery).await?;
                    self.sampled(rows.derived().aliased(alias.as_ref())?, sample.as_ref()).await
                }
                TableFactor::Pivot { table, .. } | TableFactor::Unpivot { table, .. } => {
                    self.pivot_clause(self.factor(table, left).await?, factor).await
                }
                TableFactor::NestedJoin { table_with_joins, alias } => {
                    self.joined(table_with_joins, left).await?.aliased(alias.as_ref())
                }
                TableFactor::UNNEST { alias, array_exprs, with_offset: false, with_ordinality, .. } => {
                    beside.unnested(beside.exprs(array_exprs).await?, "unnest", *with_ordinality, alias.as_ref())
                }
                _ => bail!(Unsupported, "a clause of this table reference is not supported: {factor}"),
            }
        })
    }
}
