//! The rows that a plan gains and loses, from those that its tables have.
//!
//! For each node, its rows now are its rows before, and those added, less those removed. A row may be among both.
//! With L and R for the sides of a join:
//!
//! | Node | Its change |
//! |---|---|
//! | Filter, projection | The node over its input's change |
//! | UNION ALL | Its inputs' changes |
//! | Inner join | ΔL joined with R now, and L before joined with ΔR |
//! | Left join | For the rows of L that match a changed row of R, the join now less the join before. For the others, ΔL joined with R. |
//! | Grouping | For the keys of the changed rows, the groups now less the groups before |

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::JoinType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::logical_expr::{Aggregate, Expr, Join, LogicalPlan, Operator, Union, binary_expr};

use super::sources;
use crate::common::stack;
use crate::engine::optimizer::plans::{self, NameGenerator};
use crate::error::{Result, bail, error};
use crate::format::ids::TableId;
use crate::format::table::Table;

/// A delta with more nodes than this would take longer to plan than most views take to compute.
const MOST_NODES: usize = 4000;

/// A table's rows at two snapshots, and how they differ.
pub struct Versions {
    pub before: Arc<dyn TableProvider>,
    pub now: Arc<dyn TableProvider>,
    pub added: Vec<Arc<dyn TableProvider>>,
    pub removed: Vec<Arc<dyn TableProvider>>,
}

/// Plans with the columns of one node. Each list stands for all of its plans' rows.
#[derive(Default)]
pub struct Delta {
    pub added: Vec<LogicalPlan>,
    pub removed: Vec<LogicalPlan>,
}

impl Delta {
    fn map(self, node: impl Fn(LogicalPlan) -> Result<LogicalPlan>) -> Result<Self> {
        let each = |terms: Vec<LogicalPlan>| terms.into_iter().map(&node).collect::<Result<_>>();
        Ok(Self { added: each(self.added)?, removed: each(self.removed)? })
    }

    fn extend(&mut self, other: Self) {
        self.added.extend(other.added);
        self.removed.extend(other.removed);
    }

    fn all(self) -> Vec<LogicalPlan> {
        self.added.into_iter().chain(self.removed).collect()
    }
}

pub struct Differ {
    tables: HashMap<TableId, Versions>,
    names: NameGenerator,
}

impl Differ {
    pub fn new(query: &LogicalPlan, tables: HashMap<TableId, Versions>) -> Self {
        Self { tables, names: NameGenerator::of_analysis(query) }
    }

    fn versions(&self, table: &Table) -> Result<&Versions> {
        self.tables.get(&table.id).ok_or_else(|| error!(Internal, "table {} is not among a view's", table.name))
    }

    pub fn now(&self, plan: &LogicalPlan) -> Result<LogicalPlan> {
        sources::filled(plan, |table| Ok(self.versions(table)?.now.clone()))
    }

    fn before(&self, plan: &LogicalPlan) -> Result<LogicalPlan> {
        sources::filled(plan, |table| Ok(self.versions(table)?.before.clone()))
    }

    pub fn delta(&self, plan: &LogicalPlan) -> Result<Delta> {
        let (delta, mut nodes) = (stack::with(plans::STEP, || self.of_node(plan))?, 0);
        let mut is_past_limit = |_: &LogicalPlan| {
            nodes += 1;
            nodes > MOST_NODES
        };
        if delta.added.iter().chain(&delta.removed).any(|term| plans::any_node(term, &mut is_past_limit)) {
            bail!(Exhausted, "the delta has more than {MOST_NODES} steps");
        }
        Ok(delta)
    }

