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
pub struct Seats<L> {
    listener: L,
    free: Arc<Semaphore>,
    patience: Duration,
}

impl<L> Seats<L> {
    pub fn new(listener: L, most: usize, patience: Duration) -> Self {
        Self { listener, free: Arc::new(Semaphore::new(most.clamp(1, Semaphore::MAX_PERMITS))), patience }
    }
}

impl<L: Listener> Listener for Seats<L> {
    type Io = Seated<L::Io>;
    type Addr = L::Addr;

    async fn accept(&mut self) -> (Self::Io, Self::Addr) {
        let seat = self.free.clone().acquire_owned().await.ok();
        let (socket, address) = self.listener.accept().await;
        (Seated { socket, patience: self.patience, deadline: Box::pin(sleep(self.patience)), _seat: seat }, address)
    }

    fn local_addr(&self) -> io::Result<Self::Addr> {
        self.listener.local_addr()
    }
}

/// A connection that fails once it has been sent nothing for a while. Reading does not count, or a trickle would keep it.
pub struct Seated<S> {
    socket: S,
    patience: Duration,
    deadline: Pin<Box<Sleep>>,
    _seat: Option<OwnedSemaphorePermit>,
}

impl<S> Seated<S> {
    fn in_time<T>(&mut self, context: &mut Context<'_>, polled: Poll<io::Result<T>>) -> Poll<io::Result<T>> {
        if polled.is_ready() {
            polled
        } else {
            self.deadline.as_mut().poll(context).map(|()| Err(io::ErrorKind::TimedOut.into()))
        }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Seated<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let polled = Pin::new(&mut self.socket).poll_read(context, buffer);
        self.in_time(context, polled)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Seated<S> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let (polled, patience) = (Pin::new(&mut self.socket).poll_write(context, bytes), self.patience);
        if polled.is_ready() {
            self.deadline.as_mut().reset(sleep(patience).deadline());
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
