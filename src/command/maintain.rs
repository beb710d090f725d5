//! The commands that look after a lake.

use std::io::Write;
use std::time::Duration;

use crate::{Lake, Repair, Schedule};
use futures::FutureExt;

use crate::command::{Result, print, signals};

pub async fn once(lake: &Lake) -> Result<()> {
    let done = lake.maintain_once(&Schedule::default()).await?;
    for table in &done.flushed {
        print::note(format_args!("{}.{}: flushed {}", table.schema, table.table, print::counted(table.rows, "row")));
    }
    for table in &done.compacted {
        print::note(format_args!(
            "{}.{}: replaced {} files with {}",
            table.schema, table.table, table.files_processed, table.files_created
        ));
    }
    for export in &done.exported {
        print::note(format_args!("exported version {} to {}", export.version, export.location));
    }
    print::note(format_args!(
        "removed {} past their time to live, {} and {}",
        print::counted(done.outlived, "row"),
        print::counted(done.expired.len() as u64, "old snapshot"),
        print::counted(done.deleted.len() as u64, "unused file")
    ));
    Ok(())
}

pub async fn watch(lake: &Lake) -> Result<()> {
    during(lake, signals::stop()?.map(Ok)).await
}

/// Runs the scheduler for as long as some work takes, and prints each new failure.
pub async fn during(lake: &Lake, work: impl Future<Output = Result<()>>) -> Result<()> {
    let (keeper, mut work, mut shown) = (lake.maintain(Schedule::default()), std::pin::pin!(work), None);
    loop {
        if let Ok(outcome) = tokio::time::timeout(Duration::from_millis(200), &mut work).await {
            return outcome.and(keeper.shutdown().await.map_err(Into::into));
        }
        let failure = lake.metrics().maintenance_error.map(|error| error.to_string());
        if let Some(failure) = failure.as_ref().filter(|_| failure != shown) {
            print::log(format_args!("warning: {failure}"));
        }
        shown = failure;
    }
}

pub async fn backup(lake: &Lake, folder: &std::path::Path) -> Result<()> {
    let done = lake.backup(folder).await?;
    print::note(format_args!(
        "backed up to snapshot {}; copied {} of {} files",
        done.snapshot, done.files_copied, done.files
    ));
    Ok(())
}

pub async fn verify(lake: &Lake, deep: bool) -> Result<()> {
    let faults = lake.verify(deep).await?;
    faults.iter().try_for_each(|fault| writeln!(std::io::stdout(), "{fault}"))?;
    if !faults.is_empty() {
        return Err(format!("faults found: {}", faults.len()).into());
    }
    print::note(format_args!("no faults found"));
    Ok(())
}

pub async fn repair(lake: &Lake, repair: &Repair) -> Result<()> {
    let (done, mut out) = (lake.repair(repair).await?, std::io::stdout());
    done.restored.iter().try_for_each(|file| writeln!(out, "restored {file}"))?;
    for dropped in &done.dropped {
        let (rows, of) =
            (print::counted(dropped.rows, "row"), if dropped.was_current { "" } else { "the history of " });
        writeln!(out, "dropped {rows} from {of}{}.{}: those of {}", dropped.schema, dropped.table, dropped.file)?;
        dropped.bounds.iter().try_for_each(|(column, min, max)| writeln!(out, "  {column} from {min:?} to {max:?}"))?;
    }
    done.lost.iter().try_for_each(|damage| writeln!(out, "{damage}"))?;
    if !done.lost.is_empty() {
        return Err(format!(
            "files lost: {}; give --from BACKUP, or --drop-lost to do without their rows",
            done.lost.len()
        )
        .into());
    }
    print::note(format_args!("every file is whole"));
    Ok(())
}
