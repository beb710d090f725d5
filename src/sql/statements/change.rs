//! DELETE, UPDATE and MERGE, from their syntax to a [`RowChange`].
//!
//! Their expressions are planned as the items of a SELECT over the same tables, which is then taken
//! apart again. DataFusion's own planning of these statements has no FROM, USING or aliases.

use std::sync::Arc;

use datafusion::common::DFSchemaRef;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::sql::sqlparser::ast::{
    self, Assignment, AssignmentTarget, Delete, FromTable, Merge, MergeAction, MergeClause, MergeClauseKind,
    MergeInsertKind, ObjectName, Statement, TableFactor, TableWithJoins, Update, UpdateTableFromKind,
};

use crate::engine::{Action, Clause, Engine, RowChange, When};
use crate::error::{Result, bail, error};
use crate::format::table::Table;
use crate::sql::binder::Bound;
use crate::sql::binder::context::{Context, parts};
use crate::sql::parser::parse::Parsed;
use crate::sql::parser::shorthand::Shorthand;

/// The name of the table that a statement changes, and its place in the statement.
pub fn target(statement: &Statement) -> Result<(&ObjectName, &TableFactor)> {
    let factor = match statement {
        Statement::Delete(Delete {
            from: FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from),
            tables,
            ..
        }) if tables.is_empty() => match &from[..] {
            [only] if only.joins.is_empty() => Some(&only.relation),
            _ => None,
        },
        Statement::Update(update) => Some(&update.table.relation).filter(|_| update.table.joins.is_empty()),
        Statement::Merge(merge) => Some(&merge.table),
        _ => None,
    };
    match factor {
        Some(factor @ TableFactor::Table { name, args: None, version: None, .. }) => Ok((name, factor)),
        _ => bail!(Invalid, "only one table, as it is now, can be changed; name others after USING or FROM"),
    }
}

pub async fn lower(context: &Context<'_>, parsed: &Parsed, statement: &Statement) -> Result<RowChange> {
    let table = context.view.definitions.table(&context.table_name(target(statement)?.0)?)?.clone();
    let bound = context.bind(parsed).await?;
    let statement = bound.statement()?;
    if bound.names_query(&table.name.table) {
        bail!(Invalid, "table {} cannot be changed by a statement whose WITH uses the same name", table.name);
    }
    let lowering = Lowering { engine: context.engine, bound: &bound, target: target(statement)?.1, table };
    match statement {
        Statement::Delete(delete @ Delete { returning: None, output: None, limit: None, .. })
            if delete.order_by.is_empty() =>
        {
            lowering.simple(delete.using.as_deref().unwrap_or_default(), delete.selection.as_ref(), None)
        }
        Statement::Update(update @ Update { returning: None, output: None, or: None, limit: None, .. })
            if update.order_by.is_empty() =>
        {
            let from = update
                .from
                .as_ref()
                .map(|(UpdateTableFromKind::BeforeSet(from) | UpdateTableFromKind::AfterSet(from))| &from[..]);
            lowering.simple(from.unwrap_or_default(), update.selection.as_ref(), Some(&update.assignments))
        }
        Statement::Merge(merge @ Merge { output: None, .. }) if !merge.clauses.is_empty() => lowering.merge(merge),
        _ => bail!(
            Unsupported,
            "RETURNING, ORDER BY, LIMIT and OR are not supported in a row change, and MERGE needs a WHEN"
        ),
    }
}

struct Lowering<'a> {
    engine: &'a Engine,
    bound: &'a Bound<'a>,
    target: &'a TableFactor,
    table: Arc<Table>,
}

/// A planned `SELECT items FROM first, second WHERE condition`, in pieces.
struct Pieces {
    items: Vec<Expr>,
    condition: Option<Expr>,
    first: LogicalPlan,
    second: Option<LogicalPlan>,
}

/// The columns that an action sets, each with its expression; `None` stands for DEFAULT.
type Settings<'a> = Vec<(usize, Option<&'a ast::Expr>)>;

impl<'a> Lowering<'a> {
    fn select(&self, from: &[&TableFactor], items: &[&ast::Expr], condition: Option<&ast::Expr>) -> Result<Pieces> {
        let misplaced =
            || error!(Invalid, "aggregates, window functions and unnest cannot be used here; put them in a subquery");
        let LogicalPlan::Projection(projection) = self.bound.plan_select(from, items, condition)? else {
            return Err(misplaced());
        };
        let (rows, condition) = match &*projection.input {
            LogicalPlan::Filter(filter) if condition.is_some() => (&*filter.input, Some(filter.predicate.clone())),
            rows => (rows, None),
        };
        let (first, second) = match rows {
            LogicalPlan::Aggregate(_) | LogicalPlan::Window(_) | LogicalPlan::Unnest(_) => return Err(misplaced()),
            LogicalPlan::Join(join) if from.len() == 2 => ((*join.left).clone(), Some((*join.right).clone())),
            _ if from.len() == 2 => return Err(misplaced()),
            only => (only.clone(), None),
        };
        Ok(Pieces {
            items: projection.expr.into_iter().take(items.len()).map(Expr::unalias).collect(),
            condition,
            first,
            second,
        })
    }

