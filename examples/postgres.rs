//! A lake whose catalog is in PostgreSQL, so that several processes can share it.
//!
//! `cargo run --example postgres -- postgres://user:password@host/database DATA_FOLDER`

use rowlake::Lake;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [url, data_path] = &arguments[..] else {
        return Err("give a postgres:// URL and a folder for the data".into());
    };

    // For TLS, add `?sslmode=verify-full` to the URL.
    let lake = Lake::builder(url).with_catalog_schema("example_lake").with_data_path(data_path).open().await?;
    let mut session = lake.session();
    session.sql("CREATE TABLE IF NOT EXISTS runs (process BIGINT, started TIMESTAMPTZ)").await?;
    session.sql_with_params("INSERT INTO runs VALUES ($1, now())", &[std::process::id().into()]).await?;
    session.sql("FROM runs ORDER BY started").await?.show().await?;
    Ok(lake.close().await?)
}
