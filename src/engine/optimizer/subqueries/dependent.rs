//! Making a subquery independent of the rows that it is asked of, after Neumann and Kemper, "Unnesting Arbitrary
//! Queries" (BTW 2015).
//!
//! The outer columns that a subquery names are its *parameters*, and their distinct values its *domain*. The subquery
//! is computed for all of the domain at once: the domain is joined to its leaves, and each node above carries the
//! parameters along as columns, groups by them too, and so on. The result is joined back on equal parameters.
//!
//! Two common forms need no domain. Conditions at the top of the subquery become conditions of the join. And where a
//! filter equates each parameter with a column, that column takes its place.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::{Column, DFSchema, JoinType, Result, ScalarValue};
use datafusion::logical_expr::utils::{powerset, split_conjunction};
use datafusion::logical_expr::{
    Aggregate, BinaryExpr, Expr, FetchType, GroupingSet, Join, LogicalPlan, Operator, SkipType, SortExpr, Unnest,
    binary_expr, lit,
};
use datafusion::physical_expr::aggregate::AggregateExprBuilder;
use datafusion::physical_expr::expressions as physical;

use super::{as_union, names_outer};
use crate::common::stack;
use crate::engine::functions::{Op, Pick};
use crate::engine::optimizer::keys::numbered;
use crate::engine::optimizer::once::{Once, once};
use crate::engine::optimizer::plans::{self, NameGenerator, STEP, any_node};
use crate::engine::optimizer::typing::{self, Typer};
use crate::engine::optimizer::{constant, this_moment};
use crate::error::bail;

/// A subquery that names no outer rows any more.
pub struct Joined {
    pub plan: LogicalPlan,
    /// Its columns, from the plan's and the outer ones.
    pub columns: Vec<Expr>,
    /// Which of its rows are an outer row's.
    pub tests: Vec<Expr>,
}

/// A part of the subquery, for all values of the parameters. All its columns have made-up names.
#[derive(Clone)]
struct Widened {
    plan: LogicalPlan,
    columns: Vec<Expr>,
    parameters: Vec<Expr>,
    /// The order of the rows of each value.
    order: Vec<SortExpr>,
    /// Whether it has no rows for a parameter that is NULL.
    is_strict: bool,
}

pub struct Dependent<'a> {
    outer: LogicalPlan,
    /// Each is an outer column, or a cast of one.
    parameters: Vec<Expr>,
    names: &'a NameGenerator,
    /// The parts that are to run once.
    shared: HashMap<u64, Widened>,
}

fn equal(ours: &[Expr], theirs: &[Expr], is_strict: bool) -> Vec<Expr> {
    let op = if is_strict { Operator::Eq } else { Operator::IsNotDistinctFrom };
    ours.iter().zip(theirs).map(|(ours, theirs)| binary_expr(ours.clone(), op, theirs.clone())).collect()
}

/// A joined aggregate's column, with the value for no rows where the join has found none.
pub fn when_empty(column: Expr, call: &Expr, input: &DFSchema) -> Result<Expr> {
    let Expr::AggregateFunction(call) = call.clone().unalias() else { bail!(Internal, "{call} is no aggregate") };
    let (mut fields, mut arguments) = (Vec::new(), Vec::new());
    for (index, argument) in call.params.args.into_iter().enumerate() {
        fields.push(Typer(input).field(&argument)?);
        arguments.push(
            constant(argument, &this_moment())?
                .map_or_else(|| Arc::new(physical::Column::new("", index)) as _, physical::lit),
        );
    }
    let built = AggregateExprBuilder::new(call.func, arguments)
        .schema(arrow::datatypes::Schema::new(fields).into())
        .alias("empty")
        .build()?;
    let value = built.create_accumulator()?.evaluate()?;
    Ok(if value.is_null() { column } else { Op::Pick(Pick::Coalesce).call(vec![column, lit(value)]) })
}

impl<'a> Dependent<'a> {
    pub fn new(outer: &LogicalPlan, query: &LogicalPlan, names: &'a NameGenerator) -> Result<Self> {
        let is_ours =
            |part: &Expr| matches!(part, Expr::OuterReferenceColumn(_, column) if outer.schema().has_column(column));
        let mut parameters = Vec::new();
        let mut note = |part: &Expr| {
            let is_parameter = is_ours(part) || matches!(part, Expr::Cast(cast) if is_ours(&cast.expr));
            if is_parameter && !parameters.contains(part) {
                parameters.push(part.clone());
            }
            is_parameter.then(|| part.clone())
        };
        any_node(query, &mut |node| {
            node.expressions().into_iter().any(|expr| plans::replaced(expr, &mut note).is_err())
        });
        Ok(Self { outer: outer.clone(), parameters, names, shared: HashMap::new() })
    }

