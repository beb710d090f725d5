//! A view as a DataFusion table, and the tables that its deltas read.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::union::UnionExec;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};

use super::ViewReader;
use super::patch::{Bag, Budget, Patch, all_rows};
use super::plan::{Rows, conformed};
use super::reader::{Inner, Pending};
use crate::common::stack::WithStack;
use crate::engine::optimizer::physical::Plan;
use crate::engine::optimizer::plans::STEP;
use crate::engine::{Engine, LakeTable, Output, Reads, Scan, StatementPin, Transaction, forward};
use crate::error::Error;
use crate::format::table::Table;

/// How a view learns which snapshot to read.
#[derive(Clone)]
enum Binding {
    /// With where to note what is read, if the statement writes.
    Fixed(ViewReader, Option<Reads>),
    /// In a host's context the statement's first scan chooses it.
    Statement(Engine, StatementPin),
}

/// A view's rows as of the statement's snapshot.
#[derive(Clone)]
pub struct ViewTable {
    table: Arc<Table>,
    binding: Binding,
}

impl ViewTable {
    pub fn at(reader: ViewReader, table: Arc<Table>, reads: Option<Reads>) -> Self {
        Self { table, binding: Binding::Fixed(reader, reads) }
    }

    pub fn hosted(engine: Engine, table: Arc<Table>, pin: StatementPin) -> Self {
        Self { table, binding: Binding::Statement(engine, pin) }
    }

    /// A host's handle as the transaction's. `None` for any other, and for another lake's.
    pub fn rebound(&self, transaction: &Transaction) -> Option<Self> {
        matches!(&self.binding, Binding::Statement(engine, _) if engine.is(&transaction.engine)).then(|| {
            let reader = ViewReader::new(&transaction.engine, &transaction.view, HashMap::new());
            Self::at(reader, self.table.clone(), Some(transaction.reads.clone()))
        })
    }

    async fn plan_scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _: Option<usize>,
    ) -> Result<Plan> {
        let (reader, reads) = match &self.binding {
            Binding::Fixed(reader, reads) => (reader.clone(), reads.as_ref()),
            Binding::Statement(engine, pin) => {
                (ViewReader::new(engine, &pin.view(engine, session).await?, HashMap::new()), None)
            }
        };
        // It may have been refreshed since the statement was planned.
        LakeTable::check_planned(&self.table, &reader.at)?;
        let view = reader.at.definitions.table_by_id(self.table.id).unwrap_or(&self.table).clone();
        if let Some(reads) = reads {
            reader.at.definitions.read_through(&view).into_iter().for_each(|table| reads.note(table, &[]));
        }
        match reader.pending(&view, Inner::Current).await.map_err(|error| view.blame_view(error))? {
            Some(Pending { stored, rows, budget, .. }) => {
                Patched { stored, patch: rows, _budget: budget }.plan_scan(session, projection, filters, None).await
            }
            None => streamed(view.clone(), projection, move || {
                let (reader, view) = (reader.clone(), view.clone());
                async move { reader.recomputed(&view).await }.boxed()
            }),
        }
    }
}

/// A view's stored rows with a patch laid over them.
pub(super) struct Patched {
    pub stored: LakeTable,
    pub patch: Arc<Patch>,
    pub _budget: Option<Arc<Budget>>,
}

impl Patched {
    async fn plan_scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _: Option<usize>,
    ) -> Result<Plan> {
        let (patch, table) = (self.patch.clone(), self.stored.table.clone());
        if patch.removed.is_empty() {
            let mut parts = vec![self.stored.scan(session, projection, filters, None).await?];
            if !patch.added.is_empty() {
                let added = std::slice::from_ref(&patch.added);
                parts.push(MemorySourceConfig::try_new_exec(added, self.schema(), projection.cloned())?);
            }
            return UnionExec::try_new(parts);
        }
        let scans = self.stored.scans(session, None).await?;
        let scans = Vec::from_iter(scans.into_iter().map(|scan| Scan { is_repeatable: true, ..scan }));
        let (filters, budget) = (filters.to_vec(), self._budget.clone());
        streamed(table.clone(), projection, move || {
            let _held = &budget;
            patched(table.clone(), scans.clone(), patch.clone(), filters.clone()).boxed()
        })
    }
}

