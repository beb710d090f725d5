//! Letting a scan read one field of a struct, or one path of a variant, as a column of its own.
//!
//! In `SELECT v.page::VARCHAR FROM t`, the scan of `t` gets a column for `v.page` as text, and the expression becomes that
//! column. The usual rules then push filters on it down, and drop `v` if nothing else needs it.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{Column, JoinType, Result};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, TableScan};
use datafusion::optimizer::OptimizerConfig;

use super::plans::{self, STEP};
use crate::common::stack;
use crate::engine::LakeTable;
use crate::engine::functions::{Function, Op, Reading};
use crate::engine::read::scan::paths::Part;
use crate::format::document::Strictness;
use crate::format::types::LeafType;

/// What an expression takes a part of, and that part.
fn step_of(expr: &Expr) -> Option<(&Expr, Part)> {
    let (Function { op, ty }, [whole, zone @ ..]) = Function::called_by(expr)? else { return None };
    let all = Reading { steps: Vec::new(), ty: LeafType::Variant, gives_errors: false, gives_keys: false, zone: None };
    let reading = match op {
        Op::Field(index) => return Some((whole, Part { fields: vec![*index], reading: None })),
        Op::Path(steps) => Reading { steps: steps.clone(), ..all },
        Op::VariantKey => Reading { gives_keys: true, ..all },
        Op::Convert(from, _) if from.leaf() == Some(LeafType::Variant) => Reading {
            ty: ty.as_ref()?.leaf().filter(|ty| *ty != LeafType::Variant)?,
            zone: zone.first().and_then(|zone| Some(zone.as_literal()?.try_as_str()??.to_owned())),
            ..all
        },
        _ => return None,
    };
    Some((whole, Part { fields: Vec::new(), reading: Some(reading) }))
}

/// The same, through all such steps down to a column.
fn part_of(expr: &Expr) -> Option<(&Column, Part)> {
    match step_of(expr)? {
        (Expr::Column(column), part) => Some((column, part)),
        (whole, part) => part_of(whole).and_then(|(column, outer)| Some((column, outer.then(&part)?))),
    }
}

/// What else is read for a cast that can fail. The error is raised where the cast stood, for the rows that get there.
fn errors_of(expr: &Expr, part: &Part) -> Option<Part> {
    let is_strict = matches!(Function::called_by(expr)?.0.op, Op::Convert(_, Strictness::Strict | Strictness::Exact));
    let reading = part
        .reading
        .clone()
        .filter(|reading| is_strict && ![LeafType::Varchar, LeafType::Json].contains(&reading.ty))?;
    Some(Part { reading: Some(Reading { gives_errors: true, ..reading }), fields: part.fields.clone() })
}

pub fn into_scans(node: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
    let computes = match &node {
        // The keys of grouping sets take no aliases.
        LogicalPlan::Aggregate(groups) => !groups.group_expr.iter().any(|key| matches!(key, Expr::GroupingSet(_))),
        LogicalPlan::Projection(_) => true,
        other => passes_columns(other),
    };
    if !(computes && plans::any_part(&node, |expr| step_of(expr).is_some())) {
        return Ok(Transformed::no(node));
    }
    let (mut inputs, names, mut failure, mut is_changed) = (inputs_of(&node), NamePreserver::new(&node), None, false);
    let mut column_for = |expr: &Expr| {
        let (column, part) = part_of(expr)?;
        let mut columns = Vec::new();
        for part in [errors_of(expr, &part), Some(part)].into_iter().flatten() {
            let added = supply_among(&mut inputs, column, &part).map_err(|error| failure = Some(error)).ok()??;
            columns.insert(0, Expr::Column(added));
            is_changed = true;
        }
        if columns.len() > 1 { Some(Op::Checked.call(columns)) } else { columns.pop() }
    };
    let rewritten = |expr: Expr| Ok(names.save(&expr).restore(plans::replaced(expr, &mut column_for)?));
    let exprs = node.expressions().into_iter().map(rewritten).collect::<Result<Vec<_>>>()?;
    match failure {
        Some(error) => Err(error),
        None if !is_changed => Ok(Transformed::no(node)),
        None => {
            let wider = node.with_new_exprs(exprs, inputs)?;
            plans::project_as(wider, plans::columns(node.schema()), node.schema()).map(Transformed::yes)
        }
    }
}

