//! Keeping each producer's writes in the order that they were begun.
//!
//! A write that overtook an earlier one would make that look like a repeat, and so lose it. So would
//! one that followed a failed write before its producer could know.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};

use futures::future::BoxFuture;

use crate::commit::Position;
use crate::engine::Engine;
use crate::error::{Error, ErrorKind, Result, bail};

#[derive(Default)]
pub struct ProducerQueues(parking_lot::Mutex<HashMap<String, Weak<ProducerQueue>>>);

#[derive(Default)]
struct ProducerQueue {
    lock: tokio::sync::Mutex<()>,
    failures: AtomicU64,
}

/// Counts a failure when it is dropped, unless it has been emptied.
struct Unfinished<'a>(Option<&'a ProducerQueue>);

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        if let Some(queue) = self.0 {
            queue.failures.fetch_add(1, SeqCst);
        }
    }
}

impl Engine {
    /// The highest sequence number that each producer has committed.
    pub fn producers(&self) -> BoxFuture<'_, Result<BTreeMap<String, i64>>> {
        Box::pin(async move { self.state().catalog.connection().await?.producers().await })
    }

    /// Makes a write that carries this position, after the producer's earlier ones. `None` if it is a repeat.
    pub async fn once<T>(&self, position: &Position, write: impl Future<Output = Result<T>>) -> Result<Option<T>> {
        let is_past = async || {
            let positions = self.producers().await?;
            Ok::<_, Error>(positions.get(&position.producer) >= Some(&position.sequence))
        };
        let write = async {
            match Error::unless_repeat(write.await) {
                // A repeat need not fit the table as it is now. A commit in doubt may have moved the position itself.
                Err(error) if error.kind() != ErrorKind::CommitUnknown && is_past().await.unwrap_or(false) => Ok(None),
                outcome => outcome,
            }
        };
        self.shared.producers.in_order(&position.producer, write).await
    }
}

impl ProducerQueues {
    async fn in_order<T>(&self, producer: &str, write: impl Future<Output = Result<T>>) -> Result<T> {
        let queue = {
            let mut queues = self.0.lock();
            queues.retain(|_, queue| queue.strong_count() > 0);
            let queue = queues.get(producer).and_then(Weak::upgrade).unwrap_or_default();
            queues.insert(producer.to_owned(), Arc::downgrade(&queue));
            queue
        };
        // Declared first, the lock is released last: after any failure has been counted.
        let _guard;
        let (failures, mut unfinished) = (queue.failures.load(SeqCst), Unfinished(Some(&queue)));
        _guard = queue.lock.lock().await;
        if queue.failures.load(SeqCst) != failures {
            bail!(
                Conflict,
                "another write of producer {producer} failed while this one waited; send them again from there"
            );
        }
        let written = write.await?;
        unfinished.0 = None;
        Ok(written)
    }
}
