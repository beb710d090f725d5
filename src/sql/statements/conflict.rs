//! What an INSERT does with a key that its table has: ON CONFLICT, OR REPLACE and OR IGNORE.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{self as logical, LogicalPlan, LogicalPlanBuilder};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::sql::sqlparser::ast::{
    self, ConflictTarget, DoUpdate, Expr, Ident, Insert, OnConflictAction, OnInsert, SelectItem, SqliteOnConflict,
    TableAlias, TableAliasColumnDef, TableFactor, visit_expressions_mut,
};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::change::assigned;
use crate::engine::{OnConflict, Output, Rule, Update, has_scalar_subquery};
use crate::error::{Result, bail, error, sqlstate};
use crate::format::names::quote;
use crate::format::table::Table;
use crate::sql::binder::context::Context;
use crate::sql::parser::parse::{Parsed, tokenize};
use crate::sql::parser::stored;

const EXCLUDED: &str = "excluded";

pub fn is_upsert(insert: &Insert) -> bool {
    insert.or.is_some() || insert.replace_into || insert.on.is_some()
}

/// `None` for a plain insert.
pub async fn rule(context: &Context<'_>, parsed: &Parsed, insert: &Insert, table: &Arc<Table>) -> Result<Option<Rule>> {
    let clause = match (&insert.or, insert.replace_into, &insert.on) {
        (None, false, None) => return Ok(None),
        (Some(SqliteOnConflict::Replace), _, None) | (None, true, None) => {
            return Ok(Some(Rule::Given(OnConflict::Replace)));
        }
        (Some(SqliteOnConflict::Ignore), _, None) => return Ok(Some(Rule::Given(OnConflict::Keep))),
        (None, false, Some(OnInsert::OnConflict(clause))) => clause,
        (Some(other), _, None) => bail!(Unsupported, "INSERT {other} is not supported"),
        (None, false, _) => bail!(Unsupported, "ON DUPLICATE KEY is not supported; use ON CONFLICT"),
        _ => bail!(Invalid, "OR REPLACE and OR IGNORE cannot go with ON CONFLICT"),
    };
    let key = table.key()?.ok_or_else(|| table.no_key())?;
    match &clause.conflict_target {
        Some(ConflictTarget::OnConstraint(_)) => {
            bail!(Unsupported, "ON CONFLICT ON CONSTRAINT is not supported; list the key's columns")
        }
        Some(ConflictTarget::Columns(names)) => {
            let named = table.find_columns(names.iter().map(|name| name.value.as_str()))?;
            if named.len() != key.positions.len() || !named.iter().all(|position| key.positions.contains(position)) {
                let refusal = error!(
                    Invalid,
                    "ON CONFLICT must name the primary key of table {}, which is ({})",
                    table.name,
                    table.key_names().join(", ")
                );
                return Err(refusal.coded(sqlstate::NO_KEY));
            }
        }
        None => {}
    }
    let OnConflictAction::DoUpdate(DoUpdate { assignments, selection }) = &clause.action else {
        return Ok(Some(Rule::Given(OnConflict::Keep)));
    };
    let alias = parsed.alias.as_deref().unwrap_or(&table.name.table);
    let settings = assigned(table, alias, assignments)?;
    let is_own = |(position, value): &(usize, Option<&Expr>)| {
        value.and_then(|value| excluded(table, value)) == Some((*position, &[]))
    };
    let stays = |setting: &(usize, Option<&Expr>)| {
        let name = match setting.1 {
            Some(Expr::Identifier(name)) => Some(name),
            Some(Expr::CompoundIdentifier(parts)) if parts[0].value.eq_ignore_ascii_case(alias) => parts.last(),
            _ => None,
        };
        is_own(setting) || name.is_some_and(|name| table.find_column(&name.value).ok() == Some(setting.0))
    };
    if let Some((position, _)) = settings.iter().find(|setting| key.positions.contains(&setting.0) && !stays(setting)) {
        return Err(table.blame(
            &table.columns()[*position],
            error!(Unsupported, "changing a key in DO UPDATE is not supported; use UPDATE"),
        ));
    }
    // The usual form needs no planning, and if it sets every column, none of the old values.
    if selection.is_none() && settings.iter().all(is_own) {
        return Ok(Some(Rule::Set(settings.iter().map(|(position, _)| *position).collect())));
    }
    stored::check_printable(&parsed.tokens)?;
    let update = Box::pin(compile(context, (table, alias), &settings, selection.as_ref())).await?;
    Ok(Some(Rule::Compute(Arc::new(update))))
}

/// The column of `excluded.c`, and the names of any fields within it.
fn excluded<'a>(table: &Table, expr: &'a Expr) -> Option<(usize, &'a [Ident])> {
    let Expr::CompoundIdentifier(parts) = expr else { return None };
    let [first, column, fields @ ..] = &parts[..] else { return None };
    Some((table.find_column(&column.value).ok().filter(|_| first.value.eq_ignore_ascii_case(EXCLUDED))?, fields))
}

/// Under these names the event's columns leave a bare name to mean the table's.
fn stand_in(table: &Table, position: usize) -> Ident {
    Ident::with_quote('"', format!("{} (excluded)", table.columns()[position].name))
}

