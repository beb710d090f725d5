//! SQL on a Ballista cluster: in this process here, and in real ones in `processes`.

#[cfg(all(unix, feature = "cli"))]
mod processes;
mod reads;
mod secrets;
#[cfg(all(unix, feature = "cli", feature = "postgres", feature = "s3"))]
mod tpch;
mod writes;

use std::sync::Arc;

use rowlake::cluster::{Cluster, Executor, Node, Scheduler};
use rowlake::{Lake, Session};

use crate::support::store::TestStore;
use crate::support::{Place, Sql};

/// A scheduler and its executors, each of which reaches the disk through a store of its own.
pub struct Nodes {
    pub cluster: Cluster,
    scheduler: Node,
    executors: Vec<(Node, Arc<TestStore>)>,
}

impl Nodes {
    pub async fn start(executors: usize) -> Self {
        let scheduler = Scheduler::default().start().await.unwrap();
        let cluster = Cluster::connect(&scheduler.address().to_string()).await.unwrap();
        let mut nodes = Self { cluster, scheduler, executors: Vec::new() };
        for _ in 0..executors {
            nodes.add(Executor::default().with_threads(2)).await;
        }
        nodes
    }

    async fn add(&mut self, executor: Executor) -> Arc<TestStore> {
        let store = Arc::new(TestStore::default());
        let executor = executor.with_store("/", store.clone());
        self.executors.push((executor.start(&self.scheduler.address().to_string()).await.unwrap(), store.clone()));
        store
    }

    /// With more partitions than an executor takes at once.
    pub async fn session(&self, lake: &Lake) -> Session {
        let mut session = self.cluster.session(lake);
        session.run("SET datafusion.execution.target_partitions = 5").await;
        session
    }

    fn stores(&self) -> impl Iterator<Item = &TestStore> {
        self.executors.iter().map(|(_, store)| &**store)
    }
}

/// The names of the nodes of a query's plan that run in the session's process.
async fn local_nodes(session: &mut Session, query: &str) -> Vec<String> {
    let plan = session.run(&format!("EXPLAIN {query}")).await.pop().unwrap();
    let names = plan.trim_start_matches("physical_plan").lines().filter_map(|line| line.split([':', ',']).next());
    names.map(str::trim).filter(|name| !name.is_empty() && !name.starts_with('>')).map(str::to_owned).collect()
}

/// A table `t` of 600 rows in six files, whose reads and writes in this process the store counts.
async fn lake_of_files(place: &Place) -> (Lake, Arc<TestStore>) {
    let (lake, store) = TestStore::lake(place).await;
    lake.run("CREATE TABLE t (id BIGINT, k INT, name VARCHAR)").await;
    for first in (0..600).step_by(100) {
        lake.run(&format!("INSERT INTO t SELECT value, value % 7, 'n' || value FROM range({first}, {first} + 100)"))
            .await;
    }
    (lake, store)
}
