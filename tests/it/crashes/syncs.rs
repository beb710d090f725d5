//! What a power cut would leave, read from a trace of the command's system calls. A kill cannot show
//! that, since what a dead process wrote still reaches the disk.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::Place;

on_both!(
    #[ignore = "needs strace: use tests/run"]
    nothing_is_named_or_acknowledged_before_it_is_synced
);

const STATEMENTS: [&str; 9] = [
    "CREATE SCHEMA s",
    "CREATE TABLE s.t (id BIGINT, p BIGINT) PARTITIONED BY (p, bucket(2, id))",
    "INSERT INTO s.t VALUES (-1, 0), (-2, 0)",
    "INSERT INTO s.t SELECT value, value % 2 FROM range(200)",
    "DELETE FROM s.t WHERE id BETWEEN -1 AND 99",
    "CALL flush_inlined_data()",
    "CALL merge_adjacent_files()",
    "CALL rewrite_data_files(delete_threshold => 0.1)",
    "VACUUM RETAIN 0 HOURS",
];

async fn nothing_is_named_or_acknowledged_before_it_is_synced(place: Place) {
    let script = STATEMENTS.map(|statement| format!("{statement}; SELECT 'acknowledged' AS said;")).concat();
    let mut catalog = place.catalog.clone();
    if place.postgres.is_some() {
        // The trace has to show what is sent. The server does its own syncing, unless it is told not to.
        catalog += "&sslmode=disable&options=-c%20synchronous_commit%3Doff";
        place.open().await;
        place
            .raw("ALTER TABLE ducklake_snapshot ADD CHECK (current_setting('synchronous_commit') = 'on') NOT VALID")
            .await;
    }
    let folder = place.folder.path();
    let (data_path, backup) = (place.data_path(), folder.join("backup"));
    let lake = ["--lake", &catalog, "--data-path", data_path.to_str().unwrap()];
    let written = trace(folder, &[&lake[..], &["sql", "--format", "jsonl", &script]].concat());
    assert_eq!(written.acknowledgements, STATEMENTS.len());
    assert!(written.named > 10 && written.deleted > 5, "{written:?}");
    assert_eq!(written.log_writes > 0, place.postgres.is_none());

    let copied = trace(folder, &[&lake[..], &["backup", backup.to_str().unwrap()]].concat());
    assert_eq!((copied.named, copied.acknowledgements), (place.objects().len(), 1));
}

/// What the calls so far have left to chance.
#[derive(Debug, Default)]
struct Disk {
    /// For each new Parquet file that no catalog has named yet, which of it and its folders are not synced.
    new_files: BTreeMap<String, BTreeSet<PathBuf>>,
    /// SQLite's logs, and the folders in which a catalog was renamed.
    unsynced: BTreeSet<PathBuf>,
    named: usize,
    deleted: usize,
    log_writes: usize,
    acknowledgements: usize,
}

/// Runs the command, all of whose files are under `root`.
fn trace(root: &Path, arguments: &[&str]) -> Disk {
    let (log, mut strace) = (root.join("trace"), Command::new("strace"));
    // Each call is printed when it has returned, with its descriptor's path and all that it wrote.
    strace.args(["-f", "-y", "-z", "-s", "1000000", "-e", "trace=/sync|write|send|rename|link", "-o"]).arg(&log);
    let output = strace.arg(env!("CARGO_BIN_EXE_rowlake")).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let mut disk = Disk::default();
    for line in std::fs::read_to_string(log).unwrap().lines() {
        if let Some((call, rest)) = line.split_once('(') {
            disk.follow(root, call.rsplit(' ').next().unwrap(), rest);
        }
    }
    assert!(disk.new_files.is_empty() && disk.unsynced.is_empty(), "{disk:?}");
    disk
}

impl Disk {
    fn follow(&mut self, root: &Path, call: &str, arguments: &str) {
        let descriptor = Path::new(arguments.split(['<', '>']).nth(1).unwrap_or_default());
        let last_path = Path::new(arguments.rsplit('"').nth(1).unwrap_or_default());
        let is_parquet = last_path.extension().is_some_and(|extension| extension == "parquet");
        let is_log = descriptor.to_string_lossy().ends_with("-wal");
        if call.ends_with("sync") {
            self.new_files
                .values_mut()
                .chain([&mut self.unsynced])
                .for_each(|paths| paths.retain(|path| path != descriptor));
        } else if call.starts_with("unlink") {
            assert!(
                !is_parquet || self.unsynced.is_empty(),
                "{last_path:?} went before {:?} was synced",
                self.unsynced
            );
            self.deleted += usize::from(is_parquet);
        } else if call.starts_with("rename") || call.starts_with("link") {
            if is_parquet {
                let folders = last_path.ancestors().take_while(|path| path.starts_with(root)).map(Path::to_owned);
                self.new_files.insert(last_path.file_name().unwrap().to_str().unwrap().to_owned(), folders.collect());
            } else {
                assert!(self.unsynced.is_empty(), "{last_path:?} came before {:?} was synced", self.unsynced);
                self.unsynced.insert(last_path.parent().unwrap().to_owned());
            }
        } else if arguments.starts_with("1<") && arguments.contains("acknowledged") || arguments.contains("backed up") {
            assert!(self.new_files.is_empty() && self.unsynced.is_empty(), "acknowledged with {self:?}");
            self.acknowledgements += 1;
        } else if is_log || descriptor.to_string_lossy().starts_with("socket:") {
            self.unsynced.extend(is_log.then(|| descriptor.to_owned()));
            self.log_writes += usize::from(is_log);
            for (name, unsynced) in self.new_files.extract_if(.., |name, _| arguments.contains(name)) {
                assert!(unsynced.is_empty(), "{name} was named before {unsynced:?} were synced");
                self.named += 1;
            }
        }
    }
}
