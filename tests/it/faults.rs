//! Each operation is run again and again on a copy of one lake, with a fault at each of its calls in turn.
//! It must then be whole or absent, and whole once after a retry on the same handle.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rowlake::testing::{Fault, FaultPlan, PLAN};
use rowlake::{Cleanup, ErrorKind, Lake, Result};

use crate::support::{self, Place, Sql, assert_sound, ids, seeds};

on_both!(
    commits,
    flushes,
    merges,
    rewrites,
    expiries,
    cleanups,
    backups,
    restores,
    purges,
    refreshes,
    a_commit_in_doubt_is_said_to_be
);

/// Files, delete files, inlined rows, inlined deletions and old versions, in two layouts, beside a dropped table.
const LAKE: &str = "
    CREATE TABLE barrier (id BIGINT) TBLPROPERTIES (auto_compact = false);
    CREATE TABLE gone AS FROM range(20);
    CREATE TABLE t (id BIGINT);
    INSERT INTO t VALUES (100), (101);
    ALTER TABLE t ADD COLUMN v BIGINT DEFAULT 0;
    INSERT INTO t (id) FROM range(40);
    INSERT INTO t (id) FROM range(40, 60);
    DELETE FROM t WHERE id < 15;
    BEGIN; UPDATE t SET v = 1 WHERE id IN (50, 100); DROP TABLE gone; COMMIT";

