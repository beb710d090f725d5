//! How a table stands, and what maintenance would do for it.

use super::Goal;
use super::compact::{is_automatic, planned};
use crate::engine::{Engine, Scan, time_column};
use crate::error::Result;
use crate::format::table::Table;
use crate::state::LakeSnapshot;

pub struct Status {
    pub rows: u64,
    /// Of each data file.
    pub file_sizes: Vec<u64>,
    /// The rows that are in no file yet.
    pub inlined_rows: u64,
    /// The catalog's rows that wait for a flush, among them deletions and ended rows.
    pub backlog: u64,
    /// The rows that files hold, and those of them that are deleted.
    pub stored_rows: u64,
    pub deleted_rows: u64,
    /// What a round of maintenance would do, for people to read.
    pub next: Vec<String>,
}

fn counted(count: u64, what: &str) -> String {
    format!("{count} {what}{}", if count == 1 { "" } else { "s" })
}

pub async fn status(engine: &Engine, view: &LakeSnapshot, table: &std::sync::Arc<Table>) -> Result<Status> {
    let snapshot = view.snapshot.id;
    let scan = Scan::new(engine, table, engine.state().table_for(table.id, snapshot, Some(&[])).await?, snapshot);
    let files: Vec<_> = scan.data.files_at(snapshot).collect();
    let stored_rows: u64 = files.iter().map(|file| file.record_count).sum();
    let (filed, inlined_rows) = (scan.live_rows(&files).await?, scan.data.inlined_count(snapshot));
    let backlog = engine.state().catalog.connection().await?.backlog(table.id).await?;

    let mut next = Vec::new();
    next.extend(
        time_column(table, &view.options)
            .map(|column| format!("delete rows whose {} is past their time to live", column.name)),
    );
    next.extend((backlog > 0).then(|| format!("flush {}", counted(backlog, "inlined change"))));
    for (goal, verb) in [(Goal::Merge, "merge"), (Goal::Rewrite, "rewrite")] {
        let (old, new) = if is_automatic(view, table) { planned(engine, table.id, &goal).await? } else { (0, 0) };
        next.extend((old > 0).then(|| format!("{verb} {} into {new}", counted(old, "file"))));
    }
    Ok(Status {
        rows: filed + inlined_rows,
        file_sizes: files.iter().map(|file| file.object.size).collect(),
        inlined_rows,
        backlog,
        stored_rows,
        deleted_rows: stored_rows.saturating_sub(filed),
        next,
    })
}
