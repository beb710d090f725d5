//! Typing a whole plan, from its leaves up.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, DFSchemaRef, Result};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, Union, Values};

use super::{Purpose, Typer};
use crate::common::stack;
use crate::engine::optimizer::plans::{STEP, each_subquery, input_schema, is_lateral, without_keys};
use crate::error::bail;

/// Sees each node of an expression, with its operands typed, before it is typed itself.
pub type Adjust<'a> = &'a dyn Fn(Expr, Typer<'_>) -> Result<Expr>;

pub fn typed(plan: LogicalPlan, adjust: Adjust<'_>) -> Result<LogicalPlan> {
    Plans { adjust, outer: Vec::new() }.typed(plan).data()
}

struct Plans<'a> {
    adjust: Adjust<'a>,
    /// The columns of the queries around this one, the innermost last.
    outer: Vec<DFSchemaRef>,
}

impl Plans<'_> {
    fn within(&mut self, outer: DFSchemaRef, plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
        self.outer.push(outer);
        let typed = self.typed(plan);
        self.outer.pop();
        typed
    }

    fn typed(&mut self, plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
        stack::with(STEP, || {
            let mut left = None;
            let plan = plan.map_children(|input| {
                let input = match left.take().filter(|_| is_lateral(&input)) {
                    Some(left) => self.within(left, input)?,
                    None => self.typed(input)?,
                };
                left = Some(input.data.schema().clone());
                Ok(input)
            })?;
            let has_new_inputs = plan.transformed;
            let plan = self.node(plan.data)?;
            Ok(match plan.data {
                LogicalPlan::Union(Union { inputs, schema })
                    if has_new_inputs || inputs.iter().any(|input| !has_types_of(input, &schema)) =>
                {
                    Transformed::yes(union(inputs.into_iter().map(Arc::unwrap_or_clone).collect())?)
                }
                LogicalPlan::Values(Values { values, schema }) if plan.transformed => {
                    Transformed::yes(self::values(values, schema.fields().iter().map(|field| field.name().clone()))?)
                }
                LogicalPlan::RecursiveQuery(query)
                    if [&query.static_term, &query.recursive_term]
                        .iter()
                        .any(|term| !has_types_of(term, &query.schema)) =>
                {
                    bail!(
                        Unsupported,
                        "the recursive query {} is not supported unless each of its numbers has a cast",
                        query.name
                    )
                }
                node if has_new_inputs || plan.transformed => Transformed::yes(node.recompute_schema()?),
                node => Transformed::no(node),
            })
        })
    }

    fn node(&mut self, plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
        let (schema, names) = (input_schema(&plan)?, NamePreserver::new(&plan));
        let typer = Typer(&schema);
        let is_test = matches!(&plan, LogicalPlan::Filter(_) | LogicalPlan::Join(_));
        let plan = match plan {
            // Each pair of keys is typed as the comparison that it is.
            LogicalPlan::Join(join) if !join.on.is_empty() && !join.null_aware => {
                Transformed::yes(without_keys(join, |_| true))
            }
            other => Transformed::no(other),
        };
        plan.transform_data(|plan| {
            let is_count = matches!(plan, LogicalPlan::Limit(_));
            plan.map_expressions(|expr| {
                if matches!(expr, Expr::Column(_)) && !is_test {
                    return Ok(Transformed::no(expr));
                }
                let new = each_subquery(expr.clone(), |query| self.within(schema.clone(), query))?.data;
                let new = new.transform_up(|part| self.part(part, typer).map(Transformed::yes)).data()?;
                let new = match (is_test, is_count) {
                    (true, _) => typer.condition(new)?,
                    (_, true) => typer.coerce(new, &DataType::Int64)?,
                    _ => new,
                };
                Ok(match (new == expr, &expr) {
                    (true, _) => Transformed::no(expr),
                    (_, Expr::GroupingSet(_)) => Transformed::yes(with_names(new, &expr, &names)?),
                    _ => Transformed::yes(names.save(&expr).restore(new)),
                })
            })
        })
    }

    fn part(&self, part: Expr, typer: Typer<'_>) -> Result<Expr> {
        match part {
            // It may have another type by now.
            Expr::OuterReferenceColumn(field, column) => {
                let found = self.outer.iter().rev().find_map(|schema| schema.qualified_field_from_column(&column).ok());
                let field = found.map_or(field, |(_, field)| Field::clone(field).with_nullable(true).into());
                Ok(Expr::OuterReferenceColumn(field, column))
            }
            other => typer.typed((self.adjust)(other, typer)?),
        }
    }
}

