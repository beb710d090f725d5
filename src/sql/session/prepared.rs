//! Statements that are parsed once and run often.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::ScalarValue;
use futures::FutureExt;

use super::Session;
use crate::common::stack::{self, WithStack};
use crate::engine::optimizer::direct::Direct;
use crate::error::{Result, bail};
use crate::sql::Stop;
use crate::sql::parser::parse::{self, Command};

/// A statement for [`Session::fetch`], parsed once. Clones are cheap, and any session of any lake can run it.
///
/// Its names are looked up each time that it runs, so it never goes stale.
#[derive(Clone)]
pub struct Prepared(Arc<Tree>);

struct Tree {
    text: String,
    /// One, until it is dropped.
    commands: Vec<Command>,
    stack: usize,
}

impl Drop for Tree {
    fn drop(&mut self) {
        stack::with(self.stack, || self.commands.clear());
    }
}

impl std::fmt::Debug for Prepared {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Prepared").field(&self.0.text).finish()
    }
}

impl Prepared {
    /// Parses one statement, which may have parameters `$1`, `$2` and so on.
    pub fn new(sql: &str) -> Result<Self> {
        let (statements, stack) = parse::split(sql)?;
        if statements.len() != 1 {
            bail!(Invalid, "exactly one statement can be prepared, and there are {}", statements.len());
        }
        let commands = stack::with(stack, || statements.into_iter().map(Command::new).collect::<Result<_>>())?;
        Ok(Self(Arc::new(Tree { text: sql.to_owned(), commands, stack })))
    }
}

impl Session {
    /// Runs a prepared statement, and gives the rows that [`Session::sql_with_params`] would. This is the quickest way to
    /// read a row by its primary key.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> rowlake::Result<()> {
    /// # let lake = rowlake::Lake::temporary().await?;
    /// let mut session = lake.session();
    /// session.sql("CREATE TABLE users (id BIGINT PRIMARY KEY, name VARCHAR); INSERT INTO users VALUES (7, 'Ada')").await?;
    /// let by_id = rowlake::Prepared::new("SELECT name FROM users WHERE id = $1")?;
    /// assert_eq!(session.fetch(&by_id, &[7.into()]).await?[0].num_rows(), 1);
    /// assert!(session.fetch(&by_id, &[8.into()]).await?.is_empty());
    /// # Ok(()) }
    /// ```
    pub async fn fetch(&mut self, statement: &Prepared, params: &[ScalarValue]) -> Result<Vec<RecordBatch>> {
        let Tree { commands, stack, .. } = &*statement.0;
        WithStack::new(*stack, self.fetch_rows(&commands[0], params).boxed()).await
    }

    #[tracing::instrument(name = "sql", level = "debug", skip_all)]
    async fn fetch_rows(&mut self, command: &Command, params: &[ScalarValue]) -> Result<Vec<RecordBatch>> {
        let frame = match command {
            // Making a frame takes longer than finding a row.
            Command::Standard(parsed) if parsed.is_query() && self.values.zone.is_none() => {
                parsed.source.check_parameters(params.len())?;
                self.engine.planner().add_functions(&mut self.state)?;
                let (context, plan) = self.bind_query(parsed, params).await?;
                let direct = Direct::of(&plan, context.session_state);
                if let Some(direct) = direct.map_or(Ok(None), |direct| direct.compile(|| context.state()))? {
                    let rows = direct.run(context.session_state).await?;
                    return Ok(Vec::from_iter((rows.num_rows() > 0).then_some(rows)));
                }
                context.frame(plan)?
            }
            _ => self.run(command, params, &Stop::default()).boxed().await?.into_frame()?,
        };
        Ok(frame.collect().await?)
    }
}
