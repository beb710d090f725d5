//! The time zone in which expressions are typed, and the operations on instants that depend on it.
//!
//! An instant is always held in UTC. Where its day or its hour matters, typing writes the zone into the expression: in Oslo
//! `seen::DATE` becomes `(seen AT TIME ZONE 'Europe/Oslo')::DATE`. So a plan means the same wherever it runs. The zone
//! belongs to the task, as a statement's cancellation does, because every cast in the binder and the analysis needs it.

use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::{Expr, lit};

use super::Typer;
use super::common::MICROSECONDS;
use crate::engine::functions::{Op, Part, kernel};
use crate::format::types::LeafType::{self, *};
use crate::format::zones::Zone;

tokio::task_local!(static CURRENT: Option<Zone>);

/// `None` for UTC, in which no expression needs a zone.
pub fn current() -> Option<Zone> {
    CURRENT.try_with(|zone| *zone).ok().flatten()
}

pub fn of(options: &ConfigOptions) -> Option<Zone> {
    options.execution.time_zone.as_deref().filter(|name| *name != "UTC").and_then(Zone::named)
}

pub fn with<T>(zone: Option<Zone>, work: impl FnOnce() -> T) -> T {
    CURRENT.sync_scope(zone, work)
}

pub fn during<F: Future>(zone: Option<Zone>, work: F) -> impl Future<Output = F::Output> {
    CURRENT.scope(zone, work)
}

/// The zone as an argument.
pub fn name() -> Expr {
    lit(datafusion::common::ScalarValue::new_utf8view(current().unwrap_or(Zone::UTC).to_string()))
}

/// The last argument of a function of a moment, if that needs one.
pub(super) fn argument(ty: LeafType) -> Option<Expr> {
    current().filter(|_| ty.is_instant()).map(|_| name())
}

impl Typer<'_> {
    /// A moment as the zone's clocks show it, and its type then.
    pub(super) fn local(self, value: Expr, ty: LeafType) -> Result<(Expr, LeafType)> {
        Ok(match argument(ty) {
            Some(zone) => (
                self.folded(Op::AtTimeZone.giving(MICROSECONDS).call(vec![self.to_leaf(value, TimestampTz)?, zone]))?,
                MICROSECONDS,
            ),
            None => (value, ty),
        })
    }

    /// The instant at which they show a time.
    pub(super) fn instant(self, local: Expr) -> Result<Expr> {
        self.folded(Op::AtTimeZone.giving(TimestampTz).call(vec![self.to_leaf(local, MICROSECONDS)?, name()]))
    }

    pub(super) fn truncated(self, unit: Part, value: Expr, ty: LeafType) -> Result<Expr> {
        match argument(ty) {
            None => Ok(Op::Truncate(unit).giving(ty).call(vec![value])),
            Some(zone) if unit.nanos().is_some() => {
                Ok(kernel("truncate", ty, vec![self.to_leaf(lit(unit.name()), Varchar)?, value, zone]))
            }
            Some(_) => self.instant(Op::Truncate(unit).giving(MICROSECONDS).call(vec![self.local(value, ty)?.0])),
        }
    }
}
