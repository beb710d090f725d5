//! The cheapest order for a run of inner joins.

use std::collections::HashMap;

use datafusion::common::{Column, JoinConstraint, JoinType, NullEquality, Result};
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{Expr, Join, LogicalPlan};

use super::{Arranger, Node, estimate, shared};
use crate::common::stack;
use crate::engine::optimizer::plans::has_subquery;

/// A longer run keeps its order, down to a part of this length.
const MOST_INPUTS: usize = Set::BITS as usize;
/// Every order of so many parts is weighed. While there are more, the two whose join gives the fewest rows become one.
const MOST_WEIGHED: usize = 10;
/// What holding a row costs, where looking one up or passing one on costs 1.
const HOLDING: f64 = 3.0;
/// A semi-join goes before the inner joins if it keeps no more than this share of an input.
const SELECTIVE: f64 = 0.5;

/// Some of the inputs, a bit for each.
type Set = u64;

/// For each set that is joined, one of its two parts.
type Splits = HashMap<Set, Set>;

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
        let all = Set::MAX >> (MOST_INPUTS - inputs.len());
        let mut node = self.build(arranger, &inputs, &self.splits(&inputs), all, &wanted)?;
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

    fn splits(&self, inputs: &[Node]) -> Splits {
        let mut sizes = Sizes {
            factors: self.filters.iter().map(|(set, _)| (*set, estimate::UNKNOWN_SHARE)).collect(),
            links: Vec::new(),
        };
        for (a, left) in inputs.iter().enumerate() {
            sizes.factors.push((1 << a, left.estimate.rows));
            for (b, right) in inputs[..a].iter().enumerate() {
                let (pair, mut keys) = (1 << a | 1 << b, self.keys_between(1 << a, 1 << b).peekable());
                if keys.peek().is_some() {
                    sizes.links.push(pair);
                    sizes.factors.push((pair, 1.0 / estimate::domain(keys, left, right)));
                }
            }
        }
        let (mut parts, mut splits) = (Vec::from_iter((0..inputs.len()).map(|input| 1 << input)), Splits::new());
        while parts.len() > MOST_WEIGHED
            && let Some((a, b)) = sizes.smallest_join(&parts)
        {
            splits.insert(a | b, a);
            parts.retain(|part| ![a, b].contains(part));
            parts.push(a | b);
        }
        if parts.len() <= MOST_WEIGHED {
            splits.extend(sizes.cheapest_splits(&parts));
        }
        splits
    }

    fn build(
        &self,
        arranger: &mut Arranger,
        inputs: &[Node],
        splits: &Splits,
        set: Set,
        wanted: &[Column],
    ) -> Result<Node> {
        if set.is_power_of_two() {
            return Ok(inputs[set.trailing_zeros() as usize].clone());
        }
        let Some((part, rest)) = splits.get(&set).map(|part| (*part, set - part)) else {
            return datafusion::common::internal_err!("the keys of a run of joins do not connect its inputs");
        };
        let on: Vec<_> = self.keys_between(part, rest).map(|(a, b)| (a.clone(), b.clone())).collect();
        // A filter goes with the first join that has all its inputs.
        let is_below = |needs: Set| [part, rest].iter().any(|side| is_within(needs, *side) && !side.is_power_of_two());
        let filters = self.filters.iter().filter(|(needs, _)| is_within(*needs, set) && !is_below(*needs));
        let filter = conjunction(filters.map(|(_, filter)| filter.clone()));
        let used = on.iter().flat_map(|(a, b)| [a, b]).chain(&filter).flat_map(Expr::column_refs);
        let needed: Vec<_> = wanted.iter().chain(used).cloned().collect();
        let mut side = |side| stack::with(256 << 10, || self.build(arranger, inputs, splits, side, &needed));
        let (left, right) = (side(part)?, side(rest)?);
        let (kind, nulls) = (JoinType::Inner, NullEquality::NullEqualsNothing);
        let join = Join::try_new(shared(&left), shared(&right), on, filter, kind, JoinConstraint::On, nulls, false)?;
        let joined = arranger.join(join, &left, &right)?;
        let columns = joined.plan.schema().columns().into_iter().filter(|column| wanted.contains(column)).collect();
        joined.select(columns)
    }
}

/// How many rows the join of any set has.
struct Sizes {
    /// What each input, each pair's keys and each filter multiply the rows by.
    factors: Vec<(Set, f64)>,
    /// The pairs of inputs that have keys.
    links: Vec<Set>,
}

impl Sizes {
    fn rows(&self, set: Set) -> f64 {
        self.factors.iter().filter(|(needs, _)| is_within(*needs, set)).map(|(_, factor)| factor).product()
    }

    fn are_linked(&self, a: Set, b: Set) -> bool {
        self.links.iter().any(|pair| pair & a != 0 && pair & b != 0)
    }

    fn smallest_join(&self, parts: &[Set]) -> Option<(Set, Set)> {
        let pairs = parts.iter().enumerate().flat_map(|(index, a)| parts[..index].iter().map(move |b| (*a, *b)));
        let joins = pairs.filter(|(a, b)| self.are_linked(*a, *b)).map(|(a, b)| (self.rows(a | b), (a, b)));
        joins.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, pair)| pair)
    }

    /// How each choice of the parts that keys connect is best joined. A choice has a bit for each part.
    fn cheapest_splits(&self, parts: &[Set]) -> Splits {
        let mut sets: Vec<Set> = vec![0];
        for part in parts {
            sets.extend(Vec::from_iter(sets.iter().map(|set| set | part)));
        }
        let rows = Vec::from_iter(sets.iter().map(|set| self.rows(*set)));
        let (mut costs, mut splits) = (Vec::<Option<f64>>::new(), Splits::new());
        for choice in 0..sets.len() {
            let sides = std::iter::successors(Some(choice), |side: &usize| Some(side.checked_sub(1)? & choice)).skip(1);
            let cost = |held: usize| {
                let rest = choice - held;
                let below = costs[held]? + costs[rest].filter(|_| self.are_linked(sets[held], sets[rest]))?;
                Some((below + HOLDING * rows[held] + rows[rest] + rows[choice], held))
            };
            let cheapest = sides.filter_map(cost).min_by(|a, b| a.0.total_cmp(&b.0));
            splits.extend(cheapest.map(|(_, held)| (sets[choice], sets[held])));
            costs.push(if choice.is_power_of_two() { Some(0.0) } else { cheapest.map(|(cost, _)| cost) });
        }
        splits
    }
}

fn semi_join(arranger: &mut Arranger, join: Join, tested: &Node, others: &Node) -> Result<Node> {
    let join = Join { left: shared(tested), right: shared(others), schema: tested.plan.schema().clone(), ..join };
    arranger.join(join, tested, others)
}
