//! Statistics of tables and of files.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use crate::catalog::batch::row;
use crate::catalog::rows::{FromCell, Row};
use crate::catalog::{Batch, CatalogConnection};
use crate::error::Result;
use crate::format::ids::{ColumnId, FileId, TableId};
use crate::format::stats::{FileColumnStats, TableColumnStats, TableStats};

/// A statistic that cannot be read is unknown, and costs only some pruning.
fn lenient<T: FromCell>(row: Row<'_>, index: usize) -> Option<T> {
    T::from_cell(row.cell(index))
}

impl CatalogConnection {
    /// `None` until the table's first rows.
    pub async fn table_stats(
        &mut self,
        table: TableId,
    ) -> Result<Option<(TableStats, HashMap<ColumnId, TableColumnStats>)>> {
        let columns =
            "record_count, next_row_id, file_size_bytes, column_id, contains_null, contains_nan, min_value, max_value";
        let rest =
            format!("LEFT JOIN {}.ducklake_table_column_stats USING (table_id) WHERE table_id = $1", self.schema());
        let rows = self.select(columns, "ducklake_table_stats", &rest, &[table.into()]).await?;
        let Some(first) = rows.first() else { return Ok(None) };
        let stats = TableStats {
            record_count: first.counter(0)?,
            next_row_id: first.counter(1)?,
            file_size_bytes: first.counter(2)?,
        };
        let mut by_column = HashMap::new();
        for row in rows.iter() {
            if let Some(id) = row.get(3)? {
                let (min, max) = (row.get(6)?, row.get(7)?);
                by_column
                    .insert(id, TableColumnStats { contains_null: row.get(4)?, contains_nan: row.get(5)?, min, max });
            }
        }
        Ok(Some((stats, by_column)))
    }

    /// One column's statistics in a range of a table's files, in order of id.
    pub async fn file_stats(
        &mut self,
        table: TableId,
        column: ColumnId,
        files: RangeInclusive<FileId>,
    ) -> Result<Vec<(FileId, FileColumnStats)>> {
        let columns = "data_file_id, null_count, min_value, max_value, contains_nan";
        let rest = "WHERE table_id = $1 AND column_id = $2 AND data_file_id BETWEEN $3 AND $4 ORDER BY data_file_id";
        let params = [table.into(), column.into(), (*files.start()).into(), (*files.end()).into()];
        self.select(columns, "ducklake_file_column_stats", rest, &params).await?.map(|row| {
            let (min, max) = (lenient(row, 2), lenient(row, 3));
            Ok((row.get(0)?, FileColumnStats { null_count: lenient(row, 1), min, max, contains_nan: lenient(row, 4) }))
        })
    }
}

/// A write of a row that either exists or does not: `row!` with the action that suits.
macro_rules! insert_or_update {
    ($exists:expr, $($row:tt)+) => {
        if $exists { row!(Update $($row)+) } else { row!(Insert $($row)+) }
    };
}

impl Batch {
    pub fn put_table_stats(&mut self, table: TableId, old: Option<&TableStats>, new: &TableStats) {
        if old != Some(new) {
            self.push(insert_or_update!(old.is_some(), "ducklake_table_stats" {
                Equal table_id: BigInt = table,
                Set record_count: BigInt = new.record_count,
                Set next_row_id: BigInt = new.next_row_id,
                Set file_size_bytes: BigInt = new.file_size_bytes,
            }));
        }
    }

    pub fn remove_column_stats(&mut self, table: TableId) {
        self.push(row!(Delete "ducklake_table_column_stats" { Equal table_id: BigInt = table }));
    }

    /// Writes the difference between two versions of a column's row; `None` is no row.
    pub fn put_column_stats(
        &mut self,
        table: TableId,
        column: ColumnId,
        old: Option<&TableColumnStats>,
        new: Option<&TableColumnStats>,
    ) {
        match new {
            _ if old == new => {}
            None => self.push(row!(Delete "ducklake_table_column_stats" {
                Equal table_id: BigInt = table,
                Equal column_id: BigInt = column,
            })),
            Some(new) => self.push(insert_or_update!(old.is_some(), "ducklake_table_column_stats" {
                Equal table_id: BigInt = table,
                Equal column_id: BigInt = column,
                Set contains_null: Boolean = new.contains_null,
                Set contains_nan: Boolean = new.contains_nan,
                Set min_value: Text = new.min.as_deref(),
                Set max_value: Text = new.max.as_deref(),
            })),
        }
    }
}
