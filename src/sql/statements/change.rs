//! DELETE, UPDATE and MERGE, from their syntax to a [`RowChange`].

use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, Operator};
use datafusion::sql::sqlparser::ast::{
    self, Assignment, AssignmentTarget, Delete, FromTable, Merge, MergeAction, MergeClause, MergeClauseKind,
    MergeInsertKind, ObjectName, Statement, TableAlias, TableFactor, TableWithJoins, Update, UpdateTableFromKind,
};

use crate::engine::{Action, Clause, RowChange, When};
use crate::error::{Result, bail, error};
use crate::format::table::Table;
use crate::sql::binder::context::{Context, parts};
use crate::sql::binder::relation::{Named, Relation, local};
use crate::sql::binder::{Scope, typer};
use crate::sql::parser::parse::Parsed;
use crate::sql::parser::shorthand::Shorthand;

/// The name of the table that a statement changes, and its alias.
pub fn target(statement: &Statement) -> Result<(&ObjectName, Option<&TableAlias>)> {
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
        Some(TableFactor::Table {
            name,
            alias,
            args: None,
            version: None,
            sample: None,
            with_ordinality: false,
            with_hints,
            partitions,
            index_hints,
            ..
        }) if with_hints.is_empty() && partitions.is_empty() && index_hints.is_empty() => Ok((name, alias.as_ref())),
        Some(factor @ TableFactor::Table { args: None, version: None, .. }) => {
            bail!(Unsupported, "a clause of this table reference is not supported: {factor}")
        }
        _ => bail!(Invalid, "only one table, as it is now, can be changed; name others after USING or FROM"),
    }
}

pub async fn lower(context: &Context<'_>, parsed: &Parsed, statement: &Statement) -> Result<RowChange> {
    let (name, alias) = target(statement)?;
    let table = context.view.definitions.table(&context.table_name(name)?)?.clone();
    table.check_readable()?;
    context
        .bind(parsed, |scope, _| {
            Box::pin(async move {
                if scope.named_query(&table.name.table).is_some() {
                    bail!(
                        Invalid,
                        "table {} cannot be changed by a statement whose WITH uses the same name",
                        table.name
                    );
                }
                let target = scope.lake_table(&table, context.provider(&table), alias)?.aliased(alias)?;
                let alias = alias.map_or(&table.name.table, |alias| &alias.name.value);
                Lowering { scope, target, alias, table: &table }
                    .statement(statement)
                    .await
                    .map(|change| RowChange { returns: parsed.returning.is_some(), ..change })
            })
        })
        .await
}

struct Lowering<'a> {
    scope: &'a Scope<'a>,
    target: Relation,
    alias: &'a str,
    table: &'a Arc<Table>,
}

/// The columns that an action sets, each with its expression; `None` stands for DEFAULT.
pub type Assignments<'a> = Vec<(usize, Option<&'a ast::Expr>)>;

/// The rows that the expressions of a clause see.
pub struct Sides<'a> {
    scope: &'a Scope<'a>,
    columns: Vec<Named>,
    schema: DFSchema,
}

impl<'a> Sides<'a> {
    pub fn new(scope: &'a Scope<'a>, sides: &[&Relation]) -> Result<Self> {
        let schema = sides.iter().try_fold(DFSchema::empty(), |all, side| all.join(side.plan.schema()))?;
        Ok(Self { scope, columns: sides.iter().flat_map(|side| side.columns.clone()).collect(), schema })
    }

    fn finished(&self, expr: Expr) -> Result<Expr> {
        self.scope.context.inferred.iter().try_for_each(|inferred| inferred.note_parts(&expr))?;
        local(expr, &self.schema)
    }

    pub async fn condition(&self, test: Option<&ast::Expr>) -> Result<Option<Expr>> {
        let Some(test) = test else { return Ok(None) };
        self.finished(self.scope.over(&self.columns).condition(test, "a row change").await?).map(Some)
    }

    pub async fn values(&self, table: &Table, settings: Assignments<'_>) -> Result<Vec<(usize, Expr)>> {
        let (context, mut values) = (self.scope.context, Vec::new());
        for (index, given) in settings {
            let column = &table.columns()[index];
            let value = match given {
                Some(given) => {
                    let value = self.scope.over(&self.columns).plain(given, "a row change").await?;
                    self.finished(typer().assigned(value, &column.ty)?)?
                }
                None => context.engine.default_expr(column).map_err(|error| table.blame(column, error))?,
            };
            context.inferred.iter().for_each(|inferred| inferred.note(&value, || Some(column.ty.clone())));
            values.push((index, value));
        }
        Ok(values)
    }
}

