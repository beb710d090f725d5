//! Apache Iceberg: format version 2 is written, and versions 1 to 3 are read. Its crate does the Avro.
//!
//! An export's draft becomes [`deletes`] files, [`manifests`] and one [`metadata`] file. For an adoption, [`read`] lists a table's live files.

mod deletes;
mod manifests;
mod metadata;
mod read;

use arrow::datatypes::TimeUnit;
use async_trait::async_trait;
use futures::future::BoxFuture;
use roaring::RoaringTreemap;

use super::TableFormatCodec;
use super::adopt::Source;
use super::draft::Draft;
use super::folder::Folder;
use crate::engine::Engine;
use crate::error::{Error, ErrorKind, Result};
use crate::format::types::LeafType::{self, *};

/// A name is read as the first type that has it.
const TYPES: [(LeafType, &str); 19] = [
    (Boolean, "boolean"),
    (Int32, "int"),
    (Int64, "long"),
    (Float32, "float"),
    (Float64, "double"),
    (Date, "date"),
    (Time, "time"),
    (Timestamp(TimeUnit::Microsecond), "timestamp"),
    (TimestampTz, "timestamptz"),
    (Varchar, "string"),
    (Uuid, "uuid"),
    (Blob, "binary"),
    (Int8, "int"),
    (Int16, "int"),
    (UInt8, "int"),
    (UInt16, "int"),
    (Timestamp(TimeUnit::Second), "timestamp"),
    (Timestamp(TimeUnit::Millisecond), "timestamp"),
    (Json, "string"),
];

/// The table property that gives ids to the fields of files without any.
const NAME_MAPPING: &str = "schema.name-mapping.default";

pub struct Iceberg;

fn failure(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Corrupt, cause.to_string())
}

#[async_trait]
impl TableFormatCodec for Iceberg {
    fn first_version(&self) -> i64 {
        1
    }

    fn type_name(&self, ty: LeafType) -> Option<String> {
        match ty {
            Decimal { precision, scale } => Some(format!("decimal({precision}, {scale})")),
            _ => TYPES.iter().find(|(known, _)| *known == ty).map(|(_, name)| name.to_string()),
        }
    }

    fn deletes(&self, path: &str, positions: RoaringTreemap) -> Result<(String, Vec<u8>)> {
        Ok((format!("data/{}-deletes.parquet", uuid::Uuid::new_v4()), deletes::encode(path, positions)?))
    }

    fn write<'a>(&'a self, draft: &'a Draft<'a>) -> BoxFuture<'a, Result<(String, Vec<String>)>> {
        Box::pin(async move { metadata::write(draft).await })
    }

    async fn publish(&self, folder: &Folder<'_>, _: i64, head: &str) -> Result<Option<String>> {
        Ok(folder.has(head).await?.then(|| folder.path_of(head)))
    }

    async fn read(&self, engine: &Engine, location: &str) -> Result<Source> {
        read::source(engine.storage(), location).await
    }
}
