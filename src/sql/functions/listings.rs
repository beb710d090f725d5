//! `duckdb_tables()` and its kin, with DuckDB's columns.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Int32Array, Int64Array, ListBuilder, MapBuilder, RecordBatch, StringBuilder,
};

use crate::error::Result;
use crate::format::column::{Column, ColumnDefault, ColumnType, Container};
use crate::format::definitions::Definition;
use crate::format::names::quote_if_needed;
use crate::format::options::ENCRYPTED;
use crate::format::table::{COMMENT, Table, Tags};
use crate::format::types::LeafType;
use crate::sql::CATALOG;
use crate::sql::binder::context::Context;
use crate::sql::results::{batch, ints, texts};
use crate::sql::statements::describe::{catalogs, columns_of, create_statement};

pub const NAMES: [&str; 6] =
    ["duckdb_tables", "duckdb_columns", "duckdb_views", "duckdb_schemas", "duckdb_constraints", "duckdb_databases"];

/// A definition of the lake, or a temporary table.
#[derive(Clone, Copy)]
struct Entry<'a> {
    catalog: &'static str,
    holder: &'a Context<'a>,
    definition: &'a Definition,
}

impl<'a> Entry<'a> {
    fn table(self) -> Option<&'a Table> {
        if let Definition::Table(table) = self.definition { Some(table) } else { None }
    }

    fn is_view(self) -> bool {
        matches!(self.definition, Definition::View(_))
    }

    fn tags(self) -> Option<&'a Tags> {
        if let Definition::View(view) = self.definition { Some(&view.tags) } else { Some(&self.table()?.tags) }
    }

    fn is_temporary(self) -> bool {
        self.catalog != CATALOG
    }

    /// A view that cannot be planned has none, and one on this very listing would never finish.
    async fn columns(self) -> Vec<Column> {
        let is_listed = self.holder.within.is_empty() || !self.is_view();
        if is_listed { columns_of(self.holder, self.definition).await.unwrap_or_default() } else { Vec::new() }
    }

    fn sql(self, context: &Context<'_>) -> Option<String> {
        Some(create_statement(&context.about(self.is_temporary()), self.definition) + ";")
    }
}

