//! Finding a transaction's rows again at the newest snapshot, and whether another writer has changed or matched them.

use super::Transaction;
use super::concurrent::name_concurrent_commit;
use super::pending::{FromFile, Pending};
use super::reads::AnyOf;
use super::removal::{copies_on_write, copy_survivors, record_positions};
use crate::commit::{Change, Delete, DeleteFromFile, Removal};
use crate::engine::first_duplicate;
use crate::engine::read::feed;
use crate::engine::read::scan::{Output, Scan, ScanRows, places};
use crate::engine::write::destination::Destination;
use crate::error::{Error, ErrorKind, Result, error};
use crate::format::definitions::Definition;
use crate::format::files::{DataFile, Deletion};
use crate::format::ids::{FileId, PROVISIONAL, SnapshotId};
use crate::format::key::PrimaryKey;
use crate::format::snapshot::Snapshot;
use crate::state::LakeSnapshot;
use futures::TryStreamExt;
use roaring::RoaringTreemap;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

const CHANGED: &str = "changed the same rows";
/// Where expiry has hidden which snapshot it was.
const OR_EARLIER: &str = "or one before it changed the same rows";

/// The delete of the transaction's committed rows, and the condition on others' inserts.
pub async fn check(transaction: &Transaction, pending: &Pending, newest: &LakeSnapshot) -> Result<Vec<Change>> {
    let (engine, table) = (&transaction.engine, &pending.table);
    // The transaction's own view has its own alterations, and no other writer's.
    let seen = transaction.edits.get(&table.id.0).and_then(|edit| edit.old.as_ref());
    let present = newest.definitions.by_id(table.id.0);
    if present != Some(&Definition::Table(table.clone())) && (present.is_none() || present != seen) {
        return Err(name_concurrent_commit(
            transaction,
            error!(Conflict, "table {} was altered or dropped by another commit", table.name),
        )
        .await);
    }
    let base = &transaction.view.snapshot;
    // Reaching back to the transaction's snapshot shows who ended what. After its expiry the newest must do.
    let data = match engine.state().table(table.id, base.id).await {
        Err(error) if error.kind() == ErrorKind::Conflict => {
            engine.state().table(table.id, engine.view().await?.snapshot.id).await?
        }
        data => data?,
    };
    let now = newest.snapshot.id.max(data.head.id);
    let check = Check {
        destination: transaction.destination(table),
        scan: Scan::new(engine, &table.relaxed(), data, now),
        base: *base,
    };

    let mut changes = Vec::new();
    if pending.decisive > 0 {
        let matcher = AnyOf::new(&check.scan.table, pending.reads.iter().take(pending.decisive));
        check.inserts(&matcher).await?;
        changes.push(Change::Exclude(table.clone(), now, Arc::new(matcher)));
    }
    if let Some(key) = pending.claims_keys.then(|| table.key()).transpose()?.flatten() {
        let own = Scan::new(engine, &check.scan.table, pending.all_own()?, base.id);
        check.keys(&key, &own).await?;
        changes.push(Change::Exclude(table.clone(), now, own.claims(&key).await?));
    }
    let delete = check.deletes(pending).await?;
    if !(delete.inlined.is_empty() && delete.files.is_empty()) {
        changes.push(Change::Delete(table.clone(), Arc::new(delete)));
    }
    Ok(changes)
}

/// A table at the newest snapshot, beside the one that a transaction read.
struct Check<'a> {
    destination: Destination<'a>,
    scan: Scan,
    base: Snapshot,
}

