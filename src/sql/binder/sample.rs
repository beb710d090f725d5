//! `TABLESAMPLE` and `USING SAMPLE`. Each row draws a number, and those below the share, or the least so many, are kept.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, Limit, LogicalPlan, lit};
use datafusion::sql::sqlparser::ast::{self, TableSample, TableSampleKind, TableSampleUnit, TableWithJoins};

use super::Scope;
use super::relation::{Relation, all_local, bound, extended};
use super::scope::typer;
use crate::engine::functions::kernel;
use crate::engine::optimizer::keys;
use crate::error::{Result, bail};
use crate::format::types::LeafType;
use crate::sql::parser::queries;

impl Scope<'_> {
    /// The rows of FROM, and of those the sample that the query asks for.
    pub(super) async fn sampled_from(&self, items: &[TableWithJoins]) -> Result<Relation> {
        match queries::sample_of(items) {
            Some((sample, items)) => self.sampled(self.from(items).await?, Some(sample)).await,
            None => self.from(items).await,
        }
    }

    pub(super) async fn sampled(&self, mut rows: Relation, sample: Option<&TableSampleKind>) -> Result<Relation> {
        let Some(TableSampleKind::BeforeTableAlias(sample) | TableSampleKind::AfterTableAlias(sample)) = sample else {
            return Ok(rows);
        };
        let TableSample { quantity: Some(quantity), seed, bucket: None, offset: None, .. } = &**sample else {
            bail!(Unsupported, "{sample} is not supported");
        };
        let draw = match seed {
            Some(seed) => {
                let seed = self.expr(&ast::Expr::Value(seed.value.clone())).await?;
                self.repeatable_draw(&mut rows, seed)?
            }
            None => typer().call_named("random", Vec::new())?,
        };
        let (plan, draw) = extended(rows.plan, vec![draw], &self.binder.names)?;
        let (rows, draw) = (Relation::new(plan, rows.columns), draw.into_iter().next().unwrap_or_default());
        let is_share = quantity.unit == Some(TableSampleUnit::Percent);
        match self
            .evaluate(typer().to_leaf(
                self.expr(&quantity.value).await?,
                if is_share { LeafType::Float64 } else { LeafType::Int64 },
            )?)
            .await?
        {
            ScalarValue::Float64(Some(percent @ 0.0..=100.0)) => rows.filtered(Some(draw.lt(lit(percent / 100.0)))),
            ScalarValue::Int64(Some(count @ 0..)) => {
                let rows = Relation { order: vec![draw.sort(true, false)], ..rows }.sorted()?;
                let fetch = Some(lit(count.min(i64::MAX >> 2)).into());
                Ok(Relation::new(
                    LogicalPlan::Limit(Limit { skip: None, fetch, input: rows.plan.into() }),
                    rows.columns,
                ))
            }
            _ => bail!(Invalid, "a sample is a number of rows, or from 0 to 100 percent"),
        }
    }

    /// It depends on the row's values, and not on where the row is stored. Rows that are equal draw by their number among each other.
    fn repeatable_draw(&self, rows: &mut Relation, seed: Expr) -> Result<Expr> {
        let (names, draw) = (&self.binder.names, |values| kernel("draw", LeafType::Float64, values));
        let values =
            rows.shown().map(|column| typer().key(column.value.clone())).chain([Ok(seed)]).collect::<Result<_, _>>()?;
        let (plan, mut own) = extended(rows.plan.clone(), vec![draw(values)], names)?;
        let partition = all_local(own.clone(), plan.schema())?;
        rows.plan = keys::numbered(plan, partition, Vec::new(), names)?.0;
        own.extend(bound(rows.plan.schema()).last());
        Ok(draw(own))
    }
}
