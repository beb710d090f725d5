//! Random statements, transactions and maintenance, applied to a lake and to a plain list of rows.
//!
//! `ROWLAKE_SEED=n` runs one other seed.

use std::collections::BTreeMap;

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::support::{Place, Sql};

on_both!(every_snapshot_and_the_feed_match_the_model);

/// A row's value and how often it was updated, by its key. No key is used twice.
type Rows = BTreeMap<i64, (i64, u32)>;

struct Model {
    random: TestRng,
    rows: Rows,
    next_key: i64,
}

impl Model {
    /// A statement, which is applied to the model, and the count that it should give.
    fn statement(&mut self) -> (String, usize) {
        let size = if self.random.random_bool(0.3) {
            self.random.random_range(11..40)
        } else {
            self.random.random_range(1..4)
        };
        // Recent rows are the likeliest to be inlined or uncommitted.
        let oldest = if self.random.random_bool(0.5) { 0 } else { (self.next_key - 6).max(0) };
        let start = self.random.random_range(oldest..=self.next_key);
        let (end, step) = (start + size * 2, self.random.random_range(1..3));
        let condition = format!("k >= {start} AND k < {end}{}", if step == 1 { "" } else { " AND k % 2 = 0" });
        let hit: Vec<_> = self.rows.range(start..end).map(|(key, _)| *key).filter(|key| key % step == 0).collect();
        let update = |rows: &mut Rows| {
            rows.iter_mut().filter(|(key, _)| hit.contains(key)).for_each(|(_, row)| *row = (row.0 + 1, row.1 + 1))
        };
        let (first, last) = (self.next_key, self.next_key + size);
        let new = (first..last).map(|key| (key, (0, 0)));
        let values = format!("SELECT value AS k, 0 AS v FROM range({first}, {last})");
        match self.random.random_range(0..21) {
            0..6 => {
                self.next_key = last;
                self.rows.extend(new);
                (format!("INSERT INTO t {values}"), size as usize)
            }
            6..12 => {
                update(&mut self.rows);
                (format!("UPDATE t SET v = v + 1 WHERE {condition}"), hit.len())
            }
            12..17 => {
                self.rows.retain(|key, _| !hit.contains(key));
                (format!("DELETE FROM t WHERE {condition}"), hit.len())
            }
            17..20 => {
                update(&mut self.rows);
                self.next_key = last;
                self.rows.extend(new);
                let source = format!("(FROM t WHERE {condition} UNION ALL {values}) s");
                let merge = format!(
                    "MERGE INTO t USING {source} ON t.k = s.k WHEN MATCHED THEN UPDATE SET v = s.v + 1 WHEN NOT MATCHED THEN INSERT"
                );
                (merge, hit.len() + size as usize)
            }
            _ => {
                (self.next_key, self.rows) = (last, new.collect());
                (format!("INSERT OVERWRITE t {values}"), size as usize)
            }
        }
    }
}

fn listed(rows: &Rows) -> Vec<String> {
    rows.iter().map(|(key, (value, _))| format!("{key} {value}")).collect()
}

/// The feed of the snapshot that led from one state to the next.
fn changes(snapshot: i64, old: &Rows, new: &Rows) -> Vec<String> {
    let side = |from: &Rows, other: &Rows, plain: &str, update: &str| -> Vec<String> {
        let changed = from.iter().filter(|(key, row)| other.get(key) != Some(row));
        changed
            .map(|(key, row)| {
                format!("{snapshot} {} {key} {}", if other.contains_key(key) { update } else { plain }, row.0)
            })
            .collect()
    };
    [side(old, new, "delete", "update_preimage"), side(new, old, "insert", "update_postimage")].concat()
}

async fn every_snapshot_and_the_feed_match_the_model(place: Place) {
    let seeds = std::env::var("ROWLAKE_SEED").map_or(vec![1, 2, 3], |seed| vec![seed.parse::<u64>().unwrap()]);
    for seed in seeds {
        println!("ROWLAKE_SEED={seed}");
        run(place.another(), seed).await;
    }
}

