//! The cheapest order for a run of inner joins.

use datafusion::common::{Column, JoinConstraint, JoinType, NullEquality, Result};
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{Expr, Join, LogicalPlan};

use super::{Arranger, Node, estimate, shared};
use crate::engine::optimizer::plans::has_subquery;

/// Every order of so many inputs is weighed. A longer run keeps its order, down to a part of this length.
const MOST_INPUTS: usize = 10;
/// What holding a row costs, where looking one up or passing one on costs 1.
const HOLDING: f64 = 3.0;
/// A semi-join goes before the inner joins if it keeps no more than this share of an input.
const SELECTIVE: f64 = 0.5;

/// Some of the inputs, a bit for each.
type Set = usize;

fn is_within(part: Set, whole: Set) -> bool {
    part & !whole == 0
}

/// A run of inner joins, with the semi-joins and the choices of columns among them.
#[derive(Default)]
pub struct Graph {
    inputs: Vec<LogicalPlan>,
    /// Pairs that must be equal, each side over one input.
    keys: Vec<[(Set, Expr); 2]>,
    filters: Vec<(Set, Expr)>,
    /// Those that test one input.
    semi_joins: Vec<(Set, Join)>,
    output: Vec<Column>,
}

impl Graph {
    /// `None` unless the plan is such a run, of three inputs or more that keys connect.
    pub fn of(plan: &LogicalPlan) -> Option<Self> {
        if !matches!(plan, LogicalPlan::Join(_)) {
            return None;
        }
        let (mut graph, mut joins) = (Self { output: plan.schema().columns(), ..Self::default() }, Vec::new());
        graph.gather(plan, &mut joins);
        // A column that is dropped on the way up may share its name with another input's.
        let is_unique = |column: &Column| graph.owner(column).is_some();
        if !(3..=MOST_INPUTS).contains(&graph.inputs.len())
            || !graph.inputs.iter().flat_map(|input| input.schema().columns()).all(|column| is_unique(&column))
        {
            return None;
        }
        for join in joins {
            if join.join_type == JoinType::LeftSemi {
                let tested = join.on.iter().try_fold(0, |set, (key, _)| Some(set | graph.inputs_of(key)?))?;
                graph.semi_joins.push((tested, join.clone()));
                continue;
            }
            for (left, right) in &join.on {
                let side = |key: &Expr| Some((graph.inputs_of(key).filter(|set| set.is_power_of_two())?, key.clone()));
                graph.keys.push([side(left)?, side(right)?]);
            }
            for filter in join.filter.iter().flat_map(split_conjunction) {
                graph.filters.push((graph.inputs_of(filter)?, filter.clone()));
            }
        }
        Some(graph)
    }

