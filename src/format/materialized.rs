//! Materialized views as they are stored. The format has none, so each is a table with two tags, which other engines ignore.
//!
//! Tags have history. So every snapshot has a view's rows together with the snapshot that they were computed from.

use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::column::{Column, flatten};
use super::definitions::{Definition, Definitions, Schema};
use super::ids::{ColumnId, SnapshotId};
use super::names::TableName;
use super::options::Span;
use super::routines::MacroKind;
use super::table::Table;
use super::zones::Zone;
use crate::error::{Result, bail, error};

/// Holds a [`MaterializedView`]. The other two tags begin as it does.
pub const VIEW_TAG: &str = "rowlake_materialized_view";
/// Holds a [`Refresh`].
pub const REFRESH_TAG: &str = "rowlake_materialized_view_refresh";
/// Marks a table of running totals, and holds the UUID of its view.
pub const STATE_TAG: &str = "rowlake_materialized_view_state";
/// The schema of those tables, which listings leave out.
pub const STATE_SCHEMA: &str = "rowlake_internal";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Incremental,
    Full,
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Incremental => "incremental",
            Self::Full => "full",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct MaterializedView {
    /// The query, as a view stores it.
    pub sql: String,
    pub aliases: Vec<String>,
    /// `None` for UTC.
    pub zone: Option<String>,
    pub mode: Mode,
    pub target_lag: Option<String>,
    /// What the query's names meant when its rows were computed.
    pub needs: Vec<Need>,
    /// Whether it also reads what `needs` cannot name: a table function, or a past snapshot.
    pub is_opaque: bool,
}

/// How a view's rows came to be.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Refresh {
    /// The snapshot that they were computed from. `None` if that was a transaction's own work.
    pub snapshot: Option<SnapshotId>,
    /// In microseconds. `None` while the rows are of no use, as after a purge.
    pub time: Option<i64>,
    pub was_incremental: bool,
    /// Of them and the running totals together.
    #[serde(default)]
    pub tally: Tally,
    /// How often the history of the view or of what it reads has been rewritten.
    pub amendments: u64,
}

/// What some rows come to, in whatever order.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub rows: u64,
    /// The sum of each row's.
    pub hash: u64,
}

impl Tally {
    pub fn with(self, other: Self) -> Self {
        Self { rows: self.rows.wrapping_add(other.rows), hash: self.hash.wrapping_add(other.hash) }
    }

    pub fn without(self, other: Self) -> Self {
        Self { rows: self.rows.wrapping_sub(other.rows), hash: self.hash.wrapping_sub(other.hash) }
    }
}

/// A table, a view or a macro that a query uses.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Need {
    pub name: TableName,
    pub object: Needed,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Needed {
    Table {
        uuid: Uuid,
        /// The query does not see the columns that were added after this one, so its `*` stays what it was.
        last_column: ColumnId,
        /// The id, the name and the type of each column that it uses, and of each field in those.
        fields: Vec<(ColumnId, String, String)>,
    },
    View(Uuid),
    /// With the text of each overload.
    Macro(Vec<String>),
}

pub fn fields_of(columns: &[Column]) -> Vec<(ColumnId, String, String)> {
    flatten(columns).into_iter().map(|(field, _)| (field.id, field.name.clone(), field.ty.catalog_name())).collect()
}

impl Need {
    /// Whether it is of this definition.
    pub fn is_of(&self, definition: &Definition) -> bool {
        match (&self.object, definition) {
            (Needed::Table { uuid, .. }, Definition::Table(table)) => *uuid == table.uuid,
            (Needed::View(uuid), Definition::View(view)) => *uuid == view.uuid,
            (Needed::Macro(bodies), Definition::Macro(routine)) => {
                self.name == routine.name && routine.overloads.iter().map(|overload| &overload.sql).eq(bodies)
            }
            _ => false,
        }
    }

    /// What it would lose if its definition became `new`, or with `None` were dropped. A view that `stores_structs` has no
    /// room for a new field.
    pub fn lost_by(&self, old: &Definition, new: Option<&Definition>, stores_structs: bool) -> Option<String> {
        match (&self.object, new) {
            (_, new) if new.and_then(Definition::place).is_none_or(|(_, name)| *name != self.name) => {
                // Another engine may have renamed it, and it can be given its name again.
                (new.is_none() || old.place().is_some_and(|(_, name)| *name == self.name)).then(|| old.to_string())
            }
            (Needed::Table { fields, .. }, Some(Definition::Table(new))) => {
                let (had, has) = (old.as_table().map(|old| fields_of(old.columns()))?, fields_of(new.columns()));
                let has_grown = |id: ColumnId| {
                    let sizes = [old.as_table(), Some(new)]
                        .map(|table| Some(fields_of(std::slice::from_ref(table?.layout.column(id)?)).len()));
                    stores_structs && sizes[0] < sizes[1]
                };
                let (_, lost, _) =
                    fields.iter().find(|field| had.contains(field) && (!has.contains(field) || has_grown(field.0)))?;
                Some(format!("column {lost:?} of {old}"))
            }
            _ => None,
        }
    }

    /// The table that it names, if that is still the same one.
    pub fn table<'a>(&self, definitions: &'a Definitions) -> Option<&'a Arc<Table>> {
        definitions.find(&self.name).filter(|found| self.is_of(found))?.as_table()
    }

    /// Whether its name still means what it did.
    pub fn is_met(&self, definitions: &Definitions) -> bool {
        let macros = [MacroKind::Scalar, MacroKind::Table].map(|kind| definitions.find_macro(&self.name, kind));
        let macros = macros.into_iter().flatten().map(|routine| Definition::Macro(routine.clone()));
        definitions.find(&self.name).cloned().into_iter().chain(macros).any(|found| self.is_of(&found))
    }
}

