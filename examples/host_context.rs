//! A lake inside the host's own DataFusion context, beside the host's tables.

use std::sync::Arc;

use rowlake::Lake;
use rowlake::arrow::array::{ArrayRef, Int32Array, RecordBatch, StringArray};
use rowlake::datafusion::prelude::SessionContext;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let lake = Lake::temporary().await?;
    // Tables are defined through the lake's own session.
    lake.session().sql("CREATE TABLE orders (customer INT, total DECIMAL(9,2))").await?;

    let context = SessionContext::new();
    context.register_batch(
        "customers",
        RecordBatch::try_from_iter([
            ("id", Arc::new(Int32Array::from(vec![1, 2])) as ArrayRef),
            ("name", Arc::new(StringArray::from(vec!["North", "South"]))),
        ])?,
    )?;
    lake.register(&context, "lake")?;

    // As with any DataFusion table, the insert runs when it is collected.
    context.sql("INSERT INTO lake.main.orders VALUES (1, 20.50), (2, 8.00), (1, 4.25)").await?.collect().await?;
    let report = "SELECT name, sum(total) AS spent FROM lake.main.orders JOIN customers ON customer = id GROUP BY name ORDER BY name";
    context.sql(report).await?.show().await?;
    Ok(lake.close().await?)
}
