//! The column that a join's `USING` merges.
//!
//! DataFusion finds its bare name ambiguous in WHERE. Elsewhere it reads one side's column, which in an
//! outer join may be the side that has no row. So the name is replaced by what it stands for.

use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, Ident, JoinConstraint, JoinOperator, OrderBy, Query, ReplaceSelectElement, ReplaceSelectItem,
    Select, SelectItem, TableFactor, TableWithJoins, VisitMut, VisitorMut,
};

use super::relations::Relation;
use super::rewrite::call;
use crate::error::{Result, bail, error};
use crate::format::names::fold;

#[derive(Clone)]
struct Merged {
    name: Ident,
    value: Expr,
    /// Whether the columns that it merges can differ.
    is_outer: bool,
    /// Whether it is the leftmost of them, by which DataFusion would join once more.
    is_leftmost: bool,
}

/// One side of a join.
#[derive(Default)]
struct Side {
    /// Each item's qualifier, if it has one, and whether it is a named table.
    items: Vec<(Option<Ident>, bool)>,
    merged: Vec<Merged>,
}

struct Joins<'a> {
    relations: &'a [Option<Relation>],
    /// Whether a USING has become an ON, after which `*` would show both columns.
    has_lost_using: bool,
}

impl Joins<'_> {
    fn item(&mut self, factor: &mut TableFactor) -> Result<Side> {
        let item = match factor {
            TableFactor::NestedJoin { table_with_joins, alias } => match (self.side(table_with_joins)?, alias) {
                (side, None) => return Ok(side),
                (_, Some(alias)) => (Some(alias.name.clone()), false),
            },
            TableFactor::Table { name, alias, .. } => {
                let own = name.0.last().and_then(|part| part.as_ident());
                (alias.as_ref().map(|alias| &alias.name).or(own).cloned(), true)
            }
            TableFactor::Derived { alias, .. } | TableFactor::UNNEST { alias, .. } => {
                (alias.as_ref().map(|alias| alias.name.clone()), false)
            }
            _ => (None, false),
        };
        Ok(Side { items: vec![item], merged: Vec::new() })
    }

    /// A side's column of this name, if only one of its items can have it.
    fn column(&self, side: &mut Side, name: &Ident) -> Option<Merged> {
        if let Some(index) = side.merged.iter().position(|merged| merged.name.value == name.value) {
            return Some(side.merged.remove(index));
        }
        let may_have = |qualifier: &Ident| {
            let mut tables = self.relations.iter().flatten().filter(|table| table.qualifier == fold(&qualifier.value));
            let has = |table: &Relation| {
                let fields = table.table.as_ref().map(|table| table.schema().fields().clone());
                fields.map_or(true, |fields| fields.iter().any(|field| fold(field.name()) == fold(&name.value)))
            };
            side.items.len() == 1 || tables.any(has)
        };
        let mut holders = side.items.iter().filter(|(name, is_table)| !is_table || name.as_ref().is_none_or(may_have));
        let (Some((Some(qualifier), _)), None) = (holders.next(), holders.next()) else { return None };
        let value = Expr::CompoundIdentifier(vec![qualifier.clone(), name.clone()]);
        Some(Merged { name: name.clone(), value, is_outer: false, is_leftmost: true })
    }

    fn side(&mut self, from: &mut TableWithJoins) -> Result<Side> {
        use JoinOperator::*;
        let mut left = self.item(&mut from.relation)?;
        for join in &mut from.joins {
            let mut right = self.item(&mut join.relation)?;
            match &mut join.join_operator {
                Join(on) | Inner(on) => self.join([&mut left, &mut right], on, [false, false])?,
                Left(on) | LeftOuter(on) => self.join([&mut left, &mut right], on, [true, false])?,
                Right(on) | RightOuter(on) => self.join([&mut left, &mut right], on, [false, true])?,
                FullOuter(on) => self.join([&mut left, &mut right], on, [true, true])?,
                Semi(_) | LeftSemi(_) | Anti(_) | LeftAnti(_) => right = Side::default(),
                RightSemi(_) | RightAnti(_) => left = Side::default(),
                _ => {}
            }
            left.items.extend(right.items);
            left.merged.extend(right.merged);
        }
        Ok(left)
    }

    /// `keeps` says of each side whether its rows without a match are kept.
    fn join(&mut self, [left, right]: [&mut Side; 2], on: &mut JoinConstraint, keeps: [bool; 2]) -> Result<()> {
        let is_outer = keeps.contains(&true);
        let names = match on {
            JoinConstraint::Using(names) => names.iter().filter_map(|name| name.0.last()?.as_ident()),
            JoinConstraint::Natural
                if is_outer || left.merged.iter().chain(&right.merged).any(|own| !own.is_leftmost) =>
            {
                bail!(Unsupported, "NATURAL is not supported in or after an outer join; name the columns with USING")
            }
            JoinConstraint::On(condition) => {
                substitute(condition, &[&left.merged[..], &right.merged].concat());
                return Ok(());
            }
            _ => return Ok(()),
        };
        let (mut equalities, mut needs_on) = (Vec::new(), false);
        for name in names {
            let sides = [self.column(left, name), self.column(right, name)];
            needs_on |= sides.iter().flatten().any(|side| !side.is_leftmost);
            let is_outer = is_outer || sides.iter().flatten().any(|side| side.is_outer);
            let is_leftmost = !keeps[1] && sides[0].as_ref().is_none_or(|left| left.is_leftmost);
            let [a, b] = sides.map(|side| side.map(|side| side.value));
            let unknown = || {
                error!(Unsupported, "USING ({name}) is not supported in this join; give each side a name, or use ON")
            };
            equalities
                .push(a.clone().zip(b.clone()).map(|(a, b)| binary(a, BinaryOperator::Eq, b)).ok_or_else(unknown));
            let value = match keeps {
                [false, false] if a.is_none() && b.is_none() && !is_outer => continue,
                [false, false] => a.or(b),
                [true, false] => a,
                [false, true] => b,
                [true, true] => a.zip(b).map(|(a, b)| call("coalesce", vec![a, b])),
            };
            left.merged.push(Merged { name: name.clone(), value: value.ok_or_else(unknown)?, is_outer, is_leftmost });
        }
        if needs_on {
            let equalities = equalities.into_iter().collect::<Result<Vec<_>>>()?.into_iter();
            *on = equalities
                .reduce(|a, b| binary(a, BinaryOperator::And, b))
                .map_or(JoinConstraint::None, JoinConstraint::On);
            self.has_lost_using = true;
        }
        Ok(())
    }
}

fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp { left: left.into(), op, right: right.into() }
}

/// Spells out the merged columns in a SELECT and in its ORDER BY. Doing so again changes nothing.
pub fn resolve(select: &mut Select, order_by: Option<&mut OrderBy>, relations: &[Option<Relation>]) -> Result<()> {
    let (mut joins, mut merged) = (Joins { relations, has_lost_using: false }, Vec::new());
    for from in &mut select.from {
        merged.extend(joins.side(from)?.merged);
    }
    substitute(&mut select.selection, &merged);
    merged.retain(|column| column.is_outer);
    substitute(&mut select.group_by, &merged);
    substitute(&mut select.having, &merged);
    substitute(&mut select.qualify, &merged);
    substitute(&mut select.named_window, &merged);
    substitute(&mut select.distinct, &merged);
    // ORDER BY means the result's column, where that has the name.
    let mut unlisted = merged.clone();
    for item in &mut select.projection {
        if let SelectItem::UnnamedExpr(Expr::Identifier(name)) = item
            && let Some(column) = merged.iter().find(|column| column.name.value == name.value)
            && matches!(column.value, Expr::Function(_))
        {
            *item = SelectItem::ExprWithAlias { expr: column.value.clone(), alias: name.clone() };
        }
        substitute(item, &merged);
        match item {
            SelectItem::ExprWithAlias { alias, .. } => unlisted.retain(|column| column.name.value != alias.value),
            SelectItem::Wildcard(_) if joins.has_lost_using => {
                bail!(Unsupported, "`*` is not supported where USING follows a RIGHT or FULL join; name the columns")
            }
            SelectItem::Wildcard(options) => {
                for Merged { name, value, .. } in merged.iter().cloned() {
                    let items = &mut options.opt_replace.get_or_insert(ReplaceSelectItem { items: Vec::new() }).items;
                    if items.iter().all(|item| item.column_name.value != name.value) {
                        items.push(ReplaceSelectElement { expr: value, column_name: name, as_keyword: true }.into());
                    }
                }
                unlisted.clear();
            }
            _ => {}
        }
    }
    order_by.into_iter().for_each(|order_by| substitute(order_by, &unlisted));
    Ok(())
}

/// Replaces the bare names of merged columns, except in subqueries, which have names of their own.
fn substitute(node: &mut impl VisitMut, merged: &[Merged]) {
    struct Names<'a>(&'a [Merged], usize);
    impl VisitorMut for Names<'_> {
        type Break = Infallible;

        fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<Infallible> {
            self.1 += 1;
            ControlFlow::Continue(())
        }

        fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Infallible> {
            self.1 -= 1;
            ControlFlow::Continue(())
        }

        fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Infallible> {
            if let (0, Expr::Identifier(name)) = (self.1, &*expr)
                && let Some(column) = self.0.iter().find(|column| column.name.value == name.value)
            {
                *expr = column.value.clone();
            }
            ControlFlow::Continue(())
        }
    }
    if !merged.is_empty() {
        let ControlFlow::Continue(()) = node.visit(&mut Names(merged, 0));
    }
}
