//! Which rows of a data file a snapshot sees: delete files, and the snapshot column of data files.

use std::ops::Range;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::Int64Type;
use futures::{FutureExt, TryStreamExt};
use parquet::arrow::{ParquetRecordBatchStreamBuilder, ProjectionMask};
use roaring::RoaringTreemap;

use super::{FileReader, FileWriter, Staged, Storage, WriteSettings, checksums, puffin, undecodable};
use crate::error::{Result, bail, error};
use crate::format::column::ColumnType;
use crate::format::files::{
    DataFile, DeleteFile, Deletion, FILE_PATH, FileFormat, NewFile, POSITION, SNAPSHOT_ID, StoredPath,
};
use crate::format::ids::SnapshotId;
use crate::format::layout::Layout;
use crate::format::types::LeafType;
use crate::format::value::Value;
use crate::storage::cache::CacheKey;

/// Positions in a data file, each with the snapshot that added or deleted the row there.
#[derive(Debug)]
pub struct RowSnapshots {
    /// They ascend, and do not overlap.
    runs: Vec<(Range<u64>, SnapshotId)>,
    /// The positions of a file without a snapshot column, and its beginning. A bitmap holds millions
    /// of scattered deletions in a fraction of the space.
    undated: (RoaringTreemap, SnapshotId),
}

impl RowSnapshots {
    fn push(&mut self, position: u64, snapshot: SnapshotId) {
        match self.runs.last_mut() {
            Some((run, stamp)) if run.end == position && *stamp == snapshot => run.end += 1,
            _ => self.runs.push((position..position + 1, snapshot)),
        }
    }

    /// Another writer's positions may be in any order, and repeat. Each counts at its earliest snapshot.
    fn in_order(mut self) -> Self {
        if !self.runs.is_sorted_by(|one, next| one.0.end <= next.0.start) {
            let runs = std::mem::take(&mut self.runs).into_iter();
            let mut each: Vec<_> =
                runs.flat_map(|(run, snapshot)| run.map(move |position| (position, snapshot))).collect();
            each.sort_unstable();
            each.dedup_by_key(|(position, _)| *position);
            each.into_iter().for_each(|(position, snapshot)| self.push(position, snapshot));
        }
        self
    }

    /// The snapshot of a position, if it is here.
    pub fn of(&self, position: u64) -> Option<SnapshotId> {
        let run = self.runs.get(self.runs.partition_point(|(run, _)| run.end <= position));
        let dated = run.filter(|(run, _)| run.start <= position).map(|(_, snapshot)| *snapshot);
        dated.into_iter().chain(self.undated.0.contains(position).then_some(self.undated.1)).min()
    }

    /// Adds the positions whose snapshot passes `keep` to a set.
    pub fn add_to(&self, set: &mut RoaringTreemap, keep: impl Fn(SnapshotId) -> bool) {
        if keep(self.undated.1) {
            *set |= &self.undated.0;
        }
        for (run, _) in self.runs.iter().filter(|(_, snapshot)| keep(*snapshot)) {
            set.insert_range(run.clone());
        }
    }

    /// The positions with a snapshot in a range.
    pub fn within(&self, range: impl std::ops::RangeBounds<SnapshotId>) -> impl Iterator<Item = Deletion> {
        let (positions, snapshot) = (&self.undated.0, self.undated.1);
        let undated = range
            .contains(&snapshot)
            .then_some(positions)
            .into_iter()
            .flatten()
            .map(move |position| Deletion { position, snapshot });
        let runs = self.runs.iter().filter(move |(_, snapshot)| range.contains(snapshot));
        undated.chain(
            runs.flat_map(|(run, snapshot)| run.clone().map(|position| Deletion { position, snapshot: *snapshot })),
        )
    }
}

impl Storage {
    /// The positions in a delete file. Those without a snapshot of their own date from its beginning.
    pub async fn deletions(
        &self,
        directory: &StoredPath,
        file: &DeleteFile,
        of: &DataFile,
    ) -> Result<Arc<RowSnapshots>> {
        self.reader(directory, &file.object, file.delete_count)?.row_snapshots(Some(of), file.lifetime.begin).await
    }

    /// The snapshot that added each row of a data file.
    pub async fn additions(&self, directory: &StoredPath, file: &DataFile) -> Result<Arc<RowSnapshots>> {
        self.data_reader(directory, file)?.row_snapshots(None, file.begin).await
    }

    /// Writes a delete file from positions that ascend.
    pub async fn write_deletions(
        &self,
        (directory, data_file): (&StoredPath, &StoredPath),
        deletions: impl Iterator<Item = Deletion> + Send,
        dating: Dating,
        settings: WriteSettings,
        staged: &Staged,
    ) -> Result<NewFile> {
        let width = if dating == Dating::EachRow { 3 } else { 2 };
        let layout =
            Layout::new([FILE_PATH, POSITION, SNAPSHOT_ID][..width].iter().map(|reserved| reserved.column()).collect());
        let target = Value::Text(self.full_path(&directory.join(data_file)).into());
        let mut writer = FileWriter::new(self, directory, layout.clone(), settings, staged)?.for_deletes();
        let mut deletions = deletions.peekable();
        while deletions.peek().is_some() {
            let (positions, snapshots): (Vec<i64>, Vec<i64>) =
                deletions.by_ref().take(8192).map(|row| (row.position.cast_signed(), row.snapshot.0)).unzip();
            let paths = ColumnType::Leaf(LeafType::Varchar).repeat(Some(&target), positions.len())?;
            let columns: [ArrayRef; 3] =
                [paths, Arc::new(Int64Array::from(positions)), Arc::new(Int64Array::from(snapshots))];
            writer.write(RecordBatch::try_new(layout.arrow.clone(), columns[..width].to_vec())?).await?;
        }
        writer.finish().await?.pop().ok_or_else(|| error!(Internal, "a delete file needs at least one position"))
    }
}