async fn patched(table: Arc<Table>, scans: Vec<Scan>, patch: Arc<Patch>, filters: Vec<Expr>) -> Result<Rows, Error> {
    let (bag, rows) = (Bag::of(&table, &patch.removed).await?, all_rows(scans, &filters).await?);
    let is_whole = filters.is_empty();
    let kept = stream::try_unfold((bag, rows, table), move |(mut bag, mut rows, table)| async move {
        let batch = match rows.try_next().await? {
            Some(batch) if bag.is_empty() => batch,
            Some(batch) => {
                let is_removed = bag.take(batch.columns()).await?;
                arrow::compute::filter_record_batch(&batch, &arrow::compute::not(&is_removed)?)?
            }
            None if is_whole && !bag.is_empty() => return Err(super::verify::mismatch(&table)),
            None => return Ok(None),
        };
        Ok(Some((batch, (bag, rows, table))))
    });
    Ok(stream::iter(patch.added.clone()).map(Ok).chain(kept).boxed())
}

type Open = dyn Fn() -> BoxFuture<'static, Result<Rows, Error>> + Send + Sync;

/// A view's rows, from a stream that is opened each time the plan runs.
struct Streamed {
    view: Arc<Table>,
    open: Box<Open>,
}

fn streamed(
    view: Arc<Table>,
    projection: Option<&Vec<usize>>,
    open: impl Fn() -> BoxFuture<'static, Result<Rows, Error>> + Send + Sync + 'static,
) -> Result<Plan> {
    let (schema, rows) = (view.layout.arrow.clone(), Arc::new(Streamed { view, open: Box::new(open) }));
    Ok(Arc::new(StreamingTableExec::try_new(schema, vec![rows], projection, [], false, None)?))
}

impl PartitionStream for Streamed {
    fn schema(&self) -> &SchemaRef {
        &self.view.layout.arrow
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let view = self.view.clone();
        let rows = (self.open)().try_flatten_stream().map(move |batch| {
            let batch = batch.and_then(|batch| match batch.schema_ref() == &view.layout.arrow {
                true => Ok(batch),
                false => conformed(&view, &batch),
            });
            Ok(batch.map_err(|error| view.blame_view(error))?)
        });
        Box::pin(RecordBatchStreamAdapter::new(self.schema().clone(), WithStack::new(2 * STEP, rows.boxed())))
    }
}

/// Some of a table's rows, whoever sees them.
pub(super) struct ChosenRows(Scan);

impl ChosenRows {
    /// `None` if there are none.
    pub fn of(scan: Scan) -> Option<Arc<dyn TableProvider>> {
        (!scan.rows.is_empty()).then(|| Arc::new(Self(scan)) as _)
    }

    async fn plan_scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Plan> {
        let outputs = match projection {
            Some(columns) => Vec::from_iter(columns.iter().copied().map(Output::Column)),
            None => Output::columns(&self.0.table).collect(),
        };
        // Each read until the next refresh asks for them again.
        Scan { is_repeatable: true, ..self.0.clone() }.plan(session, &outputs, &[], None).await
    }
}

/// Implements a provider for the table that an expression over `self` gives.
macro_rules! provider {
    ($ty:ident, |$this:ident| $table:expr, $filters:ident) => {
        impl fmt::Debug for $ty {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let $this = self;
                write!(f, "{}({})", stringify!($ty), $table.name)
            }
        }

        impl TableProvider for $ty {
            fn schema(&self) -> SchemaRef {
                let $this = self;
                $table.layout.arrow.clone()
            }

            fn table_type(&self) -> TableType {
                TableType::Base
            }

            fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
                Ok(vec![TableProviderFilterPushDown::$filters; filters.len()])
            }

            forward!($ty: scan => plan_scan);
        }
    };
}

provider!(ViewTable, |this| this.table, Inexact);
provider!(Patched, |this| this.stored.table, Inexact);
provider!(ChosenRows, |this| this.0.table, Unsupported);

impl fmt::Debug for Streamed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "materialized view {}", self.view.name)
    }
}
