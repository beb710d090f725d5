//! A table's metadata file. It is built as JSON, since the crate's builder would give the fields new ids.

use serde_json::{Value as Json, json};
use uuid::Uuid;

use super::manifests::Manifests;
use super::{Iceberg, NAME_MAPPING, failure};
use crate::error::Result;
use crate::format::column::{Column, ColumnType, Container};
use crate::interop::TableFormatCodec;
use crate::interop::draft::Draft;
use crate::interop::partitions::{CALENDAR, PartitionField, Rule};

/// The ids of partition fields follow this one.
const BEFORE_PARTITION_IDS: i64 = 999;

fn data_type(ty: &ColumnType) -> Json {
    match (ty, ty.children()) {
        (ColumnType::Nested(Container::List, _), [element]) => {
            json!({"type": "list", "element-id": element.id.0, "element": data_type(&element.ty), "element-required": false})
        }
        (ColumnType::Nested(Container::Map, _), [key, value]) => json!({
            "type": "map",
            "key-id": key.id.0,
            "key": data_type(&key.ty),
            "value-id": value.id.0,
            "value": data_type(&value.ty),
            "value-required": false,
        }),
        (ColumnType::Nested(..), columns) => structure(columns),
        _ => json!(ty.leaf().and_then(|leaf| Iceberg.type_name(leaf))),
    }
}

fn structure(columns: &[Column]) -> Json {
    let field = |column: &Column| json!({"id": column.id.0, "name": column.name, "required": false, "type": data_type(&column.ty)});
    json!({"type": "struct", "fields": Vec::from_iter(columns.iter().map(field))})
}

/// What the `earlier` one has of dropped columns stays, for the snapshots and the files that have them.
fn name_mapping(draft: &Draft<'_>, columns: &[Column], has_names: bool, earlier: &Json) -> Json {
    let field = |column: &Column| {
        let name = if has_names { draft.stored_name(column) } else { &column.name };
        let mut field = json!({"field-id": column.id.0, "names": [name]});
        if let ColumnType::Nested(container, children) = &column.ty {
            let old = items(earlier).iter().find(|old| old["field-id"] == column.id.0).unwrap_or(&Json::Null);
            field["fields"] = name_mapping(draft, children, *container == Container::Struct, &old["fields"]);
        }
        field
    };
    let is_dropped = |old: &&Json| old["field-id"].as_i64().is_some_and(|id| !draft.shape.types.contains_key(&id));
    let is_reused = |old: &&Json| columns.iter().any(|column| old["names"][0] == draft.stored_name(column));
    columns
        .iter()
        .map(field)
        .chain(items(earlier).iter().filter(is_dropped).filter(|old| !is_reused(old)).cloned())
        .collect()
}

fn items(list: &Json) -> &[Json] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Gives an item the id of the one in a list that has its fields, or adds it with the next.
fn intern(list: &mut Json, mut item: Json, id: &str) -> Json {
    if let Some(known) = items(list).iter().find(|known| known["fields"] == item["fields"]) {
        return known.clone();
    }
    item[id] = json!(items(list).len());
    *list = items(list).iter().cloned().chain([item.clone()]).collect();
    item
}

/// A field keeps its id from one spec to the next.
fn partition_field(draft: &Draft<'_>, metadata: &mut Json, key: &PartitionField) -> Json {
    // Avro has the name too, and takes no others.
    let is_plain = |name: &&String| {
        name.chars().enumerate().all(|(at, c)| c == '_' || c.is_ascii_alphabetic() || (at > 0 && c.is_ascii_digit()))
    };
    let own = draft.shape.names.get(&key.column);
    let mut name = own.filter(is_plain).cloned().unwrap_or_else(|| format!("field_{}", key.column));
    let (transform, suffix) = match key.rule {
        Rule::Identity => ("identity".to_owned(), String::new()),
        Rule::Calendar(parts) => (CALENDAR[parts - 1].to_string(), format!("_{}", CALENDAR[parts - 1])),
        Rule::Bucket(count) => (format!("bucket[{count}]"), format!("_bucket_{count}")),
    };
    name += &suffix;
    while own != Some(&name) && draft.shape.names.values().any(|other| *other == name) {
        name.push('_');
    }
    let mut earlier = items(&metadata["partition-specs"]).iter().flat_map(|spec| items(&spec["fields"]));
    let known = earlier.find(|field| field["source-id"] == key.column && field["transform"] == transform);
    let id = known.map(|field| field["field-id"].clone()).unwrap_or_else(|| {
        metadata["last-partition-id"] =
            json!(metadata["last-partition-id"].as_i64().unwrap_or(BEFORE_PARTITION_IDS) + 1);
        metadata["last-partition-id"].clone()
    });
    json!({"source-id": key.column, "field-id": id, "name": name, "transform": transform})
}

