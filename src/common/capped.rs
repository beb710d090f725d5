//! A cap on an HTTP server's connections, in which silent ones lose their places.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::serve::Listener;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Sleep, sleep};

/// Clients beyond the cap wait until a place is free.
pub struct CappedListener<L> {
    listener: L,
    free: Arc<Semaphore>,
    timeout: Duration,
}

impl<L> CappedListener<L> {
    pub fn new(listener: L, most: usize, timeout: Duration) -> Self {
        Self { listener, free: Arc::new(Semaphore::new(most.clamp(1, Semaphore::MAX_PERMITS))), timeout }
    }
}

impl<L: Listener> Listener for CappedListener<L> {
    type Io = CappedConnection<L::Io>;
    type Addr = L::Addr;

    async fn accept(&mut self) -> (Self::Io, Self::Addr) {
        let slot = self.free.clone().acquire_owned().await.ok();
        let (socket, address) = self.listener.accept().await;
        (
            CappedConnection { socket, timeout: self.timeout, deadline: Box::pin(sleep(self.timeout)), _slot: slot },
            address,
        )
    }

    fn local_addr(&self) -> io::Result<Self::Addr> {
        self.listener.local_addr()
    }
}

/// A connection that fails once it has been sent nothing for a while. Reading does not count, or a trickle would keep it.
pub struct CappedConnection<S> {
    socket: S,
    timeout: Duration,
    deadline: Pin<Box<Sleep>>,
    _slot: Option<OwnedSemaphorePermit>,
}

impl<S> CappedConnection<S> {
    fn in_time<T>(&mut self, context: &mut Context<'_>, polled: Poll<io::Result<T>>) -> Poll<io::Result<T>> {
        if polled.is_ready() {
            polled
        } else {
            self.deadline.as_mut().poll(context).map(|()| Err(io::ErrorKind::TimedOut.into()))
        }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for CappedConnection<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let polled = Pin::new(&mut self.socket).poll_read(context, buffer);
        self.in_time(context, polled)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for CappedConnection<S> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let (polled, timeout) = (Pin::new(&mut self.socket).poll_write(context, bytes), self.timeout);
        if polled.is_ready() {
            self.deadline.as_mut().reset(sleep(timeout).deadline());
        }
        self.in_time(context, polled)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let polled = Pin::new(&mut self.socket).poll_flush(context);
        self.in_time(context, polled)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let polled = Pin::new(&mut self.socket).poll_shutdown(context);
        self.in_time(context, polled)
    }
}