    fn depends(&self, plan: &LogicalPlan) -> bool {
        names_outer(plan, |column| self.outer.schema().has_column(column))
    }

    /// An expression of the subquery's, for use among the outer rows.
    pub fn outside(&self, expr: Expr) -> Result<Expr> {
        plans::replaced(expr, |part| match part {
            Expr::OuterReferenceColumn(_, column) if self.outer.schema().has_column(column) => {
                Some(Expr::Column(column.clone()))
            }
            _ => None,
        })
    }

    fn outer_values(&self) -> Result<Vec<Expr>> {
        self.parameters.iter().map(|parameter| self.outside(parameter.clone())).collect()
    }

    pub fn joined(&mut self, query: &LogicalPlan) -> Result<Joined> {
        self.pulled_up(query)?.map_or_else(|| self.by_domain(query), Ok)
    }

    pub fn by_domain(&mut self, query: &LogicalPlan) -> Result<Joined> {
        let Widened { plan, columns, parameters, is_strict, .. } =
            if self.depends(query) { self.widened(query)? } else { self.renamed(query)? };
        Ok(Joined { plan, columns, tests: equal(&self.outer_values()?, &parameters, is_strict) })
    }

    /// An aggregate of all rows, with no row for the values that have none.
    pub fn groups(&mut self, node: &Aggregate) -> Result<Joined> {
        let input = if self.parameters.is_empty() { self.renamed(&node.input)? } else { self.widened(&node.input)? };
        let Widened { plan, columns, parameters, is_strict, .. } = self.grouped(node, input)?;
        Ok(Joined { plan, columns, tests: equal(&self.outer_values()?, &parameters, is_strict) })
    }

