//! Moving a table's inlined rows and deletions to Parquet.
//!
//! The files hold every version of every row with its id and its snapshot, and are back-dated to
//! the first of those. So each snapshot reads the same rows afterwards.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use futures::future::BoxFuture;

use crate::commit::{Change, Flush, FlushedDeletions, FlushedFile, Origin};
use crate::engine::{Engine, Purpose, Scan, Start, Transaction};
use crate::error::Result;
use crate::format::files::{Deletion, NewFile, ROW_ID, SNAPSHOT_ID, StoredPath};
use crate::format::ids::{FileId, SnapshotId, TableId};
use crate::format::inlined::InlinedRows;
use crate::format::table::Table;
use crate::state::{FileDeletes, TableState};
use crate::storage::Dating;

/// What a flush did for one table.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Flushed {
    /// The table's schema.
    pub schema: String,
    /// The table.
    pub table: String,
    /// The rows moved to Parquet, counting each version of an updated row.
    pub rows: u64,
}

pub fn flush_all(engine: &Engine) -> BoxFuture<'_, Result<Vec<Flushed>>> {
    Box::pin(async move {
        let tables = engine.view().await?.definitions.tables().map(|table| table.id).collect();
        let flushed = flush(engine, tables).await?;
        super::jobs::Job::Flush.record(engine, None).await?;
        Ok(flushed)
    })
}

/// Flushes each table that has anything inlined, in a commit of its own.
pub async fn flush(engine: &Engine, tables: Vec<TableId>) -> Result<Vec<Flushed>> {
    engine.committer()?;
    let flushed = super::for_each_table(tables, |table| flush_if_any(engine, table)).await?;
    // The rows have moved whatever becomes of this, and the scheduler's next round reports a failure that lasts.
    if !flushed.is_empty()
        && let Err(error) = tend_catalog(engine).await
    {
        tracing::warn!(%error, "the catalog could not be tended after a flush");
    }
    Ok(flushed)
}

/// For a write that finds a table's backlog full.
pub fn flush_one(engine: Engine, table: TableId) -> BoxFuture<'static, Result<()>> {
    Box::pin(async move { flush(&engine, vec![table]).await.map(drop) })
}

/// Keeps history quick to search, and a SQLite file no larger than it need be.
pub(super) async fn tend_catalog(engine: &Engine) -> Result<()> {
    let mut connection = engine.state().catalog.connection().await?;
    connection.summarize_history(engine.state().cached().snapshot.id).await?;
    connection.shrink().await
}

/// Removes the inlined tables of earlier layouts, which takes a commit even if they are empty.
pub(super) async fn drop_superseded(engine: &Engine) -> Result<()> {
    let tables = engine.state().catalog.connection().await?.tables_with_superseded().await?;
    let drop_from = async |table| {
        let superseded = engine.state().catalog.connection().await?.superseded_inlined_tables(table).await?;
        let flushed = if superseded.is_empty() { None } else { flush_table(engine, table, &superseded).await? };
        for name in superseded.iter().filter(|_| flushed.is_some()).collect::<Vec<_>>() {
            engine.state().catalog.connection().await?.drop_inlined_table(name).await?;
        }
        Ok(flushed)
    };
    super::for_each_table(tables, drop_from).await.map(drop)
}

async fn flush_if_any(engine: &Engine, table: TableId) -> Result<Option<Flushed>> {
    // Counting is cheaper than loading a table only to find nothing. If it fails, loading says why.
    let is_cached = engine.state().cached_table(table, SnapshotId::NEVER).is_some();
    if !is_cached && matches!(engine.state().catalog.connection().await?.backlog(table).await, Ok(0)) {
        return Ok(None);
    }
    flush_table(engine, table, &[]).await
}

#[tracing::instrument(name = "flush", skip(engine, superseded))]
async fn flush_table(engine: &Engine, table: TableId, superseded: &[String]) -> Result<Option<Flushed>> {
    let superseded = superseded.to_vec();
    let flush = |engine: Engine| async move {
        let mut total: Option<Flushed> = None;
        loop {
            let flushing = engine.transact(Origin::Maintenance, Start::Probed, |attempt| {
                // Another process's expiry removes files' rows without a snapshot, and the cache may still have them.
                if attempt.is_retry {
                    engine.state().forget_table(table);
                }
                Box::pin(write_files(&mut attempt.transaction, table, &superseded))
            });
            let (outcome, _) = flushing.await?;
            let Some((flushed, is_all)) = outcome else { return Ok(total) };
            metrics::counter!("rowlake_rows_flushed_total").increment(flushed.rows);
            total = Some(Flushed { rows: flushed.rows + total.map_or(0, |earlier| earlier.rows), ..flushed });
            if is_all {
                return Ok(total);
            }
        }
    };
    engine.ahead_of_queries(flush).await
}

