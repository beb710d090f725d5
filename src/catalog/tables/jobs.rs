//! How each job of maintenance last ended.

use crate::catalog::batch::row;
use crate::catalog::{Batch, CatalogConnection};
use crate::error::Result;
use crate::format::snapshot::Instant;

pub struct JobRecord {
    pub name: String,
    /// When it first ended in this way.
    pub since: Instant,
    pub error: Option<String>,
}

impl CatalogConnection {
    /// A job that has never failed has none.
    pub async fn jobs(&mut self) -> Result<Vec<JobRecord>> {
        if !self.has_table("rowlake_job").await? {
            return Ok(Vec::new());
        }
        let rows = self.select("name, since_micros, error", "rowlake_job", "ORDER BY name", &[]).await?;
        rows.map(|row| Ok(JobRecord { name: row.get(0)?, since: Instant(row.get(1)?), error: row.get(2)? }))
    }
}

impl Batch {
    pub fn put_job(&mut self, JobRecord { name, since, error }: &JobRecord) {
        self.push(row!(Upsert "rowlake_job" {
            Equal name: Text = name,
            Set since_micros: BigInt = since.0,
            Set error: Text = error.as_deref(),
        }));
    }

    pub fn remove_job(&mut self, name: &str) {
        self.push(row!(Delete "rowlake_job" { Equal name: Text = name }));
    }
}
