//! Taking out of another writer's footer the statistics that Parquet says not to trust.

use parquet::basic::{ColumnOrder, SortOrder};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use parquet::file::statistics::Statistics;

use crate::error::Result;

fn is_sound(chunk: &ColumnChunkMetaData, order: ColumnOrder) -> bool {
    let Some(stats) = chunk.statistics() else { return true };
    let has_nan = match stats {
        Statistics::Float(bounds) => bounds.min_opt().into_iter().chain(bounds.max_opt()).any(|bound| bound.is_nan()),
        Statistics::Double(bounds) => bounds.min_opt().into_iter().chain(bounds.max_opt()).any(|bound| bound.is_nan()),
        _ => false,
    };
    // Old writers compared everything as signed, and bytes one by one even in a decimal.
    let is_ordered = match (order, stats) {
        (ColumnOrder::TYPE_DEFINED_ORDER(order), _) if !stats.is_min_max_deprecated() => order != SortOrder::UNDEFINED,
        (_, Statistics::ByteArray(_) | Statistics::FixedLenByteArray(_) | Statistics::Int96(_)) => false,
        _ => chunk.column_descr().sort_order() == SortOrder::SIGNED,
    };
    let has_bounds = stats.min_bytes_opt().is_some() || stats.max_bytes_opt().is_some();
    // DataFusion takes a missing count of NULLs for zero.
    stats.null_count_opt().is_some() && !has_nan && (is_ordered || !has_bounds)
}

pub fn with_sound_statistics(footer: ParquetMetaData) -> Result<ParquetMetaData> {
    let file = footer.file_metadata();
    let orders: Vec<_> = (0..file.schema_descr().num_columns()).map(|leaf| file.column_order(leaf)).collect();
    let mut footer = footer.into_builder();
    let mut groups = footer.take_row_groups();
    for (chunk, order) in groups.iter_mut().flat_map(|group| group.columns_mut().iter_mut().zip(&orders)) {
        if !is_sound(chunk, *order) {
            let bare = chunk.clone().into_builder().clear_statistics();
            *chunk = bare.set_column_index_offset(None).set_column_index_length(None).build()?;
        }
    }
    Ok(footer.set_row_groups(groups).build())
}
