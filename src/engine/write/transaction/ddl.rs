//! Changing definitions inside a transaction.

use std::sync::Arc;

use arrow::array::Array;
use datafusion::logical_expr::{ident, lit};
use futures::TryStreamExt;

use super::Transaction;
use crate::commit::{Change, Edit, Origin};
use crate::engine::options;
use crate::engine::read::scan::{Output, Scan};
use crate::error::{Result, bail, error, sqlstate};
use crate::format::column::Column;
use crate::format::definitions::{Definition, Schema};
use crate::format::ids::TableId;
use crate::format::names::{self, INFORMATION_SCHEMA, MAIN_SCHEMA, TableName};
use crate::format::options::{Scope, TIME_COLUMN};
use crate::format::table::Table;

impl Transaction {
    /// An id for something that this transaction creates, until its commit gives a real one.
    pub fn new_id<T: From<i64>>(&mut self) -> T {
        self.last_id -= 1;
        self.last_id.into()
    }

    pub fn create_schema(&mut self, name: &str) -> Result<()> {
        if name.eq_ignore_ascii_case(INFORMATION_SCHEMA) {
            bail!(Invalid, "the schema name {name} is reserved");
        }
        let schema = Schema::new(self.new_id(), name)?;
        self.define(Definition::Schema(schema.into()))
    }

    /// With `cascade`, drops what the schema holds too.
    pub fn drop_schema(&mut self, name: &str, cascade: bool) -> Result<()> {
        let definitions = self.view.definitions.clone();
        let schema = definitions.schema(name)?;
        if schema.name == MAIN_SCHEMA {
            bail!(Invalid, "schema {MAIN_SCHEMA} cannot be dropped");
        }
        for held in definitions.contents(schema.id) {
            if !cascade {
                bail!(Invalid, "schema {} still holds {held}; add CASCADE to drop it too", schema.name);
            }
            match held.as_table().filter(|table| table.is_materialized_view()) {
                // It has gone with something that it needed.
                _ if self.view.definitions.by_id(held.id()).is_none() => {}
                Some(view) => self.drop_view(view, true)?,
                None => self.cascading(true, |this| this.undefine(held))?,
            }
        }
        self.undefine(&Definition::Schema(schema.clone()))
    }

    pub fn create_table(&mut self, name: &TableName, columns: Vec<Column>) -> Result<Arc<Table>> {
        let id = self.new_id();
        let table = Arc::new(self.view.definitions.schema(&name.schema)?.new_table(id, &name.table, columns)?);
        self.define(Definition::Table(table.clone())).map(|()| table)
    }

    /// Gives a table a new definition, and returns that.
    pub fn alter_table(&mut self, old: &Arc<Table>, new: Table) -> Result<Arc<Table>> {
        old.check_whole()?;
        if **old == new {
            return Ok(old.clone());
        }
        let new = Arc::new(new);
        self.define(Definition::Table(new.clone()))?;
        // A time to live that names no column must not fasten on a new one that gets the id.
        let is_timed = |table| options::time_column(table, &self.view.options).is_some();
        if is_timed(&new) && !is_timed(old) {
            self.put_table_option(&new, TIME_COLUMN.to_owned(), None)?;
        }
        if let Some(pending) = self.tables.get_mut(&new.id) {
            // The filters that were noted go by name and by type, which may now be another column's.
            let is_kept = |column: &Column| new.layout.column(column.id).is_some_and(|now| now.bare() == column.bare());
            if !old.columns().iter().all(is_kept) {
                pending.reads.iter_mut().for_each(|filter| *filter = lit(true));
            }
            pending.table = new.clone();
        }
        Ok(new)
    }

    /// Sets one of a table's options with this transaction's commit, or with `None` takes it away.
    pub fn set_table_option(&mut self, table: &Arc<Table>, key: &str, value: Option<&str>) -> Result<()> {
        let (key, value) = match value {
            Some(value) => options::stored(&self.view, Scope::Table(table.id), key, value)
                .map(|(key, value)| (key, Some(value)))?,
            None => (names::fold(key), None),
        };
        let before = self.view.clone();
        self.put_table_option(table, key.clone(), value)?;
        options::check(&before, &self.view.options, Scope::Table(table.id), &key)
    }

    /// As [`Transaction::set_table_option`], for a value that is in its stored form and needs no check.
    pub fn put_table_option(&mut self, table: &Table, key: String, value: Option<String>) -> Result<()> {
        Arc::make_mut(&mut Arc::make_mut(&mut self.view).options).put(Scope::Table(table.id), &key, value.as_deref());
        self.edit(table.id.0)?.options.insert(key, value);
        Ok(())
    }

