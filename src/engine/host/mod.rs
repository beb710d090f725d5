//! The lake inside someone else's DataFusion: a host's context, or a cluster's task.
//!
//! A host's context plans a statement by DataFusion's rules. One that names a lake's table is then taken from it
//! ([`statement`]), given back the meaning that its text has in a session or refused ([`recover`]), and run with the
//! session's rules behind a table that the host's rules cannot look into ([`enclosed`]).

pub mod catalog;
pub mod enclosed;
mod ordered;
mod prepared;
mod recover;
#[cfg(feature = "cluster")]
pub mod remote;
pub mod statement;

use std::sync::Arc;

use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SessionState, SessionStateBuilder};

use super::Engine;
use super::optimizer::rules;
use crate::error::{Error, error};

impl Engine {
    /// The state of a session that has a host's tables, functions, stores and rules. The lake's limits still hold.
    pub fn state_from(&self, host: SessionState) -> SessionState {
        let (runtime, lacks_functions) = (host.runtime_env().clone(), host.aggregate_functions().is_empty());
        let mut builder = SessionStateBuilder::new_from_existing(host);
        if lacks_functions {
            builder = builder.with_default_features();
        }
        if !self.memory().is_default()
            || matches!(runtime.memory_pool.memory_limit(), datafusion::execution::memory_pool::MemoryLimit::Infinite)
        {
            let stores = runtime.object_store_registry.clone();
            let config = builder.config().take().unwrap_or_default();
            builder = builder.with_config(self.memory().config(config));
            builder = builder.with_runtime_env(Arc::new(RuntimeEnv {
                object_store_registry: stores,
                ..RuntimeEnv::clone(&self.memory().for_queries())
            }));
        }
        rules::install(builder, self.shared.workers.as_ref()).build()
    }
}

pub fn refusal(what: impl std::fmt::Display) -> Error {
    error!(Unsupported, "{what} is not supported for a lake's tables in a SessionContext; use Lake::session_with")
}
