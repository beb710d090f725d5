//! Random definitions, row changes, transactions and maintenance from several handles, applied to a lake and
//! to a plain model of it. A failure prints the statements that led to it.

mod audit;
mod statements;
mod world;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rowlake::{ErrorKind, Lake, Session};

use crate::support::{Place, Seed, Sql, seeds};
use audit::History;
use statements::{Generator, Kind, Statement};
use world::World;

on_both!(every_snapshot_and_the_feed_match_the_model);

/// For each seed. The reads that check them do not count.
const OPERATIONS: usize = 500;
const AUDITS: usize = 4;

async fn every_snapshot_and_the_feed_match_the_model(place: Place) {
    for seed in seeds() {
        let mut run = Run::new(place.another(), seed).await;
        for audit in 1..=AUDITS {
            while run.log.len() < audit * OPERATIONS / AUDITS {
                run.step().await;
            }
            run.audit().await;
        }
        run.audit_backup().await;
        run.place.discard().await;
        println!("seed {}: {} operations, {} conflicts", run.generator.seed.number, run.log.len(), run.conflicts);
    }
}

struct Run {
    place: Place,
    /// The last has no cache.
    handles: [Lake; 3],
    generator: Generator,
    history: History,
    tags: BTreeMap<String, i64>,
    log: Vec<String>,
    conflicts: usize,
}

impl Drop for Run {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.log.join("\n"));
        }
    }
}

impl Run {
    async fn new(place: Place, seed: Seed) -> Self {
        let first = place.builder().encrypted(seed.number % 5 == 4).open().await.unwrap();
        first.run("CREATE SCHEMA other").await;
        let handles = [first, place.open().await, place.builder().with_cache_bytes(0).open().await.unwrap()];
        let (mut history, tags, log) = (History::default(), BTreeMap::new(), Vec::new());
        history.worlds.extend([0, 1].map(|snapshot| (snapshot, World::default())));
        Self { place, handles, generator: Generator::new(seed), history, tags, log, conflicts: 0 }
    }

    fn seed(&mut self) -> &mut Seed {
        &mut self.generator.seed
    }

    fn world(&self) -> World {
        self.history.newest().1.clone()
    }

    fn some_snapshot(&mut self) -> i64 {
        *self.generator.seed.pick(self.history.worlds.keys())
    }

    async fn attempt(&mut self, handle: usize, session: &mut Session, sql: &str) -> rowlake::Result<Vec<String>> {
        let (after, within) = (self.history.newest().0, if session.in_transaction() { "  " } else { "" });
        self.log.push(format!("after {after}, on {handle}: {within}{sql}"));
        session.attempt(sql).await
    }

    /// Runs what changes no row, however many snapshots it makes.
    async fn run(&mut self, handle: usize, sql: &str) -> Vec<String> {
        let result = self.attempt(handle, &mut self.handles[handle].session(), sql).await.unwrap();
        self.record(handle, self.world(), i64::MAX).await;
        result
    }

    /// Notes what the snapshots hold that were just made.
    async fn record(&mut self, handle: usize, world: World, most: i64) {
        let (known, newest) = (self.history.newest().0, self.handles[handle].current_snapshot().await.unwrap().0);
        assert!((i64::from(world != self.world())..=most).contains(&(newest - known)), "{known} led to {newest}");
        self.history.worlds.extend((known + 1..=newest).map(|snapshot| (snapshot, world.clone())));
    }

    async fn step(&mut self) {
        let handle = self.seed().pick([0, 0, 0, 1, 1, 2]);
        match self.seed().within(0..100) {
            0..50 => drop(self.write(handle).await),
            50..52 => self.view(handle).await,
            52..64 => self.transaction(handle).await,
            64..79 => self.move_rows(handle).await,
            79..86 => self.forget(handle).await,
            86..90 => self.configure(handle).await,
            90..93 => self.tag(handle).await,
            93..95 => {
                let snapshot = self.some_snapshot();
                if let Some(restore) = self.generator.restore(&self.world(), snapshot, &self.history.worlds[&snapshot])
                {
                    self.commit(handle, restore).await;
                }
            }
            95..97 => self.purge(handle).await,
            _ => {
                let first = self.some_snapshot() + 1;
                let retained = (first..first + 6).take_while(|snapshot| self.history.worlds.contains_key(snapshot));
                if let Some(last) = retained.last() {
                    self.history.audit_feed(&self.handles[handle], first, last).await;
                }
            }
        }
    }

