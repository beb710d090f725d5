//! The current version of another writer's table.

use std::collections::BTreeMap;

use delta_kernel::SnapshotRef;
use delta_kernel::scan::state::ScanFile;
use percent_encoding::percent_decode_str;
use serde_json::Value as Json;

use super::{TYPES, failure};
use crate::error::{Error, ErrorKind, Result, bail, error};
use crate::format::column::{Column, ColumnType, Container};
use crate::format::ids::ColumnId;
use crate::format::partition::{PartitionKey, Transform};
use crate::format::text;
use crate::format::types::LeafType;
use crate::interop::adopt::{ColumnLocator, Source, SourceFile};

/// A field's metadata that only a writer heeds, with what it is called.
const WRITERS_RULES: [(&str, &str); 4] = [
    ("delta.generationExpression", "generating expression"),
    ("delta.identity.start", "identity"),
    ("delta.invariants", "invariant"),
    ("CURRENT_DEFAULT", "default"),
];

/// Reads a schema's JSON into a source.
struct Schema<'a> {
    source: &'a mut Source,
    /// Of column mapping.
    mode: &'a str,
}

impl Schema<'_> {
    fn column(&mut self, name: &str, ty: &Json, place: ColumnLocator) -> Result<Column> {
        let id = ColumnId(self.source.places.len() as i64);
        self.source.places.insert(id, place);
        let mut part = |name, key: &str| self.column(name, &ty[key], ColumnLocator::default());
        let ty = match (ty.as_str(), ty["type"].as_str()) {
            (_, Some("struct")) => ColumnType::Nested(Container::Struct, self.fields(ty)?),
            (_, Some("array")) => ColumnType::Nested(Container::List, vec![part("element", "elementType")?]),
            (_, Some("map")) => {
                ColumnType::Nested(Container::Map, vec![part("key", "keyType")?, part("value", "valueType")?])
            }
            (Some(decimal), _)
                if decimal.starts_with("decimal(")
                    && let Some(ty) = LeafType::from_catalog(decimal) =>
            {
                ty.into()
            }
            (given, _) => match TYPES.iter().find(|(_, known)| given == Some(known)) {
                Some((leaf, _)) => (*leaf).into(),
                None => bail!(Unsupported, "column {name:?} has type {ty}, which cannot be adopted"),
            },
        };
        Ok(Column::new(id, name, ty))
    }

    fn fields(&mut self, structure: &Json) -> Result<Vec<Column>> {
        let field = |field: &Json| {
            let (name, metadata) = (field["name"].as_str().unwrap_or_default(), &field["metadata"]);
            let rules = WRITERS_RULES.iter().filter(|(key, _)| !metadata[key].is_null());
            self.source
                .warnings
                .extend(rules.map(|(_, rule)| format!("the {rule} of column {name:?} does not apply to new rows")));
            let physical = metadata["delta.columnMapping.physicalName"].as_str().filter(|_| self.mode != "none");
            let id = metadata["delta.columnMapping.id"].as_i64().filter(|_| self.mode == "id").map(ColumnId);
            self.column(name, &field["type"], ColumnLocator { id, names: vec![physical.unwrap_or(name).to_owned()] })
        };
        structure["fields"].as_array().into_iter().flatten().map(field).collect()
    }
}

/// The path or URL of a file that the log names.
fn whole_path(snapshot: &SnapshotRef, uri: &str) -> Result<String> {
    let url = snapshot.table_root().join(uri).map_err(|cause| Error::wrap(ErrorKind::Invalid, cause))?;
    let origin = if url.scheme() == "file" { "" } else { &url[..url::Position::BeforePath] };
    Ok(format!("{origin}{}", percent_decode_str(url.path()).decode_utf8_lossy()))
}

pub fn source(snapshot: SnapshotRef, kernel: &dyn delta_kernel::Engine) -> Result<Source> {
    // It refuses the features that it cannot read.
    let scan = snapshot.clone().scan_builder().build().map_err(failure)?;
    let (metadata, mut source) = (snapshot.table_configuration().metadata(), Source::default());
    let schema: Json =
        serde_json::from_str(metadata.schema_string()).map_err(|cause| Error::wrap(ErrorKind::Invalid, cause))?;
    let mode = format!("{:?}", snapshot.table_configuration().column_mapping_mode()).to_lowercase();
    source.columns = Schema { source: &mut source, mode: &mode }.fields(&schema)?;
    for (column, field) in source.columns.iter_mut().zip(schema["fields"].as_array().into_iter().flatten()) {
        column.nullable = field["nullable"] != false;
    }
    let constraints = metadata.configuration().keys().filter_map(|key| key.strip_prefix("delta.constraints."));
    source.warnings.extend(constraints.map(|name| format!("the constraint {name} does not apply to new rows")));

    // The log has a partition's value, whatever the file says. Each comes with the name that it has there.
    let mut partitions = Vec::new();
    for name in metadata.partition_columns() {
        let column = source.columns.iter().find(|column| column.name.eq_ignore_ascii_case(name));
        let Some((id, ty)) =
            column.and_then(|column| Some((column.id, column.ty.leaf().filter(|ty| *ty != LeafType::Blob)?)))
        else {
            bail!(Unsupported, "the partition column {name:?} has a type that cannot be adopted");
        };
        partitions.push((
            id,
            ty,
            source.places.remove(&id).and_then(|mut place| place.names.pop()).unwrap_or_default(),
        ));
        source.keys.push(PartitionKey { column: id, transform: Transform::Identity });
    }
    for found in scan.scan_metadata(kernel).map_err(failure)? {
        let files =
            found.and_then(|found| found.visit_scan_files(Vec::new(), Vec::<ScanFile>::push)).map_err(failure)?;
        for file in files {
            let mut constants = BTreeMap::new();
            for (id, ty, name) in &partitions {
                let Some(spelled) = file.partition_values.get(name).filter(|spelled| !spelled.is_empty()) else {
                    continue;
                };
                let unfit =
                    || error!(Invalid, "the partition value '{spelled}' of file {} is not of type {ty}", file.path);
                constants.insert(*id, text::parse(spelled, *ty).ok_or_else(unfit)?.into_owned());
            }
            let deleted = file.dv_info.get_row_indexes(kernel, snapshot.table_root()).map_err(failure)?;
            let (path, deleted) = (whole_path(&snapshot, &file.path)?, deleted.into_iter().flatten().collect());
            source.files.push(SourceFile { path, deleted, constants });
        }
    }
    source.files.sort_unstable_by(|a, b| a.path.cmp(&b.path));
    Ok(source)
}
