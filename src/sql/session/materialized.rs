//! The commits around a CREATE or a REFRESH of a materialized view outside `BEGIN`.
//!
//! A view's stored rows are computed from the stored rows of the views that it reads, so those are refreshed too.

use std::sync::Arc;

use datafusion::sql::sqlparser::ast::ObjectName;

use super::{Output, Session};
use crate::error::Result;
use crate::format::table::Table;
use crate::maintenance::views;
use crate::sql::Stop;
use crate::sql::parser::grammar::{Definition, Existing, Materialized};
use crate::sql::statements::write::WriteStatement;
use crate::state::LakeSnapshot;

impl Session {
    pub(super) async fn define(&mut self, definition: &Definition, stop: &Stop) -> Result<Output> {
        let write = WriteStatement::Define(definition);
        let commits = self.transaction.is_none() && !self.is_read_only && self.engine.committer().is_ok();
        match definition {
            Definition::Materialized(Materialized::Refresh { name, .. }) if commits => {
                let (at, view) = self.materialized_view(name).await?;
                stop.before(views::refresh_beneath(&self.engine, &at, &view)).await?;
                drop(at);
                let outcome = self.write(write, &[], stop).await;
                views::record(&self.engine, view.id, &outcome.as_ref().map(drop).map_err(Clone::clone)).await;
                outcome
            }
            Definition::Materialized(Materialized::Create { name, existing, .. }) if commits => {
                let is_kept = *existing == Existing::Keep && self.materialized_view(name).await.is_ok();
                let output = self.write(write, &[], stop).await?;
                // The view exists by now, and reads right whatever becomes of this.
                if !is_kept && let Ok((at, view)) = self.materialized_view(name).await {
                    stop.before(views::catch_up(&self.engine, &at, &view)).await.ok();
                }
                Ok(output)
            }
            _ => self.write(write, &[], stop).await,
        }
    }

    async fn materialized_view(&self, name: &ObjectName) -> Result<(Arc<LakeSnapshot>, Arc<Table>)> {
        let at = self.engine.view().await?;
        let view = at.definitions.materialized_view(&self.context(at.clone(), &[]).table_name(name)?)?.clone();
        Ok((at, view))
    }
}
