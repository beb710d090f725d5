//! Making a column of whole numbers DOUBLE, which is exact only while none of them is large.

use std::sync::Arc;

use datafusion::logical_expr::{Expr, ident, lit};
use futures::TryStreamExt;

use super::Transaction;
use crate::engine::read::scan::{Output, Scan};
use crate::error::Result;
use crate::format::column::{Column, flatten};
use crate::format::ids::ColumnId;
use crate::format::records::EXACT_BELOW;
use crate::format::stats::{ColumnStats, StatsByColumn};
use crate::format::table::Table;
use crate::format::value::Value;

const LIMIT: f64 = EXACT_BELOW as f64;

/// Passes the rows that have a large number. A field within a column has no such filter.
fn large_rows(table: &Table, id: ColumnId) -> Option<Expr> {
    let name = &table.layout.column(id)?.name;
    Some(ident(name).gt_eq(lit(LIMIT)).or(ident(name).lt_eq(lit(-LIMIT))))
}

impl Transaction {
    /// Whether a column or field that is DOUBLE in `wider` has a number in `table` that this may round.
    pub(in crate::engine) async fn has_large_number(
        &mut self,
        table: &Arc<Table>,
        wider: &Table,
        id: ColumnId,
    ) -> Result<bool> {
        let has_it = |column: &Column| flatten(std::slice::from_ref(column)).iter().any(|(part, _)| part.id == id);
        let Some(position) = wider.columns().iter().position(has_it) else { return Ok(false) };
        let (overlay, filters) = (self.overlay_to_change(table).await?, Vec::from_iter(large_rows(wider, id)));
        for data in [overlay.committed, overlay.own].into_iter().flatten() {
            let scan = Scan::new(&self.engine, &wider.relaxed(), data, self.view.snapshot.id);
            let mut rows = scan.read(&[Output::Column(position)], &filters).await?;
            while let Some(batch) = rows.try_next().await? {
                let mut stats = StatsByColumn::new();
                ColumnStats::gather(&mut stats, &wider.columns()[position], batch.column(0))?;
                if let Some((Value::Float(min), Value::Float(max))) = stats.remove(&id).and_then(|stats| stats.bounds)
                    && max.max(-min) >= LIMIT
                {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// Makes the commit conflict with any other that adds a large number to what has become DOUBLE.
    pub(in crate::engine) fn guard_exact(&mut self, old: &Table, new: &Arc<Table>) {
        for id in if old.layout == new.layout { Vec::new() } else { new.layout.made_inexact(&old.layout) } {
            let pending = self.pending(new);
            pending.reads.push_back(large_rows(new, id).unwrap_or(lit(true)));
            pending.decisive = pending.reads.len();
        }
    }
}
