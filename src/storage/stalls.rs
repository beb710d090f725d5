//! Giving a request to a store up when it stalls, and not merely because it is slow.
//!
//! An answer is watched piece by piece. The progress of an upload cannot be seen from here: the system ends a connection on
//! which nothing is acknowledged for 30 seconds, and the wait for the answer grows with the bytes that are being sent.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures::{StreamExt, stream};
use http_body_util::{BodyStream, StreamBody};
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpResponseBody, HttpService,
    ReqwestConnector, SpawnedReqwestConnector,
};
use tokio::runtime::Handle;
use tokio::time::timeout;

const STALL_TIMEOUT: Duration = Duration::from_secs(30);
/// The slowest link on which an upload still succeeds, in bytes a second.
const SLOWEST: u64 = 64 << 10;

#[derive(Debug)]
pub struct Connector {
    /// Serves the connections, if not the caller's runtime.
    pub network: Option<Handle>,
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let options = options.clone().with_timeout_disabled();
        let client = match &self.network {
            Some(network) => SpawnedReqwestConnector::new(network.clone()).connect(&options)?,
            None => ReqwestConnector::default().connect(&options)?,
        };
        Ok(HttpClient::new(Watched { client, sending: Arc::default() }))
    }
}

#[derive(Debug)]
struct Watched {
    client: HttpClient,
    /// The bytes of the requests that have no answer yet, which share the link.
    sending: Arc<AtomicU64>,
}

struct Sending<'a>(&'a AtomicU64, u64);

impl Drop for Sending<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Relaxed);
    }
}

fn stalled() -> HttpError {
    HttpError::new(HttpErrorKind::Timeout, io::Error::new(io::ErrorKind::TimedOut, "the store has stopped answering"))
}

#[async_trait]
impl HttpService for Watched {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let own = Sending(&self.sending, request.body().content_length() as u64);
        self.sending.fetch_add(own.1, Relaxed);
        let (began, mut most, mut answer) = (Instant::now(), own.1, std::pin::pin!(self.client.execute(request)));
        let answer = loop {
            if let Ok(answer) = timeout(STALL_TIMEOUT / 6, &mut answer).await {
                break answer?;
            }
            most = most.max(self.sending.load(Relaxed).min(own.1.saturating_mul(32)));
            if began.elapsed() >= STALL_TIMEOUT + Duration::from_secs(most / SLOWEST) {
                return Err(stalled());
            }
        };
        Ok(answer.map(|body| {
            let frames = stream::try_unfold(BodyStream::new(body), |mut frames| async move {
                let frame = timeout(STALL_TIMEOUT, frames.next()).await.map_err(|_| stalled())?.transpose()?;
                Ok::<_, HttpError>(frame.map(|frame| (frame, frames)))
            });
            HttpResponseBody::new(StreamBody::new(frames))
        }))
    }
}
