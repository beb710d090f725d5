//! Cancelling a statement at any point but its commit.

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};

use crate::error::{Error, Result, error};

tokio::task_local!(static CURRENT: Stop);

fn cancelled() -> Error {
    error!(Cancelled, "the statement was cancelled")
}

/// For work that never waits, such as planning, within [`Stop::before`].
pub fn check() -> Result<()> {
    let has_come =
        |stop: &Stop| stop.0.clone().is_some_and(|moment| tokio::task::unconstrained(moment).now_or_never().is_some());
    if CURRENT.try_with(has_come).unwrap_or(false) { Err(cancelled()) } else { Ok(()) }
}

/// Ends when a statement is to be given up. By default it never does.
#[derive(Clone, Default)]
pub struct Stop(Option<Shared<BoxFuture<'static, ()>>>);

impl Stop {
    pub fn at(moment: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(Some(moment.boxed().shared()))
    }

    /// That of the statement which is running, if any.
    pub fn current() -> Self {
        CURRENT.try_with(Self::clone).unwrap_or_default()
    }

    /// Does work that is safe to abandon.
    pub async fn before<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            Some(()) = futures::future::OptionFuture::from(self.0.clone()) => Err(cancelled()),
            outcome = CURRENT.scope(self.clone(), work) => outcome,
        }
    }
}
