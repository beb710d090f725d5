//! Table functions that describe the lake.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, ListBuilder, MapBuilder, RecordBatch, StringBuilder, UInt64Array};

use super::Arguments;
use crate::catalog::SnapshotRecord;
use crate::error::{Result, error};
use crate::format::definitions::Definition;
use crate::format::files::Object;
use crate::format::names::{self, TableName};
use crate::format::options::{self, Scope};
use crate::format::routines::Parameter;
use crate::format::types::LeafType;
use crate::format::value::Value;
use crate::format::{arrays, changes};
use crate::sql::binder::context::Context;
use crate::sql::results::{batch, ints, texts};

pub async fn snapshots(context: &Context<'_>, arguments: Arguments) -> Result<RecordBatch> {
    arguments.finish()?;
    describe_snapshots(&context.engine.state().catalog.connection().await?.snapshots(context.view.snapshot.id).await?)
}

pub fn describe_snapshots(rows: &[SnapshotRecord]) -> Result<RecordBatch> {
    let mut changes = MapBuilder::new(None, StringBuilder::new(), ListBuilder::new(StringBuilder::new()));
    for row in rows {
        let unreadable =
            || error!(Corrupt, "snapshot {} has the unreadable change list {:?}", row.snapshot.id, row.changes);
        for (kind, objects) in changes::report(&row.changes).ok_or_else(unreadable)? {
            changes.keys().append_value(kind);
            changes.values().append_value(objects.into_iter().map(Some));
        }
        changes.append(true)?;
    }
    batch([
        ("snapshot_id", ints(rows, |row| row.snapshot.id.0)),
        ("snapshot_time", times(rows.iter())?),
        ("schema_version", ints(rows, |row| row.snapshot.schema_version)),
        ("changes", Arc::new(changes.finish())),
        ("author", texts(rows, |row| row.info.author.as_ref())),
        ("commit_message", texts(rows, |row| row.info.message.as_ref())),
        ("commit_extra_info", texts(rows, |row| row.info.extra_info.as_ref())),
    ])
}

pub fn times<'a>(rows: impl ExactSizeIterator<Item = &'a SnapshotRecord>) -> Result<ArrayRef> {
    arrays::build(LeafType::TimestampTz, rows.map(|row| Ok(Some(Value::Int(row.time.0.into())))))
}

pub fn current_snapshot(context: &Context<'_>, arguments: Arguments) -> Result<RecordBatch> {
    arguments.finish()?;
    batch([("id", Arc::new(UInt64Array::from(vec![context.view.snapshot.id.0.cast_unsigned()])))])
}

/// The snapshot of the session's last commit, or NULL.
pub fn last_committed_snapshot(context: &Context<'_>, arguments: Arguments) -> Result<RecordBatch> {
    arguments.finish()?;
    let last = context.session.and_then(|session| session.last_commit).map(|id| id.0.cast_unsigned());
    batch([("id", Arc::new(UInt64Array::from(vec![last])))])
}

pub async fn table_info(context: &Context<'_>, arguments: Arguments) -> Result<RecordBatch> {
    arguments.finish()?;
    let mut connection = context.engine.state().catalog.connection().await?;
    connection.begin_read().await?;
    let totals = connection.file_totals(context.view.snapshot.id).await?;
    connection.end().await;
    let tables = context.view.definitions.listed_tables();
    let rows: Vec<_> = tables.map(|table| (table, totals.get(&table.id).copied().unwrap_or_default())).collect();
    let uuids = rows.iter().map(|(table, _)| Ok(Some(Value::Bytes(table.uuid.as_bytes()[..].into()))));
    batch([
        ("table_name", texts(&rows, |(table, _)| Some(&table.name.table))),
        ("schema_id", ints(&rows, |(table, _)| table.schema_id.0)),
        ("table_id", ints(&rows, |(table, _)| table.id.0)),
        ("table_uuid", arrays::build(LeafType::Uuid, uuids)?),
        ("file_count", ints(&rows, |(_, [data, _])| data.count)),
        ("file_size_bytes", ints(&rows, |(_, [data, _])| data.bytes)),
        ("delete_file_count", ints(&rows, |(_, [_, deletes])| deletes.count)),
        ("delete_file_size_bytes", ints(&rows, |(_, [_, deletes])| deletes.bytes)),
    ])
}

