//! Finding a lake in a database, creating one, and adding Rowlake's own tables to it.

use std::sync::Arc;

use super::batch::{Batch, Kind, row};
use super::{Access, Catalog, CatalogConnection, Location};
use crate::error::{Result, bail, error};
use crate::format::changes::Tag;
use crate::format::definitions::{Definition, Schema};
use crate::format::ids::{SchemaId, SnapshotId};
use crate::format::names::{MAIN_SCHEMA, quote};
use crate::format::options::{ENCRYPTED, Options, Scope};
use crate::format::snapshot::{CommitInfo, Instant, Snapshot};
use crate::format::version::FormatVersion;

pub(super) const FORMAT_TABLES: &str = include_str!("../../schema/ducklake_1.0.sql");
/// The types that the files in `schema/` use beside `VARCHAR`.
pub(super) const SCHEMA_TYPES: [(&str, Kind); 4] =
    [("BIGINT", Kind::BigInt), ("BOOLEAN", Kind::Boolean), ("UUID", Kind::Uuid), ("TIMESTAMPTZ", Kind::Instant)];
/// What leads to each layout of our own tables from the one before. A lake without them has layout 0.
pub(super) const MIGRATIONS: [&str; 5] = [
    include_str!("../../schema/rowlake_1.sql"),
    include_str!("../../schema/rowlake_2.sql"),
    include_str!("../../schema/rowlake_3.sql"),
    include_str!("../../schema/rowlake_4.sql"),
    include_str!("../../schema/rowlake_5.sql"),
];
const LAYOUT: usize = MIGRATIONS.len();
/// The table that a database has while a restore fills it.
pub(super) const UNFINISHED: &str = "rowlake_restoring";

/// Stops two live delete files for one data file, which DuckDB's conflict check can let through.
const ONE_DELETE_FILE: &str = "CREATE UNIQUE INDEX IF NOT EXISTS rowlake_one_live_delete_file \
    ON ducklake_delete_file (data_file_id) WHERE end_snapshot IS NULL";

/// What a lake is given if this open creates it.
pub struct NewLake {
    pub setup: Setup,
    /// In place of the catalog's.
    pub time: Option<Instant>,
    pub encrypted: bool,
}

/// What a lake was given when it was created.
#[derive(Debug, Clone)]
pub struct Setup {
    pub data_path: String,
    /// Whether the data path is the default folder, which moves with the catalog's file.
    pub data_beside_catalog: bool,
    /// The folder or URL that last got the lake's mark.
    pub marked_at: Option<String>,
}

impl Catalog {
    /// Checks that the database holds a lake that we understand, and readies it for `access`.
    /// `new` is only run if there is no lake. Nothing is written before the checks pass.
    pub async fn set_up(self: &Arc<Self>, access: Access, new: impl Future<Output = Result<NewLake>>) -> Result<Setup> {
        let (mut connection, mut planned) = (self.connection().await?, None);
        connection.read_clock().await?;
        match connection.inspect(access).await? {
            Some((setup, _)) if access == Access::Read || self.version().check_writable().is_err() => return Ok(setup),
            Some((setup, LAYOUT)) => {
                connection.prepare_for_writing().await?;
                return Ok(setup);
            }
            Some(_) => {}
            None => {
                connection.check_vacant().await?;
                if access != Access::Create {
                    bail!(NotFound, "catalog {} holds no lake", self.location);
                }
                match new.await {
                    Ok(new) => planned = Some(new),
                    Err(error) if !connection.has_table("ducklake_metadata").await? => return Err(error),
                    // The files that stand in its way may be those of another writer, who has made this very lake.
                    Err(_) => {}
                }
            }
        }
        connection.prepare_for_writing().await?;
        // Another writer may be doing the same, so look again under the lock.
        connection.begin_write().await?;
        let mut batch = Batch::default();
        let setup = match connection.inspect(access).await? {
            Some((setup, LAYOUT)) => {
                connection.end().await;
                return Ok(setup);
            }
            Some((setup, layout)) => {
                self.add_own_tables(&mut batch, layout, &setup, !connection.has_doubled_delete_files().await?);
                connection.index_inlined_tables(&mut batch).await?;
                setup
            }
            None => {
                let new = planned.ok_or_else(|| error!(NotFound, "catalog {} has lost its lake", self.location))?;
                self.create(&mut batch, &new)?;
                self.add_own_tables(&mut batch, 0, &new.setup, true);
                new.setup
            }
        };
        connection.commit(batch).await?;
        Ok(setup)
    }

    /// Whether a lake is sure to be there.
    pub async fn holds_lake(location: &Location) -> bool {
        let Ok(catalog) = Self::connect(location.clone(), Access::Read, None).await else { return false };
        let found = async { catalog.connection().await?.inspect(Access::Read).await }.await;
        catalog.close().await;
        matches!(found, Ok(Some(_)))
    }

    /// Refuses a database that a lake cannot be restored into.
    pub async fn check_vacant(self: &Arc<Self>) -> Result<()> {
        let mut connection = self.connection().await?;
        connection.check_no_lake().await?;
        connection.check_vacant().await
    }