/// What says when the rows in a delete file were deleted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dating {
    /// A column does, so the file serves every snapshot.
    EachRow,
    /// Nothing does: the file serves the snapshots from its beginning on. So it can be written before
    /// its commit's snapshot is known.
    WholeFile,
}

impl FileReader {
    /// Reads the snapshot column, if there is one: beside the row numbers, or beside the positions that the
    /// file `deletes` from another.
    async fn row_snapshots(self, deletes: Option<&DataFile>, begin: SnapshotId) -> Result<Arc<RowSnapshots>> {
        let key = CacheKey::RowSnapshots(self.address.full.clone());
        if let Some(row_snapshots) = self.cache.get(&key) {
            return Ok(row_snapshots);
        }
        let read = AssertUnwindSafe(self.clone().read_row_snapshots(deletes, begin)).catch_unwind().await;
        let row_snapshots =
            Arc::new(read.map_err(undecodable).flatten().map_err(|error| self.address.blame(error))?.in_order());
        self.cache.put(
            key,
            row_snapshots.clone(),
            size_of_val(&row_snapshots.runs[..]) + row_snapshots.undated.0.serialized_size(),
        );
        Ok(row_snapshots)
    }

    async fn read_vectors(self, begin: SnapshotId) -> Result<RowSnapshots> {
        let file = self.read_range(0..self.size).await?;
        let vectors =
            puffin::vectors(&file).ok_or_else(|| error!(Corrupt, "it does not hold a valid deletion vector"))?;
        let (mut row_snapshots, mut seen) =
            (RowSnapshots { runs: Vec::new(), undated: (RoaringTreemap::new(), begin) }, RoaringTreemap::new());
        for (snapshot, positions) in vectors {
            match snapshot {
                Some(snapshot) => {
                    (&positions - &seen).into_iter().for_each(|position| row_snapshots.push(position, snapshot))
                }
                None => row_snapshots.undated.0 |= &positions,
            }
            seen |= positions;
        }
        if seen.len() != self.rows {
            bail!(Corrupt, "the file deletes {} rows, but the catalog records {}", seen.len(), self.rows);
        }
        Ok(row_snapshots)
    }

    /// Refuses a delete file that says it is for another data file. One that a lake wrote keeps its name for life.
    async fn check_target(self, of: &DataFile) -> Result<()> {
        let builder = ParquetRecordBatchStreamBuilder::new(self).await?;
        let wanted = ProjectionMask::columns(builder.parquet_schema(), [FILE_PATH.1]);
        let first = builder.with_projection(wanted).with_limit(1).build()?.try_next().await?;
        let path =
            first.as_ref().and_then(|row| row.column_by_name(FILE_PATH.1)?.as_string_opt::<i32>()?.iter().next()?);
        match path.map(StoredPath::relative) {
            Some(path) if path.is_written_by_a_lake() && path.file_name() != of.object.path.file_name() => {
                bail!(Corrupt, "it deletes from {}, and not from {}", path.file_name(), of.object.path.file_name())
            }
            _ => Ok(()),
        }
    }

    async fn read_row_snapshots(self, deletes: Option<&DataFile>, begin: SnapshotId) -> Result<RowSnapshots> {
        if self.format == FileFormat::Puffin {
            return self.read_vectors(begin).await;
        }
        let (builder, positions) =
            (ParquetRecordBatchStreamBuilder::new(self.clone()).await?, deletes.map(|_| POSITION.1));
        // Ours has been checked by its own name.
        if let Some(of) = deletes.filter(|_| checksums::written_name(builder.metadata()).is_none()) {
            Box::pin(self.check_target(of)).await?;
        }
        let wanted = ProjectionMask::columns(builder.parquet_schema(), positions.into_iter().chain([SNAPSHOT_ID.1]));
        let mut batches = builder.with_projection(wanted).with_batch_size(8192).build()?;
        let (mut row_snapshots, mut next_row) =
            (RowSnapshots { runs: Vec::new(), undated: (RoaringTreemap::new(), begin) }, 0);
        while let Some(batch) = batches.try_next().await? {
            let snapshots = whole_numbers(&batch, SNAPSHOT_ID.1)?;
            let positions = match positions {
                Some(name) => {
                    Some(whole_numbers(&batch, name)?.ok_or_else(|| error!(Corrupt, "column {name} is missing"))?)
                }
                None => None,
            };
            for row in 0..batch.num_rows() {
                let position = positions.map_or(next_row, |positions| positions[row].cast_unsigned());
                match snapshots {
                    Some(snapshots) => row_snapshots.push(position, SnapshotId(snapshots[row])),
                    None => drop(row_snapshots.undated.0.insert(position)),
                }
                next_row += 1;
            }
        }
        Ok(row_snapshots)
    }
}

fn whole_numbers<'a>(batch: &'a RecordBatch, name: &str) -> Result<Option<&'a [i64]>> {
    let Some(column) = batch.column_by_name(name) else { return Ok(None) };
    match column.as_primitive_opt::<Int64Type>() {
        Some(ints) if column.null_count() == 0 && ints.values().iter().all(|int| *int >= 0) => Ok(Some(ints.values())),
        _ => bail!(Corrupt, "column {name} does not hold whole numbers"),
    }
}
