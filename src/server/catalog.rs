//! `pg_catalog`, by which clients list and describe tables.
//!
//! Its queries run in a context of their own, which has the lake's tables without their rows. The tables and the
//! rewriting of clients' queries are datafusion-pg-catalog's; where that makes answers up, ours take their place.

use std::ops::ControlFlow;
use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, Int16Array, Int32Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::catalog::{
    CatalogProvider, MemoryCatalogProvider, MemorySchemaProvider, SchemaProvider, Session, TableProvider,
};
use datafusion::common::ScalarValue;
use datafusion::dataframe::DataFrame;
use datafusion::datasource::ViewTable;
use datafusion::logical_expr::{ColumnarValue, LogicalPlanBuilder, ScalarUDF, TableType, Volatility, create_udf};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::{SQLOptions, SessionConfig, SessionContext};
use datafusion::sql::parser::Statement as Outer;
use datafusion::sql::sqlparser::ast::{Expr, Ident, visit_expressions_mut, visit_relations_mut};
use datafusion::sql::sqlparser::dialect::PostgreSqlDialect;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion_pg_catalog::pg_catalog::context::EmptyContextProvider;
use datafusion_pg_catalog::pg_catalog::setup_pg_catalog;
use datafusion_pg_catalog::sql::PostgresCompatibilityParser;

use super::connection::Connection;
use super::sessions::{self, ConnectionSlot};
use super::settings::{SessionSettings, VERSION};
use super::{NAME, types};
use crate::common::stack;
use crate::common::stack::WithStack;
use crate::error::{Error, Result, bail, error};
use crate::frontend::values::ColumnDefault;
use crate::frontend::{ACTIVITY, PG_CATALOG, Relation, Statement, frame_of_plan, table_of};

const ATTRIBUTES: &str = "
    SELECT a.* REPLACE (own.typid AS atttypid, own.typmod AS atttypmod, own.len AS attlen, own.def IS NOT NULL AS atthasdef),
        own.def AS attdefault
    FROM their_attributes a
    JOIN pg_catalog.pg_class c ON c.oid = a.attrelid
    JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
    JOIN own_attributes own ON own.nsp = n.nspname AND own.rel = c.relname AND own.num = a.attnum";

/// They know only tables and plain views.
const MATERIALIZED: [(&str, &str); 3] = [
    (
        "pg_class",
        "SELECT c.* REPLACE (CASE WHEN own.rel IS NULL THEN c.relkind ELSE 'm' END AS relkind)
        FROM pg_catalog.pg_class c
        LEFT JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
        LEFT JOIN own_views own ON own.nsp = n.nspname AND own.rel = c.relname",
    ),
    (
        "pg_tables",
        "SELECT t.* FROM pg_catalog.pg_tables t LEFT ANTI JOIN own_views own ON own.nsp = t.schemaname AND own.rel = t.tablename",
    ),
    (
        "pg_matviews",
        "SELECT nsp AS schemaname, rel AS matviewname, owner AS matviewowner, NULLIF('', '') AS tablespace, false AS hasindexes,
            true AS ispopulated, definition
        FROM own_views",
    ),
];

/// A table's columns, without its rows.
#[derive(Debug)]
struct Outline(SchemaRef);

fn mixed() -> Error {
    error!(Unsupported, "a query cannot use both the lake's tables and pg_catalog or its functions")
}

#[async_trait::async_trait]
impl TableProvider for Outline {
    fn schema(&self) -> SchemaRef {
        self.0.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        _: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[datafusion::prelude::Expr],
        _: Option<usize>,
    ) -> datafusion::common::Result<Arc<dyn ExecutionPlan>> {
        Err(mixed().into())
    }
}

pub struct Catalog {
    context: SessionContext,
    schemas: Arc<MemoryCatalogProvider>,
    /// It keeps the tables' numbers from one query to the next.
    theirs: Arc<dyn SchemaProvider>,
}

fn constant(name: &str, arguments: Vec<DataType>, value: ScalarValue) -> ScalarUDF {
    create_udf(
        name,
        arguments,
        value.data_type(),
        Volatility::Stable,
        Arc::new(move |_| Ok(ColumnarValue::Scalar(value.clone()))),
    )
}

