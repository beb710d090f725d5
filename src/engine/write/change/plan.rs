//! A row change as a query.
//!
//! Its result has, in order: the row's place; the number of the clause that takes the row; for an
//! update or a RETURNING, the row's old values, as far as they are kept; each clause's values, NULL in other clauses' rows; and a MERGE's
//! keys. Each value keeps its own type, to be converted as an insert would convert it.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, JoinType, Result, ScalarValue, TableReference, plan_err};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Case, Expr, LogicalPlan, LogicalPlanBuilder, Operator, ident, lit, when};

use super::{Action, Clause, RowChange, When};
use crate::engine::LakeTable;
use crate::engine::optimizer::plans::has_subquery;
use crate::engine::read::scan::Output;

const HAS_SOURCE: &str = "_ducklake_internal_has_source";
const CLAUSE: &str = "_ducklake_internal_clause";
const VALUE: &str = "_ducklake_internal_value_";

fn first_of(branches: Vec<(Expr, Expr)>) -> Expr {
    Expr::Case(Case::new(None, branches.into_iter().map(|(test, value)| (test.into(), value.into())).collect(), None))
}

impl RowChange {
    /// The table's rows with their places, under the names that the expressions use.
    pub(super) fn scan_target(&self, table: LakeTable) -> Result<LogicalPlanBuilder> {
        let width = self.table.columns().len();
        let named = |output: &Output| {
            self.target.fields()[width..].iter().any(|field| field.name().eq_ignore_ascii_case(output.name()))
        };
        let extra = Output::HIDDEN.into_iter().filter(named).chain(Output::PLACE);
        let name = TableReference::bare(self.table.name.table.as_str());
        let table = provider_as_source(Arc::new(table.with_outputs(extra)));
        let mut scan = LogicalPlanBuilder::scan(name.clone(), table, None)?;
        // Planning a node takes a while for each column, so there is none that changes nothing.
        let (columns, mut is_renamed) = (scan.schema().columns(), false);
        let names =
            self.target.fields().iter().map(|field| field.name().as_str()).chain(Output::PLACE.map(Output::name));
        if !columns.iter().map(Column::name).eq(names.clone()) {
            scan =
                scan.project(columns.into_iter().zip(names).map(|(column, name)| Expr::Column(column).alias(name)))?;
            is_renamed = true;
        }
        match self.target.iter().next().and_then(|(qualifier, _)| qualifier) {
            Some(qualifier) if is_renamed || *qualifier != name => scan.alias(qualifier.clone()),
            _ => Ok(scan),
        }
    }

    pub fn plan(&self, table: LakeTable) -> Result<LogicalPlan> {
        self.result_of(self.rows(table)?)
    }

    /// The rows that the change takes, with the source's that they are matched with.
    pub(super) fn rows(&self, table: LakeTable) -> Result<LogicalPlan> {
        let mut rows = self.scan_target(table)?;
        match (&self.source, &self.condition) {
            (Some(source), Some(on)) if self.is_merge => {
                let columns =
                    source.schema().columns().into_iter().map(Expr::Column).chain([lit(true).alias(HAS_SOURCE)]);
                let source = LogicalPlanBuilder::new(source.clone()).project(columns)?.build()?;
                let acts = |when| self.has(|clause| clause.when == when && !matches!(clause.action, Action::Nothing));
                let kind = match (acts(When::NotMatchedBySource), acts(When::NotMatched)) {
                    (false, false) => JoinType::Inner,
                    (true, false) => JoinType::Left,
                    (false, true) => JoinType::Right,
                    (true, true) => JoinType::Full,
                };
                rows = rows.join_on(source, kind, [on.clone()])?;
                let columns: Vec<_> = rows
                    .schema()
                    .columns()
                    .into_iter()
                    .map(Expr::Column)
                    .chain([self.clause_number().alias(CLAUSE)])
                    .collect();
                rows = rows.project(columns)?.filter(ident(CLAUSE).gt_eq(lit(0i64)))?;
            }
            (source, condition) => {
                rows = source.iter().try_fold(rows, |rows, source| rows.cross_join(source.clone()))?;
                rows = condition.iter().try_fold(rows, |rows, condition| rows.filter(condition.clone()))?;
            }
        }
        rows.build()
    }

