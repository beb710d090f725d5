//! GROUP BY, and the aggregates of a query.

use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::utils::powerset;
use datafusion::logical_expr::{Aggregate, Expr, GroupingSet, SortExpr};
use datafusion::sql::sqlparser::ast::{self, FunctionArg, FunctionArgExpr, FunctionArguments, GroupByExpr};

use super::Scope;
use super::expr::{bare, check_in_row};
use super::query::at_position;
use super::relation::{Named, Relation, all_local, bound, extended};
use super::scope::typer;
use super::select::Outputs;
use crate::engine::functions::builtin::IN_ORDER;
use crate::engine::optimizer::plans::{self, NameGenerator};
use crate::error::{Result, bail, error, sqlstate};
use crate::format::limits::CUBE_KEYS;

#[derive(Default)]
pub struct Grouping {
    pub keys: Vec<Expr>,
    /// The positions of each set's keys, if there are several sets.
    sets: Option<Vec<Vec<usize>>>,
    /// Each key that is given by an item's name or number, with that item.
    items: Vec<(usize, usize)>,
}

impl Grouping {
    pub fn by(keys: Vec<Expr>) -> Self {
        let mut grouping = Self::default();
        for key in keys {
            grouping.position(key);
        }
        grouping
    }

    fn position(&mut self, key: Expr) -> usize {
        self.keys.iter().position(|known| *known == key).unwrap_or_else(|| {
            self.keys.push(key);
            self.keys.len() - 1
        })
    }
}

impl Scope<'_> {
    pub(super) async fn grouping(
        &self,
        clause: &GroupByExpr,
        items: &[Named],
        rows: &Relation,
    ) -> Result<Option<Grouping>> {
        let elements = match clause {
            GroupByExpr::All(modifiers) if modifiers.is_empty() => {
                let is_key = |value: &&Expr| {
                    !aggregates_in(value, rows)
                        && check_in_row(value, "").is_ok()
                        && (first_column(value, rows.plan.schema()).is_some() || value.is_volatile())
                };
                return Ok(Some(Grouping::by(items.iter().map(|item| &item.value).filter(is_key).cloned().collect())));
            }
            GroupByExpr::Expressions(elements, modifiers) if modifiers.is_empty() => elements,
            _ => bail!(Unsupported, "{clause} is not supported; write ROLLUP (..) or CUBE (..)"),
        };
        let (mut grouping, mut sets) = (Grouping::default(), vec![Vec::new()]);
        for element in elements {
            let own = self.sets_of(element, items, rows, &mut grouping).await?;
            if sets.len() * own.len() > 1 << CUBE_KEYS {
                bail!(Invalid, "GROUP BY has more than {} grouping sets", 1 << CUBE_KEYS);
            }
            sets = sets.iter().flat_map(|earlier| own.iter().map(move |set| [&earlier[..], set].concat())).collect();
        }
        let is_doubled =
            |(key, item): &&(usize, usize)| grouping.items.iter().any(|other| other.0 == *key && other.1 != *item);
        if let Some((_, item)) = grouping.items.iter().find(is_doubled).filter(|_| sets.len() > 1) {
            let name = &items[*item].name;
            bail!(
                Unsupported,
                "grouping sets by {name} and by an equal item are not supported; compute the two in a subquery"
            );
        }
        Ok((!elements.is_empty()).then(|| Grouping { sets: (sets.len() > 1).then_some(sets), ..grouping }))
    }

    /// The sets for which one element of GROUP BY stands, as positions of keys.
    async fn sets_of(
        &self,
        element: &ast::Expr,
        items: &[Named],
        rows: &Relation,
        grouping: &mut Grouping,
    ) -> Result<Vec<Vec<usize>>> {
        let lists = match element {
            ast::Expr::Rollup(lists) | ast::Expr::Cube(lists) | ast::Expr::GroupingSets(lists) => {
                lists.iter().map(Vec::as_slice).collect()
            }
            ast::Expr::Tuple(keys) => vec![&keys[..]],
            key => vec![std::slice::from_ref(key)],
        };
        let mut units = Vec::new();
        for list in lists {
            if let (ast::Expr::GroupingSets(_), Some(inner)) = (element, nested_sets(list)) {
                units.extend(Box::pin(self.sets_of(&inner, items, rows, grouping)).await?);
                continue;
            }
            let mut unit = Vec::new();
            for given in list {
                let numbered = at_position(bare(given), items)?;
                let key = match numbered {
                    Some(item) => item.value.clone(),
                    None => self.expr(given).await?,
                };
                let item = items.iter().position(|item| match bare(given) {
                    ast::Expr::Identifier(name) => item.is_named(&name.value) && item.value == key,
                    _ => numbered.is_some_and(|numbered| std::ptr::eq(item, numbered)),
                });
                let list = if let Expr::Unnest(call) = &key { &call.expr } else { &key };
                check_ungrouped(list, rows, "GROUP BY")?;
                let position = grouping.position(key);
                grouping.items.extend(item.map(|item| (position, item)));
                unit.push(position);
            }
            units.push(unit);
        }
        Ok(match element {
            ast::Expr::Cube(_) if units.len() > CUBE_KEYS => bail!(Invalid, "a CUBE has more than {CUBE_KEYS} keys"),
            ast::Expr::Cube(_) => {
                powerset(&units)?.into_iter().map(|units| units.into_iter().flatten().copied().collect()).collect()
            }
            ast::Expr::Rollup(_) => (0..=units.len()).rev().map(|count| units[..count].concat()).collect(),
            _ => units,
        })
    }
}

