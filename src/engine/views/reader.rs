//! Finding what a view's stored rows lack at a snapshot.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::datasource::MemTable;
use datafusion::logical_expr::LogicalPlan;
use futures::future::BoxFuture;

use super::delta::{Differ, Versions};
use super::groups::{Grouping, Stored, Work};
use super::patch::{Budget, Patch, pace};
use super::plan::{Rows, ViewPlan, has_types};
use super::provider::{ChosenRows, Patched};
use super::{ViewTable, sources};
use crate::common::stack::{self, WithStack};
use crate::engine::optimizer::plans::STEP;
use crate::engine::read::feed::NetChange;
use crate::engine::runtime::deep;
use crate::engine::{Engine, LakeTable, Overlay, Scan};
use crate::error::{ErrorKind, Result, bail, error};
use crate::format::changes::{TableAction, table_actions};
use crate::format::ids::{SnapshotId, TableId};
use crate::format::materialized::{MaterializedView, Mode, Refresh, state_name};
use crate::format::snapshot::Snapshot;
use crate::format::table::Table;
use crate::state::{LakeSnapshot, TableState};

/// How deep views may read views.
const MOST_DEPTH: usize = 32;
/// A change of fewer rows is merged on one core, and is merged even if it is most of its table.
const SMALL_CHANGE: u64 = 100_000;

/// Reads views as one statement sees them.
#[derive(Clone)]
pub struct ViewReader {
    pub(super) engine: Engine,
    pub(super) at: Arc<LakeSnapshot>,
    /// The tables that its transaction has written to.
    overlays: Arc<HashMap<TableId, Overlay>>,
    /// How many views lie around it.
    depth: usize,
}

/// How a view takes the views that it reads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Inner {
    /// As a query would.
    Current,
    /// As their tables have them. Stored rows are computed from these, so that the change feed has all later changes.
    Stored,
}

/// What brings a view's tables up to date.
pub(super) struct Pending {
    pub stored: LakeTable,
    pub rows: Arc<Patch>,
    pub totals: Vec<(Arc<Table>, Patch)>,
    pub budget: Option<Arc<Budget>>,
}

/// How far a view's stored rows are from its query's.
#[derive(Debug, Clone, Copy, Default)]
pub struct Behind {
    /// The rows that its tables have gained and lost. An update is one of each.
    pub rows: u64,
    /// Whether a rewrite has moved rows, which every read has to tell from changed ones.
    pub has_moves: bool,
}

impl ViewReader {
    pub fn new(engine: &Engine, at: &Arc<LakeSnapshot>, overlays: HashMap<TableId, Overlay>) -> Self {
        Self { engine: engine.clone(), at: at.clone(), overlays: overlays.into(), depth: 0 }
    }

    fn deeper(&self) -> Result<Self> {
        if self.depth >= MOST_DEPTH {
            bail!(Invalid, "it refers to itself, or lies under more than {MOST_DEPTH} other views");
        }
        Ok(Self { depth: self.depth + 1, ..self.clone() })
    }

    pub(super) async fn plan(&self, view: &Table) -> Result<Arc<ViewPlan>> {
        ViewPlan::of(&self.engine, &self.at, view).await
    }

    fn stored(&self, table: &Arc<Table>) -> LakeTable {
        let overlay = self.overlays.get(&table.id).cloned().unwrap_or_default();
        LakeTable::at(self.engine.clone(), table.clone(), &self.at).over(overlay)
    }

    /// A table whose committed rows are those of one table state, whatever happens to the catalog from now on.
    async fn fixed(&self, table: &Arc<Table>, head: &mut SnapshotId) -> Result<LakeTable> {
        let mut overlay = self.overlays.get(&table.id).cloned().unwrap_or_default();
        if overlay.committed.is_none() && table.id.0 >= 0 {
            overlay.committed = Some(self.engine.state().table(table.id, self.at.snapshot.id).await?);
        }
        *head = overlay.committed.iter().fold(*head, |head, data| head.max(data.head.id));
        Ok(self.stored(table).over(overlay))
    }

    /// The tables that a view's query names.
    pub(super) fn tables<'a>(&'a self, view: &'a MaterializedView) -> impl Iterator<Item = &'a Arc<Table>> {
        view.needs.iter().filter_map(|need| need.table(&self.at.definitions))
    }

