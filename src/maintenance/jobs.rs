//! Storing how the jobs of maintenance end, so that other processes can see one fail.

use futures::future::BoxFuture;

use crate::catalog::{Batch, JobRecord};
use crate::engine::Engine;
use crate::error::{Error, Result, bail};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Job {
    Flush,
    /// Time to live, expiry, compaction and cleanup.
    Tidy,
    Export,
}

impl Job {
    pub const ALL: [Self; 3] = [Self::Flush, Self::Tidy, Self::Export];

    pub fn name(self) -> &'static str {
        match self {
            Self::Flush => "flush",
            Self::Tidy => "tidy",
            Self::Export => "export",
        }
    }

    /// Writes only if the job has ended in another way than last time.
    pub(super) async fn record(self, engine: &Engine, failure: Option<&Error>) -> Result<()> {
        let (mut connection, error) =
            (engine.state().catalog.connection().await?, failure.map(|error| error.to_string().replace('\0', r"\0")));
        let last = connection.jobs().await?.into_iter().find(|job| job.name == self.name());
        if last.as_ref().and_then(|last| last.error.as_ref()) == error.as_ref() {
            return Ok(());
        }
        let since =
            last.filter(|last| last.error.is_some() && error.is_some()).map_or(engine.state().now(), |last| last.since);
        let mut batch = Batch::default();
        batch.put_job(&JobRecord { name: self.name().to_owned(), since, error });
        connection.apply(batch).await
    }
}

/// An error may quote a row. A job that still fails is recorded again.
pub(super) async fn forget_errors(engine: &Engine) -> Result<()> {
    let (mut connection, mut batch) = (engine.state().catalog.connection().await?, Batch::default());
    connection.jobs().await?.iter().filter(|job| job.error.is_some()).for_each(|job| batch.remove_job(&job.name));
    connection.apply(batch).await
}

/// Fails if the catalog or the store does not answer, the newest file is missing, or a job is failing in any process.
pub fn check_health(engine: &Engine) -> BoxFuture<'_, Result<()>> {
    Box::pin(async move {
        engine.view().await?;
        engine.check_storage().await?;
        engine.state().metrics().maintenance_error.map_or(Ok(()), Err)?;
        for JobRecord { name, since, error } in engine.state().catalog.connection().await?.jobs().await? {
            if let Some(error) = error {
                bail!(
                    Unavailable,
                    "the job {name} has been failing since {since}: {error}; a scheduler or `rowlake maintain` tries it again"
                );
            }
        }
        Ok(())
    })
}
