//! What belongs to one process, and is of no use in a fork of it: the runtime, and the lakes that are open.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::{Condvar, Mutex};
use pyo3::prelude::*;
use tokio::runtime::{Builder, Runtime};

use crate::errors::misuse;
use crate::lake::Opened;

/// As much as a program's main thread has.
const STACK_BYTES: usize = 8 << 20;

const ADVICE: &str =
    "open each lake after the fork, in the process that uses it, or start processes with 'spawn' or 'forkserver'";

pub struct Process {
    id: u32,
    pub runtime: Runtime,
    /// Whether the thread that forked it had used Rowlake. That thread's random numbers are then its parent's too.
    pub is_fork: bool,
    /// By their addresses.
    pub lakes: Mutex<HashMap<usize, Arc<Opened>>>,
    /// Those and the ones that are being opened. A fork can read this, where it could not take a lock.
    in_use: AtomicUsize,
    /// The tokens of the calls that have ended since an event loop was last told.
    pub finished: (Mutex<Vec<u64>>, Condvar),
}

/// It is locked only with the GIL, and so never during a fork.
static NEWEST: Mutex<Option<&'static Process>> = Mutex::new(None);

impl Process {
    /// This one, if it has used Rowlake.
    pub fn started(_: Python<'_>) -> Option<&'static Self> {
        NEWEST.lock().filter(|process| process.is_current())
    }

    pub fn current(py: Python<'_>) -> PyResult<&'static Self> {
        let newest = *NEWEST.lock();
        match newest {
            Some(process) if process.is_current() => return Ok(process),
            // SQLite would take the parent's locks for its own, and the parent's threads may have left any mutex locked.
            Some(parent) if parent.in_use.load(SeqCst) > 0 => {
                return Err(misuse(
                    py,
                    &format!("this process was forked while a lake was open, and so can open none; {ADVICE}"),
                ));
            }
            _ => {}
        }
        let process = Self {
            id: std::process::id(),
            runtime: Builder::new_multi_thread()
                .thread_name("rowlake")
                .thread_stack_size(STACK_BYTES)
                .enable_all()
                .build()?,
            is_fork: newest.is_some(),
            lakes: Mutex::default(),
            in_use: AtomicUsize::new(0),
            finished: Default::default(),
        };
        Ok(NEWEST.lock().insert(Box::leak(process.into())))
    }

    pub fn is_current(&self) -> bool {
        self.id == std::process::id()
    }

    /// Whether work can still be left to the runtime.
    pub fn is_running(&self) -> bool {
        self.is_current() && !crate::exit::has_begun()
    }

    pub fn check(&self, py: Python<'_>) -> PyResult<()> {
        match self.is_current() {
            true => Ok(()),
            false => Err(misuse(py, &format!("a lake cannot be used across a fork; {ADVICE}"))),
        }
    }
}

/// Counts as an open lake while it lives.
pub struct InUse(&'static Process);

impl InUse {
    pub fn new(process: &'static Process) -> Self {
        process.in_use.fetch_add(1, SeqCst);
        Self(process)
    }
}

impl Drop for InUse {
    fn drop(&mut self) {
        self.0.in_use.fetch_sub(1, SeqCst);
    }
}

/// A value of the library's that Python holds. It is dropped on the runtime, since that may need one and may wait. In a fork it
/// is never dropped, since that would undo the parent's work.
pub struct Held<T: Send + 'static> {
    pub process: &'static Process,
    value: Option<T>,
}

impl<T: Send + 'static> Held<T> {
    pub fn new(process: &'static Process, value: T) -> Self {
        Self { process, value: Some(value) }
    }

    /// Fails in a fork.
    pub fn get(&self, py: Python<'_>) -> PyResult<&T> {
        self.process.check(py)?;
        self.value.as_ref().ok_or_else(|| misuse(py, "the handle has been used up"))
    }

    /// For the process's own threads.
    pub fn take(&mut self) -> Option<T> {
        self.value.take()
    }
}

impl<T: Send + 'static> Drop for Held<T> {
    fn drop(&mut self) {
        match self.value.take() {
            Some(value) if self.process.is_running() => drop(self.process.runtime.spawn(async move { drop(value) })),
            value => std::mem::forget(value),
        }
    }
}
