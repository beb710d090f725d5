//! Reading and writing tables: DataFusion providers and plans, and transactions.
//!
//! An [`Engine`] is one open lake: its cached state, its storage, its committer and its memory. A query takes a snapshot
//! with [`Engine::view`], wraps each table in a [`LakeTable`], and is planned by the [`optimizer`]. When DataFusion asks the
//! table for rows, [`read`] prunes its files and scans them beside the inlined rows, on the threads of [`runtime`].
//!
//! A write runs in [`Engine::transact`]. It puts rows into a [`Transaction`] through [`write`](mod@write), and the committer takes the
//! result. [`host`] does both for a plan that someone else's DataFusion has made. [`views`] keeps materialized views with both.

mod error;
mod forward;
pub mod functions;
pub mod host;
mod open;
pub mod optimizer;
mod options;
mod ownership;
mod read;
pub mod runtime;
pub mod sequences;
mod stored;
mod views;
mod write;

use std::collections::HashSet;
use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use datafusion::execution::{SessionState, SessionStateBuilder};
use futures::future::BoxFuture;
use parking_lot::RwLock;
use tokio::sync::watch;

pub(crate) use forward::forward;
pub use host::catalog::{LakeCatalog, StatementPin};
pub use open::{EngineSettings, RESTORING};
pub use options::time_column;
pub use ownership::{Mark, lake_id};
pub use read::feed::{ChangeBatch, ChangeStream, Feed, FeedKind};
pub use read::keys::first_duplicate;
pub use read::provider::LakeTable;
pub use read::scan::{Output, Scan, ScanRows, misplaced, places, pruning_predicate};
pub use runtime::memory::Memory;
pub use runtime::pool::{Pool, Workers};
pub use stored::{Defaults, OwnFunction, Planner, as_condition};
pub use views::{Recompute, Sources, ViewReader, ViewTable};
pub use write::add_files::{AddFiles, describe_file};
pub use write::amend::Versions;
pub use write::append::{AppendOptions, Matching};
pub use write::bad_rows::{BadRow, OnBadRow};
pub use write::batches::Batches;
pub use write::change::{Action, Clause, RowChange, When};
pub use write::compact::{Past, Step};
pub use write::destination::{Purpose, ZOrder};
pub use write::query::PlannedQuery;
pub use write::returned::Returned;
pub use write::sink::InsertTarget;
pub use write::transaction::{Overlay, Reads, Start, Transaction};
pub use write::upsert::{KeyedWrite, Merge, OnConflict, Rule, Update, UpsertOptions};

use crate::catalog::closed;
use crate::commit::Committer;
use crate::error::{Result, error, sqlstate};
use crate::format::ids::TableId;
use crate::format::snapshot::Point;
use crate::state::{LakeSnapshot, State};
use crate::storage::{PathAllowlist, Storage};

/// DataFusion without functions, for scans outside any query and for the results of writes. Copying
/// a full state would cost a small insert a good part of its time.
pub fn plain_state() -> &'static SessionState {
    static PLAIN: LazyLock<SessionState> = LazyLock::new(|| SessionStateBuilder::new().build());
    &PLAIN
}

/// An open lake. Clones share everything.
#[derive(Clone)]
pub struct Engine {
    shared: Arc<Shared>,
    /// The snapshot that this handle reads, if it does not follow the newest.
    pinned: Option<Arc<LakeSnapshot>>,
    allowlist: PathAllowlist,
}

struct Shared {
    state: Arc<State>,
    storage: Arc<Storage>,
    ownership: ownership::Ownership,
    memory: Memory,
    workers: Option<Arc<Workers>>,
    planner: Arc<dyn Planner>,
    /// `None` if the lake is open read-only.
    committer: Option<Committer>,
    /// Turns true when the lake begins to close. Each running scheduler holds a receiver.
    closing: watch::Sender<bool>,
    schedulers: AtomicUsize,
    table_locks: write::transaction::TableLockQueues,
    producers: write::producers::ProducerQueues,
    upserts: write::upsert::UpsertQueues,
    /// Held while the index of a file is built.
    indexing: tokio::sync::Mutex<()>,
    /// The tables whose backlog is at its cap, so that their writes go to files.
    overfull: RwLock<HashSet<TableId>>,
    backlogs: write::backlog::Backlogs,
    checks: write::checks::CompiledChecks,
    view_plans: views::ViewPlans,
    view_findings: views::Findings,
    _scratch: Arc<Option<tempfile::TempDir>>,
}