impl MaterializedView {
    pub fn zone(&self) -> Result<Option<Zone>> {
        self.zone.as_deref().map(Zone::parse).transpose()
    }

    pub fn target_lag(&self) -> Result<Option<Duration>> {
        let parse = |text: &str| match text.parse() {
            Ok(Span(lag)) => Ok(lag),
            Err(()) => Err(error!(Invalid, "target_lag must be an interval such as '5 minutes', not {text:?}")),
        };
        self.target_lag.as_deref().map(parse).transpose()
    }
}

/// Reads the value of one of the tags.
pub fn from_tag<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|cause| error!(Corrupt, "its tags in the catalog cannot be read: {cause}"))
}

pub fn to_tag(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|cause| error!(Internal, "a view cannot be stored: {cause}"))
}

/// The name of one of a view's tables of running totals.
pub fn state_name(view: Uuid, number: usize) -> TableName {
    TableName::new(STATE_SCHEMA, format!("state_{}_{number}", view.simple()))
}

impl Table {
    pub fn is_materialized_view(&self) -> bool {
        self.tags.contains_key(VIEW_TAG)
    }

    /// The UUID of the view whose running totals it holds, if it does.
    pub fn state_of(&self) -> Option<Uuid> {
        self.tags.get(STATE_TAG)?.parse().ok()
    }

    /// Whether only a refresh writes to it.
    pub fn is_derived(&self) -> bool {
        self.is_materialized_view() || self.tags.contains_key(STATE_TAG)
    }

    pub fn materialized_view(&self) -> Result<(MaterializedView, Refresh)> {
        let Some(definition) = self.tags.get(VIEW_TAG) else {
            bail!(Invalid, "{} is a table, not a materialized view", self.name)
        };
        let read = || Ok((from_tag(definition)?, self.tags.get(REFRESH_TAG).map(|tag| from_tag(tag)).transpose()?));
        let (view, refresh) = read().map_err(|error| self.blame_view(error))?;
        Ok((view, refresh.unwrap_or_default()))
    }

    pub fn as_incremental_view(&self) -> Option<MaterializedView> {
        from_tag(self.tags.get(VIEW_TAG)?).ok().filter(|view: &MaterializedView| view.mode == Mode::Incremental)
    }

    pub fn blame_view(&self, error: crate::error::Error) -> crate::error::Error {
        error.context(format_args!("materialized view {}", self.name))
    }

    /// Refuses to treat a view as a table. `how` is as in "it cannot be ..".
    pub fn check_not_derived(&self, how: &str) -> Result<()> {
        if self.is_derived() {
            let what = if self.is_materialized_view() { "a" } else { "part of a" };
            bail!(Invalid, "{} is {what} materialized view, and cannot be {how}", self.name);
        }
        Ok(())
    }
}

impl Definition {
    pub fn as_table(&self) -> Option<&Arc<Table>> {
        if let Self::Table(table) = self { Some(table) } else { None }
    }

    /// Whether listings show it.
    pub fn is_listed(&self) -> bool {
        match self {
            Self::Schema(schema) => schema.name != STATE_SCHEMA,
            other => other.place().is_none_or(|(_, name)| name.schema != STATE_SCHEMA),
        }
    }
}

impl Definitions {
    pub fn listed_schemas(&self) -> impl Iterator<Item = &Arc<Schema>> {
        self.schemas().filter(|schema| schema.name != STATE_SCHEMA)
    }

    pub fn listed_tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.tables().filter(|table| table.name.schema != STATE_SCHEMA)
    }

    /// Oldest first, and so each after those that it reads.
    pub fn materialized_views(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.tables().filter(|table| table.is_materialized_view())
    }

    pub fn materialized_view(&self, name: &TableName) -> Result<&Arc<Table>> {
        match self.find(name) {
            Some(Definition::Table(table)) if table.is_materialized_view() => Ok(table),
            Some(other) => bail!(Invalid, "{name} is a {}, not a materialized view", other.kind()),
            None => Err(self.missing_relation("materialized view", name)),
        }
    }

    /// A table, and if it is an incremental view all the tables whose changes show in it.
    pub fn read_through<'a>(&'a self, table: &'a Arc<Table>) -> Vec<&'a Arc<Table>> {
        let (mut tables, mut next) = (vec![table], 0);
        while let Some(&table) = tables.get(next) {
            for need in table.as_incremental_view().map_or(Vec::new(), |view| view.needs) {
                tables.extend(need.table(self).filter(|source| tables.iter().all(|known| known.id != source.id)));
            }
            next += 1;
        }
        tables
    }

    /// The tables of a view's running totals.
    pub fn states_of(&self, view: Uuid) -> impl Iterator<Item = &Arc<Table>> {
        let all = self.find_schema(STATE_SCHEMA).into_iter().flat_map(|schema| self.relations(schema.id));
        all.filter_map(Definition::as_table).filter(move |table| table.state_of() == Some(view))
    }

    /// The views that use a definition, each with how it does. One whose tags are damaged uses nothing.
    pub fn dependents(&self, definition: &Definition) -> Vec<(Arc<Table>, Need)> {
        let need = |table: &Arc<Table>| {
            let (view, _) = table.materialized_view().ok()?;
            Some((table.clone(), view.needs.into_iter().find(|need| need.is_of(definition))?))
        };
        self.materialized_views().filter_map(need).collect()
    }
}
