//! Partitionings, sort orders, and the partition of each file.

use std::collections::HashMap;
use std::sync::Arc;

use super::damage::Damage;
use crate::catalog::batch::row;
use crate::catalog::rows::{Row, Rows, grouped};
use crate::catalog::{Batch, CatalogConnection};
use crate::error::Result;
use crate::format::ids::{FileId, SnapshotId, SpecId, TableId};
use crate::format::partition::{Partition, PartitionKey, PartitionValue, SortKey, Spec, Transform, hashes_alike};
use crate::format::routines::DIALECT;
use crate::format::table::Table;

/// Reads the columns `column_id, transform` at `index`.
fn partition_key(row: Row<'_>, index: usize) -> Result<PartitionKey> {
    Ok(PartitionKey { column: row.get(index)?, transform: Transform::from_catalog(&row.get::<String>(index + 1)?) })
}

/// Each table's specification, from rows that begin with the table and the specification's id.
fn by_table<K>(rows: &Rows, damage: &mut Damage, key: impl Fn(Row<'_>) -> Result<K>) -> HashMap<TableId, Spec<K>> {
    let specs = grouped(damage.sift(rows, |row| Ok(((row.get(0)?, row.get(1)?), key(row)?))));
    specs.into_iter().map(|((table, id), keys)| (table, Spec { id, keys })).collect()
}

impl CatalogConnection {
    /// A reset can leave a specification with no keys, which is none.
    pub(super) async fn partitionings(
        &mut self,
        at: SnapshotId,
        damage: &mut Damage,
    ) -> Result<HashMap<TableId, Spec<PartitionKey>>> {
        let join = format!("JOIN {}.ducklake_partition_column USING (table_id, partition_id)", self.schema());
        let (columns, rest) = ("table_id, partition_id, column_id, transform", "ORDER BY partition_key_index");
        let rows = self.select_at(columns, ("ducklake_partition_info", &join), at, rest).await?;
        Ok(by_table(&rows.of("ducklake_partition_info or ducklake_partition_column"), damage, |row| {
            partition_key(row, 2)
        }))
    }

    /// The format has readers skip the keys of other dialects.
    pub(super) async fn sortings(
        &mut self,
        at: SnapshotId,
        damage: &mut Damage,
    ) -> Result<HashMap<TableId, Spec<SortKey>>> {
        let join = format!("JOIN {}.ducklake_sort_expression USING (table_id, sort_id)", self.schema());
        let rest = format!("AND dialect = '{DIALECT}' ORDER BY sort_key_index");
        let columns =
            "table_id, sort_id, expression, upper(sort_direction) = 'DESC', upper(null_order) = 'NULLS_FIRST'";
        let rows = self.select_at(columns, ("ducklake_sort_info", &join), at, &rest).await?;
        Ok(by_table(&rows.of("ducklake_sort_info or ducklake_sort_expression"), damage, |row| {
            let flag = |index| Ok::<_, crate::error::Error>(row.get::<Option<bool>>(index)?.unwrap_or(false));
            Ok(SortKey { expression: row.get(2)?, descending: flag(3)?, nulls_first: flag(4)? })
        }))
    }

    /// The partitions of some of a table's files, given in order of id with the specification of each.
    /// A file whose values do not match its specification has none.
    pub(super) async fn partitions(
        &mut self,
        table: TableId,
        files: &[(FileId, SpecId)],
    ) -> Result<HashMap<FileId, Arc<Partition>>> {
        let Some((first, _)) = files.first() else { return Ok(HashMap::new()) };
        let rest = "WHERE table_id = $1 ORDER BY partition_key_index";
        let rows = self
            .select(
                "partition_id, column_id, transform, partition_key_index",
                "ducklake_partition_column",
                rest,
                &[table.into()],
            )
            .await?;
        let specs = rows.group(|row| row.counter(3).and(Ok((row.get::<SpecId>(0)?, partition_key(row, 1)?))))?;
        let types = self.past_types(table).await?;
        let steady_type = |key: &PartitionKey| {
            let past = types.get(&key.column)?;
            past.first()?.filter(|first| past.iter().all(|ty| ty.is_some_and(|ty| hashes_alike(*first, ty))))
        };
        let rest = "WHERE table_id = $1 AND data_file_id >= $2 ORDER BY data_file_id, partition_key_index";
        let rows = self
            .select(
                "data_file_id, partition_value, partition_key_index",
                "ducklake_file_partition_value",
                rest,
                &[table.into(), (*first).into()],
            )
            .await?;
        let mut values =
            rows.group(|row| row.counter(2).and(Ok((row.get::<FileId>(0)?, row.get::<Option<String>>(1)?))))?;
        let partition = |(file, spec): &(FileId, SpecId)| {
            let (keys, texts) =
                specs.get(spec).zip(values.remove(file)).filter(|(keys, texts)| keys.len() == texts.len())?;
            let values = keys.iter().zip(texts).map(|(key, text)| PartitionValue {
                key: key.clone(),
                ty: steady_type(key),
                text,
            });
            Some((*file, Arc::new(Partition { spec: *spec, values: values.collect() })))
        };
        Ok(files.iter().filter_map(partition).collect())
    }
}

impl Batch {
    /// Ends the table's partitioning and sort order where they have changed, and adds the new ones.
    pub(super) fn change_specs(&mut self, old: Option<&Table>, new: &Table, at: SnapshotId) {
        let table = new.id;
        if old.and_then(|old| old.partitioning.as_ref()) != new.partitioning.as_ref() {
            self.end_rows("ducklake_partition_info", table, at);
            new.partitioning.iter().for_each(|spec| self.add_partitioning(table, spec, at));
        }
        if old.and_then(|old| old.sorting.as_ref()) != new.sorting.as_ref() {
            self.end_rows("ducklake_sort_info", table, at);
            new.sorting.iter().for_each(|spec| self.add_sorting(table, spec, at));
        }
    }

    fn add_partitioning(&mut self, table: TableId, spec: &Spec<PartitionKey>, at: SnapshotId) {
        self.push(row!(Insert "ducklake_partition_info" {
            Set partition_id: BigInt = spec.id,
            Set table_id: BigInt = table,
            Set begin_snapshot: BigInt = at,
        }));
        for (index, key) in (0i64..).zip(&spec.keys) {
            self.push(row!(Insert "ducklake_partition_column" {
                Set partition_id: BigInt = spec.id,
                Set table_id: BigInt = table,
                Set partition_key_index: BigInt = index,
                Set column_id: BigInt = key.column,
                Set transform: Text = key.transform.to_string(),
            }));
        }
    }

    fn add_sorting(&mut self, table: TableId, spec: &Spec<SortKey>, at: SnapshotId) {
        self.push(row!(Insert "ducklake_sort_info" {
            Set sort_id: BigInt = spec.id,
            Set table_id: BigInt = table,
            Set begin_snapshot: BigInt = at,
        }));
        for (index, key) in (0i64..).zip(&spec.keys) {
            self.push(row!(Insert "ducklake_sort_expression" {
                Set sort_id: BigInt = spec.id,
                Set table_id: BigInt = table,
                Set sort_key_index: BigInt = index,
                Set expression: Text = &key.expression,
                Set dialect: Text = DIALECT,
                Set sort_direction: Text = if key.descending { "DESC" } else { "ASC" },
                Set null_order: Text = if key.nulls_first { "NULLS_FIRST" } else { "NULLS_LAST" },
            }));
        }
    }

    pub(super) fn add_partition_values(&mut self, table: TableId, file: FileId, partition: &Partition) {
        for (index, value) in (0i64..).zip(&partition.values) {
            self.push(row!(Insert "ducklake_file_partition_value" {
                Set data_file_id: BigInt = file,
                Set table_id: BigInt = table,
                Set partition_key_index: BigInt = index,
                Set partition_value: Text = value.text.as_deref(),
            }));
        }
    }
}
