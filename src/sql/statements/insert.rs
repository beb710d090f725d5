//! INSERT. VALUES are built directly, so that a small insert costs what an append does.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{Expr, Insert, Parens, Query, SetExpr, TableObject};

use super::conflict;
use crate::engine::optimizer::plans;
use crate::engine::{Batches, InsertTarget, KeyedWrite, Matching, PlannedQuery, RowChange, Transaction, plain_state};
use crate::error::{Result, bail};
use crate::format::batches;
use crate::format::column::Column;
use crate::format::table::Table;
use crate::format::value::Value;
use crate::sql::binder::context::{Context, parts};
use crate::sql::binder::literal;
use crate::sql::binder::literal::Literal;
use crate::sql::binder::relation::{bound, local};
use crate::sql::binder::typer;
use crate::sql::parser::parse::Parsed;
use crate::sql::results;

type ValuesRow = Parens<Vec<Expr>>;

/// The table, and the positions of the columns that the statement gives.
struct Target {
    table: Arc<Table>,
    columns: Vec<usize>,
    /// The query, if it had to be planned to name the columns.
    planned: Option<LogicalPlan>,
}

enum Source {
    /// Listed ones, or an upsert's, whose order counts.
    Rows(Batches),
    Query(PlannedQuery),
}

pub async fn run(
    context: &Context<'_>,
    transaction: &mut Transaction,
    parsed: &Parsed,
    insert: &Insert,
) -> Result<u64> {
    let target = Target::of(context, parsed, insert).await?;
    transaction.check_rows_writable(&target.table)?;
    let rule = conflict::rule(context, parsed, insert, &target.table).await?;
    let source = match target.listed(context, parsed, insert).await? {
        Some(batch) => Source::Rows(batch.into()),
        None => Box::pin(target.selected(context, parsed, rule.is_some())).await?,
    };
    // The query has its own view of the table, so it can still read what is being overwritten.
    if insert.overwrite {
        Box::pin(RowChange::truncate(&target.table)?.run(transaction, context.state())).await?;
    }
    let Target { table, columns, .. } = &target;
    match (source, rule) {
        (Source::Query(query), _) => Box::pin(transaction.insert_query(table, columns, query)).await,
        (Source::Rows(rows), None) => transaction.insert(table, Matching::Positions(columns), rows).await,
        (Source::Rows(rows), Some(rule)) => {
            Box::pin(transaction.upsert(table, vec![KeyedWrite::of_columns(rows, columns, rule)])).await
        }
    }
}

/// The insert as a plan, for EXPLAIN.
pub async fn plan(context: &Context<'_>, parsed: &Parsed, insert: &Insert) -> Result<LogicalPlan> {
    let target = Target::of(context, parsed, insert).await?;
    context.check_writable()?;
    if insert.overwrite || context.in_transaction || conflict::is_upsert(insert) {
        bail!(
            Unsupported,
            "EXPLAIN of INSERT OVERWRITE, of an upsert, or of an INSERT inside BEGIN is not supported; explain its query"
        );
    }
    let rows = match target.listed(context, parsed, insert).await? {
        Some(batch) => results::frame(plain_state(), batch)?.into_unoptimized_plan(),
        None => target.query(context, parsed).await?,
    };
    let name = datafusion::common::TableReference::partial(&*target.table.name.schema, &*target.table.name.table);
    let sink = InsertTarget::new(context.engine.clone(), target.table, target.columns, rows.schema().as_arrow());
    Ok(LogicalPlanBuilder::insert_into(rows, name, provider_as_source(Arc::new(sink)), InsertOp::Append)?.build()?)
}

