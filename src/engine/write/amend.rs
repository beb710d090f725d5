//! Taking row versions out of all of a table's history.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::compute::filter_record_batch;
use datafusion::common::DFSchema;
use datafusion::logical_expr::Expr;
use futures::TryStreamExt;
use roaring::RoaringTreemap;

use crate::commit::{Amendment, Change, Successor};
use crate::engine::Transaction;
use crate::engine::optimizer::{compile, this_moment};
use crate::engine::read::scan::{Output, RowLocation, Scan, ScanRows, places};
use crate::error::{Result, bail, error};
use crate::format::files::{DataFile, Deletion, ROW_ID, SNAPSHOT_ID};
use crate::format::ids::{FileId, TableId};
use crate::format::inlined::VersionKey;
use crate::format::table::Table;
use crate::state::Retired;
use crate::storage::{Dating, FileWriter};

/// Row versions, by where they are.
#[derive(Default)]
pub struct Versions {
    pub in_files: BTreeMap<FileId, RoaringTreemap>,
    inlined: Vec<VersionKey>,
    row_ids: RoaringTreemap,
}

impl Versions {
    fn add(&mut self, place: RowLocation) {
        match place.in_file {
            Some((file, position)) => drop(self.in_files.entry(file).or_default().insert(position)),
            None => self.inlined.push((place.row_id, place.begin)),
        }
        self.row_ids.insert(place.row_id.cast_unsigned());
    }

    /// How many rows they are versions of.
    pub fn rows(&self) -> u64 {
        self.row_ids.len()
    }

    fn count(&self) -> u64 {
        self.in_files.values().map(RoaringTreemap::len).sum::<u64>() + self.inlined.len() as u64
    }
}

impl Scan {
    /// Every row version that the catalog has, whether or not a snapshot sees it.
    fn of_all_versions(&self) -> Self {
        let files = self.data.file_chunks().flat_map(|chunk| &chunk.files).map(|file| (file.id, None)).collect();
        self.of(ScanRows::Chosen { files, inlined: self.data.inlined().cloned().collect() })
    }

    pub async fn versions_matching(&self, condition: &Expr) -> Result<Versions> {
        let named = condition.column_refs();
        let is_named = |index: &usize| named.iter().any(|column| column.name == self.table.columns()[*index].name);
        let outputs: Vec<_> = Output::PLACE
            .into_iter()
            .chain((0..self.table.columns().len()).filter(is_named).map(Output::Column))
            .collect();
        let test = compile(
            condition.clone(),
            &Arc::new(DFSchema::try_from(Output::schema(&self.table, &outputs))?),
            &this_moment(),
        )?;
        let (mut rows, mut found) =
            (self.of_all_versions().read(&outputs, std::slice::from_ref(condition)).await?, Versions::default());
        while let Some(batch) = rows.try_next().await? {
            if let Some(passes) = test.evaluate(&batch)?.into_array(batch.num_rows())?.as_boolean_opt() {
                places(&filter_record_batch(&batch, passes)?)?.for_each(|place| found.add(place));
            }
        }
        found.inlined.sort_unstable();
        Ok(found)
    }

    /// How many other versions the same rows have.
    pub async fn count_others(&self, versions: &Versions) -> Result<u64> {
        if versions.row_ids.is_empty() {
            return Ok(0);
        }
        let (mut rows, mut all) = (self.of_all_versions().read(&Output::PLACE, &[]).await?, 0_u64);
        while let Some(batch) = rows.try_next().await? {
            all +=
                places(&batch)?.filter(|place| versions.row_ids.contains(place.row_id.cast_unsigned())).count() as u64;
        }
        Ok(all.saturating_sub(versions.count()))
    }
}

impl Transaction {
    /// All that the catalog has of a table, which may have been dropped, in its last columns.
    pub async fn history_of(&self, id: TableId) -> Result<Scan> {
        let (state, gone) = (self.engine.state(), || error!(Conflict, "a dropped table has expired meanwhile"));
        let table = match self.view.definitions.table_by_id(id) {
            Some(table) => table.clone(),
            None => {
                let mut connection = state.catalog.connection().await?;
                let last = connection.last_snapshot_of(id, self.view.snapshot.id).await?.ok_or_else(gone)?;
                connection.definitions(last).await?.table_by_id(id).cloned().ok_or_else(gone)?
            }
        };
        let data = state.history(id).await?;
        Ok(Scan::new(&self.engine, &table.relaxed(), data.clone(), data.head.id))
    }

