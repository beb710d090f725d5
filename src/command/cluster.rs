//! `rowlake cluster`: a scheduler or an executor, until it is stopped.

use std::path::Path;

pub use crate::cluster::Cluster;
use crate::cluster::{Executor, Scheduler};

use crate::command::args::Role;
use crate::command::{Failure, Result, print, secrets, signals};

const VARIABLE: &str = "ROWLAKE_CLUSTER_SECRET";

fn advised(error: crate::Error) -> Failure {
    secrets::with_advice(&error, "needs a secret", &format!("--secret-file, or set {VARIABLE}")).into()
}

pub async fn connect(scheduler: &str, secret_file: Option<&Path>) -> Result<Cluster> {
    match secrets::secret(secret_file, VARIABLE).await? {
        Some(secret) => Ok(Cluster::connect_with_secret(scheduler, &secret).await?),
        None => Cluster::connect(scheduler).await.map_err(advised),
    }
}

pub async fn run(role: &Role, secret_file: Option<&Path>, memory_limit: Option<usize>) -> Result<()> {
    let (stop, secret) = (signals::stop()?, secrets::secret(secret_file, VARIABLE).await?);
    let node = match role {
        Role::Scheduler { listen, executor_timeout } => {
            let scheduler =
                secret.as_deref().into_iter().fold(Scheduler::default().with_address(listen), Scheduler::with_secret);
            executor_timeout.iter().copied().fold(scheduler, Scheduler::with_executor_timeout).start().await
        }
        Role::Executor { scheduler, listen, control_port, threads, work_folder } => {
            let mut executor = Executor::default().with_address(listen).with_control_port(*control_port);
            executor = secret.as_deref().into_iter().fold(executor, Executor::with_secret);
            executor = threads.iter().copied().fold(executor, Executor::with_threads);
            executor = memory_limit.into_iter().fold(executor, Executor::with_memory_limit);
            work_folder.iter().fold(executor, Executor::with_work_folder).start(scheduler).await
        }
    };
    let node = node.map_err(advised)?;
    print::note(format_args!("listening on {}", node.address()));
    Ok(node.run_until(stop).await?)
}