/// Notes the types that the statement's parameters should have.
#[cfg(feature = "server")]
pub async fn infer(
    context: &Context<'_>,
    parsed: &Parsed,
    insert: &Insert,
    inferred: &crate::sql::binder::Inferred,
) -> Result<()> {
    let (target, rows, mut is_direct) = (Target::of(context, parsed, insert).await?, values_rows(insert), true);
    for (cell, column) in rows.into_iter().flatten().flat_map(|row| row.content.iter().zip(&target.columns)) {
        match cell {
            Expr::Value(value) if let datafusion::sql::sqlparser::ast::Value::Placeholder(name) = &value.value => {
                inferred.suggest(name, target.table.columns()[*column].ty.clone())
            }
            other => is_direct &= matches!(other, Expr::Value(_)),
        }
    }
    if rows.is_none() || !is_direct {
        context.plan_query(parsed).await?;
    }
    conflict::rule(context, parsed, insert, &target.table).await.map(drop)
}

/// The rows of a plain `VALUES`.
pub fn values_rows(insert: &Insert) -> Option<&[ValuesRow]> {
    match insert.source.as_deref()? {
        Query { with: None, order_by: None, limit_clause: None, fetch: None, body, pipe_operators, .. }
            if pipe_operators.is_empty() =>
        {
            if let SetExpr::Values(values) = &**body {
                Some(&values.rows)
            } else {
                None
            }
        }
        _ => None,
    }
}

fn check_clauses(insert: &Insert) -> Result<()> {
    for (present, clause) in [
        (insert.returning.is_some() || insert.output.is_some(), "OUTPUT"),
        (insert.partitioned.is_some() || !insert.after_columns.is_empty(), "PARTITION"),
        (!insert.assignments.is_empty(), "INSERT .. SET"),
        (insert.ignore || insert.priority.is_some() || insert.insert_alias.is_some(), "MySQL's INSERT modifiers"),
    ] {
        if present {
            bail!(Unsupported, "not supported: {clause}");
        }
    }
    Ok(())
}

impl Target {
    async fn of(context: &Context<'_>, parsed: &Parsed, insert: &Insert) -> Result<Self> {
        check_clauses(insert)?;
        let TableObject::TableName(name) = &insert.table else { bail!(Invalid, "{} is not a table", insert.table) };
        let table = context.view.definitions.table(&context.table_name(name)?)?.clone();
        if parsed.is_by_name {
            if insert.source.is_none() || values_rows(insert).is_some() || !insert.columns.is_empty() {
                bail!(
                    Invalid,
                    "INSERT .. BY NAME takes the columns' names from a query, and so has no list of them and no VALUES"
                );
            }
            let ordered = conflict::is_upsert(insert).then(|| context.keeping_order());
            let plan = Box::pin(ordered.as_ref().unwrap_or(context).plan_query(parsed)).await?;
            let columns = table.find_columns(plan.schema().fields().iter().map(|field| field.name().as_str()))?;
            return Ok(Self { table, columns, planned: Some(plan) });
        }
        let columns = match (&insert.source, &insert.columns[..]) {
            (None, _) => Vec::new(),
            (_, []) => (0..table.columns().len()).collect(),
            (_, named) => {
                let names = named.iter().map(|name| Ok(parts(name)?.join("."))).collect::<Result<Vec<_>>>()?;
                table.find_columns(names.iter().map(String::as_str))?
            }
        };
        Ok(Self { table, columns, planned: None })
    }

    fn check_width(&self, given: usize) -> Result<()> {
        if given != self.columns.len() {
            bail!(
                Invalid,
                "the insert into table {} is for {} columns, but gives {given}",
                self.table.name,
                self.columns.len()
            );
        }
        Ok(())
    }

    async fn query(&self, context: &Context<'_>, parsed: &Parsed) -> Result<LogicalPlan> {
        let plan = match &self.planned {
            Some(plan) => plan.clone(),
            None => context.plan_query(parsed).await?,
        };
        self.check_width(plan.schema().fields().len())?;
        assigned(plan, self.columns.iter().map(|index| &self.table.columns()[*index]))
    }