    /// `None` unless only the filters and projections at the top name a parameter.
    fn pulled_up(&mut self, query: &LogicalPlan) -> Result<Option<Joined>> {
        let input = match query {
            _ if !self.depends(query) => return self.by_domain(query).map(Some),
            _ if plans::any_part(query, Expr::is_volatile_node) => return Ok(None),
            LogicalPlan::Filter(_) | LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) => query.inputs()[0],
            _ => return Ok(None),
        };
        let Some(mut joined) = stack::with(STEP, || self.pulled_up(input))? else { return Ok(None) };
        // An expression that is copied into several others would grow with each level.
        if !joined.columns.iter().all(|column| column.try_as_col().is_some())
            && plans::any_part(query, |part| !matches!(part, Expr::Column(_) | Expr::Alias(_)))
        {
            return Ok(None);
        }
        let outside = |expr: &Expr| self.outside(plans::over(expr.clone().unalias(), input.schema(), &joined.columns)?);
        match query {
            LogicalPlan::Filter(filter) => joined
                .tests
                .extend(split_conjunction(&filter.predicate).into_iter().map(outside).collect::<Result<Vec<_>>>()?),
            LogicalPlan::Projection(node) => joined.columns = node.expr.iter().map(outside).collect::<Result<_>>()?,
            _ => {}
        }
        Ok(Some(joined))
    }

    /// A plan that names no parameter, without them.
    fn renamed(&self, plan: &LogicalPlan) -> Result<Widened> {
        let (exprs, columns) = self.names.all_named(plans::columns(plan.schema()));
        Ok(Widened {
            plan: plans::project(plan.clone(), exprs)?,
            columns,
            parameters: Vec::new(),
            order: Vec::new(),
            is_strict: false,
        })
    }

    fn domain(&self) -> Result<(LogicalPlan, Vec<Expr>)> {
        let (keys, parameters) = self.names.all_named(self.outer_values()?);
        Ok((plans::aggregate(plans::project(self.outer.clone(), keys)?, parameters.clone(), Vec::new())?, parameters))
    }

    /// An expression over a node's input, as one over that input widened.
    fn inside(&self, expr: &Expr, schema: &DFSchema, input: &Widened) -> Result<Expr> {
        let expr = plans::over(expr.clone().unalias(), schema, &input.columns)?;
        plans::replaced(expr, |part| {
            input.parameters.get(self.parameters.iter().position(|parameter| parameter == part)?).cloned()
        })
    }

    /// Other columns, and no more, under new names.
    fn projected(&self, input: Widened, columns: Vec<Expr>) -> Result<Widened> {
        let (mut exprs, columns) = self.names.all_named(columns);
        let (more, parameters) = self.names.all_named(input.parameters);
        let (keys, sorted) = self.names.all_named(input.order.iter().map(|key| key.expr.clone()));
        exprs.extend(more.into_iter().chain(keys));
        let order = input.order.iter().zip(sorted).map(|(key, column)| key.with_expr(column)).collect();
        Ok(Widened { plan: plans::project(input.plan, exprs)?, columns, parameters, order, is_strict: input.is_strict })
    }

    fn widened(&mut self, plan: &LogicalPlan) -> Result<Widened> {
        stack::with(STEP, || match plan {
            _ if !self.depends(plan) => {
                let (rows, (domain, parameters)) = (self.renamed(plan)?, self.domain()?);
                Ok(Widened { plan: plans::join(domain, JoinType::Inner, rows.plan, Vec::new())?, parameters, ..rows })
            }
            LogicalPlan::Filter(filter) if let Some(rows) = self.substituted(&filter.input, &filter.predicate)? => {
                Ok(rows)
            }
            LogicalPlan::Aggregate(node) if let [Expr::GroupingSet(sets)] = &node.group_expr[..] => {
                self.widened(&each_set(node, sets)?)
            }
            LogicalPlan::Values(values) => self.widened(&as_union(values, Ok)?),
            LogicalPlan::Join(join) => self.join(join),
            LogicalPlan::Union(union) => self.union(&union.inputs),
            _ if let Some(Once { id, input }) = Once::of(plan) => {
                if !self.shared.contains_key(id) {
                    let rows = self.widened(input)?;
                    self.shared.insert(*id, Widened { plan: once(rows.plan), ..rows });
                }
                self.projected(self.shared[id].clone(), self.shared[id].columns.clone())
            }
            _ => match plan.inputs()[..] {
                [input] => {
                    let rows = self.widened(input)?;
                    self.above(plan, input.schema(), rows)
                }
                _ => bail!(Unsupported, "a recursive query that names a column of an outer query is not supported"),
            },
        })
    }

    /// A node with one input, above that input widened.
    fn above(&self, node: &LogicalPlan, schema: &DFSchema, mut rows: Widened) -> Result<Widened> {
        let mut exprs =
            node.expressions().iter().map(|expr| self.inside(expr, schema, &rows)).collect::<Result<Vec<_>>>()?;
        match node {
            LogicalPlan::SubqueryAlias(_) => Ok(rows),
            LogicalPlan::Filter(_) => Ok(Widened { plan: plans::filter(rows.plan, exprs)?, ..rows }),
            LogicalPlan::Projection(_) => self.projected(rows, exprs),
            LogicalPlan::Sort(sort) => {
                rows.order = sort.expr.iter().zip(exprs).map(|(key, expr)| key.with_expr(expr)).collect();
                self.limited(rows, 0, sort.fetch)
            }
            LogicalPlan::Limit(limit) => match (limit.get_skip_type()?, limit.get_fetch_type()?) {
                (SkipType::Literal(skip), FetchType::Literal(fetch)) => self.limited(rows, skip, fetch),
                _ => bail!(Unsupported, "in a subquery that names an outer column, LIMIT and OFFSET must be literals"),
            },
            LogicalPlan::Window(_) => {
                for call in &mut exprs {
                    if let Expr::WindowFunction(call) = call {
                        call.params.partition_by.extend(rows.parameters.iter().cloned());
                    }
                }
                let (calls, columns) = self.names.all_named(exprs);
                Ok(Widened {
                    plan: plans::window(rows.plan, calls)?,
                    columns: [rows.columns, columns].concat(),
                    ..rows
                })
            }
            LogicalPlan::Aggregate(node) if node.group_expr.is_empty() => {
                let (groups, (domain, parameters)) = (self.grouped(node, rows)?, self.domain()?);
                let plan = plans::join(
                    domain,
                    JoinType::Left,
                    groups.plan,
                    equal(&parameters, &groups.parameters, groups.is_strict),
                )?;
                let columns = groups
                    .columns
                    .into_iter()
                    .zip(&node.aggr_expr)
                    .map(|(column, call)| when_empty(column, call, schema));
                self.projected(
                    Widened { plan, columns: Vec::new(), parameters, order: Vec::new(), is_strict: false },
                    columns.collect::<Result<_>>()?,
                )
            }
            LogicalPlan::Aggregate(node) => self.grouped(node, rows),
            // It finds its columns by name, and leaves the others where they are.
            LogicalPlan::Unnest(Unnest { exec_columns, options, schema: output, .. }) => {
                let own =
                    rows.columns.into_iter().zip(schema.columns()).map(|(column, name)| plans::with_name(column, name));
                let input = plans::project(rows.plan, own.chain(rows.parameters.iter().cloned()).collect())?;
                let plan = LogicalPlan::Unnest(Unnest::try_new(input.into(), exec_columns.clone(), options.clone())?);
                self.projected(
                    Widened { plan, columns: Vec::new(), order: Vec::new(), ..rows },
                    plans::columns(output).collect(),
                )
            }
            other => {
                bail!(Unsupported, "{} is not supported in a subquery that names an outer column", other.display())
            }
        }
    }

    fn grouped(&self, node: &Aggregate, rows: Widened) -> Result<Widened> {
        let inside = |exprs: &[Expr]| {
            exprs.iter().map(|expr| self.inside(expr, node.input.schema(), &rows)).collect::<Result<Vec<_>>>()
        };
        let ((keys, grouped), (calls, folded)) =
            (self.names.all_named(inside(&node.group_expr)?), self.names.all_named(inside(&node.aggr_expr)?));
        let plan = plans::aggregate(rows.plan, [keys, rows.parameters.clone()].concat(), calls)?;
        Ok(Widened { plan, columns: [grouped, folded].concat(), order: Vec::new(), ..rows })
    }

    fn limited(&self, rows: Widened, skip: usize, fetch: Option<usize>) -> Result<Widened> {
        if skip == 0 && fetch.is_none() {
            return Ok(rows);
        }
        let (plan, number) = numbered(rows.plan, rows.parameters.clone(), rows.order.clone(), self.names)?;
        let last = fetch.map(|fetch| number.clone().lt_eq(lit(skip.saturating_add(fetch) as u64)));
        Ok(Widened { plan: plans::filter(plan, last.into_iter().chain([number.gt(lit(skip as u64))]))?, ..rows })
    }

    /// A filter of rows that name no parameter. `None` unless it equates each parameter with a value of theirs.
    fn substituted(&self, input: &LogicalPlan, test: &Expr) -> Result<Option<Widened>> {
        let mut tests: Vec<Expr> = split_conjunction(test).into_iter().cloned().collect();
        let mut equated = |parameter: &Expr| {
            tests.iter_mut().find_map(|test| {
                let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = &*test else { return None };
                let value = Expr::clone(if **left == *parameter {
                    right
                } else {
                    Some(left).filter(|_| **right == *parameter)?
                });
                (!value.contains_outer() && !value.is_volatile()).then(|| {
                    *test = value.clone().is_not_null();
                    value
                })
            })
        };
        let values: Option<Vec<Expr>> = self.parameters.iter().map(&mut equated).collect();
        let Some(values) = values.filter(|_| !self.depends(input)) else { return Ok(None) };
        let mut rows = self.renamed(input)?;
        // Equal values must fall into one partition of a window.
        let parameter = |value: Expr| self.inside(&Typer(input.schema()).key(value)?, input.schema(), &rows);
        rows.parameters = values.into_iter().map(parameter).collect::<Result<_>>()?;
        let tests = tests.iter().map(|test| self.inside(test, input.schema(), &rows)).collect::<Result<Vec<_>>>()?;
        let columns = rows.columns.clone();
        self.projected(Widened { plan: plans::filter(rows.plan, tests)?, is_strict: true, ..rows }, columns).map(Some)
    }

    /// A side needs the parameters if it names one, or if its rows are kept without a match.
    fn join(&mut self, Join { left, right, filter, join_type: kind, schema, .. }: &Join) -> Result<Widened> {
        use JoinType::*;
        let keeps_right = matches!(kind, Right | Full | RightSemi | RightAnti | RightMark);
        let widens_right = keeps_right || self.depends(right);
        let widens_left = !widens_right || self.depends(left) || !(*kind == Inner || (keeps_right && *kind != Full));
        let mut side =
            |plan: &LogicalPlan, is_widened| if is_widened { self.widened(plan) } else { self.renamed(plan) };
        let (ours, mut theirs) = (side(left, widens_left)?, side(right, widens_right)?);
        if *kind == LeftMark {
            // Its column takes the name of its right side.
            let name = datafusion::common::TableReference::bare(self.names.next("subquery"));
            let qualify = |columns: Vec<Expr>| {
                Vec::from_iter(
                    columns
                        .iter()
                        .filter_map(Expr::try_as_col)
                        .map(|column| Expr::Column(column.with_relation(name.clone()))),
                )
            };
            let plan = LogicalPlan::SubqueryAlias(datafusion::logical_expr::SubqueryAlias::try_new(
                theirs.plan.into(),
                name.clone(),
            )?);
            theirs =
                Widened { plan, columns: qualify(theirs.columns), parameters: qualify(theirs.parameters), ..theirs };
        }
        let leading = if keeps_right || !widens_left { &theirs } else { &ours };
        let (mut parameters, mut is_strict) = (leading.parameters.clone(), leading.is_strict);
        let both = Widened { columns: [&ours.columns[..], &theirs.columns].concat(), ..leading.clone() };
        let mut tests = equal(&ours.parameters, &theirs.parameters, ours.is_strict || theirs.is_strict);
        if let Some(test) = filter {
            tests.push(self.inside(test, &left.schema().join(right.schema())?, &both)?);
        }
        if *kind == Full {
            let either = |(ours, theirs): (&Expr, Expr)| Op::Pick(Pick::Coalesce).call(vec![ours.clone(), theirs]);
            (parameters, is_strict) =
                (ours.parameters.iter().zip(parameters).map(either).collect(), is_strict && ours.is_strict);
        }
        let plan = plans::join(ours.plan, *kind, theirs.plan, tests)?;
        let columns = match kind {
            LeftMark => ours.columns.into_iter().chain(plans::columns(plan.schema()).last()).collect(),
            RightSemi | RightAnti => theirs.columns,
            RightMark => bail!(Unsupported, "a {kind} join is not supported in a subquery that names an outer column"),
            _ => both.columns.into_iter().take(schema.fields().len()).collect(),
        };
        self.projected(Widened { plan, columns: Vec::new(), parameters, order: Vec::new(), is_strict }, columns)
    }

    fn union(&mut self, inputs: &[Arc<LogicalPlan>]) -> Result<Widened> {
        let (mut sides, mut is_strict) = (Vec::new(), true);
        for input in inputs {
            let rows = self.widened(input)?;
            is_strict &= rows.is_strict;
            sides.push(plans::project(rows.plan, self.names.all_named([rows.parameters, rows.columns].concat()).0)?);
        }
        let plan = typing::plans::union(sides)?;
        let mut parameters: Vec<_> = plans::columns(plan.schema()).collect();
        Ok(Widened {
            columns: parameters.split_off(self.parameters.len()),
            plan,
            parameters,
            order: Vec::new(),
            is_strict,
        })
    }
}

