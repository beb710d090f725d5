//! What a view's query reads. Its tables are bound as placeholders, so that one plan serves any snapshot and any part of them.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan, TableType};
use parking_lot::Mutex;
use uuid::Uuid;

use crate::engine::forward;
use crate::engine::optimizer::physical::Plan;
use crate::engine::optimizer::plans;
use crate::error::{Result, bail};
use crate::format::column::Column as TableColumn;
use crate::format::definitions::Definition;
use crate::format::ids::ColumnId;
use crate::format::materialized::{Need, Needed, fields_of};
use crate::format::names::fold;
use crate::format::table::Table;

/// Collects the definitions that the binder looks up for a view's query.
pub struct Sources {
    /// The last column of each table when the view first read it.
    last_columns: HashMap<Uuid, ColumnId>,
    found: Mutex<Vec<Definition>>,
    /// The words of the texts that are bound, folded.
    words: Mutex<HashSet<String>>,
}

impl Sources {
    pub(super) fn new(known: &[Need]) -> Self {
        let last_column = |need: &Need| match need.object {
            Needed::Table { uuid, last_column, .. } => Some((uuid, last_column)),
            _ => None,
        };
        Self {
            last_columns: known.iter().filter_map(last_column).collect(),
            found: Mutex::default(),
            words: Mutex::default(),
        }
    }

    pub fn note(&self, definition: Definition) {
        let mut found = self.found.lock();
        if found.iter().all(|known| known.id() != definition.id()) {
            found.push(definition);
        }
    }

    /// A column that a text names has to stay, even if the plan has no use for it.
    pub fn note_words<'a>(&self, words: impl Iterator<Item = &'a str>) {
        self.words.lock().extend(words.map(fold));
    }

    pub fn placeholder(&self, table: &Arc<Table>) -> Arc<dyn TableProvider> {
        self.note(Definition::Table(table.clone()));
        // Rows that are gone may have had a NULL which is forbidden by now.
        Arc::new(Placeholder(table.relaxed()))
    }

    /// The query does not see a table's columns after this one.
    pub fn last_column(&self, table: &Table) -> ColumnId {
        self.last_columns.get(&table.uuid).copied().unwrap_or(table.last_column)
    }

    pub(super) fn needs(&self, query: &LogicalPlan) -> Vec<Need> {
        let (used, words) = (used_columns(query), self.words.lock());
        let need = |definition: &Definition| {
            let object = match definition {
                Definition::Table(table) => {
                    let is_used = |column: &&TableColumn| {
                        column.id <= self.last_column(table)
                            && (used.contains(&(table.uuid, column.name.clone()))
                                || words.contains(&fold(&column.name)))
                    };
                    let columns = Vec::from_iter(table.columns().iter().filter(is_used).cloned());
                    Needed::Table {
                        uuid: table.uuid,
                        last_column: self.last_column(table),
                        fields: fields_of(&columns),
                    }
                }
                Definition::View(view) => Needed::View(view.uuid),
                Definition::Macro(routine) => {
                    Needed::Macro(routine.overloads.iter().map(|overload| overload.sql.clone()).collect())
                }
                Definition::Schema(_) => return None,
            };
            Some(Need { name: definition.place()?.1.clone(), object })
        };
        self.found.lock().iter().filter_map(need).collect()
    }
}

/// Each column of a table that the query computes with or gives, with the table's UUID.
fn used_columns(query: &LogicalPlan) -> HashSet<(Uuid, String)> {
    let (mut named, mut offered) = (HashSet::<Column>::from_iter(query.schema().columns()), Vec::new());
    plans::any_node(query, &mut |node| {
        let scan = if let LogicalPlan::SubqueryAlias(alias) = node { &alias.input } else { node };
        if let Some(table) = table_of(scan) {
            offered.extend(node.schema().columns().into_iter().map(|column| (table.uuid, column)));
        }
        if matches!(node, LogicalPlan::Distinct(_) | LogicalPlan::Union(_)) {
            named.extend(node.inputs().iter().flat_map(|input| input.schema().columns()));
        }
        // A projection may only pass a column on.
        let is_passed = |expr: &Expr| matches!((node, expr), (LogicalPlan::Projection(_), Expr::Column(_)));
        for expr in node.expressions().iter().filter(|expr| !is_passed(expr)) {
            plans::each_deep_part(expr, &mut |part, _| {
                if let Expr::Column(column) | Expr::OuterReferenceColumn(_, column) = part {
                    named.insert(column.clone());
                }
                false
            });
        }
        false
    });
    offered.into_iter().filter(|(_, column)| named.contains(column)).map(|(uuid, column)| (uuid, column.name)).collect()
}

struct Placeholder(Arc<Table>);

/// The table that a node stands for, if it is a placeholder.
pub fn table_of(node: &LogicalPlan) -> Option<Arc<Table>> {
    let LogicalPlan::TableScan(scan) = node else { return None };
    Some(source_as_provider(&scan.source).ok()?.downcast_ref::<Placeholder>()?.0.clone())
}

/// The plan with rows in the place of each placeholder.
pub fn filled(
    plan: &LogicalPlan,
    rows_of: impl Fn(&Arc<Table>) -> Result<Arc<dyn TableProvider>>,
) -> Result<LogicalPlan> {
    let fill = |node: LogicalPlan| match (table_of(&node), node) {
        (Some(table), LogicalPlan::TableScan(scan)) => {
            let source = provider_as_source(rows_of(&table)?);
            Ok(Transformed::yes(LogicalPlan::TableScan(TableScan { source, ..scan })))
        }
        (_, other) => Ok(Transformed::no(other)),
    };
    Ok(plan.clone().transform_up_with_subqueries(fill).data()?)
}

impl Placeholder {
    /// Reached only by a query that the binder itself runs.
    async fn plan_scan(
        &self,
        _: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> datafusion::common::Result<Plan> {
        bail!(
            Unsupported,
            "a subquery of table {} that has to run while its query is planned is not supported",
            self.0.name
        )
    }
}

impl fmt::Debug for Placeholder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Placeholder({})", self.0.name)
    }
}

impl TableProvider for Placeholder {
    fn schema(&self) -> SchemaRef {
        self.0.layout.arrow.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    forward!(Placeholder: scan => plan_scan);
}