/// Gives the name of the metadata file, and those of the files that it no longer needs.
pub async fn write(draft: &Draft<'_>) -> Result<(String, Vec<String>)> {
    let (table, version) = (&draft.scan.table, draft.version);
    let mut metadata = match draft.previous {
        Some(previous) => {
            Json::Object(serde_json::from_slice(&draft.folder.read(&previous.head).await?).map_err(failure)?)
        }
        None => json!({
            "format-version": 2,
            "table-uuid": table.uuid.to_string(),
            "location": draft.folder.path,
            "last-partition-id": BEFORE_PARTITION_IDS,
            "sort-orders": [{"order-id": 0, "fields": []}],
            "default-sort-order-id": 0,
        }),
    };
    let schema = intern(&mut metadata["schemas"], structure(table.columns()), "schema-id");
    let fields: Vec<_> = draft.shape.keys.iter().map(|key| partition_field(draft, &mut metadata, key)).collect();
    let spec = intern(&mut metadata["partition-specs"], json!({"fields": fields}), "spec-id");

    let mut snapshots = items(&metadata["snapshots"]).to_vec();
    let earlier_list = snapshots.last().and_then(|snapshot| snapshot["manifest-list"].as_str());
    let (list, mut retired) = Manifests::new(draft, &schema, &spec)?.write(earlier_list).await?;
    // Travel by time needs times that ascend.
    let time = (draft.time.0 / 1000).max(metadata["last-updated-ms"].as_i64().map_or(0, |last| last.saturating_add(1)));
    let operation = if draft.ended.is_empty() && draft.new_entries().all(|(_, entry)| entry.deletes.is_none()) {
        "append"
    } else {
        "overwrite"
    };
    let mut snapshot = json!({
        "snapshot-id": version,
        "sequence-number": version,
        "timestamp-ms": time,
        "manifest-list": list,
        "schema-id": schema["schema-id"],
        "summary": {"operation": operation, "rowlake.snapshot": draft.scan.snapshot.to_string()},
    });
    if draft.previous.is_some() {
        snapshot["parent-snapshot-id"] = json!(version - 1);
    }
    snapshots.push(snapshot);
    snapshots.retain(|snapshot| snapshot["snapshot-id"].as_i64() >= Some(draft.oldest));
    let log = snapshots
        .iter()
        .map(|snapshot| json!({"snapshot-id": snapshot["snapshot-id"], "timestamp-ms": snapshot["timestamp-ms"]}));
    let mut properties = json!({});
    let earlier =
        metadata["properties"][NAME_MAPPING].as_str().map(serde_json::from_str::<Json>).transpose().map_err(failure)?;
    if draft.shape.goes_by_name || earlier.is_some() {
        properties[NAME_MAPPING] =
            json!(name_mapping(draft, table.columns(), true, &earlier.unwrap_or_default()).to_string());
    }
    for (key, value) in [
        ("last-sequence-number", json!(version)),
        ("last-updated-ms", json!(time)),
        ("last-column-id", json!(table.last_column.0)),
        ("current-schema-id", schema["schema-id"].clone()),
        ("default-spec-id", spec["spec-id"].clone()),
        ("properties", properties),
        ("current-snapshot-id", json!(version)),
        ("refs", json!({"main": {"snapshot-id": version, "type": "branch"}})),
        ("snapshot-log", log.collect()),
        ("snapshots", json!(snapshots)),
    ] {
        metadata[key] = value;
    }
    let name = format!("metadata/{version:05}-{}.metadata.json", Uuid::new_v4());
    draft.folder.put(&name, metadata.to_string()).await?;
    retired.extend(draft.previous.map(|previous| previous.head.clone()));
    Ok((name, retired))
}
