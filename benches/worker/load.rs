//! Tasks that commit one row after the other, each waiting for its commit, until they are stopped.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rowlake::Lake;
use rowlake::arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray};
use tokio::task::JoinSet;

use crate::{Reply, Result};

pub fn row(id: i64) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter([
        ("id", Arc::new(Int64Array::from(vec![id])) as ArrayRef),
        ("kind", Arc::new(StringArray::from(vec!["click"]))),
        ("value", Arc::new(Float64Array::from(vec![0.5]))),
    ])?)
}

pub struct Load {
    stop: Arc<AtomicBool>,
    writers: JoinSet<Reply>,
}

impl Load {
    /// In a `statement`, `{id}` stands for the row's id. With `keys`, the rows are upserted, one for each.
    pub fn start(lake: &Lake, writers: i64, first: i64, statement: Option<String>, keys: Option<Vec<i64>>) -> Self {
        let (stop, keys) = (Arc::new(AtomicBool::new(false)), Arc::new(keys));
        let writer = |number: i64| {
            let (lake, stop, statement, keys) = (lake.clone(), stop.clone(), statement.clone(), keys.clone());
            async move {
                let (mut session, mut reply, mut id) = (lake.session(), Reply::default(), first + number);
                while !stop.load(Relaxed) {
                    let commit = async {
                        match (&statement, &*keys) {
                            (Some(sql), _) => drop(session.execute(&sql.replace("{id}", &id.to_string()), &[]).await?),
                            (_, Some(keys)) => {
                                _ = lake.upsert("t", row(*keys.get(id as usize).ok_or("too few keys")?)?).await?
                            }
                            _ => _ = lake.append("t", row(id)?).await?,
                        }
                        Ok(())
                    };
                    let failed = reply.time(commit).await.is_err();
                    reply.failures += u64::from(failed);
                    id += writers;
                }
                reply
            }
        };
        Self { writers: (0..writers).map(writer).collect(), stop }
    }

    pub async fn stop(self) -> Reply {
        self.stop.store(true, Relaxed);
        let replies = self.writers.join_all().await;
        let failures = replies.iter().map(|reply| reply.failures).sum();
        Reply { seconds: replies.into_iter().flat_map(|reply| reply.seconds).collect(), failures, ..Reply::default() }
    }
}