    fn simple(
        &self,
        others: &[TableWithJoins],
        condition: Option<&ast::Expr>,
        assignments: Option<&'a [Assignment]>,
    ) -> Result<RowChange> {
        let others = joined(others);
        let from: Vec<_> = [self.target].into_iter().chain(&others).collect();
        let settings = assignments.map(|assignments| assigned(&self.table, self.alias(), assignments)).transpose()?;
        let items: Vec<_> = settings.iter().flatten().filter_map(|(_, value)| *value).collect();
        let Pieces { items, condition, first, second } = self.select(&from, &items, condition)?;
        let action = match settings {
            Some(settings) => Action::Update(self.values(settings, items)?),
            None => Action::Delete,
        };
        Ok(RowChange::simple(self.table.clone(), first.schema().clone(), second, condition, action))
    }

    fn merge(&self, merge: &'a Merge) -> Result<RowChange> {
        let both = [self.target, &merge.source];
        let using = Shorthand::using(&merge.on);
        // A WHERE is checked to be a condition, which an item is not.
        let Pieces { condition, first, second: Some(source), .. } =
            self.select(&both, &[], Some(&*merge.on).filter(|_| using.is_none()))?
        else {
            bail!(Internal, "a MERGE has no source");
        };
        let mut change = RowChange {
            table: self.table.clone(),
            target: first.schema().clone(),
            source: None,
            condition,
            clauses: Vec::new(),
            is_merge: true,
        };
        for name in using.into_iter().flatten() {
            let equal = change.column(self.table.find_column(name)?).eq(source_column(source.schema(), name)?);
            change.condition = Some(change.condition.take().map_or(equal.clone(), |earlier| earlier.and(equal)));
        }
        for clause in &merge.clauses {
            let (clause, target) = self.clause(clause, &merge.source, source.schema())?;
            change.clauses.push(clause);
            // Hidden columns appear in the table's schema once some expression has asked for them.
            change.target = target.unwrap_or(change.target);
        }
        Ok(RowChange { source: Some(source), ..change })
    }

    /// A clause, and the table's schema if the clause can see the table.
    fn clause(
        &self,
        clause: &'a MergeClause,
        source: &TableFactor,
        of_source: &DFSchemaRef,
    ) -> Result<(Clause, Option<DFSchemaRef>)> {
        let (when, from) = match clause.clause_kind {
            MergeClauseKind::Matched => (When::Matched, vec![self.target, source]),
            MergeClauseKind::NotMatched | MergeClauseKind::NotMatchedByTarget => (When::NotMatched, vec![source]),
            MergeClauseKind::NotMatchedBySource => (When::NotMatchedBySource, vec![self.target]),
        };
        let shorthand = Shorthand::of(&clause.action);
        let settings = match &clause.action {
            _ if shorthand.is_some() => Vec::new(),
            MergeAction::Delete { .. } => Vec::new(),
            MergeAction::Update(update) if update.update_predicate.is_none() && update.delete_predicate.is_none() => {
                assigned(&self.table, self.alias(), &update.assignments)?
            }
            MergeAction::Insert(insert)
                if let (MergeInsertKind::Values(values), None) = (&insert.kind, &insert.insert_predicate)
                    && let [row] = &values.rows[..] =>
            {
                let columns = if insert.columns.is_empty() {
                    (0..self.table.columns().len()).collect()
                } else {
                    columns(&self.table, self.alias(), insert.columns.iter())?
                };
                paired(&self.table, columns, row.content.iter().collect())?
            }
            other => bail!(Unsupported, "this action of MERGE is not supported: {other}"),
        };
        let items: Vec<_> = settings.iter().filter_map(|(_, value)| *value).collect();
        let Pieces { items, condition, first, .. } = self.select(&from, &items, clause.predicate.as_ref())?;
        let values = match shorthand {
            None | Some(Shorthand::Nothing | Shorthand::Defaults) => self.values(settings, items)?,
            Some(_) if when == When::NotMatchedBySource => {
                bail!(Invalid, "WHEN NOT MATCHED BY SOURCE has no source row to take values from")
            }
            Some(whole_row) => self.whole_row(of_source, whole_row == Shorthand::ByName)?,
        };
        let action = match &clause.action {
            _ if shorthand == Some(Shorthand::Nothing) => Action::Nothing,
            MergeAction::Delete { .. } => Action::Delete,
            MergeAction::Update(_) => Action::Update(values),
            MergeAction::Insert(_) => Action::Insert(values),
        };
        Ok((Clause { when, condition, action }, (when != When::NotMatched).then(|| first.schema().clone())))
    }