    pub(super) fn has_written(&self, view: &MaterializedView) -> bool {
        self.tables(view).any(|table| table.id.0 < 0 || self.overlays.contains_key(&table.id))
    }

    /// A part of a view's plan over the tables as they are.
    pub(super) fn filled(&self, plan: &LogicalPlan, inner: Inner) -> Result<LogicalPlan> {
        let rows_of = |table: &Arc<Table>| -> Result<Arc<dyn TableProvider>> {
            Ok(match table.is_materialized_view() && inner == Inner::Current {
                true => Arc::new(ViewTable::at(self.deeper()?, table.clone(), None)),
                false => Arc::new(self.stored(table)),
            })
        };
        stack::with(if deep::is_deep(plan)? { stack::LARGE } else { STEP }, || sources::filled(plan, rows_of))
    }

    /// Runs a view's query.
    pub(super) async fn recomputed(&self, view: &Arc<Table>) -> Result<Rows> {
        let plan = self.plan(view).await?;
        plan.run_now(self.filled(&plan.query, Inner::Current)?, view).await
    }

    /// The tables of a view's totals, unless any is missing or has other columns.
    pub(super) fn totals_of(&self, view: &Table, grouping: &Grouping) -> Option<Vec<Arc<Table>>> {
        let each = grouping.totals.iter().enumerate().map(|(number, totals)| {
            let table = self.at.definitions.find(&state_name(view.uuid, number))?.as_table()?;
            has_types(table, &totals.columns).then(|| table.clone())
        });
        each.collect()
    }

    /// The snapshot that a view's rows were computed from, unless it has expired.
    pub(super) async fn base(&self, refresh: &Refresh) -> Result<Option<Snapshot>> {
        let Some(id) = refresh.snapshot.filter(|id| *id <= self.at.snapshot.id) else { return Ok(None) };
        self.engine.state().catalog.connection().await?.snapshot(id).await
    }

    /// A table's rows at an earlier snapshot, from a table state that reaches back to it.
    pub(super) fn before(&self, table: &Arc<Table>, base: Snapshot, data: Arc<TableState>) -> LakeTable {
        let then = Arc::new(LakeSnapshot { snapshot: base, ..LakeSnapshot::clone(&self.at) });
        LakeTable::at(self.engine.clone(), table.clone(), &then).over(Overlay { committed: Some(data), own: None })
    }

    async fn net_change(&self, table: &Arc<Table>, base: Snapshot) -> Result<NetChange> {
        let data = self.engine.state().table(table.id, base.id).await?;
        NetChange::of(&Scan::new(&self.engine, &table.relaxed(), data, self.at.snapshot.id), base).await
    }

    fn is_unchanged(&self, table: &Table, refresh: &Refresh) -> bool {
        refresh.snapshot.is_some_and(|id| self.engine.state().is_unchanged(table.id, id))
    }

    /// `None` if that cannot be told, and the view has to be recomputed.
    pub fn behind<'a>(&'a self, view: &'a Arc<Table>) -> BoxFuture<'a, Result<Option<Behind>>> {
        Box::pin(async move {
            let ((definition, refresh), mut behind) = (view.materialized_view()?, Behind::default());
            if refresh.snapshot.is_none()
                || !definition.needs.iter().all(|need| need.is_met(&self.at.definitions))
                || !self.is_intact(view, &refresh).await?
            {
                return Ok(None);
            }
            for table in Vec::from_iter(self.tables(&definition)) {
                if table.as_incremental_view().is_some() {
                    let Some(inner) = self.deeper()?.behind(table).await? else { return Ok(None) };
                    behind.rows += inner.rows;
                }
                if !self.is_unchanged(table, &refresh) {
                    let Some(base) = self.base(&refresh).await? else { return Ok(None) };
                    let change = self.net_change(table, base).await?;
                    behind =
                        Behind { rows: behind.rows + change.count(), has_moves: behind.has_moves || change.has_moves };
                }
            }
            Ok(Some(behind))
        })
    }

    /// Whether a view's query gives the same rows as long as its tables do.
    pub fn is_repeatable<'a>(&'a self, view: &'a Table) -> BoxFuture<'a, Result<bool>> {
        Box::pin(async move { Ok(!view.materialized_view()?.0.is_opaque && self.plan(view).await?.is_repeatable) })
    }

