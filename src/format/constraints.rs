//! CHECK constraints and append-only tables. The format has neither, so they are tags, which other engines ignore.

use std::collections::HashSet;

use super::names::{self, fold};
use super::table::Table;
use crate::error::{Result, bail, error, sqlstate};

/// How the tag of a CHECK constraint begins. Its name follows, and its value is the condition in stored SQL.
pub const CHECK_TAG: &str = "rowlake_check_";
pub const APPEND_ONLY_TAG: &str = "rowlake_append_only";

impl Table {
    /// The name and the condition of each CHECK constraint, in order of name.
    pub fn checks(&self) -> impl Iterator<Item = (&str, &str)> {
        self.tags.iter().filter_map(|(key, sql)| Some((key.strip_prefix(CHECK_TAG)?, sql.as_str())))
    }

    fn check_named(&self, name: &str) -> Option<&str> {
        self.checks().map(|(own, _)| own).find(|own| own.eq_ignore_ascii_case(name))
    }

    pub fn has_check(&self, name: &str) -> bool {
        self.check_named(name).is_some()
    }

    /// A free name for a constraint on these columns, as DuckDB makes it.
    pub fn new_check_name(&self, columns: &[usize]) -> String {
        let used = columns.iter().map(|position| self.columns()[*position].name.as_str());
        let stem = Vec::from_iter([self.name.table.as_str()].into_iter().chain(used)).join("_");
        let mut taken = HashSet::from_iter(self.checks().map(|(name, _)| fold(name)));
        names::unique(&format!("{stem:.48}_check"), &mut taken)
    }

    pub fn add_check(&mut self, name: &str, sql: String) -> Result<()> {
        names::check("constraint", name)?;
        if let Some(taken) = self.check_named(name) {
            bail!(AlreadyExists, "table {} already has a constraint {taken}", self.name);
        }
        self.tags.insert(format!("{CHECK_TAG}{name}"), sql);
        Ok(())
    }

    pub fn drop_check(&mut self, name: &str) -> Result<()> {
        let Some(key) = self.check_named(name).map(|own| format!("{CHECK_TAG}{own}")) else {
            let hint = names::suggestion(name, self.checks().map(|(name, _)| name));
            bail!(NotFound, "table {} has no CHECK constraint {name}{hint}", self.name);
        };
        self.tags.remove(&key);
        Ok(())
    }

    /// Whether rows that passed the constraints of an earlier definition are sure to pass these.
    pub fn checks_no_more_than(&self, earlier: &Table) -> bool {
        let keeps_types = || {
            let mut columns = earlier.columns().iter();
            columns.all(|old| self.layout.column(old.id).is_none_or(|new| new.ty == old.ty && new.name == old.name))
        };
        self.checks().next().is_none()
            || (self.checks().all(|check| earlier.checks().any(|known| known == check)) && keeps_types())
    }

    pub fn is_append_only(&self) -> bool {
        self.tags.contains_key(APPEND_ONLY_TAG)
    }

    /// Refuses to take rows out of an append-only table. `how` is as in "its rows cannot be ..".
    pub fn check_rows_removable(&self, how: &str) -> Result<()> {
        if self.is_append_only() {
            let refusal = error!(Invalid, "table {} is append-only, so its rows cannot be {how}", self.name);
            return Err(refusal.coded(sqlstate::APPEND_ONLY));
        }
        Ok(())
    }
}