pub async fn list_files(context: &Context<'_>, mut arguments: Arguments) -> Result<RecordBatch> {
    let table = arguments.next_text("the name of a table")?;
    let name = TableName::new(arguments.take_text("schema")?.as_deref().unwrap_or(context.schema), table);
    let point = arguments.take_point("snapshot_version", "snapshot_time")?;
    arguments.finish()?;
    let view = context.view_at(point).await?;
    let (table, snapshot) = (view.definitions.table(&name)?, view.snapshot.id);

    let data = context.engine.state().table(table.id, snapshot).await?;
    let mut rows: Vec<[Option<&Object>; 2]> = Vec::new();
    for file in data.files_at(snapshot) {
        let mut deletes = data
            .deletes(file.id)
            .into_iter()
            .flat_map(|deletes| deletes.delete_files_at(snapshot))
            .map(|file| &file.object);
        rows.push([Some(&file.object), deletes.next()]);
        rows.extend(deletes.map(|another| [Some(&file.object), Some(another)]));
    }
    let path = |kind: usize| {
        texts(&rows, |row| row[kind].map(|file| context.engine.storage().full_path(&table.directory.join(&file.path))))
    };
    let number = |kind: usize, pick: fn(&Object) -> Option<u64>| {
        Arc::new(UInt64Array::from_iter(rows.iter().map(|row| row[kind].and_then(pick)))) as ArrayRef
    };
    let key = |kind: usize| {
        Arc::new(BinaryArray::from_iter(rows.iter().map(|row| row[kind]?.key.as_ref()?.bytes()))) as ArrayRef
    };
    batch([
        ("data_file", path(0)),
        ("data_file_size_bytes", number(0, |file| Some(file.size))),
        ("data_file_footer_size", number(0, |file| file.footer_size)),
        ("data_file_encryption_key", key(0)),
        ("delete_file", path(1)),
        ("delete_file_size_bytes", number(1, |file| Some(file.size))),
        ("delete_file_footer_size", number(1, |file| file.footer_size)),
        ("delete_file_encryption_key", key(1)),
    ])
}

pub fn options(context: &Context<'_>, arguments: Arguments) -> Result<RecordBatch> {
    arguments.finish()?;
    let definitions = &context.view.definitions;
    // The options of a dropped schema or table stay in the catalog, and apply to nothing.
    let place = |scope| match scope {
        Scope::Lake => Some(("GLOBAL", None)),
        Scope::Schema(id) => Some(("SCHEMA", Some(definitions.schemas().find(|schema| schema.id == id)?.name.clone()))),
        Scope::Table(id) => Some(("TABLE", Some(definitions.table_by_id(id)?.name.to_string()))),
    };
    let mut rows: Vec<_> =
        context.view.options.iter().filter_map(|(scope, key, value)| Some((key, value, place(scope)?))).collect();
    rows.sort_by_key(|(key, ..)| *key);
    batch([
        ("option_name", texts(&rows, |(key, ..)| Some(key))),
        ("description", texts(&rows, |(key, ..)| options::description(key))),
        ("value", texts(&rows, |(_, value, _)| Some(value))),
        ("scope", texts(&rows, |(.., (scope, _))| Some(scope))),
        ("scope_entry", texts(&rows, |(.., (_, entry))| entry.as_ref())),
    ])
}

/// A row for each overload.
pub fn macros(context: &Context<'_>, arguments: Arguments) -> Result<RecordBatch> {
    arguments.finish()?;
    let routines = context
        .view
        .definitions
        .all()
        .filter_map(|found| if let Definition::Macro(routine) = found { Some(routine) } else { None });
    let rows: Vec<_> =
        routines.flat_map(|routine| routine.overloads.iter().map(move |overload| (routine, overload))).collect();
    let parameter = |parameter: &Parameter| {
        let ty = parameter
            .ty
            .as_deref()
            .map(|ty| format!(" {}", LeafType::from_catalog(ty).map_or(ty.to_owned(), |ty| ty.to_string())));
        let default = parameter.default.as_ref().map(|(text, _)| format!(" := {}", names::string_literal(text)));
        format!("{}{}{}", names::quote_if_needed(&parameter.name), ty.unwrap_or_default(), default.unwrap_or_default())
    };
    batch([
        ("schema_name", texts(&rows, |(routine, _)| Some(&routine.name.schema))),
        ("macro_name", texts(&rows, |(routine, _)| Some(&routine.name.table))),
        ("macro_type", texts(&rows, |(routine, _)| Some(routine.kind.name()))),
        (
            "parameters",
            texts(&rows, |(_, overload)| {
                Some(overload.parameters.iter().map(parameter).collect::<Vec<_>>().join(", "))
            }),
        ),
        ("definition", texts(&rows, |(_, overload)| Some(&overload.sql))),
    ])
}
