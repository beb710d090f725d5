//! What a statement is read against: one view of the lake, the session's settings, its parameters.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use datafusion::common::ScalarValue;
use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::ObjectName;

use super::{Inferred, SessionValues};
use crate::engine::{Engine, LakeTable, Overlay, Reads, Sources, StatementPin, ViewReader, ViewTable};
use crate::error::{Error, Result, bail, error, sqlstate};
use crate::format::definitions::Definitions;
use crate::format::ids::{TableId, ViewId};
use crate::format::names::{MAIN_SCHEMA, TableName};
use crate::format::table::Table;
use crate::sql::CATALOG;
use crate::sql::statements::returning::ReturnedTable;
use crate::state::LakeSnapshot;

#[derive(Clone)]
pub struct Context<'a> {
    pub engine: &'a Engine,
    pub view: Arc<LakeSnapshot>,
    /// The schema of names that give none.
    pub schema: &'a str,
    pub parameters: &'a [ScalarValue],
    /// Whether the statement is only to be explained, and so must change nothing.
    pub explaining: bool,
    pub in_transaction: bool,
    /// Whether a server's client has asked that nothing be written.
    pub is_read_only: bool,
    /// The tables that the open transaction has written to.
    pub overlays: HashMap<TableId, Overlay>,
    /// Where scans note what they read, if the statement writes.
    pub reads: Option<Reads>,
    pub session_state: &'a SessionState,
    pub statement_state: OnceLock<SessionState>,
    /// The views whose queries are being planned, outermost first.
    pub within: Vec<ViewId>,
    /// For a view in a host's context, its statement's way to one snapshot.
    pub pin: Option<StatementPin>,
    /// For a materialized view, what stands in for its tables and learns what it uses.
    pub sources: Option<Arc<Sources>>,
    /// Where to note the parameters' types, if the statement is planned only to find them.
    pub inferred: Option<Inferred>,
    /// `None` for stored SQL outside any session.
    pub session: Option<&'a SessionValues>,
    /// The session's temporary tables, if it has made any. They are a lake of their own.
    pub temporary: Option<Arc<Context<'a>>>,
    /// In the context of a statement that is about a temporary table, that of the session's lake.
    pub lake: Option<Arc<Context<'a>>>,
    /// What RETURNING reads.
    pub returned: Option<ReturnedTable>,
}

/// The catalog of the temporary tables.
pub const TEMPORARY: &str = "temp";

/// Reads `table`, `temp.table` or `temp.main.table`.
fn temporary_name(parts: &[&str]) -> Option<TableName> {
    let (table, before) = parts.split_last()?;
    let is_within = before.len() <= 2
        && before.iter().zip([TEMPORARY, MAIN_SCHEMA]).all(|(given, own)| given.eq_ignore_ascii_case(own));
    is_within.then(|| TableName::new(MAIN_SCHEMA, *table))
}

/// The parts of a dotted name.
pub fn parts(name: &ObjectName) -> Result<Vec<&str>> {
    let parts: Option<Vec<_>> = name.0.iter().map(|part| Some(part.as_ident()?.value.as_str())).collect();
    parts.ok_or_else(|| error!(Invalid, "{name} is not a name"))
}

pub fn read_only() -> Error {
    error!(Invalid, "the session is read-only").coded(sqlstate::READ_ONLY)
}

pub fn check_catalog(name: &str) -> Result<()> {
    if !name.eq_ignore_ascii_case(CATALOG) {
        bail!(NotFound, "there is no catalog {name}; the lake is named {CATALOG}");
    }
    Ok(())
}

/// Reads `schema` or `lake.schema`.
pub fn schema_name(name: &ObjectName) -> Result<&str> {
    match parts(name)?[..] {
        [schema] => Ok(schema),
        [catalog, schema] => check_catalog(catalog).map(|()| schema),
        _ => bail!(Invalid, "{name} is not a schema name"),
    }
}

impl<'a> Context<'a> {
    pub fn new(engine: &'a Engine, view: Arc<LakeSnapshot>, schema: &'a str, session_state: &'a SessionState) -> Self {
        Self {
            engine,
            view,
            schema,
            parameters: &[],
            explaining: false,
            in_transaction: false,
            is_read_only: false,
            overlays: HashMap::new(),
            reads: None,
            session_state,
            statement_state: OnceLock::new(),
            within: Vec::new(),
            pin: None,
            sources: None,
            inferred: None,
            session: None,
            temporary: None,
            lake: None,
            returned: None,
        }
    }

    pub fn check_writable(&self) -> Result<()> {
        if self.is_read_only { Err(read_only()) } else { Ok(()) }
    }

