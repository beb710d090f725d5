//! Flushing a table and exporting it, when asked to or when its option says so.

use futures::future::BoxFuture;

use super::{flush, for_each_table};
use crate::engine::{Engine, Scan};
use crate::error::{ErrorKind, Result, bail, error};
use crate::format::ids::TableId;
use crate::format::options::EXPORT;
use crate::interop::{self, Exported, TableFormat};

/// How often an export begins again because compaction or another export got ahead of it.
const RETRIES: usize = 5;

/// Unless `always`, it gives `None` where the last version has the table's rows.
pub fn export(
    engine: &Engine,
    table: TableId,
    format: TableFormat,
    always: bool,
) -> BoxFuture<'_, Result<Option<Exported>>> {
    Box::pin(async move {
        for _ in 0..RETRIES {
            match attempt(engine, table, format, always).await {
                Err(error) if error.kind() == ErrorKind::Conflict => {}
                outcome => return outcome,
            }
        }
        attempt(engine, table, format, always).await
    })
}

async fn attempt(engine: &Engine, id: TableId, format: TableFormat, always: bool) -> Result<Option<Exported>> {
    let before = engine.view().await?;
    flush(engine, vec![id]).await?;
    // Beside steady writes the newest snapshot has inlined rows again. One from before the flush has none.
    for view in [engine.view().await?, before] {
        let table = view.definitions.table_by_id(id).ok_or_else(|| error!(NotFound, "the table has been dropped"))?;
        let data = engine.state().table(id, view.snapshot.id).await?;
        if data.inlined_count(view.snapshot.id) == 0 {
            return interop::export(&Scan::new(engine, table, data, view.snapshot.id), &view.options, format, always)
                .await;
        }
    }
    bail!(Conflict, "the table still has inlined rows after a flush")
}

/// Exports those of some tables that opt in and have changed, and drops the exports of tables that no snapshot has.
pub(super) async fn export_scheduled(engine: &Engine, tables: Vec<TableId>) -> Result<Vec<Exported>> {
    let (view, mut due) = (engine.cached_view(), Vec::new());
    for (table, format) in interop::exports(engine).await? {
        let is_dropped = view.definitions.table_by_id(table).is_none();
        if is_dropped && !engine.state().catalog.connection().await?.has_had_table(table).await? {
            interop::drop_export(engine, table, format).await?;
        }
    }
    for table in tables.into_iter().filter_map(|table| view.definitions.table_by_id(table)) {
        let chosen = view.options.of::<String>(table, EXPORT)?.unwrap_or_default();
        let formats = TableFormat::ALL.into_iter().filter(|format| chosen == format.name() || chosen == "both");
        due.extend(formats.map(|format| (table.id, format)));
    }
    drop(view);
    for_each_table(due, |(table, format)| export(engine, table, format, false)).await
}
