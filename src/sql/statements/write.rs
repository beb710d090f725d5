//! The statements that write, within a transaction.

use datafusion::sql::parser::Statement as Outer;
use datafusion::sql::sqlparser::ast::{Insert, ObjectName, ObjectType, Statement, TableObject, Truncate};

use super::copy::Incoming;
use super::returning::Returning;
use super::{change, conflict, define, insert};
use crate::engine::{RowChange, Start, Transaction};
use crate::error::{Result, bail};
use crate::format::definitions::Definitions;
use crate::sql::binder::context::Context;
use crate::sql::functions;
use crate::sql::parser::grammar;
use crate::sql::parser::parse::{self, Parsed};
use crate::sql::session::Output;

#[derive(Clone, Copy)]
pub enum WriteStatement<'a> {
    /// With the statement that follows any WITH.
    Standard(&'a Parsed, &'a Statement),
    Define(&'a grammar::Definition),
    Copy(&'a Incoming),
}

impl<'a> WriteStatement<'a> {
    /// `None` if the statement changes no rows and no definitions.
    pub fn standard(parsed: &'a Parsed) -> Option<Self> {
        let Outer::Statement(statement) = &parsed.statement else { return None };
        let statement = parse::after_with(statement);
        let is_write = match statement {
            Statement::Insert(_)
            | Statement::Delete(_)
            | Statement::Update(_)
            | Statement::Merge(_)
            | Statement::Truncate(_)
            | Statement::CreateTable(_)
            | Statement::CreateSchema { .. }
            | Statement::Drop { object_type: ObjectType::Table | ObjectType::View | ObjectType::Schema, .. } => true,
            Statement::Call(function) => functions::adds_files(function),
            _ => false,
        };
        is_write.then_some(Self::Standard(parsed, statement))
    }

    /// The statement, if it is an insert that reads no table.
    pub fn values_insert(self, definitions: &Definitions) -> Option<&'a Insert> {
        match self {
            WriteStatement::Standard(parsed, Statement::Insert(insert)) if !parsed.has_query(definitions) => {
                Some(insert)
            }
            _ => None,
        }
    }

    /// How the attempts of a statement outside BEGIN begin.
    pub fn start(self, cached: &Context<'_>) -> Start {
        if let Some(insert) = self
            .values_insert(&cached.view.definitions)
            .filter(|insert| !insert.overwrite && !conflict::is_upsert(insert))
        {
            return Start::for_rows(insert::values_rows(insert).map_or(usize::MAX, <[_]>::len));
        }
        let reads_target = match self {
            WriteStatement::Standard(_, Statement::CreateTable(create)) => {
                let replaced =
                    (create.or_replace && create.query.is_some()).then(|| cached.new_name(&create.name).ok());
                return replaced.flatten().map_or(Start::Probed, Start::AfterLock);
            }
            WriteStatement::Standard(_, Statement::Drop { .. }) | WriteStatement::Copy(_) => false,
            _ => true,
        };
        let name = self.targets().first().filter(|_| reads_target).and_then(|name| cached.table_name(name).ok());
        name.map_or(Start::Probed, Start::AfterLock)
    }

    /// The tables that it changes or drops.
    pub fn targets(self) -> Vec<&'a ObjectName> {
        use grammar::Definition::{Alter, Materialized, Restore};
        use grammar::Materialized::Refresh;
        match self {
            WriteStatement::Standard(_, Statement::Insert(Insert { table: TableObject::TableName(name), .. }))
            | WriteStatement::Define(Alter { name, .. } | Restore(name, _) | Materialized(Refresh { name, .. }))
            | WriteStatement::Copy(Incoming { table: name, .. }) => vec![name],
            WriteStatement::Standard(_, Statement::Truncate(truncate)) => {
                truncate.table_names.iter().map(|table| &table.name).collect()
            }
            WriteStatement::Standard(_, Statement::Drop { object_type: ObjectType::Table, names, .. }) => {
                names.iter().collect()
            }
            WriteStatement::Standard(_, statement) => {
                change::target(statement).into_iter().map(|(name, _)| name).collect()
            }
            WriteStatement::Define(_) => Vec::new(),
        }
    }

    pub fn creates_temporary(self) -> bool {
        match self {
            WriteStatement::Standard(_, Statement::CreateTable(create)) => create.temporary,
            WriteStatement::Define(grammar::Definition::CreateLike { is_temporary, .. }) => *is_temporary,
            _ => false,
        }
    }

    /// Whether it writes to the session's temporary tables, and so not to the lake.
    pub fn is_temporary(self, context: &Context<'_>) -> Result<bool> {
        let targets = self.targets();
        match targets.iter().filter(|name| context.is_temporary(name)).count() {
            _ if matches!(self, WriteStatement::Define(grammar::Definition::Restore(..))) => Ok(false),
            0 => Ok(self.creates_temporary()),
            all if all == targets.len() => Ok(true),
            _ => bail!(Unsupported, "changing both a temporary table and the lake's in one statement is not supported"),
        }
    }

    pub async fn run(self, context: &Context<'_>, transaction: &mut Transaction) -> Result<Output> {
        match Returning::of(context, self)? {
            Some(returning) => Box::pin(returning.run(self, context, transaction)).await,
            None => self.change(context, transaction).await,
        }
    }

    /// Runs it without any RETURNING.
    pub(super) async fn change(self, context: &Context<'_>, transaction: &mut Transaction) -> Result<Output> {
        let count = match self {
            WriteStatement::Define(definition) => {
                return Box::pin(define::run(context, transaction, definition)).await.map(|()| Output::Done);
            }
            WriteStatement::Copy(rows) => Box::pin(rows.load(context, transaction)).await?,
            WriteStatement::Standard(parsed, Statement::Insert(insert)) => {
                insert::run(context, transaction, parsed, insert).await?
            }
            WriteStatement::Standard(_, Statement::Truncate(truncate)) => {
                Box::pin(run_truncate(context, transaction, truncate)).await?
            }
            WriteStatement::Standard(_, Statement::Call(function)) => {
                Box::pin(functions::add_data_files(context, transaction, function)).await?
            }
            WriteStatement::Standard(
                parsed,
                statement @ (Statement::Delete(_) | Statement::Update(_) | Statement::Merge(_)),
            ) => {
                Box::pin(async {
                    change::lower(context, parsed, statement).await?.run(transaction, context.state()).await
                })
                .await?
            }
            WriteStatement::Standard(parsed, statement) => {
                return Box::pin(define::create_or_drop(context, transaction, parsed, statement)).await;
            }
        };
        Ok(Output::Changed(count))
    }
}

async fn run_truncate(context: &Context<'_>, transaction: &mut Transaction, truncate: &Truncate) -> Result<u64> {
    let Truncate { table_names, if_exists, partitions: None, identity: None, cascade: None, on_cluster: None, .. } =
        truncate
    else {
        bail!(Unsupported, "a clause of this statement is not supported: {truncate}");
    };
    let (definitions, mut count) = (&context.view.definitions, 0);
    for target in table_names {
        let name = context.table_name(&target.name)?;
        if !(*if_exists && definitions.find(&name).is_none()) {
            count += RowChange::truncate(definitions.table(&name)?)?.run(transaction, context.state()).await?;
        }
    }
    Ok(count)
}