impl Lowering<'_> {
    async fn statement(&self, statement: &Statement) -> Result<RowChange> {
        match statement {
            Statement::Delete(delete @ Delete { returning: None, output: None, limit: None, .. })
                if delete.order_by.is_empty() =>
            {
                self.simple(delete.using.as_deref().unwrap_or_default(), delete.selection.as_ref(), None).await
            }
            Statement::Update(update @ Update { returning: None, output: None, or: None, limit: None, .. })
                if update.order_by.is_empty() =>
            {
                let from = update
                    .from
                    .as_ref()
                    .map(|(UpdateTableFromKind::BeforeSet(from) | UpdateTableFromKind::AfterSet(from))| &from[..]);
                self.simple(from.unwrap_or_default(), update.selection.as_ref(), Some(&update.assignments)).await
            }
            Statement::Merge(merge @ Merge { output: None, .. }) if !merge.clauses.is_empty() => {
                self.merge(merge).await
            }
            _ => bail!(
                Unsupported,
                "OUTPUT, ORDER BY, LIMIT and OR are not supported in a row change, and MERGE needs a WHEN"
            ),
        }
    }

    async fn simple(
        &self,
        others: &[TableWithJoins],
        condition: Option<&ast::Expr>,
        assignments: Option<&[Assignment]>,
    ) -> Result<RowChange> {
        let source = self.scope.from(others).await?;
        let sides = Sides::new(self.scope, &[&self.target, &source])?;
        let action = match assignments {
            Some(assignments) => {
                Action::Update(sides.values(self.table, assigned(self.table, self.alias, assignments)?).await?)
            }
            None => Action::Delete,
        };
        let (condition, source) = (sides.condition(condition).await?, (!others.is_empty()).then_some(source.plan));
        Ok(RowChange::simple(self.table.clone(), self.target.plan.schema().clone(), source, condition, action))
    }

    async fn merge(&self, merge: &Merge) -> Result<RowChange> {
        let source = self.scope.factor(&merge.source, &[]).await?;
        let both = Sides::new(self.scope, &[&self.target, &source])?;
        let equal = |name: &str| {
            let theirs = source.shown().find(|column| column.is_named(name));
            let theirs = theirs.ok_or_else(|| error!(Invalid, "the source of the MERGE has no column {name:?}"))?;
            both.finished(typer().binary(
                self.target.columns[self.table.find_column(name)?].value.clone(),
                Operator::Eq,
                theirs.value.clone(),
            )?)
        };
        let condition = match Shorthand::using(&merge.on) {
            Some(names) => conjunction(names.into_iter().map(equal).collect::<Result<Vec<_>>>()?),
            None => both.condition(Some(&merge.on)).await?,
        };
        let mut clauses = Vec::new();
        for clause in &merge.clauses {
            clauses.push(self.clause(clause, &source).await?);
        }
        Ok(RowChange {
            table: self.table.clone(),
            target: self.target.plan.schema().clone(),
            source: Some(source.plan),
            condition,
            clauses,
            is_merge: true,
            returns: false,
        })
    }

    async fn clause(&self, clause: &MergeClause, source: &Relation) -> Result<Clause> {
        let (when, sides) = match clause.clause_kind {
            MergeClauseKind::Matched => (When::Matched, vec![&self.target, source]),
            MergeClauseKind::NotMatched | MergeClauseKind::NotMatchedByTarget => (When::NotMatched, vec![source]),
            MergeClauseKind::NotMatchedBySource => (When::NotMatchedBySource, vec![&self.target]),
        };
        let (table, shorthand, sides) = (&**self.table, Shorthand::of(&clause.action), Sides::new(self.scope, &sides)?);
        let settings = match &clause.action {
            _ if shorthand.is_some() => Vec::new(),
            MergeAction::Delete { .. } => Vec::new(),
            MergeAction::Update(update) if update.update_predicate.is_none() && update.delete_predicate.is_none() => {
                assigned(table, self.alias, &update.assignments)?
            }
            MergeAction::Insert(insert)
                if let (MergeInsertKind::Values(values), None) = (&insert.kind, &insert.insert_predicate)
                    && let [row] = &values.rows[..] =>
            {
                let columns = if insert.columns.is_empty() {
                    (0..table.columns().len()).collect()
                } else {
                    columns(table, self.alias, insert.columns.iter())?
                };
                paired(table, columns, row.content.iter().collect())?
            }
            other => bail!(Unsupported, "this action of MERGE is not supported: {other}"),
        };
        let values = match shorthand {
            None | Some(Shorthand::Nothing | Shorthand::Defaults) => sides.values(table, settings).await?,
            Some(_) if when == When::NotMatchedBySource => {
                bail!(Invalid, "WHEN NOT MATCHED BY SOURCE has no source row to take values from")
            }
            Some(whole_row) => self.whole_row(source, whole_row == Shorthand::ByName)?,
        };
        let action = match &clause.action {
            _ if shorthand == Some(Shorthand::Nothing) => Action::Nothing,
            MergeAction::Delete { .. } => Action::Delete,
            MergeAction::Update(_) => Action::Update(values),
            MergeAction::Insert(_) => Action::Insert(values),
        };
        Ok(Clause { when, condition: sides.condition(clause.predicate.as_ref()).await?, action })
    }

    /// The source's columns as the table's, by name or by position.
    fn whole_row(&self, source: &Relation, by_name: bool) -> Result<Vec<(usize, Expr)>> {
        let columns = match by_name {
            true => self.table.find_columns(source.shown().map(|column| column.name.as_str()))?,
            false => (0..self.table.columns().len()).collect(),
        };
        check_width(self.table, columns.len(), source.shown().count())?;
        let value = |(index, given): (usize, &Named)| {
            let value = typer().assigned(given.value.clone(), &self.table.columns()[index].ty)?;
            Ok((index, local(value, source.plan.schema())?))
        };
        columns.into_iter().zip(source.shown()).map(value).collect()
    }
}

pub fn assigned<'a>(table: &Table, alias: &str, assignments: &'a [Assignment]) -> Result<Assignments<'a>> {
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

fn paired<'a>(table: &Table, columns: Vec<usize>, values: Vec<&'a ast::Expr>) -> Result<Assignments<'a>> {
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
