//! Choosing the order of a query's joins, and the side of each that is held in memory.
//!
//! DataFusion joins tables in the order that they are written. Here each node of an optimized plan gets an
//! [`Estimate`], from the leaves up, and each run of inner joins is put in its cheapest [`order`].

mod estimate;
mod order;
pub mod spilling;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinType, Result};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Expr, Join, LogicalPlan, Projection, TableScan};

use super::once::Kept;
use super::plans::any_node;
use crate::common::stack;
use crate::engine::LakeTable;
pub use estimate::Estimate;
use estimate::Spread;
use order::Graph;

/// A plan with its joins arranged.
pub struct Arranged {
    pub plan: LogicalPlan,
    /// The most rows that any join is expected to hold.
    pub most_held: f64,
}

/// `None` if the plan has no join, or reads anything but lake tables, of which nothing would be known.
pub async fn arrange(plan: &LogicalPlan, session: &dyn Session) -> Result<Option<Arranged>> {
    if !any_node(plan, &mut |node| matches!(node, LogicalPlan::Join(_))) {
        return Ok(None);
    }
    let Some(mut arranger) = Arranger::of(plan, session).await? else { return Ok(None) };
    let plan = arranger.arrange(plan.clone())?.plan;
    Ok(Some(Arranged { plan, most_held: arranger.most_held }))
}

/// `None` if the plan reads anything but lake tables.
pub async fn estimate(plan: &LogicalPlan, session: &dyn Session) -> Result<Option<Estimate>> {
    Arranger::of(plan, session).await?.map(|mut arranger| Ok(arranger.arrange(plan.clone())?.estimate)).transpose()
}

#[derive(Clone)]
struct Node {
    plan: LogicalPlan,
    estimate: Estimate,
}

impl Node {
    fn spread(&self, expr: &Expr) -> Spread {
        self.estimate.spread(expr, self.plan.schema())
    }

    /// Only these columns, in this order.
    fn select(self, columns: Vec<datafusion::common::Column>) -> Result<Self> {
        if columns == self.plan.schema().columns() {
            return Ok(self);
        }
        let columns: Vec<_> = columns.into_iter().map(Expr::Column).collect();
        let estimate =
            Estimate { columns: columns.iter().map(|column| self.spread(column)).collect(), ..self.estimate };
        Ok(Self { plan: LogicalPlan::Projection(Projection::try_new(columns, self.plan.into())?), estimate })
    }
}

struct Arranger {
    scans: HashMap<TableScan, Estimate>,
    most_held: f64,
}

impl Arranger {
    async fn of(plan: &LogicalPlan, session: &dyn Session) -> Result<Option<Self>> {
        let (mut scans, mut named) = (Vec::new(), HashSet::new());
        plan.apply_with_subqueries(|node| {
            match node {
                LogicalPlan::TableScan(scan) => scans.push(scan.clone()),
                LogicalPlan::Join(_) | LogicalPlan::Filter(_) => {
                    named.extend(
                        node.expressions().iter().flat_map(Expr::column_refs).map(|column| column.name.clone()),
                    );
                }
                _ => {}
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        let mut arranger = Self { scans: HashMap::new(), most_held: 0.0 };
        for scan in scans {
            let Ok(provider) = source_as_provider(&scan.source) else { return Ok(None) };
            let estimate = if let Some(table) = provider.downcast_ref::<LakeTable>() {
                Estimate::of_table(&table.scans(session, None).await?, scan.projected_schema.fields(), &named).await?
            } else if let Some(kept) = provider.downcast_ref::<Kept>()
                && let Some(whole) = kept.estimate(session).await?
            {
                whole.of_columns(scan.projection.as_deref())
            } else {
                return Ok(None);
            };
            arranger.scans.insert(scan, estimate);
        }
        Ok(Some(arranger))
    }

    fn arrange(&mut self, plan: LogicalPlan) -> Result<Node> {
        stack::with(256 << 10, || {
            let plan = plan.map_subqueries(|query| Ok(Transformed::yes(self.arrange(query)?.plan))).data()?;
            if let Some(graph) = Graph::of(&plan) {
                return graph.arrange(self);
            }
            let mut inputs = Vec::new();
            let plan = plan.map_children(|input| {
                let node = self.arrange(input)?;
                inputs.push(node.clone());
                Ok(Transformed::yes(node.plan))
            });
            match (plan.data()?, &inputs[..]) {
                (LogicalPlan::Join(join), [left, right]) => {
                    let columns = join.schema.columns();
                    self.join(join, left, right)?.select(columns)
                }
                (LogicalPlan::TableScan(scan), _) if let Some(estimate) = self.scans.get(&scan) => {
                    Ok(Node { estimate: estimate.clone(), plan: LogicalPlan::TableScan(scan) })
                }
                (plan, _) => Ok(Node { estimate: Estimate::of(&plan, &inputs), plan }),
            }
        })
    }

    /// Makes the smaller side the left one, which is the one that is held.
    fn join(&mut self, join: Join, left: &Node, right: &Node) -> Result<Node> {
        let can_swap = !join.null_aware && !matches!(join.join_type, JoinType::LeftMark | JoinType::RightMark);
        let (left, right, join) = if can_swap && right.estimate.rows < left.estimate.rows {
            let on = join.on.into_iter().map(|(ours, theirs)| (theirs, ours)).collect();
            let Join { filter, join_type, join_constraint, null_equality, .. } = join;
            let swapped = Join::try_new(
                join.right,
                join.left,
                on,
                filter,
                join_type.swap(),
                join_constraint,
                null_equality,
                false,
            )?;
            (right, left, swapped)
        } else {
            (left, right, join)
        };
        self.most_held = self.most_held.max(left.estimate.rows);
        Ok(Node { estimate: Estimate::of_join(&join, left, right), plan: LogicalPlan::Join(join) })
    }
}

fn shared(node: &Node) -> Arc<LogicalPlan> {
    Arc::new(node.plan.clone())
}
