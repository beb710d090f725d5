//! Row changes in a host's own `SessionContext`.
//!
//! DataFusion's hooks for DELETE and UPDATE get filters scraped from the optimized plan, where an
//! empty list means "every row" even for `WHERE false`. So a rule takes the statement before it is
//! optimized, and wraps it whole in a sink. The sink plans and runs it as a transaction, and can
//! run it again after a conflict.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::config::ConfigOptions;
use datafusion::dataframe::DataFrame;
use datafusion::datasource::sink::{DataSink, DataSinkExec};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::execution::{SendableRecordBatchStream, SessionState, SessionStateBuilder, TaskContext};
use datafusion::logical_expr::dml::{InsertOp, MergeIntoAction, MergeIntoClause, MergeIntoClauseKind};
use datafusion::logical_expr::{
    DmlStatement, Expr, LogicalPlan, LogicalPlanBuilder, TableScan, TableSource, TableType, WriteOp,
};
use datafusion::optimizer::AnalyzerRule;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan};

use super::{Action, Clause, RowChange, When};
use crate::commit::Origin;
use crate::engine::{
    Engine, LakeTable, Matching, Start, Transaction, with_null_rules, with_order_rules, with_sound_filters,
};
use crate::error::{Error, bail, error};
use crate::format::table::Table;

pub(super) fn lake_table(source: &Arc<dyn TableSource>) -> Option<LakeTable> {
    source_as_provider(source).ok()?.downcast_ref::<LakeTable>().cloned()
}

/// The plan with the host's handles on the transaction's lake made to read the transaction's snapshot.
pub fn rebind(plan: LogicalPlan, transaction: &Transaction) -> Result<LogicalPlan> {
    let rebound = plan.transform_up_with_subqueries(|node| {
        let LogicalPlan::TableScan(scan) = &node else { return Ok(Transformed::no(node)) };
        Ok(match lake_table(&scan.source).and_then(|table| table.rebound(transaction)) {
            Some(table) => Transformed::yes(LogicalPlan::TableScan(TableScan {
                source: provider_as_source(Arc::new(table?)),
                ..scan.clone()
            })),
            None => Transformed::no(node),
        })
    });
    rebound.data()
}

/// The analyzer rule that takes over writes to any lake's tables.
#[derive(Debug)]
pub struct HostedWrites;

impl AnalyzerRule for HostedWrites {
    fn name(&self) -> &str {
        "rowlake_writes"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let analyzed = plan.transform_up(|node| {
            let LogicalPlan::Dml(dml) = &node else { return Ok(Transformed::no(node)) };
            let Some(target) = lake_table(&dml.target) else { return Ok(Transformed::no(node)) };
            target.engine.committer()?;
            let (write, reads_target) = lower(dml, &target)?;
            let sink = Sink {
                needs_our_rules: matches!(dml.op, WriteOp::MergeInto(_)) || combines_rows(&dml.input)?,
                engine: target.engine,
                table: target.table,
                write,
                reads_target,
                schema: Arc::new(Schema::empty()),
                state: None,
            };
            let (nothing, sink) = (LogicalPlanBuilder::empty(true).build()?, provider_as_source(Arc::new(sink)));
            LogicalPlanBuilder::insert_into(nothing, dml.table_name.clone(), sink, InsertOp::Append)?
                .build()
                .map(Transformed::yes)
        });
        analyzed.data()
    }
}

#[derive(Debug, Clone)]
enum Write {
    Insert { rows: LogicalPlan, overwrite: bool },
    Change(RowChange),
}