    async fn selected(&self, context: &Context<'_>, parsed: &Parsed, is_upsert: bool) -> Result<Source> {
        let ordered = is_upsert.then(|| context.keeping_order());
        let context = ordered.as_ref().unwrap_or(context);
        let query = PlannedQuery::of(context.frame(self.query(context, parsed).await?)?).await?;
        Ok(if is_upsert { Source::Rows(query.in_order()) } else { Source::Query(query) })
    }

    /// The rows of `VALUES` or `DEFAULT VALUES`; `None` for a query. Each cell is converted to its
    /// own column's type, so the cells of a column need no type in common.
    async fn listed(&self, context: &Context<'_>, parsed: &Parsed, insert: &Insert) -> Result<Option<RecordBatch>> {
        if insert.source.is_none() {
            return batches::new(Arc::new(Schema::empty()), Vec::new(), 1).map(Some);
        }
        let Some(rows) = values_rows(insert) else { return Ok(None) };
        rows.iter().try_for_each(|row| self.check_width(row.content.len()))?;
        let columns: Vec<&Column> = self.columns.iter().map(|&index| &self.table.columns()[index]).collect();

        let defaults = context.engine.defaults();
        let direct = |expr: &Expr, column: &Column| match expr {
            _ if literal::is_default(expr) => {
                Some(defaults.values(column, 1).map(|one| column.ty.value_at(&one, 0).map(Value::into_owned)))
            }
            _ => literal::literal(expr, &column.ty, context.parameters),
        };
        let cells = rows.iter().flat_map(|row| row.content.iter().zip(&columns));
        let mut cells: Vec<Option<Literal>> = cells.map(|(expr, column)| direct(expr, column)).collect();
        if cells.iter().any(Option::is_none) {
            Box::pin(evaluate_rest(context, parsed, rows, &columns, &mut cells)).await?;
        }

        let array = |(index, column): (usize, &&Column)| {
            let values = (0..rows.len()).map(|row| cells[row * columns.len() + index].take().unwrap_or(Ok(None)));
            column.ty.build(values).map_err(|error| self.table.blame(column, error))
        };
        let arrays = columns.iter().enumerate().map(array).collect::<Result<_>>()?;
        let fields: Vec<_> = columns.iter().map(|column| column.ty.field(&column.name, true)).collect();
        batches::new(Arc::new(Schema::new(fields)), arrays, rows.len()).map(Some)
    }
}

/// A query's rows with the casts that these columns would not make themselves.
pub fn assigned<'a>(plan: LogicalPlan, columns: impl Iterator<Item = &'a Column>) -> Result<LogicalPlan> {
    let given = Vec::from_iter(bound(plan.schema()));
    let cast = given.iter().zip(columns).map(|(value, column)| Ok(typer().assigned(value.clone(), &column.ty)?));
    let cast: Vec<_> = cast.collect::<Result<_>>()?;
    if cast == given {
        return Ok(plan);
    }
    let (cast, names) = (cast.into_iter().map(|value| local(value, plan.schema())), plan.schema().clone());
    let cast: Vec<_> = cast.collect::<Result<_>>()?;
    Ok(plans::project_as(plan, cast, &names)?)
}

/// Evaluates the cells that are not literals.
async fn evaluate_rest(
    context: &Context<'_>,
    parsed: &Parsed,
    rows: &[ValuesRow],
    columns: &[&Column],
    cells: &mut [Option<Literal>],
) -> Result<()> {
    let given = rows.iter().flat_map(|row| row.content.iter().zip(columns));
    let open: Vec<_> = given.zip(cells).filter(|(_, cell)| cell.is_none()).collect();
    context
        .bind(parsed, |scope, _| {
            Box::pin(async move {
                for ((expr, column), cell) in open {
                    *cell = Some(literal::of_scalar(&scope.constant_for(expr, &column.ty).await?, column.ty.clone()));
                }
                Ok(())
            })
        })
        .await
}
