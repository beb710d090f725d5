//! Checking a transaction's rows against a table's primary key.

use std::sync::Arc;

use datafusion::logical_expr::lit;

use super::Transaction;
use crate::commit::NewRows;
use crate::engine::read::keys::{MANY_KEYS, Probe, are_surely_unique, first_duplicate};
use crate::engine::read::scan::{Scan, ScanRows};
use crate::error::Result;
use crate::format::ids::FileId;
use crate::format::table::Table;

impl Transaction {
    /// The table's committed rows and this transaction's own, as it sees them.
    pub(in crate::engine) async fn scans(&mut self, table: &Arc<Table>) -> Result<Vec<Scan>> {
        let overlay = self.overlay_to_change(table).await?;
        let parts = [overlay.committed, overlay.own].into_iter().flatten();
        Ok(parts.map(|data| Scan::new(&self.engine, table, data, self.view.snapshot.id)).collect())
    }

    /// Makes the commit conflict with any other that adds the key of one of this transaction's rows.
    pub(in crate::engine) fn claim_keys(&mut self, table: &Arc<Table>) {
        self.pending(table).claims_keys = true;
    }

    /// Fails if one of the rows in the so many `last` parts that were added shares its key with any other row.
    pub(in crate::engine) async fn check_keys(&mut self, table: &Arc<Table>, last: usize) -> Result<()> {
        let Some(key) = (last > 0).then(|| table.key()).transpose()?.flatten() else { return Ok(()) };
        let (scans, mut probe, mut files) = (self.scans(table).await?, Probe::new(&key), Vec::new());
        for added in self.pending(table).added.iter().rev().take(last) {
            match &added.rows {
                NewRows::Inlined { values, .. } => {
                    key.check_nulls(&key.of_rows(values))?;
                    probe.add(key.of_rows(values));
                }
                NewRows::File(file, _) => {
                    if let Some((id, _)) =
                        key.shape.iter().find(|(id, _)| file.stats.get(id).is_some_and(|stats| stats.null_count > 0))
                    {
                        table.layout.column(*id).map_or(Ok(()), |column| Err(table.null_in(column)))?;
                    }
                    files.push((FileId(added.first_id), None));
                }
            }
        }
        let mut shown = probe.first_duplicate(&scans, 1).await?;
        if let (None, Some(own), false) = (&shown, scans.last(), files.is_empty()) {
            let new = own.of(ScanRows::in_files(files));
            if new.data.files_at(new.snapshot).map(|file| file.record_count).sum::<u64>() < MANY_KEYS
                || !are_surely_unique(&key, new.clone(), &scans).await?
            {
                shown = first_duplicate(&key, new, &scans, 1).await?;
            }
        }
        self.claim_keys(table);
        shown.map_or(Ok(()), |shown| Err(key.duplicate(&shown)))
    }

    /// Fails unless the rows suit a key that the table has just been given. Any row that another commit
    /// adds meanwhile makes this transaction's commit conflict.
    pub async fn check_new_key(&mut self, table: &Arc<Table>) -> Result<()> {
        let Some(key) = table.key()? else { return Ok(()) };
        let scans = self.scans(table).await?;
        for scan in &scans {
            first_duplicate(&key, scan.clone(), &scans, 1).await?.map_or(Ok(()), |shown| Err(key.duplicate(&shown)))?;
        }
        let pending = self.pending(table);
        pending.reads.push_back(lit(true));
        pending.decisive = pending.reads.len();
        Ok(())
    }
}
