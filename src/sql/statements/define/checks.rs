//! Defining CHECK constraints, and keeping them right when their columns change.

use datafusion::sql::sqlparser::ast::{CheckConstraint, ColumnDef, ColumnOption, Expr, Ident};

use crate::error::{Result, bail, error};
use crate::format::constraints::CHECK_TAG;
use crate::format::routines::DIALECT;
use crate::format::table::Table;
use crate::sql::binder::context::Context;
use crate::sql::parser::grammar::Alteration;
use crate::sql::parser::parse::Parsed;
use crate::sql::parser::stored;

/// `name` is any that stands before it.
pub fn alteration(check: &CheckConstraint, name: Option<&Ident>) -> Result<Alteration> {
    if check.enforced == Some(false) {
        bail!(Unsupported, "NOT ENFORCED is not supported: a CHECK holds for every row");
    }
    Ok(Alteration::AddCheck(name.or(check.name.as_ref()).map(|name| name.value.clone()), check.expr.clone()))
}

pub fn of_column(definition: &ColumnDef) -> impl Iterator<Item = Result<Alteration>> {
    definition.options.iter().filter_map(|option| match &option.option {
        ColumnOption::Check(check) => Some(alteration(check, option.name.as_ref())),
        _ => None,
    })
}

pub fn add(context: &Context<'_>, table: &mut Table, name: Option<&str>, condition: &Expr) -> Result<()> {
    let definitions = &context.view.definitions;
    let sql = stored::store(&stored::source_of(condition.clone())?, definitions)?;
    if Parsed::selecting(stored::load(&sql, DIALECT)?)?.may_call_macro(definitions) {
        bail!(Unsupported, "a macro is not supported in a CHECK, since replacing it would change the constraint");
    }
    let planned = context.engine.plan_check(table, "", &sql);
    let planned = planned.map_err(|error| error.context(format_args!("a constraint of table {}", table.name)))?;
    table.add_check(&name.map_or_else(|| table.new_check_name(&planned.columns), str::to_owned), sql)
}

/// Gives a column its new name in each constraint that uses it, or without one refuses to drop it.
pub fn follow_column(
    context: &Context<'_>,
    old: &Table,
    new: &mut Table,
    path: &[String],
    name: Option<&str>,
) -> Result<()> {
    let used = |table: &Table, sql: &str| {
        let columns = context.engine.plan_check(table, "", sql).ok()?.columns;
        Some(Vec::from_iter(columns.into_iter().map(|position| table.columns()[position].id)))
    };
    // One that another engine has broken is mended by giving its column the old name again.
    for (check, sql, before) in old.checks().filter_map(|(check, sql)| Some((check, sql, used(old, sql)?))) {
        if used(new, sql).as_ref() == Some(&before) {
            continue;
        }
        let renamed = name.map(|name| stored::renamed(sql, path, name)).transpose()?.flatten();
        let renamed = renamed.filter(|renamed| used(new, renamed) == Some(before));
        let renamed =
            renamed.ok_or_else(|| error!(Invalid, "the constraint {check} uses it; DROP CONSTRAINT first"))?;
        new.tags.insert(format!("{CHECK_TAG}{check}"), renamed);
    }
    Ok(())
}
