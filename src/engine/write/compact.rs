//! Moving the rows of some files into new ones, beside writers that delete from them.
//!
//! The data files are written once. Their delete files are written last, against the newest snapshot,
//! and again whenever a delete gets in before the commit.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use futures::TryStreamExt;
use roaring::RoaringTreemap;

use super::destination::{Purpose, ZOrder};
use crate::catalog::NewDataFile;
use crate::commit::{Change, DeleteFromFile, Removal, Replacement, Succession};
use crate::engine::Transaction;
use crate::engine::read::scan::{Output, RowLocation, Scan, ScanRows, places};
use crate::error::{Result, bail, error};
use crate::format::files::{DataFile, Deletion, NewFile, ROW_ID, SNAPSHOT_ID};
use crate::format::ids::{ColumnId, FileId, SnapshotId};
use crate::format::partition::PartitionValue;
use crate::format::table::Table;
use crate::state::{ALL_HISTORY, Effect, Retired, TableState};
use crate::storage::Dating;

/// What a table's history allows a compaction to do.
pub struct Past {
    /// Every column and field that the table has had.
    columns: Vec<ColumnId>,
    /// The last snapshot that changed them.
    pub altered: SnapshotId,
    /// The oldest that has not expired.
    oldest: SnapshotId,
}

impl Past {
    pub async fn of(scan: &Scan) -> Result<Self> {
        let mut connection = scan.engine.state().catalog.connection().await?;
        let (columns, altered) = connection.column_history(scan.table.id).await?;
        Ok(Self { columns, altered, oldest: connection.oldest_snapshot().await? })
    }

    /// Whether a back-dated file can stand in for this one. DuckDB takes such a file to have the
    /// columns of its first snapshot, and the change feed takes its rows to have been inserted then.
    pub fn can_merge(&self, file: &DataFile) -> bool {
        file.begin >= self.altered && (!file.is_rewrite() || file.begin < self.oldest)
    }
}

/// Files of one partition, to be replaced in one commit.
pub struct Step {
    pub files: Vec<FileId>,
    /// Whether the new files take over their history, or only their live rows.
    pub is_merge: bool,
    /// The positions of the columns to cluster the rows by, if any.
    pub z_order: Vec<usize>,
}

/// A step whose data files are written.
pub struct Moved {
    table: Arc<Table>,
    succession: Succession,
    /// Each file with the positions that were copied from it.
    inputs: BTreeMap<FileId, Arc<RoaringTreemap>>,
    outputs: Vec<NewFile>,
}

fn chosen(files: impl IntoIterator<Item = (FileId, Arc<RoaringTreemap>)>) -> ScanRows {
    let files = files.into_iter().filter(|(_, positions)| !positions.is_empty());
    ScanRows::Chosen { files: files.map(|(file, positions)| (file, Some(positions))).collect(), inlined: Vec::new() }
}

impl Scan {
    fn live_file(&self, id: FileId) -> Result<&DataFile> {
        let file = self.data.file(id).filter(|file| self.data.sees(file, self.snapshot));
        file.ok_or_else(|| error!(Conflict, "another commit moved the same rows of table {}", self.table.name))
    }

    /// A file's deletions in all its delete files, and those inlined by now: by position, each at its earliest snapshot.
    pub async fn deletions_of(&self, file: FileId) -> Result<Vec<Deletion>> {
        let Some((deletes, file)) = self.data.deletes(file).zip(self.data.file(file)) else { return Ok(Vec::new()) };
        let mut deletions: Vec<Deletion> = deletes.inlined_at(self.snapshot).copied().collect();
        for delete_file in &deletes.delete_files {
            deletions
                .extend(self.engine.storage().deletions(&self.table.directory, delete_file, file).await?.within(..));
        }
        deletions.sort_unstable();
        deletions.dedup_by_key(|deletion| deletion.position);
        Ok(deletions)
    }

    /// Calls `visit` with each deleted row among some positions of a file, and the snapshot that deleted it.
    async fn visit_deleted(
        &self,
        file: FileId,
        among: &RoaringTreemap,
        mut visit: impl FnMut(RowLocation, Deletion),
    ) -> Result<()> {
        let mut deletions = self.deletions_of(file).await?;
        deletions.retain(|deletion| among.contains(deletion.position));
        if deletions.is_empty() {
            return Ok(());
        }
        let positions = Arc::new(deletions.iter().map(|deletion| deletion.position).collect());
        let mut rows = self.of(chosen([(file, positions)])).read(&Output::PLACE, &[]).await?;
        while let Some(batch) = rows.try_next().await? {
            for place in places(&batch)? {
                let position = place.in_file.map(|(_, position)| position);
                if let Ok(index) = deletions.binary_search_by_key(&position, |deletion| Some(deletion.position)) {
                    visit(place, deletions[index]);
                }
            }
        }
        Ok(())
    }
}

