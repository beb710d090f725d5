//! What a transaction has done to a table's rows, and how it reads its own work.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::Int64Array;
use datafusion::logical_expr::Expr;
use roaring::RoaringTreemap;

use super::Transaction;
use crate::catalog::NewDataFile;
use crate::commit::NewRows;
use crate::engine::read::scan::RowLocation;
use crate::error::Result;

use crate::format::ids::{FileId, PROVISIONAL, SnapshotId, TableId};
use crate::format::inlined::{InlinedRows, InlinedTable, VersionKey};
use crate::format::table::Table;
use crate::state::{Effect, TableState};

/// Rows that one statement deletes.
#[derive(Default)]
pub struct Deleted {
    /// By file: the rows' positions, and their ids.
    files: BTreeMap<FileId, (RoaringTreemap, RoaringTreemap)>,
    inlined: std::collections::BTreeSet<VersionKey>,
    /// Files that lose all their rows, which were not read.
    pub whole_files: Vec<FileId>,
}

impl Deleted {
    /// Adds a row, and says whether it was not there yet.
    pub fn insert(&mut self, place: RowLocation) -> bool {
        let Some((file, position)) = place.in_file else { return self.inlined.insert((place.row_id, place.begin)) };
        let (positions, row_ids) = self.files.entry(file).or_default();
        row_ids.insert(place.row_id.cast_unsigned());
        positions.insert(position)
    }
}

/// What is deleted from one data file.
#[derive(Clone, Default)]
pub struct FromFile {
    pub positions: Arc<RoaringTreemap>,
    /// To find the rows again if they have been moved by the time of the commit.
    pub row_ids: Arc<RoaringTreemap>,
    pub is_whole: bool,
}

/// Rows that the transaction adds.
#[derive(Clone)]
pub struct Added {
    pub rows: NewRows,
    /// The table as it was defined when the rows were added.
    pub table: Arc<Table>,
    /// The provisional id of the first row, if the rows bring none, and of the file.
    pub first_id: i64,
    /// A negative number that stands for the snapshot, and tells an own row's versions apart.
    pub begin: SnapshotId,
}

impl Added {
    pub fn row_ids(&self) -> Int64Array {
        match &self.rows {
            NewRows::Inlined { row_ids: Some(ids), .. } => ids.clone(),
            rows => (self.first_id..).take(rows.count() as usize).collect(),
        }
    }
}

#[derive(Clone)]
pub struct Pending {
    /// As the transaction has defined it last.
    pub table: Arc<Table>,
    pub added: imbl::Vector<Added>,
    /// Deleted rows, committed or own, by where the overlay has them.
    pub from_files: imbl::OrdMap<FileId, FromFile>,
    pub inlined: imbl::OrdSet<VersionKey>,
    /// The filters by which the table was read in order to write. The first `decisive` came before an insert.
    pub reads: imbl::Vector<Expr>,
    pub decisive: usize,
    /// Whether its rows have keys that the table did not have, which no other commit may then add.
    pub claims_keys: bool,
    overlay: Overlay,
    /// How many of `added` the overlay has.
    folded: usize,
}

/// A table as one transaction sees it.
#[derive(Clone, Default)]
pub struct Overlay {
    /// The committed rows less those it deleted. Fixed from its first delete on, since a flush would
    /// move the rows away from the places that it knows them by. `None` until then.
    pub committed: Option<Arc<TableState>>,
    pub own: Option<Arc<TableState>>,
}

impl Pending {
    pub fn new(table: Arc<Table>) -> Self {
        let (added, from_files, inlined, reads, overlay) = Default::default();
        Self { table, added, from_files, inlined, reads, decisive: 0, claims_keys: false, overlay, folded: 0 }
    }

    pub fn own(&self) -> Arc<TableState> {
        self.overlay.own.clone().unwrap_or_default()
    }

    /// With the rows that nothing has read yet.
    pub fn all_own(&self) -> Result<Arc<TableState>> {
        let mut all = self.clone();
        all.fold().map(|()| all.own())
    }