    pub(super) fn result_of(&self, rows: LogicalPlan) -> Result<LogicalPlan> {
        let mut result: Vec<Expr> = Output::PLACE.map(|place| ident(place.name())).into();
        result.push(if self.is_merge { ident(CLAUSE) } else { lit(0i64).alias(CLAUSE) });
        if self.reads_old() {
            // Reading a value that is only overwritten would be wasted.
            let replaced: HashSet<_> = match &self.clauses[..] {
                [Clause { action: Action::Update(values), .. }] => values.iter().map(|(index, _)| *index).collect(),
                _ => HashSet::new(),
            };
            let old = |index: usize| match replaced.contains(&index) {
                true => lit(ScalarValue::Null).alias(format!("{VALUE}old_{index}")),
                false => self.column(index),
            };
            result.extend((0..self.table.columns().len()).map(old));
        }
        let mut computed = Vec::new();
        for (number, clause) in (0i64..).zip(&self.clauses) {
            for (_, value) in clause.action.values() {
                // A value must not be evaluated, and perhaps fail, for another clause's row.
                computed.push(if self.is_merge {
                    when(ident(CLAUSE).eq(lit(number)), value.clone()).end()?
                } else {
                    value.clone()
                });
            }
        }
        computed.extend(self.keys().into_iter().map(|(_, key)| key));
        result.extend(computed.into_iter().enumerate().map(|(index, expr)| expr.alias(format!("{VALUE}{index}"))));
        LogicalPlanBuilder::new(rows).project(result)?.build()
    }

    pub fn column(&self, index: usize) -> Expr {
        Expr::Column(Column::from(self.target.qualified_field(index)))
    }

    /// The number of the clause that takes a row; negative or NULL if none acts on it.
    fn clause_number(&self) -> Expr {
        let among = |when| {
            let clauses = (0i64..).zip(&self.clauses).filter(|(_, clause)| clause.when == when);
            let branch = |(number, clause): (i64, &Clause)| {
                (
                    clause.condition.clone().unwrap_or(lit(true)),
                    lit(if matches!(clause.action, Action::Nothing) { -1 } else { number }),
                )
            };
            first_of(clauses.map(branch).chain([(lit(true), lit(-1i64))]).collect())
        };
        first_of(vec![
            (ident(Output::PlaceBegin.name()).is_null(), among(When::NotMatched)),
            (ident(HAS_SOURCE).is_null(), among(When::NotMatchedBySource)),
            (lit(true), among(When::Matched)),
        ])
    }

    /// For a MERGE that inserts, what ON equates: an expression over the table's own column names,
    /// and one over the source.
    /// Only a row with such values could have matched. Without any, every row could.
    pub(super) fn keys(&self) -> Vec<(Expr, Expr)> {
        let decides_by_key = self.has(|clause| matches!(clause.action, Action::Insert(_)))
            && !self.has(|clause| clause.when == When::NotMatchedBySource);
        let (Some(on), Some(source)) = (self.condition.as_ref().filter(|_| decides_by_key), &self.source) else {
            return Vec::new();
        };
        let key = |ours: &Expr, theirs: &Expr| {
            let is_plain = |side: &Expr| !side.is_volatile() && !has_subquery(side);
            let of_source = theirs.column_refs().iter().all(|column| source.schema().has_column(column));
            let own_names = ours.clone().transform(|part| match &part {
                Expr::Column(column) => {
                    match self.target.maybe_index_of_column(column).and_then(|index| self.table.columns().get(index)) {
                        Some(column) => Ok(Transformed::yes(ident(&column.name))),
                        None => plan_err!("{column} is not a column of the table"),
                    }
                }
                _ => Ok(Transformed::no(part)),
            });
            let own_names = own_names.ok().filter(|renamed| renamed.transformed)?.data;
            (of_source && is_plain(ours) && is_plain(theirs)).then(|| (own_names, theirs.clone()))
        };
        let equated = |test: &Expr| match test {
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => {
                key(left, right).or_else(|| key(right, left))
            }
            _ => None,
        };
        split_conjunction(on).into_iter().filter_map(equated).collect()
    }
}
