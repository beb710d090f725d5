use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use rowlake::{ErrorKind, Schedule};

use crate::support::store::TestStore;
use crate::support::{Place, Sql, eventually};

on_both!(a_failing_job_is_seen_by_other_processes);

async fn a_failing_job_is_seen_by_other_processes(place: Place) {
    let (lake, store) = TestStore::lake(&place).await;
    lake.run("CREATE TABLE t AS SELECT 1 AS id").await;
    let (other, failing) =
        (place.builder().read_only(true).open().await.unwrap(), "SELECT job FROM jobs() WHERE error IS NOT NULL");
    assert_eq!(other.one("FROM lake.check_health()").await, "true");
    store.fail_writes.store(true, SeqCst);
    let keeper = lake.maintain(Schedule::default().with_flush_interval(Duration::from_millis(20)));
    eventually("the failure is stored", async || other.run(failing).await == ["flush"]).await;
    other.fails("CALL lake.check_health()", ErrorKind::Unavailable, "the job flush has been failing").await;
    #[cfg(feature = "cli")]
    {
        let mut status = std::process::Command::new(env!("CARGO_BIN_EXE_rowlake"));
        let status = status.args(["--lake", &place.catalog, "status"]).output().unwrap();
        let [shown, error] = [&status.stdout, &status.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        assert!(
            shown.contains("main.t") && shown.contains("expire_older_than") && error.contains("the job flush"),
            "{status:?}"
        );
        assert_eq!(status.status.code(), Some(1));
    }
    keeper.shutdown().await.unwrap_err();
    assert_eq!(other.run(failing).await, ["flush"]);

    store.fail_writes.store(false, SeqCst);
    lake.maintain_once(&Schedule::default()).await.unwrap();
    assert_eq!(other.run("SELECT job FROM jobs() WHERE since IS NOT NULL AND error IS NULL").await, ["flush"]);
    assert_eq!(lake.one("SELECT commits, maintenance_error FROM lake.metrics()").await, "2 NULL");
}
