//! Keeping daemon threads out of the module while the interpreter exits.
//!
//! Before 3.14, Python ends such a thread by unwinding it when it next asks for the GIL. If it is running Python code that Rust has
//! called, that aborts the process. So each such call is counted, and the exit waits for those that have begun.

use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use pyo3::exceptions::PySystemExit;
use pyo3::prelude::*;

/// The code may be a user's, and wait for something that never comes.
const PATIENCE: Duration = Duration::from_secs(1);

static CALLING: AtomicUsize = AtomicUsize::new(0);
static EXITING: OnceLock<ThreadId> = OnceLock::new();

/// Lets its thread call Python code while it lives.
pub struct CallingPython(());

impl CallingPython {
    /// Once another thread is exiting, this one gets `SystemExit`, which ends it without a word.
    pub fn begin(_: Python<'_>) -> PyResult<Self> {
        if EXITING.get().is_some_and(|exiting| *exiting != thread::current().id()) {
            return Err(PySystemExit::new_err(()));
        }
        CALLING.fetch_add(1, SeqCst);
        Ok(Self(()))
    }
}

impl Drop for CallingPython {
    fn drop(&mut self) {
        CALLING.fetch_sub(1, SeqCst);
    }
}

pub fn has_begun() -> bool {
    EXITING.get().is_some()
}

pub fn begin(py: Python<'_>) {
    EXITING.get_or_init(|| thread::current().id());
    let start = Instant::now();
    while CALLING.load(SeqCst) > 0 && start.elapsed() < PATIENCE {
        py.detach(|| thread::sleep(Duration::from_millis(1)));
    }
}
