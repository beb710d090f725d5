//! Telling other processes what this one reads, and that it has files to commit.
//!
//! A thread keeps one stored lease current, so a statement adds nothing to it. It pins the newest
//! snapshot of the last look and all later ones, which covers whatever begins before the next. A handle that has been
//! idle for a while gives its lease up.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::State;
use crate::catalog::{Batch, CatalogConnection, LeaseRecord, Pinned};
use crate::error::Result;
use crate::format::ids::LeaseId;

/// How often the holder looks at what it reads.
const INTERVAL: Duration = Duration::from_secs(1);
/// How long a row counts after it was written. That is also how long an idle handle keeps it.
const LIFE: Duration = Duration::from_secs(60);
/// A command that is over sooner than this writes no row.
const DELAY: Duration = Duration::from_millis(50);
/// How long to wait for a lease that one can do without.
pub const LEASE_TIMEOUT: Duration = Duration::from_secs(3);
/// A dead process's row is removed after this long.
const FORGOTTEN: Duration = Duration::from_secs(7 * 86_400);

/// The leases of this process's handles. Each other handle asks them to renew, and need not wait until they do.
static LOCAL: Mutex<BTreeMap<LeaseId, mpsc::UnboundedSender<Request>>> = Mutex::new(BTreeMap::new());

enum Request {
    Wake,
    Renew(oneshot::Sender<Result<Arc<LeaseId>>>),
    Stop(Option<oneshot::Sender<()>>),
}

#[derive(Default)]
struct Status {
    /// Of the stored row. Each uncommitted file has a reference.
    id: Mutex<Option<Arc<LeaseId>>>,
    is_awake: AtomicBool,
    was_used: AtomicBool,
}

pub struct Lease {
    status: Arc<Status>,
    requests: mpsc::UnboundedSender<Request>,
    /// Until its thread is needed.
    unstarted: Mutex<Option<Holder>>,
}

impl Lease {
    /// `keep_alive` is dropped when the thread has finished with the catalog.
    pub(super) fn new(state: Weak<State>, connection: CatalogConnection, keep_alive: Box<dyn Send>) -> Self {
        let ((requests, waiting), status) = (mpsc::unbounded_channel(), Arc::<Status>::default());
        let holder = Holder {
            state,
            connection,
            status: status.clone(),
            requests: requests.clone(),
            waiting,
            stored: None,
            last_used: Instant::now(),
            _keep_alive: keep_alive,
        };
        Self { status, requests, unstarted: Mutex::new(Some(holder)) }
    }

    fn send(&self, request: Request) {
        if let Some(holder) = self.unstarted.lock().take() {
            let run = move || {
                let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
                runtime.map(|runtime| runtime.block_on(holder.run()))
            };
            if let Err(error) = std::thread::Builder::new().name("rowlake-lease".into()).spawn(run) {
                tracing::error!(%error, "the lease's thread could not start");
            }
        }
        self.requests.send(request).ok();
    }

    pub fn id(&self) -> Option<LeaseId> {
        self.status.id.lock().as_deref().copied()
    }

    /// Says that something is being read. The row follows in the background.
    pub(super) fn touch(&self) {
        self.status.was_used.store(true, SeqCst);
        if !self.status.is_awake.swap(true, SeqCst) {
            self.send(Request::Wake);
        }
    }

    /// Stores what is being read now.
    pub async fn renew(&self) -> Result<Arc<LeaseId>> {
        let (reply, answer) = oneshot::channel();
        self.touch();
        self.send(Request::Renew(reply));
        answer.await.unwrap_or_else(|_| Err(crate::catalog::closed()))
    }

    /// The lease lasts while the result is kept.
    pub async fn take(&self) -> Result<Arc<LeaseId>> {
        self.touch();
        let held = self.status.id.lock().clone();
        match held {
            Some(held) => Ok(held),
            None => self.renew().await,
        }
    }

    /// The catalog has been found to lack this lease. The next file gets a new one.
    pub fn forget(&self, lost: LeaseId) {
        self.status.id.lock().take_if(|id| **id == lost);
    }

    pub async fn close(&self) {
        let (reply, answer) = oneshot::channel();
        if self.unstarted.lock().take().is_none() && self.requests.send(Request::Stop(Some(reply))).is_ok() {
            timeout(LEASE_TIMEOUT, answer).await.ok();
        }
    }

