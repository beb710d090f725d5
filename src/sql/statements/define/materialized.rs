//! CREATE, REFRESH and DROP of materialized views, and the statement that would create one again.

use std::collections::HashSet;

use crate::engine::optimizer::typing::zone;
use crate::engine::{Recompute, Transaction};
use crate::error::{Result, bail};
use crate::format::materialized::{MaterializedView, Mode};
use crate::format::names::{self, TableName, fold, quote_if_needed, string_literal};
use crate::format::zones::Zone;
use crate::sql::binder::context::Context;
use crate::sql::parser::grammar::{Existing, Materialized};
use crate::sql::parser::stored;

pub async fn run(context: &Context<'_>, transaction: &mut Transaction, statement: &Materialized) -> Result<()> {
    let definitions = &context.view.definitions;
    match statement {
        Materialized::Create { name, existing, aliases, options, query } => {
            let name = context.new_name(name)?;
            let name = TableName::new(&definitions.schema(&name.schema)?.name, name.table);
            aliases.iter().try_for_each(|alias| names::check("column", alias))?;
            let mut view = MaterializedView {
                sql: stored::store(query, definitions)?,
                aliases: aliases.clone(),
                zone: zone::current().map(|zone| zone.to_string()),
                mode: Mode::Incremental,
                target_lag: None,
                needs: Vec::new(),
                is_opaque: false,
            };
            set_options(&mut view, options)?;
            match (definitions.find(&name), existing) {
                (Some(_), Existing::Keep) => return Ok(()),
                (Some(_), Existing::Replace) => transaction.drop_view(definitions.materialized_view(&name)?, false)?,
                _ => {}
            }
            transaction.create_view(&name, view).await
        }
        Materialized::Refresh { name, is_full } => {
            let view = definitions.materialized_view(&context.table_name(name)?)?;
            transaction.refresh_view(view, if *is_full { Recompute::Always } else { Recompute::IfNeeded }).await
        }
        Materialized::Drop { names, if_exists, cascade } => {
            let mut views = Vec::new();
            for name in names {
                let name = context.table_name(name)?;
                if !(*if_exists && definitions.find(&name).is_none()) {
                    views.push(definitions.materialized_view(&name)?);
                }
            }
            // A view is younger than those that it reads. Within a transaction ids count down.
            views.sort_by_key(|view| if view.id.0 < 0 { (0, view.id.0) } else { (1, -view.id.0) });
            views.into_iter().try_for_each(|view| match transaction.view.definitions.by_id(view.id.0) {
                Some(_) => transaction.drop_view(view, *cascade),
                None => Ok(()),
            })
        }
    }
}

fn set_options(view: &mut MaterializedView, options: &[(String, String)]) -> Result<()> {
    let mut given = HashSet::new();
    for (key, value) in options {
        match (fold(key).as_str(), fold(value).as_str()) {
            (key, _) if !given.insert(key.to_owned()) => bail!(Invalid, "option {key} is given twice"),
            ("refresh", "incremental") => view.mode = Mode::Incremental,
            ("refresh", "full") => view.mode = Mode::Full,
            ("refresh", _) => bail!(Invalid, "option refresh must be 'incremental' or 'full', not {value:?}"),
            ("target_lag", _) => view.target_lag = Some(value.trim().to_owned()),
            ("time_zone", _) => {
                view.zone = Some(Zone::parse(value)?).filter(|zone| *zone != Zone::UTC).map(|zone| zone.to_string())
            }
            _ => {
                bail!(Invalid, "a materialized view has no option {key:?}; it takes refresh, target_lag and time_zone")
            }
        }
    }
    Ok(())
}

/// `name` is quoted as far as it has to be.
pub fn create_statement(name: &str, view: &MaterializedView) -> String {
    let listed = |before: &str, items: Vec<String>| {
        if items.is_empty() { String::new() } else { format!("{before}({})", items.join(", ")) }
    };
    let options = [
        ("refresh", Some(view.mode.name()).filter(|_| view.mode == Mode::Full)),
        ("target_lag", view.target_lag.as_deref()),
        ("time_zone", view.zone.as_deref()),
    ];
    let options = options.into_iter().filter_map(|(key, value)| Some(format!("{key} = {}", string_literal(value?))));
    format!(
        "CREATE MATERIALIZED VIEW {name}{}{} AS {}",
        listed(" ", view.aliases.iter().map(|alias| quote_if_needed(alias)).collect()),
        listed(" WITH ", options.collect()),
        view.sql
    )
}
