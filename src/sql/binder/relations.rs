//! Resolving what a statement names in FROM: tables, tables of the past, and functions.

use std::convert::Infallible;
use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::datasource::ViewTable;
use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArg, FunctionArguments, ObjectName, Statement, TableFactor, TableVersion, Visit, Visitor,
};

use super::context::{Context, parts};
use crate::engine::LakeTable;
use crate::error::{Result, bail};
use crate::format::definitions::Definition;
use crate::format::names::{INFORMATION_SCHEMA, fold};
use crate::format::snapshot::Point;
use crate::format::types::LeafType;
use crate::sql::functions::{self, Arguments};
use crate::sql::statements::describe;

/// A named item of FROM.
pub struct Relation {
    /// The folded name by which the planner will ask for it.
    pub key: Vec<String>,
    /// Whether `key` is made up, and has to replace the item's own name, arguments and version.
    pub is_renamed: bool,
    /// The folded name that qualifies its columns.
    pub qualifier: String,
    pub table: Result<Arc<dyn TableProvider>>,
}

/// An entry for each `TableFactor::Table`, in the order visited; `None` leaves one to DataFusion.
pub async fn resolve(context: &Context<'_>, statement: &Statement) -> Result<Vec<Option<Relation>>> {
    let mut factors = Factors(Vec::new());
    let ControlFlow::Continue(()) = statement.visit(&mut factors);
    let mut relations = Vec::new();
    for (index, factor) in factors.0.iter().enumerate() {
        relations.push(relation(context, index, factor).await?);
    }
    Ok(relations)
}

struct Factors(Vec<TableFactor>);

impl Visitor for Factors {
    type Break = Infallible;

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<Infallible> {
        if matches!(factor, TableFactor::Table { .. } | TableFactor::Derived { sample: Some(_), .. }) {
            self.0.push(factor.clone());
        }
        ControlFlow::Continue(())
    }
}

async fn relation(context: &Context<'_>, index: usize, factor: &TableFactor) -> Result<Option<Relation>> {
    // DataFusion would ignore these clauses.
    let (name, alias, args, version) = match factor {
        TableFactor::Table {
            name,
            alias,
            args,
            version,
            with_ordinality: false,
            json_path: None,
            sample: None,
            with_hints,
            partitions,
            index_hints,
        } if with_hints.is_empty()
            && partitions.is_empty()
            && index_hints.is_empty()
            && (args.is_none() || version.is_none()) =>
        {
            (name, alias, args, version)
        }
        _ => bail!(Unsupported, "a clause of this table reference is not supported: {factor}"),
    };
    let parts = parts(name)?;
    let own_name = fold(parts.last().unwrap_or(&""));
    let table = match (args, version) {
        (Some(args), _) => match Box::pin(functions::table(context, name, &args.args)).await? {
            Some(table) => Ok(table),
            None => return Ok(None),
        },
        (None, Some(version)) => Ok(table(context, name, Some(point(context, version).await?)).await?),
        (None, None) => table(context, name, None).await,
    };
    let is_renamed = args.is_some() || version.is_some();
    let key = if is_renamed { vec![format!("{own_name} #{index}")] } else { parts.into_iter().map(fold).collect() };
    let qualifier = alias.as_ref().map_or(own_name, |alias| fold(&alias.name.value));
    Ok(Some(Relation { key, is_renamed, qualifier, table }))
}

async fn table(context: &Context<'_>, name: &ObjectName, point: Option<Point>) -> Result<Arc<dyn TableProvider>> {
    let view = context.view_at(point).await?;
    let name = context.table_name_in(&view.definitions, &parts(name)?)?;
    if name.schema.eq_ignore_ascii_case(INFORMATION_SCHEMA) && point.is_none() {
        return describe::information(context, &name.table).await;
    }
    let at_snapshot = |error: crate::error::Error| {
        if point.is_some() { error.context(format_args!("at snapshot {}", view.snapshot.id)) } else { error }
    };
    if let Some(Definition::View(stored)) = view.definitions.find(&name) {
        return Ok(Arc::new(ViewTable::new(
            context.plan_view(stored, point.map(|_| view.clone())).await.map_err(at_snapshot)?,
            None,
        )));
    }
    let table = view.definitions.table(&name).map_err(at_snapshot)?;
    table.check_readable()?;
    Ok(Arc::new(match point {
        None => context.provider(table),
        Some(_) => LakeTable::at(context.engine.clone(), table.clone(), &view),
    }))
}

async fn point(context: &Context<'_>, version: &TableVersion) -> Result<Point> {
    let listed: &[FunctionArg] = match version {
        TableVersion::VersionAsOf(expr) => return functions::point(&context.constant(expr).await?, LeafType::Int64),
        TableVersion::TimestampAsOf(expr) | TableVersion::ForSystemTimeAsOf(expr) => {
            return functions::point(&context.constant(expr).await?, LeafType::TimestampTz);
        }
        TableVersion::Function(Expr::Function(at)) if at.name.to_string().eq_ignore_ascii_case("at") => {
            match &at.args {
                FunctionArguments::List(list) => &list.args,
                _ => &[],
            }
        }
        _ => bail!(Unsupported, "{version} is not supported"),
    };
    let mut arguments = Arguments::evaluate(context, "AT".to_owned(), listed).await?;
    let point = match arguments.take_text("tag")? {
        Some(tag) => Some(Point::Version(crate::maintenance::tags::find(context.engine, &tag).await?)),
        None => arguments.take_point("version", "timestamp")?,
    };
    arguments.finish()?;
    point.ok_or_else(|| crate::error::error!(Invalid, "AT needs VERSION => n, TIMESTAMP => t or TAG => name"))
}