    /// Gives a database that holds no lake the empty tables of one, in place of any that an earlier try has left.
    pub async fn begin_filling(self: &Arc<Self>) -> Result<()> {
        let (mut connection, mut batch) = (self.connection().await?, Batch::default());
        connection.prepare_for_writing().await?;
        connection.begin_write().await?;
        connection.check_no_lake().await?;
        if connection.has_table(UNFINISHED).await? {
            let mut names: Vec<String> =
                connection.query(self.driver.tables_query(), &[]).await?.map(|row| row.get(0))?;
            let is_ours = |name: &str| name == UNFINISHED || super::dump::all_tables().any(|(ours, _)| ours == name);
            names.retain(|name| is_ours(name) || name.starts_with("ducklake_inlined_"));
            batch.statements.extend(names.iter().map(|name| format!("DROP TABLE {}", quote(name))));
        }
        batch.statements.push(format!("CREATE TABLE {UNFINISHED} (id BIGINT)"));
        batch.statements.extend([FORMAT_TABLES].iter().chain(&MIGRATIONS).map(|ddl| self.in_own_types(ddl)));
        connection.apply(batch).await
    }

    fn create(&self, batch: &mut Batch, new: &NewLake) -> Result<()> {
        batch.statements.push(self.in_own_types(FORMAT_TABLES));
        let time = Some(new.time.unwrap_or_else(|| self.now()));
        let first = Snapshot { id: SnapshotId(0), schema_version: 0, next_catalog_id: 1, next_file_id: 0, time };
        let main = Definition::Schema(Schema::new(SchemaId(0), MAIN_SCHEMA)?.into());
        batch.define(None, &main, first.id);
        batch.add_snapshot(&first, &[Tag::Created(main)], &CommitInfo::default());
        let created_by = concat!("Rowlake ", env!("CARGO_PKG_VERSION"));
        for (key, value) in [
            ("version", FormatVersion::WRITTEN),
            ("created_by", created_by),
            ("data_path", &new.setup.data_path),
            (ENCRYPTED, &new.encrypted.to_string()),
        ] {
            batch.add_option(Scope::Lake, key, value);
        }
        Ok(())
    }

    pub(super) fn add_own_tables(&self, batch: &mut Batch, layout: usize, setup: &Setup, one_delete_file: bool) {
        batch.statements.extend(MIGRATIONS.iter().skip(layout).map(|migration| self.in_own_types(migration)));
        batch.statements.extend(one_delete_file.then(|| ONE_DELETE_FILE.to_owned()));
        for (key, value) in
            [("layout_version", &LAYOUT.to_string()), ("data_beside_catalog", &setup.data_beside_catalog.to_string())]
        {
            batch.put_own(key, value);
        }
    }

    fn in_own_types(&self, ddl: &str) -> String {
        SCHEMA_TYPES
            .into_iter()
            .fold(ddl.to_owned(), |ddl, (name, kind)| ddl.replace(name, &self.driver.type_name(kind)))
    }
}

impl Batch {
    fn put_own(&mut self, key: &str, value: &str) {
        self.push(row!(Upsert "rowlake_meta" { Equal key: Text = key, Set value: Text = value }));
    }

    pub fn set_marked_at(&mut self, data_path: &str) {
        self.put_own("marked_at", data_path);
    }
}

impl CatalogConnection {
    /// The lake's setup and the layout of our tables, or `None` if there is no lake.
    async fn inspect(&mut self, access: Access) -> Result<Option<(Setup, usize)>> {
        if !self.has_table("ducklake_metadata").await? {
            return Ok(None);
        }
        if self.has_table(UNFINISHED).await? {
            let location = &self.catalog.location;
            bail!(Invalid, "catalog {location} is that of a restore which has not finished; run the restore again");
        }
        let options: Options = self.options().await?;
        let location = self.catalog.location.clone();
        let Some(data_path) = options.get(Scope::Lake, "data_path") else {
            bail!(Corrupt, "catalog {location} records no data_path in ducklake_metadata");
        };
        let mut setup = Setup { data_path: data_path.to_owned(), data_beside_catalog: false, marked_at: None };
        let mut layout = 0;
        if self.has_table("rowlake_meta").await? {
            let rows = self.select("key, value", "rowlake_meta", "", &[]).await?;
            for (key, value) in rows.map::<(String, String), Vec<_>>(|row| Ok((row.get(0)?, row.get(1)?)))? {
                if key == "layout_version" {
                    layout = value.parse().unwrap_or(usize::MAX);
                }
                if layout > LAYOUT && access != Access::Read {
                    bail!(
                        Unsupported,
                        "catalog {location} has layout {value} of a later Rowlake; upgrade, or open it read-only"
                    );
                }
                setup.data_beside_catalog |= key == "data_beside_catalog" && value == "true";
                setup.marked_at = setup.marked_at.or((key == "marked_at").then_some(value));
            }
        }
        Ok(Some((setup, layout)))
    }

    async fn check_no_lake(&mut self) -> Result<()> {
        if self.has_table("ducklake_metadata").await? && !self.has_table(UNFINISHED).await? {
            bail!(AlreadyExists, "catalog {} already holds a lake", self.catalog.location);
        }
        Ok(())
    }

    pub(super) async fn has_doubled_delete_files(&mut self) -> Result<bool> {
        let doubled = "WHERE end_snapshot IS NULL GROUP BY data_file_id HAVING count(*) > 1";
        self.has_any("ducklake_delete_file", doubled, &[]).await
    }
}
