//! One commit of the log.

use std::collections::BTreeMap;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use roaring::RoaringTreemap;
use serde_json::value::RawValue;
use serde_json::{Value as Json, json};
use uuid::Uuid;

use super::{Delta, log_name};
use crate::error::{Error, ErrorKind, Result, bail, error};
use crate::format::column::{Column, ColumnType, Container};
use crate::format::files::DataFile;
use crate::format::text;
use crate::format::types::LeafType;
use crate::format::value::{Value, infinity};
use crate::interop::TableFormatCodec;
use crate::interop::draft::{Draft, Known};
use crate::interop::record::{self, Deletes, Entry};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'/').remove(b'=');
const VECTOR_MAGIC: u32 = 1_681_511_377;
/// Around a vector: its file's version, its length and its checksum.
const FRAME_BYTES: u64 = 9;
const VECTOR_PREFIX: &str = "deletion_vector_";

pub fn deletion_vector(mut positions: RoaringTreemap) -> Result<(String, Vec<u8>)> {
    let mut vector = VECTOR_MAGIC.to_le_bytes().to_vec();
    positions.optimize();
    positions.serialize_into(&mut vector).map_err(|cause| Error::wrap(ErrorKind::Internal, cause))?;
    let (length, checksum) = ((vector.len() as u32).to_be_bytes(), crc32fast::hash(&vector).to_be_bytes());
    Ok((format!("{VECTOR_PREFIX}{}.bin", Uuid::new_v4()), [&[1][..], &length, &vector, &checksum].concat()))
}

fn descriptor(deletes: &Deletes) -> Result<Json> {
    let id = deletes.name.strip_prefix(VECTOR_PREFIX).and_then(|rest| Uuid::parse_str(rest.strip_suffix(".bin")?).ok());
    let id = id.ok_or_else(|| error!(Corrupt, "{} is not the name of a deletion vector", deletes.name))?;
    Ok(json!({
        "storageType": "u",
        "pathOrInlineDv": z85::encode(id.as_bytes()),
        "offset": 1,
        "sizeInBytes": deletes.size.saturating_sub(FRAME_BYTES),
        "cardinality": deletes.count,
    }))
}

/// A data file as the log names it. A local one is relative, since DuckDB takes a `file:` URL for a name in the folder.
fn uri(folder: &str, path: &str) -> String {
    if let Some((scheme, rest)) = path.split_once("://") {
        let (host, key) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        return format!("{scheme}://{host}{}", utf8_percent_encode(key, ESCAPED));
    }
    let shared = folder.split('/').zip(path.split('/')).take_while(|(a, b)| a == b).count();
    let parts: Vec<_> = folder.split('/').skip(shared).map(|_| "..").chain(path.split('/').skip(shared)).collect();
    utf8_percent_encode(&parts.join("/"), ESCAPED).to_string()
}

fn data_type(draft: &Draft<'_>, ty: &ColumnType) -> Json {
    match (ty, ty.children()) {
        (ColumnType::Nested(Container::List, _), [element]) => {
            json!({"type": "array", "elementType": data_type(draft, &element.ty), "containsNull": true})
        }
        (ColumnType::Nested(Container::Map, _), [key, value]) => json!({
            "type": "map",
            "keyType": data_type(draft, &key.ty),
            "valueType": data_type(draft, &value.ty),
            "valueContainsNull": true,
        }),
        (ColumnType::Nested(..), fields) => structure(draft, fields),
        _ => json!(ty.leaf().and_then(|leaf| Delta.type_name(leaf))),
    }
}

fn structure(draft: &Draft<'_>, columns: &[Column]) -> Json {
    let field = |column: &Column| {
        let mapping = json!({"delta.columnMapping.id": column.id.0, "delta.columnMapping.physicalName": draft.stored_name(column)});
        json!({"name": column.name, "type": data_type(draft, &column.ty), "nullable": true, "metadata": mapping})
    };
    json!({"type": "struct", "fields": Vec::from_iter(columns.iter().map(field))})
}

/// The protocol and the metadata.
fn definition(draft: &Draft<'_>) -> [Json; 2] {
    let (table, shape, features) =
        (&draft.scan.table, &draft.shape, ["columnMapping", "deletionVectors", "timestampNtz"]);
    let protocol =
        json!({"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": features, "writerFeatures": features});
    let metadata = json!({
        "id": table.uuid.to_string(),
        "format": {"provider": "parquet", "options": {}},
        "schemaString": structure(draft, table.columns()).to_string(),
        "partitionColumns": Vec::from_iter(shape.keys.iter().map(|key| shape.names.get(&key.column))),
        "configuration": {
            "delta.columnMapping.mode": if shape.goes_by_name { "name" } else { "id" },
            "delta.columnMapping.maxColumnId": table.last_column.to_string(),
            "delta.enableDeletionVectors": "true",
        },
    });
    [json!({"protocol": protocol}), json!({"metaData": metadata})]
}

