//! The current snapshot of another writer's table.

use std::collections::{BTreeMap, HashMap};
use std::io::Read;

use ::iceberg::spec::{
    DataContentType, DataFile, DataFileFormat, Literal, Manifest, ManifestList, MappedField, NameMapping,
    NestedFieldRef, PartitionSpec, PrimitiveLiteral, PrimitiveType, TableMetadata, Transform as Theirs, Type,
};
use arrow::datatypes::TimeUnit;
use bytes::Bytes;
use roaring::RoaringTreemap;

use super::{NAME_MAPPING, TYPES, deletes, failure};
use crate::error::{Result, bail, error};
use crate::format::column::{Column, ColumnType, Container};
use crate::format::ids::ColumnId;
use crate::format::partition::{PartitionKey, Transform};
use crate::format::types::LeafType;
use crate::format::value::Value;
use crate::interop::adopt::{ColumnLocator, Source, SourceFile};
use crate::interop::partitions::CALENDAR;
use crate::storage::{Storage, deletion_vector};

/// A location as the lake spells it.
fn plain(location: &str) -> String {
    match location.strip_prefix("file:") {
        Some(path) => format!("/{}", path.trim_start_matches('/')),
        None => location.to_owned(),
    }
}

/// Reads a file, and decodes it where that may block.
async fn load<T: Send + 'static>(
    storage: &Storage,
    path: &str,
    decode: impl FnOnce(Bytes) -> Result<T> + Send + 'static,
) -> Result<T> {
    let address = storage.locate_outside(&plain(path))?;
    let bytes = address.read_all().await?;
    tokio::task::spawn_blocking(move || decode(bytes)).await?.map_err(|error| address.blame(error))
}

/// The metadata file at a location, or else the one in that folder with the highest number.
async fn find_metadata(storage: &Storage, location: &str, warnings: &mut Vec<String>) -> Result<String> {
    if location.ends_with(".json") || location.ends_with(".json.gz") {
        return Ok(location.to_owned());
    }
    let folder = format!("{}/metadata", plain(location).trim_end_matches('/'));
    let numbered = |name: String| {
        let number = name.trim_start_matches('v').split(['-', '.']).next()?.parse::<u64>().ok()?;
        (name.ends_with(".metadata.json") || name.ends_with(".metadata.json.gz")).then_some((number, name))
    };
    let mut found: Vec<_> =
        storage.locate_outside(&folder)?.names_within().await?.into_iter().filter_map(numbered).collect();
    found.sort_unstable();
    match &found[..] {
        [] => bail!(NotFound, "there is no metadata file in {folder}"),
        [.., (a, one), (b, other)] if a == b => {
            bail!(Invalid, "only its catalog knows whether {one} or {other} is current; name that file")
        }
        [.., (_, name)] => {
            warnings
                .push(format!("{name} was taken for the current metadata file, as the one with the highest number"));
            Ok(format!("{folder}/{name}"))
        }
    }
}

fn metadata(bytes: Bytes) -> Result<TableMetadata> {
    let mut unpacked = Vec::new();
    if bytes.starts_with(&[0x1f, 0x8b]) {
        flate2::read::GzDecoder::new(&bytes[..]).read_to_end(&mut unpacked).map_err(failure)?;
    }
    serde_json::from_slice(if unpacked.is_empty() { &bytes } else { &unpacked }).map_err(failure)
}

fn leaf(ty: &PrimitiveType) -> Option<LeafType> {
    match ty {
        PrimitiveType::Decimal { precision, scale } => LeafType::decimal((*precision).into(), (*scale).into()),
        PrimitiveType::Fixed(_) => Some(LeafType::Blob),
        PrimitiveType::TimestampNs => Some(LeafType::Timestamp(TimeUnit::Nanosecond)),
        _ => TYPES.iter().find(|(_, name)| *name == ty.to_string()).map(|(leaf, _)| *leaf),
    }
}

