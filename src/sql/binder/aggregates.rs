//! Calls of aggregates and of window functions.

use datafusion::common::ScalarValue;
use datafusion::functions_aggregate::array_agg::array_agg_udaf;
use datafusion::logical_expr::expr::{AggregateFunction, NullTreatment, WindowFunction, WindowFunctionParams};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Case, Expr, SortExpr, WindowFrame, WindowFunctionDefinition, lit};
use datafusion::sql::sqlparser::ast::{
    DuplicateTreatment, Function, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments, Query,
};

use super::calls::find;
use super::relation::Named;
use super::scope::typer;
use super::select::Outputs;
use super::{Scope, library};
use crate::engine::functions::aggregates::Aggregate;
use crate::engine::optimizer::plans;
use crate::error::{Result, bail};
use crate::sql::library::{Body, Form};

/// It takes the arguments of `percentile_cont`, and is ours alone.
const DISCRETE: &str = "percentile_disc";

/// What a call has besides its arguments.
#[derive(Default, Clone)]
pub struct Clauses {
    is_distinct: bool,
    order: Vec<SortExpr>,
    /// Whether that was given by `WITHIN GROUP`.
    is_within_group: bool,
    nulls: Option<NullTreatment>,
    filter: Option<Expr>,
    window: Option<(Vec<Expr>, Vec<SortExpr>, WindowFrame)>,
}

impl Clauses {
    /// Those of an aggregate within one of the library's, whose own call has the `outer` ones.
    fn within(self, outer: &Self) -> Result<Self> {
        if outer.is_distinct && self.order.len() > 1 {
            bail!(Unsupported, "DISTINCT is not supported in this aggregate");
        }
        Ok(Self {
            order: [self.order, outer.order.clone()].concat(),
            nulls: self.nulls.or(outer.nulls),
            filter: conjunction(outer.filter.iter().cloned().chain(self.filter)),
            ..outer.clone()
        })
    }
}

