//! Lakes and backups that a process may read and does not own.

use std::fs;
use std::path::Path;

use rowlake::Lake;

use crate::support::{Place, Sql, process, variable};

const TABLE: &str = "CREATE TABLE t AS FROM range(20); INSERT INTO t VALUES (100)";

mod mounts {
    use super::*;

    on_both!(
        #[ignore = "needs a mount namespace: use tests/run"]
        a_backup_on_a_read_only_mount_is_read_and_restored
    );

    async fn a_backup_on_a_read_only_mount_is_read_and_restored(place: Place) {
        if process::part().is_none() {
            place.with(TABLE).await.backup(place.folder.path().join("backup")).await.unwrap();
            let mount = r#"mount --bind -o ro "$TMPDIR/backup" "$TMPDIR/backup" && exec "$@""#;
            return process::pass(
                &place,
                "restore",
                &["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"],
            );
        }
        let backup = Path::new(&variable("TMPDIR")).join("backup");
        assert!(fs::write(backup.join("probe"), "").is_err());
        let in_place = Lake::builder(backup.join("lake.sqlite")).read_only(true).open().await.unwrap();
        for lake in [in_place, place.builder().restore(&backup).await.unwrap()] {
            assert_eq!(lake.one("SELECT sum(value) FROM t").await, "290");
        }
    }
}

#[cfg(feature = "cli")]
#[tokio::test]
#[ignore = "needs root, to become another user: use tests/run"]
async fn another_user_leaves_no_file_beside_the_catalog() {
    use std::os::unix::fs::PermissionsExt;
    use std::os::unix::process::CommandExt;
    use std::process::Command;

    use crate::support::files_under;

    let place = Place::sqlite();
    place.with(TABLE).await.close().await.unwrap();
    assert!(Command::new("chmod").args(["-R", "a+rX"]).arg(place.folder.path()).status().unwrap().success());
    fs::set_permissions(place.folder.path(), fs::Permissions::from_mode(0o777)).unwrap();
    // The other user may not be able to reach the program by its path.
    let (before, program) = (files_under(place.folder.path()), fs::File::open(env!("CARGO_BIN_EXE_rowlake")).unwrap());
    let mut query = Command::new("/proc/self/fd/0");
    query.args(["--lake", &place.catalog, "--read-only", "sql", "--format", "csv", "SELECT sum(value) AS n FROM t"]);
    let output = query.stdin(program).uid(65534).gid(65534).current_dir("/").output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), "n\n290\n", "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(files_under(place.folder.path()), before);
}

#[tokio::test]
#[ignore = "needs root, to give a lake to another user: use tests/run"]
async fn another_user_owns_the_lease_that_root_takes_on_its_lake() {
    use std::os::unix::fs::{MetadataExt, chown};

    let place = Place::sqlite();
    place.with(TABLE).await.close().await.unwrap();
    chown(&place.catalog, Some(65534), Some(65534)).unwrap();
    let _lake = place.with("INSERT INTO t FROM range(20)").await;
    let beside = fs::read_dir(place.folder.path()).unwrap().map(|entry| entry.unwrap().path());
    let leases = beside.filter(|file| file.to_string_lossy().contains("-lock-lease-"));
    assert_eq!(Vec::from_iter(leases.map(|file| file.metadata().unwrap().uid())), [65534]);
}
