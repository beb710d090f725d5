//! The memory that a lake's queries and writes may use.

mod sealed;
mod spill_pool;

use std::sync::Arc;

use datafusion::execution::cache::cache_manager::CacheManagerConfig;
use datafusion::execution::disk_manager::DiskManagerBuilder;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::prelude::SessionConfig;

use crate::error::{Result, bail};
use spill_pool::SpillPool;

const LEAST_LIMIT: usize = 32 << 20;
/// What stands for the limit in a write, where none is set.
const WRITE_DEFAULT: usize = 512 << 20;

/// Half of a limit is a pool that all sorts, joins and aggregates share, and spill from. The other
/// half is left for the rows that are being read and encoded, which no pool counts.
#[derive(Clone)]
pub struct Memory {
    limit: Option<usize>,
    encrypts: bool,
    runtime: Arc<RuntimeEnv>,
}

fn runtime(limit: Option<usize>, encrypts: bool) -> Result<Arc<RuntimeEnv>> {
    // A remembered listing would hide a folder's new files from `read_parquet`.
    let builder =
        RuntimeEnvBuilder::new().with_cache_manager(CacheManagerConfig::default().with_list_files_cache_limit(0));
    let mut disk = DiskManagerBuilder::default();
    if encrypts {
        disk.set_temp_file_factory(Arc::new(sealed::SealedSpills));
    }
    // Each spill file that is being merged has a thread and buffers that the pool does not count.
    let builder = builder.with_disk_manager_builder(disk.with_max_spill_merge_fan_in(16));
    Ok(limit
        .into_iter()
        .fold(builder, |builder, limit| builder.with_memory_pool(Arc::new(SpillPool::new(limit / 2))))
        .build_arc()?)
}

impl Memory {
    pub fn new(limit: Option<usize>) -> Result<Self> {
        if let Some(limit) = limit.filter(|limit| *limit < LEAST_LIMIT) {
            bail!(Invalid, "a memory limit of {limit} bytes is too small; the least is {} MiB", LEAST_LIMIT >> 20);
        }
        Ok(Self { limit, encrypts: false, runtime: runtime(limit, false)? })
    }

    pub fn encrypting_spills(self) -> Result<Self> {
        Ok(Self { encrypts: true, runtime: runtime(self.limit, true)?, ..self })
    }

    pub fn is_limited(&self) -> bool {
        self.limit.is_some()
    }

    pub fn for_queries(&self) -> Arc<RuntimeEnv> {
        self.runtime.clone()
    }

    /// Without a limit a write gets a pool of its own, so that its memory still does not grow with its size.
    pub fn for_sorting_a_write(&self) -> Result<Arc<RuntimeEnv>> {
        if self.is_limited() { Ok(self.runtime.clone()) } else { runtime(Some(WRITE_DEFAULT), self.encrypts) }
    }

    /// The most bytes of rows in a row group. A write holds one for each core and one more.
    pub fn group_bytes(&self) -> usize {
        self.limit.map_or(usize::MAX, |limit| limit / 16)
    }

    /// The most bytes of rows that a write sorts or merges in one batch.
    pub fn batch_bytes(&self) -> usize {
        self.limit.unwrap_or(WRITE_DEFAULT).min(WRITE_DEFAULT) / 256
    }

    /// A sort sets nothing aside for merging, since the pool grants it that.
    pub fn config() -> SessionConfig {
        SessionConfig::new().with_sort_spill_reservation_bytes(0)
    }
}