/// `None` for a time that Delta has no text for.
fn spelled(value: &Value<'_>, ty: LeafType) -> Option<String> {
    let text = text::format(value, ty);
    let Value::Int(int) = value else { return Some(text) };
    match infinity(ty) {
        None => Some(text),
        Some(infinite) if infinite == int.abs() || text.find('-') != Some(4) || text.contains("BC") => None,
        Some(_) if ty == LeafType::TimestampTz => Some(text::format_iso(value, ty)),
        Some(_) => Some(text),
    }
}

fn bound(value: &Value<'_>, ty: LeafType) -> Option<Box<RawValue>> {
    let text = spelled(value, ty)?;
    let json = match ty {
        _ if ty.is_number() => text,
        _ if ty.is_timestamp() => json!(text.replacen(' ', "T", 1)).to_string(),
        LeafType::Date | LeafType::Varchar => json!(text).to_string(),
        _ => return None,
    };
    // An infinite float is no JSON.
    RawValue::from_string(json).ok()
}

#[derive(Default, serde::Serialize)]
#[serde(rename_all = "camelCase")]
struct Statistics<'a> {
    num_records: u64,
    tight_bounds: bool,
    min_values: BTreeMap<&'a str, Box<RawValue>>,
    max_values: BTreeMap<&'a str, Box<RawValue>>,
    null_count: BTreeMap<&'a str, u64>,
}

fn add(draft: &Draft<'_>, (file, entry): &(&DataFile, Entry), known: &[Known<'_>]) -> Result<Json> {
    let mut stats = Statistics { num_records: file.record_count, ..Statistics::default() };
    for known in known.iter().filter(|known| draft.shape.keys.iter().all(|key| key.column != known.column.id.0)) {
        let name = draft.stored_name(known.column);
        stats.null_count.extend(known.nulls.map(|nulls| (name, nulls)));
        for (bounds, value) in [(&mut stats.min_values, &known.min), (&mut stats.max_values, &known.max)] {
            bounds.extend(value.as_ref().and_then(|value| Some((name, bound(value, known.ty)?))));
        }
    }
    let mut values = BTreeMap::new();
    for (column, ty, value) in draft.partition_of(file)? {
        let unspelled = || {
            draft
                .scan
                .table
                .blame(column, error!(Unsupported, "Delta cannot express a partition outside the years 1 to 9999"))
        };
        values.insert(
            draft.stored_name(column),
            value.map(|value| spelled(&value, ty).ok_or_else(unspelled)).transpose()?,
        );
    }
    let mut add = json!({"partitionValues": values, "size": file.object.size, "stats": record::encode(&stats)?});
    add["modificationTime"] = json!(draft.time.0 / 1000);
    action(draft, "add", add, entry)
}

fn action(draft: &Draft<'_>, kind: &str, mut fields: Json, entry: &Entry) -> Result<Json> {
    (fields["path"], fields["dataChange"]) = (json!(uri(&draft.folder.path, &entry.path)), json!(true));
    if let Some(deletes) = &entry.deletes {
        fields["deletionVector"] = descriptor(deletes)?;
    }
    Ok(json!({kind: fields}))
}

/// Writes the commit outside the log, and gives its name.
pub async fn stage(draft: &Draft<'_>) -> Result<String> {
    if draft.folder.has(&log_name(draft.version, "json")).await? {
        bail!(Invalid, "another writer has made version {} of {}; drop the export", draft.version, draft.folder.path);
    }
    let (time, snapshot) = (draft.time.0 / 1000, draft.scan.snapshot.0);
    let info = json!({"timestamp": time, "operation": "WRITE", "engineInfo": "Rowlake", "rowlakeSnapshot": snapshot});
    let mut actions = vec![json!({"commitInfo": info})];
    if draft.previous.is_none_or(|previous| previous.shape != draft.shape) {
        actions.extend(definition(draft));
    }
    let is_all = draft.lists_all();
    let listed: Vec<_> = draft.files.iter().filter(|(_, entry)| is_all || entry.begin == draft.version).collect();
    // A file and its vector are one thing to the log, which a commit cannot both remove and add.
    let present: BTreeMap<_, _> = listed.iter().map(|(_, entry)| (&entry.path, &entry.deletes)).collect();
    for entry in draft.ended.values().filter(|entry| present.get(&entry.path) != Some(&&entry.deletes)) {
        actions.push(action(draft, "remove", json!({"deletionTimestamp": time}), entry)?);
    }
    let statistics = draft.statistics(&listed).await?;
    for (file, known) in listed.iter().zip(statistics) {
        actions.push(add(draft, file, &known)?);
    }
    let name = format!("_staged/{}.json", draft.version);
    draft.folder.put(&name, String::from_iter(actions.iter().map(|action| format!("{action}\n")))).await.map(|()| name)
}
