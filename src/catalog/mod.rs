//! The lake's rows in a SQL database.
//!
//! Each query and each write is spelled once, under [`tables`]. The two drivers hold only what
//! differs: connecting, locking, physical types and error codes.
//!
//! Reads run on a [`CatalogConnection`]. Writes are collected as data in a [`Batch`] and applied in one
//! transaction, which lets the PostgreSQL driver send a whole commit as one statement.

mod batch;
mod clock;
mod connection;
mod driver;
mod dump;
#[cfg(feature = "testing")]
mod faults;
mod identity;
mod leader;
mod location;
mod pool;
#[cfg(feature = "postgres")]
mod postgres;
mod rows;
mod setup;
mod sql_cache;
mod sqlite;
mod tables;

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::runtime::Handle;

pub use batch::{Batch, Expected};
pub use connection::CatalogConnection;
use driver::{Connection, Driver, Placement};
pub use driver::{LOCK_TIMEOUT, Locking, TableLock};
pub use dump::place_in_copy;
pub use identity::Identity;
pub use leader::LeaderLease;
pub use location::Location;
pub use pool::IDLE_LIFE;
use pool::Pool;
pub use setup::{NewLake, Setup};
pub use sqlite::{is_seal_broken, seal};
pub use tables::*;

use crate::error::{Error, Result, error};
use crate::format::ids::TableId;
use crate::format::inlined;
use crate::format::layout::Layout;
use crate::format::version::FormatVersion;

/// What an open may do to the catalog.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    /// Write, and create the lake if there is none.
    Create,
}

/// A catalog database, and the idle connections to it.
pub struct Catalog {
    location: Location,
    driver: Box<dyn Driver>,
    /// The runtime that serves pooled connections, if not that of whoever happens to open one.
    network: Option<Handle>,
    pool: Pool,
    /// As of the last time that the options were read.
    version: Mutex<FormatVersion>,
    clock: Mutex<Option<clock::ClockReading>>,
    lease_file: Mutex<Option<sqlite::LockFile>>,
}

impl Catalog {
    /// Connects, and changes nothing yet; [`Catalog::set_up`] comes next.
    pub async fn connect(location: Location, access: Access, network: Option<Handle>) -> Result<Arc<Self>> {
        let connected = match &location {
            Location::Sqlite(file) => sqlite::connect(file, access).await,
            #[cfg(feature = "postgres")]
            Location::Postgres(server) => postgres::connect(server, access).await,
        };
        let (driver, first) = connected.map_err(|error| error.context(format_args!("catalog {location}")))?;
        #[cfg(feature = "testing")]
        let (driver, first) = faults::around(driver, first);
        let pool = match &location {
            Location::Sqlite(_) => Pool::new(*pool::CONNECTIONS.end(), false, first),
            #[cfg(feature = "postgres")]
            Location::Postgres(server) => Pool::new(server.max_connections, true, first),
        };
        Ok(Arc::new(Self {
            location,
            driver,
            network,
            pool,
            version: Mutex::new(FormatVersion::V1_0),
            clock: Mutex::default(),
            lease_file: Mutex::default(),
        }))
    }

    pub fn version(&self) -> FormatVersion {
        *self.version.lock()
    }

    pub fn location(&self) -> &Location {
        &self.location
    }

    async fn new_connection(self: &Arc<Self>, placement: Placement) -> Result<Box<dyn Connection>> {
        let catalog = self.clone();
        let connecting = async move { catalog.driver.connect(placement).await };
        let connected = match self.network.as_ref().filter(|_| placement == Placement::Pooled) {
            Some(network) => network.spawn(connecting).await?,
            None => connecting.await,
        };
        connected.map_err(|error| self.blame(error))
    }

    /// A connection from the pool.
    pub async fn connection(self: &Arc<Self>) -> Result<CatalogConnection> {
        let slot = self.pool.slots.clone().acquire_owned().await.map_err(|_| closed())?;
        Ok(CatalogConnection::new(self.clone(), Placement::Pooled, Some(slot)))
    }

    /// A connection from the pool, to wait for a table's lock on.
    #[cfg(feature = "postgres")]
    async fn locking_connection(self: &Arc<Self>) -> Result<CatalogConnection> {
        let slot = tokio::time::timeout(LOCK_TIMEOUT, self.pool.locking.clone().acquire_owned()).await;
        let slot = slot.map_err(|_| Error::blocked())?.map_err(|_| closed())?;
        Ok(CatalogConnection::new(self.clone(), Placement::Pooled, Some(slot)))
    }

    /// A connection from the pool that does not count against its size.
    fn extra_connection(self: &Arc<Self>) -> CatalogConnection {
        CatalogConnection::new(self.clone(), Placement::Pooled, None)
    }

    /// A connection outside the pool, for a thread that may block.
    pub fn dedicated_connection(self: &Arc<Self>) -> CatalogConnection {
        CatalogConnection::new(self.clone(), Placement::Dedicated, None)
    }

    /// As [`Catalog::dedicated_connection`], for a lease.
    pub fn lease_connection(self: &Arc<Self>) -> CatalogConnection {
        CatalogConnection::new(self.clone(), Placement::Lease, None)
    }

    /// Whether this database can hold rows with these columns in a table.
    pub fn can_inline(&self, layout: &Layout) -> bool {
        let limits = self.driver.limits();
        let fits = |name: &str| {
            name.len() <= limits.name_bytes
                && !limits.reserved_names.contains(&name)
                && !inlined::SYSTEM_COLUMNS.iter().any(|system| system.eq_ignore_ascii_case(name))
        };
        layout.columns.len() <= limits.columns
            && layout.columns.iter().all(|column| fits(&column.name) && inlined::can_hold_type(&column.ty))
    }

    /// Waits until no process holds a table's lock, for at most [`LOCK_TIMEOUT`].
    pub async fn table_lock(self: &Arc<Self>, table: TableId, locking: Locking) -> Result<Option<TableLock>> {
        self.driver.table_lock(self, table, locking).await
    }

    /// Waits for the connections in use, then closes them all.
    pub async fn close(&self) {
        self.pool.close().await;
    }

    /// Adds to an error about a lock who holds it.
    pub async fn name_holder(self: &Arc<Self>, error: Error) -> Error {
        let is_unnamed = error.is_blocked() && !error.to_string().contains("held by");
        let holder = if is_unnamed { self.driver.holder(self).await } else { None };
        holder.into_iter().fold(error, |error, holder| {
            let message = format!("{error}, which is held by {holder}");
            error.reworded(message)
        })
    }

    fn blame(&self, error: Error) -> Error {
        error.context(format_args!("catalog {}", self.location))
    }
}

/// The error for any use of a lake after its close.
pub fn closed() -> Error {
    error!(Unavailable, "the lake is closed")
}
