//! Work that has been described, for a thread to wait for or an event loop to await.

use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use rowlake::{ErrorKind, Result, binding};
use tokio_util::sync::CancellationToken;

use crate::errors::{awaited, caught, misuse, raise};
use crate::process::{Held, Process};

/// A value that becomes Python's once the GIL is held.
type Reply = Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send>;

pub trait Returned: for<'py> IntoPyObject<'py> + Send + 'static {}

impl<T: for<'py> IntoPyObject<'py> + Send + 'static> Returned for T {}

type Work = BoxFuture<'static, Result<Reply>>;

#[pyclass(frozen, module = "rowlake._native")]
pub struct Call {
    process: &'static Process,
    work: Mutex<Option<(Held<Work>, Place)>>,
    outcome: Arc<Mutex<Option<Result<Reply>>>>,
    stop: CancellationToken,
}

/// Where work runs while a thread waits for it.
#[derive(PartialEq, Eq)]
enum Place {
    Runtime,
    /// Only until the first wait ends. A signal's handler may then wait for something that the work holds.
    Caller,
    /// It is on the runtime already.
    Spawned,
}

impl Call {
    /// Work that is dropped when it is cancelled.
    pub fn new<T: Returned>(process: &'static Process, work: impl Future<Output = Result<T>> + Send + 'static) -> Self {
        Self::until(process, |stop| async {
            tokio::select! {
                biased;
                () = stop => Err(binding::error(ErrorKind::Cancelled, "the call was cancelled")),
                outcome = work => outcome,
            }
        })
    }

    /// Work that is given a future which ends when it is cancelled.
    pub fn until<T: Returned, F: Future<Output = Result<T>> + Send + 'static>(
        process: &'static Process,
        work: impl FnOnce(BoxFuture<'static, ()>) -> F,
    ) -> Self {
        let stop = CancellationToken::new();
        let work = awaited(work(stop.clone().cancelled_owned().boxed()).boxed());
        let reply = |value: T| Box::new(|py: Python<'_>| value.into_py_any(py)) as Reply;
        let work = Held::new(process, work.map(move |outcome| outcome.map(reply)).boxed());
        Self { process, work: Mutex::new(Some((work, Place::Runtime))), outcome: Arc::default(), stop }
    }

    /// For work that computes little, and so would take longer to hand over than to do.
    pub fn light(mut self, is_light: bool) -> Self {
        if let Some((_, place)) = self.work.get_mut().as_mut().filter(|_| is_light && !self.process.is_fork) {
            *place = Place::Caller;
        }
        self
    }

    fn run_for(&self, time: Duration) -> bool {
        let (deadline, _entered) = (Instant::now() + time, self.process.runtime.enter());
        let taken = self.work.lock().take();
        let Some((mut work, place)) = taken.and_then(|(mut work, place)| Some((work.take()?, place))) else {
            return true;
        };
        let spawned = |work: Work| tokio::spawn(work).map(|joined| joined?).boxed();
        if place == Place::Runtime {
            work = spawned(work);
        }
        // The runtime's timers would be late while a query keeps all of its threads busy.
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        loop {
            if let Poll::Ready(outcome) = work.poll_unpin(&mut Context::from_waker(&waker)) {
                *self.outcome.lock() = Some(outcome);
                return true;
            }
            let Some(left) = deadline.checked_duration_since(Instant::now()) else { break };
            thread::park_timeout(left);
        }
        if place == Place::Caller {
            work = spawned(work);
        }
        *self.work.lock() = Some((Held::new(self.process, work), Place::Spawned));
        false
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

#[pymethods]
impl Call {
    /// Works for up to so many milliseconds, and says whether it has ended.
    fn wait(&self, py: Python<'_>, milliseconds: u32) -> PyResult<bool> {
        self.process.check(py)?;
        Ok(py.detach(|| self.run_for(Duration::from_millis(milliseconds.into()))))
    }

    /// Starts it on the runtime. Once it has ended, `finished` gives the token.
    fn start(&self, py: Python<'_>, token: u64) -> PyResult<()> {
        self.process.check(py)?;
        let work = self.work.lock().take().and_then(|(mut work, _)| work.take());
        let work = work.ok_or_else(|| misuse(py, "the call has been started already"))?;
        let (outcome, (tokens, changed)) = (self.outcome.clone(), &self.process.finished);
        self.process.runtime.spawn(async move {
            let ended = work.await;
            *outcome.lock() = Some(ended);
            tokens.lock().push(token);
            changed.notify_one();
        });
        Ok(())
    }

    fn cancel(&self) {
        if self.process.is_current() {
            self.stop.cancel();
        }
    }

    fn result(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        let outcome = self.outcome.lock().take().ok_or_else(|| misuse(py, "the call has no result"))?;
        outcome.and_then(|reply| caught(|| reply(py))).map_err(raise)?
    }
}

/// Waits until calls that were started have ended, and returns their tokens.
#[pyfunction]
pub fn finished(py: Python<'_>) -> PyResult<Vec<u64>> {
    let (tokens, changed) = &Process::current(py)?.finished;
    Ok(py.detach(|| {
        let mut tokens = tokens.lock();
        changed.wait_while(&mut tokens, |tokens| tokens.is_empty());
        std::mem::take(&mut *tokens)
    }))
}

/// Work after its first poll, which the calling thread makes at once. So pieces of work begin in the order of their calls.
pub fn begun<T: Send + 'static>(
    py: Python<'_>,
    process: &Process,
    work: BoxFuture<'static, Result<T>>,
) -> BoxFuture<'static, Result<T>> {
    let mut work = awaited(work).boxed();
    py.detach(|| {
        let _entered = process.runtime.enter();
        match work.poll_unpin(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(outcome) => futures::future::ready(outcome).boxed(),
            Poll::Pending => work,
        }
    })
}