impl Check<'_> {
    fn conflict(&self, concurrent: SnapshotId, what: &str) -> Error {
        error!(Conflict, "conflict on table {}: snapshot {concurrent} {what}", self.scan.table.name)
    }

    /// Whether expiry has left every snapshot since the transaction began.
    async fn has_history(&self) -> Result<bool> {
        let mut connection = self.scan.engine.state().catalog.connection().await?;
        Ok(self.scan.data.since <= self.base.id
            && connection.last_expired(self.base.id, self.scan.snapshot).await?.is_none())
    }

    /// The rows that were added since the transaction began.
    async fn added(&self) -> Result<ScanRows> {
        let (data, base) = (&self.scan.data, self.base.id);
        let mut added = feed::insertions(&self.scan, SnapshotId(base.0 + 1)).await?;
        // A rewrite may be all that is left of a new row, if its first file has expired since.
        let rewrites = || data.files_at(self.scan.snapshot).filter(|file| file.begin > base && file.is_rewrite());
        if let ScanRows::Chosen { files, .. } = &mut added
            && rewrites().count() > 0
            && !self.has_history().await?
        {
            files.extend(rewrites().map(|file| (file.id, None)));
        }
        Ok(added)
    }

    /// Fails if one of them has the key of one of the transaction's `own` rows.
    async fn keys(&self, key: &PrimaryKey, own: &Scan) -> Result<()> {
        let added = self.added().await?;
        if added.is_empty() {
            return Ok(());
        }
        let shown = first_duplicate(key, self.scan.of(added), std::slice::from_ref(own), 0).await?;
        shown.map_or(Ok(()), |shown| {
            Err(self.conflict(self.scan.snapshot, &format!("or one before it wrote the same key, {shown}")))
        })
    }

    /// Fails if one of them would have matched its reads.
    async fn inserts(&self, matcher: &AnyOf) -> Result<()> {
        let added = self.added().await?;
        if added.is_empty() {
            return Ok(());
        }
        let outputs: Vec<_> = Output::columns(&self.scan.table).chain(Output::PLACE).collect();
        let mut rows = self.scan.of(added).read(&outputs, &[]).await?;
        while let Some(batch) = rows.try_next().await? {
            if let Some(row) = matcher.first_match(&batch) {
                let place =
                    batch.slice(row, 1).project(&Vec::from_iter(outputs.len() - Output::PLACE.len()..outputs.len()))?;
                let concurrent = places(&place)?.next().map_or(self.scan.snapshot, |place| place.begin);
                return Err(self.conflict(concurrent, "inserted rows that this transaction may have matched"));
            }
        }
        Ok(())
    }

    async fn deletes(&self, pending: &Pending) -> Result<Delete> {
        let data = &self.scan.data;
        let (mut delete, mut moved) = (Delete::default(), RoaringTreemap::new());

        let keys: Vec<_> = pending.inlined.iter().copied().filter(|key| key.1.0 >= 0).collect();
        let mut missing: BTreeSet<_> = keys.iter().copied().collect();
        for (_, row) in data.inlined().flat_map(|rows| rows.find(&keys)) {
            if row.lifetime.end != SnapshotId::NEVER {
                return Err(self.conflict(row.lifetime.end, CHANGED));
            }
            delete.inlined.extend(missing.take(&row.key()));
        }
        delete.inlined.sort_unstable();
        moved.extend(missing.into_iter().map(|key| key.0.cast_unsigned()));

        let mut from_files: BTreeMap<FileId, FromFile> = BTreeMap::new();
        for (id, from) in pending.from_files.iter().filter(|(id, _)| id.0 < PROVISIONAL) {
            match data.file(*id) {
                Some(file) if data.sees(file, self.scan.snapshot) => drop(from_files.insert(*id, from.clone())),
                _ if from.is_whole => moved |= self.unread_row_ids(pending, *id).await? | &*from.row_ids,
                _ => moved |= &*from.row_ids,
            }
        }
        if !moved.is_empty() {
            self.find_moved(moved, &mut from_files).await?;
        }
        for (id, from) in from_files {
            let file = data
                .file(id)
                .ok_or_else(|| error!(Internal, "data file {id} is not in the table state that it was found in"))?;
            let deletes = data.deletes(id).cloned().unwrap_or_default();
            let seen =
                (deletes.delete_files_at(self.scan.snapshot).map(|file| file.id).collect(), deletes.inlined.len());
            delete.files.push(DeleteFromFile { file: id, removal: self.removal(file, from).await?, seen });
        }
        Ok(delete)
    }

    /// The ids of the rows that the transaction saw in a file that it dropped unread.
    async fn unread_row_ids(&self, pending: &Pending, file: FileId) -> Result<RoaringTreemap> {
        let then = Scan::new(&self.scan.engine, &self.scan.table, pending.committed(), self.base.id);
        let Some(file) = then.data.file(file) else { return Ok(RoaringTreemap::new()) };
        let visible = file.all_positions() - then.hidden_rows(file).await?;
        then.of(ScanRows::of_file(file.id, Some(visible))).row_ids().await
    }

    /// Finds rows that are no longer where they were. Moving a row is not changing it.
    async fn find_moved(&self, mut moved: RoaringTreemap, from_files: &mut BTreeMap<FileId, FromFile>) -> Result<()> {
        let first = SnapshotId(self.base.id.0 + 1);
        let has_history = self.has_history().await?;
        if has_history {
            let deleted = feed::deleted_row_ids(&self.scan, self.base).await?;
            if let Some((concurrent, _)) = deleted.iter().find(|(_, ids)| !ids.is_disjoint(&moved)) {
                return Err(self.conflict(*concurrent, CHANGED));
            }
        }
        let mut rows = self
            .scan
            .of(ScanRows::VisibleInFilesFrom(FileId(self.base.next_file_id)))
            .read(&Output::PLACE, &[])
            .await?;
        while let Some(batch) = rows.try_next().await? {
            // Without the history, only a row's own snapshot shows that it is unchanged.
            for place in places(&batch)?.filter(|place| has_history || place.begin < first) {
                if let Some((file, position)) = place.in_file.filter(|_| moved.remove(place.row_id.cast_unsigned())) {
                    Arc::make_mut(&mut from_files.entry(file).or_default().positions).insert(position);
                }
            }
        }
        if moved.is_empty() { Ok(()) } else { Err(self.conflict(self.scan.snapshot, OR_EARLIER)) }
    }

    /// Whether a few rows are still there, and others stay. That is told without going through all of the file's deletions.
    async fn is_plainly_inlined(&self, file: &DataFile, from: &FromFile) -> Result<bool> {
        let deleted = self.scan.data.deletes(file.id).map_or(0, |deletes| {
            let filed = deletes.delete_files_at(self.scan.snapshot).map(|file| file.delete_count);
            filed.fold(deletes.inlined.len() as u64, u64::saturating_add)
        });
        Ok(!from.is_whole
            && from.positions.len() <= self.destination.inlining_limit()? as u64
            && deleted.saturating_add(from.positions.len()) < file.record_count
            && !copies_on_write(self.destination)?
            && self.scan.hidden_among(file, &from.positions).await?.is_empty())
    }

    /// How to take rows out of a file, none of which another commit may have deleted.
    async fn removal(&self, file: &DataFile, from: FromFile) -> Result<Removal> {
        if self.is_plainly_inlined(file, &from).await? {
            return Ok(Removal::Inlined(from.positions));
        }
        let is_ours = |deletion: &Deletion| from.is_whole || from.positions.contains(deletion.position);
        if self.scan.snapshot > self.base.id {
            let since = feed::deletions_from(&self.scan, file, self.base).await?;
            if let Some(concurrent) = since.into_iter().find(is_ours) {
                return Err(self.conflict(concurrent.snapshot, CHANGED));
            }
        }
        if from.is_whole {
            return Ok(Removal::Rewrite(Vec::new()));
        }
        let hidden = self.scan.hidden_rows(file).await?;
        if !hidden.is_disjoint(&from.positions) {
            return Err(self.conflict(self.scan.snapshot, OR_EARLIER));
        }
        let gone = &hidden | &*from.positions;
        if gone.len() == file.record_count {
            return Ok(Removal::Rewrite(Vec::new()));
        }
        if copies_on_write(self.destination)? {
            let layout = self.destination.layout_with_ids();
            return copy_survivors(self.destination, &self.scan, file.id, &gone, layout).await.map(Removal::Rewrite);
        }
        // Inlined deletions stay where they are: DuckDB counts a position that is in both twice.
        let inlined =
            self.scan.data.deletes(file.id).map(|deletes| deletes.unfiled_at(self.scan.snapshot)).unwrap_or_default();
        record_positions(self.destination, &file.object.path, from.positions, hidden - inlined).await
    }
}
