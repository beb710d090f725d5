//! Real crashes of processes, servers and disks.

#[cfg(target_os = "linux")]
mod full_disk;
mod kills;
mod load;
#[cfg(any(feature = "postgres", feature = "s3"))]
mod servers;
#[cfg(all(target_os = "linux", feature = "cli"))]
mod syncs;

use rowlake::{Keeper, Lake};

use crate::support::eventually;

/// Checks that a handle's scheduler has recovered by itself, and then what the lake holds.
async fn finish(lake: &Lake, keeper: Keeper, outcomes: &load::Outcomes, fresh: Lake) {
    let is_well = async || lake.metrics().backlog == 0 && lake.check_health().await.is_ok();
    eventually("the scheduler's recovery", is_well).await;
    keeper.shutdown().await.unwrap();
    outcomes.check_both(lake, fresh).await;
}
