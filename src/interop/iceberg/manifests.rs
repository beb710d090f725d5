//! A snapshot's manifests and their list. Each part of the files has a manifest, and another for its deletes.

use std::collections::{BTreeMap, HashMap};

use ::iceberg::io::FileIO;
use ::iceberg::spec::{
    DataContentType, DataFile as Listed, DataFileBuilder, DataFileFormat, Datum, FormatVersion, Literal, ManifestFile,
    ManifestList, ManifestListWriter, ManifestWriterBuilder, PartitionSpec, PrimitiveType, Schema, SchemaRef, Struct,
};
use serde_json::{Value as Json, json};
use uuid::Uuid;

use super::{Iceberg, deletes, failure};
use crate::error::{Result, error};
use crate::format::files::DataFile;
use crate::format::types::LeafType;
use crate::format::value::Value;
use crate::interop::TableFormatCodec;
use crate::interop::draft::{Draft, Known};
use crate::interop::partitions::Rule;
use crate::interop::record::Entry;

pub struct Manifests<'a> {
    draft: &'a Draft<'a>,
    schema: SchemaRef,
    spec: PartitionSpec,
    /// The crate writes here, under each file's real path.
    memory: FileIO,
}

/// `None` for a value that does not fit.
fn datum(value: &Value<'_>, ty: LeafType) -> Option<Datum> {
    let theirs: PrimitiveType = serde_json::from_value(json!(Iceberg.type_name(ty)?)).ok()?;
    let bytes = match (value, &theirs) {
        (Value::Int(int), PrimitiveType::Boolean) => vec![u8::from(*int != 0)],
        (Value::Int(int), PrimitiveType::Int | PrimitiveType::Date) => i32::try_from(*int).ok()?.to_le_bytes().into(),
        (Value::Int(int), PrimitiveType::Decimal { .. }) => int.to_be_bytes().into(),
        (Value::Int(int), _) => {
            let to_micros = if ty.is_timestamp() { 10i128.pow(6u32.checked_sub(ty.scale())?) } else { 1 };
            i64::try_from(int * to_micros).ok()?.to_le_bytes().into()
        }
        (Value::Float(float), PrimitiveType::Float) => (*float as f32).to_le_bytes().into(),
        (Value::Float(float), _) => float.to_le_bytes().into(),
        (Value::Text(text), _) => text.as_bytes().into(),
        (Value::Bytes(bytes), _) => bytes.to_vec(),
        _ => return None,
    };
    Datum::try_from_bytes(&bytes, theirs).ok()
}

impl<'a> Manifests<'a> {
    pub fn new(draft: &'a Draft<'a>, schema: &Json, spec: &Json) -> Result<Self> {
        let schema: Schema = serde_json::from_value(schema.clone()).map_err(failure)?;
        let spec = serde_json::from_value(spec.clone()).map_err(failure)?;
        Ok(Self { draft, schema: schema.into(), spec, memory: FileIO::new_with_memory() })
    }

    fn name_of(&self, path: &str) -> Result<String> {
        let name = path.strip_prefix(&self.draft.folder.path_of(""));
        name.map(str::to_owned).ok_or_else(|| error!(Corrupt, "the export names {path}, which is outside its folder"))
    }

    /// Moves a file from memory to the folder.
    async fn store(&self, path: &str) -> Result<()> {
        let bytes = self.memory.new_input(path).map_err(failure)?.read().await.map_err(failure)?;
        self.memory.delete(path).await.map_err(failure)?;
        self.draft.folder.put(&self.name_of(path)?, bytes).await
    }

    fn builder(&self, file: &DataFile) -> Result<DataFileBuilder> {
        let values =
            self.draft.partition_of(file)?.into_iter().zip(&self.draft.shape.keys).map(|((_, ty, value), key)| {
                let ty = if key.rule == Rule::Identity { ty } else { LeafType::Int32 };
                datum(&value?, ty).map(Literal::from)
            });
        let mut builder = DataFileBuilder::default();
        builder
            .file_format(DataFileFormat::Parquet)
            .partition_spec_id(self.spec.spec_id())
            .partition(Struct::from_iter(values));
        Ok(builder)
    }