/// Gives the keys of grouping sets the names that they had.
fn with_names(new: Expr, old: &Expr, names: &NamePreserver) -> Result<Expr> {
    let mut saved = Vec::new();
    old.apply_children(|key| {
        saved.push(names.save(key));
        Ok(datafusion::common::tree_node::TreeNodeRecursion::Continue)
    })?;
    let mut saved = saved.into_iter();
    new.map_children(|key| Ok(Transformed::yes(saved.next().into_iter().fold(key, |key, name| name.restore(key)))))
        .data()
}

fn has_types_of(plan: &LogicalPlan, schema: &DFSchema) -> bool {
    plan.schema()
        .fields()
        .iter()
        .map(|field| field.data_type())
        .eq(schema.fields().iter().map(|field| field.data_type()))
}

/// All the rows of some plans, whose columns go by position and are named as the first's are.
pub fn union(inputs: Vec<LogicalPlan>) -> Result<LogicalPlan> {
    let (none, Some(first)) = (DFSchema::empty(), inputs.first().map(|first| first.schema().clone())) else {
        bail!(Internal, "a union has no inputs")
    };
    let mut types = Vec::new();
    for index in 0..first.fields().len() {
        let stand_ins = inputs
            .iter()
            .map(|input| Expr::OuterReferenceColumn(input.schema().fields()[index].clone(), "column".into()));
        let common = Typer(&none).unify(stand_ins.collect(), Purpose::Value)?;
        types.push(common.first().map_or(Ok(DataType::Null), |common| Typer(&none).ty(common))?);
    }
    let convert = |input: LogicalPlan| {
        let schema = input.schema().clone();
        let has_names = schema
            .iter()
            .zip(first.fields())
            .all(|((qualifier, own), wanted)| qualifier.is_none() && own.name() == wanted.name());
        if has_names && schema.fields().iter().map(|field| field.data_type()).eq(&types) {
            return Ok(Arc::new(input));
        }
        let each = schema.columns().into_iter().zip(&types).zip(first.fields());
        let exprs =
            each.map(|((column, ty), name)| Ok(Typer(&schema).coerce(Expr::Column(column), ty)?.alias(name.name())));
        Ok(Arc::new(LogicalPlan::Projection(Projection::try_new(exprs.collect::<Result<_>>()?, input.into())?)))
    };
    let inputs = inputs.into_iter().map(convert).collect::<Result<Vec<_>>>()?;
    match &inputs[..] {
        [only] => Ok(LogicalPlan::clone(only)),
        _ => Ok(LogicalPlan::Union(Union::try_new_with_loose_types(inputs)?)),
    }
}

/// VALUES of typed expressions, with one type for each column.
pub fn values(mut rows: Vec<Vec<Expr>>, names: impl Iterator<Item = String>) -> Result<LogicalPlan> {
    let (none, mut fields) = (DFSchema::empty(), Vec::new());
    let typer = Typer(&none);
    for (index, name) in names.enumerate() {
        let column =
            typer.unify(rows.iter_mut().map(|row| std::mem::take(&mut row[index])).collect(), Purpose::Value)?;
        let mut own = column
            .iter()
            .filter(|value| !value.as_literal().is_some_and(|value| value.is_null()))
            .map(|value| typer.field(value));
        let field = match (own.next().transpose()?, column.first()) {
            (Some(first), _) if own.all(|other| other.is_ok_and(|other| other.metadata() == first.metadata())) => {
                Field::clone(&first)
            }
            (_, first) => Field::new("", first.map_or(Ok(DataType::Null), |first| typer.ty(first))?, true),
        };
        fields.push(field.with_name(name).with_nullable(true));
        rows.iter_mut().zip(column).for_each(|(row, value)| row[index] = value);
    }
    Ok(LogicalPlan::Values(Values {
        schema: DFSchema::from_unqualified_fields(fields.into(), Default::default())?.into(),
        values: rows,
    }))
}
