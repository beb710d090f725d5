//! The net change to a table between two snapshots: the rows that only the earlier one sees, and those that only the later one does.
//!
//! This takes no more than travelling to both does, so the snapshots between them may have expired. A flush and a merge
//! date their rows as they were dated before, and so make no difference.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::TryStreamExt;
use roaring::RoaringTreemap;

use super::deleted_row_ids;
use crate::engine::read::scan::{Output, Scan, ScanRows, places};
use crate::error::Result;
use crate::format::files::DataFile;
use crate::format::ids::FileId;
use crate::format::snapshot::Snapshot;

type Positions = BTreeMap<FileId, RoaringTreemap>;

pub struct NetChange {
    pub added: Scan,
    pub removed: Scan,
    /// Whether finding them took reading the ids of rows that a rewrite has only moved.
    pub has_moves: bool,
}

impl NetChange {
    /// From `base` to the scan's snapshot. The scan's table state must reach back to `base`.
    pub async fn of(scan: &Scan, base: Snapshot) -> Result<Self> {
        let (then, now) = (Scan { snapshot: base.id, ..scan.clone() }, scan.snapshot);
        let (mut added, mut removed) = (Positions::new(), Positions::new());
        let files = scan.data.file_chunks().flat_map(|chunk| &chunk.files);
        for file in Vec::from_iter(files.filter(|file| may_differ(scan, file, base))) {
            let (before, after) = (visible(&then, file).await?, visible(scan, file).await?);
            for (side, positions) in [(&mut added, &after - &before), (&mut removed, before - after)] {
                side.extend((!positions.is_empty()).then_some((file.id, positions)));
            }
        }
        let has_moves = cancel_moves(scan, base, &mut added, &mut removed).await?;
        let (mut new, mut old) = (Vec::new(), Vec::new());
        for (rows, seen) in scan.data.inlined_at(base.id) {
            if seen.is_some() {
                new.push(rows.select(|life| life.contains(now) && !life.contains(base.id))?);
            }
            if rows.ends.values().iter().any(|end| *end <= now.0) {
                old.push(rows.select(|life| life.contains(base.id) && !life.contains(now))?);
            }
        }
        let [added, removed] = [(added, new), (removed, old)].map(|(files, mut inlined)| {
            inlined.retain(|rows| rows.len() > 0);
            scan.of(ScanRows::Chosen { files: chosen(files), inlined })
        });
        Ok(Self { added, removed, has_moves })
    }

    pub fn count(&self) -> u64 {
        [&self.added, &self.removed].iter().map(|scan| scan.chosen_count(&scan.rows)).sum()
    }
}

fn chosen(files: Positions) -> BTreeMap<FileId, Option<Arc<RoaringTreemap>>> {
    files.into_iter().map(|(file, positions)| (file, Some(Arc::new(positions)))).collect()
}

/// Whether the catalog alone leaves it open that the two snapshots see different rows of a file.
fn may_differ(scan: &Scan, file: &DataFile, base: Snapshot) -> bool {
    let (before, after) = (scan.data.sees(file, base.id), scan.data.sees(file, scan.snapshot));
    let has_new_deletes = || {
        // A delete file may be back-dated, but holds nothing later than the snapshot that gave it its id.
        scan.data.deletes(file.id).is_some_and(|deletes| {
            deletes.delete_files.iter().any(|file| file.id.0 >= base.next_file_id)
                || deletes.inlined.iter().any(|deletion| deletion.snapshot > base.id)
        })
    };
    before != after || (after && (file.reaches_past(base.id) || has_new_deletes()))
}

async fn visible(scan: &Scan, file: &DataFile) -> Result<RoaringTreemap> {
    if !scan.data.sees(file, scan.snapshot) {
        return Ok(RoaringTreemap::new());
    }
    Ok(file.all_positions() - scan.hidden_rows(file).await?)
}

/// Takes out of both sides the rows that a rewrite has continued as they were, and says whether there are any. Only whole
/// history tells those from updated rows. Without it they stay, which comes to the same result with more work.
async fn cancel_moves(scan: &Scan, base: Snapshot, added: &mut Positions, removed: &mut Positions) -> Result<bool> {
    let is_rewrite = |id: &FileId| scan.data.file(*id).is_some_and(DataFile::is_rewrite);
    let rewritten =
        Positions::from_iter(added.iter().filter(|(id, _)| is_rewrite(id)).map(|(id, at)| (*id, at.clone())));
    if rewritten.is_empty()
        || scan.engine.state().catalog.connection().await?.last_expired(base.id, scan.snapshot).await?.is_some()
    {
        return Ok(false);
    }
    let ids_in = |files| scan.of(ScanRows::Chosen { files: chosen(files), inlined: Vec::new() }).row_ids();
    let mut moved = ids_in(rewritten).await? & ids_in(removed.clone()).await?;
    deleted_row_ids(scan, base).await?.into_values().for_each(|changed| moved -= changed);
    for side in [added, removed] {
        let all = scan.of(ScanRows::Chosen { files: chosen(side.clone()), inlined: Vec::new() });
        let mut rows = all.read(&Output::PLACE, &[]).await?;
        while let Some(batch) = rows.try_next().await? {
            let unchanged = places(&batch)?.filter(|place| moved.contains(place.row_id.cast_unsigned()));
            for (file, position) in unchanged.filter_map(|place| place.in_file) {
                side.entry(file).or_default().remove(position);
            }
        }
        side.retain(|_, positions| !positions.is_empty());
    }
    Ok(!moved.is_empty())
}
