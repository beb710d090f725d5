//! Sequences, which are no part of any snapshot.
//!
//! Each change is a catalog transaction of its own under the writers' lock, and is durable before its values are used. So no
//! value comes twice, and those of a statement that fails are never given.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Engine;
use crate::catalog::Batch;
use crate::error::{Error, ErrorKind, Result, bail, error, sqlstate};
use crate::format::ids::SchemaId;
use crate::format::names::{TableName, fold};
use crate::format::sequence::Sequence;

/// A sequence's schema, and its folded name.
pub type SequenceKey = (SchemaId, String);

/// Where a sequence is stored, or would be.
#[derive(Debug, Clone)]
pub struct SequencePlace {
    pub engine: Engine,
    pub schema: SchemaId,
    pub name: TableName,
}

/// A sequence that a transaction has created. It is `None` once the commit has moved it to the catalog.
pub type NewSequence = Arc<Mutex<Option<Sequence>>>;

/// The sequences that a transaction creates, or with `None` drops. Clones share what has been drawn.
#[derive(Clone, Default)]
pub struct PendingSequences(pub HashMap<SequenceKey, (SequencePlace, Option<NewSequence>)>);

impl SequencePlace {
    pub fn key(&self) -> SequenceKey {
        (self.schema, fold(&self.name.table))
    }

    pub fn missing(&self) -> Error {
        error!(NotFound, "sequence {} does not exist", self.name).coded(sqlstate::NO_TABLE)
    }

    pub async fn load(&self) -> Result<Option<Sequence>> {
        self.engine.state().catalog.connection().await?.sequence(self.schema, &self.name.table).await
    }

    pub async fn change<T>(&self, change: impl FnOnce(&mut Option<Sequence>) -> Result<T>) -> Result<T> {
        self.engine.committer()?;
        let (mut connection, mut batch) = (self.engine.state().catalog.connection().await?, Batch::default());
        connection.begin_write().await?;
        let mut sequence = connection.sequence(self.schema, &self.name.table).await?;
        let outcome = change(&mut sequence);
        if outcome.is_ok() {
            batch.put_sequence(self.schema, &self.name.table, sequence);
        }
        connection.apply(batch).await.and(outcome)
    }

    async fn remove(&self) -> Result<()> {
        self.change(|stored| Ok(stored.take())).await.map(drop)
    }
}

impl PendingSequences {
    /// Runs their transaction's commit. New ones are stored before it and dropped ones removed after it, so that a crash
    /// can leave a sequence too many, but never rows whose numbers are still to be given.
    pub async fn around<T>(self, commit: impl Future<Output = Result<T>>) -> Result<T> {
        let mut created = Vec::new();
        let committing = async {
            for (place, new) in self.0.values() {
                let Some(new) = new else { continue };
                let store = |stored: &mut Option<Sequence>| {
                    if stored.is_some() {
                        bail!(Conflict, "sequence {} was created by another commit", place.name);
                    }
                    *stored = new.lock().take();
                    Ok(())
                };
                place.change(store).await?;
                created.push(place);
            }
            commit.await
        };
        let outcome = committing.await;
        match &outcome {
            Ok(_) => {
                for (place, _) in self.0.values().filter(|(_, new)| new.is_none()) {
                    let left = format!("the commit is done, but sequence {} was not dropped", place.name);
                    place.remove().await.map_err(|error| error.with_kind(ErrorKind::CommitUnknown).context(left))?;
                }
            }
            Err(error) if error.kind() == ErrorKind::CommitUnknown => {}
            Err(_) => {
                for place in created {
                    place.remove().await.ok();
                }
            }
        }
        outcome
    }
}