    pub fn committed(&self) -> Arc<TableState> {
        self.overlay.committed.clone().unwrap_or_default()
    }

    pub fn add(&mut self, rows: NewRows) {
        let first_id = self.added.back().map_or(PROVISIONAL, |last| last.first_id + last.rows.count().cast_signed());
        self.added.push_back(Added {
            rows,
            table: self.table.clone(),
            first_id,
            begin: SnapshotId(-2 - self.added.len() as i64),
        });
    }

    /// Puts the added rows into the overlay. An insert leaves that until something reads them.
    fn fold(&mut self) -> Result<()> {
        for index in self.folded..self.added.len() {
            let added = &self.added[index];
            let effect = match &added.rows {
                NewRows::Inlined { values, .. } => {
                    let source = Arc::new(InlinedTable::new(self.table.id, 0, &added.table.layout));
                    Effect::AddRows(InlinedRows::new(source, values, added.row_ids(), added.begin)?)
                }
                NewRows::File(written, _) => {
                    let file = written.placed(FileId(added.first_id), added.begin, Some(added.first_id));
                    Effect::AddFile(NewDataFile { file, written: written.clone(), mapping_id: None })
                }
            };
            Arc::make_mut(self.overlay.own.get_or_insert_default()).apply(&effect)?;
            self.folded = index + 1;
        }
        Ok(())
    }

    fn delete(&mut self, deleted: Deleted, snapshot: SnapshotId) -> Result<()> {
        let keys: Vec<_> = deleted.inlined.into_iter().collect();
        for (file, (positions, row_ids)) in deleted.files {
            let from = self.from_files.entry(file).or_default();
            *Arc::make_mut(&mut from.row_ids) |= row_ids;
            *Arc::make_mut(&mut from.positions) |= positions;
            let positions = from.positions.clone();
            self.overlay.holding(file).hide(file, positions);
        }
        for file in deleted.whole_files {
            self.from_files.entry(file).or_default().is_whole = true;
            self.overlay.holding(file).apply(&Effect::EndFile(file, snapshot))?;
        }
        if !keys.is_empty() {
            for data in [&mut self.overlay.committed, &mut self.overlay.own].into_iter().flatten() {
                Arc::make_mut(data).end_rows(&keys, snapshot)?;
            }
        }
        self.inlined.extend(keys);
        Ok(())
    }
}

impl Overlay {
    fn holding(&mut self, file: FileId) -> &mut TableState {
        Arc::make_mut(if file.0 >= PROVISIONAL { &mut self.own } else { &mut self.committed }.get_or_insert_default())
    }
}

impl Transaction {
    /// The tables that this transaction has written to, as it sees them.
    pub fn overlays(&mut self) -> Result<HashMap<TableId, Overlay>> {
        let ids: Vec<_> = self.tables.keys().copied().collect();
        let mut overlays = HashMap::new();
        for id in ids {
            if let Some(pending) = self.tables.get_mut(&id) {
                pending.fold()?;
                overlays.insert(id, pending.overlay.clone());
            }
        }
        Ok(overlays)
    }

    /// A table as this transaction sees it, fixed so that its rows can be deleted by their places.
    pub(in crate::engine) async fn overlay_to_change(&mut self, table: &Arc<Table>) -> Result<Overlay> {
        if table.id.0 >= 0 && self.pending(table).overlay.committed.is_none() {
            let committed = self.engine.state().table(table.id, self.view.snapshot.id).await?;
            self.pending(table).overlay.committed = Some(committed);
        }
        let pending = self.pending(table);
        pending.fold()?;
        Ok(pending.overlay.clone())
    }

    /// Deletes rows by their places in [`Transaction::overlay_to_change`].
    pub(in crate::engine) fn delete(&mut self, table: &Arc<Table>, deleted: Deleted) -> Result<()> {
        if !(deleted.files.is_empty() && deleted.inlined.is_empty() && deleted.whole_files.is_empty()) {
            table.check_rows_removable("updated or deleted")?;
        }
        let snapshot = self.view.snapshot.id;
        self.pending(table).delete(deleted, snapshot)
    }
}