/// Within `GROUPING SETS` the parser takes `ROLLUP` and `CUBE` for functions.
fn nested_sets(list: &[ast::Expr]) -> Option<ast::Expr> {
    let [ast::Expr::Function(ast::Function { name, args: FunctionArguments::List(given), .. })] = list else {
        return None;
    };
    let unit = |argument: &FunctionArg| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(ast::Expr::Tuple(keys))) => Some(keys.clone()),
        FunctionArg::Unnamed(FunctionArgExpr::Expr(key)) => Some(vec![key.clone()]),
        _ => None,
    };
    let units = given.args.iter().map(unit).collect::<Option<_>>()?;
    match name.to_string().to_ascii_lowercase().as_str() {
        "rollup" => Some(ast::Expr::Rollup(units)),
        "cube" => Some(ast::Expr::Cube(units)),
        _ => None,
    }
}

/// The first column of a schema that an expression names, in its subqueries too.
pub(super) fn first_column(expr: &Expr, schema: &DFSchema) -> Option<Column> {
    let mut found = None;
    plans::each_deep_part(expr, &mut |part, _| {
        if let Expr::OuterReferenceColumn(_, column) = part
            && found.is_none()
            && schema.has_column(column)
        {
            found = Some(column.clone());
        }
        false
    });
    found
}

/// An aggregate belongs to the innermost query whose columns it names, or else to the one where it stands.
fn is_aggregate_of(part: &Expr, input: &DFSchema, in_subquery: bool) -> bool {
    let is_taken = || part.exists(|part| Ok(matches!(part, Expr::Column(_)))).unwrap_or(true);
    matches!(part, Expr::AggregateFunction(_))
        && if first_column(part, input).is_some() { !is_taken() } else { !in_subquery && !part.contains_outer() }
}

fn aggregates_of(expr: &Expr, input: &DFSchema, found: &mut Vec<Expr>) {
    plans::each_deep_part(expr, &mut |part, in_subquery| {
        let is_ours = is_aggregate_of(part, input, in_subquery);
        found.extend((is_ours && !found.contains(part)).then(|| part.clone()));
        is_ours
    });
}

pub(super) fn aggregates_in(expr: &Expr, rows: &Relation) -> bool {
    let mut found = Vec::new();
    aggregates_of(expr, rows.plan.schema(), &mut found);
    !found.is_empty()
}

/// For an expression that is computed before the rows are grouped.
pub(super) fn check_ungrouped(expr: &Expr, rows: &Relation, clause: &str) -> Result<()> {
    if aggregates_in(expr, rows) {
        return Err(error!(Invalid, "an aggregate cannot be used in {clause}").coded(sqlstate::CANNOT_PLAN));
    }
    check_in_row(expr, clause)
}

