//! Room for the recursion of DataFusion, Arrow and Parquet, which a task's 2 MiB of stack can lack.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures::Stream;
use tokio::runtime::Handle;

/// Enough for whatever is within the limits, without optimisation too. Only the pages that are used take memory.
pub const LARGE: usize = 512 << 20;

/// What Arrow and Parquet need, beyond the usual, for containers that lie so deep.
pub fn for_nesting(depth: usize) -> usize {
    if depth > 8 { depth * (256 << 10) } else { 0 }
}

/// Runs work with at least so much stack: on the thread's own if that has enough left.
pub fn with<T>(needed: usize, work: impl FnOnce() -> T) -> T {
    // The surplus spares the calls within this one a stack of their own.
    stacker::maybe_grow(needed, needed + needed / 8 + (2 << 20), work)
}

/// A future or a stream that is polled, and dropped, with so much stack.
pub struct WithStack<T> {
    inner: Option<T>,
    needed: usize,
    /// Where the tasks that it spawns run, if not where it does.
    runtime: Option<Handle>,
}

impl<T> WithStack<T> {
    pub fn new(needed: usize, inner: T) -> Self {
        Self { inner: Some(inner), needed, runtime: None }
    }

    pub fn spawning_on(mut self, runtime: Handle) -> Self {
        self.runtime = Some(runtime);
        self
    }

    fn poll<R>(&mut self, poll: impl FnOnce(&mut T) -> Poll<R>) -> Poll<R> {
        let _entered = self.runtime.as_ref().map(Handle::enter);
        with(self.needed, || self.inner.as_mut().map_or(Poll::Pending, poll))
    }
}

impl<T> Drop for WithStack<T> {
    fn drop(&mut self) {
        with(self.needed, || self.inner = None);
    }
}

impl<T: Future + Unpin> Future for WithStack<T> {
    type Output = T::Output;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T::Output> {
        self.get_mut().poll(|inner| Pin::new(inner).poll(context))
    }
}

impl<T: Stream + Unpin> Stream for WithStack<T> {
    type Item = T::Item;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<T::Item>> {
        self.get_mut().poll(|inner| Pin::new(inner).poll_next(context))
    }
}
