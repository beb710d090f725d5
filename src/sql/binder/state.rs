//! DataFusion's settings, functions and rules for a session.

use std::sync::{Arc, OnceLock};

use datafusion::execution::{SessionState, SessionStateBuilder};

use super::casts::LakeCasts;
use super::guards::GuardedCases;
use super::unnest::with_true_keys;
use crate::engine::{
    Memory, PhysicalPlanner, Workers, keep_fields_in_place, with_null_rules, with_order_rules, with_sound_filters,
};
use crate::error::{Result, bail};

/// The state that every session of a lake starts from. Building one takes longer than most statements
/// do, so the lakes with neither a memory limit nor a pool share theirs.
pub fn first_state(memory: &Memory, workers: Option<&Arc<Workers>>) -> Arc<SessionState> {
    static PLAIN: OnceLock<Arc<SessionState>> = OnceLock::new();
    if memory.is_limited() || workers.is_some() {
        build(memory, workers)
    } else {
        PLAIN.get_or_init(|| build(memory, None)).clone()
    }
}

fn build(memory: &Memory, workers: Option<&Arc<Workers>>) -> Arc<SessionState> {
    let mut config = Memory::config();
    config.options_mut().execution.time_zone = Some("UTC".to_owned());
    keep_fields_in_place(&mut config);
    let mut builder = with_order_rules(with_null_rules(with_true_keys(SessionStateBuilder::new())))
        .with_config(config)
        .with_default_features()
        .with_runtime_env(memory.for_queries());
    builder.expr_planners().get_or_insert_default().insert(0, Arc::new(LakeCasts));
    builder.scalar_functions().get_or_insert_default().push(Arc::new(super::only_value::OnlyValue::default().into()));
    // Ours must see the literals before DataFusion coerces them.
    builder.analyzer().get_or_insert_default().rules.insert(0, Arc::new(LakeCasts));
    builder.analyzer().get_or_insert_default().rules.push(Arc::new(GuardedCases));
    *builder.query_planner() = Some(Arc::new(PhysicalPlanner(workers.cloned())));
    Arc::new(with_sound_filters(builder).build())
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
