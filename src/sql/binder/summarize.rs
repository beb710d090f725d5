//! SUMMARIZE: a row of statistics for each column of some rows, from one pass over them.

use datafusion::common::NullHandling;
use datafusion::logical_expr::lit;

use super::relation::{Named, Relation};
use super::scope::typer;
use super::select::Outputs;
use super::{Scope, star, unnest};
use crate::engine::optimizer::typing::type_name;
use crate::error::Result;

/// The last ones are the fields of the library's `_summary`.
const TITLES: [&str; 12] = [
    "column_name",
    "column_type",
    "min",
    "max",
    "approx_unique",
    "avg",
    "std",
    "q25",
    "q50",
    "q75",
    "count",
    "null_percentage",
];

impl Scope<'_> {
    pub(super) async fn summary(&self, rows: Relation) -> Result<Relation> {
        let mut lists = [Vec::new(), Vec::new(), Vec::new()];
        for column in Vec::from_iter(rows.shown()) {
            lists[0].push(lit(column.name.as_str()));
            lists[1].push(lit(type_name(&*typer().field(&column.value)?)));
            lists[2].push(self.library_call("_summary", vec![column.value.clone()], &Default::default()).await?);
        }
        let items = lists.into_iter().map(|list| Ok(Named::new("list", typer().call_named("make_array", list)?)));
        let rows =
            self.output(rows, None, Outputs { items: items.collect::<Result<_>>()?, ..Outputs::default() }, false)?;
        let lists = rows.columns.into_iter().map(|column| column.value).collect();
        let (plan, mut values) = unnest::side_by_side(rows.plan, lists, NullHandling::Drop, &self.binder.names)?;
        let statistics = star::fields(&values.remove(2))?.into_iter().flatten().map(|field| field.value);
        let columns =
            TITLES.into_iter().zip(values.into_iter().chain(statistics)).map(|(title, value)| Named::new(title, value));
        Relation::new(plan, columns.collect()).renewed(&self.binder.names)
    }
}
