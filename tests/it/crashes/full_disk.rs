//! A disk that fills up under load: a small tmpfs, in a mount namespace of the test's own.

use std::fs::{self, File};
use std::io::{self, Read};
use std::time::Duration;

use super::load::{self, Outcome, Outcomes};
use crate::support::{Place, process, seeds};

on_both!(
    #[ignore = "needs a mount namespace: use tests/run"]
    a_handle_outlives_a_full_disk
);

async fn a_handle_outlives_a_full_disk(place: Place) {
    if process::part().is_none() {
        let mount = r#"mount -t tmpfs -o size=32m tmpfs "$TMPDIR" && exec "$@""#;
        let wrapper = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"];
        return process::pass(&place, "on a small disk", &wrapper);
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
