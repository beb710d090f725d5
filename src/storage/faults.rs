//! An object store whose calls follow a [`FaultPlan`].

use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::*;

use crate::common::faults::FaultPlan;

#[derive(Clone)]
struct Faulty(Arc<dyn ObjectStore>, Arc<FaultPlan>);

pub fn around(store: Arc<dyn ObjectStore>) -> Arc<dyn ObjectStore> {
    match FaultPlan::current() {
        Some(plan) => Arc::new(Faulty(store, plan)),
        None => store,
    }
}

impl Faulty {
    async fn call<T>(&self, name: &str, call: impl Future<Output = Result<T>>) -> Result<T> {
        let failed = |_| Error::Generic { store: "test", source: "a planned fault".into() };
        self.1.call(name, call).await.map_err(failed)?
    }
}

impl std::fmt::Debug for Faulty {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?}", self.0)
    }
}

impl std::fmt::Display for Faulty {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.0)
    }
}

#[async_trait]
impl ObjectStore for Faulty {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        self.call("put", self.0.put_opts(path, payload, options)).await
    }

    async fn put_multipart_opts(&self, path: &Path, options: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        self.call("put in parts", self.0.put_multipart_opts(path, options)).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.call(if options.head { "head" } else { "get" }, self.0.get_opts(path, options)).await
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let this = self.clone();
        let delete = move |path| {
            let this = this.clone();
            async move { this.call("delete", this.0.delete(&path)).await.map(|()| path) }
        };
        paths.and_then(delete).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let (this, listing) = (self.clone(), self.0.list(prefix).try_collect::<Vec<_>>());
        let listed = stream::once(async move { this.call("list", listing).await });
        listed.map_ok(|objects| stream::iter(objects).map(Ok)).try_flatten().boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.call("list", self.0.list_with_delimiter(prefix)).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.call("copy", self.0.copy_opts(from, to, options)).await
    }
}