/// Also says whether that was all. Of a backlog that is too large for memory it takes the earliest snapshots' rows.
async fn write_files(
    transaction: &mut Transaction,
    table: TableId,
    superseded: &[String],
) -> Result<Option<(Flushed, bool)>> {
    let (engine, newest) = (transaction.engine.clone(), transaction.view.snapshot.id);
    let Some(table) = transaction.view.definitions.table_by_id(table).cloned() else { return Ok(None) };
    let has_deletions = |deletes: &FileDeletes| deletes.inlined_at(newest).next().is_some();
    let slice = engine.state().earliest_rows(table.id, newest, engine.memory().slice_bytes()).await?;
    let (read_at, rows, data, superseded) = match slice {
        Some((last, rows)) => (last, rows, Arc::default(), &[][..]),
        None => {
            let mut data = engine.state().table(table.id, newest).await?;
            let rows = data.inlined().map(|rows| rows.select(|lifetime| lifetime.begin <= newest));
            let rows = rows.collect::<Result<_>>()?;
            if data.file_deletes().any(|(_, deletes)| has_deletions(deletes)) {
                // The merged delete file replaces those of the past too.
                data = engine.state().history_of_deletions(table.id).await?;
            }
            (newest, rows, data, superseded)
        }
    };
    let mut by_source: BTreeMap<i64, Vec<InlinedRows>> = BTreeMap::new();
    for rows in rows.into_iter().filter(|rows| rows.len() > 0) {
        by_source.entry(rows.source.schema_version).or_default().push(rows);
    }
    let deleted_from: Vec<_> = data.file_deletes().filter(|(_, deletes)| has_deletions(deletes)).collect();
    if by_source.is_empty() && deleted_from.is_empty() && superseded.is_empty() {
        return Ok(None);
    }
    transaction.check_rows_writable(&table)?;

    let writer = Writer { transaction, table: &table, read_at };
    let mut flush = Flush {
        read_at,
        is_slice: read_at < newest,
        files: Vec::new(),
        deletions: Vec::new(),
        superseded: superseded.to_vec(),
    };
    for parts in by_source.into_values() {
        flush.files.extend(writer.write_rows(parts).await?);
    }
    for (file, deletes) in deleted_from {
        flush.deletions.push(writer.merge_deletions(&data, *file, deletes).await?);
    }
    let rows = flush.files.iter().map(|flushed| flushed.file.record_count).sum();
    transaction.record(Change::Flush(table.clone(), Arc::new(flush)))?;
    Ok(Some((Flushed { schema: table.name.schema.clone(), table: table.name.table.clone(), rows }, read_at == newest)))
}

struct Writer<'a> {
    transaction: &'a Transaction,
    table: &'a Arc<Table>,
    read_at: SnapshotId,
}

impl Writer<'_> {
    /// Writes the rows of one inlined table, in the columns that they were written with.
    async fn write_rows(&self, parts: Vec<InlinedRows>) -> Result<Vec<FlushedFile>> {
        let Some(source) = parts.first().map(|rows| rows.source.clone()) else { return Ok(Vec::new()) };
        Table { layout: source.layout.clone(), ..Table::clone(self.table) }.check_readable()?;
        let layout = source.layout.with([ROW_ID.column(), SNAPSHOT_ID.column()]);
        let mut writer = self.transaction.destination(self.table).table_writer(layout.clone(), Purpose::Flush)?;
        for rows in &parts {
            let reserved = [&rows.row_ids, &rows.begins].map(|ints| Arc::new(ints.clone()) as ArrayRef);
            writer
                .write(RecordBatch::try_new(layout.arrow.clone(), [rows.values.columns(), &reserved].concat())?)
                .await?;
        }
        let written = writer.finish().await?;

        let versions: Vec<_> = parts.iter().flat_map(InlinedRows::versions).collect();
        let mut rest = written.arrivals.into_iter().map(|arrival| versions[arrival as usize]);
        let mut flushed = Vec::new();
        for file in written.files {
            let rows: Vec<_> = rest.by_ref().take(file.record_count as usize).collect();
            let ends = (0..).zip(&rows).map(|(position, row)| Deletion { position, snapshot: row.lifetime.end });
            let ends: Vec<_> = ends.filter(|deletion| deletion.snapshot <= self.read_at).collect();
            let ended =
                if ends.is_empty() { None } else { Some(self.write_deletions(&file.object.path, &ends).await?) };
            flushed.push(FlushedFile { rows, source: source.clone(), file, ended });
        }
        Ok(flushed)
    }

    /// Writes one delete file with all of a data file's deletions, each at its earliest snapshot.
    async fn merge_deletions(
        &self,
        data: &Arc<TableState>,
        data_file: FileId,
        deletes: &FileDeletes,
    ) -> Result<FlushedDeletions> {
        let count = deletes.inlined_at(self.read_at).count();
        let Some(file) = data.file(data_file) else { return Ok(FlushedDeletions { data_file, count, merged: None }) };
        let scan = Scan::new(&self.transaction.engine, self.table, data.clone(), self.read_at);
        let deletions = scan.deletions_of(data_file).await?;
        let merged = self.write_deletions(&file.object.path, &deletions).await?;
        Ok(FlushedDeletions { data_file, count, merged: Some((deletes.delete_files.clone(), merged)) })
    }

    async fn write_deletions(&self, data_file: &StoredPath, deletions: &[Deletion]) -> Result<NewFile> {
        self.transaction
            .destination(self.table)
            .write_deletions(data_file, deletions.iter().copied(), Dating::EachRow)
            .await
    }
}
