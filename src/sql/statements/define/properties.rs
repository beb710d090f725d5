//! Delta's `TBLPROPERTIES`. A key that names an option sets that for the table, and any other is a tag.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::engine::Transaction;
use crate::error::{Result, bail};
use crate::format::constraints::{APPEND_ONLY_TAG, CHECK_TAG};
use crate::format::key::KEY_TAG;
use crate::format::materialized::VIEW_TAG;
use crate::format::names::{self, fold};
use crate::format::options::{self, BLOOM_FILTER_COLUMNS, Options, Scope};
use crate::format::table::{Table, Tags};

/// Delta's properties that an option of ours stands for.
const DELTA: [(&str, &str); 2] =
    [("delta.targetfilesize", "target_file_size"), ("delta.parquet.compression.codec", "parquet_compression")];

fn option_for(key: &str) -> Option<String> {
    let key = fold(key);
    let key = DELTA.iter().find(|(delta, _)| *delta == key).map_or(key.as_str(), |(_, ours)| ours);
    // `version` and the like are facts of the lake, and so free for a table to use as tags.
    options::can_be_set(key).then(|| key.to_owned())
}

fn is_append_only(key: &str) -> bool {
    [APPEND_ONLY_TAG, "delta.appendonly"].contains(&fold(key).as_str())
}

/// Whether a tag is a constraint or makes a materialized view, which have statements of its own.
fn is_constraint(key: &str) -> bool {
    key == KEY_TAG || key.starts_with(CHECK_TAG) || key.starts_with(VIEW_TAG)
}

/// A table's tags, and the options that are set for it alone.
pub fn properties<'a>(options: &'a Options, table: &'a Table) -> BTreeMap<&'a str, &'a str> {
    let own = options.iter().filter(|(scope, ..)| *scope == Scope::Table(table.id));
    let own = own.filter_map(|(_, key, value)| match key {
        options::TIME_COLUMN => Some((key, crate::engine::time_column(table, options)?.name.as_str())),
        _ => Some((key, value)),
    });
    table
        .tags
        .iter()
        .filter(|(key, _)| !is_constraint(key))
        .filter(|(key, _)| *key != crate::format::records::INFERRED_TAG)
        .map(|(key, value)| (key.as_str(), value.as_str()))
        .chain(own)
        .collect()
}

pub fn is_set(options: &Options, table: &Table, key: &str) -> bool {
    let key = if is_append_only(key) { APPEND_ONLY_TAG } else { key };
    properties(options, table).contains_key(option_for(key).as_deref().unwrap_or(key))
}

/// Sets a property, or with `None` takes it away.
pub fn set(
    transaction: &mut Transaction,
    table: &Arc<Table>,
    tags: &mut Tags,
    key: &str,
    value: Option<&str>,
) -> Result<()> {
    match option_for(key) {
        Some(option) => transaction.set_table_option(table, &option, value),
        None if is_append_only(key) => {
            let is_on = value.map(|value| crate::import::flag(key, value)).transpose()? == Some(true);
            if is_on && crate::engine::time_column(table, &transaction.view.options).is_some() {
                bail!(Invalid, "table {} has a time to live, and so cannot be append-only", table.name);
            }
            set_tag(tags, APPEND_ONLY_TAG, is_on.then_some("true"))
        }
        // These ask for behaviour, which a tag would only pretend.
        None if (value.is_some() || is_constraint(key))
            && ["delta.", "rowlake_"].iter().any(|prefix| fold(key).starts_with(prefix)) =>
        {
            bail!(Unsupported, "the property {key} is not supported")
        }
        None => set_tag(tags, key, value),
    }
}

pub fn set_tag(tags: &mut Tags, key: &str, value: Option<&str>) -> Result<()> {
    names::check("property", key)?;
    names::check_text("a comment or a property", value.unwrap_or_default())?;
    tags.remove(key);
    tags.extend(value.map(|value| (key.to_owned(), value.to_owned())));
    Ok(())
}

/// Keeps the table's own list of bloom filter columns right when one is renamed, or with `None` dropped.
pub fn follow_column(
    transaction: &mut Transaction,
    table: &Arc<Table>,
    path: &[String],
    name: Option<&str>,
) -> Result<()> {
    let listed = transaction
        .view
        .options
        .get(Scope::Table(table.id), BLOOM_FILTER_COLUMNS)
        .and_then(options::parse_names)
        .unwrap_or_default();
    let is_it = |listed: &String| matches!(path, [column] if column.eq_ignore_ascii_case(listed));
    if listed.iter().any(is_it) {
        let now: Vec<_> = listed
            .iter()
            .filter_map(|listed| if is_it(listed) { name.map(str::to_owned) } else { Some(listed.clone()) })
            .collect();
        transaction.put_table_option(table, BLOOM_FILTER_COLUMNS.to_owned(), Some(options::format_names(&now)))?;
    }
    Ok(())
}
