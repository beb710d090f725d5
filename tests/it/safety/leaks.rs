//! Files that a statement writes outside the lake.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use rowlake::ErrorKind;

use crate::support::{Place, Sql, files_under};

on_both!(
    copy_keeps_the_mode_of_the_file_that_it_replaces,
    copy_writes_into_no_lakes_folder,
    a_read_only_server_writes_no_file
);

async fn copy_keeps_the_mode_of_the_file_that_it_replaces(place: Place) {
    let (lake, folder) = (place.open().await, tempfile::tempdir().unwrap());
    let file = folder.path().join("out.csv");
    fs::write(&file, "old").and_then(|()| fs::set_permissions(&file, fs::Permissions::from_mode(0o600))).unwrap();
    let copy = |query: &str| format!("COPY ({query}) TO '{}'", file.display());
    lake.fails(&copy("SELECT 1 / (50000 - value) FROM range(60000)"), ErrorKind::Invalid, "zero").await;
    assert_eq!((files_under(folder.path()), fs::read_to_string(&file).unwrap()), (vec![file.clone()], "old".into()));
    lake.run(&copy("SELECT 1 AS a")).await;
    assert_eq!(
        (file.metadata().unwrap().permissions().mode() & 0o777, fs::read_to_string(&file).unwrap()),
        (0o600, "a\n1\n".into())
    );
}

async fn copy_writes_into_no_lakes_folder(place: Place) {
    let (lake, other) = (place.open().await, place.another());
    let backup = other.folder.path().join("backup");
    other.with("CREATE TABLE t AS FROM range(20)").await.backup(&backup).await.unwrap();
    for file in [backup.join("lake.sqlite"), backup.join("rowlake-backup"), other.folder.path().join("lake.sqlite")] {
        lake.fails(&format!("COPY (SELECT 1) TO '{}' (FORMAT csv)", file.display()), ErrorKind::Denied, "lake's").await;
    }
    for folder in [place.data_path(), other.data_path(), other.data_path().join("main/t")] {
        let exports = folder.with_extension("files.exports");
        fs::create_dir_all(&exports).unwrap();
        for folder in [folder, exports] {
            lake.fails(&format!("COPY (SELECT 1) TO '{}/a.parquet'", folder.display()), ErrorKind::Denied, "lake")
                .await;
        }
    }
}

async fn a_read_only_server_writes_no_file(place: Place) {
    let (_, folder) = (place.open().await, tempfile::tempdir().unwrap());
    let lake = place.builder().read_only(true).open().await.unwrap();
    let (served, copy) = (
        lake.confined_to(&[folder.path().to_str().unwrap()]).await.unwrap(),
        format!("COPY (SELECT 1) TO '{}/a.csv'", folder.path().display()),
    );
    served.fails(&copy, ErrorKind::Denied, "read-only").await;
    lake.run(&copy).await;
}

/// A plain lake's spill shows that the rows would be found.
#[cfg(target_os = "linux")]
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_encrypted_lake_spills_nothing_in_clear() {
    use futures::StreamExt;

    use crate::support::{process, variable};

    if process::part().is_none() {
        return process::pass(&Place::sqlite(), "with a temporary folder of its own", &[]);
    }
    for is_encrypted in [true, false] {
        let (place, folder) = (Place::sqlite(), variable("TMPDIR"));
        let lake = place.builder().encrypted(is_encrypted).with_memory_limit(32 << 20).open().await.unwrap();
        let sort = "SELECT value || repeat('zz-' || 'secret', 20) AS s FROM range(400000) ORDER BY s";
        let mut rows = lake.session().sql(sort).await.unwrap().execute_stream().await.unwrap();
        rows.next().await.unwrap().unwrap();
        // A file that has no name is still among the open ones.
        let open = fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().path());
        let is_spill = |file: &std::path::Path| file.starts_with(&folder) && !file.starts_with(place.folder.path());
        let spills = open.filter(|link| fs::read_link(link).is_ok_and(|file| is_spill(&file)));
        let bytes = spills.filter_map(|link| fs::read(link).ok()).collect::<Vec<_>>().concat();
        assert!(bytes.len() > 1 << 20, "{} bytes were spilled", bytes.len());
        assert_eq!(String::from_utf8_lossy(&bytes).contains("zz-secret"), !is_encrypted);
    }
}
