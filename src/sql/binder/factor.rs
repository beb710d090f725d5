//! The kinds of item that FROM can have.

use datafusion::sql::sqlparser::ast::{self, TableFactor};

use super::relation::{Named, Relation};
use super::{Scope, deeper};
use crate::error::bail;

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
                    sample: None,
                    with_hints,
                    partitions,
                    index_hints,
                } if with_hints.is_empty() && partitions.is_empty() && index_hints.is_empty() => {
                    match (args, version) {
                        (Some(ast::TableFunctionArgs { args, settings: None }), None) => {
                            beside.function(name, args, *with_ordinality, alias.as_ref()).await
                        }
                        (None, _) if !with_ordinality => {
                            self.named(name, version.as_ref(), alias.as_ref()).await?.aliased(alias.as_ref())
                        }
                        _ => bail!(Unsupported, "a clause of this table reference is not supported: {factor}"),
                    }
                }
                TableFactor::Function { name, args, with_ordinality, alias, .. } => {
                    beside.function(name, args, *with_ordinality, alias.as_ref()).await
                }
                TableFactor::Derived { lateral, subquery, alias, sample: None } => {
                    if *lateral || self.is_stored { &beside } else { self }
                        .query(subquery)
                        .await?
                        .derived()
                        .aliased(alias.as_ref())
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
