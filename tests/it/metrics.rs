//! What a host's recorder is told through the `metrics` facade.

use std::collections::BTreeMap;
use std::sync::Arc;

use metrics::{Counter, CounterFn, Gauge, GaugeFn, Histogram, HistogramFn, Key, KeyName, Metadata, SharedString, Unit};
use parking_lot::Mutex;

use crate::support::{Place, Sql, eventually};

/// A counter's or a gauge's value, or how many values a histogram has.
#[derive(Default)]
struct Total(Mutex<f64>);

impl CounterFn for Total {
    fn increment(&self, count: u64) {
        *self.0.lock() += count as f64;
    }

    fn absolute(&self, count: u64) {
        self.set(count as f64);
    }
}

impl GaugeFn for Total {
    fn increment(&self, change: f64) {
        *self.0.lock() += change;
    }

    fn decrement(&self, change: f64) {
        *self.0.lock() -= change;
    }

    fn set(&self, value: f64) {
        *self.0.lock() = value;
    }
}

impl HistogramFn for Total {
    fn record(&self, _: f64) {
        *self.0.lock() += 1.0;
    }
}

#[derive(Default)]
struct Totals(Mutex<BTreeMap<String, Arc<Total>>>);

impl Totals {
    fn of(&self, name: &str) -> Arc<Total> {
        self.0.lock().entry(name.to_owned()).or_default().clone()
    }
}

impl metrics::Recorder for Totals {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(self.of(key.name()))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(self.of(key.name()))
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::from_arc(self.of(key.name()))
    }
}

/// A process has one recorder, which would hear the other tests too.
#[tokio::test]
async fn a_recorder_hears_of_commits_queries_and_maintenance() {
    if std::env::var_os("ROWLAKE_TEST_ALONE").is_none() {
        let mut alone = std::process::Command::new(std::env::current_exe().unwrap());
        let output = alone.arg("metrics::a_recorder").env("ROWLAKE_TEST_ALONE", "1").output().unwrap();
        let said = String::from_utf8_lossy(&output.stdout);
        return assert!(said.contains(" 1 passed"), "{said}");
    }
    let totals = Arc::new(Totals::default());
    metrics::set_global_recorder(totals.clone()).ok().unwrap();
    let total = |name: &str| *totals.of(&format!("rowlake_{name}")).0.lock() as u64;

    let place = Place::sqlite();
    let lake = place.open().await;
    lake.run("CREATE TABLE t (id BIGINT); INSERT INTO t VALUES (1), (2); CALL flush_inlined_data()").await;
    lake.run("INSERT INTO t VALUES (3); CALL flush_inlined_data(); CALL merge_adjacent_files()").await;
    assert_eq!(lake.one("SELECT sum(id) FROM t").await, "6");
    assert_eq!([total("commits_total"), total("commit_seconds"), total("query_seconds")], [6, 6, 1]);
    assert_eq!(total("cache_bytes"), lake.metrics().cache_bytes);
    assert!(total("cache_bytes") > 0);

    lake.run("CALL expire_snapshots(older_than => now()); CALL cleanup_old_files(cleanup_all => true)").await;
    let maintained = ["rows_flushed", "files_compacted", "snapshots_expired", "files_deleted"];
    assert_eq!(maintained.map(|name| total(&format!("{name}_total"))), [3, 2, 6, 2]);
    lake.close().await.unwrap();
    drop(lake);
    eventually("an empty cache", async || total("cache_bytes") == 0).await;

    let manual = include_str!("../../docs/operations.md");
    let names = Vec::from_iter(totals.0.lock().keys().cloned());
    assert_eq!(Vec::from_iter(names.iter().filter(|name| !manual.contains(&format!("`{name}`")))), [""; 0]);
}