    /// DataFusion's state with this statement's `now()`. It is copied only if something is planned.
    pub fn state(&self) -> &SessionState {
        if let Some(lake) = &self.lake {
            return lake.state();
        }
        self.statement_state.get_or_init(|| self.new_state())
    }

    pub(super) fn new_state(&self) -> SessionState {
        let mut state = self.session_state.clone();
        state.mark_start_execution();
        state
    }

    /// The same, for a query whose rows must keep their order: it is not spread over cores, and a subquery's
    /// ORDER BY stays.
    pub fn keeping_order(&self) -> Self {
        if let Some(lake) = &self.lake {
            return Self { lake: Some(lake.keeping_order().into()), ..self.clone() };
        }
        let mut state = self.state().clone();
        let options = state.config_mut().options_mut();
        options.execution.target_partitions = 1;
        options.sql_parser.enable_subquery_sort_elimination = false;
        Self { statement_state: state.into(), ..self.clone() }
    }

    /// A table as the statement sees it.
    pub fn provider(&self, table: &Arc<Table>) -> LakeTable {
        if let Some(pin) = &self.pin {
            return LakeTable::hosted(self.engine.clone(), table.clone(), pin.clone());
        }
        let overlay = self.overlays.get(&table.id).cloned().unwrap_or_default();
        let provider = LakeTable::at(self.engine.clone(), table.clone(), &self.view).over(overlay);
        self.reads.iter().fold(provider, |provider, reads| provider.noting(reads.clone()))
    }

    /// The same for a materialized view.
    pub fn view_provider(&self, view: &Arc<Table>) -> ViewTable {
        match &self.pin {
            Some(pin) => ViewTable::hosted(self.engine.clone(), view.clone(), pin.clone()),
            None => ViewTable::at(
                ViewReader::new(self.engine, &self.view, self.overlays.clone()),
                view.clone(),
                self.reads.clone(),
            ),
        }
    }

    /// Where the statement's expressions and queries find their names.
    pub fn for_queries(&self) -> &Self {
        self.lake.as_deref().unwrap_or(self)
    }

    /// The temporary table that a name means. It hides any of the lake's.
    pub fn temporary_table(&self, parts: &[&str]) -> Option<(&Self, &Arc<Table>)> {
        let temporary = self.temporary.as_deref()?;
        let name = temporary_name(parts).filter(|name| temporary.view.definitions.find(name).is_some())?;
        Some((temporary, temporary.view.definitions.table(&name).ok()?))
    }

    pub fn is_temporary(&self, name: &ObjectName) -> bool {
        self.temporary.is_some() && parts(name).is_ok_and(|parts| self.temporary_table(&parts).is_some())
    }

    /// The context of a statement about a temporary table if it `is_temporary`, and else this one.
    pub fn about(&self, is_temporary: bool) -> Cow<'_, Self> {
        match self.temporary.as_deref().filter(|_| is_temporary) {
            None => Cow::Borrowed(self),
            Some(temporary) => Cow::Owned(Self {
                lake: Some(Arc::new(self.clone())),
                parameters: self.parameters,
                in_transaction: self.in_transaction,
                inferred: self.inferred.clone(),
                ..temporary.clone()
            }),
        }
    }

    /// The name of something that the statement acts on.
    pub fn table_name(&self, name: &ObjectName) -> Result<TableName> {
        if self.is_temporary(name) {
            bail!(Unsupported, "{name} is a temporary table, which is not supported in this statement");
        }
        self.new_name(name)
    }

    /// The name of something that the statement creates, which a temporary table does not hide.
    pub fn new_name(&self, name: &ObjectName) -> Result<TableName> {
        match self.lake {
            None => self.table_name_in(&self.view.definitions, &parts(name)?),
            Some(_) => temporary_name(&parts(name)?).ok_or_else(|| {
                error!(Invalid, "{name} cannot be a temporary table, which is in no schema of the lake")
            }),
        }
    }

    /// Reads `table`, `schema.table`, `lake.table` or `lake.schema.table`.
    pub fn table_name_in(&self, definitions: &Definitions, parts: &[&str]) -> Result<TableName> {
        Ok(match *parts {
            // As in DuckDB, a view finds what its own schema lacks in the main one.
            [table] if !self.within.is_empty() && definitions.find(&TableName::new(self.schema, table)).is_none() => {
                TableName::new(MAIN_SCHEMA, table)
            }
            [table] => TableName::new(self.schema, table),
            [first, table] if check_catalog(first).is_ok() && definitions.find_schema(first).is_none() => {
                TableName::new(MAIN_SCHEMA, table)
            }
            [schema, table] => TableName::new(schema, table),
            [catalog, schema, table] => check_catalog(catalog).map(|()| TableName::new(schema, table))?,
            _ => bail!(Invalid, "{} is not a table name", parts.join(".")),
        })
    }
}
