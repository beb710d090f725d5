//! Delta Lake. The log's JSON is written here. Its kernel writes the checkpoints, and reads other writers' tables.
//!
//! An export's draft becomes one commit of the log in [`write`](mod@write), which is copied into place once the catalog has the version.
//! For an adoption, [`read`] lists a table's live files.

mod read;
mod write;

use std::sync::Arc;

use arrow::datatypes::TimeUnit;
use async_trait::async_trait;
use delta_kernel::{KernelError, Snapshot, SnapshotRef};
use delta_kernel_default_engine::DefaultEngineBuilder;
use delta_kernel_default_engine::executor::tokio::TokioMultiThreadExecutor;
use futures::future::BoxFuture;
use roaring::RoaringTreemap;

use super::TableFormatCodec;
use super::adopt::Source;
use super::draft::Draft;
use super::folder::Folder;
use crate::engine::Engine;
use crate::error::{Error, ErrorKind, Result};
use crate::format::types::LeafType::{self, *};
use crate::storage::Address;

/// Every so many versions have a checkpoint, from which readers begin.
const CHECKPOINT_EVERY: i64 = 16;

/// A name is read as the first type that has it.
const TYPES: [(LeafType, &str); 19] = [
    (Boolean, "boolean"),
    (Int8, "byte"),
    (Int16, "short"),
    (Int32, "integer"),
    (Int64, "long"),
    (Float32, "float"),
    (Float64, "double"),
    (Date, "date"),
    (Timestamp(TimeUnit::Microsecond), "timestamp_ntz"),
    (TimestampTz, "timestamp"),
    (Varchar, "string"),
    (Blob, "binary"),
    (UInt8, "short"),
    (UInt16, "integer"),
    (UInt32, "long"),
    (Timestamp(TimeUnit::Second), "timestamp_ntz"),
    (Timestamp(TimeUnit::Millisecond), "timestamp_ntz"),
    (Json, "string"),
    (Uuid, "binary"),
];

pub struct Delta;

fn log_name(version: i64, suffix: &str) -> String {
    format!("_delta_log/{version:020}.{suffix}")
}

fn checkpoint_name(version: i64) -> Option<String> {
    (version > 0 && version % CHECKPOINT_EVERY == 0).then(|| log_name(version, "checkpoint.parquet"))
}

fn failure(cause: KernelError) -> Error {
    let kind = match cause {
        KernelError::Backtraced { source, .. } => return failure(*source),
        KernelError::Unsupported(_) => ErrorKind::Unsupported,
        KernelError::ObjectStore(_) | KernelError::IOError(_) => ErrorKind::Unavailable,
        KernelError::EmptyLog => return Error::new(ErrorKind::NotFound, "there is no _delta_log"),
        _ => ErrorKind::Corrupt,
    };
    Error::new(kind, cause.to_string())
}

/// Runs some work on the newest version of a table. The kernel blocks, and needs threads of its own meanwhile.
async fn with_kernel<T: Send + 'static>(
    table: Address,
    work: impl FnOnce(SnapshotRef, &dyn delta_kernel::Engine) -> Result<T> + Send + 'static,
) -> Result<T> {
    let run = move || {
        let executor = TokioMultiThreadExecutor::new_owned_runtime(Some(2), None).map_err(failure)?;
        let kernel = DefaultEngineBuilder::new(table.store()).with_task_executor(Arc::new(executor)).build();
        work(Snapshot::builder_for(table.folder_url()).build(&kernel).map_err(failure)?, &kernel)
    };
    tokio::task::spawn_blocking(run).await?
}

#[async_trait]
impl TableFormatCodec for Delta {
    fn first_version(&self) -> i64 {
        0
    }

    fn type_name(&self, ty: LeafType) -> Option<String> {
        match ty {
            Decimal { .. } => Some(ty.catalog_name()),
            UInt64 => Some("decimal(20,0)".into()),
            _ => TYPES.iter().find(|(known, _)| *known == ty).map(|(_, name)| name.to_string()),
        }
    }

    fn deletes(&self, _: &str, positions: RoaringTreemap) -> Result<(String, Vec<u8>)> {
        write::deletion_vector(positions)
    }

    fn write<'a>(&'a self, draft: &'a Draft<'a>) -> BoxFuture<'a, Result<(String, Vec<String>)>> {
        Box::pin(async move {
            let before = draft.version - 1;
            let retired = draft
                .previous
                .iter()
                .flat_map(|_| checkpoint_name(before).into_iter().chain([log_name(before, "json")]));
            let retired = retired.collect();
            Ok((write::stage(draft).await?, retired))
        })
    }

    async fn publish(&self, folder: &Folder<'_>, version: i64, head: &str) -> Result<Option<String>> {
        let commit = log_name(version, "json");
        if folder.has(head).await? {
            folder.put(&commit, folder.read(head).await?).await?;
            if let Some(name) = checkpoint_name(version) {
                let checkpoint = |newest: SnapshotRef, kernel: &dyn delta_kernel::Engine| {
                    newest.checkpoint(kernel, None).map(drop).map_err(failure)
                };
                with_kernel(folder.locate("")?, checkpoint).await?;
                folder.locate(&name)?.sync(1).await?;
            }
            folder.delete(vec![head.to_owned()]).await?;
        }
        Ok(folder.has(&commit).await?.then(|| folder.path.clone()))
    }

    fn base_of(&self, version: i64) -> i64 {
        version - version % CHECKPOINT_EVERY
    }

    async fn read(&self, engine: &Engine, location: &str) -> Result<Source> {
        with_kernel(engine.storage().locate_outside(location)?, read::source).await
    }
}
