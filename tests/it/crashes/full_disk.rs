//! A disk that fills up: a small tmpfs, in a mount namespace of the test's own.

use std::fs::{self, File};
use std::io::{self, Read};
use std::time::Duration;

use rowlake::{ErrorKind, Lake};

use super::load::{self, Outcome, Outcomes};
use crate::support::{Place, Sql, assert_sound, process, seeds};

on_both!(
    #[ignore = "needs a mount namespace: use tests/run"]
    a_handle_outlives_a_full_disk
);

/// Runs the test again, with a small disk as its temporary folder, and a larger one as that folder's `other`.
fn pass_on_a_small_disk(place: &Place) {
    let mount = r#"mount -t tmpfs -o size=32m tmpfs "$TMPDIR" && mkdir "$TMPDIR/other" &&
                   mount -t tmpfs tmpfs "$TMPDIR/other" && exec "$@""#;
    process::pass(place, "on a small disk", &["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]);
}

async fn a_handle_outlives_a_full_disk(place: Place) {
    if process::part().is_none() {
        return pass_on_a_small_disk(&place);
    }
    for mut seed in seeds() {
        let (place, outcomes) = (place.another(), Outcomes::default());
        let (lake, ballast) = (place.with(load::TABLES).await, place.folder.path().join("ballast"));
        let keeper = lake.maintain(load::restless());
        let disturb = async {
            for _ in 0..3 {
                outcomes.more(seed.within(5..30) as usize, Outcome::Acknowledged).await;
                // Maintenance frees a little now and then, so the ballast keeps growing.
                let mut file = File::create(&ballast).unwrap();
                let fill = async {
                    loop {
                        let full = io::copy(&mut io::repeat(0).take(64 << 20), &mut file).unwrap_err();
                        assert_eq!(full.kind(), io::ErrorKind::StorageFull);
                        tokio::time::sleep(Duration::from_millis(seed.within(1..30) as u64)).await;
                    }
                };
                tokio::select! {
                    () = fill => {}
                    () = outcomes.more(20, Outcome::Failed) => {}
                }
                fs::remove_file(&ballast).unwrap();
            }
            outcomes.more(20, Outcome::Acknowledged).await;
        };
        outcomes.write_during(&lake, disturb).await;
        super::finish(&lake, keeper, &outcomes, place.open().await).await;
        place.assert_no_orphans().await;
    }
}

#[tokio::test]
#[ignore = "needs a mount namespace: use tests/run"]
async fn a_lake_on_a_full_disk_is_read_and_backed_up() {
    let place = Place::sqlite();
    if process::part().is_none() {
        return pass_on_a_small_disk(&place);
    }
    place.with("CREATE TABLE t AS FROM range(50); INSERT INTO t VALUES (50)").await.close().await.unwrap();
    let (ballast, other) = (place.folder.path().join("ballast"), std::env::temp_dir().join("other"));
    io::copy(&mut io::repeat(0), &mut File::create(&ballast).unwrap()).unwrap_err();

    let (reader, writer) = (place.builder().read_only(true).open().await.unwrap(), place.open().await);
    for (name, lake) in [("reader", &reader), ("writer", &writer)] {
        assert_eq!(lake.one("SELECT sum(value) FROM t").await, "1275");
        assert_sound(lake).await;
        lake.backup(other.join(name)).await.unwrap();
        let restored =
            Lake::builder(other.join(format!("{name}.sqlite")).to_str().unwrap()).restore(other.join(name)).await;
        assert_eq!(restored.unwrap().one("SELECT sum(value) FROM t").await, "1275");
    }
    let writes = ["INSERT INTO t VALUES (51)", "CALL set_option('parquet_compression', 'zstd')"];
    for write in writes {
        writer.fails(write, ErrorKind::Unavailable, "disk is full").await;
    }
    fs::remove_file(&ballast).unwrap();
    writer.run(&writes.join(";")).await;
    assert_eq!(reader.one("SELECT sum(value) FROM t").await, "1326");
}
