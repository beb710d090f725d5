//! Calls of aggregates and of window functions.

use datafusion::common::ScalarValue;
use datafusion::functions_aggregate::array_agg::array_agg_udaf;
use datafusion::logical_expr::expr::{AggregateFunction, NullTreatment, WindowFunction, WindowFunctionParams};
use datafusion::logical_expr::{Case, Expr, WindowFunctionDefinition, lit};
use datafusion::sql::sqlparser::ast::{
    DuplicateTreatment, Function, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments, Query,
};

use super::Scope;
use super::calls::find;
use super::relation::Named;
use super::scope::typer;
use super::select::Outputs;
use crate::engine::optimizer::plans;
use crate::error::{Result, bail};

/// It takes the arguments of `percentile_cont`, and is ours alone.
const DISCRETE: &str = "percentile_disc";

impl Scope<'_> {
    /// `None` if there is no such function.
    pub(super) async fn aggregate(&self, name: &str, call: &Function, given: &[FunctionArg]) -> Result<Option<Expr>> {
        let state = self.context.session_state;
        let (name, is_discrete, counts_rows) = match (name, given) {
            (DISCRETE, _) => ("percentile_cont", true, false),
            ("count", [] | [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)]) => (name, false, true),
            _ => (name, false, false),
        };
        let window = find(state.window_functions(), name)
            .filter(|_| call.over.is_some())
            .map(WindowFunctionDefinition::WindowUDF);
        let Some(mut function) =
            window.or_else(|| find(state.aggregate_functions(), name).map(WindowFunctionDefinition::AggregateUDF))
        else {
            return Ok(None);
        };
        let (mut distinct, mut keys, mut nulls) = (false, &call.within_group, call.null_treatment);
        if let FunctionArguments::List(list) = &call.args {
            distinct = list.duplicate_treatment == Some(DuplicateTreatment::Distinct);
            for clause in &list.clauses {
                match clause {
                    FunctionArgumentClause::OrderBy(own) if keys.is_empty() => keys = own,
                    FunctionArgumentClause::IgnoreOrRespectNulls(own) if nulls.is_none() => nulls = Some(*own),
                    other => bail!(Unsupported, "{other} is not supported in a call of {name}"),
                }
            }
        }
        let scope = Scope { in_aggregate: self.in_aggregate || call.over.is_none(), ..*self };
        let mut args =
            if counts_rows { vec![lit(1_i64)] } else { scope.arguments(name, &function.signature(), given).await? };
        let (order, null_treatment) = (scope.sort_keys(keys, None).await?, nulls.map(NullTreatment::from));
        let filter = match &call.filter {
            Some(test) => Some(Box::new(scope.expr(test).await?)),
            None => None,
        };
        if let WindowFunctionDefinition::AggregateUDF(aggregate) = &mut function {
            if nulls.is_some() && !aggregate.supports_null_handling_clause() {
                bail!(Invalid, "{name} takes no IGNORE NULLS or RESPECT NULLS");
            }
            // The key of an ordered set is its first argument.
            match (aggregate.supports_within_group_clause(), &order[..]) {
                (true, [key]) => {
                    drop(args.splice(..usize::from(call.within_group.is_empty() && args.len() > 1), [key.expr.clone()]))
                }
                (true, [_, _, ..]) => bail!(Invalid, "{name} takes one key of order"),
                (false, _) if !call.within_group.is_empty() => {
                    bail!(Invalid, "{name} takes no WITHIN GROUP; put ORDER BY after its arguments")
                }
                _ => {}
            }
            if is_discrete {
                let (Some(fraction), 1) = (args.pop(), args.len()) else {
                    bail!(Invalid, "{DISCRETE} takes a fraction, and what to order by")
                };
                *aggregate = typer().percentile(&fraction, &order, None)?.udaf()?;
            }
        }
        let call = match (function, &call.over) {
            (_, Some(_)) if !order.is_empty() => {
                bail!(Unsupported, "an ORDER BY of its own is not supported in a window function")
            }
            (fun, Some(over)) => {
                let (partition_by, order_by, window_frame) = self.window(over).await?;
                WindowFunction {
                    fun,
                    params: WindowFunctionParams {
                        args,
                        partition_by,
                        order_by,
                        window_frame,
                        filter,
                        null_treatment,
                        distinct,
                    },
                }
                .into()
            }
            (WindowFunctionDefinition::AggregateUDF(function), None) => {
                Expr::AggregateFunction(AggregateFunction::new_udf(
                    function,
                    args,
                    distinct,
                    filter,
                    if is_discrete { Vec::new() } else { order },
                    null_treatment,
                ))
            }
            (_, None) => return Ok(None),
        };
        Ok(Some(self.typed(with_own_default(call)?)?))
    }

    /// `ARRAY (query)`.
    pub(super) async fn list_of(&self, query: &Query) -> Result<Expr> {
        let (rows, names) = (self.query(query).await?.renewed(&self.binder.names)?, &self.binder.names);
        let [column] = &rows.columns[..] else { bail!(Invalid, "the subquery of ARRAY must have one column") };
        let none = lit(ScalarValue::List(ScalarValue::new_list_nullable(&[], &typer().ty(&column.value)?)));
        let items = vec![Named::new("list", array_agg_udaf().call(vec![column.value.clone()]))];
        let list = self.output(rows, None, Outputs { items, ..Outputs::default() }, false)?.unordered(names)?;
        Ok(typer().call_named("coalesce", vec![Expr::ScalarSubquery(plans::subquery(list)), none])?)
    }
}

/// DataFusion's `lag` and `lead` take only a constant for the row that is not there.
fn with_own_default(call: Expr) -> Result<Expr> {
    let Expr::WindowFunction(window) = &call else { return Ok(call) };
    let ("lag" | "lead", [value, rows, default]) = (window.fun.name(), &window.params.args[..]) else {
        return Ok(call);
    };
    if !default.contains_outer() || window.params.null_treatment == Some(NullTreatment::IgnoreNulls) {
        return Ok(call);
    }
    let shifted = |args| {
        typer().typed(
            WindowFunction { params: WindowFunctionParams { args, ..window.params.clone() }, ..*window.clone() }.into(),
        )
    };
    let is_missing = shifted(vec![lit(false), rows.clone(), lit(true)])?;
    let branch = (is_missing.into(), default.clone().into());
    Ok(Expr::Case(Case::new(None, vec![branch], Some(shifted(vec![value.clone(), rows.clone()])?.into()))))
}
