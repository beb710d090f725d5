//! DataFusion's settings, functions and rules for a session.

use std::sync::{Arc, OnceLock};

use datafusion::execution::{SessionState, SessionStateBuilder};

use crate::engine::optimizer::rules::{self, SETTINGS};
use crate::engine::{Memory, Workers};
use crate::error::{Result, bail};

/// The state that every session of a lake starts from. Building one takes longer than most statements
/// do, so the lakes with default memory and no pool share theirs.
pub fn first_state(memory: &Memory, workers: Option<&Arc<Workers>>) -> Arc<SessionState> {
    static PLAIN: OnceLock<Arc<SessionState>> = OnceLock::new();
    let build = || {
        let builder = SessionStateBuilder::new()
            .with_config(memory.config(Default::default()))
            .with_default_features()
            .with_runtime_env(memory.for_queries());
        Arc::new(rules::install(builder, workers).build())
    };
    if !memory.is_default() || workers.is_some() { build() } else { PLAIN.get_or_init(build).clone() }
}

/// Runs `SET`, for the settings that tune how DataFusion runs a query.
pub fn configure(state: &mut SessionState, name: &str, value: &str) -> Result<()> {
    let name = name.to_ascii_lowercase();
    let tunes =
        ["execution.", "optimizer.", "explain."].iter().any(|group| name.starts_with(&format!("datafusion.{group}")));
    if !tunes || SETTINGS.iter().any(|(fixed, _)| *fixed == name) {
        bail!(Unsupported, "setting {name} is not supported");
    }
    let options = state.config_mut().options_mut();
    let zone = options.execution.time_zone.clone();
    options.set(&name, value)?;
    // One setting can switch on several others.
    rules::fix_settings(options);
    options.execution.time_zone = zone;
    Ok(())
}
