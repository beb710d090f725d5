//! `ducklake_snapshot_changes.changes_made`: what a snapshot did, as a list of tags.

use std::fmt;

use super::definitions::Definition;
use super::ids::{TableId, ViewId};
use super::names::{self, quote};

/// Something that a snapshot did to a table's rows or definition.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TableAction {
    Dropped,
    Altered,
    Inserted,
    Deleted,
    InlinedInsert,
    InlinedDelete,
    Flushed,
    Merged,
    Rewritten,
}

/// Each action with its tag. Where there are two, the first is the one written.
const ACTIONS: [(TableAction, &str); 11] = [
    (TableAction::Dropped, "dropped_table"),
    (TableAction::Altered, "altered_table"),
    (TableAction::Inserted, "inserted_into_table"),
    (TableAction::Deleted, "deleted_from_table"),
    (TableAction::InlinedInsert, "inlined_insert"),
    (TableAction::InlinedDelete, "inlined_delete"),
    (TableAction::Flushed, "inline_flush"),
    (TableAction::Flushed, "flushed_inlined"),
    (TableAction::Merged, "merge_adjacent"),
    (TableAction::Merged, "compacted_table"),
    (TableAction::Rewritten, "rewrite_delete"),
];

/// Every tag, with the key under which `snapshots()` lists it.
const REPORTED_AS: [(&str, &str); 21] = [
    ("created_schema", "schemas_created"),
    ("dropped_schema", "schemas_dropped"),
    ("created_table", "tables_created"),
    ("dropped_table", "tables_dropped"),
    ("altered_table", "tables_altered"),
    ("inserted_into_table", "tables_inserted_into"),
    ("deleted_from_table", "tables_deleted_from"),
    ("created_view", "views_created"),
    ("dropped_view", "views_dropped"),
    ("altered_view", "views_altered"),
    ("created_scalar_macro", "scalar_macros_created"),
    ("created_table_macro", "table_macros_created"),
    ("dropped_scalar_macro", "scalar_macros_dropped"),
    ("dropped_table_macro", "table_macros_dropped"),
    ("inlined_insert", "inlined_insert"),
    ("inlined_delete", "inlined_delete"),
    ("inline_flush", "flushed_inlined"),
    ("flushed_inlined", "flushed_inlined"),
    ("merge_adjacent", "merge_adjacent"),
    ("compacted_table", "merge_adjacent"),
    ("rewrite_delete", "rewrite_delete"),
];

/// One entry of a change list.
#[derive(Debug, Clone, PartialEq)]
pub enum Tag {
    /// Also stands for a rename, to the new name.
    Created(Definition),
    Dropped(Definition),
    AlteredView(ViewId),
    Table(TableAction, TableId),
}

/// What a definition is called in a tag.
fn noun(definition: &Definition) -> String {
    match definition {
        Definition::Macro(routine) => format!("{}_macro", routine.kind.name()),
        Definition::Table(_) => "table".to_owned(),
        other => other.kind().to_owned(),
    }
}

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Tag::Created(new) => {
                let schema = new.place().map(|(_, name)| quote(&name.schema) + ".").unwrap_or_default();
                write!(f, "created_{}:{schema}{}", noun(new), quote(new.name()))
            }
            Tag::Dropped(old) => write!(f, "dropped_{}:{}", noun(old), old.id()),
            Tag::AlteredView(id) => write!(f, "altered_view:{id}"),
            Tag::Table(action, id) => {
                write!(f, "{}:{id}", ACTIONS.iter().find(|entry| entry.0 == *action).map_or("", |entry| entry.1))
            }
        }
    }
}

/// The stored list. DuckDB cannot read an empty string there, so no tags is `None`.
pub fn format(tags: &[Tag]) -> Option<String> {
    (!tags.is_empty()).then(|| tags.iter().map(Tag::to_string).collect::<Vec<_>>().join(","))
}

/// The `(tag, value)` pairs of a stored list, with the tags in lower case.
fn entries(list: &str) -> Option<Vec<(String, &str)>> {
    let entries = names::split_unquoted(list, ',')?.into_iter().filter(|entry| !entry.is_empty());
    entries.map(|entry| entry.split_once(':').map(|(tag, value)| (names::fold(tag), value))).collect()
}

/// What a stored list says was done to tables. `None` if any of it is not understood, in which
/// case anything may have happened.
pub fn table_actions(list: &str) -> Option<Vec<(TableAction, TableId)>> {
    let mut actions = Vec::new();
    for (tag, value) in entries(list)? {
        match ACTIONS.iter().find(|entry| entry.1 == tag) {
            Some((action, _)) => actions.push((*action, TableId(value.parse().ok()?))),
            None => drop(REPORTED_AS.iter().find(|entry| entry.0 == tag)?),
        }
    }
    Some(actions)
}

/// Whether a stored list creates something of the same name as `new`.
pub fn takes_name(list: &str, new: &Definition) -> bool {
    // Tables and views share their names.
    let plain = |entry: &str| names::fold(entry).replacen("created_view", "created_table", 1);
    let ours = plain(&Tag::Created(new.clone()).to_string());
    names::split_unquoted(list, ',').into_iter().flatten().any(|entry| plain(entry) == ours)
}

/// A stored list as `snapshots()` shows it: the names or ids under each kind of change.
pub fn report(list: &str) -> Option<Vec<(String, Vec<String>)>> {
    let mut report: Vec<(String, Vec<String>)> = Vec::new();
    let mut entries = entries(list)?;
    entries.sort_by_key(|(tag, _)| REPORTED_AS.iter().position(|entry| entry.0 == tag));
    for (tag, value) in &entries {
        let key = REPORTED_AS.iter().find(|entry| entry.0 == tag).map_or(tag.as_str(), |entry| entry.1);
        let value = names::split_qualified(value)?.join(".");
        match report.last_mut() {
            Some((last, values)) if last == key => values.push(value),
            _ => report.push((key.to_owned(), vec![value])),
        }
    }
    Some(report)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::column::Column;
    use crate::format::definitions::Schema;
    use crate::format::ids::{ColumnId, SchemaId};
    use crate::format::types::LeafType;

    #[test]
    fn commas_and_quotes_in_names_do_not_split_the_list() {
        let main = Schema::new(SchemaId(0), "main").unwrap();
        let table = main.new_table(TableId(9), "t \",2", vec![Column::new(ColumnId(1), "a", LeafType::Date)]).unwrap();
        let tags = [Tag::Created(Definition::Table(table.into())), Tag::Table(TableAction::Inserted, TableId(9))];
        let list = format(&tags).unwrap();
        assert_eq!(list, r#"created_table:"main"."t "",2",inserted_into_table:9"#);
        assert_eq!(table_actions(&list).unwrap(), [(TableAction::Inserted, TableId(9))]);
        assert_eq!(report(&list).unwrap()[0], ("tables_created".into(), vec!["main.t \",2".into()]));
        assert_eq!(format(&[]), None);
    }

    #[test]
    fn a_list_that_is_not_understood_says_so() {
        assert_eq!(table_actions("FLUSHED_INLINED:3").unwrap(), [(TableAction::Flushed, TableId(3))]);
        for list in ["teleported:3", "inlined_insert:x", "inlined_insert", "created_schema:\"open"] {
            assert_eq!(table_actions(list), None, "{list}");
        }
    }
}
