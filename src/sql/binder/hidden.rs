//! The hidden columns `rowid`, `snapshot_id`, `filename` and `file_row_number`.
//!
//! DataFusion has no hidden columns. So a table gets one only after planning has failed for want of
//! it, which leaves every query that means a real column of that name alone. `*` is then told to
//! leave it out.

use std::ops::ControlFlow;

use datafusion::common::{DataFusionError, SchemaError};
use datafusion::sql::sqlparser::ast::{
    ExcludeSelectItem, Ident, JoinConstraint, JoinOperator, ObjectName, Query, Select, SelectItem,
    SelectItemQualifiedWildcardKind, TableFactor, TableWithJoins, VisitMut, VisitorMut, WildcardAdditionalOptions,
};

use crate::engine::Output;
use crate::error::{Error, Result, error};
use crate::format::names::fold;

/// The hidden column that planning could not find, if that is why it failed.
pub fn wanted(error: &DataFusionError) -> Option<Output> {
    error.iter().find_map(|error| match error.find_root() {
        DataFusionError::SchemaError(cause, _) if let SchemaError::FieldNotFound { field, .. } = &**cause => {
            Output::HIDDEN.into_iter().find(|hidden| hidden.name().eq_ignore_ascii_case(&field.name))
        }
        _ => None,
    })
}

/// Keeps hidden columns out of wildcards. `exposed` gives those that a table, by its folded name, has.
pub fn exclude_from_wildcards(query: &mut Query, exposed: &dyn Fn(&[String]) -> Vec<String>) -> Result<()> {
    query.visit(&mut Wildcards { exposed, named_queries: Vec::new() }).break_value().map_or(Ok(()), Err)
}

struct Wildcards<'a> {
    exposed: &'a dyn Fn(&[String]) -> Vec<String>,
    named_queries: Vec<String>,
}

/// An item of FROM: what qualifies its columns, and which of them are hidden.
type Item = (Option<Ident>, Vec<String>);

impl Wildcards<'_> {
    /// Adds the items, and says whether any join among them merges columns of one name.
    fn gather(&self, from: &TableWithJoins, items: &mut Vec<Item>) -> (bool, bool) {
        let (mut merges, mut is_natural) = (false, false);
        for factor in [&from.relation].into_iter().chain(from.joins.iter().map(|join| &join.relation)) {
            match factor {
                TableFactor::NestedJoin { table_with_joins, alias: None } => {
                    let inner = self.gather(table_with_joins, items);
                    (merges, is_natural) = (merges || inner.0, is_natural || inner.1);
                }
                TableFactor::Table { name, alias, .. } => {
                    let parts: Vec<_> = name.0.iter().filter_map(|part| part.as_ident()).collect();
                    let key: Vec<_> = parts.iter().map(|part| fold(&part.value)).collect();
                    let hidden = if matches!(&key[..], [only] if self.named_queries.contains(only)) {
                        Vec::new()
                    } else {
                        (self.exposed)(&key)
                    };
                    items.push((alias.as_ref().map(|alias| &alias.name).or(parts.last().copied()).cloned(), hidden));
                }
                TableFactor::Derived { alias, .. } | TableFactor::UNNEST { alias, .. } => {
                    items.push((alias.as_ref().map(|alias| alias.name.clone()), Vec::new()))
                }
                _ => items.push((None, Vec::new())),
            }
        }
        for join in &from.joins {
            use JoinOperator::*;
            match &join.join_operator {
                Join(on) | Inner(on) | Left(on) | LeftOuter(on) | Right(on) | RightOuter(on) | FullOuter(on)
                | CrossJoin(on) => {
                    merges |= matches!(on, JoinConstraint::Using(_));
                    is_natural |= *on == JoinConstraint::Natural;
                }
                _ => merges = true,
            }
        }
        (merges, is_natural)
    }
}

fn excluding(mut options: WildcardAdditionalOptions, hidden: &[String]) -> WildcardAdditionalOptions {
    let mut names = match options.opt_exclude.take() {
        Some(ExcludeSelectItem::Single(name)) => vec![name],
        Some(ExcludeSelectItem::Multiple(names)) => names,
        None => Vec::new(),
    };
    names.extend(hidden.iter().map(|name| ObjectName::from(Ident::new(name))));
    WildcardAdditionalOptions {
        opt_exclude: (!names.is_empty()).then_some(ExcludeSelectItem::Multiple(names)),
        ..options
    }
}

impl VisitorMut for Wildcards<'_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        self.named_queries
            .extend(query.with.iter().flat_map(|with| &with.cte_tables).map(|named| fold(&named.alias.name.value)));
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        let mut items = Vec::new();
        let joins: Vec<_> = select.from.iter().map(|from| self.gather(from, &mut items)).collect();
        let with_hidden: Vec<_> = items.iter().filter(|(_, hidden)| !hidden.is_empty()).collect();
        if with_hidden.is_empty() {
            return ControlFlow::Continue(());
        }
        let refusal = |what| {
            ControlFlow::Break(error!(Unsupported, "{what} is not supported in a statement that uses hidden columns"))
        };
        if joins.iter().any(|(_, is_natural)| *is_natural) {
            return refusal("NATURAL JOIN");
        }
        let qualified = |name: Ident, options| {
            SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name.into()), options)
        };
        for item in std::mem::take(&mut select.projection) {
            match item {
                SelectItem::Wildcard(options) if items.len() == 1 => {
                    select.projection.push(SelectItem::Wildcard(excluding(options, &items[0].1)))
                }
                SelectItem::Wildcard(options) => {
                    if !options.to_string().is_empty()
                        || joins.iter().any(|(merges, _)| *merges)
                        || items.iter().any(|(name, _)| name.is_none())
                    {
                        return refusal("`*` over this kind of join");
                    }
                    let each = items.iter().filter_map(|(name, hidden)| {
                        Some(qualified(name.clone()?, excluding(options.clone(), hidden)))
                    });
                    select.projection.extend(each);
                }
                SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), options) => {
                    let last = name.0.last().and_then(|part| part.as_ident());
                    let found = with_hidden
                        .iter()
                        .find(|(known, _)| known.as_ref().zip(last).is_some_and(|(a, b)| a.value == b.value));
                    let options = excluding(options, found.map_or(&[], |(_, hidden)| hidden));
                    select.projection.push(SelectItem::QualifiedWildcard(
                        SelectItemQualifiedWildcardKind::ObjectName(name),
                        options,
                    ));
                }
                other => select.projection.push(other),
            }
        }
        ControlFlow::Continue(())
    }
}
