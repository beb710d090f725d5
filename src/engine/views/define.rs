//! Creating and dropping views, and keeping other changes of definitions from breaking them.

use std::sync::Arc;

use futures::future::BoxFuture;
use uuid::Uuid;

use super::Recompute;
use super::groups::Grouping;
use super::plan::ViewPlan;
use crate::engine::Transaction;
use crate::error::{Result, bail, error, sqlstate};
use crate::format::column::{Column, ColumnType, Container};
use crate::format::definitions::{Definition, Schema};
use crate::format::materialized::{
    MaterializedView, Mode, REFRESH_TAG, Refresh, STATE_SCHEMA, STATE_TAG, VIEW_TAG, state_name, to_tag,
};
use crate::format::names::TableName;
use crate::format::table::Table;

/// What a transaction may do to views at the moment.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum ViewAccess {
    #[default]
    None,
    /// Drop those that stand in the way of a change.
    Cascade,
    /// Write to their tables, and create and drop those.
    Owner,
}

impl Transaction {
    fn with_access<T>(&mut self, access: ViewAccess, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let before = std::mem::replace(&mut self.view_access, access);
        let done = work(self);
        self.view_access = before;
        done
    }

    /// Changes definitions. With `cascade`, the views that need what it takes away are dropped, and otherwise it is refused.
    pub fn cascading<T>(&mut self, cascade: bool, change: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.with_access(if cascade { ViewAccess::Cascade } else { ViewAccess::None }, change)
    }

