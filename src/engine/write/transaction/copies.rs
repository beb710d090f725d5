//! New tables with another's definition.

use std::sync::Arc;

use super::Transaction;
use crate::engine::{Matching, Output, time_column};
use crate::error::{Result, bail};
use crate::format::definitions::Definition;
use crate::format::materialized::VIEW_TAG;
use crate::format::names::TableName;
use crate::format::options::{Options, Scope, TIME_COLUMN};
use crate::format::partition::Spec;
use crate::format::table::Table;

impl Transaction {
    /// An empty table with all of a model's definition, and with its own among some options.
    pub fn create_like(&mut self, name: &TableName, model: &Table, options: &Options) -> Result<Arc<Table>> {
        model.check_readable()?;
        let fresh = self.create_table(name, model.columns().to_vec())?;
        let table = Table {
            layout: model.layout.clone(),
            last_column: model.last_column,
            partitioning: model.partitioning.clone().map(|spec| Spec { id: self.new_id(), ..spec }),
            sorting: model.sorting.clone().map(|spec| Spec { id: self.new_id(), ..spec }),
            tags: model.tags.clone().into_iter().filter(|(key, _)| !key.starts_with(VIEW_TAG)).collect(),
            column_comments: model.column_comments.clone(),
            ..Table::clone(&fresh)
        };
        let table = self.alter_table(&fresh, table)?;
        let applies = |key| key != TIME_COLUMN || time_column(model, options).is_some();
        for (_, key, value) in
            options.iter().filter(|(scope, key, _)| *scope == Scope::Table(model.id) && applies(*key))
        {
            self.put_table_option(&table, key.to_owned(), Some(value.to_owned()))?;
        }
        Ok(table)
    }

    /// Writes a table anew in another schema, and drops it. Its files cannot follow it: their paths are relative to its
    /// schema's folder, and an absolute path would tie a copy of the lake to the original's files.
    pub async fn move_table(&mut self, table: &Arc<Table>, schema: &str) -> Result<Arc<Table>> {
        if self.view.definitions.schema(schema)?.id == table.schema_id {
            return Ok(table.clone());
        }
        table.check_not_derived("moved to another schema; create it there")?;
        let oldest = self.engine.state().catalog.connection().await?.oldest_tombstones().await?;
        if self.tombstones.contains_key(&table.id) || oldest.into_iter().any(|(id, _)| id == table.id) {
            bail!(Unsupported, "moving table {} is not supported while it has tombstones of deleted keys", table.name);
        }
        let (scans, options) = (self.scans(table).await?, self.view.options.clone());
        let moved = self.create_like(&TableName::new(schema, &table.name.table), table, &options)?;
        let (outputs, all) = (Vec::from_iter(Output::columns(table)), Vec::from_iter(0..table.columns().len()));
        for scan in scans {
            self.insert(&moved, Matching::Positions(&all), scan.read_in_order(&outputs).await?.into()).await?;
        }
        if table.id.0 >= 0 {
            self.require_untouched(table);
        }
        self.undefine(&Definition::Table(table.clone())).map(|()| moved)
    }
}