#[derive(Debug, Clone, Copy, PartialEq)]
#[cfg_attr(not(all(feature = "iceberg", feature = "delta")), allow(dead_code))]
enum Operation {
    /// Changes rows. An error other than `CommitUnknown` says that it did not, and only then is it repeated.
    Write(&'static str),
    /// Is repeated whatever came of it, as are all that follow.
    AppendOnce(i64),
    Maintain(&'static str),
    Backup,
    Restore,
    Export(rowlake::TableFormat),
    /// Of a table's export, which makes it a write.
    Adopt(rowlake::TableFormat),
}

async fn commits(place: Place) {
    let transaction = "BEGIN; UPDATE t SET v = v + 1 WHERE id % 2 = 0; ALTER TABLE t ADD w INT; \
        INSERT INTO t VALUES (7, 7, 7); COMMIT";
    let warm = "INSERT INTO t VALUES (200, 0)";
    let cases = [
        ("", Operation::Write("INSERT INTO t VALUES (7, 7)")),
        (warm, Operation::Write("INSERT INTO t VALUES (7, 7)")),
        (warm, Operation::Write("INSERT INTO t SELECT value, 7 FROM range(20)")),
        ("", Operation::Write("UPDATE t SET v = v + 1")),
        ("", Operation::Write(transaction)),
        ("", Operation::AppendOnce(1)),
        (warm, Operation::AppendOnce(20)),
    ];
    fail_each_call(place, &cases, 4).await;
}

async fn flushes(place: Place) {
    fail_each_call(place, &[("", Operation::Maintain("CALL flush_inlined_data(table_name => 't')"))], 10).await;
}

async fn merges(place: Place) {
    fail_each_call(place, &[("", Operation::Maintain("CALL merge_adjacent_files('t')"))], 10).await;
}

async fn rewrites(place: Place) {
    let rewrite = Operation::Maintain("CALL rewrite_data_files('t', delete_threshold => 0.2)");
    fail_each_call(place, &[("", rewrite)], 10).await;
}

async fn expiries(place: Place) {
    let prepare = "CALL flush_inlined_data(); CALL rewrite_data_files('t', delete_threshold => 0.2); \
        INSERT INTO barrier VALUES (0); CALL create_tag('kept', snapshot_version => 10)";
    fail_each_call(
        place,
        &[(prepare, Operation::Maintain("CALL expire_snapshots(versions => [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10])"))],
        10,
    )
    .await;
}

async fn cleanups(place: Place) {
    let prepare = "OPTIMIZE t; CALL expire_snapshots(versions => [0, 1, 2, 3, 4, 5, 6, 7, 8])";
    let cleanups = ["CALL cleanup_old_files(cleanup_all => true)", "CALL delete_orphaned_files(cleanup_all => true)"];
    fail_each_call(place, &cleanups.map(|cleanup| (prepare, Operation::Maintain(cleanup))), 5).await;
}

async fn backups(place: Place) {
    fail_each_call(place, &[("INSERT INTO t SELECT value, 7 FROM range(20); OPTIMIZE t", Operation::Backup)], 10).await;
}

async fn restores(place: Place) {
    fail_each_call(place, &[("", Operation::Restore)], 10).await;
}

async fn refreshes(place: Place) {
    let create =
        "CREATE MATERIALIZED VIEW sums AS SELECT id % 12, sum(v), max(id), count(DISTINCT v) FROM t GROUP BY 1";
    let prepare = &format!("{create}; UPDATE t SET v = 2 WHERE id > 30; DELETE FROM t WHERE id > 55");
    let cases = [("", Operation::Write(create)), (prepare, Operation::Write("REFRESH MATERIALIZED VIEW sums"))];
    fail_each_call(place, &cases, 5).await;
}

async fn purges(place: Place) {
    fail_each_call(place, &[("", Operation::Maintain("PURGE FROM t WHERE id IN (3, 20, 50, 100)"))], 10).await;
}

#[cfg(all(feature = "iceberg", feature = "delta"))]
on_both!(exports, adoptions);

#[cfg(all(feature = "iceberg", feature = "delta"))]
const FORMATS: [rowlake::TableFormat; 2] = [rowlake::TableFormat::Iceberg, rowlake::TableFormat::Delta];

#[cfg(all(feature = "iceberg", feature = "delta"))]
async fn exports(place: Place) {
    fail_each_call(place, &FORMATS.map(|format| ("", Operation::Export(format))), 4).await;
}

#[cfg(all(feature = "iceberg", feature = "delta"))]
async fn adoptions(place: Place) {
    fail_each_call(place, &FORMATS.map(|format| ("", Operation::Adopt(format))), 4).await;
}

/// Each case has what to run before it. `sample` is how many of its faults the quick form tries.
async fn fail_each_call(place: Place, cases: &[(&str, Operation)], sample: usize) {
    let template = template(&place).await;
    for (mut seed, &(prepare, operation)) in cases.iter().flat_map(|case| seeds().map(move |seed| (seed, case))) {
        let clean = Trial::new(&place, &template, prepare, operation).await;
        let before = clean.observe().await;
        let (outcome, calls) = clean.run_with(None).await;
        outcome.unwrap().unwrap();
        let (after, files) = (clean.observe().await, clean.files().await);
        assert!(before != after || matches!(operation, Operation::Maintain(sql) if sql.contains("cleanup_all")));

        let kinds = [Fault::Fail, Fault::Outage, Fault::LoseReply, Fault::HangBefore, Fault::HangAfter];
        let mut faults = seed.sample((0..calls.len()).flat_map(|at| kinds.map(|kind| (kind, at))), sample);
        // Most calls only read, so a sample would seldom have the one that matters most.
        let commit = calls.iter().rposition(|call| call == "commit");
        faults.extend(commit.into_iter().flat_map(|at| [(Fault::LoseReply, at), (Fault::HangBefore, at)]));
        for &(fault, at) in &faults {
            let case = format!("{operation:?} with {fault:?} at call {at}, {}", calls[at]);
            let trial = Trial::new(&place, &template, prepare, operation).await;
            let (outcome, _) = trial.run_with(Some((fault, at))).await;
            let found = trial.observe().await;
            assert!(found == before || found == after, "{case} left {found:#?}, not {before:#?} or {after:#?}");
            match &outcome {
                Some(Ok(())) => assert_eq!(found, after, "{case} was acknowledged"),
                Some(Err(error)) if error.kind() != ErrorKind::CommitUnknown => {
                    assert!(error.kind() == ErrorKind::Unavailable, "{case} gave {error:?}");
                    let is_write =
                        matches!(operation, Operation::Write(_) | Operation::AppendOnce(_) | Operation::Adopt(_));
                    assert!(!is_write || found == before, "{case} gave {error:?}, and was applied");
                }
                _ => {}
            }
            if found == before || !matches!(operation, Operation::Write(_) | Operation::Adopt(_) | Operation::Restore) {
                trial.run().await.unwrap_or_else(|error| panic!("the retry of {case} gave {error:?}"));
            }
            assert_eq!(trial.observe().await, after, "after the retry of {case}");
            assert_eq!(trial.files().await, files, "the files after the retry of {case}");
            trial.discard().await;
        }
        println!("{operation:?}: {} calls, {} faults", calls.len(), faults.len());
    }
}

async fn template(place: &Place) -> PathBuf {
    let folder = place.folder.path().join("template");
    place.with(LAKE).await.backup(&folder).await.unwrap();
    folder
}

/// A copy of the lake, and a handle on it that follows a plan.
struct Trial {
    place: Place,
    lake: Lake,
    plan: Arc<FaultPlan>,
    operation: Operation,
    /// The newest snapshot before the operation.
    base: i64,
    /// Where a restore goes.
    target: Place,
    /// What an adoption reads.
    exported: String,
}

impl Trial {
    async fn new(like: &Place, template: &Path, prepare: &str, operation: Operation) -> Self {
        let (place, plan) = (like.another(), Arc::<FaultPlan>::default());
        let restored = place.builder().restore(template).await.unwrap();
        if matches!(operation, Operation::Backup | Operation::Restore) {
            restored.backup(place.folder.path().join("backup")).await.unwrap();
        }
        if matches!(operation, Operation::Maintain(sql) if sql.contains("orphaned")) {
            std::fs::write(place.data_path().join("ducklake-0192f0c1-7a00-7000-8000-000000000000.parquet"), "")
                .unwrap();
        }
        if matches!(operation, Operation::Export(_) | Operation::Adopt(_)) {
            // Neither format can say that a file lacks a column which has a default.
            restored
                .run("INSERT OVERWRITE t FROM t ORDER BY id; DELETE FROM t WHERE id > 45; CALL flush_inlined_data()")
                .await;
        }
        let exported = match operation {
            Operation::Adopt(format) => restored.export(format, "t").await.unwrap().location,
            _ => String::new(),
        };
        let lake = PLAN.scope(plan.clone(), place.open()).await;
        lake.run(prepare).await;
        let base = restored.current_snapshot().await.unwrap().0;
        Self { place, lake, plan, operation, base, target: like.another(), exported }
    }

    fn backup(&self) -> PathBuf {
        self.place.folder.path().join("backup")
    }

    async fn run(&self) -> Result<()> {
        match self.operation {
            Operation::Write(sql) | Operation::Maintain(sql) => self.lake.attempt(sql).await.map(drop),
            Operation::AppendOnce(rows) => self.lake.append_once("feed", 1, "t", ids(0..rows)).await.map(drop),
            Operation::Export(format) => self.lake.export(format, "t").await.map(drop),
            Operation::Adopt(format) => self.lake.adopt(format, &self.exported, "adopted").await.map(drop),
            Operation::Backup => self.lake.backup(self.backup()).await.map(drop),
            Operation::Restore => self.target.builder().restore(self.backup()).await.map(drop),
        }
    }

    /// The outcome, unless the operation hung and was cancelled, and its calls.
    async fn run_with(&self, fault: Option<(Fault, usize)>) -> (Option<Result<()>>, Vec<String>) {
        self.plan.arm(fault);
        let outcome = tokio::select! {
            outcome = PLAN.scope(self.plan.clone(), Box::pin(self.run())) => Some(outcome),
            () = self.plan.until_hanging(true) => None,
        };
        let calls = self.plan.disarm();
        if outcome.is_none() && self.operation != Operation::Backup {
            // This queues behind any commit that the cancelled operation has left with the committer.
            self.lake.append("barrier", ids([0])).await.unwrap();
        }
        (outcome, calls)
    }

    /// What the operation bears on, as a new handle finds it. The handle that had the fault must agree.
    async fn observe(&self) -> Vec<String> {
        let own = self.contents(&self.lake).await;
        let builder = match self.operation {
            Operation::Backup => Lake::builder(self.backup().join("lake.sqlite")),
            Operation::Restore => self.target.builder(),
            _ => self.place.builder(),
        };
        let fresh = match builder.read_only(true).open().await {
            Err(error) if error.kind() == ErrorKind::NotFound || error.to_string().contains("has not finished") => {
                return vec!["no lake".into()];
            }
            opened => opened.unwrap(),
        };
        let found = self.contents(&fresh).await;
        assert!(found == own || self.operation == Operation::Backup, "{own:#?} on the handle, but {found:#?}");
        assert_sound(&fresh).await;
        fresh.close().await.unwrap();
        found
    }

    async fn contents(&self, lake: &Lake) -> Vec<String> {
        let old = format!("SELECT snapshot_id FROM snapshots() WHERE snapshot_id BETWEEN 4 AND {}", self.base);
        let mut contents = vec![format!("{:?}", lake.producers().await.unwrap())];
        contents.extend(lake.run("SELECT count(data_file), count(delete_file) FROM list_files('t')").await);
        contents.push(lake.run("SELECT rowid, * FROM t ORDER BY rowid").await.join(", "));
        contents.extend(lake.attempt("SELECT count(*), sum(id), sum(v) FROM adopted").await.unwrap_or_default());
        contents.extend(lake.run("SELECT rows_behind FROM materialized_views()").await);
        contents.extend(lake.attempt("FROM sums ORDER BY 1").await.unwrap_or_default());
        if let Operation::Export(format) = self.operation {
            contents.extend(self.read_export(format).await);
        }
        for snapshot in lake.run(&old).await {
            let mut rows = lake.run(&format!("FROM t AT (VERSION => {snapshot})")).await;
            rows.sort();
            contents.push(format!("{snapshot}: {}", rows.join(", ")));
        }
        contents
    }

    /// The rows that a reader of the table's export finds, if it finds a version.
    async fn read_export(&self, format: rowlake::TableFormat) -> Option<String> {
        let newest = self.place.raw("SELECT details FROM rowlake_export ORDER BY version").await.pop()?;
        let (newest, reader) =
            (serde_json::from_str::<serde_json::Value>(&newest).unwrap(), Lake::temporary().await.unwrap());
        let [folder, head] = ["folder", "head"].map(|key| newest[key].as_str().unwrap());
        // Iceberg's readers are told the file by a catalog, and Delta's find it in the log.
        let location =
            if format == rowlake::TableFormat::Iceberg { format!("{folder}/{head}") } else { folder.to_owned() };
        reader.adopt(format, &location, "t").await.ok()?;
        Some(reader.run("FROM t ORDER BY id").await.join(", "))
    }

    /// How many files are left once the usual cleanup has taken what a fault may leave.
    async fn files(&self) -> [usize; 2] {
        let is_cleanup = matches!(self.operation, Operation::Maintain(sql) if sql.contains("cleanup_all"));
        if !is_cleanup {
            self.lake.delete_orphaned_files(&Cleanup::all()).await.unwrap();
        }
        self.place.assert_no_orphans().await;
        let copy = if self.operation == Operation::Backup { self.backup() } else { self.target.data_path() };
        let is_parquet = |file: &&PathBuf| file.extension().is_some_and(|extension| extension == "parquet");
        let scheduled = self.place.raw("SELECT path FROM ducklake_files_scheduled_for_deletion").await;
        [scheduled.len(), support::files_under(&copy).iter().filter(is_parquet).count()]
    }

    async fn discard(self) {
        self.lake.close().await.unwrap();
        self.place.discard().await;
        self.target.discard().await;
    }
}

/// The catalog stays away for longer than the committer waits.
async fn a_commit_in_doubt_is_said_to_be(place: Place) {
    let (template, operation) = (template(&place).await, Operation::AppendOnce(20));
    let (_, calls) = Trial::new(&place, &template, "", operation).await.run_with(None).await;
    let commit = calls.iter().rposition(|call| call == "commit").unwrap();
    let trial = Trial::new(&place, &template, "", operation).await;
    let (outcome, _) = trial.run_with(Some((Fault::LoseReplyForGood, commit))).await;
    support::assert_error(outcome.unwrap(), ErrorKind::CommitUnknown, "not known");
    assert_eq!(trial.lake.append_once("feed", 1, "t", ids(0..20)).await.unwrap(), None);
    assert_eq!(trial.lake.one("SELECT count(*) FROM t WHERE id < 15").await, "15");
    assert_sound(&trial.lake).await;
}
