//! Running a lake's SQL on an Apache DataFusion Ballista cluster. `docs/scaling.md` is the manual.
//!
//! A [`Cluster`]'s session plans each statement as any other does: it pins one snapshot and prunes once. The
//! finished plan goes to the [`Scheduler`], which shares its stages out among the [`Executor`]s. Each file travels
//! with its deletes, so neither of them needs the catalog. The session alone commits.
//!
//! Off loopback, all of a cluster's processes need one secret, with which they know each other and encrypt what they send.
//!
//! ```
//! use rowlake::cluster::{Cluster, Executor, Scheduler};
//!
//! # #[tokio::main] async fn main() -> rowlake::Result<()> {
//! // Each of these is usually a process of its own.
//! let scheduler = Scheduler::default().start().await?;
//! let address = scheduler.address().to_string();
//! let executor = Executor::default().start(&address).await?;
//!
//! let lake = rowlake::Lake::temporary().await?;
//! let mut session = Cluster::connect(&address).await?.session(&lake);
//! session.sql("CREATE TABLE numbers AS SELECT value AS n FROM range(1000)").await?;
//! assert_eq!(session.query::<i64>("SELECT sum(n) FROM numbers", &[]).await?, [499_500]);
//!
//! executor.shutdown().await?;
//! scheduler.shutdown().await
//! # }
//! ```

mod codec;
mod executor;
mod failure;
mod job;
mod joins;
mod launch;
mod network;
mod node;
mod orders;
mod placement;
mod query;
mod scheduler;
mod secret;
mod settled;
mod slots;
mod stages;
mod stalls;
mod task;
mod write;

use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;
use datafusion::physical_plan::ExecutionPlan;

pub use executor::Executor;
pub use node::Node;
pub use scheduler::Scheduler;

use crate::engine::host::remote::WritesBy;
use crate::error::Result;
use crate::lake::Lake;
use crate::sql::Session;
use job::Client;
use secret::Secret;

type Plan = Arc<dyn ExecutionPlan>;

/// How many parts a query's work is cut into, until a session sets `datafusion.execution.target_partitions`.
const PARTITIONS: usize = 16;

/// A connection to a cluster's scheduler. Clones share it, and it serves any number of lakes.
#[derive(Debug, Clone)]
pub struct Cluster(Arc<Client>);

impl Cluster {
    /// Connects to the scheduler at `host:port`, which must be on loopback.
    pub async fn connect(scheduler: &str) -> Result<Self> {
        Ok(Self(Arc::new(Client::connect(scheduler, &Secret(None)).await?)))
    }

    /// Connects to a scheduler that has [this secret](Scheduler::with_secret).
    pub async fn connect_with_secret(scheduler: &str, secret: &str) -> Result<Self> {
        Ok(Self(Arc::new(Client::connect(scheduler, &Secret(Some(secret.into()))).await?)))
    }

    /// As [`Lake::session`], but the executors read the lake's files and write those of `INSERT .. SELECT`
    /// and `CREATE TABLE AS`. What cannot travel, such as a function that is registered with the session,
    /// runs here on the rows that they send. `EXPLAIN` shows which is which.
    ///
    /// Nothing of an encrypted lake travels, since executors keep rows on their disks in the clear.
    pub fn session(&self, lake: &Lake) -> Session {
        let mut session = lake.session();
        if lake.engine.cached_view().options.flag(crate::format::options::ENCRYPTED) {
            return session;
        }
        let writers = WritesBy(Arc::new(write::Executors(self.0.clone())));
        let mut config = session.state.config().clone().with_extension(Arc::new(writers));
        config = config.with_target_partitions(PARTITIONS);
        // These rely on all partitions being in one process.
        config = config.with_round_robin_repartition(false);
        config.options_mut().optimizer.enable_dynamic_filter_pushdown = false;
        config.options_mut().optimizer.enable_join_dynamic_filter_pushdown = false;
        config.options_mut().optimizer.enable_topk_dynamic_filter_pushdown = false;
        config.options_mut().optimizer.enable_aggregate_dynamic_filter_pushdown = false;

        let mut rules = joins::with_rule(session.state.physical_optimizers());
        rules.push(Arc::new(placement::Placement(self.0.clone())));
        let state = SessionStateBuilder::new_from_existing((*session.state).clone());
        session.state = Arc::new(state.with_config(config).with_physical_optimizer_rules(rules).build());
        session
    }

    /// Waits until the scheduler has been told that each statement is over, for ten seconds at most. That happens
    /// in the background, so a program that exits without this may leave tasks running, and rows on the executors.
    pub async fn close(self) {
        self.0.jobs_ended().await;
    }
}