    fn of_node(&self, plan: &LogicalPlan) -> Result<Delta> {
        match (plan, &plan.inputs()[..]) {
            _ if let Some(table) = sources::table_of(plan) => {
                let each = |parts: &[Arc<dyn TableProvider>]| {
                    parts.iter().map(|rows| sources::filled(plan, |_| Ok(rows.clone()))).collect::<Result<_>>()
                };
                let Versions { added, removed, .. } = self.versions(&table)?;
                Ok(Delta { added: each(added)?, removed: each(removed)? })
            }
            (LogicalPlan::Values(_) | LogicalPlan::EmptyRelation(_), _) => Ok(Delta::default()),
            (LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_), [input]) => {
                self.delta(input)?.map(|rows| with_input(plan, rows))
            }
            (LogicalPlan::Union(union), inputs) => inputs.iter().try_fold(Delta::default(), |mut all, input| {
                let renamed = |rows| Ok(plans::project_as(rows, plans::columns(input.schema()), &union.schema)?);
                all.extend(self.delta(input)?.map(renamed)?);
                Ok(all)
            }),
            (LogicalPlan::Join(join), _) if join.join_type == JoinType::Inner => self.of_inner_join(join),
            (LogicalPlan::Join(join), _) if [JoinType::Left, JoinType::Right].contains(&join.join_type) => {
                self.of_outer_join(join)
            }
            (LogicalPlan::Aggregate(groups), _) => self.of_groups(plan, groups),
            _ => bail!(Internal, "{} has no delta", plan.display()),
        }
    }

    fn of_inner_join(&self, join: &Join) -> Result<Delta> {
        let (left, right) = (self.before(&join.left)?, self.now(&join.right)?);
        let mut delta = self.delta(&join.left)?.map(|rows| Ok(joined(join, rows, right.clone())))?;
        delta.extend(self.delta(&join.right)?.map(|rows| Ok(joined(join, left.clone(), rows)))?);
        Ok(delta)
    }

    fn of_outer_join(&self, join: &Join) -> Result<Delta> {
        let is_left = join.join_type == JoinType::Left;
        let (kept, optional) = if is_left { (&join.left, &join.right) } else { (&join.right, &join.left) };
        let pair = |kept, optional| if is_left { joined(join, kept, optional) } else { joined(join, optional, kept) };
        let (before, now) = (self.before(optional)?, self.now(optional)?);
        let Some(changed) = self.union(self.delta(optional)?.all())? else {
            return self.delta(kept)?.map(|rows| Ok(pair(rows, now.clone())));
        };
        let by_match = |rows, kind| plans::join(rows, kind, changed.clone(), Vec::from_iter(join.filter.clone()));
        let mut delta = self.delta(kept)?.map(|rows| Ok(pair(by_match(rows, JoinType::LeftAnti)?, now.clone())))?;
        delta.added.push(pair(by_match(self.now(kept)?, JoinType::LeftSemi)?, now));
        delta.removed.push(pair(by_match(self.before(kept)?, JoinType::LeftSemi)?, before));
        Ok(delta)
    }

    fn of_groups(&self, plan: &LogicalPlan, groups: &Aggregate) -> Result<Delta> {
        let Some(changed) = self.union(self.delta(&groups.input)?.all())? else { return Ok(Delta::default()) };
        let (named, keys) = self.names.all_named(groups.group_expr.iter().cloned());
        let is_same = |(own, key): (&Expr, Expr)| binary_expr(own.clone(), Operator::IsNotDistinctFrom, key);
        let tests = Vec::from_iter(groups.group_expr.iter().zip(keys).map(is_same));
        let touched = |rows: LogicalPlan| match tests.is_empty() {
            true => with_input(plan, rows),
            false => {
                let keys = plans::project(changed.clone(), named.clone())?;
                with_input(plan, plans::join(rows, JoinType::LeftSemi, keys, tests.clone())?)
            }
        };
        Ok(Delta {
            added: vec![touched(self.now(&groups.input)?)?],
            removed: vec![touched(self.before(&groups.input)?)?],
        })
    }

    /// All the rows of some plans with the same columns, if there are any plans.
    pub fn union(&self, mut terms: Vec<LogicalPlan>) -> Result<Option<LogicalPlan>> {
        let [first, _, ..] = &terms[..] else { return Ok(terms.pop()) };
        // A union's columns have no qualifiers, without which two may have one name.
        let (schema, mut inputs) = (first.schema().clone(), Vec::new());
        let named = self.names.all_named(plans::columns(&schema)).0;
        for term in terms {
            inputs.push(Arc::new(plans::project(term, named.clone())?));
        }
        let all = LogicalPlan::Union(Union::try_new_with_loose_types(inputs)?);
        let columns = Vec::from_iter(plans::columns(all.schema()));
        Ok(Some(plans::project_as(all, columns, &schema)?))
    }
}

fn with_input(node: &LogicalPlan, input: LogicalPlan) -> Result<LogicalPlan> {
    Ok(node.clone().map_children(|_| Ok(Transformed::yes(input.clone()))).data()?)
}

fn joined(join: &Join, left: LogicalPlan, right: LogicalPlan) -> LogicalPlan {
    LogicalPlan::Join(Join { left: left.into(), right: right.into(), ..join.clone() })
}
