//! How rows leave a file: by their positions, or by a copy of the others.

use crate::commit::Removal;
use crate::engine::read::scan::{Output, Scan, ScanRows};
use crate::engine::write::destination::{Destination, Purpose};
use crate::error::Result;
use crate::format::files::{DataFile, Deletion, NewFile, StoredPath};
use crate::format::ids::{FileId, SnapshotId};
use crate::format::layout::Layout;
use crate::format::options::WRITE_MODE;
use crate::storage::Dating;
use futures::TryStreamExt;
use roaring::RoaringTreemap;
use std::sync::Arc;

pub fn copies_on_write(destination: Destination<'_>) -> Result<bool> {
    Ok(destination.options.of::<String>(destination.table, WRITE_MODE)?.is_some_and(|mode| mode == "copy_on_write"))
}

/// Few positions are inlined. More make a delete file, together with those `filed` already.
pub async fn record_positions(
    destination: Destination<'_>,
    data_file: &StoredPath,
    positions: Arc<RoaringTreemap>,
    filed: RoaringTreemap,
) -> Result<Removal> {
    if positions.len() <= destination.inlining_limit()? as u64 {
        return Ok(Removal::Inlined(positions));
    }
    let all = (filed | &*positions).into_iter().map(|position| Deletion { position, snapshot: SnapshotId::NEVER });
    Ok(Removal::DeleteFile(positions, destination.write_deletions(data_file, all, Dating::WholeFile).await?))
}

/// Writes a file's rows but the `gone` ones to new files: with their ids, if `layout` has the column.
pub async fn copy_survivors(
    destination: Destination<'_>,
    scan: &Scan,
    file: FileId,
    gone: &RoaringTreemap,
    layout: Arc<Layout>,
) -> Result<Vec<NewFile>> {
    let survivors = scan.data.file(file).map(DataFile::all_positions).unwrap_or_default();
    let chosen = ScanRows::of_file(file, Some(survivors - gone));
    let outputs: Vec<_> = Output::columns(&scan.table).chain([Output::RowId]).collect();
    let (mut rows, mut writer) =
        (scan.of(chosen).read(&outputs, &[]).await?, destination.table_writer(layout, Purpose::Insert)?);
    while let Some(batch) = rows.try_next().await? {
        writer.write(batch).await?;
    }
    Ok(writer.finish().await?.files)
}