    /// Adds a definition, or replaces the one with its id.
    pub fn define(&mut self, new: Definition) -> Result<()> {
        names::check(new.kind(), new.name())?;
        if let Some(holder) = self.view.definitions.holder_of_name(&new).filter(|holder| holder.id() != new.id()) {
            let code = if holder.place().is_some() { sqlstate::TABLE_EXISTS } else { sqlstate::SCHEMA_EXISTS };
            return Err(error!(AlreadyExists, "{holder} already exists").coded(code));
        }
        // What has been left out for its damage may hold the name.
        if let (None, [fault, ..]) = (self.view.definitions.by_id(new.id()), &self.view.definitions.faults[..]) {
            return Err(fault.clone().context(format_args!("{new} cannot be created before the catalog is repaired")));
        }
        self.put(new.id(), Some(new))
    }

    pub fn undefine(&mut self, old: &Definition) -> Result<()> {
        self.tables.remove(&TableId(old.id()));
        self.changes.retain(|change| !matches!(change, Change::Unlisted(table, _) if table.id.0 == old.id()));
        self.put(old.id(), None)
    }

    fn put(&mut self, id: i64, new: Option<Definition>) -> Result<()> {
        self.guard_views(id, new.as_ref())?;
        let previous = std::mem::replace(&mut self.edit(id)?.new, new.clone());
        let definitions = Arc::make_mut(&mut Arc::make_mut(&mut self.view).definitions);
        previous.iter().for_each(|previous| definitions.remove(previous));
        new.into_iter().for_each(|new| definitions.add(new));
        Ok(())
    }

    fn edit(&mut self, id: i64) -> Result<&mut Edit> {
        self.engine.committer()?;
        // A snapshot has one definition of a table, so this transaction can share its snapshot with no other.
        self.origin = if self.origin == Origin::Append { Origin::Sql } else { self.origin };
        let old = self.view.definitions.by_id(id).cloned();
        Ok(self.edits.entry(id).or_insert_with(|| Edit { new: old.clone(), old, options: Default::default() }))
    }

    /// The edits that have some effect, with what is new in the order that it was created.
    pub(super) fn definition_change(&self) -> Option<Change> {
        let has_effect = |edit: &&Edit| edit.old != edit.new || (edit.new.is_some() && !edit.options.is_empty());
        let edits: Vec<_> = self.edits.values().rev().filter(has_effect).cloned().collect();
        (!edits.is_empty()).then_some(Change::Define(edits))
    }

    /// If the present statement has read a table that it replaces, any change to that table
    /// meanwhile would be lost with it, and so is a conflict.
    pub fn guard_replaced(&mut self, table: &Arc<Table>) {
        if table.id.0 >= 0 && self.reads.includes(table.id) {
            self.require_untouched(table);
        }
    }

    /// Fails if a row violates a constraint that the table did not have as `old`, or had on other types. Such a row
    /// that another commit adds meanwhile makes this transaction's commit conflict.
    pub async fn check_new_constraints(&mut self, old: &Table, table: &Arc<Table>) -> Result<()> {
        let is_retyped = |position: &usize| {
            let column = &table.columns()[*position];
            old.layout.column(column.id).is_none_or(|before| before.ty != column.ty)
        };
        if table.checks_no_more_than(old) {
            return Ok(());
        }
        let Some(checks) = self.engine.checks(table)? else { return Ok(()) };
        for check in &checks.each {
            if old.has_check(&check.name) && !check.columns.iter().any(is_retyped) {
                continue;
            }
            for scan in self.scans(table).await? {
                check.check_scan(&scan).await?;
            }
            let violated = self.engine.plan_check(table, &check.name, &check.sql)?.condition.is_false();
            let pending = self.pending(table);
            pending.reads.push_back(violated);
            pending.decisive = pending.reads.len();
        }
        Ok(())
    }

    /// Fails if a column cannot be read as `table` defines it, or has a NULL that it forbids. A NULL
    /// that another commit adds meanwhile makes this transaction's commit conflict.
    pub async fn check_column(&mut self, table: &Arc<Table>, position: usize) -> Result<()> {
        let (column, overlay) = (&table.columns()[position], self.overlay_to_change(table).await?);
        let nulls: Vec<_> = (!column.nullable).then(|| ident(&column.name).is_null()).into_iter().collect();
        for data in [overlay.committed, overlay.own].into_iter().flatten() {
            let scan = Scan::new(&self.engine, &table.relaxed(), data, self.view.snapshot.id);
            let mut rows = scan.read(&[Output::Column(position)], &nulls).await?;
            while let Some(batch) = rows.try_next().await? {
                if !column.nullable && batch.column(0).null_count() > 0 {
                    return Err(table.null_in(column));
                }
            }
        }
        let pending = self.pending(table);
        pending.reads.extend(nulls);
        pending.decisive = pending.reads.len();
        Ok(())
    }
}
