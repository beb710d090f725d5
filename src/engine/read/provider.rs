//! A lake's table as a DataFusion table.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::union::UnionExec;
use futures::future::{OptionFuture, try_join_all};

use super::keys::Probe;
use super::scan::paths::{Part, PathColumn};
use super::scan::{Output, Scan};
use crate::engine::forward;
use crate::engine::functions::{Function, Op};
use crate::engine::host::catalog::StatementPin;
use crate::engine::write::transaction::{Overlay, Reads};
use crate::engine::{Engine, InsertTarget, Transaction};
use crate::error::{Error, bail};
use crate::format::batches;
use crate::format::column::Column;
use crate::format::ids::{ColumnId, SnapshotId};
use crate::format::table::Table;
use crate::state::LakeSnapshot;

/// How a table learns which snapshot to read.
#[derive(Clone)]
enum Binding {
    /// Our own session has chosen it before planning.
    Fixed(Arc<LakeSnapshot>),
    /// In a host's context the statement's first scan chooses it.
    Statement { pin: StatementPin, defaults: HashMap<String, Expr> },
}

#[derive(Clone)]
pub struct LakeTable {
    pub engine: Engine,
    pub table: Arc<Table>,
    binding: Binding,
    overlay: Overlay,
    /// Where to note what is read, if the statement writes.
    reads: Option<Reads>,
    /// What follows the table's own columns.
    extra: Vec<Output>,
    /// And then those.
    paths: Arc<[PathColumn]>,
    schema: SchemaRef,
}

impl LakeTable {
    pub fn at(engine: Engine, table: Arc<Table>, view: &Arc<LakeSnapshot>) -> Self {
        Self::new(engine, table, Binding::Fixed(view.clone()))
    }

    fn new(engine: Engine, table: Arc<Table>, binding: Binding) -> Self {
        let schema = table.layout.arrow.clone();
        Self {
            engine,
            table,
            binding,
            overlay: Overlay::default(),
            reads: None,
            extra: Vec::new(),
            paths: Arc::default(),
            schema,
        }
    }

    pub fn hosted(engine: Engine, table: Arc<Table>, pin: StatementPin) -> Self {
        let default = |column: &Column| Some((column.name.clone(), engine.default_expr(column).ok()?));
        let defaults = table.columns().iter().filter_map(default).collect();
        Self::new(engine, table, Binding::Statement { pin, defaults })
    }

    /// The table as a transaction sees it.
    pub fn over(self, overlay: Overlay) -> Self {
        Self { overlay, ..self }
    }

    pub fn noting(self, reads: Reads) -> Self {
        Self { reads: Some(reads), ..self }
    }

    /// The table with more columns after its own.
    pub fn with_outputs(self, extra: impl Iterator<Item = Output>) -> Self {
        let extra: Vec<_> = extra.collect();
        let all: Vec<_> = Output::columns(&self.table).chain(extra.iter().copied()).collect();
        Self { schema: Output::schema(&self.table, &all), extra, ..self }
    }

    /// The table with a column for a part of one that it has, and where that is.
    pub fn with_part(&self, whole: &str, part: &Part) -> Option<(Self, usize)> {
        if let Some(outer) = self.paths.iter().find(|path| path.column.name == whole) {
            return self.with_part(&self.table.columns()[outer.whole].name, &outer.part.then(part)?);
        }
        let (whole, count) =
            (self.table.columns().iter().position(|column| column.name == whole)?, self.schema.fields().len());
        if let Some(known) = self.paths.iter().position(|path| path.whole == whole && path.part == *part) {
            return Some((self.clone(), count - self.paths.len() + known));
        }
        let path = PathColumn::new(&self.table, whole, part.clone(), self.paths.len())?;
        let fields = self.schema.fields().iter().cloned().chain([path.column.ty.field(&path.column.name, true).into()]);
        let (schema, paths) =
            (Schema::new(Vec::from_iter(fields)).into(), self.paths.iter().cloned().chain([path]).collect());
        Some((Self { schema, paths, ..self.clone() }, count))
    }

    /// A host's handle as the transaction's. `None` for any other, and for another lake's.
    pub fn rebound(self, transaction: &Transaction) -> Option<Result<Self, Error>> {
        (matches!(self.binding, Binding::Statement { .. }) && self.engine.is(&transaction.engine)).then(|| {
            Self::check_planned(&self.table, &transaction.view)?;
            Ok(Self::at(self.engine, self.table, &transaction.view).noting(transaction.reads.clone()))
        })
    }

    pub fn check_planned(table: &Table, view: &LakeSnapshot) -> Result<(), Error> {
        if view.definitions.table_by_id(table.id).is_none_or(|now| now.layout != table.layout) {
            bail!(
                Conflict,
                "table {} was dropped or altered after the statement was planned; plan it again",
                table.name
            );
        }
        Ok(())
    }

    /// DataFusion fills in the columns that an insert leaves out, with NULL where we gave it no default.
    pub fn check_defaults(&self) -> Result<(), Error> {
        self.table.columns().iter().try_for_each(|column| {
            self.engine.default_expr(column).map(drop).map_err(|error| self.table.blame(column, error))
        })
    }

    /// Of the committed rows, and of any that the transaction has added. With `only`, they serve just those columns.
    pub async fn scans(&self, session: &dyn Session, only: Option<&[ColumnId]>) -> Result<Vec<Scan>> {
        self.table.check_readable()?;
        let snapshot = self.snapshot(session).await?;
        let committed = match &self.overlay.committed {
            Some(data) => data.clone(),
            // A table that the transaction creates has no committed rows.
            None if self.table.id.0 < 0 => Arc::default(),
            None => self.engine.state().table_for(self.table.id, snapshot, only).await?,
        };
        let parts = [Some(committed), self.overlay.own.clone()].into_iter().flatten();
        Ok(parts.map(|data| Scan::new(&self.engine, &self.table, data, snapshot)).collect())
    }

