//! A lake as a catalog in the host's own `SessionContext`.
//!
//! DataFusion asks its synchronous questions (which schemas, which tables) of the cached view. Only
//! looking up a table is asynchronous, and that probes the catalog.

use std::sync::{Arc, Weak};

use async_trait::async_trait;
use datafusion::catalog::{CatalogProvider, SchemaProvider, Session, TableProvider};
use datafusion::common::Result;
use datafusion::common::alias::AliasGenerator;
use datafusion::logical_expr::TableType;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::engine::{Engine, LakeTable, ViewTable};
use crate::error::error;
use crate::format::definitions::Definition;
use crate::format::names::TableName;
use crate::state::LakeSnapshot;

/// The snapshot of each running statement.
///
/// DataFusion tells a table nothing of the statement that it is scanned for. But each statement gets
/// an alias generator of its own, whose address serves as the key.
#[derive(Debug, Default)]
struct Pins {
    /// Counts table lookups, to order them against the pins.
    lookups: u64,
    statements: Vec<Pin>,
}

#[derive(Debug)]
struct Pin {
    statement: Weak<AliasGenerator>,
    after_lookup: u64,
    view: Arc<OnceCell<Arc<LakeSnapshot>>>,
}

/// A table's way to its statement's snapshot.
#[derive(Debug, Clone)]
pub struct StatementPin {
    pins: Arc<Mutex<Pins>>,
    lookup: u64,
}

impl StatementPin {
    pub async fn view(&self, engine: &Engine, session: &dyn Session) -> crate::error::Result<Arc<LakeSnapshot>> {
        let statement = Arc::downgrade(&session.execution_props().alias_generator);
        let view = {
            let mut pins = self.pins.lock();
            pins.statements.retain(|pin| pin.statement.strong_count() > 0);
            // A long-lived `SessionState` has one key for all its statements. A statement looks up
            // all its tables before it scans any, so a pin older than this lookup is another's.
            let ours =
                pins.statements.iter().find(|pin| pin.statement.ptr_eq(&statement) && pin.after_lookup >= self.lookup);
            match ours {
                Some(pin) => pin.view.clone(),
                None => {
                    let (view, after_lookup) = (Arc::new(OnceCell::new()), pins.lookups);
                    // Those that a running statement could still want are the last few.
                    let superseded =
                        pins.statements.iter().filter(|pin| pin.statement.ptr_eq(&statement)).count() >= 256;
                    if let Some(oldest) =
                        pins.statements.iter().position(|pin| superseded && pin.statement.ptr_eq(&statement))
                    {
                        pins.statements.remove(oldest);
                    }
                    pins.statements.push(Pin { statement, after_lookup, view: view.clone() });
                    view
                }
            }
        };
        // A pin outlives its statement, and so must not keep a snapshot from expiring.
        let unheld = async || Ok(Arc::new(LakeSnapshot { _hold: None, ..LakeSnapshot::clone(&*engine.view().await?) }));
        view.get_or_try_init(unheld).await.cloned()
    }
}

#[derive(Debug, Clone)]
pub struct LakeCatalog {
    engine: Engine,
    pins: Arc<Mutex<Pins>>,
}

impl LakeCatalog {
    pub fn new(engine: Engine) -> Self {
        Self { engine, pins: Arc::default() }
    }
}

/// DataFusion runs DDL itself, by handing a catalog a table that it has built in memory. Accepting
/// that would look like a write to the lake and be lost at exit.
fn refuse_ddl<T>(what: String) -> Result<T> {
    Err(error!(
        Unsupported,
        "{what} of a lake cannot be created or dropped from a SessionContext; use Lake::session_with"
    )
    .into())
}

impl CatalogProvider for LakeCatalog {
    fn schema_names(&self) -> Vec<String> {
        self.engine.cached_view().definitions.listed_schemas().map(|schema| schema.name.clone()).collect()
    }

    /// Any name gets a provider, since another process may have just created the schema.
    fn schema(&self, name: &str) -> Option<Arc<dyn SchemaProvider>> {
        Some(Arc::new(LakeSchema { catalog: self.clone(), name: name.to_owned() }))
    }

    fn register_schema(&self, name: &str, _: Arc<dyn SchemaProvider>) -> Result<Option<Arc<dyn SchemaProvider>>> {
        refuse_ddl(format!("schema {name}"))
    }

    fn deregister_schema(&self, name: &str, _: bool) -> Result<Option<Arc<dyn SchemaProvider>>> {
        refuse_ddl(format!("schema {name}"))
    }
}

#[derive(Debug)]
struct LakeSchema {
    catalog: LakeCatalog,
    name: String,
}

#[async_trait]
impl SchemaProvider for LakeSchema {
    fn table_names(&self) -> Vec<String> {
        let definitions = &self.catalog.engine.cached_view().definitions;
        let schema = definitions.find_schema(&self.name).into_iter();
        schema.flat_map(|schema| definitions.relations(schema.id)).map(|relation| relation.name().to_owned()).collect()
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        let LakeCatalog { engine, pins, .. } = &self.catalog;
        let (view, name) = (engine.view().await?, TableName::new(&self.name, name));
        let pin = {
            let mut all = pins.lock();
            all.lookups += 1;
            StatementPin { pins: pins.clone(), lookup: all.lookups }
        };
        Ok(match view.definitions.find(&name) {
            Some(Definition::Table(table)) if table.is_materialized_view() => {
                Some(Arc::new(ViewTable::hosted(engine.clone(), table.clone(), pin)))
            }
            Some(Definition::Table(table)) => Some(Arc::new(LakeTable::hosted(engine.clone(), table.clone(), pin))),
            Some(Definition::View(stored)) => Some(engine.planner().view(engine, view.clone(), stored, pin).await?),
            _ => None,
        })
    }

    async fn table_type(&self, name: &str) -> Result<Option<TableType>> {
        let kind = |found: &Definition| {
            if found.as_table().is_none_or(|table| table.is_materialized_view()) {
                TableType::View
            } else {
                TableType::Base
            }
        };
        Ok(self.catalog.engine.cached_view().definitions.find(&TableName::new(&self.name, name)).map(kind))
    }

    fn table_exist(&self, name: &str) -> bool {
        self.catalog.engine.cached_view().definitions.find(&TableName::new(&self.name, name)).is_some()
    }

    fn register_table(&self, name: String, _: Arc<dyn TableProvider>) -> Result<Option<Arc<dyn TableProvider>>> {
        refuse_ddl(format!("table {}.{name}", self.name))
    }

    fn deregister_table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        refuse_ddl(format!("table {}.{name}", self.name))
    }
}