impl Catalog {
    fn new(runtime: Arc<datafusion::execution::runtime_env::RuntimeEnv>) -> Result<Self> {
        let config = SessionConfig::new()
            .with_target_partitions(1)
            .with_default_catalog_and_schema(NAME, "own")
            .with_create_default_catalog_and_schema(false);
        let (context, schemas) =
            (SessionContext::new_with_config_rt(config, runtime), Arc::new(MemoryCatalogProvider::new()));
        context.register_catalog(NAME, schemas.clone());
        setup_pg_catalog(&context, NAME, EmptyContextProvider).map_err(|error| *error)?;
        let theirs = schemas.schema(PG_CATALOG).ok_or_else(|| error!(Internal, "pg_catalog was not set up"))?;
        let version = format!("PostgreSQL {VERSION} (Rowlake {})", env!("CARGO_PKG_VERSION"));
        context.register_udf(constant("version", vec![], version.into()));
        context.register_udf(constant("session_user", vec![], NAME.into()));
        context.register_udf(constant("pg_get_userbyid", vec![DataType::Int32], NAME.into()));
        // No lock can have been taken.
        context.register_udf(constant("pg_advisory_unlock_all", vec![], "".into()));
        // Their sizes are made up, and `table_status` has the real ones.
        for name in ["pg_table_size", "pg_relation_size", "pg_total_relation_size"] {
            context.register_udf(constant(name, vec![DataType::Int32], ScalarValue::Int64(None)));
        }
        context.register_udf(constant("pg_size_pretty", vec![DataType::Int64], ScalarValue::Utf8(None)));
        Ok(Self { context, schemas, theirs })
    }

    async fn show(
        &self,
        schemas: Vec<String>,
        relations: Vec<Relation>,
        settings: SessionSettings,
        slot: &ConnectionSlot,
    ) -> Result<()> {
        self.schemas.schema_names().iter().try_for_each(|name| self.schemas.deregister_schema(name, true).map(drop))?;
        schemas
            .iter()
            .try_for_each(|name| self.schemas.register_schema(name, Arc::new(MemorySchemaProvider::new())).map(drop))?;
        for Relation { name, is_view, columns, .. } in &relations {
            let fields = Schema::new(Vec::from_iter(
                columns.iter().map(|column| column.ty.field(&column.name, column.nullable)),
            ));
            let mut table: Arc<dyn TableProvider> = Arc::new(Outline(Arc::new(fields)));
            if *is_view {
                table = Arc::new(ViewTable::new(
                    LogicalPlanBuilder::scan("view", datafusion::datasource::provider_as_source(table), None)?
                        .build()?,
                    None,
                ));
            }
            self.schemas
                .schema(&name.schema)
                .map(|schema| schema.register_table(name.table.clone(), table))
                .transpose()?;
        }
        let ours = Arc::new(MemorySchemaProvider::new());
        for name in self.theirs.table_names() {
            self.theirs.table(&name).await?.map(|table| ours.register_table(name, table)).transpose()?;
        }
        ours.register_table(ACTIVITY.to_owned(), table_of(sessions::activity(&slot.shared)?)?)?;
        self.schemas.register_schema(PG_CATALOG, ours.clone())?;
        sessions::functions(&slot.shared).into_iter().for_each(|function| self.context.register_udf(function));

        // The parts of the view are known only while it is planned.
        let (parts, theirs) = (SessionContext::new(), ours.deregister_table("pg_attribute")?);
        parts.catalog("datafusion").map(|catalog| catalog.register_schema(PG_CATALOG, ours.clone())).transpose()?;
        parts.register_table("own_attributes", table_of(attributes(&relations)?)?)?;
        theirs.map(|theirs| parts.register_table("their_attributes", theirs)).transpose()?;
        ours.register_table("pg_attribute".to_owned(), parts.sql(ATTRIBUTES).await?.into_view())?;
        if relations.iter().any(|relation| relation.materialized.is_some()) {
            parts.register_table("own_views", table_of(materialized_views(&relations)?)?)?;
            for (name, sql) in MATERIALIZED {
                let corrected = parts.sql(sql).await?.into_view();
                ours.deregister_table(name)?;
                ours.register_table(name.to_owned(), corrected)?;
            }
        }

        self.context.register_udf(constant("pg_backend_pid", vec![], slot.key.0.into()));
        self.context.register_udf(constant("current_schema", vec![], settings.schema.as_str().into()));
        let setting = move |arguments: &[ColumnarValue]| match arguments {
            [ColumnarValue::Scalar(ScalarValue::Utf8(Some(name)))] => {
                Ok(ColumnarValue::Scalar(settings.get(&name.to_ascii_lowercase())?.into()))
            }
            _ => bail!(Unsupported, "current_setting takes the name of one setting"),
        };
        self.context.register_udf(create_udf(
            "current_setting",
            vec![DataType::Utf8],
            DataType::Utf8,
            Volatility::Stable,
            Arc::new(setting),
        ));
        Ok(())
    }

