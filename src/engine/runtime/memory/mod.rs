//! The memory that a lake's queries and writes may use.
//!
//! A sort, a join or an aggregate reserves bytes from one pool before it holds them. When the pool refuses, the operator
//! spills to a temporary file, which [`sealed`] encrypts for an encrypted lake, or else its query fails alone.

mod sealed;
mod spill_pool;

use std::any::Any;
use std::sync::{Arc, LazyLock};

use datafusion::common::utils::get_available_parallelism;
use datafusion::common::{config_err, resources_err};
use datafusion::config::{ConfigEntry, ConfigExtension, ConfigOptions, ExtensionOptions};
use datafusion::execution::cache::cache_manager::CacheManagerConfig;
use datafusion::execution::disk_manager::DiskManagerBuilder;
use datafusion::execution::memory_pool::MemoryPool;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::prelude::SessionConfig;
use sysinfo::{MemoryRefreshKind, RefreshKind, System};

use crate::error::{Result, bail};
use crate::storage::decoded::DecodedPool;
use spill_pool::SpillPool;

const LEAST_LIMIT: usize = 32 << 20;
/// What one step of a query may make under any limit.
const LEAST_RESULT: usize = 128 << 20;
/// The memory of a system that does not tell.
const ASSUMED_TOTAL: u64 = 8 << 30;
/// What one sort keeps to where no limit is set. It can spill, and the host may need the memory.
const SORT_DEFAULT: usize = 1 << 30;
/// What a write keeps to where no limit is set, and the default is larger.
const WRITE_DEFAULT: usize = 512 << 20;

/// A quarter of the container's or the machine's memory, for all of the process's lakes that set no limit.
static DEFAULT: LazyLock<(usize, Arc<dyn MemoryPool>)> = LazyLock::new(|| {
    let system =
        System::new_with_specifics(RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram()));
    let total = match system.total_memory() {
        0 => ASSUMED_TOTAL,
        total => system.cgroup_limits().map_or(total, |limits| limits.total_memory),
    };
    let limit = usize::try_from(total / 4).unwrap_or(usize::MAX).max(LEAST_LIMIT);
    (limit, pool_within(limit, (SORT_DEFAULT / get_available_parallelism()).max(LEAST_LIMIT)))
});

fn pool_within(limit: usize, most_for_a_sorter: usize) -> Arc<dyn MemoryPool> {
    Arc::new(SpillPool::new(limit / 2, most_for_a_sorter))
}

/// Half of a limit is a pool that all sorts, joins and aggregates share, and spill from. A quarter
/// can hold decoded columns, and the rest is left for the rows that are being read and encoded, which no pool counts.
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
    Ok(builder
        .with_memory_pool(limit.map_or_else(|| DEFAULT.1.clone(), |limit| pool_within(limit, limit)))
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

    /// Whether it is the same as that of any other lake with default settings.
    pub fn is_default(&self) -> bool {
        self.limit.is_none() && !self.encrypts
    }

    fn limit(&self) -> usize {
        self.limit.unwrap_or_else(|| DEFAULT.0)
    }

    pub fn for_queries(&self) -> Arc<RuntimeEnv> {
        self.runtime.clone()
    }

    /// A quarter of the limit.
    pub fn for_decoded_columns(&self) -> Arc<DecodedPool> {
        static SHARED: LazyLock<Arc<DecodedPool>> = LazyLock::new(|| DecodedPool::new(DEFAULT.0 / 4).into());
        self.limit.map_or_else(|| SHARED.clone(), |limit| DecodedPool::new(limit / 4).into())
    }

    /// Under a large default a write gets a pool of its own, since more memory would not make it quicker.
    pub fn for_sorting_a_write(&self) -> Result<Arc<RuntimeEnv>> {
        if self.limit.is_some() || self.limit() <= 4 * WRITE_DEFAULT {
            Ok(self.runtime.clone())
        } else {
            runtime(Some(WRITE_DEFAULT), self.encrypts)
        }
    }

    /// The most bytes of rows in a row group. A write holds one for each core and one more.
    pub fn group_bytes(&self) -> usize {
        self.limit() / 16
    }

    /// The most bytes of inlined rows that a flush reads from the catalog for one commit.
    pub fn slice_bytes(&self) -> u64 {
        self.limit().min(2 * WRITE_DEFAULT) as u64 / 8
    }

    /// The most bytes of rows that a write sorts or merges in one batch.
    pub fn batch_bytes(&self) -> usize {
        self.limit().min(WRITE_DEFAULT) / 256
    }

    /// A sort sets nothing aside for merging, since the pool grants it that.
    pub fn config(&self, given: SessionConfig) -> SessionConfig {
        given.with_sort_spill_reservation_bytes(0).with_option_extension(Limit(self.limit()))
    }

    /// Fails if one step of a query would make too many bytes at once.
    pub fn check_result(step: &str, bytes: f64, options: &ConfigOptions) -> datafusion::common::Result<()> {
        let limit = options.extensions.get::<Limit>().map_or_else(|| DEFAULT.0, |limit| limit.0);
        if bytes > (limit / 4).max(LEAST_RESULT) as f64 {
            return resources_err!("{step} would make {:.0} MiB at once", bytes / f64::from(1 << 20));
        }
        Ok(())
    }
}

/// Carries a lake's limit to functions, which see only the settings. Nothing lists or sets it.
#[derive(Debug, Clone)]
struct Limit(usize);

impl ConfigExtension for Limit {
    const PREFIX: &'static str = "rowlake";
}

impl ExtensionOptions for Limit {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn as_any_mut(&mut self) -> &mut dyn Any {
        self
    }

    fn cloned(&self) -> Box<dyn ExtensionOptions> {
        Box::new(self.clone())
    }

    fn set(&mut self, key: &str, _: &str) -> datafusion::common::Result<()> {
        config_err!("there is no setting {key}")
    }

    fn entries(&self) -> Vec<ConfigEntry> {
        Vec::new()
    }
}
