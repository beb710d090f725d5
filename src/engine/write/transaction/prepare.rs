//! Turning what a transaction did to a table into changes that apply to the newest snapshot.
//!
//! Conflicts between rows are found only now, and delete files are written only now, since those
//! must include what others have deleted meanwhile.

use std::sync::Arc;

use arrow::array::{BooleanArray, Int64Array, RecordBatch};
use roaring::RoaringTreemap;

use super::Transaction;
use super::check::check;
use super::pending::{Added, Pending};
use super::removal::{copies_on_write, copy_survivors, record_positions};
use crate::commit::{Change, NewRows};
use crate::engine::read::scan::Scan;
use crate::engine::write::destination::{Destination, RowIds};
use crate::error::Result;
use crate::format::column::Column;
use crate::format::files::{NewFile, ROW_ID};
use crate::format::ids::{FileId, PROVISIONAL};
use crate::format::layout::Layout;
use crate::state::LakeSnapshot;

pub async fn changes(transaction: &Transaction, pending: &Pending, newest: &LakeSnapshot) -> Result<Vec<Change>> {
    let (table, mut changes) = (&pending.table, Vec::new());
    let deletes =
        pending.inlined.iter().any(|key| key.1.0 >= 0) || pending.from_files.keys().any(|file| file.0 < PROVISIONAL);
    if table.id.0 >= 0 && (deletes || pending.decisive > 0 || pending.claims_keys) {
        changes = Box::pin(check(transaction, pending, newest)).await?;
    }
    for added in &pending.added {
        let rows = match &added.rows {
            rows if pending.inlined.is_empty() && pending.from_files.is_empty() => vec![rows.clone()],
            NewRows::Inlined { values, .. } => surviving_rows(pending, added, values)?,
            NewRows::File(file, _) => Box::pin(surviving_file(transaction, pending, added, file)).await?,
        };
        for rows in rows {
            match rows {
                NewRows::Inlined { values, row_ids, .. } if added.table.layout != table.layout => {
                    let refitted =
                        Box::pin(refit(transaction.destination(table), &added.table.layout, &values, row_ids)).await?;
                    changes.extend(refitted.into_iter().map(|rows| Change::Insert(table.clone(), rows.into())));
                }
                rows => changes.push(Change::Insert(table.clone(), rows.into())),
            }
        }
    }
    Ok(changes)
}

/// Rows that were to be inlined before the transaction altered their table. They may need a file now.
async fn refit(
    destination: Destination<'_>,
    written_for: &Layout,
    values: &RecordBatch,
    row_ids: Option<Int64Array>,
) -> Result<Vec<NewRows>> {
    let mut values = destination.table.refit(written_for, values)?;
    let mut writer = destination.row_writer(if row_ids.is_some() { RowIds::Kept } else { RowIds::New })?;
    if let Some(ids) = row_ids {
        values = RecordBatch::try_new(
            destination.layout_with_ids().arrow.clone(),
            [values.columns(), &[Arc::new(ids)]].concat(),
        )?;
    }
    writer.write(values).await?;
    writer.finish().await
}

/// Own inlined rows, less those deleted again. Provisional ids make way for real ones.
fn surviving_rows(pending: &Pending, added: &Added, values: &RecordBatch) -> Result<Vec<NewRows>> {
    let ids = added.row_ids();
    let alive: BooleanArray =
        ids.values().iter().map(|id| Some(!pending.inlined.contains(&(*id, added.begin)))).collect();
    let values = arrow::compute::filter_record_batch(values, &alive)?;
    let kept: Int64Array = ids
        .iter()
        .zip(&alive)
        .filter_map(|(id, alive)| id.filter(|id| alive == Some(true) && *id < PROVISIONAL))
        .collect();
    let rows = (values.num_rows() > 0)
        .then(|| NewRows::inlined(&added.table.layout, values, Some(kept).filter(|kept| !kept.is_empty())));
    rows.into_iter().collect()
}

/// An own file, with the deletion of its rows that were deleted again.
async fn surviving_file(
    transaction: &Transaction,
    pending: &Pending,
    added: &Added,
    file: &NewFile,
) -> Result<Vec<NewRows>> {
    let Some(from) = pending.from_files.get(&FileId(added.first_id)) else { return Ok(vec![added.rows.clone()]) };
    if from.is_whole || from.positions.len() == file.record_count {
        return Ok(Vec::new());
    }
    let destination = transaction.destination(&pending.table);
    // The commit checks NOT NULL by a file's statistics, in which deleted rows still count.
    let forbids_null =
        |column: &Column| !column.nullable && file.stats.get(&column.id).is_none_or(|stats| stats.null_count > 0);
    if !copies_on_write(destination)? && !pending.table.columns().iter().any(forbids_null) {
        let removal =
            record_positions(destination, &file.object.path, from.positions.clone(), RoaringTreemap::new()).await?;
        return Ok(vec![NewRows::File(file.clone(), Some(removal))]);
    }
    let own = Scan::new(&transaction.engine, &pending.table, pending.own(), transaction.view.snapshot.id);
    let layout = if file.layout.column(ROW_ID.0).is_some() {
        destination.layout_with_ids()
    } else {
        pending.table.layout.clone()
    };
    let survivors = copy_survivors(destination, &own, FileId(added.first_id), &from.positions, layout).await?;
    Ok(survivors.into_iter().map(|file| NewRows::File(file, None)).collect())
}