    async fn query(&self, sql: &str, parameters: &[ScalarValue]) -> Result<DataFrame> {
        static PARSER: LazyLock<PostgresCompatibilityParser> = LazyLock::new(PostgresCompatibilityParser::new);
        let mut statement =
            PARSER.parse(&with_defaults(sql))?.pop().ok_or_else(|| error!(Invalid, "the query is empty"))?;
        let _ = visit_expressions_mut(&mut statement, |expr| {
            if matches!(expr, Expr::Identifier(name) if name.value == "current_schema") {
                *expr = Parser::new(&PostgreSqlDialect {})
                    .try_with_sql("current_schema()")
                    .and_then(|mut parser| parser.parse_expr())
                    .unwrap_or(expr.clone());
            }
            ControlFlow::<()>::Continue(())
        });
        let _ = visit_relations_mut(&mut statement, |name| {
            if name.to_string().eq_ignore_ascii_case(ACTIVITY) {
                *name = vec![Ident::new(PG_CATALOG), Ident::new(ACTIVITY)].into();
            }
            ControlFlow::<()>::Continue(())
        });
        let state = self.context.state();
        let plan = state.statement_to_plan(Outer::Statement(Box::new(statement))).await;
        let plan =
            plan.map_err(|error| if error.to_string().contains("'rowlake.own.") { mixed() } else { error.into() })?;
        SQLOptions::new()
            .with_allow_ddl(false)
            .with_allow_dml(false)
            .with_allow_statements(false)
            .verify_plan(&plan)?;
        frame_of_plan(state, plan.with_param_values(parameters.to_vec())?)
    }
}

/// psql looks a column's default up by a subquery that DataFusion cannot run, and that would be answered with NULL.
fn with_defaults(sql: &str) -> String {
    let Some(mut statements) =
        Parser::parse_sql(&PostgreSqlDialect {}, sql).ok().filter(|_| sql.contains("pg_attrdef"))
    else {
        return sql.to_owned();
    };
    let found = visit_expressions_mut(&mut statements, |expr| match expr {
        Expr::Subquery(query) if query.to_string().ends_with("d.adnum = a.attnum AND a.atthasdef") => {
            *expr = Expr::CompoundIdentifier(vec![Ident::new("a"), Ident::new("attdefault")]);
            ControlFlow::Break(())
        }
        _ => ControlFlow::Continue(()),
    });
    statements.pop().filter(|_| found.is_break()).map_or_else(|| sql.to_owned(), |statement| statement.to_string())
}

fn attributes(relations: &[Relation]) -> Result<RecordBatch> {
    let rows: Vec<_> = relations
        .iter()
        .flat_map(|relation| {
            relation.columns.iter().zip(1..=i16::MAX).map(move |(column, number)| (&relation.name, column, number))
        })
        .collect();
    let described = || rows.iter().map(|(_, column, _)| types::described(&column.ty));
    let columns: [(&str, ArrayRef); 7] = [
        ("nsp", Arc::new(StringArray::from_iter_values(rows.iter().map(|(name, ..)| &name.schema)))),
        ("rel", Arc::new(StringArray::from_iter_values(rows.iter().map(|(name, ..)| &name.table)))),
        ("num", Arc::new(Int16Array::from_iter_values(rows.iter().map(|(.., number)| *number)))),
        ("typid", Arc::new(Int32Array::from_iter_values(described().map(|(oid, ..)| oid.cast_signed())))),
        ("len", Arc::new(Int16Array::from_iter_values(described().map(|(_, size, _)| size)))),
        ("typmod", Arc::new(Int32Array::from_iter_values(described().map(|(.., modifier)| modifier)))),
        (
            "def",
            Arc::new(StringArray::from_iter(
                rows.iter().map(|(_, column, _)| column.default.as_ref().map(ColumnDefault::sql)),
            )),
        ),
    ];
    Ok(RecordBatch::try_from_iter_with_nullable(columns.map(|(name, values)| (name, values, name == "def")))?)
}

fn materialized_views(relations: &[Relation]) -> Result<RecordBatch> {
    let views = || relations.iter().filter_map(|relation| Some((&relation.name, relation.materialized.as_ref()?)));
    let columns: [(&str, ArrayRef); 4] = [
        ("nsp", Arc::new(StringArray::from_iter(views().map(|(name, _)| Some(&name.schema))))),
        ("rel", Arc::new(StringArray::from_iter(views().map(|(name, _)| Some(&name.table))))),
        ("owner", Arc::new(StringArray::from_iter(views().map(|_| Some(NAME))))),
        ("definition", Arc::new(StringArray::from_iter(views().map(|(_, sql)| Some(sql))))),
    ];
    Ok(RecordBatch::try_from_iter(columns)?)
}

impl Connection {
    pub async fn query_catalog(&mut self, statement: &Statement, parameters: &[ScalarValue]) -> Result<DataFrame> {
        let (schemas, relations) = self.session.relations().await?;
        let catalog = match self.catalog.take() {
            Some(catalog) => catalog,
            None => {
                let runtime = self.session.runtime();
                tokio::task::spawn_blocking(move || Catalog::new(runtime)).await??
            }
        };
        let catalog = self.catalog.insert(catalog);
        catalog.show(schemas, relations, self.settings.clone(), &self.slot).await?;
        WithStack::new(stack::LARGE, Box::pin(catalog.query(&statement.text, parameters))).await
    }
}