/// Grouping sets as a union of plain aggregates.
fn each_set(node: &Aggregate, sets: &GroupingSet) -> Result<LogicalPlan> {
    let (keys, input) =
        (sets.distinct_expr(), crate::engine::optimizer::once::repeatable(LogicalPlan::clone(&node.input)));
    let sets: Vec<Vec<&Expr>> = match sets {
        GroupingSet::Rollup(keys) => (0..=keys.len()).map(|count| keys[..count].iter().collect()).collect(),
        GroupingSet::Cube(keys) => powerset(keys)?,
        GroupingSet::GroupingSets(sets) => sets.iter().map(|set| set.iter().collect()).collect(),
    };
    let one = |set: &Vec<&Expr>| {
        let own: Vec<Expr> = keys.iter().copied().filter(|key| set.contains(key)).cloned().collect();
        let groups = plans::aggregate(input.clone(), own, node.aggr_expr.clone())?;
        let mut given = groups.schema().columns().into_iter().map(Expr::Column);
        let (mut columns, mut id) = (Vec::new(), 0_u64);
        for (key, field) in keys.iter().zip(node.schema.fields()) {
            id = (id << 1) | u64::from(!set.contains(key));
            columns.push(if set.contains(key) {
                given.next().unwrap_or_default()
            } else {
                lit(ScalarValue::try_from(field.data_type())?)
            });
        }
        columns.push(lit(ScalarValue::from(id).cast_to(node.schema.field(keys.len()).data_type())?));
        let named = columns
            .into_iter()
            .chain(given)
            .enumerate()
            .map(|(index, column)| plans::with_name(column, Column::new_unqualified(index.to_string())));
        plans::project(groups, named.collect())
    };
    let all = typing::plans::union(sets.iter().map(one).collect::<Result<_>>()?)?;
    let columns: Vec<_> = plans::columns(all.schema()).collect();
    plans::project_as(all, columns, &node.schema)
}