    fn data_file(&self, (file, entry): &(&DataFile, Entry), known: &[Known<'_>]) -> Result<Listed> {
        fn by_id<T>(known: &[Known<'_>], pick: impl Fn(&Known<'_>) -> Option<T>) -> HashMap<i32, T> {
            known.iter().filter_map(|known| Some((known.column.id.0.try_into().ok()?, pick(known)?))).collect()
        }
        // Iceberg has -0 below 0, and the lake has them equal.
        let bound = |value: &Option<Value<'_>>, ty, zero| match value.as_ref()? {
            Value::Float(float) if *float == 0.0 => datum(&Value::Float(zero), ty),
            value => datum(value, ty),
        };
        self.builder(file)?
            .content(DataContentType::Data)
            .file_path(entry.path.clone())
            .record_count(file.record_count)
            .file_size_in_bytes(file.object.size)
            .value_counts(by_id(known, |known| known.nulls.map(|_| file.record_count)))
            .null_value_counts(by_id(known, |known| known.nulls))
            .nan_value_counts(by_id(known, |known| (known.ty.is_float() && known.max.is_some()).then_some(0)))
            .lower_bounds(by_id(known, |known| bound(&known.min, known.ty, -0.0)))
            .upper_bounds(by_id(known, |known| bound(&known.max, known.ty, 0.0)))
            .build()
            .map_err(failure)
    }

    fn delete_file(&self, (file, entry): &(&DataFile, Entry)) -> Result<Option<Listed>> {
        let Some(deletes) = &entry.deletes else { return Ok(None) };
        let target = HashMap::from([(deletes::PATH_ID, Datum::string(&entry.path))]);
        self.builder(file)?
            .content(DataContentType::PositionDeletes)
            .file_path(self.draft.folder.path_of(&deletes.name))
            .record_count(deletes.count)
            .file_size_in_bytes(deletes.size)
            .referenced_data_file(Some(entry.path.clone()))
            .lower_bounds(target.clone())
            .upper_bounds(target)
            .build()
            .map(Some)
            .map_err(failure)
    }

    /// Each file comes with the version that added it.
    async fn manifest(&self, part: u32, files: Vec<(Listed, i64)>) -> Result<Option<ManifestFile>> {
        let Some(content) = files.first().map(|(file, _)| file.content_type()) else { return Ok(None) };
        let (path, version) =
            (self.draft.folder.path_of(&format!("metadata/{part}-{}.avro", Uuid::new_v4())), self.draft.version);
        let output = self.memory.new_output(&path).map_err(failure)?;
        let builder = ManifestWriterBuilder::new(output, Some(version), self.schema.clone(), self.spec.clone());
        let mut writer =
            if content == DataContentType::Data { builder.build_v2_data() } else { builder.build_v2_deletes() };
        for (file, added) in files {
            if added == version {
                writer.add_file(file, added)
            } else {
                writer.add_existing_file(file, added, added, Some(added))
            }
            .map_err(failure)?;
        }
        let manifest = writer.write_manifest_file().await.map_err(failure)?;
        self.store(&path).await.map(|()| Some(manifest))
    }

    /// Writes the parts that have changed. Gives the list's path, and the names of the files that it replaces.
    pub async fn write(self, earlier_list: Option<&str>) -> Result<(String, Vec<String>)> {
        let (draft, is_all) = (self.draft, self.draft.lists_all());
        let changed = draft.files.iter().map(|(_, entry)| entry).filter(|entry| is_all || entry.begin == draft.version);
        let mut parts: BTreeMap<_, _> =
            changed.chain(draft.ended.values()).map(|entry| (entry.part, Vec::new())).collect();
        for listed in &draft.files {
            parts.entry(listed.1.part).and_modify(|files| files.push(listed));
        }

        let (mut manifests, mut retired) = (Vec::new(), Vec::new());
        if let Some(path) = earlier_list {
            let list = draft.folder.read(&self.name_of(path)?).await?;
            retired.push(self.name_of(path)?);
            for manifest in
                ManifestList::parse_with_version(&list, FormatVersion::V2).map_err(failure)?.consume_entries()
            {
                let name = self.name_of(&manifest.manifest_path)?;
                let part = name.strip_prefix("metadata/").and_then(|rest| rest.split('-').next()?.parse::<u32>().ok());
                if part.is_some_and(|part| parts.contains_key(&part)) {
                    retired.push(name)
                } else {
                    manifests.push(manifest)
                }
            }
        }
        for (part, files) in parts {
            let (mut data, mut deletes) = (Vec::new(), Vec::new());
            let statistics = draft.statistics(&files).await?;
            for (listed, known) in files.iter().zip(statistics) {
                data.push((self.data_file(listed, &known)?, listed.1.added));
                deletes.extend(self.delete_file(listed)?.map(|file| (file, listed.1.begin)));
            }
            manifests.extend(self.manifest(part, data).await?);
            manifests.extend(self.manifest(part, deletes).await?);
        }

        let path = draft.folder.path_of(&format!("metadata/snap-{}-{}.avro", draft.version, Uuid::new_v4()));
        let output = self.memory.new_output(&path).map_err(failure)?.writer().await.map_err(failure)?;
        let mut list =
            ManifestListWriter::v2(output, draft.version, draft.previous.map(|_| draft.version - 1), draft.version);
        list.add_manifests(manifests.into_iter()).map_err(failure)?;
        list.close().await.map_err(failure)?;
        self.store(&path).await.map(|()| (path, retired))
    }
}
