//! A name in FROM: a table, now or in the past, a view, a CTE or a function.

use std::sync::Arc;

use datafusion::catalog::{TableFunctionArgs, TableProvider};
use datafusion::common::TableReference;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, lit};
use datafusion::sql::sqlparser::ast::{self, FunctionArg, FunctionArguments, ObjectName, TableAlias, TableVersion};

use super::Scope;
use super::context::{TEMPORARY, parts};
use super::relation::{Relation, Visibility};
use super::scope::typer;
use crate::engine::{LakeTable, Output, ViewReader, ViewTable};
use crate::error::{Result, bail, error};
use crate::format::definitions::Definition;
use crate::format::names::{INFORMATION_SCHEMA, fold};
use crate::format::routines::MacroKind;
use crate::format::snapshot::Point;
use crate::format::table::Table;
use crate::format::types::LeafType;
use crate::sql::CATALOG;
use crate::sql::functions::{self, Arguments};
use crate::sql::parser::clauses::{DESCRIBED, RETURNED};
use crate::sql::statements::describe;
use crate::sql::statements::returning::ReturnedTable;

impl Scope<'_> {
    pub(super) async fn named(
        &self,
        name: &ObjectName,
        version: Option<&TableVersion>,
        alias: Option<&TableAlias>,
    ) -> Result<Relation> {
        let (context, parts) = (self.context, parts(name)?);
        if let [only] = parts[..] {
            if let Some(query) = self.named_query(only) {
                if version.is_some() {
                    bail!(Invalid, "{only} is a WITH query, and so has no past");
                }
                return Ok(self.read(query)?.of_table([only.to_owned()].into()));
            }
            if let Some(returned) = context.returned.as_ref().filter(|_| only == RETURNED) {
                return self.returned(returned);
            }
            self.check_not_captured(only)?;
            if let Some(rows) = self.given_table(only)? {
                if version.is_some() {
                    bail!(Invalid, "{only} came with the statement, and so has no past");
                }
                return self.scan(rows, [only.to_owned()].into(), alias);
            }
        }
        if let Some((temporary, table)) = context.temporary_table(&parts).filter(|_| !self.is_stored) {
            if version.is_some() {
                bail!(Invalid, "{name} is a temporary table, and so has no past");
            }
            let path = [TEMPORARY, &table.name.schema, &table.name.table].map(str::to_owned).into();
            return Ok(self.lake_table(table, temporary.provider(table), alias)?.of_table(path));
        }
        let point = match version {
            Some(version) => Some(self.point(version).await?),
            None => None,
        };
        let view = context.view_at(point).await?;
        let found = context.table_name_in(&view.definitions, &parts);
        let is_ours = found.as_ref().is_ok_and(|name| {
            name.schema.eq_ignore_ascii_case(INFORMATION_SCHEMA) || view.definitions.find(name).is_some()
        });
        if !is_ours
            && point.is_none()
            && let Some(table) = self.hosts_table(&parts).await?
        {
            return self.scan(table, parts.iter().map(|part| (*part).to_owned()).collect(), alias);
        }
        let name = found?;
        let path: Arc<[String]> = [CATALOG, &name.schema, &name.table].map(str::to_owned).into();
        if name.schema.eq_ignore_ascii_case(INFORMATION_SCHEMA) && point.is_none() {
            return self.scan(describe::information(context, &name.table).await?, path, alias);
        }
        let at_snapshot = |error: crate::error::Error| {
            if point.is_some() { error.context(format_args!("at snapshot {}", view.snapshot.id)) } else { error }
        };
        let sources = context.sources.as_ref().filter(|_| point.is_none());
        if let Some(Definition::View(stored)) = view.definitions.find(&name) {
            sources.iter().for_each(|sources| sources.note(Definition::View(stored.clone())));
            return Ok(context
                .bind_view(self.binder, stored, point.map(|_| view.clone()))
                .await
                .map_err(at_snapshot)?
                .of_table(path));
        }
        let table = view.definitions.table(&name).map_err(at_snapshot)?;
        table.check_readable()?;
        if let Some(sources) = sources {
            let mut rows = self.scan(sources.placeholder(table), path, alias)?;
            let mut ids = table.columns().iter().map(|column| column.id);
            rows.columns.retain(|_| ids.next() <= Some(sources.last_column(table)));
            return Ok(rows);
        }
        if table.is_materialized_view() {
            let provider = match point {
                None => context.view_provider(table),
                Some(_) => {
                    ViewTable::at(ViewReader::new(context.engine, &view, Default::default()), table.clone(), None)
                }
            };
            return self.scan(Arc::new(provider), path, alias);
        }
        let provider = if point.is_none() {
            context.provider(table)
        } else {
            LakeTable::at(context.engine.clone(), table.clone(), &view)
        };
        self.lake_table(table, provider, alias)
    }

    /// Rows that came with the statement. They may not hide a table, which a write would still mean by that name.
    fn given_table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        let context = self.context.lake.as_deref().unwrap_or(self.context);
        let given = context.session.map(|session| &session.tables).filter(|given| !given.is_empty() && !self.is_stored);
        let Some(rows) = given.and_then(|given| given.get(&fold(name))) else { return Ok(None) };
        let definitions = &context.view.definitions;
        if context.temporary_table(&[name]).is_some()
            || context.table_name_in(definitions, &[name]).is_ok_and(|name| definitions.find(&name).is_some())
        {
            bail!(AlreadyExists, "the lake has a table or a view {name}; give the statement's own rows another name");
        }
        Ok(Some(rows.clone()))
    }

    fn returned(&self, returned: &ReturnedTable) -> Result<Relation> {
        let mut rows = self.scan(returned.rows.clone(), returned.path.clone(), None)?;
        if let Some(action) = rows.columns.last_mut().filter(|_| returned.has_action) {
            (action.name, action.visibility) = ("merge_action".to_owned(), Visibility::Hidden);
        }
        Ok(rows)
    }

    /// The rows of a DESCRIBE or a SHOW.
    async fn described(&self, given: &[FunctionArg]) -> Result<Arc<dyn TableProvider>> {
        let [argument] = given else { bail!(Invalid, "DESCRIBE takes one table or query") };
        crate::sql::results::table(match super::calls::split(argument)?.1 {
            ast::Expr::Subquery(query) => describe::of_plan(&self.query(query).await?.result()?)?,
            text => describe::of_text(self.context, &self.context.constant_text(text).await?).await?,
        })
    }

    /// With those of its hidden columns that the text may name.
    pub fn lake_table(&self, table: &Table, provider: LakeTable, alias: Option<&TableAlias>) -> Result<Relation> {
        let is_wanted = |(hidden, is_named): (Output, bool)| {
            (is_named && table.find_column(hidden.name()).is_err()).then_some(hidden)
        };
        let hidden: Vec<_> = Output::HIDDEN.into_iter().zip(self.hidden).filter_map(is_wanted).collect();
        let provider = if hidden.is_empty() { provider } else { provider.with_outputs(hidden.into_iter()) };
        let mut rows = self.scan(
            Arc::new(provider),
            [CATALOG, &table.name.schema, &table.name.table].map(str::to_owned).into(),
            alias,
        )?;
        rows.columns[table.columns().len()..].iter_mut().for_each(|column| column.visibility = Visibility::Hidden);
        Ok(rows)
    }

    /// A table of the context that the session was made with. A stored definition cannot name one.
    async fn hosts_table(&self, parts: &[&str]) -> Result<Option<Arc<dyn TableProvider>>> {
        let folded = Vec::from_iter(parts.iter().map(|part| fold(part)));
        for parts in [parts.to_vec(), folded.iter().map(String::as_str).collect()] {
            let name = match parts[..] {
                [table] => TableReference::bare(table),
                [schema, table] => TableReference::partial(schema, table),
                [catalog, schema, table] if !catalog.eq_ignore_ascii_case(CATALOG) => {
                    TableReference::full(catalog, schema, table)
                }
                _ => continue,
            };
            if let Some(schema) =
                self.context.session_state.schema_for_ref(name.clone()).ok().filter(|_| !self.is_stored)
                && let Some(table) = schema.table(name.table()).await?
            {
                return Ok(Some(table));
            }
        }
        Ok(None)
    }

    pub(super) fn scan(
        &self,
        table: Arc<dyn TableProvider>,
        path: Arc<[String]>,
        alias: Option<&TableAlias>,
    ) -> Result<Relation> {
        let own = path.last().map_or("", String::as_str);
        let wanted = alias.map_or(own, |alias| &alias.name.value);
        let qualifier = if self.binder.qualifiers.lock().insert(wanted.to_owned()) {
            wanted.to_owned()
        } else {
            self.binder.names.next(wanted)
        };
        let titles = Vec::from_iter(table.schema().fields().iter().map(|field| field.name().clone()));
        let scan = LogicalPlanBuilder::scan(TableReference::bare(own), provider_as_source(table), None)?;
        let plan = if qualifier == own { scan } else { scan.alias(TableReference::bare(qualifier))? }.build()?;
        Ok(Relation::of(plan, titles).of_table(path))
    }

    pub(super) async fn function(
        &self,
        name: &ObjectName,
        given: &[FunctionArg],
        is_numbered: bool,
        alias: Option<&TableAlias>,
    ) -> Result<Relation> {
        let own = fold(parts(name)?.last().unwrap_or(&""));
        if own == DESCRIBED {
            return self
                .scan(Box::pin(self.described(given)).await?, ["described".to_owned()].into(), alias)?
                .aliased(alias);
        }
        let routine = self.find_macro(name, MacroKind::Table);
        let known =
            self.context.session_state.table_functions().get(&own).filter(|_| name.0.len() == 1 || self.is_stored);
        let is_series = routine.is_none() && known.is_some() && ["generate_series", "range"].contains(&own.as_str());
        if routine.is_none() && own == "unnest" {
            return self.unnested(self.positional(given).await?, &own, is_numbered, alias);
        }
        let arguments = if routine.is_none() && known.is_some() { self.positional(given).await? } else { Vec::new() };
        let is_count = |value: &Expr| !value.contains_outer() && typer().ty(value).is_ok_and(|ty| ty.is_integer());
        let synonym = Some(own.clone()).filter(|_| is_series && alias.is_none_or(|alias| alias.columns.is_empty()));
        // DataFusion's own series needs no memory, but takes only constants, and moments only until 2262.
        if is_series && (is_numbered || !arguments.iter().all(is_count)) {
            let arguments = if let [end] = &arguments[..] { vec![lit(0_i64), end.clone()] } else { arguments };
            let rows = self
                .unnested(vec![typer().call_named(&own, arguments)?], "value", is_numbered, alias)?
                .with_synonyms(synonym);
            return Ok(if alias.is_none() { rows.of_table([own].into()) } else { rows });
        }
        if is_numbered {
            bail!(Unsupported, "WITH ORDINALITY is not supported for {name}");
        }
        let rows = match (routine, known) {
            (Some(routine), _) => self.table_macro(&routine, given).await?.derived().of_table([own].into()),
            (None, Some(function)) => {
                let mut values = Vec::new();
                for argument in arguments {
                    // A literal integer is a BIGINT, and the functions take no other.
                    let argument =
                        if is_count(&argument) { typer().to_leaf(argument, LeafType::Int64)? } else { argument };
                    values.push(lit(self.evaluate(argument).await?));
                }
                let table =
                    function.create_table_provider_with_args(TableFunctionArgs::new(&values, self.context.state()))?;
                self.scan(table, [own.clone()].into(), alias)?
                    .renamed(is_series.then_some("value").into_iter())?
                    .with_synonyms(synonym)
            }
            (None, None) => self.scan(Box::pin(functions::table(self, name, given)).await?, [own].into(), alias)?,
        };
        rows.aliased(alias)
    }

    async fn point(&self, version: &TableVersion) -> Result<Point> {
        let listed: &[FunctionArg] = match version {
            TableVersion::VersionAsOf(expr) => return functions::point(&self.constant(expr).await?, LeafType::Int64),
            TableVersion::TimestampAsOf(expr) | TableVersion::ForSystemTimeAsOf(expr) => {
                return functions::point(&self.constant(expr).await?, LeafType::TimestampTz);
            }
            TableVersion::Function(ast::Expr::Function(at)) if at.name.to_string().eq_ignore_ascii_case("at") => {
                match &at.args {
                    FunctionArguments::List(list) => &list.args,
                    _ => &[],
                }
            }
            _ => bail!(Unsupported, "{version} is not supported"),
        };
        let mut arguments = Arguments::evaluate(self, "AT".to_owned(), listed).await?;
        let point = match arguments.take_text("tag")? {
            Some(tag) => Some(Point::Version(crate::maintenance::tags::find(self.context.engine, &tag).await?)),
            None => arguments.take_point("version", "timestamp")?,
        };
        arguments.finish()?;
        point.ok_or_else(|| error!(Invalid, "AT needs VERSION => n, TIMESTAMP => t or TAG => name"))
    }
}