    /// Whether [`LakeTable::look_up`] can give each of its columns.
    pub fn can_look_up(&self) -> bool {
        self.paths.is_empty()
            && self.extra.iter().all(|output| Output::PLACE.contains(output))
            && batches::stack_for(&self.schema) == 0
    }

    /// Some columns of the rows that have one of a few keys. The statement wants only those that pass the `filters`.
    pub async fn look_up(
        &self,
        session: &dyn Session,
        probe: &Probe,
        filters: &[Expr],
        columns: &[usize],
    ) -> Result<RecordBatch> {
        self.reads.iter().for_each(|reads| reads.note(&self.table, filters));
        let own = self.table.columns().len();
        let output = |index: &usize| index.checked_sub(own).map_or(Output::Column(*index), |extra| self.extra[extra]);
        let (outputs, schema) = (Vec::from_iter(columns.iter().map(output)), Arc::new(self.schema.project(columns)?));
        let only =
            Vec::from_iter(outputs.iter().filter_map(Output::column).map(|index| self.table.columns()[index].id));
        let mut rows = Vec::new();
        for scan in self.scans(session, Some(&only)).await? {
            let found = scan.find(probe).await?;
            rows.extend(
                try_join_all(found.into_iter().map(|found| scan.fetch(probe, found, &outputs, &schema))).await?,
            );
        }
        Ok(if rows.is_empty() {
            RecordBatch::new_empty(schema)
        } else {
            batches::compact(&schema, &Vec::from_iter(&rows))?
        })
    }

    async fn snapshot(&self, session: &dyn Session) -> Result<SnapshotId> {
        let view = match &self.binding {
            Binding::Fixed(view) => return Ok(view.snapshot.id),
            Binding::Statement { pin, .. } => pin.view(&self.engine, session).await?,
        };
        Self::check_planned(&self.table, &view)?;
        Ok(view.snapshot.id)
    }

    async fn plan_scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (own, is_path) =
            (self.table.columns().len(), |name: &str| self.paths.iter().any(|path| path.column.name == name));
        let on_columns =
            filters.iter().filter(|filter| !filter.column_refs().iter().any(|column| is_path(&column.name)));
        self.reads.iter().for_each(|reads| reads.note(&self.table, &Vec::from_iter(on_columns.clone().cloned())));
        let paths = (own..own + self.paths.len()).map(Output::Column);
        let all: Vec<_> = Output::columns(&self.table).chain(self.extra.iter().copied()).chain(paths).collect();
        let outputs = projection.map_or(all.clone(), |projection| projection.iter().map(|index| all[*index]).collect());
        let whole = |index: usize| index.checked_sub(own).map_or(index, |path| self.paths[path].whole);
        let only: Vec<_> =
            outputs.iter().filter_map(Output::column).map(|index| self.table.columns()[whole(index)].id).collect();
        let (state, id) = (self.engine.state(), self.table.id);
        let tested =
            filters.iter().flat_map(Expr::column_refs).find_map(|tested| self.table.find_column(&tested.name).ok());
        let ahead = OptionFuture::from(tested.map(|index| state.stats_ahead(id, &self.table.columns()[index])));
        let (ahead, scans) = futures::join!(ahead, self.scans(session, Some(&only)));
        let (ahead, scans, mut parts) = (ahead.transpose()?.flatten(), scans?, Vec::new());
        ahead.iter().zip(&scans).try_for_each(|(stats, committed)| state.keep_stats(id, &committed.data, stats))?;
        for scan in scans {
            let mut scan = Scan { is_repeatable: true, ..scan.narrowed_by(filters).await? };
            if self.paths.is_empty() {
                parts.push(scan.plan(session, &outputs, filters, limit).await?);
                continue;
            }
            let layout = self.table.layout.with(self.paths.iter().map(|path| path.column.clone()));
            (scan.table, scan.paths) = (Arc::new(Table { layout, ..Table::clone(&self.table) }), self.paths.clone());
            let filters = filters.iter().cloned().map(unchecked).collect::<Result<Vec<_>>>()?;
            parts.push(scan.plan(session, &outputs, &filters, limit).await?);
        }
        UnionExec::try_new(parts)
    }

    /// Reached only by a plan that did not pass the rule which `Lake::register` installs.
    async fn plan_insert(
        &self,
        session: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        op: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.check_defaults()?;
        let targets = (0..self.table.columns().len()).collect();
        InsertTarget::new(self.engine.clone(), self.table.clone(), targets, &input.schema())
            .insert_into(session, input, op)
            .await
    }
}

/// A filter as far as it prunes. A row group with a value that does not convert has no bounds.
fn unchecked(filter: Expr) -> Result<Expr> {
    crate::engine::optimizer::plans::replaced(filter, |part| match Function::called_by(part)? {
        (Function { op: Op::Checked, .. }, [values, _]) => Some(values.clone()),
        _ => None,
    })
}

impl fmt::Debug for LakeTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "LakeTable({})", self.table.name)
    }
}

impl TableProvider for LakeTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn get_column_default(&self, column: &str) -> Option<&Expr> {
        match &self.binding {
            Binding::Fixed(_) => None,
            Binding::Statement { defaults, .. } => defaults.get(column),
        }
    }

    /// Filters only prune: DataFusion still applies each of them to the rows.
    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    forward!(LakeTable: scan => plan_scan);

    forward!(LakeTable: insert_into => plan_insert);
}
