//! Writers and schedulers in processes that are killed at random moments.

use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use futures::future::join_all;
use rowlake::{Batches, UpsertOptions};
use serde_json::json;

use super::load::{self, Outcome, Outcomes};
use crate::support::{ORPHAN, Place, Seed, Sql, assert_sound, ids, process, seeds};

on_both!(acknowledged_writes_outlive_their_process, a_killed_purge_is_finished_by_the_next);

/// For each seed, five lives of each part.
const PARTS: [&str; 5] = ["writer", "writer", "producer", "scheduler", "writer and scheduler"];
const LIVES: i64 = 5;

/// A producer appends each number to `feed`, and makes it the `latest` of its remainder by `KEYS`.
const FEEDS: &str = "CREATE TABLE feed (id BIGINT); CREATE TABLE latest (k BIGINT PRIMARY KEY, id BIGINT)";
const KEYS: i64 = 4;
/// On PostgreSQL that takes a minute.
const LEASES_END: &str = "UPDATE rowlake_lease SET expires_at_micros = 0";

async fn acknowledged_writes_outlive_their_process(place: Place) {
    if let Some(part) = process::part() {
        return play(&part).await;
    }
    for mut seed in seeds() {
        let (place, outcomes) = (place.another(), Outcomes::default());
        let live = place.with(&format!("{}; {FEEDS}", load::TABLES)).await;
        let parts = (0..).zip(PARTS).map(|(slot, part)| kill_often(&place, part, slot, seed.fork(), &outcomes));
        let sent = join_all(parts).await.into_iter().max().unwrap();
        assert!(outcomes.count(Outcome::Acknowledged) > 0 && sent > 0);
        place.raw(LEASES_END).await;

        outcomes.check_both(&live, place.open().await).await;
        let position = live.producers().await.unwrap()["feed"];
        let feed = live.one("SELECT count(*), count(DISTINCT id), max(id) FROM feed").await;
        assert_eq!((feed, position >= sent), (format!("{position} {position} {position}"), true));
        let position = live.producers().await.unwrap()["latest"];
        let latest = ((position - KEYS + 1).max(1)..=position).map(|number| number.to_string());
        assert_eq!((live.run("SELECT id FROM latest ORDER BY 1").await, position >= sent), (latest.collect(), true));
        place.assert_no_orphans().await;
        place.discard().await;
    }
}

/// Returns the last number that a producer had acknowledged.
async fn kill_often(place: &Place, part: &str, slot: i64, mut seed: Seed, outcomes: &Outcomes) -> i64 {
    let mut sent = 0;
    for life in 0..LIVES {
        let first_write = (slot * LIVES + life) * 10_000;
        let mut child = process::command(place, &format!("{part} from {first_write}"), &[]).spawn().unwrap();
        // One life ends around the opening of the lake, and the others after some reports.
        let (reports, pause) = (if life == 2 { 0 } else { seed.within(2..30) }, seed.within(0..60_000));
        let watch = move || {
            let lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
            let mut lines = lines.filter_map(|line| Some(line.strip_prefix("> ")?.to_owned()));
            let mut said = Vec::from_iter(lines.by_ref().take(reports as usize));
            std::thread::sleep(Duration::from_micros(pause as u64));
            child.kill().unwrap();
            said.extend(lines);
            (child.wait().unwrap(), said)
        };
        let (status, said) = tokio::task::spawn_blocking(watch).await.unwrap();
        assert_eq!(status.signal(), Some(9), "the {part} ended by itself");
        for (word, number) in said.iter().filter_map(|line| line.split_once(' ')) {
            let (number, mut noted) = (number.parse().unwrap(), outcomes.0.lock());
            match word {
                "Sent" => sent = number,
                "Acknowledged" => drop(noted.insert(number, Outcome::Acknowledged)),
                "Failed" => drop(noted.insert(number, Outcome::Failed)),
                _ => drop(noted.insert(number, Outcome::Unknown)),
            }
        }
    }
    sent
}

