//! `unnest`, among the items and in FROM. Several lists are read side by side.

use datafusion::common::tree_node::TreeNode;
use datafusion::common::{NullHandling, UnnestOptions};
use datafusion::logical_expr::expr::Unnest as Call;
use datafusion::logical_expr::{Expr, LogicalPlan, Unnest, lit};
use datafusion::sql::sqlparser::ast::TableAlias;

use super::Scope;
use super::relation::{Named, Relation, Visibility, bound, extended};
use super::scope::typer;
use super::select::Outputs;
use crate::engine::optimizer::plans::{self, NameGenerator};
use crate::error::{Result, bail};
use crate::format::column::ColumnType;
use crate::format::types::LeafType;

/// With `keeps_empty`, a list that is empty or NULL gives one NULL.
pub(super) fn call(value: Expr, keeps_empty: bool) -> Result<Expr> {
    let value = match typer().ty(&value)? {
        ty if ty.is_null() => typer().coerce(value, &arrow::datatypes::DataType::new_list(ty, true))?,
        _ if let Some(ty @ (LeafType::Variant | LeafType::Json)) = typer().leaf(&value)? => {
            bail!(Invalid, "unnest takes a list or a struct; cast the {ty} to {ty}[]")
        }
        ty if ty.is_list() || matches!(ty, arrow::datatypes::DataType::Struct(_)) => value,
        _ => bail!(Invalid, "unnest takes a list or a struct"),
    };
    element_of(&value, Expr::Unnest(Call { expr: value.clone().into(), outer: keeps_empty }))
}

/// DataFusion's elements lose their JSON.
pub(super) fn element_of(list: &Expr, element: Expr) -> Result<Expr> {
    let json = ColumnType::from(LeafType::Json);
    Ok(if typer().type_of(list)? == Some(ColumnType::list(json.clone())) {
        typer().labelled(element, json)?
    } else {
        element
    })
}

/// The columns of an item that unnests a struct.
pub(super) fn fields_of(item: &Expr) -> Result<Option<Vec<Named>>> {
    if let Expr::Unnest(call) = item { super::star::fields(&call.expr) } else { Ok(None) }
}

/// The rows for each position of some lists, and the columns of their elements.
pub(super) fn side_by_side(
    plan: LogicalPlan,
    lists: Vec<Expr>,
    nulls: NullHandling,
    names: &NameGenerator,
) -> Result<(LogicalPlan, Vec<Expr>)> {
    if !lists.iter().all(|list| typer().ty(list).is_ok_and(|ty| ty.is_list())) {
        bail!(
            Invalid,
            "unnest takes a list here; cast JSON or a variant to one, and unnest a struct only as a whole item"
        );
    }
    let own = plan.schema().fields().len();
    let (plan, _) = extended(plan, lists, names)?;
    let columns = plan.schema().columns().split_off(own);
    let plan =
        LogicalPlan::Unnest(Unnest::try_new(plan.into(), columns, UnnestOptions::new().with_null_handling(nulls))?);
    let elements = bound(plan.schema()).skip(own).collect();
    Ok((plan, elements))
}

/// Adds a node for each level of the outputs' calls, from the innermost out.
pub(super) fn compute(mut rows: Relation, outputs: &mut Outputs, names: &NameGenerator) -> Result<Relation> {
    let list_of = |part: &Expr| if let Expr::Unnest(call) = part { Some(Expr::clone(&call.expr)) } else { None };
    let is_innermost = |part: &Expr| {
        list_of(part).is_some_and(|list| !list.exists(|part| Ok(matches!(part, Expr::Unnest(_)))).unwrap_or(true))
    };
    loop {
        let calls = outputs.find(is_innermost)?;
        if calls.is_empty() {
            return Ok(rows);
        }
        let keeps_empty = calls.iter().any(|call| matches!(call, Expr::Unnest(Call { outer: true, .. })));
        let nulls = if keeps_empty { NullHandling::PreserveAndExpandEmpty } else { NullHandling::Drop };
        let mut lists: Vec<_> = calls.iter().filter_map(list_of).collect();
        // Sorted rows keep the order of their elements too.
        let is_numbered = !rows.order.is_empty() && typer().ty(&lists[0])?.is_list();
        lists.extend(is_numbered.then(|| positions(&lists)).transpose()?);
        let (plan, mut elements) = side_by_side(rows.plan, lists, nulls, names)?;
        rows.order.extend(elements.pop_if(|_| is_numbered).map(|position| position.sort(true, false)));
        (rows.plan, rows.is_sorted) = (plan, false);
        outputs.replace(&calls, &elements)?;
    }
}

/// The list of the positions in the longest of some lists, from 1.
fn positions(lists: &[Expr]) -> Result<Expr> {
    let length =
        |list: &Expr| typer().to_leaf(typer().call_named("array_length", vec![list.clone()])?, LeafType::Int64);
    let longest = typer().call_named("greatest", lists.iter().map(length).collect::<Result<_, _>>()?)?;
    Ok(typer().call_named("generate_series", vec![lit(1_i64), longest])?)
}

impl Scope<'_> {
    /// In FROM. Without a name for it, the one column is also found by the table's.
    pub(super) fn unnested(
        &self,
        mut lists: Vec<Expr>,
        title: &str,
        is_numbered: bool,
        alias: Option<&TableAlias>,
    ) -> Result<Relation> {
        lists.iter().try_for_each(|list| super::expr::check_plain(list, "a function in FROM"))?;
        let mut titles = vec![title; lists.len()];
        if let Some(fields) = if let [only] = &lists[..] { super::star::fields(only)? } else { None } {
            return Relation::new(plans::one_row(), fields).renewed(&self.binder.names)?.aliased(alias);
        }
        if is_numbered {
            lists.push(positions(&lists)?);
            titles.push("ordinality");
        }
        let (plan, elements) = side_by_side(plans::one_row(), lists.clone(), NullHandling::Drop, &self.binder.names)?;
        let elements =
            lists.iter().zip(elements).map(|(list, element)| element_of(list, element)).collect::<Result<Vec<_>>>()?;
        let columns = titles.into_iter().zip(elements).map(|(title, element)| Named::new(title, element)).collect();
        let mut rows = Relation::new(plan, columns).derived().of_table([title.to_owned()].into()).aliased(alias)?;
        if let (Some(alias), [only]) = (alias.filter(|alias| alias.columns.is_empty()), &rows.columns[..])
            && !only.is_named(&alias.name.value)
        {
            rows.columns.push(Named { name: alias.name.value.clone(), visibility: Visibility::Hidden, ..only.clone() });
        }
        Ok(rows)
    }
}
