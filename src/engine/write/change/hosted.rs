//! Row changes in a host's own `SessionContext`.
//!
//! DataFusion's hooks for DELETE and UPDATE get filters scraped from the optimized plan, where an
//! empty list means "every row" even for `WHERE false`. So a rule takes the statement before it is
//! optimized, and wraps it whole in a sink. The sink plans and runs it as a transaction, and can
//! run it again after a conflict.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::datasource::sink::{DataSink, DataSinkExec};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::dml::{InsertOp, MergeIntoAction, MergeIntoClause, MergeIntoClauseKind};
use datafusion::logical_expr::{
    DmlStatement, Expr, LogicalPlan, LogicalPlanBuilder, TableScan, TableSource, TableType, WriteOp,
};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan};

use super::{Action, Clause, RowChange, When};
use crate::commit::Origin;
use crate::engine::ViewTable;
use crate::engine::forward;
use crate::engine::host::statement::state_for;
use crate::engine::optimizer::physical::state_of;
use crate::engine::{Engine, LakeTable, Matching, Start, Transaction};
use crate::error::{Error, bail, error};
use crate::format::table::Table;

pub fn lake_table(source: &Arc<dyn TableSource>) -> Option<LakeTable> {
    source_as_provider(source).ok()?.downcast_ref::<LakeTable>().cloned()
}

/// The plan with the host's handles on the transaction's lake made to read the transaction's snapshot.
pub fn rebind(plan: LogicalPlan, transaction: &Transaction) -> Result<LogicalPlan> {
    let rebound = plan.transform_up_with_subqueries(|node| {
        let LogicalPlan::TableScan(scan) = &node else { return Ok(Transformed::no(node)) };
        let view = source_as_provider(&scan.source)
            .ok()
            .and_then(|table| table.downcast_ref::<ViewTable>()?.rebound(transaction));
        let source = match (lake_table(&scan.source).and_then(|table| table.rebound(transaction)), view) {
            (Some(table), _) => provider_as_source(Arc::new(table?)),
            (_, Some(view)) => provider_as_source(Arc::new(view)),
            _ => return Ok(Transformed::no(node)),
        };
        Ok(Transformed::yes(LogicalPlan::TableScan(TableScan { source, ..scan.clone() })))
    });
    rebound.data()
}

/// A write to a lake's table, as an insert of nothing into a sink that carries it out.
pub fn take_over(statement: LogicalPlan) -> Result<LogicalPlan> {
    let (LogicalPlan::Dml(dml), nothing) = (&statement, LogicalPlanBuilder::empty(true).build()?) else {
        return Ok(statement);
    };
    let target = lake_table(&dml.target)
        .ok_or_else(|| error!(Invalid, "{} is a view, and cannot be written to", dml.table_name))?;
    target.engine.committer()?;
    let (write, reads_target) = lower(dml, &target)?;
    let sink = Sink {
        engine: target.engine,
        table: target.table,
        write,
        reads_target,
        schema: Arc::new(Schema::empty()),
        state: None,
    };
    LogicalPlanBuilder::insert_into(
        nothing,
        dml.table_name.clone(),
        provider_as_source(Arc::new(sink)),
        InsertOp::Append,
    )?
    .build()
}

#[derive(Debug, Clone)]
enum HostedWrite {
    Insert { rows: LogicalPlan, overwrite: bool },
    Change(RowChange),
}

/// The statement as ours, and whether it reads the table that it writes.
fn lower(dml: &DmlStatement, target: &LakeTable) -> Result<(HostedWrite, bool)> {
    let table = &target.table;
    let simple = |rows: &LogicalPlan, action| {
        let (scan, condition) = match rows {
            LogicalPlan::Filter(filter) => (&*filter.input, Some(filter.predicate.clone())),
            scan => (scan, None),
        };
        if !matches!(scan, LogicalPlan::TableScan(_) | LogicalPlan::SubqueryAlias(_)) {
            bail!(
                Unsupported,
                "{} of table {} with LIMIT or a join is not supported in a SessionContext; use Lake::session_with",
                dml.op,
                table.name
            );
        }
        Ok::<_, Error>(RowChange::simple(table.clone(), scan.schema().clone(), None, condition, action))
    };
    let change = match (&dml.op, &*dml.input) {
        (WriteOp::Insert(op @ (InsertOp::Append | InsertOp::Overwrite)), rows) => {
            target.check_defaults()?;
            let (overwrite, mut reads) = (*op == InsertOp::Overwrite, false);
            rows.apply_with_subqueries(|node| {
                reads |= matches!(node, LogicalPlan::TableScan(scan) if lake_table(&scan.source).is_some_and(|read| read.table.uuid == table.uuid));
                Ok(TreeNodeRecursion::Continue)
            })?;
            return Ok((HostedWrite::Insert { rows: allow_nulls(rows.clone())?, overwrite }, overwrite || reads));
        }
        (WriteOp::Truncate, _) => RowChange::truncate(table)?,
        (WriteOp::Delete, rows) => simple(rows, Action::Delete)?,
        (WriteOp::Update, LogicalPlan::Projection(new)) => {
            simple(&new.input, Action::Update(new.expr.iter().cloned().map(Expr::unalias).enumerate().collect()))?
        }
        (WriteOp::MergeInto(merge), source) => RowChange {
            table: table.clone(),
            target: DFSchema::try_from_qualified_schema(dml.table_name.clone(), &table.layout.arrow)?.into(),
            source: Some(source.clone()),
            condition: Some(merge.on.clone()),
            clauses: merge.clauses.iter().map(|merged| clause(table, merged)).collect::<Result<_, _>>()?,
            is_merge: true,
            returns: false,
        },
        (op, _) => bail!(Unsupported, "{op} is not supported for table {}", table.name),
    };
    Ok((HostedWrite::Change(change), true))
}

