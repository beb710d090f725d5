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
    other.with("CREATE TABLE t AS FROM range(20)").await;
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