    /// Has a lease renewed, if it is one of this process's.
    pub async fn renew_if_local(id: LeaseId) {
        let (reply, answer) = oneshot::channel();
        if LOCAL.lock().get(&id).is_some_and(|holder| holder.send(Request::Renew(reply)).is_ok()) {
            timeout(LEASE_TIMEOUT, answer).await.ok();
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.requests.send(Request::Stop(None)).ok();
    }
}

/// The thread's side.
struct Holder {
    state: Weak<State>,
    connection: CatalogConnection,
    status: Arc<Status>,
    requests: mpsc::UnboundedSender<Request>,
    waiting: mpsc::UnboundedReceiver<Request>,
    /// The row, and when it was written.
    stored: Option<(LeaseId, Pinned, Instant)>,
    last_used: Instant,
    _keep_alive: Box<dyn Send>,
}

impl Holder {
    async fn run(mut self) {
        let mut due: Option<Instant> = None;
        let stopper = loop {
            let request = match due {
                Some(due) => timeout(due.saturating_duration_since(Instant::now()), self.waiting.recv()).await.ok(),
                None => Some(self.waiting.recv().await),
            };
            match request {
                Some(Some(Request::Wake)) => due = due.or(Some(Instant::now() + DELAY)),
                Some(Some(Request::Stop(reply))) => break reply,
                Some(None) => break None,
                Some(Some(Request::Renew(reply))) => match self.renew(true).await {
                    // Whoever asks for a dropped handle's lease waits for its end.
                    Err(_) if self.state.strong_count() == 0 => {
                        self.release().await;
                        break None;
                    }
                    renewed => drop(reply.send(renewed)),
                },
                None => due = self.look().await.then(|| Instant::now() + INTERVAL),
            }
        };
        self.release().await;
        self.connection.close().await;
        drop(stopper);
    }

    /// Renews the lease or gives it up, and says whether to look again.
    async fn look(&mut self) -> bool {
        if let Err(error) = self.renew(false).await {
            tracing::debug!(%error, "the lease could not be renewed");
        }
        let is_reading = self.state.upgrade().is_some_and(|state| state.is_reading());
        if self.status.was_used.swap(false, SeqCst) || is_reading {
            self.last_used = Instant::now();
        }
        {
            let mut id = self.status.id.lock();
            if self.last_used.elapsed() < LIFE || id.as_ref().is_some_and(|id| Arc::strong_count(id) > 1) {
                return true;
            }
            *id = None;
        }
        self.release().await;
        self.connection.hang_up().await;
        self.status.is_awake.store(false, SeqCst);
        self.status.was_used.load(SeqCst)
    }

    /// When someone waits for the row, it is written under the lock that expiry and cleanup hold.
    async fn renew(&mut self, is_awaited: bool) -> Result<Arc<LeaseId>> {
        let renewed = self.try_renew(is_awaited).await;
        self.connection.end().await;
        renewed
    }

    async fn try_renew(&mut self, is_awaited: bool) -> Result<Arc<LeaseId>> {
        self.connection.read_clock().await?;
        let newest = self.connection.probe(None).await?.newest.id;
        let state = self.state.upgrade().ok_or_else(crate::catalog::closed)?;
        let (pinned, now, held) = (state.pinned(newest), state.catalog.now(), self.status.id.lock().clone());
        let is_current =
            |(_, stored, written): &(_, Pinned, Instant)| *stored == pinned && written.elapsed() < LIFE / 3;
        if let Some(held) = held.as_ref().filter(|_| self.stored.as_ref().is_some_and(is_current)) {
            return Ok(held.clone());
        }
        if is_awaited {
            self.connection.begin_write().await?;
        }
        let id = held.clone().unwrap_or_else(|| Arc::new(LeaseId::of(uuid::Uuid::new_v4())));
        let (record, began) = (LeaseRecord { id: *id, expires: now.plus(LIFE), pinned }, Instant::now());
        if !self.connection.put_lease(&record, held.is_none()).await? {
            self.status.id.lock().take();
            self.connection.end().await;
            return Box::pin(self.try_renew(is_awaited)).await;
        }
        if held.is_none() {
            self.connection.forget_leases(now.minus(FORGOTTEN)).await?;
        }
        if is_awaited {
            self.connection.commit(Batch::default()).await?;
        }
        let mut local = LOCAL.lock();
        self.stored.replace((*id, record.pinned, began)).inspect(|(earlier, ..)| drop(local.remove(earlier)));
        local.insert(*id, self.requests.clone());
        if held.is_none() {
            *self.status.id.lock() = Some(id.clone());
        }
        Ok(id)
    }

    async fn release(&mut self) {
        let Some((id, ..)) = self.stored.take() else { return };
        self.status.id.lock().take();
        if let Err(error) = self.connection.end_lease(id).await {
            tracing::debug!(%error, "the lease could not be given up, and will expire");
        }
        LOCAL.lock().remove(&id);
    }
}
