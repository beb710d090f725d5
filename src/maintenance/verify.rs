//! Looking for damage.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, Scalar};
use arrow::compute::kernels::{cmp, numeric};
use arrow::datatypes::{DataType, UInt64Type};
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt, stream};
use roaring::RoaringTreemap;

use crate::catalog::ListedFile;
use crate::engine::{Engine, Output, Scan, ScanRows, ViewReader, first_duplicate, misplaced, places};
use crate::error::{Error, ErrorKind, Result, bail, error};
use crate::format::files::DataFile;
use crate::format::ids::SnapshotId;
use crate::format::stats::FileColumnStats;
use crate::format::table::Table;
use crate::state::{FileChunk, LakeSnapshot, StatsArrays};

const CHECKERS: usize = 8;

/// A failure to look is no fault of the lake, unless it is of a kind that would recur.
fn fault(outcome: Result<()>) -> Result<Option<Error>> {
    match outcome {
        Err(error) if matches!(error.kind(), ErrorKind::Corrupt | ErrorKind::Invalid | ErrorKind::Unsupported) => {
            Ok(Some(error))
        }
        other => other.map(|()| None),
    }
}

/// Damage may keep one check from running, and the others then still do.
fn or_fault<T: Default>(outcome: Result<T>, faults: &mut Vec<Error>) -> Result<T> {
    outcome.or_else(|error| fault(Err(error)).map(|fault| faults.extend(fault)).map(|()| T::default()))
}

#[tracing::instrument(skip(engine))]
pub fn verify(engine: &Engine, deep: bool) -> BoxFuture<'_, Result<Vec<Error>>> {
    Box::pin(async move {
        let (view, catalog) = (engine.view().await?, &engine.state().catalog);
        let (mut faults, mut damaged) = (Vec::new(), Vec::new());
        let broken = or_fault(catalog.connection().await?.faults().await, &mut faults)?;
        faults.extend(broken);
        let misdated = or_fault(misdated(engine, view.snapshot.id).await, &mut faults)?;
        faults.extend(misdated);
        let wrong = or_fault(catalog.connection().await?.wrong_summaries(view.snapshot.id).await, &mut faults)?;
        faults.extend(wrong);
        let listed = stream::iter(or_fault(catalog.connection().await?.listed_files().await, &mut faults)?);
        let check = async |file: ListedFile| {
            let path = file.path();
            (async { engine.storage().locate(&path)?.check_size(file.object.size).await }.await, path)
        };
        let mut checks = listed.map(check).buffered(CHECKERS).boxed();
        while let Some((outcome, path)) = checks.next().await {
            damaged.extend(fault(outcome)?.map(|fault| (path.file_name().to_owned(), fault)));
        }
        if !damaged.is_empty() {
            // A cleanup may have taken some since they were listed.
            let named = or_fault(catalog.connection().await?.file_names(false).await.map(Some), &mut faults)?;
            damaged.retain(|(name, _)| named.as_ref().is_none_or(|named| named.contains(name)));
        }
        for table in view.definitions.tables().filter(|table| table.damage.is_none()).collect::<Vec<_>>() {
            let mut found = Vec::new();
            let last = fault(check_table(engine, &view, table, deep, &mut found).await)?;
            let is_new = |fault: &Error| damaged.iter().all(|(name, _)| !fault.to_string().contains(name));
            faults.extend(
                found
                    .into_iter()
                    .chain(last)
                    .filter(is_new)
                    .map(|fault| fault.context(format_args!("table {}", table.name))),
            );
        }
        faults.extend(damaged.into_iter().map(|(_, fault)| fault));
        // A view's query would only meet the same damage again.
        let (reader, deep) = (ViewReader::new(engine, &view, Default::default()), deep && faults.is_empty());
        for table in Vec::from_iter(view.definitions.materialized_views().filter(|table| table.damage.is_none())) {
            faults.extend(match reader.verify(table, deep).await {
                Err(error) if error.kind() == ErrorKind::NotFound => Some(error),
                outcome => fault(outcome)?,
            });
        }
        Ok(faults)
    })
}

async fn misdated(engine: &Engine, newest: SnapshotId) -> Result<Option<Error>> {
    let (times, now) =
        (engine.state().catalog.connection().await?.snapshot_times(SnapshotId(0), newest).await?, engine.state().now());
    let mut ahead = times.iter().filter(|(_, time)| time.is_far_ahead_of(now));
    let mut pairs = times.iter().zip(times.iter().skip(1));
    let disorder =
        pairs.find(|(first, second)| first.1.is_far_ahead_of(second.1)).map(|((id, time), (next, earlier))| {
            error!(
                Invalid,
                "snapshot {id} is dated {time}, and snapshot {next} {earlier}; one of their clocks was wrong"
            )
        });
    let future = ahead.next().map(|(id, time)| {
        let others = match ahead.count() {
            0 => String::new(),
            count => format!(", as are {count} later ones"),
        };
        error!(
            Invalid,
            "snapshot {id} is dated {time}, far in the future{others}; its writer's clock or this one is wrong"
        )
    });
    Ok(future.or(disorder))
}

