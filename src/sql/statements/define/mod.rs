//! The statements that create, change and drop definitions.
//!
//! Each builds the new definition as a value and gives it to the transaction, whose commit writes the catalog rows that differ.

mod alter;
mod checks;
mod columns;
pub mod materialized;
mod properties;
mod routines;
mod tables;

pub use properties::properties;
pub use tables::create_or_drop;

use crate::engine::Transaction;
use crate::error::Result;
use crate::format::snapshot::Point;
use crate::format::types::LeafType;
use crate::maintenance::tags;
use crate::sql::binder::context::Context;
use crate::sql::functions::point;
use crate::sql::parser::grammar;

pub async fn run(context: &Context<'_>, transaction: &mut Transaction, definition: &grammar::Definition) -> Result<()> {
    use grammar::Definition::*;
    match definition {
        Alter { name, kind, if_exists, alterations } => {
            let (name, definitions) = (context.table_name(name)?, &context.view.definitions);
            let table = match kind {
                _ if *if_exists && definitions.find(&name).is_none() => return Ok(()),
                grammar::Altered::View => {
                    return routines::alter_view(transaction, definitions.view(&name)?, alterations);
                }
                grammar::Altered::Table => definitions.table(&name)?,
                grammar::Altered::MaterializedView => definitions.materialized_view(&name)?,
            };
            alter::table(context, transaction, table.clone(), alterations).await.map(drop)
        }
        CreateLike { name, existing, model, .. } => tables::create_like(context, transaction, (name, *existing), model),
        CreateView { name, existing, aliases, query } => {
            routines::create_view(context, transaction, (name, *existing), aliases, query).await
        }
        CreateMacro { name, existing, kind, overloads } => {
            routines::create_macro(context, transaction, (name, *existing), *kind, overloads).await
        }
        Restore(name, moment) => {
            let then = match &**moment {
                grammar::Moment::Version(version) => point(&context.constant(version).await?, LeafType::Int64)?,
                grammar::Moment::Time(time) => point(&context.constant(time).await?, LeafType::TimestampTz)?,
                grammar::Moment::Tag(tag) => {
                    Point::Version(tags::find(context.engine, &context.constant_text(tag).await?).await?)
                }
            };
            transaction
                .restore(&context.table_name(name)?, &*context.view_at(Some(then)).await?, context.state())
                .await
                .map(drop)
        }
        DropMacro { name, kind, if_exists, cascade } => transaction
            .cascading(*cascade, |transaction| routines::drop_macro(context, transaction, name, *kind, *if_exists)),
        Materialized(statement) => materialized::run(context, transaction, statement).await,
    }
}