fn column(field: &NestedFieldRef, source: &mut Source) -> Result<Column> {
    let (id, name) = (ColumnId(field.id.into()), &field.name);
    if field.initial_default.is_some() {
        bail!(Unsupported, "column {name:?} has an initial default, which cannot be adopted");
    }
    source.warnings.extend(
        field.write_default.iter().map(|_| format!("the default of column {name:?} does not apply to new rows")),
    );
    source.places.entry(id).or_default().id = Some(id);
    let (container, children) = match &*field.field_type {
        Type::Primitive(ty) if let Some(leaf) = leaf(ty) => return Ok(Column::new(id, name, leaf)),
        Type::Struct(fields) => (Container::Struct, fields.fields().to_vec()),
        Type::List(list) => (Container::List, vec![list.element_field.clone()]),
        Type::Map(map) => (Container::Map, vec![map.key_field.clone(), map.value_field.clone()]),
        other => bail!(Unsupported, "column {name:?} has type {other}, which cannot be adopted"),
    };
    let children = children.iter().map(|child| column(child, source)).collect::<Result<_>>()?;
    Ok(Column::new(id, name, ColumnType::Nested(container, children)))
}

fn note_names(field: &MappedField, places: &mut HashMap<ColumnId, ColumnLocator>) {
    if let Some(place) = field.field_id().and_then(|id| places.get_mut(&ColumnId(id.into()))) {
        place.names = field.names().to_vec();
    }
    field.fields().iter().for_each(|within| note_names(within, places));
}

fn define(metadata: &TableMetadata, source: &mut Source) -> Result<()> {
    for field in metadata.current_schema().as_struct().fields() {
        let column = Column { nullable: !field.required, ..column(field, source)? };
        source.columns.push(column);
    }
    if let Some(mapping) = metadata.properties().get(NAME_MAPPING) {
        let mapping: NameMapping = serde_json::from_str(mapping).map_err(failure)?;
        mapping.fields().iter().for_each(|field| note_names(field, &mut source.places));
    }
    for field in metadata.default_partition_spec().fields() {
        let column = ColumnId(field.source_id.into());
        let calendar =
            [Theirs::Year, Theirs::Month, Theirs::Day, Theirs::Hour].iter().position(|part| *part == field.transform);
        let transforms = match (field.transform, calendar) {
            (_, Some(last)) => CALENDAR[..=last].to_vec(),
            (Theirs::Identity, _) => vec![Transform::Identity],
            (Theirs::Bucket(count @ 1..=0x7fff_ffff), _) => vec![Transform::Bucket(count)],
            (Theirs::Void, _) => Vec::new(),
            (other, _) => {
                source
                    .warnings
                    .push(format!("the partition field {} is left out, since the lake has no {other}", field.name));
                Vec::new()
            }
        };
        for key in transforms.into_iter().map(|transform| PartitionKey { column, transform }) {
            if !source.keys.contains(&key) {
                source.keys.push(key);
            }
        }
    }
    Ok(())
}

/// The values that a file's identity partitions give its columns.
fn constants(spec: &PartitionSpec, file: &DataFile) -> BTreeMap<ColumnId, Value<'static>> {
    let identities =
        spec.fields().iter().zip(file.partition().iter()).filter(|(field, _)| field.transform == Theirs::Identity);
    let constant = |literal: &Literal| {
        Some(match literal.as_primitive_literal()? {
            PrimitiveLiteral::Boolean(flag) => Value::Int(flag.into()),
            PrimitiveLiteral::Int(int) => Value::Int(int.into()),
            PrimitiveLiteral::Long(int) => Value::Int(int.into()),
            PrimitiveLiteral::Int128(int) => Value::Int(int),
            PrimitiveLiteral::Float(float) => Value::Float(float.0.into()),
            PrimitiveLiteral::Double(float) => Value::Float(float.0),
            PrimitiveLiteral::String(text) => Value::Text(text.into()),
            PrimitiveLiteral::Binary(bytes) => Value::Bytes(bytes.into()),
            PrimitiveLiteral::UInt128(uuid) => Value::Bytes(uuid.to_be_bytes().to_vec().into()),
            PrimitiveLiteral::AboveMax | PrimitiveLiteral::BelowMin => return None,
        })
    };
    identities.filter_map(|(field, value)| Some((ColumnId(field.source_id.into()), constant(value?)?))).collect()
}