    /// `None` if the view has to be recomputed.
    pub(super) fn pending<'a>(
        &'a self,
        view: &'a Arc<Table>,
        inner: Inner,
    ) -> WithStack<BoxFuture<'a, Result<Option<Pending>>>> {
        let pending = async move {
            use ErrorKind::{Conflict, Corrupt, Exhausted, Invalid, NotFound};
            match self.find_pending(view, inner).await {
                // The query itself may not meet what the delta did: a file that only the past needs, a sum that overflows
                // on the way, or an expression that fails for two rows which never existed together.
                Err(error) if matches!(error.kind(), Conflict | Corrupt | Exhausted | Invalid | NotFound) => {
                    tracing::info!(view = %view.name, %error, "a materialized view is recomputed");
                    Ok(None)
                }
                outcome => outcome,
            }
        };
        WithStack::new(2 * STEP, Box::pin(pending))
    }

    async fn find_pending(&self, view: &Arc<Table>, inner: Inner) -> Result<Option<Pending>> {
        let ((definition, refresh), mut head) = (view.materialized_view()?, self.at.snapshot.id);
        if refresh.time.is_none() || !self.is_intact(view, &refresh).await? {
            return Ok(None);
        }
        let stored = self.fixed(view, &mut head).await?;
        let mut pending = Pending { stored, rows: Arc::default(), totals: Vec::new(), budget: None };
        if definition.mode == Mode::Incremental {
            let plan = self.plan(view).await?;
            let Ok(grouping) = &plan.shape else { return Ok(None) };
            if refresh.snapshot.is_none()
                || plan.definition.needs != definition.needs
                || self.has_written(&definition)
                || *plan.was_overtaken.get_or_try_init(|| self.was_overtaken(view, &definition, &refresh)).await?
            {
                return Ok(None);
            }
            let mut inners = HashMap::new();
            for table in Vec::from_iter(self.tables(&definition)) {
                if table.is_materialized_view() && inner == Inner::Current {
                    let Some(pending) = self.deeper()?.pending(table, inner).await? else { return Ok(None) };
                    inners.extend((!pending.rows.is_empty()).then_some((table.id, pending)));
                }
            }
            if !(inners.is_empty() && self.tables(&definition).all(|table| self.is_unchanged(table, &refresh))) {
                let Some(base) = *plan.base.get_or_try_init(|| self.base(&refresh)).await? else { return Ok(None) };
                let (tables, changed) = self.versions(&definition, base, &inners, &mut head).await?;
                if changed > 0 || !inners.is_empty() {
                    let (differ, budget) = (Differ::new(&plan.query, tables), Budget::new(&plan.state));
                    let pipelines = (changed < SMALL_CHANGE && plan.is_linear()).then_some(&plan.pipelines);
                    let work = Work { differ: &differ, state: &plan.state, pipelines, budget: &budget };
                    (pending.rows, pending.totals) = match grouping {
                        Some(grouping) => self.of_groups(view, grouping, &work, &mut head).await?,
                        None => (of_rows(view, &plan.query, &work).await?.into(), Vec::new()),
                    };
                    pending.budget = Some(budget.into());
                }
            }
        }
        Ok((!self.is_amended(view, (&definition, &refresh), head).await?).then_some(pending))
    }

    /// Each of a view's tables before and now, and how many rows of theirs have changed.
    async fn versions(
        &self,
        view: &MaterializedView,
        base: Snapshot,
        inners: &HashMap<TableId, Pending>,
        head: &mut SnapshotId,
    ) -> Result<(HashMap<TableId, Versions>, u64)> {
        let (mut tables, mut changed, mut rows) = (HashMap::new(), 0, 0);
        for table in Vec::from_iter(self.tables(view)) {
            let change = self.net_change(table, base).await?;
            let (table, data) = (change.added.table.clone(), change.added.data.clone());
            changed += change.count();
            rows += data.files_at(self.at.snapshot.id).map(|file| file.record_count).sum::<u64>();
            *head = data.head.id.max(*head);
            let [before, now] = [base, self.at.snapshot].map(|at| self.before(&table, at, data.clone()));
            let [added, removed] = [change.added, change.removed].map(|scan| Vec::from_iter(ChosenRows::of(scan)));
            let mut versions = Versions { before: Arc::new(before), now: Arc::new(now.clone()), added, removed };
            if let Some(Pending { rows: patch, budget, .. }) = inners.get(&table.id) {
                versions.now = Arc::new(Patched { stored: now, patch: patch.clone(), _budget: budget.clone() });
                for (side, rows) in [(&mut versions.added, &patch.added), (&mut versions.removed, &patch.removed)] {
                    if !rows.is_empty() {
                        side.push(Arc::new(MemTable::try_new(table.layout.arrow.clone(), vec![rows.clone()])?));
                    }
                }
            }
            tables.insert(table.id, versions);
        }
        if changed > rows.max(SMALL_CHANGE) {
            bail!(Exhausted, "more rows have changed than there are");
        }
        Ok((tables, changed))
    }

    async fn of_groups(
        &self,
        view: &Table,
        grouping: &Grouping,
        work: &Work<'_>,
        head: &mut SnapshotId,
    ) -> Result<(Arc<Patch>, Vec<(Arc<Table>, Patch)>)> {
        let tables = self.totals_of(view, grouping).ok_or_else(|| error!(NotFound, "its totals are missing"))?;
        let mut stored = Vec::new();
        for table in &tables {
            let scans = self.fixed(table, head).await?.scans(work.state, None).await?;
            stored.push(Stored { table: table.clone(), scans });
        }
        let (patches, mut sides) = (grouping.patches(work, &stored).await?, [Vec::new(), Vec::new()]);
        let of_groups = patches.first().map(|groups| [&groups.added, &groups.removed]);
        for (rows, totals) in sides.iter_mut().zip(of_groups.into_iter().flatten()).collect::<Vec<_>>() {
            for batch in totals {
                rows.extend(Some(grouping.finish(batch, view)?).filter(|rows| rows.num_rows() > 0));
                pace(batch.num_rows()).await;
            }
        }
        let [added, removed] = sides;
        Ok((Patch::net(view, added, removed).await?.into(), tables.into_iter().zip(patches).collect()))
    }

    /// Whether a purge or a repair has rewritten the view's past since this snapshot. Table states up to `head` have been read.
    async fn is_amended(
        &self,
        view: &Table,
        (definition, refresh): (&MaterializedView, &Refresh),
        head: SnapshotId,
    ) -> Result<bool> {
        let mut newest = self.engine.state().cached();
        if newest.snapshot.id < head {
            newest = self.engine.state().probe().await?;
        }
        Ok(match newest.definitions.table_by_id(view.id) {
            _ if view.id.0 < 0 => false,
            Some(now) => now.tags != view.tags && now.materialized_view()?.1.amendments != refresh.amendments,
            // Nothing counts for a view that has been dropped.
            None => definition.mode == Mode::Incremental,
        })
    }

    /// A purge marks the views that there are, and so misses one that is being created.
    async fn was_overtaken(&self, view: &Table, definition: &MaterializedView, refresh: &Refresh) -> Result<bool> {
        use TableAction::{Deleted, Flushed, Merged};
        let mut connection = self.engine.state().catalog.connection().await?;
        let (created, Some(SnapshotId(base))) = (connection.namings(view.id).await?.first().copied(), refresh.snapshot)
        else {
            return Ok(false);
        };
        let Some(count @ 1..) = created.map(|created| created.0 - base - 1) else { return Ok(false) };
        let between = connection.some_snapshots(SnapshotId(base + 1), SnapshotId(base + count), count as u64).await?;
        let amends = |actions: Vec<(TableAction, TableId)>| {
            self.tables(definition)
                .any(|table| [Deleted, Merged, Flushed].iter().all(|action| actions.contains(&(*action, table.id))))
        };
        Ok(between.len() as i64 != count
            || between.iter().any(|record| table_actions(&record.changes).is_none_or(amends)))
    }
}

/// The patch of a view that stores no totals.
async fn of_rows(view: &Arc<Table>, query: &LogicalPlan, work: &Work<'_>) -> Result<Patch> {
    let (delta, mut sides) = (work.differ.delta(query)?, [Vec::new(), Vec::new()]);
    for (rows, terms) in sides.iter_mut().zip([delta.added, delta.removed]) {
        if let Some(plan) = work.differ.union(terms)? {
            *rows = work.collect(plan, view).await?;
        }
    }
    let [added, removed] = sides;
    Patch::net(view, added, removed).await
}