fn combines_rows(plan: &LogicalPlan) -> Result<bool> {
    let mut combines = false;
    plan.apply_with_subqueries(|node| {
        combines |= matches!(node, LogicalPlan::Subquery(_)) || node.inputs().len() > 1;
        combines |= matches!(node, LogicalPlan::Aggregate(_) | LogicalPlan::Window(_) | LogicalPlan::Sort(_));
        // A view's plan is not among the nodes until it has been inlined.
        combines |= matches!(node, LogicalPlan::TableScan(scan) if scan.source.get_logical_plan().is_some());
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(combines)
}

/// The statement as ours, and whether it reads the table that it writes.
fn lower(dml: &DmlStatement, target: &LakeTable) -> Result<(Write, bool)> {
    let table = &target.table;
    let simple = |rows: &LogicalPlan, action| {
        let (scan, condition) = match rows {
            LogicalPlan::Filter(filter) => (&*filter.input, Some(filter.predicate.clone())),
            scan => (scan, None),
        };
        if !matches!(scan, LogicalPlan::TableScan(_) | LogicalPlan::SubqueryAlias(_)) {
            bail!(
                Unsupported,
                "{} of table {} with LIMIT or a join is not supported in a SessionContext",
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
            return Ok((Write::Insert { rows: allow_nulls(rows.clone())?, overwrite }, overwrite || reads));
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
        },
        (op, _) => bail!(Unsupported, "{op} is not supported for table {}", table.name),
    };
    Ok((Write::Change(change), true))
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
    write: Write,
    reads_target: bool,
    /// Adding them takes a new state, which costs more than a small write does.
    needs_our_rules: bool,
    schema: SchemaRef,
    state: Option<SessionState>,
}

impl Sink {
    async fn run(&self, transaction: &mut Transaction, state: &SessionState) -> Result<u64, Error> {
        let (rows, overwrite) = match &self.write {
            Write::Change(change) => return change.run(transaction, state).await,
            Write::Insert { rows, overwrite } => (rebind(rows.clone(), transaction)?, *overwrite),
        };
        if overwrite {
            RowChange::truncate(&self.table)?.run(transaction, state).await?;
        }
        let columns: Vec<_> = (0..self.table.columns().len()).collect();
        let rows = DataFrame::new(state.clone(), rows).execute_stream().await?;
        transaction.insert(&self.table, Matching::Positions(&columns), rows.into()).await
    }
}

#[async_trait]
impl TableProvider for Sink {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        _: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        bail!(Internal, "a write is not read")
    }

    async fn insert_into(
        &self,
        session: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        _: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let state = session.as_any().downcast_ref::<SessionState>().map(|host| {
            if !self.needs_our_rules {
                return host.clone();
            }
            let builder = SessionStateBuilder::new_from_existing(host.clone());
            with_sound_filters(with_order_rules(with_null_rules(builder)))
                .with_session_id(host.session_id().to_owned())
                .build()
        });
        let sink = Self { state, ..self.clone() };
        Ok(Arc::new(DataSinkExec::new(input, Arc::new(sink), None)))
    }
}

#[async_trait]
impl DataSink for Sink {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    async fn write_all(&self, _: SendableRecordBatchStream, _: &Arc<TaskContext>) -> Result<u64> {
        let state = self
            .state
            .as_ref()
            .ok_or_else(|| error!(Unsupported, "writing to a lake needs DataFusion's own SessionState"))?;
        let mut attempts = self.engine.attempts(
            Origin::Sql,
            if self.reads_target { Start::InTurnAt(self.table.name.clone()) } else { Start::Probed },
        );
        loop {
            let mut transaction = attempts.begin().await?;
            LakeTable::check_planned(&self.table, &transaction.view)?;
            let work = self.run(&mut transaction, state).await;
            // Running the same plan again cannot help if a table that it reads has changed.
            if let Err(error) = &work
                && error.kind() == crate::error::ErrorKind::Conflict
            {
                transaction.rollback().await;
                return Err(error.clone().into());
            }
            if let Some(outcome) = attempts.settle(transaction, work).await {
                return Ok(outcome?.0);
            }
        }
    }
}

impl DisplayAs for Sink {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "LakeWrite(table={})", self.table.name)
    }
}
