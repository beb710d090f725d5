//! The columns that folders named `key=value` give to the files in them.

use std::path::Path;

use percent_encoding::percent_decode_str;

use super::input::Input;
use crate::error::{Result, error};

/// How Hive and DuckDB spell NULL there.
const NULLS: [&str; 2] = ["__HIVE_DEFAULT_PARTITION__", "NULL"];

/// Each column's name and value. The working folder and those above it give none.
pub fn columns_of(input: &Input) -> Result<Vec<(String, Option<String>)>> {
    let here = std::env::current_dir().unwrap_or_default();
    let path = Path::new(&input.name).strip_prefix(here).ok().and_then(Path::to_str).unwrap_or(&input.name);
    let folders = path.rsplit(std::path::is_separator).skip(1).filter_map(|folder| folder.split_once('='));
    let text = |spelled: &str| {
        let text = percent_decode_str(spelled).decode_utf8().map(String::from);
        text.map_err(|_| error!(Invalid, "{spelled:?} in the name of its folder is not UTF-8"))
    };
    let column =
        |(name, value): (&str, &str)| Ok((text(name)?, (!NULLS.contains(&value)).then(|| text(value)).transpose()?));
    let mut columns = folders.filter(|(name, _)| !name.is_empty()).map(column).collect::<Result<Vec<_>>>()?;
    columns.reverse();
    Ok(columns)
}
