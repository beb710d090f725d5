//! SQL with all that comes with it, and the three places where it can run.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::common::ScalarValue;
use datafusion::datasource::MemTable;
use futures::future::BoxFuture;

use super::frames::in_lake_types;
use crate::error::{Result, bail};
use crate::format::names::fold;
use crate::lake::Lake;
use crate::sql::{Output, Session, Statement, Transaction, Verb};

/// One call's SQL.
pub struct Request {
    /// One statement or several.
    pub sql: String,
    /// For `$1` or the first `?`, and so on.
    pub parameters: Vec<ScalarValue>,
    /// Rows that the statements can read under these names.
    pub tables: Vec<(String, SchemaRef, Vec<RecordBatch>)>,
}

type Stop = BoxFuture<'static, ()>;

impl Request {
    /// As [`Session::execute_until`].
    pub fn in_session(self, session: &mut Session, stop: Stop) -> BoxFuture<'_, Result<Output>> {
        Box::pin(async move {
            let mut tables = HashMap::<_, Arc<dyn TableProvider>>::new();
            for (name, schema, batches) in self.tables {
                let converted = tokio::task::spawn_blocking(move || in_lake_types(&schema, &batches)).await?;
                let (schema, batches) = converted.map_err(|error| error.context(format_args!("table {name}")))?;
                if tables.insert(fold(&name), Arc::new(MemTable::try_new(schema, vec![batches])?)).is_some() {
                    bail!(Invalid, "two of the statement's own tables are named {name}");
                }
            }
            session.values.tables = tables;
            let output = session.execute_until(&self.sql, &self.parameters, stop).await;
            session.values.tables.clear();
            output
        })
    }

    /// The same in a transaction.
    pub fn in_transaction(self, transaction: &mut Transaction, stop: Stop) -> BoxFuture<'_, Result<Output>> {
        self.in_session(transaction.session(), stop)
    }

    /// The same in a session that ends with it. What would matter only to later statements is refused.
    pub fn alone(self, lake: &Lake, stop: Stop) -> BoxFuture<'static, Result<Output>> {
        let mut session = lake.session();
        Box::pin(async move {
            let sql = self.sql.clone();
            let output = self.in_session(&mut session, stop).await;
            let is_open = session.in_transaction();
            let is_idle = session.has_state() && Statement::split(&sql).is_ok_and(|statements| statements.len() == 1);
            // A result may still read the temporary tables, which then go when it does.
            if is_open || !matches!(output, Ok(Output::Rows(_))) {
                session.close().await;
            }
            match output {
                Ok(_) if is_open => bail!(
                    Invalid,
                    "a BEGIN without its COMMIT was rolled back; for a transaction of several calls use transaction() or session()"
                ),
                Ok(_) if is_idle => bail!(
                    Invalid,
                    "a setting, a variable or a temporary table would end with this call; use session() to keep it"
                ),
                output => output,
            }
        })
    }
}

/// Whether a statement changes rows or definitions before any has begun a transaction.
pub fn is_write(sql: &str) -> Result<bool> {
    let decides = |statement: &Statement| match statement.verb {
        Verb::Write(_) | Verb::Copy => Some(true),
        Verb::Begin { .. } => Some(false),
        _ => None,
    };
    Ok(Statement::split(sql)?.iter().find_map(decides).unwrap_or(false))
}