async fn check_table(
    engine: &Engine,
    view: &LakeSnapshot,
    table: &Arc<Table>,
    deep: bool,
    faults: &mut Vec<Error>,
) -> Result<()> {
    // What is cached would hide damage that is newer.
    let data = engine.state().history(table.id).await?;
    let scan = Scan::new(engine, &table.relaxed(), data.clone(), view.snapshot.id);
    let deep = deep && table.check_readable().is_ok();
    for column in table.columns().iter().filter(|_| deep).collect::<Vec<_>>() {
        engine.state().load_stats(table.id, &data, column).await?;
    }
    for chunk in data.file_chunks() {
        for (index, file) in chunk.files.iter().enumerate() {
            let checking = async {
                engine.storage().check_footer(&table.directory, file).await?;
                if deep {
                    engine.storage().check_bytes(&table.directory, &file.object).await?;
                }
                scan.deletions_of(file.id).await?;
                scan.hidden_rows(file).await?;
                if deep && data.sees(file, scan.snapshot) {
                    check_statistics(&scan, file, chunk, index).await
                } else {
                    Ok(())
                }
            };
            faults.extend(fault(checking.await)?);
        }
    }
    if !deep || !faults.is_empty() {
        return table.key().and(engine.checks(table)).map(drop);
    }
    faults.extend(fault(check_key(&scan).await)?);
    faults.extend(fault(scan.check_constraints().await)?);
    check_rows(scan, table).await
}

async fn check_key(scan: &Scan) -> Result<()> {
    let Some(key) = scan.table.key()? else { return Ok(()) };
    match first_duplicate(&key, scan.clone(), std::slice::from_ref(scan), 1).await? {
        Some(shown) => bail!(Corrupt, "several rows have the primary key {shown}; an upsert of it leaves one"),
        None => Ok(()),
    }
}

/// Reads a whole file. Pruning trusts its partition, its bounds and its counts of NULLs.
async fn check_statistics(scan: &Scan, file: &DataFile, chunk: &FileChunk, index: usize) -> Result<()> {
    let (columns, path) = (scan.table.columns(), &file.object.path.text);
    let whole = scan.of(ScanRows::of_file(file.id, None));
    let (mut rows, mut nulls) =
        (whole.read(&Vec::from_iter(Output::columns(&scan.table)), &[]).await?, vec![0; columns.len()]);
    while let Some(batch) = rows.try_next().await? {
        if let Some(column) = misplaced(&scan.table, file, &batch) {
            bail!(
                Corrupt,
                "file {path} has values of column {:?} outside the partition that the catalog records",
                column.name
            );
        }
        for ((column, values), nulls) in columns.iter().zip(batch.columns()).zip(&mut nulls) {
            *nulls += values.null_count() as u64;
            let Some(stats) = chunk.stats(column) else { continue };
            if !encloses(&stats, index, values)? {
                bail!(
                    Corrupt,
                    "file {path} has values of column {:?} outside the bounds that the catalog records",
                    column.name
                );
            }
        }
    }
    for (column, nulls) in columns.iter().zip(nulls) {
        let recorded =
            chunk.stats(column).and_then(|stats| stats.null_counts.as_primitive::<UInt64Type>().iter().nth(index)?);
        if let Some(recorded) = recorded.filter(|recorded| *recorded != nulls) {
            bail!(
                Corrupt,
                "file {path} has {nulls} NULLs in column {:?}, but the catalog records {recorded}",
                column.name
            );
        }
    }
    Ok(())
}

fn encloses(stats: &StatsArrays, index: usize, values: &ArrayRef) -> Result<bool> {
    let [min, max] = [&stats.min, &stats.max].map(|bounds| comparable(&bounds.slice(index, 1)).map(Scalar::new));
    let values = comparable(values)?;
    Ok(cmp::lt(&values, &min?)?.true_count() + cmp::gt(&values, &max?)?.true_count() == 0)
}

/// Arrow takes `-0.0` to be less than `0.0`, and adding zero makes them one.
fn comparable(values: &ArrayRef) -> Result<ArrayRef> {
    if !values.data_type().is_floating() {
        return Ok(values.clone());
    }
    Ok(numeric::add(&arrow::compute::cast(values, &DataType::Float64)?, &Float64Array::new_scalar(0.0))?)
}

/// No live row is there twice, has a NULL that its column forbids, or is outside the table's own statistics,
/// which DuckDB plans by.
async fn check_rows(scan: Scan, table: &Table) -> Result<()> {
    let (totals, mut recorded) =
        scan.engine.state().catalog.connection().await?.table_stats(table.id).await?.unwrap_or_default();
    let mut columns = Vec::new();
    for column in table.columns() {
        let known = recorded.remove(&column.id).unwrap_or_default();
        let stats =
            FileColumnStats { min: known.min, max: known.max, contains_nan: known.contains_nan, null_count: None };
        let bounds = column.ty.leaf().filter(|ty| ty.has_bounds()).map(|ty| StatsArrays::new(ty, &[Some(&stats)]));
        columns.push((column, known.contains_null, bounds.transpose()?));
    }
    let outputs: Vec<_> = Output::PLACE.into_iter().chain(Output::columns(table)).collect();
    let (mut rows, mut seen) = (scan.read(&outputs, &[]).await?, RoaringTreemap::new());
    while let Some(batch) = rows.try_next().await? {
        if let Some(place) = places(&batch)?.find(|place| !seen.insert(place.row_id.cast_unsigned())) {
            bail!(Corrupt, "two rows have the id {}", place.row_id);
        }
        for ((column, contains_null, bounds), values) in columns.iter().zip(&batch.columns()[Output::PLACE.len()..]) {
            if values.null_count() > 0 && (!column.nullable || table.is_in_key(column.id)) {
                bail!(Corrupt, "column {:?} is NOT NULL, and has a NULL", column.name);
            }
            let is_enclosed = bounds.as_ref().map_or(Ok(true), |bounds| encloses(bounds, 0, values))?;
            if !is_enclosed || (values.null_count() > 0 && *contains_null == Some(false)) {
                bail!(Corrupt, "column {:?} has values that the table's statistics rule out", column.name);
            }
        }
    }
    if let Some(id) = seen.max().filter(|id| id.cast_signed() >= totals.next_row_id) {
        bail!(Corrupt, "row id {id} will be given out again");
    }
    Ok(())
}
