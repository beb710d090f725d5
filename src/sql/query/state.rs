//! DataFusion's settings, functions and rules for a session.

use std::sync::{Arc, LazyLock};

use datafusion::execution::cache::cache_manager::CacheManagerConfig;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::prelude::SessionConfig;

use super::casts::LakeCasts;
use crate::error::{Result, bail};

/// The state that every session starts from. Building one takes longer than most statements do.
pub fn default_state() -> Arc<SessionState> {
    static DEFAULT: LazyLock<Arc<SessionState>> = LazyLock::new(|| {
        let mut config = SessionConfig::new();
        config.options_mut().execution.time_zone = Some("UTC".to_owned());
        // A remembered listing would hide a folder's new files from `read_parquet`.
        let runtime =
            RuntimeEnvBuilder::new().with_cache_manager(CacheManagerConfig::default().with_list_files_cache_limit(0));
        let mut builder = SessionStateBuilder::new().with_config(config).with_default_features();
        *builder.runtime_env() = runtime.build_arc().ok();
        builder.expr_planners().get_or_insert_default().insert(0, Arc::new(LakeCasts));
        builder
            .scalar_functions()
            .get_or_insert_default()
            .push(Arc::new(super::only_value::OnlyValue::default().into()));
        // Ours must see the literals before DataFusion coerces them.
        builder.analyzer().get_or_insert_default().rules.insert(0, Arc::new(LakeCasts));
        Arc::new(builder.build())
    });
    DEFAULT.clone()
}

/// Runs `SET`, for the settings that tune how DataFusion runs a query.
pub fn configure(state: &mut SessionState, name: &str, value: &str) -> Result<()> {
    let name = name.to_ascii_lowercase();
    let tunes =
        ["execution.", "optimizer.", "explain."].iter().any(|group| name.starts_with(&format!("datafusion.{group}")));
    if !tunes || name == "datafusion.execution.time_zone" {
        bail!(Unsupported, "setting {name} is not supported; a lake's options are set with set_option");
    }
    Ok(state.config_mut().options_mut().set(&name, value)?)
}
