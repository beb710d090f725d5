//! Whether a view's tables hold just what its last refresh left in them. Another engine takes them for ordinary tables.
//!
//! Expiry may have removed every record of such a write, so this goes by the rows: there must be as many as the last refresh
//! counted. Only if some have come with another commit are they all read, and compared with its hash.

use std::collections::HashMap;
use std::sync::Arc;

use futures::TryStreamExt;
use parking_lot::Mutex;

use super::ViewReader;
use super::patch::{all_rows, tally};
use crate::engine::Scan;
use crate::engine::read::feed::NetChange;
use crate::error::Result;
use crate::format::ids::{SnapshotId, TableId};
use crate::format::materialized::{REFRESH_TAG, Refresh, Tally};
use crate::format::snapshot::Snapshot;
use crate::format::table::Table;

/// What was last found for each view. It holds until one of the view's tables changes.
#[derive(Default)]
pub struct Findings(Mutex<HashMap<TableId, Finding>>);

#[derive(Clone, Copy)]
struct Finding {
    refresh: Refresh,
    epoch: u64,
    at: SnapshotId,
    is_intact: bool,
}

impl ViewReader {
    pub(super) async fn is_intact(&self, view: &Arc<Table>, refresh: &Refresh) -> Result<bool> {
        let (at, epoch, definitions) = (self.at.snapshot.id, self.at.epoch, &self.at.definitions);
        // This transaction has refreshed it.
        if view.id.0 < 0 || refresh.snapshot == Some(at) {
            return Ok(true);
        }
        let tables = Vec::from_iter(definitions.states_of(view.uuid).chain([view]));
        let findings = &self.engine.shared.view_findings.0;
        let known = findings.lock().get(&view.id).copied();
        if let Some(known) = known.filter(|known| known.refresh == *refresh && known.epoch == epoch && known.at <= at)
            && tables.iter().all(|table| self.engine.state().is_unchanged(table.id, known.at))
        {
            return Ok(known.is_intact);
        }
        let tag = view.tags.get(REFRESH_TAG).map_or("", String::as_str);
        let committed = self.engine.state().catalog.connection().await?.refreshed_in(view.id, tag, at).await?;
        // The catalog forgets only an incremental view's refreshes, so it is this transaction's if it has no base.
        let Some(committed) = committed else { return Ok(refresh.snapshot.is_none()) };
        let is_intact = self.has_rows_of(&tables, refresh, committed).await?;
        let mut findings = findings.lock();
        findings.retain(|id, known| known.at > at || definitions.table_by_id(*id).is_some());
        findings.insert(view.id, Finding { refresh: *refresh, epoch, at, is_intact });
        Ok(is_intact)
    }

    async fn has_rows_of(&self, tables: &[&Arc<Table>], refresh: &Refresh, committed: SnapshotId) -> Result<bool> {
        let (at, mut since, mut spans) = (self.at.snapshot.id, self.at.snapshot.id, Vec::new());
        // While the refresh ran, and after it.
        let bounds = [(refresh.snapshot, SnapshotId(committed.0.saturating_sub(1))), (Some(committed), at)];
        for (first, last) in bounds {
            let Some(first) = first.filter(|first| *first < last) else { continue };
            let kept = self.engine.state().catalog.connection().await?.snapshot(first).await?;
            since = kept.map_or(since, |kept| kept.id.min(since));
            spans.push((kept.unwrap_or(Snapshot { id: first, ..self.at.snapshot }), last));
        }
        let (mut scans, mut rows, mut has_new) = (Vec::new(), 0, false);
        for table in tables {
            let data = self.engine.state().table(table.id, since).await?;
            for (first, last) in &spans {
                let change = NetChange::of(&Scan::new(&self.engine, table, data.clone(), *last), *first).await?;
                has_new |= !change.added.rows.is_empty();
            }
            let (scan, files) = (Scan::new(&self.engine, table, data.clone(), at), Vec::from_iter(data.files_at(at)));
            let in_files = scan.count(&files, true).await?;
            rows += in_files.get_value().map_or(0, |count| *count as u64) + data.inlined_count(at);
            scans.push(scan);
        }
        if rows != refresh.tally.rows || !has_new {
            return Ok(rows == refresh.tally.rows);
        }
        // Rows that a rewrite has only moved look new too, once history has a gap.
        let mut found = Tally::default();
        for scan in scans {
            let (table, mut rows) = (scan.table.clone(), all_rows(vec![scan], &[]).await?);
            while let Some(batch) = rows.try_next().await? {
                found = found.with(tally(&table, &[batch]).await?);
            }
        }
        Ok(found == refresh.tally)
    }
}
