//! `ducklake_metadata`.

use crate::catalog::batch::row;
use crate::catalog::rows::Cell;
use crate::catalog::{Batch, CatalogConnection};
use crate::error::{Result, error};
use crate::format::options::{Options, Scope};
use crate::format::version::FormatVersion;

/// An expression whose value changes whenever an option does. Options make no snapshot, so this is
/// how a probe or a commit notices them. The order of its rows is not defined, but a chance change
/// of order only costs a reload.
pub fn options_digest(schema: &str) -> String {
    format!(
        "(SELECT string_agg(key || '=' || value || '@' || CAST(coalesce(scope_id, -1) AS VARCHAR), ' ') \
         FROM {schema}.ducklake_metadata)"
    )
}

impl CatalogConnection {
    pub async fn options(&mut self) -> Result<Options> {
        let columns = format!("key, value, scope, scope_id, {}", options_digest(self.schema()));
        let rows = self.select(&columns, "ducklake_metadata", "", &[]).await?;
        let mut options = Options::default();
        options.digest = rows.first().map(|row| row.get(4)).transpose()?.unwrap_or_default();
        for row in rows.iter() {
            // An option for something that cannot be told applies to nothing. `verify` reports it.
            let scope = match (row.cell(2), row.counter(3)) {
                (Cell::Null, _) => Scope::Lake,
                (Cell::Bytes(b"schema"), Ok(id)) => Scope::Schema(id.into()),
                (Cell::Bytes(b"table"), Ok(id)) => Scope::Table(id.into()),
                _ => continue,
            };
            options.set(scope, row.get(0)?, row.get(1)?);
        }
        // Another engine may have upgraded the lake since it was opened.
        let Some(version) = options.get(Scope::Lake, "version") else {
            return Err(self.catalog.blame(error!(Corrupt, "ducklake_metadata records no format version")));
        };
        *self.catalog.version.lock() = FormatVersion::parse(version).map_err(|error| self.catalog.blame(error))?;
        Ok(options)
    }
}

fn columns(scope: Scope) -> (Option<&'static str>, Option<i64>) {
    match scope {
        Scope::Lake => (None, None),
        Scope::Schema(id) => (Some("schema"), Some(id.0)),
        Scope::Table(id) => (Some("table"), Some(id.0)),
    }
}

impl Batch {
    /// Sets an option, or with `None` takes it away.
    pub fn set_option(&mut self, scope: Scope, key: &str, value: Option<&str>) {
        let (name, id) = columns(scope);
        self.push(row!(Delete "ducklake_metadata" { Equal key: Text = key, Same scope: Text = name, Same scope_id: BigInt = id }));
        value.into_iter().for_each(|value| self.add_option(scope, key, value));
    }

    pub(in crate::catalog) fn add_option(&mut self, scope: Scope, key: &str, value: &str) {
        let (name, id) = columns(scope);
        self.push(row!(Insert "ducklake_metadata" {
            Set key: Text = key,
            Set value: Text = value,
            Set scope: Text = name,
            Set scope_id: BigInt = id,
        }));
    }
}