impl Transaction {
    /// Writes a step's new data files, which the commit will put in place, and returns them. The scan
    /// has all of the table's history.
    pub async fn compact(&mut self, scan: &Scan, past: &Past, step: &Step) -> Result<Vec<NewFile>> {
        let (table, files) =
            (&scan.table, step.files.iter().map(|id| scan.live_file(*id)).collect::<Result<Vec<_>>>()?);
        let mut inputs = BTreeMap::new();
        for file in &files {
            let all = file.all_positions();
            // This also refuses deletions of rows that the file does not have.
            let mut left_out = scan.hidden_rows(file).await?;
            if step.is_merge {
                left_out.clear();
                let note_unseen = |place: RowLocation, deletion: Deletion| {
                    left_out.extend((deletion.snapshot <= past.oldest.max(place.begin)).then_some(deletion.position));
                };
                scan.visit_deleted(file.id, &all, note_unseen).await?;
            }
            inputs.insert(file.id, Arc::new(all - left_out));
        }

        let reserved = [ROW_ID, SNAPSHOT_ID].into_iter().take(if step.is_merge { 2 } else { 1 });
        let layout = table.layout.with(reserved.map(|reserved| reserved.column()));
        let mut writer = self.destination(table).table_writer(layout, Purpose::Compaction)?;
        // A partition of a column that has changed its type since may not be the rows' partition now.
        let is_current = |value: &PartitionValue| {
            table.layout.column(value.key.column).is_some_and(|column| column.ty.leaf() == value.ty)
        };
        if let Some(first) = files.first().filter(|first| {
            step.is_merge || first.partition.iter().all(|partition| partition.values.iter().all(is_current))
        }) {
            writer = writer.beside(first)?;
        }
        if !step.z_order.is_empty() {
            writer = writer.in_z_order(ZOrder::sample(scan.of(chosen(inputs.clone())), &step.z_order).await?);
        }
        let outputs: Vec<_> = Output::columns(table).chain([Output::PlaceRow, Output::PlaceBegin]).collect();
        let mut rows =
            Scan { table: table.relaxed(), ..scan.of(chosen(inputs.clone())) }.read_in_order(&outputs).await?;
        while let Some(batch) = rows.try_next().await? {
            writer.write(batch).await?;
        }
        let outputs = writer.finish().await?.files;
        let (read, written) = (
            inputs.values().map(|rows| rows.len()).sum::<u64>(),
            outputs.iter().map(|file| file.record_count).sum::<u64>(),
        );
        if read != written {
            bail!(
                Corrupt,
                "files of table {} gave {written} rows to compact, but the catalog records {read}",
                table.name
            );
        }

        let storage = self.engine.storage();
        let retire = |file: &&DataFile| {
            (file.id, Some(table.directory.join(&file.object.path)).filter(|path| storage.contains(path)))
        };
        let succession = match step.is_merge {
            true => Succession::Merge(Arc::new(Retired {
                files: files.iter().map(retire).collect(),
                columns: past.columns.clone(),
            })),
            false => Succession::Rewrite,
        };
        self.moved = Some(Arc::new(Moved { table: table.clone(), succession, inputs, outputs: outputs.clone() }));
        Ok(outputs)
    }
}

impl Moved {
    pub fn table(&self) -> &Table {
        &self.table
    }

    /// The replacement, with every deletion up to the newest snapshot carried over to the new files.
    pub async fn change(&self, transaction: &Transaction) -> Result<Change> {
        transaction.engine.view().await?;
        let data = transaction.engine.state().table(self.table.id, ALL_HISTORY).await?;
        let scan = Scan::new(&transaction.engine, &self.table.relaxed(), data.clone(), data.head.id);
        let is_merge = matches!(self.succession, Succession::Merge(_));
        // A merged file may have several versions of a row, and a rewritten one does not say which it has.
        let key = |place: RowLocation| (place.row_id, is_merge.then_some(place.begin));
        let (mut inputs, mut deleted) = (Vec::new(), HashMap::new());
        for (id, copied) in &self.inputs {
            let deletes = data.deletes(scan.live_file(*id)?.id).cloned().unwrap_or_default();
            let seen = (deletes.delete_files_at(scan.snapshot).map(|file| file.id).collect(), deletes.inlined.len());
            inputs.push((
                DeleteFromFile { file: *id, removal: Removal::Rewrite(Vec::new()), seen },
                deletes.delete_files,
            ));
            scan.visit_deleted(*id, copied, |place, deletion| deleted.extend([(key(place), deletion.snapshot)]))
                .await?;
        }

        let (mut outputs, mut found) = (Vec::new(), 0);
        for written in &self.outputs {
            let mut deletions = Vec::new();
            if !deleted.is_empty() {
                let (mut own, file) = (TableState::default(), written.placed(FileId(0), scan.snapshot, None));
                own.apply(&Effect::AddFile(NewDataFile { file, written: written.clone(), mapping_id: None }))?;
                let mut rows = Scan { data: Arc::new(own), ..scan.clone() }.read(&Output::PLACE, &[]).await?;
                while let Some(batch) = rows.try_next().await? {
                    let deletion = |place: RowLocation| {
                        Some(Deletion { position: place.in_file?.1, snapshot: *deleted.get(&key(place))? })
                    };
                    deletions.extend(places(&batch)?.filter_map(deletion));
                }
            }
            deletions.sort_unstable();
            found += deletions.len();
            let (destination, dating) =
                (transaction.destination(&self.table), if is_merge { Dating::EachRow } else { Dating::WholeFile });
            let delete_file = match deletions.is_empty() {
                true => None,
                false => Some(destination.write_deletions(&written.object.path, deletions.into_iter(), dating).await?),
            };
            outputs.push((written.clone(), delete_file));
        }
        if found != deleted.len() {
            bail!(Corrupt, "table {} has rows that share an id, so its deletions cannot be moved", self.table.name);
        }
        Ok(Change::Replace(
            self.table.clone(),
            Arc::new(Replacement { succession: self.succession.clone(), inputs, outputs }),
        ))
    }
}
