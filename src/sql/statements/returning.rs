//! RETURNING. The rows that a write changes are kept, and the clause is run as a query of them before the commit.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::TreeNode;
use datafusion::datasource::MemTable;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::Statement;
use futures::TryStreamExt;

use super::change;
use super::write::WriteStatement;
use crate::engine::{Returned, Transaction, plain_state};
use crate::error::{Result, bail, error};
use crate::sql::binder::context::Context;
use crate::sql::parser::parse::Parsed;
use crate::sql::{CATALOG, Output, results};

/// The changed rows, under their table's name or alias.
#[derive(Clone)]
pub struct ReturnedTable {
    pub rows: Arc<dyn TableProvider>,
    pub path: Arc<[String]>,
    /// Whether the last column says what a MERGE did.
    pub has_action: bool,
}

pub struct Returning<'a> {
    query: &'a Parsed,
    path: Arc<[String]>,
    is_merge: bool,
    returned: Arc<Returned>,
}

impl<'a> Returning<'a> {
    /// `None` if the statement has no such clause.
    pub fn of(context: &Context<'_>, write: WriteStatement<'a>) -> Result<Option<Self>> {
        let WriteStatement::Standard(parsed @ Parsed { returning: Some(query), .. }, statement) = write else {
            return Ok(None);
        };
        let (name, alias) = match statement {
            Statement::Insert(_) => {
                (write.targets().pop().ok_or_else(|| error!(Invalid, "INSERT needs a table"))?, parsed.alias.clone())
            }
            _ => change::target(statement).map(|(name, alias)| (name, alias.map(|alias| alias.name.value.clone())))?,
        };
        let table = context.view.definitions.table(&context.table_name(name)?)?;
        let path = match alias {
            Some(alias) => [alias].into(),
            None => [CATALOG, &table.name.schema, &table.name.table].map(str::to_owned).into(),
        };
        let is_merge = matches!(statement, Statement::Merge(_));
        let returned = Returned::new(table, is_merge, context.engine.memory()).into();
        Ok(Some(Self { query, path, is_merge, returned }))
    }

    /// The query of the rows that have been changed so far.
    pub async fn plan(&self, context: &Context<'_>) -> Result<LogicalPlan> {
        let rows = Arc::new(MemTable::try_new(self.returned.schema.clone(), vec![self.returned.rows()])?);
        let returned = Some(ReturnedTable { rows, path: self.path.clone(), has_action: self.is_merge });
        let plan = Context { returned, ..context.for_queries().clone() }.plan_query(self.query).await?;
        if plan.exists(|node| {
            Ok(matches!(node, LogicalPlan::Aggregate(_) | LogicalPlan::Window(_) | LogicalPlan::Unnest(_)))
        })? {
            bail!(Invalid, "an aggregate, a window function or unnest cannot be used in RETURNING");
        }
        Ok(plan)
    }

    pub async fn run(
        self,
        write: WriteStatement<'_>,
        context: &Context<'_>,
        transaction: &mut Transaction,
    ) -> Result<Output> {
        transaction.returned = Some(self.returned.clone());
        let done = write.change(context, transaction).await;
        transaction.returned = None;
        done?;
        let context = context.keeping_order();
        let rows = context.frame(self.plan(&context).await?)?.execute_stream().await?;
        let (schema, rows): (_, Vec<RecordBatch>) = (rows.schema(), rows.try_collect().await?);
        let schema = rows.first().map_or(schema, RecordBatch::schema);
        Ok(results::scan(plain_state(), Arc::new(MemTable::try_new(schema, vec![rows])?))?.into())
    }
}
