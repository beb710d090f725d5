//! A session's temporary tables. They are a private lake in a temporary folder, which its first `CREATE TEMP TABLE` opens.

use std::collections::HashMap;

use datafusion::common::ScalarValue;
use datafusion::execution::SessionState;
use futures::FutureExt;

use super::{Output, Session};
use crate::catalog::{Access, Location};
use crate::commit::Origin;
use crate::engine::{Engine, EngineSettings, Overlay, Transaction};
use crate::error::{Error, ErrorKind, Result};
use crate::format::ids::TableId;
use crate::format::names::MAIN_SCHEMA;
use crate::format::options::ENCRYPTED;
use crate::sql::binder::context::Context;
use crate::sql::statements::write::WriteStatement;
use crate::sql::{SqlPlanner, Stop};

const CACHE_BYTES: usize = 16 << 20;

pub struct Temporary {
    engine: Engine,
    /// What has been done since the session's BEGIN, if anything.
    pub open: Option<Open>,
}

#[derive(Clone)]
pub struct Open {
    pub transaction: Transaction,
    overlays: HashMap<TableId, Overlay>,
}

impl Temporary {
    async fn new(lake: &Engine) -> Result<Self> {
        let folder = tokio::task::spawn_blocking(tempfile::tempdir).await?;
        let folder =
            folder.map_err(|error| Error::wrap(ErrorKind::Unavailable, error).context("making a temporary folder"))?;
        let settings = EngineSettings {
            access: Access::Create,
            data_path: None,
            store: None,
            cache_bytes: CACHE_BYTES,
            memory_limit: None,
            pool: None,
            encrypted: lake.cached_view().options.flag(ENCRYPTED),
            clock: None,
        };
        let location = Location::parse(folder.path().join("temp.sqlite").as_os_str(), None)?;
        let engine =
            Engine::open(location, settings, SqlPlanner::for_lake, crate::maintenance::flush_one, Some(folder));
        Ok(Self { engine: engine.await?, open: None })
    }

    /// The folder goes with the last handle, which after this is no thread's of the private lake.
    pub async fn close(self) {
        drop(self.open);
        self.engine.close().await;
    }

    /// No one else writes to them, so the cache is current.
    pub fn context<'a>(&'a self, state: &'a SessionState) -> Context<'a> {
        let (view, overlays) = match &self.open {
            Some(open) => (open.transaction.view.clone(), open.overlays.clone()),
            None => (self.engine.cached_view(), HashMap::new()),
        };
        Context { overlays, ..Context::new(&self.engine, view, MAIN_SCHEMA, state) }
    }
}

impl Session {
    pub(super) fn writes_temporary(&self, write: WriteStatement<'_>) -> Result<bool> {
        match self.temporary {
            None => Ok(write.creates_temporary()),
            Some(_) => write.is_temporary(&self.context(self.engine.cached_view(), &[])),
        }
    }

    async fn temporary(&mut self) -> Result<&mut Temporary> {
        #[cfg(feature = "cluster")]
        if self.state.config().get_extension::<crate::engine::host::remote::WritesBy>().is_some() {
            crate::error::bail!(
                Unsupported,
                "temporary tables are not supported on a cluster, whose executors cannot see them"
            );
        }
        let temporary = match self.temporary.take() {
            Some(temporary) => temporary,
            None => Box::new(Temporary::new(&self.engine).await?),
        };
        Ok(self.temporary.insert(temporary))
    }

    pub(super) async fn write_temporary(
        &mut self,
        write: WriteStatement<'_>,
        parameters: &[ScalarValue],
        stop: &Stop,
    ) -> Result<Output> {
        let (in_transaction, temporary) = (self.in_transaction(), self.temporary().await?);
        if in_transaction && temporary.open.is_none() {
            temporary.open =
                Some(Open { transaction: temporary.engine.begin(Origin::Sql).await?, overlays: HashMap::new() });
        }
        let mut work = match &temporary.open {
            Some(open) => open.transaction.fork(),
            None => temporary.engine.begin(Origin::Sql).await?,
        };
        let lake = self.reading(parameters).await?;
        let done = stop.before(write.run(&lake.about(true), &mut work).boxed()).await;
        drop(lake);
        let Some(open) = &mut self.temporary().await?.open else { return Ok(work.finish(done).await?.0) };
        let done = open.transaction.join(work, done).await;
        open.overlays = open.transaction.overlays()?;
        done
    }

    /// What the open transaction has done to the temporary tables, which it then no longer has.
    pub(super) fn take_temporary_work(&mut self) -> Option<Transaction> {
        Some(self.temporary.as_mut()?.open.take()?.transaction)
    }
}
