//! A memory pool in which the partitions of a sort cannot starve each other.
//!
//! DataFusion's sort merges as many of its spill files at once as the pool allows. In a plain fair pool, the first
//! partition to get there takes all of it, and the others fail. The parts of a sort are known only by their names.

use std::collections::HashMap;
use std::fmt;
use std::thread::{self, ThreadId};

use datafusion::common::utils::get_available_parallelism;
use datafusion::common::{Result, resources_err};
use datafusion::execution::memory_pool::{FairSpillPool, MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};
use parking_lot::Mutex;

/// A query that has filled the pool must fail alone, so any other part gets this much even then.
const ALWAYS_GRANTED: usize = 1 << 20;

#[derive(Debug)]
pub struct SpillPool {
    size: usize,
    /// The most that one partition of a sort holds.
    most_for_a_sorter: usize,
    /// Until it holds so much, one partition of a repartition is not refused.
    for_a_repartition: usize,
    fair: FairSpillPool,
    sorts: Mutex<Sorts>,
}

enum Part {
    /// Holds a partition's rows, and spills them when it is refused.
    Sorter,
    /// Merges the rows that its sorter holds, and fails when it is refused. Once the sorter is gone it merges the
    /// spill files, and takes fewer at a time when it is refused.
    Merge,
    /// Merges the partitions, with a batch or two of each.
    LastMerge,
    /// Holds the batches that a partition has not asked for yet, and makes a file of each that is refused.
    Repartition,
}

impl Part {
    fn of(consumer: &MemoryConsumer) -> Option<Self> {
        match consumer.name().split_once('[')?.0 {
            "ExternalSorter" => Some(Self::Sorter),
            "ExternalSorterMerge" => Some(Self::Merge),
            "SortPreservingMergeExec" => Some(Self::LastMerge),
            "RepartitionExec" => Some(Self::Repartition),
            _ => None,
        }
    }
}

/// One for each partition that is being sorted.
#[derive(Debug, Default)]
struct Sorts {
    /// A thread registers a sorter, and then its merge.
    unpaired: HashMap<ThreadId, usize>,
    by_merge: HashMap<usize, Sort>,
}

#[derive(Debug)]
struct Sort {
    /// `None` once it is gone.
    sorter: Option<usize>,
    /// The most that the sorter has asked for one batch.
    batch_bytes: usize,
}

impl Sorts {
    fn of_sorter(&mut self, sorter: usize) -> Option<&mut Sort> {
        self.by_merge.values_mut().find(|sort| sort.sorter == Some(sorter))
    }
}

impl SpillPool {
    pub fn new(size: usize, most_for_a_sorter: usize) -> Self {
        let for_a_repartition = size / 8 / get_available_parallelism();
        Self { size, most_for_a_sorter, for_a_repartition, fair: FairSpillPool::new(size), sorts: Mutex::default() }
    }

    /// What a consumer may merge spill files in: its share of half the pool, but enough for two files.
    fn room_for_files(&self, merge: usize) -> Option<usize> {
        let sorts = self.sorts.lock();
        let sort = sorts.by_merge.get(&merge).filter(|sort| sort.sorter.is_none())?;
        Some((self.size / 2 / sorts.by_merge.len()).max(sort.batch_bytes.saturating_mul(2)))
    }
}

impl MemoryPool for SpillPool {
    fn name(&self) -> &str {
        self.fair.name()
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.fair.register(consumer);
        match Part::of(consumer) {
            Some(Part::Sorter) => drop(self.sorts.lock().unpaired.insert(thread::current().id(), consumer.id())),
            Some(Part::Merge) => {
                let mut sorts = self.sorts.lock();
                let sorter = sorts.unpaired.remove(&thread::current().id());
                sorts.by_merge.insert(consumer.id(), Sort { sorter, batch_bytes: 0 });
            }
            Some(Part::LastMerge | Part::Repartition) | None => {}
        }
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.fair.unregister(consumer);
        match Part::of(consumer) {
            Some(Part::Sorter) => {
                self.sorts.lock().of_sorter(consumer.id()).into_iter().for_each(|sort| sort.sorter = None)
            }
            Some(Part::Merge) => drop(self.sorts.lock().by_merge.remove(&consumer.id())),
            Some(Part::LastMerge | Part::Repartition) | None => {}
        }
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        self.fair.grow(reservation, additional);
    }

    fn shrink(&self, reservation: &MemoryReservation, shrink: usize) {
        self.fair.shrink(reservation, shrink);
    }

    /// Grants a sort what it cannot do without, even past the pool's size: those are batches that exist already.
    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        let (consumer, held) = (reservation.consumer(), reservation.size());
        match Part::of(consumer) {
            None if held.saturating_add(additional) <= ALWAYS_GRANTED => {}
            Some(Part::Repartition) if held <= self.for_a_repartition => {}
            None | Some(Part::Repartition) => return self.fair.try_grow(reservation, additional),
            Some(Part::Sorter) => {
                if let Some(sort) = self.sorts.lock().of_sorter(consumer.id()) {
                    sort.batch_bytes = sort.batch_bytes.max(additional);
                }
                if held > 0 && held.saturating_add(additional) > self.most_for_a_sorter {
                    return resources_err!("a sort holds {held} bytes of memory already");
                }
                if held > 0 && held.saturating_add(additional) > ALWAYS_GRANTED {
                    return self.fair.try_grow(reservation, additional);
                }
            }
            Some(Part::Merge) => {
                if let Some(room) = self.room_for_files(consumer.id())
                    && held > 0
                    && held.saturating_add(additional) > room
                {
                    return resources_err!("a sort has only {room} bytes of memory in which to merge its files");
                }
            }
            Some(Part::LastMerge) => {}
        }
        self.fair.grow(reservation, additional);
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.fair.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.fair.memory_limit()
    }
}

impl fmt::Display for SpillPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fair.fmt(f)
    }
}
