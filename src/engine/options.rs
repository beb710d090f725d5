//! Setting options, and checking them against the tables that they apply to.

use super::Engine;
use crate::error::{Result, bail, error};
use crate::format::column::Column;
use crate::format::ids::ColumnId;
use crate::format::options::{self, Scope, TIME_COLUMN};
use crate::format::table::Table;
use crate::format::types::LeafType;
use crate::state::LakeSnapshot;
use crate::storage::WriteSettings;

impl Engine {
    /// Sets an option. Options make no snapshot, and take effect from the next statement.
    pub async fn set_option(&self, view: &LakeSnapshot, scope: Scope, key: &str, value: &str) -> Result<()> {
        self.committer()?;
        let (key, value) = stored(view, scope, key, value)?;
        let mut changed = options::Options::clone(&view.options);
        changed.set(scope, key.clone(), value.clone());
        check(view, &changed, scope, &key)?;
        let mut batch = crate::catalog::Batch::default();
        batch.set_option(scope, &key, Some(&value));
        let mut connection = self.state().catalog.connection().await?;
        connection.apply(batch).await?;
        self.state().probe_on(&mut connection).await.map(drop)
    }
}

/// A setting's key and value as they are stored. The column of a time to live is stored by its id: by
/// name, another engine's renames could turn it on the wrong rows.
pub fn stored(view: &LakeSnapshot, scope: Scope, key: &str, value: &str) -> Result<(String, String)> {
    let (key, value) = options::normalize(key, value)?;
    if key != TIME_COLUMN {
        return Ok((key, value));
    }
    let table = if let Scope::Table(id) = scope { view.definitions.table_by_id(id) } else { None };
    let table = table.ok_or_else(|| error!(Invalid, "option {key} is for one table"))?;
    table.check_rows_removable("given a time to live")?;
    table.check_not_derived("given a time to live")?;
    let column = &table.columns()[table.find_column(&value)?];
    if !column.ty.leaf().is_some_and(|ty| ty.is_timestamp() || ty == LeafType::Date) {
        return Err(
            table.blame(column, error!(Invalid, "a time to live needs a timestamp or a date, not {}", column.ty))
        );
    }
    Ok((key, column.id.to_string()))
}

/// The column from which the age of a table's rows is counted, if it has one still.
pub fn time_column<'a>(table: &'a Table, options: &options::Options) -> Option<&'a Column> {
    table.layout.column(ColumnId(options.get(Scope::Table(table.id), TIME_COLUMN)?.parse().ok()?))
}

/// Refuses a new option that the lake's tables could not be written with.
pub(super) fn check(view: &LakeSnapshot, changed: &options::Options, scope: Scope, key: &str) -> Result<()> {
    // A codec and a level can each be fine, and still not go together.
    for table in view.definitions.tables().filter(|table| WriteSettings::of(table, &view.options).is_ok()) {
        WriteSettings::of(table, changed)?;
    }
    if changed.flag(options::ENCRYPTED) && (key, changed.get(scope, key)) == ("parquet_version", Some("V2")) {
        bail!(Unsupported, "parquet_version 2 is not supported in an encrypted lake");
    }
    if scope != Scope::Lake && [options::DELETE_OLDER_THAN, options::EXPIRE_OLDER_THAN].contains(&key) {
        bail!(Invalid, "option {key} is for the whole lake, not a schema or a table");
    }
    let named = changed.get(scope, key).filter(|_| key == options::BLOOM_FILTER_COLUMNS).and_then(options::parse_names);
    for name in named.into_iter().flatten() {
        if changed.flag(options::ENCRYPTED) {
            bail!(Unsupported, "bloom filters are not supported in an encrypted lake");
        }
        if let Scope::Table(id) = scope
            && let Some(table) = view.definitions.table_by_id(id)
        {
            let column = &table.columns()[table.find_column(&name)?];
            if column.ty.leaf().is_none_or(|leaf| !leaf.has_bounds()) {
                return Err(
                    table.blame(column, error!(Unsupported, "bloom filters on type {} are not supported", column.ty))
                );
            }
        }
    }
    Ok(())
}