async fn play(part: &str) {
    process::end_with_parent();
    let lake = process::shared_lake().open().await.unwrap();
    let _keeper = part.contains("scheduler").then(|| lake.maintain(load::restless()));
    if part.contains("writer") {
        let first: i64 = part.rsplit(' ').next().unwrap().parse().unwrap();
        join_all((0..3).map(async |task| {
            for write in (first + task..).step_by(3) {
                println!("> Begun {write}");
                println!("> {:?} {write}", Outcome::of(&load::write(&lake, write).await));
            }
        }))
        .await;
    } else if part.contains("producer") {
        // It resumes a little early, as one does that stores its own position.
        let position = lake.producers().await.unwrap().get("latest").copied().unwrap_or(0);
        for sequence in (position - 2).max(1).. {
            lake.append_once("feed", sequence, "feed", ids([sequence])).await.unwrap();
            let row = Batches::from_rows([json!({"k": sequence % KEYS, "id": sequence})]).unwrap();
            lake.upsert_once("latest", sequence, "latest", row, &UpsertOptions::default()).await.unwrap();
            println!("> Sent {sequence}");
            tokio::time::sleep(Duration::from_millis(30)).await;
        }
    }
    loop {
        println!("> Waiting");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

/// Each life purges one id after another from a table with files, deletes and inlined rows.
async fn a_killed_purge_is_finished_by_the_next(place: Place) {
    let purge = |id| format!("PURGE FROM t WHERE id = {id}");
    if let Some(part) = process::part() {
        process::end_with_parent();
        let lake = process::shared_lake().open().await.unwrap();
        for id in part.rsplit(' ').next().unwrap().parse::<i64>().unwrap().. {
            println!("> Begun {id}");
            lake.run(&purge(id)).await;
            println!("> Acknowledged {id}");
        }
    }
    for mut seed in seeds() {
        let (place, outcomes) = (place.another(), Outcomes::default());
        let rows = "CREATE TABLE t AS SELECT value AS id, 0 AS n FROM range(50000); \
            UPDATE t SET n = 1 WHERE id % 10000 < 2; UPDATE t SET n = 2 WHERE id % 10000 < 100 AND id % 2 = 1";
        let live = place.with(rows).await;
        kill_often(&place, "purger", 0, seed.fork(), &outcomes).await;
        place.raw(LEASES_END).await;

        let (acknowledged, noted) = (outcomes.count(Outcome::Acknowledged), outcomes.0.into_inner());
        let count = async |id, version| {
            live.one(&format!("SELECT count(*) FROM t AT (VERSION => {version}) WHERE id = {id}")).await
        };
        for (id, outcome) in &noted {
            let found = [count(*id, 1).await, count(*id, 2).await, count(*id, 3).await];
            assert!(found == ["0"; 3] || (found == ["1"; 3] && *outcome == Outcome::Unknown), "{id}: {found:?}");
            if *outcome == Outcome::Unknown {
                live.run(&purge(*id)).await;
            }
        }
        assert_eq!(
            (live.one("SELECT count(*) FROM t").await, acknowledged > 0),
            ((50_000 - noted.len()).to_string(), true)
        );
        assert!(place.raw("SELECT path FROM ducklake_files_scheduled_for_deletion").await.is_empty());
        assert_sound(&place.open().await).await;
        place.discard().await;
    }
}

#[tokio::test]
async fn what_a_killed_writer_had_begun_is_swept() {
    let place = Place::sqlite();
    let lake = place.with("CREATE TABLE t AS FROM range(50)").await;
    let begun = place.data_path().join(format!("main/t/{ORPHAN}.parquet#1"));
    std::fs::write(&begun, "PAR1").unwrap();
    assert!(lake.run("CALL delete_orphaned_files()").await.is_empty());
    assert_eq!(lake.run("CALL delete_orphaned_files(cleanup_all => true)").await, [begun.to_str().unwrap()]);
    place.assert_no_orphans().await;
}
