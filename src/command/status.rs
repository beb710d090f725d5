//! `rowlake status`: the rows of `table_status`, for people.

use std::io::{self, Write};

use crate::Lake;
use crate::datafusion::common::ScalarValue;
use indicatif::{BinaryBytes, HumanCount};
use serde::Deserialize;

use crate::command::Result;
use crate::command::args::{Format, Status};
use crate::command::grid::printable;
use crate::command::print::{self, counted};

const LONGEST_BAR: u64 = 20;

#[derive(Deserialize)]
struct Table {
    schema_name: String,
    table_name: String,
    rows: u64,
    files: u64,
    bytes: u64,
    inlined_rows: u64,
    backlog: u64,
    deleted_rows: u64,
    deleted_share: f64,
    file_sizes: Vec<SizeClass>,
    snapshots: Vec<Snapshot>,
    next: Vec<String>,
}

#[derive(Deserialize)]
struct SizeClass {
    below: Option<u64>,
    files: u64,
}

#[derive(Deserialize)]
struct Snapshot {
    version: u64,
    timestamp: String,
    operation: String,
}

#[derive(Deserialize)]
struct History {
    oldest_snapshot: u64,
    newest_snapshot: u64,
    since: Option<String>,
    files: u64,
    bytes: u64,
    retention: Option<String>,
}

#[derive(Deserialize)]
struct View {
    schema_name: String,
    view_name: String,
    mode: Option<String>,
    snapshot_id: Option<u64>,
    rows_behind: Option<u64>,
    last_refresh: Option<String>,
    error: Option<String>,
    stalled_since: Option<String>,
}

impl View {
    fn problem(&self) -> Option<String> {
        let name = format!("materialized view {}.{}", self.schema_name, self.view_name);
        let stalled = |since: &String| {
            format!("{name} has kept an old snapshot from expiring since {}; refresh it, or drop it", moment(since))
        };
        let failed = self.error.as_ref().map(|error| format!("the last refresh of {name} failed: {error}"));
        failed.or(self.stalled_since.as_ref().map(stalled))
    }

    fn describe(&self) -> String {
        let snapshot = self.snapshot_id.map(|id| format!(", from snapshot {id}")).unwrap_or_default();
        let behind = self.rows_behind.map_or("has to be recomputed".to_owned(), |rows| counted(rows, "changed row"));
        format!(
            "  view       {}\n  refreshed  {}{snapshot}\n  behind     {behind}\n",
            self.mode.as_deref().unwrap_or("damaged"),
            self.last_refresh.as_deref().map_or("never".to_owned(), moment)
        )
    }
}

/// Fails while a job of maintenance does, or a materialized view is not being refreshed.
pub async fn show(lake: &Lake, args: &Status) -> Result<()> {
    let views: Vec<View> = lake.session().query("FROM materialized_views()", &[]).await?;
    let shown = print::unless_closed(show_tables(lake, args, &views).await);
    let failing = lake.session().query("SELECT job, since, error FROM jobs() WHERE error IS NOT NULL", &[]).await?;
    let line = |(job, since, error): (String, String, String)| {
        format!("the job {job} has been failing since {}: {error}", moment(&since))
    };
    let failing = Vec::from_iter(failing.into_iter().map(line).chain(views.iter().filter_map(View::problem)));
    shown.and(if failing.is_empty() { Ok(()) } else { Err(printable(&failing.join("\n")).to_string().into()) })
}

fn moment(timestamp: &str) -> String {
    format!("{} UTC", timestamp.get(..19).unwrap_or(timestamp).replace('T', " "))
}

fn describe_history(history: &History) -> String {
    let since = history.since.as_deref().map(|since| format!(", since {}", moment(since))).unwrap_or_default();
    let retention =
        history.retention.as_deref().unwrap_or("none; to keep a week, CALL set_option('expire_older_than', '7 days')");
    format!(
        "history\n  snapshots  {} to {}{since}\n  files      {} that only the past needs, with {}\n  retention  {retention}\n",
        history.oldest_snapshot,
        history.newest_snapshot,
        HumanCount(history.files),
        BinaryBytes(history.bytes)
    )
}

async fn show_tables(lake: &Lake, args: &Status, views: &[View]) -> Result<()> {
    let parameters: Vec<ScalarValue> = args.table.iter().map(|table| table.as_str().into()).collect();
    let sql = format!(
        "FROM table_status({}) ORDER BY schema_name, table_name",
        if parameters.is_empty() { "" } else { "$1" }
    );
    let (mut session, format) = (lake.session(), if args.json { Format::Json } else { args.format });
    if format != Format::Table {
        return print::rows(session.sql_with_params(&sql, &parameters).await?, format, usize::MAX).await.map(drop);
    }
    let tables: Vec<Table> = session.query(&sql, &parameters).await?;
    if tables.is_empty() {
        print::note(format_args!("the lake has no tables; `rowlake import TABLE FILE` makes one"));
    }
    let as_view = |table: &Table| {
        views.iter().find(|view| (&view.schema_name, &view.view_name) == (&table.schema_name, &table.table_name))
    };
    let mut parts = Vec::from_iter(
        tables.iter().map(|table| describe(table) + &as_view(table).map(View::describe).unwrap_or_default()),
    );
    if args.table.is_none() && !tables.is_empty() {
        parts.extend(session.query("FROM history_status()", &[]).await?.iter().map(describe_history));
    }
    Ok(io::stdout().write_all(printable(&parts.join("\n")).as_bytes())?)
}

fn histogram(classes: &[SizeClass]) -> Vec<String> {
    let most = classes.iter().map(|class| class.files).max().unwrap_or(0);
    let line = |class: &SizeClass| {
        let bound =
            class.below.map_or("larger".to_owned(), |bytes| format!("< {}", BinaryBytes(bytes)).replace(".00", ""));
        let bar = "#".repeat((class.files * LONGEST_BAR).div_ceil(most) as usize);
        format!("{bound:>9} {:>5} {bar}", HumanCount(class.files).to_string()).trim_end().to_owned()
    };
    classes.iter().filter(|_| most > 0).map(line).collect()
}

fn describe(table: &Table) -> String {
    let snapshot = |Snapshot { version, timestamp, operation }: &Snapshot| {
        format!("{version:<6} {}  {operation}", moment(timestamp))
    };
    let parts = [
        ("rows", vec![format!("{}, of which {} inlined", HumanCount(table.rows), HumanCount(table.inlined_rows))]),
        ("backlog", vec![format!("{} to flush", counted(table.backlog, "change"))]),
        ("files", vec![format!("{}, with {}", HumanCount(table.files), BinaryBytes(table.bytes))]),
        (
            "deleted",
            vec![format!(
                "{:.1}% of the files' rows ({})",
                100.0 * table.deleted_share,
                HumanCount(table.deleted_rows)
            )],
        ),
        ("sizes", histogram(&table.file_sizes)),
        ("snapshots", table.snapshots.iter().map(snapshot).collect()),
        ("next", if table.next.is_empty() { vec!["nothing to do".to_owned()] } else { table.next.clone() }),
    ];
    let lines = parts.iter().flat_map(|(label, lines)| {
        lines
            .iter()
            .enumerate()
            .map(move |(index, line)| format!("  {:<10} {line}\n", if index == 0 { label } else { "" }))
    });
    format!("{}.{}\n{}", table.schema_name, table.table_name, lines.collect::<String>())
}
