//! EXPLAIN of a query or a write.

use std::sync::Arc;

use datafusion::dataframe::DataFrame;
use datafusion::logical_expr::{LogicalPlan, PlanType, StringifiedPlan};
use datafusion::sql::parser::{ExplainStatement, Statement as Outer};
use datafusion::sql::sqlparser::ast::Statement;

use super::context::Context;
use super::innermost;
use crate::error::{Result, bail};
use crate::sql::parser::parse::{self, Parsed};
use crate::sql::statements::{change, insert};

pub async fn explain(context: &Context<'_>, parsed: &Parsed) -> Result<DataFrame> {
    let Outer::Explain(ExplainStatement { options, .. }) = &parsed.statement else { bail!(Internal, "not an EXPLAIN") };
    let plan = Arc::new(match parse::after_with(innermost(&parsed.statement)?) {
        Statement::Insert(statement) => insert::plan(context, parsed, statement).await?,
        Statement::Query(_) => context.plan_query(parsed).await?,
        // What is shown is how the rows are found.
        statement @ (Statement::Delete(_) | Statement::Update(_) | Statement::Merge(_)) => {
            if options.analyze {
                bail!(Unsupported, "EXPLAIN ANALYZE of a row change is not supported; leave out ANALYZE");
            }
            let change = change::lower(context, parsed, statement).await?;
            change.plan(context.provider(&change.table))?
        }
        _ => bail!(Unsupported, "only queries, inserts and row changes can be explained"),
    });
    // DataFusion reads the options from an EXPLAIN of a stand-in, whose place our plan then takes.
    let stand_in = ExplainStatement { options: options.clone(), statement: parse::stand_in()?.into() };
    let mut explained = context.state().statement_to_plan(Outer::Explain(stand_in)).await?;
    match &mut explained {
        LogicalPlan::Analyze(analyze) => analyze.input = plan,
        LogicalPlan::Explain(explain) => {
            let initial = StringifiedPlan::new(PlanType::InitialLogicalPlan, plan.display_indent().to_string());
            (explain.stringified_plans, explain.plan) = (vec![initial], plan);
        }
        _ => bail!(Internal, "EXPLAIN gave another kind of plan"),
    }
    context.frame(explained)
}
