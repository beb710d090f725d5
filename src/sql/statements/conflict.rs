//! What an INSERT does with a key that its table has: ON CONFLICT, OR REPLACE and OR IGNORE.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{EmptyRelation, LogicalPlan};
use datafusion::sql::sqlparser::ast::{
    ConflictTarget, DoUpdate, Expr, Ident, Insert, OnConflictAction, OnInsert, SqliteOnConflict,
};

use super::change::{Assignments, Sides, assigned};
use crate::engine::optimizer::{self, plans::has_subquery};
use crate::engine::{OnConflict, Rule, Update};
use crate::error::{Result, bail, error, sqlstate};
use crate::format::table::Table;
use crate::sql::binder::Scope;
use crate::sql::binder::context::Context;
use crate::sql::binder::relation::{Relation, Visibility};
use crate::sql::parser::parse::Parsed;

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
    let update =
        context.bind(parsed, |scope, _| Box::pin(compile(scope, (table, alias), settings, selection.as_ref()))).await?;
    Ok(Some(Rule::Compute(Arc::new(update))))
}

/// The column of `excluded.c`, and the names of any fields within it.
fn excluded<'a>(table: &Table, expr: &'a Expr) -> Option<(usize, &'a [Ident])> {
    let Expr::CompoundIdentifier(parts) = expr else { return None };
    let [first, column, fields @ ..] = &parts[..] else { return None };
    Some((table.find_column(&column.value).ok().filter(|_| first.value.eq_ignore_ascii_case(EXCLUDED))?, fields))
}

/// Compiles the expressions for the table's columns, followed by the same of `excluded`.
async fn compile(
    scope: &Scope<'_>,
    (table, alias): (&Arc<Table>, &str),
    settings: Assignments<'_>,
    condition: Option<&Expr>,
) -> Result<Update> {
    let side = |qualifier: &str, name: &str, visibility| {
        let schema = DFSchema::try_from_qualified_schema(qualifier, &table.layout.arrow)?.into();
        let plan = LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: false, schema });
        let mut rows =
            Relation::of(plan, table.columns().iter().map(|column| &column.name)).of_table([name.to_owned()].into());
        rows.columns.iter_mut().for_each(|column| column.visibility = visibility);
        Ok::<_, crate::error::Error>(rows)
    };
    // A bare name means the table's column.
    let (old, new) = (side("old", alias, Visibility::Shown)?, side("new", EXCLUDED, Visibility::Qualified)?);
    let (sides, schema) = (Sides::new(scope, &[&old, &new])?, Arc::new(old.plan.schema().join(new.plan.schema())?));
    let (values, condition) = (sides.values(table, settings).await?, sides.condition(condition).await?);
    let compile = |expr| -> Result<_> {
        if has_subquery(&expr) {
            bail!(Unsupported, "a subquery in DO UPDATE is not supported; put it in the rows to insert, or use MERGE");
        }
        let mut waits = None;
        expr.exists(|part| {
            if let datafusion::logical_expr::Expr::ScalarFunction(call) = part
                && call.func.as_async().is_some()
            {
                waits = Some(call.name().to_owned());
            }
            Ok(waits.is_some())
        })?;
        if let Some(function) = waits {
            bail!(Unsupported, "{function} is not supported in DO UPDATE; put it in the rows to insert, or use MERGE");
        }
        Ok(optimizer::compile(expr, &schema, scope.context.state().execution_props())?)
    };
    let fields = schema.fields().iter().map(|field| Field::clone(field).with_nullable(true));
    Ok(Update {
        input: Arc::new(Schema::new(Vec::from_iter(fields))),
        values: values.into_iter().map(|(position, value)| Ok((position, compile(value)?))).collect::<Result<_>>()?,
        condition: condition.map(compile).transpose()?,
    })
}