/// The plan with a column for a part of one that it has, if that comes straight from a table of the lake.
fn supply(plan: &LogicalPlan, whole: &Column, part: &Part) -> Result<Option<(LogicalPlan, Column)>> {
    let Some(index) = plan.schema().maybe_index_of_column(whole) else { return Ok(None) };
    let below = |input: &LogicalPlan, whole: &Column, part: &Part| stack::with(STEP, || supply(input, whole, part));
    let rebuilt = |inputs| plan.with_new_exprs(plan.expressions(), inputs);
    Ok(match plan {
        LogicalPlan::TableScan(scan) => {
            let table = source_as_provider(&scan.source).ok();
            let Some((table, added)) =
                table.as_ref().and_then(|table| table.downcast_ref::<LakeTable>()?.with_part(&whole.name, part))
            else {
                return Ok(None);
            };
            let mut projection = scan.projection.clone();
            projection.iter_mut().filter(|own| !own.contains(&added)).for_each(|own| own.push(added));
            let source = provider_as_source(Arc::new(table));
            let added = Column::new(Some(scan.table_name.clone()), source.schema().field(added).name());
            let wider = datafusion::logical_expr::TableScanBuilder::new(scan.table_name.clone(), source);
            let wider: TableScan =
                wider.with_projection(projection).with_filters(scan.filters.clone()).with_fetch(scan.fetch).build()?;
            Some((LogicalPlan::TableScan(wider), added))
        }
        LogicalPlan::SubqueryAlias(alias) => {
            let Some((input, added)) = below(&alias.input, &alias.input.schema().qualified_field(index).into(), part)?
            else {
                return Ok(None);
            };
            // An alias tells columns of one name apart by their order, which this one could change.
            if input.schema().fields_with_unqualified_name(&added.name).len() > 1 {
                return Ok(None);
            }
            let (position, wider) = (input.schema().index_of_column(&added)?, rebuilt(vec![input])?);
            let added = wider.schema().qualified_field(position).into();
            Some((wider, added))
        }
        LogicalPlan::Projection(Projection { expr, input, .. }) => {
            let source = match expr[index].clone().unalias() {
                Expr::Column(whole) => Some((whole, part.clone())),
                other => part_of(&other).and_then(|(whole, outer)| Some((whole.clone(), outer.then(part)?))),
            };
            let Some((whole, part)) = source else { return Ok(None) };
            let Some((input, added)) = below(input, &whole, &part)? else { return Ok(None) };
            let is_new = !plan.schema().has_column(&added);
            Some((
                plans::project(input, expr.iter().cloned().chain(is_new.then(|| added.clone().into())).collect())?,
                added,
            ))
        }
        _ if passes_columns(plan) => {
            let mut inputs = inputs_of(plan);
            match stack::with(STEP, || supply_among(&mut inputs, whole, part))? {
                Some(added) => Some((rebuilt(inputs)?, added)),
                None => None,
            }
        }
        _ => None,
    })
}

/// Widens the input that has the column, unless the new one would clash with another input's.
fn supply_among(inputs: &mut [LogicalPlan], whole: &Column, part: &Part) -> Result<Option<Column>> {
    let Some(side) = inputs.iter().position(|input| input.schema().has_column(whole)) else { return Ok(None) };
    let Some((wider, added)) = supply(&inputs[side], whole, part)? else { return Ok(None) };
    if inputs.iter().enumerate().any(|(other, input)| other != side && input.schema().has_column(&added)) {
        return Ok(None);
    }
    inputs[side] = wider;
    Ok(Some(added))
}

/// Whether a node does the same when its inputs have more columns.
fn passes_columns(node: &LogicalPlan) -> bool {
    match node {
        LogicalPlan::Filter(_) | LogicalPlan::Sort(_) | LogicalPlan::Limit(_) | LogicalPlan::Window(_) => true,
        // A part of a NULL is NULL, so an outer join's rows are the same either way.
        LogicalPlan::Join(join) => !matches!(join.join_type, JoinType::LeftMark | JoinType::RightMark),
        _ => false,
    }
}

fn inputs_of(node: &LogicalPlan) -> Vec<LogicalPlan> {
    node.inputs().into_iter().cloned().collect()
}