/// Groups the rows if the query does, and puts the groups' columns in the outputs.
pub(super) fn aggregate(
    mut rows: Relation,
    mut grouping: Option<Grouping>,
    outputs: &mut Outputs,
    names: &NameGenerator,
) -> Result<Relation> {
    // A list that is unnested as a key gives its elements first.
    if let Some(Grouping { keys, .. }) =
        grouping.as_mut().filter(|by| by.keys.iter().any(|key| matches!(key, Expr::Unnest(_))))
    {
        let mut elements = Outputs { distinct: keys.clone(), ..Outputs::default() };
        rows = super::unnest::compute(rows, &mut elements, names)?;
        outputs.replace(keys, &elements.distinct)?;
        *keys = elements.distinct;
    }
    let (input, mut given) = (rows.plan.schema().clone(), Vec::new());
    outputs.all().for_each(|expr| aggregates_of(expr, &input, &mut given));
    let Some(Grouping { keys, sets, .. }) = grouping.or((!given.is_empty()).then(Grouping::default)) else {
        return Ok(rows);
    };
    for call in &given {
        let mut operands = Vec::new();
        call.apply_children(|operand| {
            operands.push(operand);
            Ok(datafusion::common::tree_node::TreeNodeRecursion::Continue)
        })?;
        operands.into_iter().try_for_each(|operand| check_ungrouped(operand, &rows, "another aggregate"))?;
    }

    let is_column = |key: &Expr| matches!(key, Expr::OuterReferenceColumn(_, column) if input.has_column(column));
    let (plan, mut computed) =
        extended(rows.plan, keys.iter().filter(|key| !is_column(key)).cloned().collect(), names)?;
    let columns = Vec::from_iter(keys.iter().map(|key| if is_column(key) { key.clone() } else { computed.remove(0) }));
    let calls =
        given.iter().map(|call| completed(call.clone(), (&keys, &columns), &rows.order)).collect::<Result<Vec<_>>>()?;
    let (own, calls) =
        (all_local(columns.clone(), plan.schema())?, names.all_named(all_local(calls, plan.schema())?).0);
    let groups = match sets {
        Some(_) if keys.is_empty() => bail!(Unsupported, "several grouping sets without any key are not supported"),
        Some(sets) => {
            let set = |set: Vec<usize>| {
                own.iter().enumerate().filter(|(index, _)| set.contains(index)).map(|(_, key)| key.clone()).collect()
            };
            vec![Expr::GroupingSet(GroupingSet::GroupingSets(sets.into_iter().map(set).collect()))]
        }
        None => own,
    };
    let mut plan = plans::aggregate(plan, groups, calls)?;
    // The column that tells the sets apart is DataFusion's own, and may be gone after the analysis.
    let id = Expr::Column(Column::new_unqualified(Aggregate::INTERNAL_GROUPING_ID));
    if plans::columns(plan.schema()).any(|column| column == id) {
        let others = plans::columns(plan.schema()).filter(|column| *column != id).collect();
        plan = plans::project(plan, others)?;
    }
    let results = Vec::from_iter(bound(plan.schema()).skip(plan.schema().fields().len() - given.len()));

    // A constant is a key only where it is a whole item: the `1` of `count(*) + 1` is none.
    let key = |part: &Expr| keys.iter().position(|key| key == part).map(|index| columns[index].clone());
    let by = |part: &Expr| {
        given
            .iter()
            .position(|call| call == part)
            .map(|index| results[index].clone())
            .or_else(|| key(part).filter(|_| part.as_literal().is_none()))
    };
    for expr in outputs.all() {
        *expr = key(expr).map_or_else(|| plans::deeply_replaced(std::mem::take(expr), &by), Ok)?;
    }
    finish(Relation::new(plan, Vec::new()), outputs, &input)
}

fn finish(groups: Relation, outputs: &mut Outputs, input: &DFSchema) -> Result<Relation> {
    let lost =
        input.iter().filter(|(qualifier, field)| !groups.plan.schema().has_column(&Column::from((*qualifier, *field))));
    let lost = DFSchema::new_with_metadata(
        lost.map(|(qualifier, field)| (qualifier.cloned(), field.clone())).collect(),
        Default::default(),
    )?;
    match outputs.all().find_map(|expr| first_column(expr, &lost)) {
        Some(column) => {
            let name = NameGenerator::hint_of(&column.name);
            Err(error!(Invalid, "column {name} must be in GROUP BY, or within an aggregate")
                .coded(sqlstate::CANNOT_PLAN))
        }
        None => Ok(groups),
    }
}

/// `GROUPING` is given the keys' columns, and an aggregate without an order of its own that of its rows.
fn completed(mut call: Expr, (keys, columns): (&[Expr], &[Expr]), order: &[SortExpr]) -> Result<Expr> {
    let Expr::AggregateFunction(function) = &mut call else { return Ok(call) };
    if function.func.name() == "grouping" {
        for argument in &mut function.params.args {
            let position = keys
                .iter()
                .position(|key| key == argument)
                .ok_or_else(|| error!(Invalid, "the arguments of GROUPING must be keys of GROUP BY"))?;
            *argument = columns[position].clone();
        }
    } else if IN_ORDER.contains(&function.func.name())
        && function.params.order_by.is_empty()
        && !function.params.distinct
    {
        function.params.order_by = typer().sort_keys(order.to_vec())?;
    }
    Ok(call)
}
