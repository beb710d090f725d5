//! Which rows were added and deleted from one snapshot up to a scan's, and when.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::TryStreamExt;
use roaring::RoaringTreemap;

use crate::engine::read::scan::{Output, RowLocation, Scan, ScanRows, places};
use crate::error::Result;
use crate::format::files::{DataFile, DeleteFile, Deletion};
use crate::format::ids::{FileId, SnapshotId};
use crate::format::snapshot::Snapshot;

/// Row ids, by snapshot.
pub type IdsBySnapshot = BTreeMap<SnapshotId, RoaringTreemap>;

fn files(scan: &Scan) -> impl Iterator<Item = &DataFile> {
    scan.data.file_chunks().flat_map(|chunk| &chunk.files).filter(|file| file.begin <= scan.snapshot)
}

/// The row versions that began from `first` on. A row that its own transaction deleted again never did.
pub async fn insertions(scan: &Scan, first: SnapshotId) -> Result<ScanRows> {
    let (range, storage) = (first..=scan.snapshot, scan.engine.storage());
    let mut chosen = BTreeMap::new();
    for file in files(scan)
        .filter(|file| !file.is_rewrite() && file.partial_max.unwrap_or(file.begin) >= first)
        .collect::<Vec<_>>()
    {
        let stillborn = stillborn(scan, file).await?;
        if file.begin >= first && !file.reaches_past(scan.snapshot) && stillborn.is_empty() {
            chosen.insert(file.id, None);
            continue;
        }
        let mut added = RoaringTreemap::new();
        match file.partial_max {
            Some(_) => storage
                .additions(&scan.table.directory, file)
                .await?
                .add_to(&mut added, |snapshot| range.contains(&snapshot)),
            None => added = file.all_positions(),
        }
        added -= stillborn;
        if !added.is_empty() {
            chosen.insert(file.id, Some(Arc::new(added)));
        }
    }
    let inlined = scan
        .data
        .inlined_after(SnapshotId(first.0 - 1))
        .map(|rows| rows.select(|life| range.contains(&life.begin) && life.begin != life.end));
    Ok(ScanRows::Chosen {
        files: chosen,
        inlined: inlined.filter(|rows| rows.as_ref().map_or(true, |rows| rows.len() > 0)).collect::<Result<_>>()?,
    })
}

/// The positions of a file that were deleted by the snapshot that added it.
async fn stillborn(scan: &Scan, file: &DataFile) -> Result<RoaringTreemap> {
    let deleted_at_once = scan.data.deletes(file.id).is_some_and(|deletes| {
        deletes.inlined_at(file.begin).next().is_some() || deletes.delete_files_at(file.begin).next().is_some()
    });
    if !deleted_at_once || file.begin < scan.data.since {
        return Ok(RoaringTreemap::new());
    }
    let at_birth = Scan { snapshot: file.begin, ..scan.of(ScanRows::Visible) };
    at_birth.hidden_rows(&DataFile { partial_max: None, ..file.clone() }).await
}

/// The rows that were deleted from a file after `base`, by position. The end of the file deletes
/// all that it had left.
pub async fn deletions_from(scan: &Scan, file: &DataFile, base: Snapshot) -> Result<Vec<Deletion>> {
    let first = SnapshotId(base.id.0 + 1);
    let Some(deletes) = scan.data.deletes(file.id) else { return Ok(Vec::new()) };
    let last = deletes.end.map_or(scan.snapshot, |end| end.min(scan.snapshot));
    let ends = deletes.end.filter(|end| (first..=scan.snapshot).contains(end));
    let is_recent = |deletion: &Deletion| deletion.snapshot >= first;
    let is_seen = |file: &&DeleteFile| file.lifetime.begin <= last && file.lifetime.end >= first;
    // A delete file may be back-dated, but holds nothing later than the snapshot that gave it its id.
    let has_new_file = deletes.delete_files.iter().filter(is_seen).any(|file| file.id.0 >= base.next_file_id);
    if last < first || !(ends.is_some() || has_new_file || deletes.inlined_at(last).any(is_recent)) {
        return Ok(Vec::new());
    }

    // Delete files repeat their predecessors, so a position dates from its earliest mention.
    let mut earlier = RoaringTreemap::new();
    let mut recent: Vec<Deletion> = deletes.inlined_at(last).copied().filter(is_recent).collect();
    earlier.extend(deletes.inlined.iter().filter(|deletion| !is_recent(deletion)).map(|deletion| deletion.position));
    for delete_file in deletes.delete_files.iter().filter(is_seen).collect::<Vec<_>>() {
        let row_snapshots = scan.engine.storage().deletions(&scan.table.directory, delete_file, file).await?;
        row_snapshots.add_to(&mut earlier, |snapshot| snapshot < first);
        recent.extend(row_snapshots.within(first..=last));
    }
    if let Some(snapshot) = ends {
        recent.extend((0..file.record_count).map(|position| Deletion { position, snapshot }));
    }
    recent.retain(|deletion| !earlier.contains(deletion.position));
    recent.sort_unstable();
    recent.dedup_by_key(|deletion| deletion.position);
    recent.retain(|deletion| deletion.snapshot != file.begin);
    Ok(recent)
}