/// Held by a running scheduler. While there is one, someone will flush, so more is inlined.
pub struct SchedulerLease {
    engine: Engine,
    pub closing: watch::Receiver<bool>,
}

impl SchedulerLease {
    /// Stops inlining for these tables, and resumes it for all others.
    pub fn set_overfull(&self, tables: HashSet<TableId>) {
        *self.engine.shared.overfull.write() = tables;
    }
}

impl Drop for SchedulerLease {
    fn drop(&mut self) {
        self.set_overfull(HashSet::new());
        self.engine.shared.schedulers.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Engine {
    pub fn state(&self) -> &State {
        &self.shared.state
    }

    pub fn storage(&self) -> &Arc<Storage> {
        &self.shared.storage
    }

    pub fn memory(&self) -> &Memory {
        &self.shared.memory
    }

    pub fn planner(&self) -> &dyn Planner {
        &*self.shared.planner
    }

    /// Whether the two are handles on one open lake that both follow its newest snapshot.
    fn is(&self, other: &Engine) -> bool {
        Arc::ptr_eq(&self.shared, &other.shared) && self.pinned.is_none() && other.pinned.is_none()
    }

    /// Whether this is a handle on one snapshot.
    pub fn is_pinned(&self) -> bool {
        self.pinned.is_some()
    }

    /// The committer, or why this handle cannot write.
    pub fn committer(&self) -> Result<&Committer> {
        match (&self.shared.committer, &self.pinned) {
            (_, Some(view)) => {
                Err(error!(Invalid, "the lake is read-only: it is open at snapshot {}", view.snapshot.id)
                    .coded(sqlstate::READ_ONLY))
            }
            (None, _) => Err(error!(Invalid, "the lake is open read-only").coded(sqlstate::READ_ONLY)),
            (Some(committer), None) => self.state().catalog.version().check_writable().map(|()| committer),
        }
    }

    /// This handle's view as far as it is known without asking the catalog.
    pub fn cached_view(&self) -> Arc<LakeSnapshot> {
        self.pinned.clone().unwrap_or_else(|| self.state().cached())
    }

    /// The view for a statement that begins now.
    pub fn view(&self) -> BoxFuture<'_, Result<Arc<LakeSnapshot>>> {
        Box::pin(async move {
            let newest = self.state().probe().await?;
            match &self.pinned {
                None => Ok(newest),
                // The snapshot may have expired since.
                Some(view) => match self.state().view_at(&newest, Point::Version(view.snapshot.id)).await? {
                    found if found.snapshot == view.snapshot => Ok(found),
                    _ => Err(crate::state::history_changed()),
                },
            }
        })
    }

    /// A read-only handle fixed at a point in this one's past.
    pub fn at(&self, point: Point) -> BoxFuture<'_, Result<Self>> {
        Box::pin(async move {
            let view = self.state().view_at(&*self.view().await?, point).await?;
            Ok(Self { pinned: Some(view), ..self.clone() })
        })
    }

    pub fn lease_scheduler(&self) -> Result<SchedulerLease> {
        self.committer()?;
        let closing = self.shared.closing.subscribe();
        if *closing.borrow() {
            return Err(closed());
        }
        self.shared.schedulers.fetch_add(1, Ordering::Relaxed);
        Ok(SchedulerLease { engine: self.clone(), closing })
    }

    /// Stops the schedulers, commits what is queued, and closes the connections. A pinned handle
    /// borrows all of those, and so has nothing to close.
    pub fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            if self.pinned.is_none() {
                self.shared.closing.send_replace(true);
                self.shared.closing.closed().await;
                if let Some(committer) = &self.shared.committer {
                    committer.close().await;
                }
                if let Some(lease) = &self.state().lease {
                    lease.close().await;
                }
                self.state().catalog.close().await;
            }
        })
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.state().catalog.location())?;
        self.pinned.iter().try_for_each(|view| write!(f, " at snapshot {}", view.snapshot.id))
    }
}
