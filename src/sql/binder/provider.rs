//! What DataFusion's SQL planner asks of a bound statement.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, SchemaRef};
use datafusion::catalog::TableFunctionArgs;
use datafusion::common::{DFSchema, Result, TableReference, plan_datafusion_err};
use datafusion::config::ConfigOptions;
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::provider_as_source;
use datafusion::execution::SessionState;
use datafusion::logical_expr::planner::{ContextProvider, ExprPlanner, RelationPlanner, TypePlanner};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{
    AggregateUDF, Expr, ExprSchemable, HigherOrderUDF, LogicalPlan, ScalarUDF, TableSource, WindowUDF, cast,
};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::sql::planner::{ParserOptions, SqlToRel};
use datafusion::sql::sqlparser::ast::{self, Ident, Query, Statement};

use super::Bound;
use super::unnest::{TrueKeys, without_false_keys};
use crate::error::error;
use crate::format::names::fold;
use crate::format::types::LeafType;
use crate::sql::parser::types::column_type;

/// Plans a query, with the statement's parameters in place.
pub fn plan(bound: &Bound<'_>, query: Query) -> Result<LogicalPlan> {
    let (state, parameters) = (bound.context.state(), bound.context.parameters);
    let types = Arc::new(Types { parameters: parameters.iter().map(|value| value.data_type()).collect() });
    let provider = Provider { bound, state, types, relations: [Arc::new(TrueKeys::default())] };
    let options = ParserOptions::from(&state.config_options().sql_parser).with_enable_ident_normalization(false);
    let planner = SqlToRel::new_with_options(&provider, options);
    let statement = Statement::Query(Box::new(query));
    if parameters.is_empty() {
        let plan = without_false_keys(planner.sql_statement_to_plan(statement)?)?;
        return bound.context.inferred.iter().try_for_each(|inferred| inferred.note_plan(&plan)).map(|()| plan);
    }
    // Only PREPARE tells the planner the parameters' types, without which `$1 + $2` has none.
    let data_types = (0..parameters.len())
        .map(|index| ast::DataType::Custom(Ident::new(PARAMETER).into(), vec![index.to_string()]))
        .collect();
    let prepared = Statement::Prepare { name: Ident::new("query"), data_types, statement: Box::new(statement) };
    without_false_keys(planner.sql_statement_to_plan(prepared)?.with_param_values(parameters.to_vec())?)
}

/// The name of a type that stands for a parameter's.
const PARAMETER: &str = "type of parameter";

/// Gives SQL's type names the meaning that they have for a lake's columns.
#[derive(Debug)]
struct Types {
    parameters: Vec<DataType>,
}

impl TypePlanner for Types {
    fn plan_type_field(&self, sql: &ast::DataType) -> Result<Option<FieldRef>> {
        let field = match sql {
            ast::DataType::Custom(name, index) if name.to_string() == PARAMETER => index
                .first()
                .and_then(|index| self.parameters.get(index.parse::<usize>().ok()?))
                .map(|ty| Field::new("", ty.clone(), true)),
            _ => column_type(sql).filter(|ty| ty.leaf() != Some(LeafType::Varchar)).map(|ty| ty.field("", true)),
        };
        Ok(field.map(Arc::new))
    }
}

struct Provider<'a> {
    bound: &'a Bound<'a>,
    state: &'a SessionState,
    types: Arc<Types>,
    relations: [Arc<dyn RelationPlanner>; 1],
}

impl ContextProvider for Provider<'_> {
    fn get_table_source(&self, name: TableReference) -> Result<Arc<dyn TableSource>> {
        let key: Vec<_> = name.to_vec().iter().map(|part| fold(part)).collect();
        let found = self.bound.tables.get(&key).ok_or_else(|| error!(Invalid, "table {name} cannot be used here"))?;
        Ok(provider_as_source(self.bound.spelling.respell(self.bound.with_hidden(found.clone()?).0)?))
    }

    fn get_table_function_source(&self, name: &str, args: Vec<Expr>) -> Result<Arc<dyn TableSource>> {
        let function = self.state.table_functions().get(&fold(name));
        let function = function.ok_or_else(|| plan_datafusion_err!("table function {name} cannot be used here"))?;
        let context = SimplifyContext::builder()
            .with_config_options(self.state.config_options().clone())
            .with_query_execution_start_time(self.state.execution_props().query_execution_start_time);
        let simplifier = ExprSimplifier::new(context.build());
        let constant = |arg: Expr| {
            let bound = super::casts::with_parameters(arg, self.bound.context.parameters)?;
            // A literal integer is a BIGINT, and the functions take no other.
            let is_integer = bound.get_type(&DFSchema::empty())?.is_integer();
            let bound = if is_integer { cast(bound, DataType::Int64) } else { bound };
            simplifier.simplify(simplifier.coerce(bound, &DFSchema::empty())?)
        };
        let args = args.into_iter().map(constant).collect::<Result<Vec<_>>>()?;
        Ok(provider_as_source(function.create_table_provider_with_args(TableFunctionArgs::new(&args, self.state))?))
    }

    fn create_cte_work_table(&self, name: &str, schema: SchemaRef) -> Result<Arc<dyn TableSource>> {
        Ok(provider_as_source(Arc::new(CteWorkTable::new(name, schema))))
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        self.state.expr_planners()
    }

    fn get_relation_planners(&self) -> &[Arc<dyn RelationPlanner>] {
        &self.relations
    }

    fn get_type_planner(&self) -> Option<Arc<dyn TypePlanner>> {
        Some(self.types.clone())
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        find(self.state.scalar_functions(), name)
    }

    fn get_higher_order_meta(&self, name: &str) -> Option<Arc<HigherOrderUDF>> {
        find(self.state.higher_order_functions(), name)
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        find(self.state.aggregate_functions(), name)
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        find(self.state.window_functions(), name)
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        self.state.config_options()
    }

    fn udf_names(&self) -> Vec<String> {
        self.state.scalar_functions().keys().cloned().collect()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        self.state.higher_order_functions().keys().cloned().collect()
    }

    fn udaf_names(&self) -> Vec<String> {
        self.state.aggregate_functions().keys().cloned().collect()
    }

    fn udwf_names(&self) -> Vec<String> {
        self.state.window_functions().keys().cloned().collect()
    }
}

/// A function by its name in any case: a host may have registered it with capitals.
fn find<F>(functions: &std::collections::HashMap<String, Arc<F>>, name: &str) -> Option<Arc<F>> {
    let in_any_case =
        || functions.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, function)| function);
    functions.get(name).or_else(in_any_case).cloned()
}