/// Plans the expressions as the items of a SELECT over the table and `excluded`.
async fn compile(
    context: &Context<'_>,
    (table, alias): (&Arc<Table>, &str),
    settings: &[(usize, Option<&Expr>)],
    condition: Option<&Expr>,
) -> Result<Update> {
    let name = table.name.quoted();
    let mut query =
        Parsed::new(tokenize(&format!("SELECT 1 FROM {name} AS {}, {name}", quote(alias)))?)?.query()?.clone();
    let ast::SetExpr::Select(select) = &mut *query.body else { bail!(Internal, "a SELECT is none") };
    if let Some(TableFactor::Table { alias, .. }) = select.from.last_mut().map(|last| &mut last.relation) {
        let columns = (0..table.columns().len())
            .map(|position| TableAliasColumnDef { name: stand_in(table, position), data_type: None });
        *alias = Some(TableAlias { explicit: true, name: Ident::new(EXCLUDED), columns: columns.collect(), at: None });
    }
    let item = |(index, value): (usize, &Expr)| SelectItem::ExprWithAlias {
        expr: value.clone(),
        alias: Ident::with_quote('"', format!("#{index}")),
    };
    select.projection.extend(settings.iter().filter_map(|(_, value)| *value).enumerate().map(item));
    select.selection = condition.cloned();
    let unknown = visit_expressions_mut(&mut query, |expr| {
        match (excluded(table, expr), &*expr) {
            (Some((position, [])), _) => *expr = Expr::Identifier(stand_in(table, position)),
            (Some((position, fields)), _) => {
                *expr = Expr::CompoundIdentifier([&[Ident::new(EXCLUDED), stand_in(table, position)], fields].concat())
            }
            (None, Expr::Identifier(name))
                if Output::HIDDEN.iter().any(|hidden| name.value.eq_ignore_ascii_case(hidden.name()))
                    && table.find_column(&name.value).is_err() =>
            {
                return ControlFlow::Break(name.value.clone());
            }
            (None, Expr::CompoundIdentifier(parts)) if parts[0].value.eq_ignore_ascii_case(EXCLUDED) => {
                return ControlFlow::Break(parts[1].value.clone());
            }
            _ => {}
        }
        ControlFlow::Continue(())
    });
    unknown.break_value().map(|name| table.find_column(&name)).transpose()?;
    let tokens: Vec<TokenWithSpan> = stored::tokens_of(query)?;
    if tokens.iter().filter(|token| matches!(&token.token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("select"))).count() > 1 {
        bail!(Unsupported, "a subquery in DO UPDATE is not supported; put it in the rows to insert, or use MERGE");
    }
    let plan = context.bind(&Parsed::new(tokens)?).await?.plan_statement()?;
    physical(context, table, settings, plan)
}

fn physical(
    context: &Context<'_>,
    table: &Table,
    settings: &[(usize, Option<&Expr>)],
    plan: LogicalPlan,
) -> Result<Update> {
    let misplaced = || {
        error!(
            Unsupported,
            "aggregates, window functions, subqueries and hidden columns are not supported in DO UPDATE"
        )
    };
    let (state, LogicalPlan::Projection(planned)) = (context.state(), &plan) else { return Err(misplaced()) };
    let (rows, condition) = match &*planned.input {
        LogicalPlan::Filter(filter) => (&*filter.input, Some(filter.predicate.clone())),
        rows => (rows, None),
    };
    if !matches!(rows, LogicalPlan::Join(_)) || rows.schema().fields().len() != 2 * table.columns().len() {
        return Err(misplaced());
    }
    let (mut given, mut exprs) = (planned.expr.iter().skip(1).cloned().map(logical::Expr::unalias), Vec::new());
    for (position, value) in settings {
        let column = &table.columns()[*position];
        let expr = value.and_then(|_| given.next()).map_or_else(|| context.engine.default_expr(column), Ok)?;
        context.inferred.iter().for_each(|inferred| inferred.note(&expr, || Some(column.ty.clone())));
        exprs.push(expr);
    }
    exprs.extend(condition);
    if exprs.iter().any(has_scalar_subquery) {
        return Err(misplaced());
    }

    // The session's rules convert literals and guard CASE, as in any other statement.
    let named = exprs.into_iter().enumerate().map(|(index, expr)| expr.alias(format!("#{index}")));
    let plan = LogicalPlanBuilder::new(rows.clone()).project(named)?.build()?;
    let LogicalPlan::Projection(analyzed) =
        state.analyzer().execute_and_check(plan, state.config_options(), |_, _| {})?
    else {
        return Err(misplaced());
    };
    let schema = analyzed.input.schema();
    let moment = SimplifyContext::builder()
        .with_schema(schema.clone())
        .with_config_options(state.config_options().clone())
        .with_query_execution_start_time(state.execution_props().query_execution_start_time);
    let simplifier = ExprSimplifier::new(moment.build());
    let compiled = analyzed
        .expr
        .iter()
        .map(|expr| state.create_physical_expr(simplifier.simplify(expr.clone().unalias())?, schema));
    let mut compiled = compiled.collect::<Result<Vec<_>, _>>()?.into_iter();
    let values = settings.iter().map(|(position, _)| *position).zip(compiled.by_ref()).collect();
    let fields = schema.fields().iter().map(|field| Field::clone(field).with_nullable(true));
    Ok(Update { input: Arc::new(Schema::new(Vec::from_iter(fields))), values, condition: compiled.next() })
}
