//! The tables of inlined rows and of inlined deletions.

use std::sync::Arc;

use arrow::array::Int64Array;

use crate::catalog::batch::{Action, Field, Kind, Param, Role, Write, row};
use crate::catalog::rows::{Cell, Row, Rows};
use crate::catalog::{Batch, Catalog, CatalogConnection};
use crate::error::{ErrorKind, Result, bail};
use crate::format::column::{Column, ColumnType};
use crate::format::files::Deletion;
use crate::format::ids::{FileId, SnapshotId, TableId};
use crate::format::inlined::{InlinedRows, InlinedTable, SYSTEM_BYTES, SYSTEM_COLUMNS, VersionKey, deletions_table};
use crate::format::names::quote;
use crate::format::snapshot::Snapshot;
use crate::format::types::LeafType;
use crate::format::value::{Value, in_range};
use crate::format::{batches, text};

/// Rows decoded between two chances for other tasks to run. DataFusion would copy smaller parts into batches of this size.
const PART_ROWS: usize = 8192;
/// So many rows tell how many make a page.
const SAMPLE_ROWS: usize = 256;
const PAGE_BYTES: usize = 8 << 20;
const MOST_PAGE_ROWS: usize = 16 * PART_ROWS;

/// How the format inlines each type.
fn kind(ty: &ColumnType) -> Kind {
    use LeafType::*;
    let Some(ty) = ty.leaf() else { return Kind::Text };
    match ty {
        Boolean => Kind::Boolean,
        Int8 | Int16 => Kind::SmallInt,
        Int32 | UInt8 | UInt16 => Kind::Integer,
        Int64 | UInt32 => Kind::BigInt,
        Float32 => Kind::Real,
        Float64 => Kind::Double,
        Decimal { precision, scale } => Kind::Numeric(precision, scale),
        Time => Kind::Time,
        Uuid => Kind::Uuid,
        TimeTz => Kind::TimeTz,
        Interval => Kind::Interval,
        UInt64 | Int128 | UInt128 | Date | TimeNs | Timestamp(_) | TimestampTz | TimestampTzNs => Kind::Text,
        Varchar | Json => Kind::AnyText,
        Blob | Geometry | Variant => Kind::Blob,
    }
}

fn encode(value: Option<Value<'_>>, ty: &ColumnType) -> Param {
    match (value, kind(ty)) {
        (None, _) => Param::Null,
        (Some(Value::Int(int)), Kind::Boolean | Kind::SmallInt | Kind::Integer | Kind::BigInt) => {
            Param::Int(int as i64)
        }
        (Some(Value::Float(float)), _) => Param::Float(float),
        (Some(Value::Bytes(bytes)), Kind::Blob) => Param::Blob(bytes.into_owned()),
        (Some(value), _) => Param::Text(text::nested::format(&value, ty)),
    }
}

/// `None` for a cell that is not a value of the type.
fn decode<'a>(cell: Cell<'a>, ty: &ColumnType) -> Option<Option<Value<'a>>> {
    let value = match (cell, ty.leaf()) {
        (Cell::Null, _) => return Some(None),
        (Cell::Int(int), Some(leaf)) => {
            (leaf.scale() == 0 && in_range(int.into(), leaf)).then_some(Value::Int(int.into()))
        }
        (Cell::Float(float), Some(leaf)) => leaf.is_float().then_some(Value::Float(float)),
        (Cell::Bytes(bytes), Some(LeafType::Blob | LeafType::Geometry)) => Some(Value::Bytes(bytes.into())),
        (Cell::Bytes(bytes), _) => text::nested::parse_inlined(str::from_utf8(bytes).ok()?, ty),
        _ => None,
    };
    value.map(Some)
}

fn selected(column: &Column) -> String {
    let name = quote(&column.name);
    match kind(&column.ty) {
        // Only a dropped column can be of such a type in a table that is read.
        _ if column.ty.contains(&|ty| matches!(ty, ColumnType::Unknown(_))) => "CAST(NULL AS VARCHAR)".to_owned(),
        kind if kind.is_spelled() => format!("CAST({name} AS VARCHAR) AS {name}"),
        _ => name,
    }
}

