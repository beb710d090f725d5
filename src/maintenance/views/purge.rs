//! A view's part in `PURGE`. Nothing tells which of its rows a purged row went into, so all of its history is erased.

use std::collections::BTreeSet;

use datafusion::logical_expr::lit;

use crate::engine::{Engine, Transaction};
use crate::error::Result;
use crate::format::files::StoredPath;
use crate::format::materialized::{MaterializedView, Needed, STATE_TAG, VIEW_TAG, from_tag};
use crate::format::table::Table;

/// Erases each view, dropped ones too, that has read a table itself or through other views, with its totals. Returns their
/// folders, and adds to `beyond_reach` the views of which that cannot be told.
pub async fn erase_readers(
    transaction: &mut Transaction,
    table: &Table,
    beyond_reach: &mut Vec<String>,
) -> Result<Vec<StoredPath>> {
    let mut connection = transaction.engine.state().catalog.connection().await?;
    let (views, states) = (connection.tag_values(VIEW_TAG).await?, connection.tag_values(STATE_TAG).await?);
    drop(connection);
    let (mut read, mut erased, mut folders) = (vec![table.uuid], BTreeSet::new(), Vec::new());
    while let Some(source) = read.pop() {
        let reads = |view: MaterializedView| {
            view.needs.iter().any(|need| matches!(need.object, Needed::Table { uuid, .. } if uuid == source))
        };
        let readers = views.iter().filter(|(_, tag)| from_tag(tag).is_ok_and(reads));
        let totals = states.iter().filter(|(_, owner)| owner.parse() == Ok(source));
        for id in Vec::from_iter(readers.chain(totals).map(|(id, _)| *id)) {
            if erased.insert(id) {
                let history = transaction.history_of(id).await?;
                transaction.amend(&history, &history.versions_matching(&lit(true)).await?, |_| true).await?;
                read.push(history.table.uuid);
                folders.push(history.table.directory.clone());
            }
        }
    }
    let is_unknown = |tag: &str| from_tag::<MaterializedView>(tag).map_or(true, |view| view.is_opaque);
    for (id, _) in views.iter().filter(|(id, tag)| !erased.contains(id) && is_unknown(tag)) {
        let name = &transaction.history_of(*id).await?.table.name;
        beyond_reach.push(format!("materialized view {name}, which reads a table function or a past snapshot"));
    }
    Ok(folders)
}

/// Computes the erased views anew. One that fails says so in `materialized_views()`, and reads run its query meanwhile.
pub async fn refresh_erased(engine: &Engine) -> Result<()> {
    for view in Vec::from_iter(engine.view().await?.definitions.materialized_views().cloned()) {
        if view.materialized_view().is_ok_and(|(_, refresh)| refresh.time.is_none()) {
            super::refresh(engine, &view).await.ok();
        }
    }
    Ok(())
}
