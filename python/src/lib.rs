//! `rowlake._native`, the extension module under the Python package.
//!
//! A method here only describes work, as a [`call::Call`]. The package then waits for that or awaits it, so blocking code and
//! asyncio share every method. No thread of the runtime calls into Python, and a thread that waits does not hold the GIL.

#![warn(clippy::expect_used, clippy::panic, clippy::unreachable, clippy::unwrap_used)]

mod call;
mod capsules;
mod classes;
mod errors;
mod exit;
mod foreign;
mod incoming;
mod input;
mod lake;
mod output;
mod process;
mod results;
mod session;
mod table;
mod upkeep;
mod write;

#[pyo3::pymodule(gil_used = true)]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use super::{
        call::{Call, finished},
        capsules::export_batches,
        input::Rows,
        lake::{Lake, Progress, close_all, open},
        results::{Query, Reader},
        session::{Request, Session, is_write},
        table::Table,
        upkeep::{Keeper, Upkeep},
        write::Write,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// Runs the `rowlake` command, and returns its exit status.
    #[pyfunction]
    fn command(py: Python<'_>, arguments: Vec<std::ffi::OsString>) -> u8 {
        py.detach(|| {
            // As a Rust program's runtime does.
            let status = crate::errors::caught(|| rowlake::command::main(arguments)).unwrap_or(101);
            drop(std::io::Write::flush(&mut std::io::stdout()));
            status
        })
    }
}