fn decode_rows(source: &Arc<InlinedTable>, rows: &[Row<'_>], newest: SnapshotId) -> Result<InlinedRows> {
    let column = |(index, column): (usize, &Column)| {
        let has_variants = column.ty.contains(&|ty| ty.leaf() == Some(LeafType::Variant));
        if has_variants && rows.iter().any(|row| row.cell(3 + index) != Cell::Null) {
            bail!(
                Unsupported,
                "inlined variants, as in column {:?} of {}, are not supported; have DuckDB flush the table",
                column.name,
                source.name
            );
        }
        column.ty.build(rows.iter().map(|row| row.decode(3 + index, |cell| decode(cell, &column.ty))))
    };
    let columns = source.layout.columns.iter().enumerate().map(column).collect::<Result<_>>()?;
    let ints = |read: &dyn Fn(&Row<'_>) -> Result<i64>| {
        rows.iter().map(read).collect::<Result<Vec<_>>>().map(Int64Array::from)
    };
    Ok(InlinedRows {
        source: source.clone(),
        values: batches::new(source.layout.arrow.clone(), columns, rows.len())?,
        row_ids: ints(&|row| row.counter(0))?,
        begins: ints(&|row| row.up_to(1, newest))?,
        ends: ints(&|row| Ok(row.end(2, newest)?.0))?,
    })
}

fn index_on_row_id(table: &str) -> String {
    let index = quote(&table.replacen("ducklake", "rowlake_row_id", 1));
    format!("CREATE INDEX IF NOT EXISTS {index} ON {} (row_id)", quote(table))
}

impl CatalogConnection {
    /// The tables that hold a table's inlined rows, oldest first.
    pub async fn inlined_tables(&mut self, table: TableId) -> Result<Vec<Arc<InlinedTable>>> {
        // The layout is that of the table when the version began. DuckDB records no beginning for an
        // inlined table that it creates late, and then the nearest earlier version has the layout.
        let schema = self.schema();
        let columns = format!(
            "table_name, schema_version, coalesce(\
               (SELECT max(begin_snapshot) FROM {schema}.ducklake_schema_versions v \
                WHERE v.table_id = $1 AND v.schema_version <= i.schema_version), \
               (SELECT min(begin_snapshot) FROM {schema}.ducklake_table WHERE table_id = $1)) AS begin_snapshot, \
             EXISTS (SELECT 1 FROM {schema}.ducklake_schema_versions v \
               WHERE v.table_id = $1 AND v.schema_version = i.schema_version AND begin_snapshot >= 0)"
        );
        let rest = "i WHERE table_id = $1 ORDER BY schema_version";
        let rows = self.select(&columns, "ducklake_inlined_data_tables", rest, &[table.into()]).await?;
        let listed: Vec<(String, i64, SnapshotId, bool)> = rows
            .of("ducklake_inlined_data_tables or ducklake_schema_versions")
            .map(|row| Ok((row.get(0)?, row.counter(1)?, row.get(2)?, row.get(3)?)))?;
        let mut tables: Vec<Arc<InlinedTable>> = Vec::new();
        for (name, schema_version, at, is_recorded) in listed {
            if !name.starts_with("ducklake_inlined_data_") {
                bail!(Corrupt, "catalog table ducklake_inlined_data_tables lists {name:?}, which is no inlined table");
            }
            let layout = self.layout(table, at).await?.bare();
            if layout.columns.is_empty() {
                bail!(Corrupt, "catalog table ducklake_column has no columns for the inlined table {name}");
            }
            // The wrong layout would hide columns, and a flush would then lose them.
            if !is_recorded {
                let sample = self.select("*", &name, "LIMIT 1", &[]).await?;
                if sample.first().is_some() && sample.width() != SYSTEM_COLUMNS.len() + layout.columns.len() {
                    bail!(
                        Corrupt,
                        "catalog table ducklake_schema_versions lacks the version of the inlined table {name}"
                    );
                }
            }
            // A table listed twice must not be read twice.
            if tables.iter().all(|earlier| earlier.name != name) {
                tables.push(Arc::new(InlinedTable { name, schema_version, layout }));
            }
        }
        Ok(tables)
    }

    /// The names that the system columns have in this catalog.
    fn system_columns(&self) -> [String; 3] {
        SYSTEM_COLUMNS.map(|name| format!("{}{name}", self.catalog.version().system_prefix()))
    }

    /// All row versions, in order of id. Many are read a page at a time, so that they are not held twice.
    pub async fn inlined_rows(&mut self, source: &Arc<InlinedTable>, newest: SnapshotId) -> Result<Vec<InlinedRows>> {
        let sample = self.chosen_rows(source, &format!("ORDER BY 1 LIMIT {SAMPLE_ROWS}"), &[], newest).await?;
        if sample.iter().map(InlinedRows::len).sum::<usize>() < SAMPLE_ROWS {
            return Ok(sample);
        }
        let rows_for_a_page = |like: &[InlinedRows]| {
            let [rows, bytes] = [InlinedRows::len, InlinedRows::bytes].map(|size| like.iter().map(size).sum::<usize>());
            (PAGE_BYTES * rows / bytes.max(1)).clamp(1, MOST_PAGE_ROWS) as u64
        };
        let (mut parts, mut rows, mut next) = (Vec::new(), rows_for_a_page(&{ sample }), Some(i64::MIN));
        while let Some(first) = next {
            let page;
            (page, next) = self.inlined_page(source, first, rows, newest).await?;
            rows = rows_for_a_page(&page);
            parts.extend(page);
        }
        Ok(parts)
    }

    /// The row versions from id `first` on.
    pub async fn inlined_rows_from(
        &mut self,
        source: &Arc<InlinedTable>,
        first: i64,
        newest: SnapshotId,
    ) -> Result<Vec<InlinedRows>> {
        let [id, ..] = self.system_columns();
        self.chosen_rows(source, &format!("WHERE {id} >= $1 ORDER BY 1"), &[first.into()], newest).await
    }

    /// The row versions that began after one snapshot, and by another.
    pub async fn inlined_rows_between(
        &mut self,
        source: &Arc<InlinedTable>,
        (after, last): (SnapshotId, SnapshotId),
        newest: SnapshotId,
    ) -> Result<Vec<InlinedRows>> {
        let [_, begin, _] = self.system_columns();
        let chosen = format!("WHERE {begin} > $1 AND {begin} <= $2 ORDER BY 1");
        self.chosen_rows(source, &chosen, &[after.into(), last.into()], newest).await
    }

    /// The earlier versions that ended after a snapshot, each with its end.
    pub async fn inlined_ends_after(
        &mut self,
        source: &InlinedTable,
        after: SnapshotId,
        newest: SnapshotId,
    ) -> Result<Vec<(SnapshotId, VersionKey)>> {
        let [id, begin, end] = self.system_columns();
        let rest = format!("WHERE {end} > $1 AND {begin} <= $1 ORDER BY 3, 1, 2");
        let rows = self.select(&format!("{id}, {begin}, {end}"), &source.name, &rest, &[after.into()]).await?;
        rows.map(|row| Ok((row.end(2, newest)?, (row.counter(0)?, row.up_to(1, newest)?))))
    }

    /// The versions of about so many rows from id `first` on, and the id that follows them, if any does.
    pub(in crate::catalog) async fn inlined_page(
        &mut self,
        source: &Arc<InlinedTable>,
        first: i64,
        rows: u64,
        newest: SnapshotId,
    ) -> Result<(Vec<InlinedRows>, Option<i64>)> {
        let [id, ..] = self.system_columns();
        let rest = format!("WHERE {id} > $1 ORDER BY 1 LIMIT 1 OFFSET $2");
        let found = self.select(&id, &source.name, &rest, &[first.into(), rows.into()]).await?;
        let next = found.first().map(|row| row.get(0)).transpose()?;
        let (chosen, params) = match next {
            Some(next) => (format!("WHERE {id} >= $1 AND {id} < $2 ORDER BY 1"), vec![first.into(), Param::Int(next)]),
            // A row without an id is damage, which must not go unseen.
            None => (format!("WHERE {id} >= $1 OR {id} IS NULL ORDER BY 1"), vec![first.into()]),
        };
        Ok((self.chosen_rows(source, &chosen, &params, newest).await?, next))
    }

    async fn chosen_rows(
        &mut self,
        source: &Arc<InlinedTable>,
        chosen: &str,
        params: &[Param],
        newest: SnapshotId,
    ) -> Result<Vec<InlinedRows>> {
        let values: Vec<_> = source.layout.columns.iter().map(selected).collect();
        let columns = [&self.system_columns()[..], &values].concat().join(", ");
        let rows: Rows =
            self.select(&columns, &source.name, chosen, params).await.map_err(|error| match error.kind() {
                ErrorKind::Corrupt => error.context(&source.name),
                _ => error,
            })?;
        let mut parts = Vec::new();
        for start in (0..rows.len()).step_by(PART_ROWS) {
            if start > 0 {
                tokio::task::yield_now().await;
            }
            parts.push(decode_rows(source, &rows.iter().skip(start).take(PART_ROWS).collect::<Vec<_>>(), newest)?);
        }
        Ok(parts)
    }

    /// Whether an inlined table has more than so many row versions.
    pub async fn has_rows_past(&mut self, source: &InlinedTable, count: u64) -> Result<bool> {
        self.has_any(&source.name, "LIMIT 1 OFFSET $1", &[count.into()]).await
    }

    /// Whether the table of a table's inlined deletions exists. It is listed nowhere.
    pub async fn has_inlined_deletions(&mut self, table: TableId) -> Result<bool> {
        self.has_table(&deletions_table(table)).await
    }

    /// A table's inlined deletions, by file: all, or those after a snapshot.
    pub async fn inlined_deletions(
        &mut self,
        table: TableId,
        head: Snapshot,
        after: Option<SnapshotId>,
    ) -> Result<Vec<(FileId, Deletion)>> {
        if !self.has_inlined_deletions(table).await? {
            return Ok(Vec::new());
        }
        let rest = after.map_or("", |_| "WHERE begin_snapshot > $1");
        // Here `row_id` is a position in the file.
        let rows = self
            .select("file_id, row_id, begin_snapshot", &deletions_table(table), rest, after.map(Param::from).as_slice())
            .await?;
        rows.map(|row| {
            let file = row.up_to(0, head.next_file_id - 1)?;
            Ok((file, Deletion { position: row.get(1)?, snapshot: row.up_to(2, head.id)? }))
        })
    }

    /// How many row versions and deletions of a table wait for a flush.
    pub async fn backlog(&mut self, table: TableId) -> Result<u64> {
        let listed =
            self.select("table_name", "ducklake_inlined_data_tables", "WHERE table_id = $1", &[table.into()]).await?;
        let mut names: Vec<String> = listed.map(|row| row.get(0))?;
        if self.has_inlined_deletions(table).await? {
            names.push(deletions_table(table));
        }
        let mut backlog = 0;
        for name in names {
            let rows = self.select("count(*)", &name, "", &[]).await?;
            backlog += rows.first().map_or(Ok(0), |row| row.get::<u64>(0))?;
        }
        Ok(backlog)
    }

    /// About the memory that a table's inlined rows take, of those that began by a snapshot, and when the first began.
    /// Neither database reads a long value for its length.
    pub async fn backlog_bytes(&mut self, table: TableId, last: SnapshotId) -> Result<(u64, SnapshotId)> {
        let (mut bytes, mut first, [_, begin, _]) = (0, last, self.system_columns());
        for source in self.inlined_tables(table).await? {
            let columns = &source.layout.columns;
            let long =
                columns.iter().filter(|column| matches!(kind(&column.ty), Kind::Text | Kind::AnyText | Kind::Blob));
            let lengths = long.map(|column| format!(", coalesce(sum(octet_length({})), 0)", quote(&column.name)));
            let fixed = SYSTEM_BYTES + 12 * columns.len();
            let totals = format!("min({begin}) AS {begin}, count(*) * {fixed}{}", String::from_iter(lengths));
            let rows = self.select(&totals, &source.name, &format!("WHERE {begin} <= $1"), &[last.into()]).await?;
            for row in rows.iter() {
                first = row.up_to::<Option<SnapshotId>>(0, last)?.map_or(first, |own| own.min(first));
                bytes += (1..rows.width()).map(|index| row.get::<u64>(index)).sum::<Result<u64>>()?;
            }
        }
        Ok((bytes, first))
    }

    /// The inlined tables that a later one had replaced by the oldest snapshot. Until then a DuckDB that
    /// has cached their names would miss them when it travels in time.
    pub async fn superseded_inlined_tables(&mut self, table: TableId) -> Result<Vec<String>> {
        let oldest =
            format!("SELECT schema_version FROM {}.ducklake_snapshot ORDER BY snapshot_id LIMIT 1", self.schema());
        let rest = format!("WHERE table_id = $1 AND schema_version <= ({oldest}) ORDER BY schema_version DESC");
        let rows = self.select("table_name", "ducklake_inlined_data_tables", &rest, &[table.into()]).await?;
        let names: Vec<String> = rows.map(|row| row.get(0))?;
        Ok(names.iter().filter(|name| names.first() != Some(name)).cloned().collect())
    }

    /// The tables that have more than one inlined table.
    pub async fn tables_with_superseded(&mut self) -> Result<Vec<TableId>> {
        let rest = "GROUP BY table_id HAVING count(DISTINCT table_name) > 1";
        self.select("table_id", "ducklake_inlined_data_tables", rest, &[]).await?.map(|row| row.get(0))
    }

    /// Gives the inlined tables that another engine made the index that ours have.
    pub(in crate::catalog) async fn index_inlined_tables(&mut self, batch: &mut Batch) -> Result<()> {
        let listed = self.select("table_name", "ducklake_inlined_data_tables", "", &[]).await?;
        for name in listed.map::<String, Vec<_>>(|row| row.get(0))? {
            if self.has_table(&name).await? {
                batch.statements.push(index_on_row_id(&name));
            }
        }
        Ok(())
    }
}

impl Batch {
    pub fn create_inlined_table(&mut self, catalog: &Catalog, table: TableId, inlined: &InlinedTable) {
        let declare =
            |column: &Column| format!(", {} {}", quote(&column.name), catalog.driver.type_name(kind(&column.ty)));
        let columns: String = inlined.layout.columns.iter().map(declare).collect();
        let name = quote(&inlined.name);
        self.statements
            .push(format!("CREATE TABLE {name} (row_id BIGINT, begin_snapshot BIGINT, end_snapshot BIGINT{columns})"));
        self.statements.push(index_on_row_id(&inlined.name));
        self.push(row!(Insert "ducklake_inlined_data_tables" {
            Set table_id: BigInt = table,
            Set table_name: Text = &inlined.name,
            Set schema_version: BigInt = inlined.schema_version,
        }));
    }

    pub fn unlist_inlined_table(&mut self, table: TableId, name: &str) {
        self.push(row!(Delete "ducklake_inlined_data_tables" { Equal table_id: BigInt = table, Equal table_name: Text = name }));
    }

    pub fn add_inlined_rows(&mut self, rows: &InlinedRows) {
        let columns = &rows.source.layout.columns;
        let has_ends = rows.ends.values().iter().any(|end| *end != SnapshotId::NEVER.0);
        let system = SYSTEM_COLUMNS.into_iter().take(2 + usize::from(has_ends));
        let system = system.map(|name| Field { name: name.into(), kind: Kind::BigInt, role: Role::Set });
        let own = columns.iter().map(|column| Field {
            name: column.name.clone().into(),
            kind: kind(&column.ty),
            role: Role::Set,
        });
        let fields: Vec<_> = system.chain(own).collect();
        let mut values = Vec::with_capacity(fields.len() * rows.len());
        for row in 0..rows.len() {
            values.extend([Param::Int(rows.row_ids.value(row)), Param::Int(rows.begins.value(row))]);
            values
                .extend(has_ends.then(|| Some(rows.ends.value(row)).filter(|end| *end != SnapshotId::NEVER.0).into()));
            let cells = columns.iter().zip(rows.values.columns());
            values.extend(cells.map(|(column, array)| encode(column.ty.value_at(array, row), &column.ty)));
        }
        self.push(Write {
            action: Action::Insert,
            table: rows.source.name.clone().into(),
            fields: fields.into(),
            values,
        });
    }

    pub fn end_inlined_row(&mut self, source: &InlinedTable, (row_id, begin): VersionKey, at: SnapshotId) {
        self.push(row!(Update (source.name.clone()) {
            Equal row_id: BigInt = row_id,
            Equal begin_snapshot: BigInt = begin,
            Set end_snapshot: BigInt = at,
        }));
    }

    pub fn remove_inlined_row(&mut self, source: &InlinedTable, (row_id, begin): VersionKey) {
        self.push(
            row!(Delete (source.name.clone()) { Equal row_id: BigInt = row_id, Equal begin_snapshot: BigInt = begin }),
        );
    }

    /// Removes the row versions that began by `last`, once they are in a file.
    pub fn remove_inlined_rows(&mut self, source: &InlinedTable, last: SnapshotId) {
        self.push(row!(Delete (source.name.clone()) { AtMost begin_snapshot: BigInt = last }));
    }

    pub fn create_inlined_deletions(&mut self, table: TableId) {
        let name = deletions_table(table);
        self.statements
            .push(format!("CREATE TABLE IF NOT EXISTS {name} (file_id BIGINT, row_id BIGINT, begin_snapshot BIGINT)"));
    }

    pub fn add_inlined_deletion(&mut self, table: TableId, file: FileId, deletion: Deletion) {
        self.push(row!(Insert (deletions_table(table)) {
            Set file_id: BigInt = file,
            Set row_id: BigInt = deletion.position,
            Set begin_snapshot: BigInt = deletion.snapshot,
        }));
    }

    /// Removes a file's inlined deletions up to `last`, once they are in a delete file.
    pub fn remove_inlined_deletions(&mut self, table: TableId, file: FileId, last: SnapshotId) {
        self.push(row!(Delete (deletions_table(table)) { Equal file_id: BigInt = file, AtMost begin_snapshot: BigInt = last }));
    }
}
