//! A service's main job: many writers, a materialized view, and a scheduled flush, on one embedded lake.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rowlake::arrow::array::{ArrayRef, Float64Array, Int32Array, Int64Array, RecordBatch};
use rowlake::{Lake, Schedule};

const WRITERS: i32 = 8;
const EVENTS_EACH: i64 = 500;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[tokio::main]
async fn main() -> Result<()> {
    // A real service opens a lake that lasts: `Lake::open("lake.sqlite")`.
    let lake = Lake::temporary().await?;
    let mut session = lake.session();
    session.sql("CREATE TABLE events (sensor INT NOT NULL, number BIGINT NOT NULL, celsius DOUBLE)").await?;
    // It is current whenever it is read. The scheduler refreshes it only to keep that cheap.
    let by_sensor = "SELECT sensor, count(*) AS events, max(celsius) AS warmest FROM events GROUP BY sensor";
    session.sql(&format!("CREATE MATERIALIZED VIEW by_sensor AS {by_sensor}")).await?;
    let keeper = lake.maintain(Schedule::default().with_flush_interval(Duration::from_secs(1)));

    println!("{WRITERS} writers each append {EVENTS_EACH} events, one at a time.\n");
    let writers: Vec<_> = (0..WRITERS).map(|sensor| tokio::spawn(write_events(lake.clone(), sensor))).collect();
    let started = Instant::now();
    while !writers.iter().all(|writer| writer.is_finished()) {
        tokio::time::sleep(Duration::from_millis(400)).await;
        let events: i64 = session.query::<(i64,)>("SELECT coalesce(sum(events), 0) FROM by_sensor", &[]).await?[0].0;
        let files = session.sql("FROM list_files('events')").await?.count().await?;
        println!("{:4.1} s: {events:4} events visible, {files} Parquet files", started.elapsed().as_secs_f64());
    }
    for writer in writers {
        writer.await??;
    }
    keeper.shutdown().await?;

    println!("\nEvery event is there once, whether it is still in the catalog or already in a file:");
    let totals =
        "SELECT count(*) AS events, count(DISTINCT (sensor, number)) AS different, max(celsius) AS warmest FROM events";
    session.sql(totals).await?.show().await?;
    println!("\nThe materialized view has them all too:");
    session.sql("FROM by_sensor ORDER BY sensor").await?.show().await?;
    println!("\nAppends that waited together shared a snapshot:");
    session
        .sql("SELECT map_keys(changes)[1] AS change, count(*) AS snapshots FROM snapshots() GROUP BY 1 ORDER BY 2")
        .await?
        .show()
        .await?;
    Ok(lake.close().await?)
}

async fn write_events(lake: Lake, sensor: i32) -> Result<()> {
    for number in 0..EVENTS_EACH {
        let celsius = 15.0 + f64::from(sensor) + (number % 10) as f64 / 10.0;
        let event = RecordBatch::try_from_iter([
            ("sensor", Arc::new(Int32Array::from(vec![sensor])) as ArrayRef),
            ("number", Arc::new(Int64Array::from(vec![number]))),
            ("celsius", Arc::new(Float64Array::from(vec![celsius]))),
        ])?;
        // Durable and visible on return, without making a file.
        lake.append("events", event).await?;
        tokio::time::sleep(Duration::from_millis(3)).await;
    }
    Ok(())
}