/// The positions of a delete file or a deletion vector, by the path of their data file.
async fn positions(storage: &Storage, file: &DataFile) -> Result<HashMap<String, RoaringTreemap>> {
    let (Some(target), Some(start), Some(length)) =
        (file.referenced_data_file(), file.content_offset(), file.content_size_in_bytes())
    else {
        return load(storage, file.file_path(), deletes::decode).await;
    };
    let address = storage.locate_outside(&plain(file.file_path()))?;
    let blob = address.read(start.cast_unsigned()..start.saturating_add(length).cast_unsigned()).await;
    let vector =
        blob.and_then(|blob| deletion_vector(&blob).ok_or_else(|| error!(Corrupt, "a deletion vector is damaged")));
    Ok(HashMap::from([(target, vector.map_err(|error| address.blame(error))?)]))
}

pub async fn source(storage: &Storage, location: &str) -> Result<Source> {
    let mut source = Source::default();
    let metadata = load(storage, &find_metadata(storage, location, &mut source.warnings).await?, metadata).await?;
    define(&metadata, &mut source)?;
    let (Some(snapshot), version) = (metadata.current_snapshot(), metadata.format_version()) else { return Ok(source) };
    if metadata.properties().contains_key("encryption.key-id") {
        bail!(Unsupported, "it is encrypted, and cannot be adopted");
    }
    let list = load(storage, snapshot.manifest_list(), move |list| {
        ManifestList::parse_with_version(&list, version).map_err(failure)
    })
    .await?;

    // Each with its sequence number. Data files go by their paths as the metadata spells them.
    let (mut files, mut deletes) = (BTreeMap::new(), Vec::new());
    for listed in list.entries() {
        let manifest =
            load(storage, &listed.manifest_path, |bytes| Manifest::parse_avro(&bytes).map_err(failure)).await?;
        for entry in manifest.entries().iter().filter(|entry| entry.is_alive()) {
            let (file, sequence) = (entry.data_file(), entry.sequence_number().unwrap_or(listed.sequence_number));
            let path = file.file_path();
            match (file.content_type(), file.file_format()) {
                _ if file.key_metadata().is_some() => {
                    bail!(Unsupported, "file {path} is encrypted, and cannot be adopted")
                }
                (DataContentType::EqualityDeletes, _) => {
                    bail!(
                        Unsupported,
                        "file {path} holds equality deletes, which cannot be adopted; compact the table first"
                    )
                }
                (DataContentType::Data, DataFileFormat::Parquet) => {
                    let constants = constants(manifest.metadata().partition_spec(), file);
                    let new = SourceFile { path: plain(path), deleted: RoaringTreemap::new(), constants };
                    if files.insert(path.to_owned(), (new, sequence)).is_some() {
                        bail!(Unsupported, "file {path} is in the table twice, and cannot be adopted");
                    }
                }
                (DataContentType::PositionDeletes, DataFileFormat::Parquet | DataFileFormat::Puffin) => {
                    deletes.push((file.clone(), sequence))
                }
                (_, other) => bail!(Unsupported, "file {path} is in the format {other}, which cannot be adopted"),
            }
        }
    }
    for (file, sequence) in deletes {
        for (path, positions) in positions(storage, &file).await? {
            if let Some((file, _)) = files.get_mut(&path).filter(|(_, added)| *added <= sequence) {
                file.deleted |= positions;
            }
        }
    }
    source.files = files.into_values().map(|(file, _)| file).collect();
    Ok(source)
}