async fn run(place: Place, seed: u64) {
    let random = TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_le_bytes().repeat(4));
    let mut model = Model { random, rows: Rows::new(), next_key: 0 };
    let handles = [place.with("CREATE TABLE t (k BIGINT, v BIGINT)").await, place.open().await];
    let mut history = BTreeMap::from([(1, Rows::new())]);
    for _ in 0..40 {
        let mut session = handles[model.random.random_range(0..2)].session();
        let (statements, before) =
            (if model.random.random_bool(0.3) { model.random.random_range(2..6) } else { 1 }, model.rows.clone());
        if model.random.random_bool(0.15) {
            let mode = if model.random.random_bool(0.4) { "copy_on_write" } else { "merge_on_read" };
            session.run(&format!("CALL set_option('rowlake_write_mode', '{mode}')")).await;
        }
        if statements > 1 {
            session.run("BEGIN").await;
        }
        for _ in 0..statements {
            let (sql, count) = model.statement();
            assert_eq!(session.one(&sql).await, count.to_string(), "{sql}");
            if model.random.random_bool(0.3) {
                // Inside a transaction this moves rows from under it.
                history.insert(
                    handles[0].current_snapshot().await.unwrap().0,
                    if statements > 1 { before.clone() } else { model.rows.clone() },
                );
                let jobs = [
                    "CALL flush_inlined_data()",
                    "CALL merge_adjacent_files()",
                    "OPTIMIZE t",
                    "OPTIMIZE t ZORDER BY (v, k)",
                    "CALL rewrite_data_files(delete_threshold => 0.2)",
                ];
                handles[1].run(jobs[model.random.random_range(0..jobs.len())]).await;
            }
            assert_eq!(session.run("FROM t ORDER BY k").await, listed(&model.rows), "after {sql}");
        }
        if statements > 1 && model.random.random_bool(0.2) {
            session.run("ROLLBACK").await;
            model.rows = before;
        } else if statements > 1 {
            session.run("COMMIT").await;
        }
        history.insert(handles[0].current_snapshot().await.unwrap().0, model.rows.clone());
    }

    let newest = *history.keys().last().unwrap();
    let at = |snapshot: i64| history.range(..=snapshot).next_back().unwrap().1;
    for lake in [&handles[0], &place.open().await] {
        for snapshot in (1..=newest).rev() {
            let table = format!("t AT (VERSION => {snapshot})");
            assert_eq!(lake.run(&format!("FROM {table} ORDER BY k")).await, listed(at(snapshot)), "{table}");
            assert_eq!(
                lake.one(&format!("SELECT count(*) FROM {table}")).await,
                at(snapshot).len().to_string(),
                "{table}"
            );
        }
        for (first, last) in
            (2..=newest).step_by(3).map(|first| (first, (first + first % 5).min(newest))).chain([(2, newest)])
        {
            let mut expected: Vec<_> =
                (first..=last).flat_map(|snapshot| changes(snapshot, at(snapshot - 1), at(snapshot))).collect();
            let mut feed =
                lake.run(&format!("SELECT * EXCLUDE (rowid) FROM table_changes('t', {first}, {last})")).await;
            expected.sort();
            feed.sort();
            assert_eq!(feed, expected, "the feed from {first} to {last}");
        }
        let ids = format!(
            "SELECT count(DISTINCT k) = count(DISTINCT rowid) AND count(DISTINCT k) = count(DISTINCT (k, rowid)) FROM table_changes('t', 1, {newest})"
        );
        assert_eq!(lake.one(&ids).await, "true", "a key has one row id for life");
        lake.flush_inlined_data().await.unwrap();
    }
    let named = "SELECT count(*) FROM (SELECT path FROM ducklake_data_file UNION ALL SELECT path FROM ducklake_delete_file \
        UNION ALL SELECT path FROM ducklake_files_scheduled_for_deletion) paths";
    assert_eq!(place.raw(named).await, [place.objects().len().to_string()]);

    // Whichever snapshots expire, the others read the same once the files are gone.
    let (kept, expired): (Vec<i64>, Vec<i64>) =
        (1..newest).partition(|id| *id > newest / 3 && model.random.random_bool(0.4));
    handles[0].current_snapshot().await.unwrap();
    handles[1]
        .run(&format!(
            "CALL expire_snapshots(versions => {expired:?}); OPTIMIZE t; CALL cleanup_old_files(cleanup_all => true)"
        ))
        .await;
    assert_eq!(format!("{:?}", handles[0].verify(true).await.unwrap()), "[]");
    for lake in [&handles[0], &handles[1], &place.open().await] {
        for snapshot in kept.iter().chain([&newest]) {
            assert_eq!(
                lake.run(&format!("FROM t AT (VERSION => {snapshot}) ORDER BY k")).await,
                listed(at(*snapshot)),
                "{snapshot}"
            );
        }
    }
    assert_eq!(place.raw(named).await, [place.objects().len().to_string()]);
}