    fn gather<'a>(&mut self, plan: &'a LogicalPlan, joins: &mut Vec<&'a Join>) {
        let is_movable = |join: &Join| {
            let is_plain = join.null_equality == NullEquality::NullEqualsNothing && !join.null_aware;
            let is_fixed = |expr: &Expr| expr.is_volatile() || has_subquery(expr);
            is_plain && !join.on.is_empty() && !plan.expressions().iter().any(is_fixed)
        };
        match plan {
            _ if joins.len() > 2 * MOST_INPUTS => self.inputs.push(plan.clone()),
            LogicalPlan::Join(join) if join.join_type == JoinType::Inner && is_movable(join) => {
                joins.push(join);
                self.gather(&join.left, joins);
                self.gather(&join.right, joins);
            }
            LogicalPlan::Join(join)
                if join.join_type == JoinType::LeftSemi && join.filter.is_none() && is_movable(join) =>
            {
                joins.push(join);
                self.gather(&join.left, joins);
            }
            LogicalPlan::Projection(choice)
                if matches!(*choice.input, LogicalPlan::Join(_))
                    && choice.expr.iter().all(|expr| matches!(expr, Expr::Column(_))) =>
            {
                self.gather(&choice.input, joins)
            }
            _ => self.inputs.push(plan.clone()),
        }
    }

    fn owner(&self, column: &Column) -> Option<Set> {
        let mut owners = self.inputs.iter().enumerate().filter(|(_, input)| input.schema().has_column(column));
        owners.next().filter(|_| owners.next().is_none()).map(|(index, _)| 1 << index)
    }

    fn inputs_of(&self, expr: &Expr) -> Option<Set> {
        expr.column_refs().into_iter().try_fold(0, |set, column| Some(set | self.owner(column)?))
    }

    pub fn arrange(mut self, arranger: &mut Arranger) -> Result<Node> {
        let inputs = std::mem::take(&mut self.inputs).into_iter().map(|input| arranger.arrange(input));
        let (mut inputs, mut late) = (inputs.collect::<Result<Vec<_>>>()?, Vec::new());
        for (tested, join) in std::mem::take(&mut self.semi_joins) {
            let others = arranger.arrange(LogicalPlan::clone(&join.right))?;
            match inputs.get_mut(tested.trailing_zeros() as usize).filter(|_| tested.is_power_of_two()) {
                Some(input) if estimate::matched(&join.on, input, &others) <= SELECTIVE => {
                    *input = semi_join(arranger, join, input, &others)?
                }
                _ => late.push((join, others)),
            }
        }
        let tested = late.iter().flat_map(|(join, _)| &join.on).flat_map(|(key, _)| key.column_refs());
        let wanted: Vec<_> = self.output.iter().chain(tested).cloned().collect();
        let mut node = self.build(arranger, &inputs, &self.splits(&inputs), (1 << inputs.len()) - 1, &wanted)?;
        for (join, others) in late {
            node = semi_join(arranger, join, &node, &others)?;
        }
        node.select(self.output)
    }

    /// The keys between two sets, each with its side in the first one first.
    fn keys_between(&self, left: Set, right: Set) -> impl Iterator<Item = (&Expr, &Expr)> {
        self.keys
            .iter()
            .flat_map(|[a, b]| [(a, b), (b, a)])
            .filter(move |(a, b)| a.0 & left != 0 && b.0 & right != 0)
            .map(|(a, b)| (&a.1, &b.1))
    }

    /// For each set that keys connect, one of the two parts from which it is best joined.
    fn splits(&self, inputs: &[Node]) -> Vec<Set> {
        // What each input, each pair's keys and each filter multiply the rows by.
        let mut factors: Vec<_> = self.filters.iter().map(|(set, _)| (*set, estimate::UNKNOWN_SHARE)).collect();
        for (a, left) in inputs.iter().enumerate() {
            factors.push((1 << a, left.estimate.rows));
            for (b, right) in inputs[..a].iter().enumerate() {
                factors.push((1 << a | 1 << b, 1.0 / estimate::domain(self.keys_between(1 << a, 1 << b), left, right)));
            }
        }
        let sets = 0..1 << inputs.len();
        let rows_of =
            |set| factors.iter().filter(|(needs, _)| is_within(*needs, set)).map(|(_, factor)| factor).product::<f64>();
        let rows: Vec<f64> = sets.clone().map(rows_of).collect();
        let mut best: Vec<Option<(f64, Set)>> = Vec::new();
        for set in sets {
            let parts = std::iter::successors(Some(set), |part: &Set| Some(part.checked_sub(1)? & set)).skip(1);
            let cost = |part: Set| {
                let (rest, (own, _)) = (set - part, best[part]?);
                let (others, _) = best[rest].filter(|_| self.keys_between(part, rest).next().is_some())?;
                Some((own + others + HOLDING * rows[part] + rows[rest] + rows[set], part))
            };
            let cheapest = parts.filter_map(cost).min_by(|a, b| a.0.total_cmp(&b.0));
            best.push(if set.is_power_of_two() { Some((0.0, set)) } else { cheapest });
        }
        best.into_iter().map(|best| best.map_or(0, |(_, part)| part)).collect()
    }

    fn build(
        &self,
        arranger: &mut Arranger,
        inputs: &[Node],
        splits: &[Set],
        set: Set,
        wanted: &[Column],
    ) -> Result<Node> {
        let (part, rest) = (splits[set], set - splits[set]);
        if rest == 0 {
            return Ok(inputs[set.trailing_zeros() as usize].clone());
        }
        if part == 0 {
            return datafusion::common::internal_err!("the keys of a run of joins do not connect its inputs");
        }
        let on: Vec<_> = self.keys_between(part, rest).map(|(a, b)| (a.clone(), b.clone())).collect();
        // A filter goes with the first join that has all its inputs.
        let is_below = |needs: Set| [part, rest].iter().any(|side| is_within(needs, *side) && !side.is_power_of_two());
        let filters = self.filters.iter().filter(|(needs, _)| is_within(*needs, set) && !is_below(*needs));
        let filter = conjunction(filters.map(|(_, filter)| filter.clone()));
        let used = on.iter().flat_map(|(a, b)| [a, b]).chain(&filter).flat_map(Expr::column_refs);
        let needed: Vec<_> = wanted.iter().chain(used).cloned().collect();
        let (left, right) = (
            self.build(arranger, inputs, splits, part, &needed)?,
            self.build(arranger, inputs, splits, rest, &needed)?,
        );
        let (kind, nulls) = (JoinType::Inner, NullEquality::NullEqualsNothing);
        let join = Join::try_new(shared(&left), shared(&right), on, filter, kind, JoinConstraint::On, nulls, false)?;
        let joined = arranger.join(join, &left, &right)?;
        let columns = joined.plan.schema().columns().into_iter().filter(|column| wanted.contains(column)).collect();
        joined.select(columns)
    }
}

fn semi_join(arranger: &mut Arranger, join: Join, tested: &Node, others: &Node) -> Result<Node> {
    let join = Join { left: shared(tested), right: shared(others), schema: tested.plan.schema().clone(), ..join };
    arranger.join(join, tested, others)
}
