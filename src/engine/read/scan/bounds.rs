//! What a file's footer tells of the values in each of its row groups, by the names of a scan's columns.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, UInt64Array, make_comparator};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Schema};
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::{Column as Name, Result, ScalarValue};
use datafusion::physical_optimizer::pruning::PruningPredicate;
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};

use super::opening::Readers;
use super::paths::{Leaves, leaf};
use crate::format::column::Column;
use crate::format::reshape::FieldIds;

/// Those of text are cut short, and those of floats leave NaN out.
pub fn has_exact_bounds(ty: &DataType) -> bool {
    ty.is_integer() || matches!(ty, DataType::Date32 | DataType::Timestamp(..) | DataType::Decimal128(..))
}

/// For each row group, `false` if its values all lie between those of two others that are sure to have one.
pub fn may_have_extreme([least, greatest]: &[ArrayRef; 2], sure: impl Iterator<Item = usize>) -> Result<Vec<bool>> {
    let (sure, all) =
        (Vec::from_iter(sure.filter(|group| least.is_valid(*group) && greatest.is_valid(*group))), 0..least.len());
    let compare = |one, other| make_comparator(one, other, SortOptions::default());
    let (lows, highs, across) = (compare(least, least)?, compare(greatest, greatest)?, compare(least, greatest)?);
    let lowest = sure.iter().min_by(|one, other| highs(**one, **other));
    let Some((lowest, highest)) = lowest.zip(sure.iter().max_by(|one, other| lows(**one, **other))) else {
        return Ok(vec![true; all.len()]);
    };
    let is_between =
        |group| greatest.is_valid(group) && across(group, *lowest).is_gt() && across(*highest, group).is_gt();
    Ok(all.map(|group| !is_between(group)).collect())
}

/// For a file whose columns have field ids.
pub struct Bounds {
    readers: Arc<Readers>,
    footer: Arc<ParquetMetaData>,
    stored: Schema,
    ids: FieldIds,
}

impl Bounds {
    pub fn new(readers: Arc<Readers>, footer: Arc<ParquetMetaData>) -> Self {
        // Without a schema nothing is known, and the reader reports the fault.
        let stored = parquet::arrow::parquet_to_arrow_schema(footer.file_metadata().schema_descr(), None);
        let stored = stored.unwrap_or_else(|_| Schema::empty());
        Self { readers, footer, ids: FieldIds::of_file(stored.fields()), stored }
    }

    /// For each row group, whether a row of it may pass.
    pub fn may_match(&self, filter: &PruningPredicate) -> Vec<bool> {
        filter.prune(self).unwrap_or_else(|_| vec![true; self.num_containers()])
    }

    /// A column of the scan, where it is stored, and whether it is stored whole.
    fn find(&self, name: &str) -> Option<(&Column, Leaves<'_>, bool)> {
        let (table, paths) = (&self.readers.facts.table, &self.readers.facts.paths);
        let Some(path) = paths.iter().find(|path| path.column.name == name) else {
            let column = table.columns().iter().find(|column| column.name == name)?;
            let field = self.stored.fields().get(self.ids.find(column.id)?.0)?;
            let leaves = Leaves { typed: Some((vec![field.name()], field)), encoded: None, steps_taken: 0 };
            return (!field.data_type().is_nested()).then_some((column, leaves, true));
        };
        let whole = &table.columns()[path.whole];
        let (index, within) = self.ids.find(whole.id)?;
        let leaves = path.find(whole, &self.stored.fields()[index], within)?;
        (!path.part.reading.as_ref().is_some_and(|reading| reading.gives_errors || reading.gives_keys)).then_some((
            &path.column,
            leaves,
            false,
        ))
    }

    /// The least or else the greatest value of a column in each row group.
    pub fn of(&self, name: &str, is_least: bool) -> Option<ArrayRef> {
        let (column, leaves, _) = self.find(name)?;
        // Another writer's bounds of floats may leave a NaN out.
        let is_sound = crate::storage::is_ours(&self.footer) || !leaves.typed.as_ref()?.1.data_type().is_floating();
        leaves.bounds(&self.footer, column.ty.leaf()?, is_least).filter(|_| is_sound)
    }

    /// The least and the greatest value that each row group really has. Only our own footers are known to be exact.
    pub fn exact(&self, name: &str) -> Option<[ArrayRef; 2]> {
        let (column, leaves, is_whole) = self.find(name)?;
        let ty = column.ty.arrow();
        let is_exact = is_whole && has_exact_bounds(&ty) && *leaves.typed?.1.data_type() == ty;
        (is_exact && crate::storage::is_ours(&self.footer)).then_some([self.of(name, true)?, self.of(name, false)?])
    }

    /// What a column takes in the file without compression, on average. A dictionary counts once.
    pub fn bytes_in_a_row(&self, name: &str) -> f64 {
        let (table, paths) = (&self.readers.facts.table, &self.readers.facts.paths);
        let whole = match paths.iter().find(|path| path.column.name == name) {
            Some(path) => table.columns().get(path.whole),
            None => table.columns().iter().find(|column| column.name == name),
        };
        let root = || Some(vec![self.stored.fields().get(self.ids.find(whole?.id)?.0)?.name().as_str()]);
        let Some(names) = self.find(name).and_then(|(_, leaves, _)| Some(leaves.typed?.0)).or_else(root) else {
            return 0.0;
        };
        let chunks = self.footer.row_groups().iter().flat_map(RowGroupMetaData::columns);
        let own = chunks.filter(|chunk| chunk.column_path().parts().iter().take(names.len()).eq(&names));
        own.map(|chunk| chunk.uncompressed_size() as f64).sum::<f64>()
            / self.footer.file_metadata().num_rows().max(1) as f64
    }

    pub fn has_bloom_filter(&self, name: &str) -> bool {
        let leaf = self.find(name).and_then(|(_, leaves, _)| leaf(&self.footer, &leaves.typed?.0));
        leaf.zip(self.footer.row_groups().first())
            .is_some_and(|(leaf, group)| group.column(leaf).bloom_filter_offset().is_some())
    }

    pub fn nulls(&self, name: &str, group: usize) -> Option<u64> {
        let (_, leaves, _) = self.find(name).filter(|(.., is_whole)| *is_whole)?;
        self.footer.row_group(group).column(leaf(&self.footer, &leaves.typed?.0)?).statistics()?.null_count_opt()
    }

    fn counts(&self, count: impl Fn(&RowGroupMetaData) -> Option<u64>) -> Option<ArrayRef> {
        Some(Arc::new(UInt64Array::from_iter(self.footer.row_groups().iter().map(count))))
    }
}

impl PruningStatistics for Bounds {
    fn min_values(&self, column: &Name) -> Option<ArrayRef> {
        self.of(&column.name, true)
    }

    fn max_values(&self, column: &Name) -> Option<ArrayRef> {
        self.of(&column.name, false)
    }

    fn null_counts(&self, column: &Name) -> Option<ArrayRef> {
        let (_, leaves, _) = self.find(&column.name).filter(|(.., is_whole)| *is_whole)?;
        let leaf = leaf(&self.footer, &leaves.typed?.0)?;
        self.counts(|group| group.column(leaf).statistics()?.null_count_opt())
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        self.counts(|group| group.num_rows().try_into().ok())
    }

    fn num_containers(&self) -> usize {
        self.footer.num_row_groups()
    }

    fn contained(&self, _: &Name, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}
