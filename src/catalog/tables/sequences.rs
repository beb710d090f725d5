//! Sequences, each of which is a row of `rowlake_meta`.

use crate::catalog::batch::row;
use crate::catalog::{Batch, CatalogConnection};
use crate::error::{Result, error};
use crate::format::ids::SchemaId;
use crate::format::names::fold;
use crate::format::sequence::Sequence;

pub const ONLY_SEQUENCES: &str = "WHERE key LIKE 'sequence %'";

fn key(schema: SchemaId, name: &str) -> String {
    format!("sequence {schema} {}", fold(name))
}

impl CatalogConnection {
    pub async fn sequence(&mut self, schema: SchemaId, name: &str) -> Result<Option<Sequence>> {
        if !self.has_table("rowlake_meta").await? {
            return Ok(None);
        }
        let rows = self.select("value", "rowlake_meta", "WHERE key = $1", &[key(schema, name).into()]).await?;
        let parse = |stored: String| {
            serde_json::from_str(&stored)
                .map_err(|_| error!(Corrupt, "rowlake_meta has the unusable sequence {stored}"))
        };
        rows.first().map(|row| parse(row.get(0)?)).transpose()
    }
}

impl Batch {
    /// Stores a sequence, or with `None` takes it away.
    pub fn put_sequence(&mut self, schema: SchemaId, name: &str, sequence: Option<Sequence>) {
        self.push(match sequence.map(|sequence| serde_json::json!(sequence).to_string()) {
            Some(value) => row!(Upsert "rowlake_meta" { Equal key: Text = key(schema, name), Set value: Text = value }),
            None => row!(Delete "rowlake_meta" { Equal key: Text = key(schema, name) }),
        });
    }
}
