//! Cancelling a statement at any point but its commit.

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};

use crate::error::{Result, error};

/// Ends when a statement is to be given up. By default it never does.
#[derive(Clone, Default)]
pub struct Stop(Option<Shared<BoxFuture<'static, ()>>>);

impl Stop {
    pub fn at(moment: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(Some(moment.boxed().shared()))
    }

    /// Does work that is safe to abandon.
    pub async fn before<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            Some(()) = futures::future::OptionFuture::from(self.0.clone()) => Err(error!(Cancelled, "the statement was cancelled")),
            outcome = work => outcome,
        }
    }
}
