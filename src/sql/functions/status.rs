//! `table_status`: how each table stands.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, RecordBatch};

use super::{Arguments, history};
use crate::error::Result;
use crate::format::column::{ColumnType, Container};
use crate::format::types::LeafType;
use crate::format::value::Value;
use crate::maintenance::history::{Operation, operations};
use crate::maintenance::{self, Status};
use crate::sql::binder::context::Context;
use crate::sql::results::{batch, ints, texts};

/// Each class of files is below so many bytes, and the last has the rest.
const SIZES: [u64; 4] = [64 << 10, 1 << 20, 16 << 20, 256 << 20];
const RECENT: usize = 5;

type Fields = Vec<Option<Value<'static>>>;

fn list_of(item: ColumnType, rows: impl ExactSizeIterator<Item = Fields>) -> Result<ArrayRef> {
    ColumnType::nested(Container::List, [(String::new(), item)]).build(rows.map(|items| Ok(Some(Value::Items(items)))))
}

fn struct_of<const N: usize>(fields: [(&str, LeafType); N]) -> ColumnType {
    ColumnType::nested(Container::Struct, fields.map(|(name, ty)| (name.to_owned(), ty.into())))
}

fn int(int: impl Into<i128>) -> Option<Value<'static>> {
    Some(Value::Int(int.into()))
}

fn histogram(status: &Status) -> Fields {
    let mut counts = [0u64; SIZES.len() + 1];
    status.file_sizes.iter().for_each(|size| counts[SIZES.partition_point(|bound| bound <= size)] += 1);
    let class = |(index, count): (usize, u64)| {
        Some(Value::Items(vec![SIZES.get(index).and_then(|bound| int(*bound)), int(count)]))
    };
    counts.into_iter().enumerate().map(class).collect()
}

pub async fn table_status(context: &Context<'_>, mut arguments: Arguments) -> Result<RecordBatch> {
    let tables: Vec<_> = match arguments.remaining() {
        0 => context.view.definitions.listed_tables().cloned().collect(),
        _ => vec![history::named_table(context, &mut arguments)?],
    };
    arguments.finish()?;
    let mut rows = Vec::with_capacity(tables.len());
    for table in &tables {
        rows.push(maintenance::status(context.engine, &context.view, table).await?);
    }
    let recent = operations(context.engine, context.view.snapshot.id, &tables, RECENT).await?;
    let snapshot = |(record, operation): &Operation| {
        Some(Value::Items(vec![int(record.snapshot.id.0), int(record.time.0), Some(Value::Text((*operation).into()))]))
    };
    let snapshots = recent.iter().map(|operations| operations.iter().map(snapshot).collect());
    let next = rows.iter().map(|status| status.next.iter().map(|job| Some(Value::Text(job.clone().into()))).collect());
    let shares = rows.iter().map(|status| status.deleted_rows as f64 / status.stored_rows.max(1) as f64);
    let count = |of: fn(&Status) -> u64| ints(&rows, |status| of(status).cast_signed());
    use LeafType::{Int64, TimestampTz, Varchar};
    batch([
        ("schema_name", texts(&tables, |table| Some(&table.name.schema))),
        ("table_name", texts(&tables, |table| Some(&table.name.table))),
        ("rows", count(|status| status.rows)),
        ("files", count(|status| status.file_sizes.len() as u64)),
        ("bytes", count(|status| status.file_sizes.iter().sum())),
        ("inlined_rows", count(|status| status.inlined_rows)),
        ("backlog", count(|status| status.backlog)),
        ("deleted_rows", count(|status| status.deleted_rows)),
        ("deleted_share", Arc::new(Float64Array::from_iter_values(shares))),
        ("file_sizes", list_of(struct_of([("below", Int64), ("files", Int64)]), rows.iter().map(histogram))?),
        (
            "snapshots",
            list_of(struct_of([("version", Int64), ("timestamp", TimestampTz), ("operation", Varchar)]), snapshots)?,
        ),
        ("next", list_of(Varchar.into(), next)?),
    ])
}