/// Lets a NULL in VALUES reach the lake, whose error names the table and the column.
fn allow_nulls(rows: LogicalPlan) -> Result<LogicalPlan> {
    let relaxed = rows.transform_up(|node| match node {
        LogicalPlan::Values(mut values) => {
            let fields = values
                .schema
                .iter()
                .map(|(qualifier, field)| (qualifier.cloned(), Arc::new((**field).clone().with_nullable(true))));
            values.schema = DFSchema::new_with_metadata(fields.collect(), Default::default())?.into();
            Ok(Transformed::yes(LogicalPlan::Values(values)))
        }
        LogicalPlan::Projection(_) => node.recompute_schema().map(Transformed::yes),
        other => Ok(Transformed::no(other)),
    });
    relaxed.data()
}

fn clause(table: &Table, clause: &MergeIntoClause) -> Result<Clause, Error> {
    let action = match &clause.action {
        MergeIntoAction::Delete => Action::Delete,
        MergeIntoAction::Update(set) => {
            let columns = table.find_columns(set.iter().map(|(name, _)| name.as_str()))?;
            Action::Update(columns.into_iter().zip(set.iter().map(|(_, value)| value.clone())).collect())
        }
        MergeIntoAction::Insert { columns, values } if columns.is_empty() => {
            Action::Insert(values.iter().cloned().enumerate().collect())
        }
        MergeIntoAction::Insert { columns, values } => Action::Insert(
            table.find_columns(columns.iter().map(String::as_str))?.into_iter().zip(values.iter().cloned()).collect(),
        ),
    };
    let when = match clause.kind {
        MergeIntoClauseKind::Matched => When::Matched,
        MergeIntoClauseKind::NotMatched | MergeIntoClauseKind::NotMatchedByTarget => When::NotMatched,
        MergeIntoClauseKind::NotMatchedBySource => When::NotMatchedBySource,
    };
    Ok(Clause { when, condition: clause.predicate.clone(), action })
}

/// A whole statement, as something to "insert" one empty row into. It runs when that plan is executed.
#[derive(Debug, Clone)]
struct Sink {
    engine: Engine,
    table: Arc<Table>,
    write: HostedWrite,
    reads_target: bool,
    schema: SchemaRef,
    state: Option<SessionState>,
}

impl Sink {
    async fn run(&self, transaction: &mut Transaction, state: &SessionState) -> Result<u64, Error> {
        let (rows, overwrite) = match &self.write {
            HostedWrite::Change(change) => return change.run(transaction, state).await,
            HostedWrite::Insert { rows, overwrite } => (rebind(rows.clone(), transaction)?, *overwrite),
        };
        if overwrite {
            RowChange::truncate(&self.table)?.run(transaction, state).await?;
        }
        let columns: Vec<_> = (0..self.table.columns().len()).collect();
        let rows = crate::engine::runtime::deep::frame(state.clone(), rows)?.execute_stream().await?;
        transaction.insert(&self.table, Matching::Positions(&columns), rows.into()).await
    }

    async fn plan_scan(
        &self,
        _: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        bail!(Internal, "a write is not read")
    }

    async fn plan_insert(
        &self,
        session: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        _: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let sink = Self { state: Some(state_for(state_of(session)?)), ..self.clone() };
        Ok(Arc::new(DataSinkExec::new(input, Arc::new(sink), None)))
    }

    async fn write_rows(&self, _: SendableRecordBatchStream, _: &Arc<TaskContext>) -> Result<u64> {
        let state = self
            .state
            .as_ref()
            .ok_or_else(|| error!(Unsupported, "writing to a lake needs DataFusion's own SessionState"))?;
        let start = if self.reads_target { Start::AfterLock(self.table.name.clone()) } else { Start::Probed };
        let done = self.engine.transact(Origin::Sql, start, |attempt| {
            Box::pin(async move {
                // Running the same plan again cannot help if a table that it reads has changed.
                attempt.is_last = true;
                LakeTable::check_planned(&self.table, &attempt.transaction.view)?;
                let rows = self.run(&mut attempt.transaction, state).await?;
                attempt.is_last = false;
                Ok(rows)
            })
        });
        Ok(done.await?.0)
    }
}

impl TableProvider for Sink {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    forward!(Sink: scan => plan_scan);

    forward!(Sink: insert_into => plan_insert);
}

impl DataSink for Sink {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    forward!(Sink: write_all => write_rows);
}

impl DisplayAs for Sink {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "LakeWrite(table={})", self.table.name)
    }
}
