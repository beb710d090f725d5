//! Random views under random changes, maintenance and kills. After every step each equals its query over DuckDB's own tables.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::time::Duration;

use rowlake::{Lake, Schedule, Session};

use super::{about, queries, refresh};
use crate::support::duckdb::DuckDb;
use crate::support::{Place, Seed, Sql, assert_sound, process, seeds};

on_both!(
    #[ignore = "needs DuckDB: use tests/run"]
    every_view_equals_its_query_in_duckdb
);

const VIEWS: usize = 5;
const STEPS: usize = 40;

async fn every_view_equals_its_query_in_duckdb(place: Place) {
    if process::part().is_some() {
        return refresh_until_killed().await;
    }
    for mut seed in seeds() {
        // The two catalogs share the work.
        let seed = if place.postgres.is_some() { seed.fork() } else { seed };
        let mut run = Run::new(place.another(), seed).await;
        for step in 0..STEPS {
            if step == STEPS / 2 {
                run.kill_a_refresh().await;
            }
            run.step().await;
            let handle = run.seed.pick([0, 1]);
            let found = run.check(&mut run.handles[handle].session()).await;
            run.history.insert(run.handles[0].current_snapshot().await.unwrap().0, found);
        }
        run.audit().await;
        run.place.discard().await;
    }
}

async fn refresh_until_killed() {
    process::end_with_parent();
    let lake = process::shared_lake().open().await.unwrap();
    for round in 0.. {
        println!("> Refreshing");
        let how = if round % 3 == 2 { "FULL" } else { "" };
        lake.run(&format!("REFRESH MATERIALIZED VIEW v{} {how}", round % VIEWS)).await;
    }
}

/// In order, and with numbers to six places. The offset keeps a fraction such as 1/128 off the edge of a rounding.
fn comparable(rows: Vec<String>) -> Vec<String> {
    let cell = |cell: &str| cell.parse::<f64>().map_or(cell.to_owned(), |number| format!("{:.6}", number + 3.3e-8));
    let mut rows = Vec::from_iter(rows.iter().map(|row| Vec::from_iter(row.split(' ').map(cell)).join(" ")));
    rows.sort();
    rows
}

struct Run {
    place: Place,
    handles: [Lake; 2],
    /// Its own database has the same tables, and a plain view for each of ours.
    duckdb: DuckDb,
    seed: Seed,
    views: Vec<String>,
    /// Each view's rows at some snapshots.
    history: BTreeMap<i64, Vec<Vec<String>>>,
    log: Vec<String>,
}

impl Drop for Run {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.log.join(";\n"));
        }
    }
}

impl Run {
    async fn new(place: Place, seed: Seed) -> Self {
        let handles = [place.open().await, place.open().await];
        let mut duckdb = DuckDb::attach(&place);
        duckdb.run("USE memory; SET threads = 1");
        let mut run =
            Self { place, handles, duckdb, seed, views: Vec::new(), history: BTreeMap::new(), log: Vec::new() };
        let mut session = run.handles[0].session();
        let rows = format!("{}; {}", queries::TABLES, queries::insert(&mut run.seed, 30));
        run.change(&mut session, &format!("{rows}; INSERT INTO b SELECT i, 'a', i FROM range(8) t(i)")).await;
        for name in (0..VIEWS).map(|number| format!("v{number}")) {
            let query = queries::view(&mut run.seed, &run.views);
            run.duckdb.run(&format!("CREATE VIEW {name} AS {query}"));
            run.run(&mut session, &format!("CREATE MATERIALIZED VIEW {name} AS {query}")).await;
            run.views.push(name);
        }
        run
    }

    async fn run(&mut self, session: &mut Session, sql: &str) {
        self.log.push(sql.to_owned());
        session.run(sql).await;
    }

    async fn change(&mut self, session: &mut Session, sql: &str) {
        self.duckdb.run(sql);
        self.run(session, sql).await;
    }

    async fn check(&mut self, session: &mut Session) -> Vec<Vec<String>> {
        let mut all = Vec::new();
        for view in &self.views {
            let query = format!("FROM {view}");
            all.push(comparable(self.duckdb.run(&query)));
            assert_eq!(Some(&comparable(session.run(&query).await)), all.last(), "{query}");
        }
        let query = format!("SELECT x, g FROM {} WHERE k > 2", self.seed.pick(&self.views));
        assert_eq!(comparable(session.run(&query).await), comparable(self.duckdb.run(&query)), "{query}");
        all
    }