impl Scope<'_> {
    fn aggregate_named(&self, name: &str, is_window: bool) -> Option<WindowFunctionDefinition> {
        let (state, name) = (self.context.session_state, if name == DISCRETE { "percentile_cont" } else { name });
        let window =
            find(state.window_functions(), name).filter(|_| is_window).map(WindowFunctionDefinition::WindowUDF);
        window.or_else(|| find(state.aggregate_functions(), name).map(WindowFunctionDefinition::AggregateUDF))
    }

    async fn clauses(&self, name: &str, call: &Function) -> Result<Clauses> {
        let (mut is_distinct, mut keys, mut nulls) = (false, &call.within_group, call.null_treatment);
        if let FunctionArguments::List(list) = &call.args {
            is_distinct = list.duplicate_treatment == Some(DuplicateTreatment::Distinct);
            for clause in &list.clauses {
                match clause {
                    FunctionArgumentClause::OrderBy(own) if keys.is_empty() => keys = own,
                    FunctionArgumentClause::IgnoreOrRespectNulls(own) if nulls.is_none() => nulls = Some(*own),
                    other => bail!(Unsupported, "{other} is not supported in a call of {name}"),
                }
            }
        }
        let (order, is_within_group) = (self.sort_keys(keys, None).await?, !call.within_group.is_empty());
        let mut own = Clauses {
            is_distinct,
            order,
            is_within_group,
            nulls: nulls.map(NullTreatment::from),
            ..Clauses::default()
        };
        if let Some(test) = &call.filter {
            own.filter = Some(typer().condition(self.expr(test).await?)?);
        }
        if let Some(over) = &call.over {
            own.window = Some(self.window(over).await?);
        }
        self.library.into_iter().try_fold(own, Clauses::within)
    }

    /// `forms` are those that the library has for the name. `None` if there is no such function.
    pub(super) async fn aggregate(
        &self,
        name: &str,
        forms: &[&'static Form],
        call: &Function,
        given: &[FunctionArg],
    ) -> Result<Option<Expr>> {
        let function = self.aggregate_named(name, call.over.is_some());
        if function.is_none() && forms.is_empty() {
            return Ok(None);
        }
        let scope = Scope { in_aggregate: self.in_aggregate || call.over.is_none(), ..*self };
        let arguments = match (&function, given) {
            (_, [] | [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)]) if name == "count" => vec![lit(1_i64)],
            (Some(function), _) => scope.arguments(name, &function.signature(), given).await?,
            (None, _) => scope.positional(given).await?,
        };
        self.aggregate_of(name, forms, arguments, scope.clauses(name, call).await?).await.map(Some)
    }

    /// A call of any aggregate, with arguments that are bound already.
    pub(super) fn aggregate_call<'s>(
        &'s self,
        name: &'s str,
        arguments: Vec<Expr>,
        clauses: &'s Clauses,
    ) -> super::Step<'s, Expr> {
        super::deeper(async move {
            let mut forms = self.forms(name);
            forms.retain(|form| form.is_aggregate);
            match forms.first().map(|form| &form.body) {
                Some(Body::Synonym(other)) => self.aggregate_call(other, arguments, clauses).await,
                _ => self.aggregate_of(name, &forms, arguments, clauses.clone()).await,
            }
        })
    }

    async fn aggregate_of(
        &self,
        name: &str,
        forms: &[&'static Form],
        mut arguments: Vec<Expr>,
        mut clauses: Clauses,
    ) -> Result<Expr> {
        let function = self.aggregate_named(name, clauses.window.is_some());
        // The key of an ordered set is its first argument.
        let is_ordered_set = match &function {
            Some(WindowFunctionDefinition::AggregateUDF(aggregate)) => aggregate.supports_within_group_clause(),
            _ => clauses.is_within_group && ["mode", "quantile_disc"].contains(&name),
        };
        match (is_ordered_set, &clauses.order[..]) {
            (true, [key]) => drop(
                arguments.splice(..usize::from(!clauses.is_within_group && arguments.len() > 1), [key.expr.clone()]),
            ),
            (true, [_, _, ..]) => bail!(Invalid, "{name} takes one key of order"),
            (false, _) if clauses.is_within_group => {
                bail!(Invalid, "{name} takes no WITHIN GROUP; put ORDER BY after its arguments")
            }
            _ => {}
        }
        clauses.is_within_group = false;
        if let (Some(library), [_, fractions]) = (name.strip_prefix("percentile_"), &arguments[..])
            && typer().ty(fractions)?.is_list()
        {
            return self.library_call(&format!("quantile_{library}"), arguments, &clauses).await;
        }
        let mut function = match (library::choose(forms, &arguments, function.is_some())?, function) {
            (Some(form), _) => return self.expand(form, arguments, &clauses).await,
            (None, Some(function)) => function,
            (None, None) if forms.is_empty() => return Err(self.no_function(&name, name)),
            (None, None) => return Err(library::no_form(name, forms, &arguments)),
        };
        if name == DISCRETE {
            let (Some(fraction), 1) = (arguments.pop(), arguments.len()) else {
                bail!(Invalid, "{DISCRETE} takes a fraction, and what to order by")
            };
            function = typer().percentile(&fraction, &std::mem::take(&mut clauses.order), None)?.udaf()?.into();
        }
        self.applied(function, arguments, &clauses)
    }

    pub(super) fn applied(&self, fun: WindowFunctionDefinition, args: Vec<Expr>, clauses: &Clauses) -> Result<Expr> {
        let Clauses { is_distinct: distinct, mut order, nulls: null_treatment, filter, window, .. } = clauses.clone();
        if let WindowFunctionDefinition::AggregateUDF(aggregate) = &fun {
            if null_treatment.is_some() && !aggregate.supports_null_handling_clause() {
                bail!(Invalid, "{} takes no IGNORE NULLS or RESPECT NULLS", aggregate.name());
            }
            match Aggregate::of(aggregate) {
                Some(Aggregate::Histogram) if distinct => {
                    bail!(Unsupported, "DISTINCT is not supported in an aggregate that counts each value")
                }
                Some(_) => order.clear(),
                None => {}
            }
        }
        let call = match (fun, window, filter.map(Box::new)) {
            (_, Some(_), _) if !order.is_empty() => {
                bail!(Unsupported, "an ORDER BY of its own is not supported in a window function")
            }
            (fun, Some((partition_by, order_by, window_frame)), filter) => {
                let params = WindowFunctionParams {
                    args,
                    partition_by,
                    order_by,
                    window_frame,
                    filter,
                    null_treatment,
                    distinct,
                };
                WindowFunction { fun, params }.into()
            }
            (WindowFunctionDefinition::AggregateUDF(function), None, filter) => Expr::AggregateFunction(
                AggregateFunction::new_udf(function, args, distinct, filter, order, null_treatment),
            ),
            (fun, None, _) => bail!(Invalid, "{} is a window function, and so needs OVER", fun.name()),
        };
        Ok(self.typed(with_own_default(call)?)?)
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
