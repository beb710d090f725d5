//! An object store on the local disk that records reads, and can hold or fail writes.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use async_trait::async_trait;
use futures::stream::BoxStream;
use parking_lot::Mutex;
use rowlake::Lake;
use rowlake::object_store::local::LocalFileSystem;
use rowlake::object_store::path::Path;
use rowlake::object_store::*;

use super::{MARK, Place, eventually};

#[derive(Debug, Default)]
pub struct TestStore {
    disk: LocalFileSystem,
    read: Mutex<BTreeSet<Path>>,
    pub reads: AtomicUsize,
    /// The mark of the data path counts here alone, and is never held or failed.
    pub mark_reads: AtomicUsize,
    pub bytes_read: AtomicUsize,
    pub writes: AtomicUsize,
    /// Listings, deletions and copies.
    pub others: AtomicUsize,
    /// Uploads in parts that were neither completed nor aborted. A bucket would keep their parts.
    pub open_uploads: Arc<AtomicUsize>,
    pub fail_writes: AtomicBool,
    /// A write waits for a read lock on this, so holding the write lock holds them all.
    pub gate: tokio::sync::RwLock<()>,
    /// The same for reads.
    pub read_gate: tokio::sync::RwLock<()>,
}

impl TestStore {
    pub async fn lake(place: &Place) -> (Lake, Arc<Self>) {
        let store = Arc::new(Self::default());
        (place.builder().with_store(store.clone()).open().await.unwrap(), store)
    }

    /// How many files were read from since the last call.
    pub fn files_read(&self) -> usize {
        std::mem::take(&mut *self.read.lock()).len()
    }

    /// Waits until more than `seen` writes have begun.
    pub async fn write_begun(&self, seen: usize) {
        eventually("a write", async || self.writes.load(SeqCst) > seen).await;
    }

    async fn admit(&self) -> Result<()> {
        self.writes.fetch_add(1, SeqCst);
        drop(self.gate.read().await);
        if self.fail_writes.load(SeqCst) {
            return Err(Error::Generic { store: "test", source: "the store is down".into() });
        }
        Ok(())
    }
}

impl std::fmt::Display for TestStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("TestStore")
    }
}

#[async_trait]
impl ObjectStore for TestStore {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        if path.filename() != Some(MARK) {
            self.admit().await?;
        }
        self.disk.put_opts(path, payload, options).await
    }

    async fn put_multipart_opts(&self, path: &Path, options: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        self.admit().await?;
        let parts = self.disk.put_multipart_opts(path, options).await?;
        self.open_uploads.fetch_add(1, SeqCst);
        Ok(Box::new(Upload { parts, open: self.open_uploads.clone() }))
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        if let Some(note @ (MARK | "rowlake-restoring")) = path.filename() {
            self.mark_reads.fetch_add((note == MARK).into(), SeqCst);
            return self.disk.get_opts(path, options).await;
        }
        self.read.lock().insert(path.clone());
        self.reads.fetch_add(1, SeqCst);
        drop(self.read_gate.read().await);
        let found = self.disk.get_opts(path, options).await?;
        self.bytes_read.fetch_add((found.range.end - found.range.start) as usize, SeqCst);
        Ok(found)
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        self.others.fetch_add(1, SeqCst);
        self.disk.delete_stream(paths)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.others.fetch_add(1, SeqCst);
        self.disk.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.others.fetch_add(1, SeqCst);
        self.disk.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.others.fetch_add(1, SeqCst);
        self.disk.copy_opts(from, to, options).await
    }
}

#[derive(Debug)]
struct Upload {
    parts: Box<dyn MultipartUpload>,
    open: Arc<AtomicUsize>,
}

#[async_trait]
impl MultipartUpload for Upload {
    fn put_part(&mut self, data: PutPayload) -> UploadPart {
        self.parts.put_part(data)
    }

    async fn complete(&mut self) -> Result<PutResult> {
        self.open.fetch_sub(1, SeqCst);
        self.parts.complete().await
    }

    async fn abort(&mut self) -> Result<()> {
        self.open.fetch_sub(1, SeqCst);
        self.parts.abort().await
    }
}
