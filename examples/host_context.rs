//! A lake beside the tables of the host's own DataFusion context.

use std::sync::Arc;

use rowlake::Lake;
use rowlake::arrow::array::{ArrayRef, Int32Array, RecordBatch, StringArray};
use rowlake::datafusion::prelude::SessionContext;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let lake = Lake::temporary().await?;
    let context = SessionContext::new();
    context.register_batch(
        "customers",
        RecordBatch::try_from_iter([
            ("id", Arc::new(Int32Array::from(vec![1, 2])) as ArrayRef),
            ("name", Arc::new(StringArray::from(vec!["North", "South"]))),
        ])?,
    )?;

    // All of Rowlake's SQL, with the context's tables and functions in reach.
    let mut session = lake.session_with(&context);
    session.sql("CREATE TABLE orders (customer INT, total DECIMAL(9,2))").await?;
    session.sql("INSERT INTO orders VALUES (1, 20.50), (2, 8.00), (1, 4.25)").await?;
    let report =
        "SELECT name, sum(total) AS spent FROM orders JOIN customers ON customer = id GROUP BY name ORDER BY name";
    session.sql(report).await?.show().await?;

    // Or the lake as a catalog of the context, for code that must call the context itself.
    lake.register(&context, "lake")?;
    context.table("lake.main.orders").await?.show().await?;
    Ok(lake.close().await?)
}
