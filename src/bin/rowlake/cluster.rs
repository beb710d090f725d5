//! `rowlake cluster`: a scheduler or an executor, until it is stopped.

pub use rowlake::cluster::Cluster;
use rowlake::cluster::{Executor, Node, Scheduler};

use crate::args::Role;
use crate::{Result, print, signals};

pub async fn run(role: &Role, memory_limit: Option<usize>) -> Result<()> {
    let stop = signals::stop()?;
    let node = match role {
        Role::Scheduler { listen, executor_timeout } => {
            let scheduler = Scheduler::default().with_address(listen);
            executor_timeout.iter().copied().fold(scheduler, Scheduler::with_executor_timeout).start().await?
        }
        Role::Executor { scheduler, listen, control_port, threads, work_folder } => {
            let mut executor = Executor::default().with_address(listen).with_control_port(*control_port);
            executor = threads.iter().copied().fold(executor, Executor::with_threads);
            executor = memory_limit.into_iter().fold(executor, Executor::with_memory_limit);
            work_folder.iter().fold(executor, Executor::with_work_folder).start(scheduler).await?
        }
    };
    announce(&node);
    Ok(node.run_until(stop).await?)
}

fn announce(node: &Node) {
    print::note(format_args!("listening on {}", node.address()));
    if !node.address().ip().is_loopback() {
        print::note(format_args!(
            "warning: a cluster has no passwords and no TLS; whoever reaches it can read and write all that its executors can"
        ));
    }
}