/// The row versions that ended after some snapshot.
pub struct Deletions {
    /// Inlined ones have their end in place of their beginning.
    pub rows: ScanRows,
    from_files: BTreeMap<FileId, Vec<Deletion>>,
    /// The rows whose file ended, but which a rewrite continued.
    continued: IdsBySnapshot,
}

impl Deletions {
    pub async fn find(scan: &Scan, base: Snapshot) -> Result<Self> {
        let first = SnapshotId(base.id.0 + 1);
        let range = first..=scan.snapshot;
        let (mut from_files, mut continued) = (BTreeMap::new(), IdsBySnapshot::new());
        for file in files(scan).collect::<Vec<_>>() {
            let deletions = deletions_from(scan, file, base).await?;
            if !deletions.is_empty() {
                from_files.insert(file.id, deletions);
            }
            if file.is_rewrite() && file.begin >= first {
                let whole = ScanRows::of_file(file.id, None);
                *continued.entry(file.begin).or_default() |= scan.of(whole).row_ids().await?;
            }
        }
        let mut inlined = Vec::new();
        for rows in scan.data.inlined() {
            let mut ended = rows.select(|life| range.contains(&life.end) && life.begin != life.end)?;
            ended.begins = ended.ends.clone();
            inlined.extend((ended.len() > 0).then_some(ended));
        }
        let positions = |(file, deletions): (&FileId, &Vec<Deletion>)| {
            (*file, Some(Arc::new(deletions.iter().map(|row| row.position).collect())))
        };
        Ok(Self {
            rows: ScanRows::Chosen { files: from_files.iter().map(positions).collect(), inlined },
            from_files,
            continued,
        })
    }

    /// The snapshot that deleted one of `rows`. `None` if it only moved the row.
    pub fn snapshot_of(&self, place: RowLocation) -> Option<SnapshotId> {
        let Some((file, position)) = place.in_file else { return Some(place.begin) };
        let deletions = self.from_files.get(&file)?;
        let snapshot =
            deletions[deletions.binary_search_by_key(&position, |deletion| deletion.position).ok()?].snapshot;
        self.continued.get(&snapshot).is_none_or(|ids| !ids.contains(place.row_id.cast_unsigned())).then_some(snapshot)
    }

    pub async fn row_ids(&self, scan: &Scan) -> Result<IdsBySnapshot> {
        ids_by_snapshot(scan.of(self.rows.clone()), |place| self.snapshot_of(place)).await
    }
}

pub async fn ids_by_snapshot(
    scan: Scan,
    snapshot_of: impl Fn(RowLocation) -> Option<SnapshotId>,
) -> Result<IdsBySnapshot> {
    let mut ids = IdsBySnapshot::new();
    if scan.rows.is_empty() {
        return Ok(ids);
    }
    let mut rows = scan.read(&Output::PLACE, &[]).await?;
    while let Some(batch) = rows.try_next().await? {
        for place in places(&batch)? {
            if let Some(snapshot) = snapshot_of(place) {
                ids.entry(snapshot).or_default().insert(place.row_id.cast_unsigned());
            }
        }
    }
    Ok(ids)
}

/// The ids of the rows that each snapshot after `base` deleted or updated.
pub async fn deleted_row_ids(scan: &Scan, base: Snapshot) -> Result<IdsBySnapshot> {
    Deletions::find(scan, base).await?.row_ids(scan).await
}

impl Scan {
    pub async fn row_ids(self) -> Result<RoaringTreemap> {
        Ok(ids_by_snapshot(self, |_| Some(SnapshotId::NEVER)).await?.into_values().next().unwrap_or_default())
    }
}