    /// Runs a statement in `world`, and reads its table back. Returns what it leaves.
    async fn apply(&mut self, handle: usize, session: &mut Session, statement: Statement, world: World) -> World {
        let outcome = self.attempt(handle, session, &statement.sql).await;
        let world = if let Some(left) = statement.world.filter(World::is_valid) {
            let found = outcome.unwrap();
            statement.count.inspect(|count| assert_eq!(found, [count.to_string()]));
            left
        } else {
            let error = outcome.unwrap_err();
            let is_violation = error.to_string().contains("NOT NULL") || error.sqlstate() == "23514";
            assert!(error.kind() == ErrorKind::AlreadyExists || is_violation, "{error:?}");
            world
        };
        if let Some(table) = world.0.get(&statement.table) {
            let (name, (condition, keys)) = (table.name(), self.generator.condition(table));
            let (query, expected) = match self.seed().within(0..4) {
                0 => (format!("SELECT count(*) FROM {name}"), vec![table.rows.len().to_string()]),
                1 => (format!("FROM {name} ORDER BY k"), table.listed()),
                2 => {
                    let rows = keys.iter().map(|key| table.show(*key, &table.rows[key]));
                    (format!("FROM {name} WHERE {condition} ORDER BY k"), rows.collect())
                }
                // The next statement then meets what this one has left unread.
                _ => return world,
            };
            assert_eq!(session.run(&query).await, expected, "{query}");
        }
        world
    }

    async fn commit(&mut self, handle: usize, statement: Statement) {
        let world = self.apply(handle, &mut self.handles[handle].session(), statement, self.world()).await;
        self.record(handle, world, 1).await;
    }

    async fn write(&mut self, handle: usize) -> (i64, Kind) {
        let statement = self.generator.statement(&self.world());
        let done = (statement.table, statement.kind);
        self.commit(handle, statement).await;
        done
    }

    /// Others write and maintain while it is open.
    async fn transaction(&mut self, handle: usize) {
        let (mut session, base) = (self.handles[handle].session(), self.world());
        let (mut ours, mut done, mut other_writers) = (base.clone(), Vec::new(), Vec::new());
        self.attempt(handle, &mut session, "BEGIN").await.unwrap();
        for _ in 0..self.seed().within(1..6) {
            let statement = self.generator.statement(&ours);
            done.push((statement.table, statement.kind));
            ours = self.apply(handle, &mut session, statement, ours).await;
            let other = self.seed().pick(0..3);
            match self.seed().within(0..10) {
                0..3 => other_writers.push(self.write(other).await),
                3..6 => self.move_rows(other).await,
                // Only its own process knows what a transaction needs.
                6 => self.forget(handle).await,
                _ => {}
            }
        }
        if self.seed().percent(15) {
            self.attempt(handle, &mut session, "ROLLBACK").await.unwrap();
            return self.record(handle, self.world(), 0).await;
        }
        let merged = World::merge(&base, &ours, &self.world());
        match self.attempt(handle, &mut session, "COMMIT").await {
            Ok(_) => self.record(handle, merged.expect("a conflict was missed"), 1).await,
            Err(error) => {
                let is_due =
                    merged.is_none() || other_writers.iter().any(|other_writer| may_conflict(&done, *other_writer));
                assert!(error.kind() == ErrorKind::Conflict && is_due, "{error:?}");
                self.conflicts += 1;
                self.record(handle, self.world(), 0).await;
            }
        }
    }

    /// A materialized view of all of a table follows it for a while. It would keep the table from being altered.
    async fn view(&mut self, handle: usize) {
        let world = self.world();
        let Some((&id, table)) = self.seed().try_pick(&world.0) else { return };
        self.run(handle, &format!("CREATE MATERIALIZED VIEW viewed AS FROM {}", table.name())).await;
        for _ in 0..8 {
            let (other, statement) = (self.seed().pick(0..3), self.generator.statement(&self.world()));
            match self.seed().within(0..6) {
                0 => self.move_rows(other).await,
                1 => drop(self.run(other, "REFRESH MATERIALIZED VIEW viewed").await),
                _ if statement.kind != Kind::Define => self.commit(other, statement).await,
                _ => continue,
            }
            assert_eq!(self.handles[handle].run("FROM viewed ORDER BY k").await, self.world().0[&id].listed());
        }
        self.run(handle, "DROP MATERIALIZED VIEW viewed").await;
    }

    async fn move_rows(&mut self, handle: usize) {
        let world = self.world();
        let Some(table) = self.seed().try_pick(world.0.values()) else { return };
        let (table, is_sorted) = (table.name(), table.definition.arranged_by[1].is_some());
        let job = match self.seed().within(0..12) {
            0..5 => "CALL flush_inlined_data()".to_owned(),
            5..7 => "CALL merge_adjacent_files()".to_owned(),
            7 => "CALL merge_adjacent_files(max_compacted_files => 2)".to_owned(),
            8 => format!("OPTIMIZE {table}"),
            9 if !is_sorted => format!("OPTIMIZE {table} ZORDER BY (k)"),
            _ => format!("CALL rewrite_data_files(delete_threshold => 0.{})", self.seed().within(1..9)),
        };
        self.run(handle, &job).await;
    }

