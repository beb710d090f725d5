//! The list of the jobs of maintenance, and storing how they end, so that other processes can see one fail.

use std::time::Duration;

use futures::future::BoxFuture;

use super::{Schedule, views};

use crate::catalog::{Batch, JobRecord};
use crate::engine::Engine;
use crate::error::{Error, Result, bail};
use crate::format::snapshot::Instant;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Job {
    Flush,
    /// Time to live, expiry, compaction and cleanup.
    Tidy,
    Export,
    /// Of materialized views.
    Refresh,
}

impl Job {
    pub const ALL: [Self; 4] = [Self::Flush, Self::Tidy, Self::Export, Self::Refresh];

    pub fn name(self) -> &'static str {
        match self {
            Self::Flush => "flush",
            Self::Tidy => "tidy",
            Self::Export => "export",
            Self::Refresh => "refresh",
        }
    }

    /// What does a job that needs no loop of its own in the scheduler. A feature adds its job here.
    pub(super) fn routine(self) -> Option<Box<dyn Routine>> {
        match self {
            Self::Flush | Self::Tidy | Self::Export => None,
            Self::Refresh => Some(Box::new(views::Refresher::default())),
        }
    }

    pub(super) async fn record(self, engine: &Engine, failure: Option<&Error>) -> Result<()> {
        record(engine, self.name(), failure).await
    }
}

/// A job that the leading scheduler runs about once a second, beside the others, and that a round of maintenance runs first.
pub(super) trait Routine: Send {
    fn run<'a>(&'a mut self, engine: &'a Engine, schedule: &'a Schedule, timing: Timing) -> BoxFuture<'a, Result<()>>;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Timing {
    /// Only what is due.
    Due,
    /// Also what could wait.
    Now,
}

/// A job's failures in a row. Each doubles the pause before its next try, up to 64 times the first.
#[derive(Default)]
pub(super) struct Backoff(Option<(Error, Instant, u32)>);

impl Backoff {
    pub fn is_over(&self, now: Instant, first_pause: Duration) -> bool {
        self.0
            .as_ref()
            .is_none_or(|(_, failed, count)| now.since(*failed) >= first_pause.saturating_mul(1 << (*count).min(6)))
    }

    pub fn note<T>(&mut self, outcome: Result<T>, now: Instant) {
        let count = self.0.as_ref().map_or(0, |(.., count)| count + 1);
        self.0 = outcome
            .inspect_err(|error| tracing::warn!(%error, "scheduled maintenance failed"))
            .err()
            .map(|error| (error, now, count));
    }

    pub fn error(&self) -> Option<Error> {
        self.0.as_ref().map(|(error, ..)| error.clone())
    }
}

/// Writes only if the job has ended in another way than last time.
pub(super) async fn record(engine: &Engine, name: &str, failure: Option<&Error>) -> Result<()> {
    let (mut connection, error) =
        (engine.state().catalog.connection().await?, failure.map(|error| error.to_string().replace('\0', r"\0")));
    let last = connection.jobs().await?.into_iter().find(|job| job.name == name);
    if last.as_ref().and_then(|last| last.error.as_ref()) == error.as_ref() {
        return Ok(());
    }
    let since =
        last.filter(|last| last.error.is_some() && error.is_some()).map_or(engine.state().now(), |last| last.since);
    let mut batch = Batch::default();
    batch.put_job(&JobRecord { name: name.to_owned(), since, error });
    connection.apply(batch).await
}

/// An error may quote a row. A job that still fails is recorded again.
pub(super) async fn forget_errors(engine: &Engine) -> Result<()> {
    let (mut connection, mut batch) = (engine.state().catalog.connection().await?, Batch::default());
    connection.jobs().await?.iter().filter(|job| job.error.is_some()).for_each(|job| batch.remove_job(&job.name));
    connection.apply(batch).await
}

/// Fails if the catalog or the store does not answer, the newest file is missing, a job is failing in any process, or a
/// materialized view is not being refreshed.
pub fn check_health(engine: &Engine) -> BoxFuture<'_, Result<()>> {
    Box::pin(async move {
        let at = engine.view().await?;
        engine.check_storage().await?;
        views::check_health(engine, &at).await?;
        engine.state().metrics().maintenance_error.map_or(Ok(()), Err)?;
        for JobRecord { name, since, error } in engine.state().catalog.connection().await?.jobs().await? {
            if let Some(error) = error.filter(|_| !views::is_failure(&name)) {
                bail!(
                    Unavailable,
                    "the job {name} has been failing since {since}: {error}; a scheduler or `rowlake maintain` tries it again"
                );
            }
        }
        Ok(())
    })
}