    /// Writes each file that holds some of the versions anew without them. The old ones are scheduled for deletion if
    /// `deletes` says so.
    pub async fn amend(&mut self, history: &Scan, gone: &Versions, deletes: impl Fn(FileId) -> bool) -> Result<()> {
        let (table, storage) = (&history.table, self.engine.storage().clone());
        let (mut files, mut successors) = (Vec::new(), Vec::new());
        for (file, positions) in
            gone.in_files.iter().filter_map(|(id, positions)| Some((history.data.file(*id)?, positions)))
        {
            files.push((
                file.id,
                Some(table.directory.join(&file.object.path)).filter(|path| deletes(file.id) && storage.contains(path)),
            ));
            let kept = file.all_positions() - positions;
            if !kept.is_empty() {
                successors.extend(self.write_successors(history, file, kept).await?);
            }
        }
        let mut inlined = BTreeMap::new();
        for rows in history.data.inlined() {
            for (_, version) in rows.find(&gone.inlined) {
                inlined
                    .entry(&rows.source.name)
                    .or_insert_with(|| (rows.source.clone(), Vec::new()))
                    .1
                    .push(version.key());
            }
        }
        inlined.values_mut().for_each(|(_, keys)| keys.sort_unstable());
        let (columns, _) = self.engine.state().catalog.connection().await?.column_history(table.id).await?;
        let (seen, inlined, retired) =
            (history.data.unheld(), inlined.into_values().collect(), Arc::new(Retired { files, columns }));
        self.invalidate_views(table)?;
        self.record(Change::Amend(table.clone(), Arc::new(Amendment { seen, inlined, retired, successors })))
    }

    /// The rows keep their order, and the columns of the file's first snapshot, which is what DuckDB expects of it.
    async fn write_successors(&self, history: &Scan, file: &DataFile, kept: RoaringTreemap) -> Result<Vec<Successor>> {
        let layout = self.engine.state().catalog.connection().await?.layout(history.table.id, file.begin).await?;
        let table = Table { layout, ..Table::clone(&history.table) }.relaxed();
        table.check_readable()?;
        let reserved = [ROW_ID].into_iter().chain(file.partial_max.map(|_| SNAPSHOT_ID));
        let (layout, destination) =
            (table.layout.with(reserved.map(|reserved| reserved.column())), self.destination(&table));
        let site = destination.site()?;
        let mut writer =
            FileWriter::new(site.storage, &table.directory, layout, site.settings()?, site.staged)?.unsplit();
        if let Some(partition) = &file.partition {
            writer = writer.in_partition(partition.clone(), file.folders().to_owned());
        }
        let outputs: Vec<_> = Output::columns(&table).chain([Output::PlaceRow, Output::PlaceBegin]).collect();
        let mut rows = Scan { table: table.clone(), ..history.of(ScanRows::of_file(file.id, Some(kept.clone()))) }
            .read_in_order(&outputs)
            .await?;
        while let Some(batch) = rows.try_next().await? {
            writer.write(batch).await?;
        }

        let mut deletions = history.deletions_of(file.id).await?;
        deletions.retain(|deletion| kept.contains(deletion.position));
        deletions.iter_mut().for_each(|deletion| deletion.position = kept.rank(deletion.position) - 1);
        let (mut successors, mut start) = (Vec::new(), 0);
        for written in writer.finish().await? {
            let own =
                deletions.iter().filter(|deletion| (start..start + written.record_count).contains(&deletion.position));
            let own: Vec<_> =
                own.map(|deletion| Deletion { position: deletion.position - start, ..*deletion }).collect();
            let deleted = match own.is_empty() {
                true => None,
                false => {
                    Some(destination.write_deletions(&written.object.path, own.into_iter(), Dating::EachRow).await?)
                }
            };
            start += written.record_count;
            successors.push(Successor { of: file.clone(), file: written, deleted });
        }
        if start != kept.len() {
            bail!(
                Corrupt,
                "file {} gave {start} rows to keep, but the catalog records {}",
                file.object.path.text,
                kept.len()
            );
        }
        Ok(successors)
    }
}