    /// Expires snapshots, or deletes files.
    async fn forget(&mut self, handle: usize) {
        let (newest, last) = (self.history.newest().0, self.some_snapshot());
        let (mut chosen, share) = (Vec::from_iter(self.history.worlds.keys().copied()), self.seed().pick([50, 100]));
        chosen.retain(|snapshot| *snapshot <= last && self.generator.seed.percent(share));
        let (job, takes_any) = match self.seed().within(0..12) {
            0..6 if !chosen.is_empty() => (format!("CALL expire_snapshots(versions => {chosen:?})"), false),
            6 => ("VACUUM RETAIN 0 HOURS".to_owned(), true),
            7 => ("CHECKPOINT".to_owned(), false),
            8 => ("CALL delete_orphaned_files(cleanup_all => true)".to_owned(), false),
            _ => ("CALL cleanup_old_files(cleanup_all => true)".to_owned(), false),
        };
        self.run(handle, &job).await;
        let left = self.handles[handle].run("SELECT snapshot_id FROM snapshots()").await;
        self.history.worlds.retain(|snapshot, _| {
            let is_pinned = *snapshot == newest || self.tags.values().any(|tagged| tagged == snapshot);
            let may_go = !is_pinned && (takes_any || (job.contains("versions") && chosen.contains(snapshot)));
            let is_left = left.contains(&snapshot.to_string());
            assert!(is_left || may_go, "snapshot {snapshot} has expired");
            is_left
        });
    }

    /// Takes keys that a table has, or once had, out of all its history.
    async fn purge(&mut self, handle: usize) {
        let world = self.world();
        let Some((&id, table)) = self.seed().try_pick(&world.0) else { return };
        let tables = self.history.worlds.values().flat_map(|world| &world.0);
        let (own, others): (Vec<_>, Vec<_>) = tables.partition(|(other, _)| **other == id);
        let mut keys = BTreeSet::from_iter(own.iter().flat_map(|(_, table)| table.rows.keys().copied()));
        // A restore can leave a key in an earlier table, and whether that is purged depends on its names.
        keys.retain(|key| others.iter().all(|(_, table)| !table.rows.contains_key(key)));
        let keys = Vec::from_iter((0..4).filter_map(|_| self.generator.seed.try_pick(&keys).copied()));
        for table in self.history.worlds.values_mut().filter_map(|world| world.0.get_mut(&id)) {
            Arc::make_mut(table).rows.retain(|key, _| !keys.contains(key));
        }
        let listed = String::from_iter(keys.iter().map(|key| format!(", {key}")));
        self.run(handle, &format!("PURGE FROM {} WHERE k IN (-1{listed})", table.name())).await;
    }

    async fn configure(&mut self, handle: usize) {
        let option = self.seed().pick([
            "'data_inlining_row_limit', 0",
            "'data_inlining_row_limit', 10",
            "'data_inlining_row_limit', 10",
            "'data_inlining_row_limit', 100",
            "'rowlake_write_mode', 'copy_on_write'",
            "'rowlake_write_mode', 'merge_on_read'",
            "'rowlake_write_mode', 'merge_on_read'",
            "'parquet_row_group_size', 7",
            "'parquet_row_group_size', 1000",
        ]);
        self.run(handle, &format!("CALL set_option({option})")).await;
    }

    async fn tag(&mut self, handle: usize) {
        let (name, snapshot) = (format!("tag{}", self.seed().within(0..3)), self.some_snapshot());
        let call = match self.tags.remove(&name) {
            Some(_) => format!("CALL drop_tag('{name}')"),
            None => {
                self.tags.insert(name.clone(), snapshot);
                format!("CALL create_tag('{name}', snapshot_version => {snapshot})")
            }
        };
        self.run(handle, &call).await;
    }

    /// On a warm handle, and on one that has just been opened, which then takes another's place.
    async fn audit(&mut self) {
        let warm = self.seed().pick([0, 1]);
        self.history.audit(&self.handles[warm], 0).await;
        self.handles[1] = self.place.open().await;
        self.history.audit(&self.handles[1], 1).await;
        self.place.assert_no_orphans().await;
    }

    async fn audit_backup(&mut self) {
        let (folder, copy) = (self.place.folder.path().join("backup"), self.place.another());
        self.handles[0].backup(&folder).await.unwrap();
        let restored = copy.builder().restore(&folder).await.unwrap();
        self.history.audit(&restored, 0).await;
        let tags = restored.tags().await.unwrap().into_iter().map(|(name, snapshot)| (name, snapshot.0));
        assert_eq!(BTreeMap::from_iter(tags), self.tags);
        copy.discard().await;
    }
}

/// Whether another writer's write may fail a transaction that changed none of the same rows.
fn may_conflict(done: &[(i64, Kind)], (table, other_writer): (i64, Kind)) -> bool {
    let did = |kind| done.contains(&(table, kind));
    let is_touched = done.iter().any(|(touched, _)| *touched == table);
    let has_decided = did(Kind::Upsert) || (did(Kind::Change) && did(Kind::Insert));
    (is_touched && other_writer == Kind::Define) || did(Kind::Define) || has_decided
}