    async fn step(&mut self) {
        let lake = self.handles[self.seed.pick([0, 0, 1])].clone();
        let (session, change) = (&mut lake.session(), queries::change(&mut self.seed));
        match self.seed.within(0..100) {
            0..50 => self.change(session, &change).await,
            50..56 => {
                self.change(session, &format!("BEGIN; {change}")).await;
                self.check(session).await;
                let end = self.seed.pick(["COMMIT", "COMMIT", "ROLLBACK"]);
                self.change(session, end).await;
            }
            56..60 => {
                let insert = queries::insert(&mut self.seed, 12);
                let by_duckdb = format!("{insert}; DELETE FROM a WHERE id % 10 = {}", self.seed.within(0..10));
                self.log.push(format!("-- by DuckDB: {by_duckdb}"));
                self.duckdb.run(&format!("{by_duckdb}; USE lake; {by_duckdb}; USE memory"));
            }
            60..76 => {
                let view = self.seed.pick(&self.views).clone();
                self.log.push(format!("REFRESH MATERIALIZED VIEW {view}"));
                assert_eq!(refresh(&lake, &view).await, "incremental");
                assert_eq!(about(&lake, &view, "rows_behind").await, "0");
            }
            76..79 => {
                self.log.push("-- a round of maintenance".to_owned());
                lake.maintain_once(&Schedule::default()).await.unwrap();
            }
            _ => {
                let job = self.seed.pick([
                    "CALL flush_inlined_data()",
                    "CALL flush_inlined_data(); CALL merge_adjacent_files()",
                    "CALL flush_inlined_data(); CALL rewrite_data_files(delete_threshold => 0.05)",
                    "CALL rewrite_data_files(delete_threshold => 0.05); CALL merge_adjacent_files()",
                    "VACUUM RETAIN 0 HOURS; CALL merge_adjacent_files()",
                    "CALL set_option('rowlake_write_mode', 'copy_on_write')",
                    "CALL set_option('rowlake_write_mode', 'merge_on_read'); CALL set_option('data_inlining_row_limit', 50)",
                    "CALL set_option('data_inlining_row_limit', 0)",
                ]);
                self.run(session, job).await;
            }
        }
    }

    async fn kill_a_refresh(&mut self) {
        let mut child = process::command(&self.place, "refresher", &[]).spawn().unwrap();
        let (reports, pause) = (self.seed.within(1..5) as usize, self.seed.within(0..40_000) as u64);
        self.log.push(format!("-- a kill in refresh {reports}"));
        let watch = move || {
            let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
            let begun = lines.by_ref().filter(|line| line.starts_with("> ")).take(reports).count();
            std::thread::sleep(Duration::from_micros(pause));
            child.kill().unwrap();
            (child.wait().unwrap().code(), begun)
        };
        assert_eq!(tokio::task::spawn_blocking(watch).await.unwrap(), (None, reports));
        self.place.raw("UPDATE rowlake_lease SET expires_at_micros = 0").await;
    }

    /// The past, a restored backup, and what DuckDB reads of the lake.
    async fn audit(&mut self) {
        let lake = self.place.open().await;
        assert_sound(&lake).await;
        let kept = lake.run("SELECT snapshot_id FROM snapshots()").await;
        let past = self.history.iter().filter(|(snapshot, _)| kept.contains(&snapshot.to_string()));
        for (snapshot, expected) in self.seed.sample(past, 4) {
            for (view, expected) in self.views.iter().zip(expected) {
                let query = format!("FROM {view} AT (VERSION => {snapshot})");
                assert_eq!(&comparable(lake.run(&query).await), expected, "{query}");
            }
        }
        let (folder, copy) = (self.place.folder.path().join("backup"), self.place.another());
        lake.backup(&folder).await.unwrap();
        let restored = copy.builder().restore(&folder).await.unwrap();
        let expected = self.check(&mut restored.session()).await;
        for (view, expected) in self.views.iter().zip(expected) {
            assert_eq!([refresh(&restored, view).await, refresh(&lake, view).await], ["incremental"; 2], "{view}");
            assert_eq!(comparable(self.duckdb.run(&format!("FROM lake.{view}"))), expected, "{view} in DuckDB");
        }
        assert_sound(&restored).await;
        copy.discard().await;
    }
}