    pub fn create_view<'a>(&'a mut self, name: &'a TableName, view: MaterializedView) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let blame = |error: crate::error::Error| error.context(format_args!("materialized view {name}"));
            let is_scheduled = view.target_lag().map_err(blame)?.is_some() && view.mode == Mode::Full;
            let plan = ViewPlan::bind(&self.engine, &self.view, name, view).await?;
            if is_scheduled
                && plan.definition.is_opaque
                && let Err(error) =
                    ViewPlan::bind(&self.engine.without_files()?, &self.view, name, plan.definition.clone()).await
            {
                return Err(blame(error.context(
                    "the scheduler reads no file outside the lake, so a query that does cannot have a target_lag",
                )));
            }
            if let (Mode::Incremental, Err(error)) = (plan.definition.mode, &plan.shape) {
                return Err(blame(error.clone()));
            }
            let table = self.create_table(name, plan.columns)?;
            let view = self.tagged(&table, VIEW_TAG, to_tag(&plan.definition)?)?;
            self.refresh_view(&view, Recompute::Always).await
        })
    }

    fn tagged(&mut self, table: &Arc<Table>, key: &str, value: String) -> Result<Arc<Table>> {
        let mut tagged = Table::clone(table);
        tagged.tags.insert(key.to_owned(), value);
        self.with_access(ViewAccess::Owner, |this| this.alter_table(table, tagged))
    }

    pub fn drop_view(&mut self, view: &Arc<Table>, cascade: bool) -> Result<()> {
        let old = Definition::Table(view.clone());
        self.cascading(cascade, |this| this.make_way_for(&old, None))?;
        self.with_access(ViewAccess::Owner, |this| this.undefine(&old))?;
        self.drop_totals(view.uuid)
    }

    /// Makes the tables of a view's totals, in the place of any that it has.
    pub(super) fn create_totals(&mut self, view: &Table, grouping: &Grouping) -> Result<Vec<Arc<Table>>> {
        self.drop_totals(view.uuid)?;
        if self.view.definitions.find_schema(STATE_SCHEMA).is_none() {
            let schema = Schema::new(self.new_id(), STATE_SCHEMA)?;
            self.define(Definition::Schema(schema.into()))?;
        }
        let each = grouping.totals.iter().enumerate().map(|(number, totals)| {
            let table = self.create_table(&state_name(view.uuid, number), totals.columns.clone())?;
            self.tagged(&table, STATE_TAG, view.uuid.to_string())
        });
        each.collect()
    }

    /// Their schema goes with the last of them.
    pub fn drop_totals(&mut self, view: Uuid) -> Result<()> {
        let tables = Vec::from_iter(self.view.definitions.states_of(view).cloned());
        self.with_access(ViewAccess::Owner, |this| {
            tables.iter().try_for_each(|table| this.undefine(&Definition::Table(table.clone())))?;
            let definitions = this.view.definitions.clone();
            match definitions.find_schema(STATE_SCHEMA) {
                Some(schema) if !tables.is_empty() && definitions.contents(schema.id).next().is_none() => {
                    this.undefine(&Definition::Schema(schema.clone()))
                }
                _ => Ok(()),
            }
        })
    }

    /// Refuses a change to the definition with this id if it treats a view as a table, or takes away what a view needs.
    pub(in crate::engine) fn guard_views(&mut self, id: i64, new: Option<&Definition>) -> Result<()> {
        let Some(old) = self.view.definitions.by_id(id).cloned() else {
            let schema = new.map(|new| new.place().map_or(new.name(), |(_, name)| &name.schema));
            if self.view_access != ViewAccess::Owner
                && schema.is_some_and(|name| name.eq_ignore_ascii_case(STATE_SCHEMA))
            {
                bail!(Invalid, "the schema name {STATE_SCHEMA} is reserved");
            }
            return Ok(());
        };
        if let Some(table) = old.as_table().filter(|table| table.is_derived() && self.view_access != ViewAccess::Owner)
        {
            let rules = |table: &Table| {
                Vec::from_iter(table.tags.clone().into_iter().filter(|(key, _)| key.starts_with("rowlake_")))
            };
            match new.and_then(Definition::as_table) {
                None => table.check_not_derived("dropped, moved or replaced as a table; use DROP MATERIALIZED VIEW")?,
                Some(new) if new.layout != table.layout || rules(new) != rules(table) => {
                    table.check_not_derived("given other columns or constraints; replace it")?
                }
                Some(new) if new.name != table.name && !table.is_materialized_view() => {
                    table.check_not_derived("renamed")?
                }
                Some(_) => {}
            }
        }
        if self.view_access == ViewAccess::Owner { Ok(()) } else { self.make_way_for(&old, new) }
    }

    /// Drops the views that need what a change takes away, or refuses it.
    fn make_way_for(&mut self, old: &Definition, new: Option<&Definition>) -> Result<()> {
        for (view, need) in self.view.definitions.dependents(old) {
            let is_struct = |column: &Column| matches!(column.ty, ColumnType::Nested(Container::Struct, _));
            let stores_structs = self
                .view
                .definitions
                .states_of(view.uuid)
                .chain([&view])
                .any(|table| table.layout.all().any(is_struct));
            let Some(lost) = need.lost_by(old, new, stores_structs) else { continue };
            if self.view_access != ViewAccess::Cascade {
                let refusal = error!(
                    Invalid,
                    "materialized view {} needs {lost}; drop the view first, or add CASCADE to a DROP", view.name
                );
                return Err(refusal.coded(sqlstate::HAS_DEPENDENTS));
            }
            // An earlier one may have taken it along. It goes first, so that views which read each other come to an end.
            if let Some(view) = self.view.definitions.by_id(view.id.0).cloned() {
                self.with_access(ViewAccess::Owner, |this| this.undefine(&view))?;
                view.as_table().map_or(Ok(()), |view| self.drop_totals(view.uuid))?;
                self.make_way_for(&view, None)?;
            }
        }
        Ok(())
    }

    /// Marks as useless the stored rows of each view that has read a table or has its rows in it, since the table's past is
    /// being rewritten.
    pub(in crate::engine) fn invalidate_views(&mut self, table: &Arc<Table>) -> Result<()> {
        let definitions = self.view.definitions.clone();
        let is_own = |view: &&Arc<Table>| view.uuid == table.state_of().unwrap_or(table.uuid);
        let mut views = Vec::from_iter(definitions.materialized_views().filter(is_own).cloned());
        let (mut source, mut next) = (Some(table.clone()), 0);
        while let Some(read) = source {
            for (view, _) in definitions.dependents(&Definition::Table(read)) {
                if views.iter().all(|known| known.id != view.id) {
                    views.push(view);
                }
            }
            source = views.get(next).cloned();
            next += 1;
        }
        for view in views {
            let amendments = view.materialized_view().map_or(0, |(_, last)| last.amendments).wrapping_add(1);
            self.tagged(&view, REFRESH_TAG, to_tag(&Refresh { amendments, ..Refresh::default() })?)?;
        }
        Ok(())
    }
}
