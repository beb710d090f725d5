//! A scheduler and executors that are `rowlake` processes.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use futures::TryStreamExt;
use rowlake::ErrorKind;
use rowlake::cluster::{Cluster, Executor};

use crate::cli::rowlake;
use crate::support::store::TestStore;
use crate::support::{Place, Sql, assert_error, eventually, files_under};

/// It is given no lake, and is killed when it is dropped.
pub struct Process {
    child: Child,
    pub address: String,
    pub folder: tempfile::TempDir,
}

impl Process {
    pub fn start(arguments: &[&str]) -> Self {
        let (folder, mut command) = (tempfile::tempdir().unwrap(), Command::new(env!("CARGO_BIN_EXE_rowlake")));
        command.arg("cluster").args(arguments).current_dir(&folder).env("TMPDIR", folder.path());
        let mut child = command.env_remove("ROWLAKE_LAKE").stderr(Stdio::piped()).spawn().unwrap();
        let said = BufReader::new(child.stderr.as_mut().unwrap()).lines().next().unwrap().unwrap();
        let address = said.strip_prefix("listening on ").unwrap_or_else(|| panic!("{said}")).to_owned();
        assert!(address.starts_with("127.0.0.1:"), "{address}");
        Self { child, address, folder }
    }

    pub fn executor(scheduler: &Self) -> Self {
        Self::start(&["executor", "--scheduler", &scheduler.address, "--threads", "2"])
    }

    fn signal(&self, name: &str) {
        assert!(Command::new("kill").args([name, &self.child.id().to_string()]).status().unwrap().success());
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
    }
}

#[test]
fn the_commands_make_a_cluster_and_stop_cleanly() {
    let (place, scheduler) = (Place::sqlite(), Process::start(&["scheduler"]));
    let mut executor = Process::executor(&scheduler);
    let script = "CREATE TABLE t AS FROM range(100); DELETE FROM t WHERE value > 49; SELECT sum(value) AS n FROM t";
    let output =
        rowlake(&place).args(["sql", "--cluster", &scheduler.address, "--format", "csv", script]).output().unwrap();
    assert_eq!(String::from_utf8(output.stdout).unwrap(), "n\n1225\n", "{}", String::from_utf8_lossy(&output.stderr));

    executor.signal("-TERM");
    assert!(executor.child.wait().unwrap().success());
    assert_eq!(std::fs::read_dir(&executor.folder).unwrap().count(), 0);

    let (address, other) = (scheduler.address.clone(), Place::sqlite());
    drop(scheduler);
    let output = rowlake(&other).args(["sql", "--cluster", &address, "SELECT 1"]).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains(&address));
    assert_eq!(std::fs::read_dir(&other.folder).unwrap().count(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_command_that_fails_leaves_no_rows_on_the_executors() {
    let (place, scheduler) = (Place::sqlite(), Process::start(&["scheduler"]));
    let (executor, _lake) = (Process::executor(&scheduler), super::lake_of_files(&place).await);
    let query = "SELECT 1 % (count(name) - count(id)) FROM t GROUP BY k";
    for _ in 0..5 {
        let output = rowlake(&place).args(["sql", "--cluster", &scheduler.address, query]).output().unwrap();
        assert!(String::from_utf8_lossy(&output.stderr).contains("zero"), "{output:?}");
    }
    eventually("the rows between stages go", async || files_under(executor.folder.path()).is_empty()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_executor_that_freezes_with_the_result_fails_the_query() {
    let (place, scheduler) = (Place::sqlite(), Process::start(&["scheduler"]));
    let (executor, (lake, _)) = (Process::executor(&scheduler), super::lake_of_files(&place).await);
    let mut session = Cluster::connect(&scheduler.address).await.unwrap().session(&lake);
    let mut rows = session.sql("FROM t").await.unwrap().execute_stream().await.unwrap();
    rows.try_next().await.unwrap().unwrap();
    executor.signal("-STOP");
    assert_error(rows.try_collect::<Vec<_>>().await.map_err(Into::into), ErrorKind::Unavailable, &executor.address);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_rows_of_a_killed_executor_are_made_again() {
    let (place, scheduler) = (Place::sqlite(), Process::start(&["scheduler"]));
    let (victim, (lake, _)) = (Process::executor(&scheduler), super::lake_of_files(&place).await);
    let store = Arc::new(TestStore::default());
    let _survivor =
        Executor::default().with_threads(2).with_store("/", store.clone()).start(&scheduler.address).await.unwrap();
    let mut session = Cluster::connect(&scheduler.address).await.unwrap().session(&lake);

    // The survivor's tasks keep the first stage open until the victim has died with its part of it.
    let (gate, query) = (store.read_gate.write().await, "SELECT k, count(*), sum(id) FROM t GROUP BY k ORDER BY k");
    let answer = tokio::spawn(async move { session.run(query).await });
    let both_work = async || store.reads.load(SeqCst) > 0 && !files_under(victim.folder.path()).is_empty();
    eventually("both executors work", both_work).await;
    assert!(!answer.is_finished());
    drop(victim);
    drop(gate);
    assert_eq!(answer.await.unwrap(), lake.run(query).await);
    assert_eq!(store.files_read(), 6);
}

#[test]
fn a_node_refuses_the_flags_that_it_has_no_use_for() {
    for (flags, naming) in [("--memory-limit 1GiB", "cluster executor"), ("--read-only", "open no lake")] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_rowlake"));
        let output = command.args(["cluster", "scheduler"]).args(flags.split(' ')).output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert!(String::from_utf8_lossy(&output.stderr).contains(naming), "{output:?}");
    }
}
