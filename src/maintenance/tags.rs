//! Names for snapshots, which keep them from expiring.

use std::collections::BTreeMap;

use futures::future::BoxFuture;

use crate::catalog::Batch;
use crate::engine::Engine;
use crate::error::{Error, Result, bail, error};
use crate::format::ids::SnapshotId;
use crate::format::names;

pub fn list(engine: &Engine) -> BoxFuture<'_, Result<BTreeMap<String, SnapshotId>>> {
    Box::pin(async move { engine.state().catalog.connection().await?.snapshot_tags().await })
}

pub async fn find(engine: &Engine, name: &str) -> Result<SnapshotId> {
    list(engine).await?.remove(name).ok_or_else(|| missing(name))
}

fn missing(name: &str) -> Error {
    error!(NotFound, "there is no tag {name:?}")
}

pub fn create<'a>(engine: &'a Engine, name: &'a str, snapshot: SnapshotId) -> BoxFuture<'a, Result<()>> {
    Box::pin(async move {
        engine.committer()?;
        names::check_key("tag", name)?;
        let (mut connection, mut batch) = (engine.state().catalog.connection().await?, Batch::default());
        // Expiry holds the same lock.
        connection.begin_write().await?;
        let (taken, exists) =
            (connection.snapshot_tags().await?.remove(name), connection.snapshot(snapshot).await?.is_some());
        if taken.is_none() && exists {
            batch.add_snapshot_tag(name, snapshot);
        }
        connection.apply(batch).await?;
        match taken {
            Some(taken) => bail!(AlreadyExists, "tag {name:?} already names snapshot {taken}"),
            None if !exists => bail!(NotFound, "snapshot {snapshot} does not exist, or has expired"),
            None => Ok(()),
        }
    })
}

pub fn drop<'a>(engine: &'a Engine, name: &'a str) -> BoxFuture<'a, Result<()>> {
    Box::pin(async move {
        engine.committer()?;
        find(engine, name).await?;
        let mut batch = Batch::default();
        batch.remove_snapshot_tag(name);
        engine.state().catalog.connection().await?.apply(batch).await
    })
}
