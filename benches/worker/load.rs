//! Tasks that commit one row after the other, each waiting for its commit, until they are stopped.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rowlake::arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray};
use rowlake::arrow::temporal_conversions::timestamp_s_to_datetime;
use rowlake::{Keeper, Lake, Schedule};
use serde::Deserialize;
use tokio::task::JoinSet;

use crate::{Reply, Result};

pub fn row(id: i64) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter([
        ("id", Arc::new(Int64Array::from(vec![id])) as ArrayRef),
        ("kind", Arc::new(StringArray::from(vec!["click"]))),
        ("value", Arc::new(Float64Array::from(vec![0.5]))),
    ])?)
}

/// The start of 2026, in seconds.
const FIRST_TIME: i64 = 1_767_225_600;

#[derive(Deserialize)]
pub struct Writing {
    writers: i64,
    /// The first row's id.
    first: i64,
    /// SQL in which `{id}` stands for the row's id, and `{time}` for so many seconds into 2026.
    statement: Option<String>,
    /// With these, the rows are upserted, one for each.
    keys: Option<Vec<i64>>,
    /// The commits in a second, if not as many as can be made.
    rate: Option<f64>,
    /// Whether the scheduler runs meanwhile.
    #[serde(default)]
    maintained: bool,
}

fn spelled(statement: &str, id: i64) -> String {
    let sql = statement.replace("{id}", &id.to_string());
    match timestamp_s_to_datetime(FIRST_TIME + id) {
        Some(time) if sql.contains("{time}") => sql.replace("{time}", &time.to_string()),
        _ => sql,
    }
}

pub struct Load {
    stop: Arc<AtomicBool>,
    writers: JoinSet<Reply>,
    keeper: Option<Keeper>,
}

impl Load {
    pub fn start(lake: &Lake, Writing { writers, first, statement, keys, rate, maintained }: Writing) -> Self {
        let (stop, keys) = (Arc::new(AtomicBool::new(false)), Arc::new(keys));
        let writer = |number: i64| {
            let (lake, stop, statement, keys) = (lake.clone(), stop.clone(), statement.clone(), keys.clone());
            async move {
                let (mut session, mut reply, mut id) = (lake.session(), Reply::default(), first + number);
                let began = tokio::time::Instant::now();
                while !stop.load(Relaxed) {
                    if let Some(rate) = rate {
                        tokio::time::sleep_until(began + Duration::from_secs_f64((id - first) as f64 / rate)).await;
                    }
                    let commit = async {
                        match (&statement, &*keys) {
                            (Some(sql), _) => drop(session.execute(&spelled(sql, id), &[]).await?),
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
        let keeper = maintained.then(|| lake.maintain(Schedule::default()));
        Self { writers: (0..writers).map(writer).collect(), stop, keeper }
    }

    pub async fn stop(self) -> Result<Reply> {
        self.stop.store(true, Relaxed);
        let replies = self.writers.join_all().await;
        if let Some(keeper) = self.keeper {
            keeper.shutdown().await?;
        }
        let failures = replies.iter().map(|reply| reply.failures).sum();
        let seconds = replies.into_iter().flat_map(|reply| reply.seconds).collect();
        Ok(Reply { seconds, failures, ..Reply::default() })
    }
}