pub async fn list(context: &Context<'_>, function: &str) -> Result<RecordBatch> {
    let mut all = Vec::new();
    for (catalog, holder) in catalogs(context) {
        all.extend(holder.view.definitions.all().filter(|found| found.is_listed()).map(|definition| Entry {
            catalog,
            holder,
            definition,
        }));
    }
    let only = |test: fn(&Entry<'_>) -> bool| Vec::from_iter(all.iter().copied().filter(test));
    match function {
        "duckdb_tables" => tables(context, only(|entry| entry.table().is_some())).await,
        "duckdb_views" => views(context, only(|entry| entry.is_view())).await,
        "duckdb_columns" => columns(only(|entry| entry.tags().is_some())).await,
        "duckdb_constraints" => constraints(&all),
        "duckdb_schemas" => schemas(&only(|entry| entry.definition.place().is_none())),
        _ => databases(context),
    }
}

fn flags<R>(rows: &[R], flag: impl Fn(&R) -> bool) -> ArrayRef {
    Arc::new(BooleanArray::from_iter(rows.iter().map(|row| Some(flag(row)))))
}

fn small<R>(rows: &[R], int: impl Fn(&R) -> Option<i32>) -> ArrayRef {
    Arc::new(Int32Array::from_iter(rows.iter().map(int)))
}

fn no_texts<R>(rows: &[R]) -> ArrayRef {
    texts(rows, |_| None::<&str>)
}

fn text_lists<R>(rows: &[R], items: impl Fn(&R) -> Vec<String>) -> ArrayRef {
    let mut lists = ListBuilder::new(StringBuilder::new());
    rows.iter().for_each(|row| lists.append_value(items(row).into_iter().map(Some)));
    Arc::new(lists.finish())
}

/// The comment has a column of its own.
fn maps<'a, R>(rows: &'a [R], tags: impl Fn(&'a R) -> Option<&'a Tags>) -> Result<ArrayRef> {
    let mut maps = MapBuilder::new(None, StringBuilder::new(), StringBuilder::new());
    for row in rows {
        for (key, value) in tags(row).into_iter().flatten().filter(|(key, _)| *key != COMMENT) {
            maps.keys().append_value(key);
            maps.values().append_value(value);
        }
        maps.append(true)?;
    }
    Ok(Arc::new(maps.finish()))
}

/// The six columns that say which table or view a row is about, and then some more.
fn about<R, const N: usize>(kind: &str, rows: &[(Entry<'_>, R)], more: [(&str, ArrayRef); N]) -> Result<RecordBatch> {
    let (name, oid) = (format!("{kind}_name"), format!("{kind}_oid"));
    let first = [
        ("database_name", texts(rows, |(entry, _)| Some(entry.catalog))),
        ("database_oid", ints(rows, |(entry, _)| entry.is_temporary().into())),
        ("schema_name", texts(rows, |(entry, _)| Some(&entry.definition.place()?.1.schema))),
        ("schema_oid", ints(rows, |(entry, _)| entry.definition.place().map_or(0, |(schema, _)| schema.0))),
        (&name, texts(rows, |(entry, _)| Some(entry.definition.name()))),
        (&oid, ints(rows, |(entry, _)| entry.definition.id())),
    ];
    Ok(RecordBatch::try_from_iter_with_nullable(
        first.into_iter().chain(more).map(|(name, values)| (name, values, true)),
    )?)
}

async fn tables(context: &Context<'_>, entries: Vec<Entry<'_>>) -> Result<RecordBatch> {
    let mut rows = Vec::new();
    for entry in entries {
        let Some(table) = entry.table() else { continue };
        let stats = entry.holder.engine.state().catalog.connection().await?.table_stats(table.id).await?;
        rows.push((entry, (table, stats.map_or(0, |(totals, _)| totals.record_count))));
    }
    let more = [
        ("comment", texts(&rows, |(entry, _)| entry.tags()?.get(COMMENT))),
        ("tags", maps(&rows, |(entry, _)| entry.tags())?),
        ("internal", flags(&rows, |_| false)),
        ("temporary", flags(&rows, |(entry, _)| entry.is_temporary())),
        ("has_primary_key", flags(&rows, |(_, (table, _))| table.key_ids().next().is_some())),
        ("estimated_size", ints(&rows, |(_, (_, size))| *size)),
        ("column_count", ints(&rows, |(_, (table, _))| table.columns().len() as i64)),
        ("index_count", ints(&rows, |(_, (table, _))| table.key_ids().next().is_some().into())),
        ("check_constraint_count", ints(&rows, |(_, (table, _))| table.checks().count() as i64)),
        ("sql", texts(&rows, |(entry, _)| entry.sql(context))),
    ];
    about("table", &rows, more)
}

async fn views(context: &Context<'_>, entries: Vec<Entry<'_>>) -> Result<RecordBatch> {
    let mut rows = Vec::new();
    for entry in entries {
        rows.push((entry, Some(entry.columns().await.len() as i64).filter(|width| *width > 0)));
    }
    let more = [
        ("comment", texts(&rows, |(entry, _)| entry.tags()?.get(COMMENT))),
        ("tags", maps(&rows, |(entry, _)| entry.tags())?),
        ("internal", flags(&rows, |_| false)),
        ("temporary", flags(&rows, |_| false)),
        ("column_count", Arc::new(Int64Array::from_iter(rows.iter().map(|(_, width)| *width)))),
        ("sql", texts(&rows, |(entry, _)| entry.sql(context))),
        ("is_bound", flags(&rows, |(_, width)| width.is_some())),
    ];
    about("view", &rows, more)
}

/// DuckDB's number for a type.
fn type_id(ty: &ColumnType) -> i64 {
    const IDS: [(&str, i64); 27] = [
        ("BOOLEAN", 10),
        ("TINYINT", 11),
        ("SMALLINT", 12),
        ("INTEGER", 13),
        ("BIGINT", 14),
        ("DATE", 15),
        ("TIME", 16),
        ("TIMESTAMP_S", 17),
        ("TIMESTAMP_MS", 18),
        ("TIMESTAMP", 19),
        ("TIMESTAMP_NS", 20),
        ("FLOAT", 22),
        ("DOUBLE", 23),
        ("BLOB", 26),
        ("INTERVAL", 27),
        ("UTINYINT", 28),
        ("USMALLINT", 29),
        ("UINTEGER", 30),
        ("UBIGINT", 31),
        ("TIMESTAMP WITH TIME ZONE", 32),
        ("TIME WITH TIME ZONE", 34),
        ("TIME_NS", 35),
        ("UHUGEINT", 49),
        ("HUGEINT", 50),
        ("UUID", 54),
        ("GEOMETRY", 60),
        ("VARIANT", 109),
    ];
    match ty {
        ColumnType::Leaf(LeafType::Decimal { .. }) => 21,
        ColumnType::Leaf(LeafType::Varchar | LeafType::Json) => 25,
        ColumnType::Nested(Container::Struct, _) => 100,
        ColumnType::Nested(Container::List, _) => 101,
        ColumnType::Nested(Container::Map, _) => 102,
        other => IDS.iter().find(|(name, _)| *name == other.to_string()).map_or(0, |(_, id)| *id),
    }
}

/// The precision of a number, its radix, and its scale.
fn digits(column: &Column) -> Option<[i32; 3]> {
    Some(match column.ty.leaf()? {
        LeafType::Decimal { precision, scale } => [precision.into(), 10, scale.into()],
        LeafType::Int8 => [8, 2, 0],
        LeafType::Int16 => [16, 2, 0],
        LeafType::Int32 => [32, 2, 0],
        LeafType::Int64 => [64, 2, 0],
        LeafType::Int128 => [128, 2, 0],
        LeafType::Float32 => [24, 2, 0],
        LeafType::Float64 => [53, 2, 0],
        _ => return None,
    })
}

async fn columns(entries: Vec<Entry<'_>>) -> Result<RecordBatch> {
    let mut rows = Vec::new();
    for entry in entries {
        rows.extend(entry.columns().await.into_iter().zip(1..).map(|column| (entry, column)));
    }
    let digits = |part: usize| small(&rows, |(_, (column, _))| Some(digits(column)?[part]));
    let more = [
        ("column_name", texts(&rows, |(_, (column, _))| Some(&column.name))),
        ("column_index", small(&rows, |(_, (_, index))| Some(*index))),
        ("comment", texts(&rows, |(entry, (column, _))| entry.table()?.column_comments.get(&column.id))),
        ("internal", flags(&rows, |_| false)),
        ("column_default", texts(&rows, |(_, (column, _))| column.default.as_ref().map(ColumnDefault::sql))),
        ("is_nullable", flags(&rows, |(_, (column, _))| column.nullable)),
        ("data_type", texts(&rows, |(_, (column, _))| Some(column.ty.to_string()))),
        ("data_type_id", ints(&rows, |(_, (column, _))| type_id(&column.ty))),
        ("character_maximum_length", small(&rows, |_| None)),
        ("numeric_precision", digits(0)),
        ("numeric_precision_radix", digits(1)),
        ("numeric_scale", digits(2)),
    ];
    about("table", &rows, more)
}

struct Constraint {
    kind: &'static str,
    name: String,
    condition: Option<String>,
    /// By position, and by name.
    columns: Vec<(usize, String)>,
}

impl Constraint {
    fn all_of(entry: Entry<'_>) -> Vec<Self> {
        let Some(table) = entry.table() else { return Vec::new() };
        let new = |kind, name, condition, positions: Vec<usize>| {
            let named = |position: usize| (position, table.columns()[position].name.clone());
            Self { kind, name, condition, columns: positions.into_iter().map(named).collect() }
        };
        let made_up = |kind, ending: &str, positions: Vec<usize>| {
            let used = Vec::from_iter(positions.iter().map(|position| table.columns()[*position].name.as_str()));
            new(kind, format!("{}_{}_{ending}", table.name.table, used.join("_")), None, positions)
        };
        let key = Some(Vec::from_iter(table.key_ids().filter_map(|id| table.layout.position(id))));
        let key = key.filter(|key| !key.is_empty()).map(|key| made_up("PRIMARY KEY", "pkey", key));
        let required = (0..table.columns().len()).filter(|position| !table.columns()[*position].nullable);
        let checks = table.checks().map(|(name, sql)| {
            let used = entry.holder.engine.plan_check(table, name, sql).map(|check| check.columns);
            new("CHECK", name.to_owned(), Some(format!("({sql})")), used.unwrap_or_default())
        });
        key.into_iter()
            .chain(required.map(|position| made_up("NOT NULL", "not_null", vec![position])))
            .chain(checks)
            .collect()
    }

    fn text(&self) -> String {
        let columns = Vec::from_iter(self.columns.iter().map(|(_, name)| quote_if_needed(name))).join(", ");
        match self.kind {
            "NOT NULL" => self.kind.to_owned(),
            kind => format!("{kind}({})", self.condition.as_ref().unwrap_or(&columns)),
        }
    }
}

fn constraints(entries: &[Entry<'_>]) -> Result<RecordBatch> {
    let each =
        entries.iter().flat_map(|entry| Constraint::all_of(*entry).into_iter().zip(0..).map(|own| (*entry, own)));
    let (rows, mut positions) = (Vec::from_iter(each), ListBuilder::new(Int64Array::builder(0)));
    for (_, (constraint, _)) in &rows {
        positions.append_value(constraint.columns.iter().map(|(position, _)| Some(*position as i64)));
    }
    let names = |constraint: &Constraint| constraint.columns.iter().map(|(_, name)| name.clone()).collect();
    let more = [
        ("constraint_index", ints(&rows, |(_, (_, index))| *index)),
        ("constraint_type", texts(&rows, |(_, (constraint, _))| Some(constraint.kind))),
        ("constraint_text", texts(&rows, |(_, (constraint, _))| Some(constraint.text()))),
        ("expression", texts(&rows, |(_, (constraint, _))| constraint.condition.as_ref())),
        ("constraint_column_indexes", Arc::new(positions.finish())),
        ("constraint_column_names", text_lists(&rows, |(_, (constraint, _))| names(constraint))),
        ("constraint_name", texts(&rows, |(_, (constraint, _))| Some(&constraint.name))),
        ("referenced_table", no_texts(&rows)),
        ("referenced_column_names", text_lists(&rows, |_| Vec::new())),
    ];
    about("table", &rows, more)
}

fn schemas(rows: &[Entry<'_>]) -> Result<RecordBatch> {
    batch([
        ("oid", ints(rows, |entry| entry.definition.id())),
        ("database_name", texts(rows, |entry| Some(entry.catalog))),
        ("database_oid", ints(rows, |entry| entry.is_temporary().into())),
        ("schema_name", texts(rows, |entry| Some(entry.definition.name()))),
        ("comment", no_texts(rows)),
        ("tags", maps(rows, |_| None)?),
        ("internal", flags(rows, |entry| entry.is_temporary())),
        ("sql", no_texts(rows)),
    ])
}

fn databases(context: &Context<'_>) -> Result<RecordBatch> {
    let rows = catalogs(context);
    batch([
        ("database_name", texts(&rows, |(catalog, _)| Some(catalog))),
        ("database_oid", ints(&rows, |(catalog, _)| (*catalog != CATALOG).into())),
        // A client of the server is not told where the catalog is.
        ("path", no_texts(&rows)),
        ("comment", no_texts(&rows)),
        ("tags", maps(&rows, |_| None)?),
        ("internal", flags(&rows, |(catalog, _)| *catalog != CATALOG)),
        ("type", texts(&rows, |_| Some("ducklake"))),
        ("readonly", flags(&rows, |(_, holder)| holder.engine.committer().is_err())),
        ("encrypted", flags(&rows, |(_, holder)| holder.view.options.flag(ENCRYPTED))),
        ("cipher", no_texts(&rows)),
        ("options", maps(&rows, |_| None)?),
    ])
}
