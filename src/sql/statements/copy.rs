//! COPY between a table or a query and a file.

use datafusion::sql::sqlparser::ast::ObjectName;

use crate::engine::optimizer::typing::zone;
use crate::engine::{Engine, Transaction};
use crate::error::{Result, error};
use crate::import;
use crate::import::{Export, Input, ReadOptions};
use crate::sql::binder::context::Context;
use crate::sql::parser::Source;
use crate::sql::parser::parse::Parsed;

pub fn needs_file(file: &Option<String>) -> Result<&String> {
    file.as_ref()
        .ok_or_else(|| error!(Unsupported, "COPY with STDIN or STDOUT is only for a server's clients; name a file"))
}

pub async fn out(context: Context<'_>, query: &Source, file: &str, options: &[(String, String)]) -> Result<u64> {
    let (export, parsed) = (Export::new(file, options)?, Parsed::new(query.clone())?);
    parsed.query()?;
    let rows =
        crate::sql::session::labels::in_zone(context.frame(context.plan_query(&parsed).await?)?, zone::current())?;
    let rows = rows.execute_stream().await?;
    export.write(context.engine, rows).await
}

/// The rows of a `COPY .. FROM`.
pub struct Incoming {
    pub table: ObjectName,
    pub inputs: Vec<Input>,
    pub reading: ReadOptions,
}

impl Incoming {
    pub async fn of_file(
        engine: &Engine,
        table: &ObjectName,
        columns: &[String],
        file: &String,
        options: &[(String, String)],
    ) -> Result<Self> {
        // It reads back all that COPY TO writes.
        let mut reading =
            ReadOptions { columns: columns.to_vec(), keeps_empty_rows: true, ..ReadOptions::in_sql(None) };
        options.iter().try_for_each(|(name, value)| reading.set(name, value))?;
        if !columns.is_empty() && reading.header.is_none() {
            return Err(error!(Invalid, "COPY with a list of columns needs HEADER true or HEADER false"));
        }
        Ok(Self {
            table: table.clone(),
            inputs: Input::find(engine, std::slice::from_ref(file), &reading).await?,
            reading,
        })
    }

    pub async fn load(&self, context: &Context<'_>, transaction: &mut Transaction) -> Result<u64> {
        let table = context.view.definitions.table(&context.table_name(&self.table)?)?;
        import::load(
            transaction,
            table,
            self.inputs.clone(),
            ReadOptions { zone: zone::current(), ..self.reading.clone() },
        )
        .await
    }
}