    /// The source's columns as the table's, by name or by position.
    fn whole_row(&self, source: &DFSchemaRef, by_name: bool) -> Result<Vec<(usize, Expr)>> {
        let mut given = source.columns();
        given.retain(|column| !self.bound.is_exposed(&column.name) || self.table.find_column(&column.name).is_ok());
        let columns = if by_name {
            self.table.find_columns(given.iter().map(|column| column.name.as_str()))?
        } else {
            (0..self.table.columns().len()).collect()
        };
        check_width(&self.table, columns.len(), given.len())?;
        Ok(columns.into_iter().zip(given.into_iter().map(Expr::Column)).collect())
    }

    fn alias(&self) -> &str {
        match self.target {
            TableFactor::Table { alias: Some(alias), .. } => &alias.name.value,
            _ => &self.table.name.table,
        }
    }

    /// The settings with their planned expressions, which are in the same order.
    fn values(&self, settings: Settings<'_>, planned: Vec<Expr>) -> Result<Vec<(usize, Expr)>> {
        let mut planned = planned.into_iter();
        let value = |(index, given): (usize, Option<&ast::Expr>)| match given.and_then(|_| planned.next()) {
            Some(expr) => Ok((index, expr)),
            None => {
                let column = &self.table.columns()[index];
                Ok((index, self.engine.default_expr(column).map_err(|error| self.table.blame(column, error))?))
            }
        };
        settings.into_iter().map(value).collect()
    }
}

pub fn assigned<'a>(table: &Table, alias: &str, assignments: &'a [Assignment]) -> Result<Settings<'a>> {
    let (mut names, mut values) = (Vec::new(), Vec::new());
    for Assignment { target, value } in assignments {
        match (target, value) {
            (AssignmentTarget::ColumnName(name), value) => {
                names.push(name);
                values.push(value);
            }
            (AssignmentTarget::Tuple(several), ast::Expr::Tuple(each)) if several.len() == each.len() => {
                names.extend(several);
                values.extend(each);
            }
            _ => bail!(Unsupported, "SET {target} needs a list of as many values"),
        }
    }
    paired(table, columns(table, alias, names.into_iter())?, values)
}

/// A column may be qualified with the table's name or alias.
fn columns<'n>(table: &Table, alias: &str, names: impl Iterator<Item = &'n ObjectName>) -> Result<Vec<usize>> {
    let own = |name: &'n ObjectName| match parts(name)?[..] {
        [column] => Ok(column),
        [qualifier, column] if alias.eq_ignore_ascii_case(qualifier) => Ok(column),
        _ => bail!(Invalid, "{name} is not a column of table {}", table.name),
    };
    table.find_columns(names.map(own).collect::<Result<Vec<_>>>()?)
}

fn paired<'a>(table: &Table, columns: Vec<usize>, values: Vec<&'a ast::Expr>) -> Result<Settings<'a>> {
    check_width(table, columns.len(), values.len())?;
    let values =
        values.into_iter().map(|value| Some(value).filter(|value| !crate::sql::binder::literal::is_default(value)));
    Ok(columns.into_iter().zip(values).collect())
}

fn check_width(table: &Table, columns: usize, given: usize) -> Result<()> {
    if columns != given {
        bail!(Invalid, "{columns} columns of table {} are to be set, but {given} values are given", table.name);
    }
    Ok(())
}

fn source_column(source: &DFSchemaRef, name: &str) -> Result<Expr> {
    let found = source.columns().into_iter().find(|column| column.name.eq_ignore_ascii_case(name));
    found.map(Expr::Column).ok_or_else(|| error!(Invalid, "the source of the MERGE has no column {name:?}"))
}

/// Several items of FROM as one, so that they are one side of the join with the table.
fn joined(items: &[TableWithJoins]) -> Option<TableFactor> {
    let nested = |item: TableWithJoins| TableFactor::NestedJoin { table_with_joins: Box::new(item), alias: None };
    let cross = |item: &TableWithJoins| ast::Join {
        relation: nested(item.clone()),
        global: false,
        join_operator: ast::JoinOperator::CrossJoin(ast::JoinConstraint::None),
    };
    let (first, rest) = items.split_first()?;
    Some(nested(TableWithJoins { relation: nested(first.clone()), joins: rest.iter().map(cross).collect() }))
}
