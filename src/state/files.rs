//! A run of a table's data files, with their statistics as arrays that pruning reads directly.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, UInt64Array};
use arrow::compute::kernels::cmp;
use arrow::compute::{concat, filter, nullif};
use parking_lot::Mutex;

use super::chunks::Chunk;
use crate::catalog::NewDataFile;
use crate::error::Result;
use crate::format::arrays;
use crate::format::column::Column;
use crate::format::files::DataFile;
use crate::format::ids::{ColumnId, FileId};
use crate::format::stats::{FileColumnStats, parse_bound};
use crate::format::types::LeafType;
use crate::format::value::Value;

/// One column's statistics, with an entry for each file of a chunk. NULL is unknown.
#[derive(Debug)]
pub struct StatsArrays {
    pub min: ArrayRef,
    pub max: ArrayRef,
    pub null_counts: ArrayRef,
}

impl StatsArrays {
    pub fn new(ty: LeafType, files: &[Option<&FileColumnStats>]) -> Result<Self> {
        let bounds = |pick: fn(&FileColumnStats) -> &Option<String>, outward: fn(f64, f64) -> f64| {
            arrays::build(
                ty,
                files
                    .iter()
                    .map(|stats| Ok(stats.and_then(|stats| bound(stats, pick(stats).as_deref()?, ty, outward)))),
            )
        };
        let (mut min, mut max) = (bounds(|stats| &stats.min, f64::min)?, bounds(|stats| &stats.max, f64::max)?);
        // Bounds that cross are damaged, and would prune the file from every query.
        if let Some(crossed) = cmp::gt(&min, &max).ok().filter(|crossed| crossed.true_count() > 0) {
            (min, max) = (nullif(&min, &crossed)?, nullif(&max, &crossed)?);
        }
        Ok(Self {
            min,
            max,
            null_counts: Arc::new(UInt64Array::from_iter(
                files.iter().map(|stats| stats.and_then(|stats| stats.null_count)),
            )),
        })
    }

    /// Whether a file of a float column is known to hold no NaN: only such files have bounds.
    pub fn is_nan_free(&self, file: usize) -> bool {
        self.max.is_valid(file)
    }

    pub(super) fn bytes(&self) -> usize {
        [&self.min, &self.max, &self.null_counts].iter().map(|array| array.get_array_memory_size()).sum()
    }
}

/// A bound that is safe to prune with.
fn bound<'a>(stats: &FileColumnStats, text: &'a str, ty: LeafType, outward: fn(f64, f64) -> f64) -> Option<Value<'a>> {
    let Value::Float(float) = parse_bound(text, ty)? else { return parse_bound(text, ty) };
    // NaN is outside the stored bounds, and may sort at either end.
    if stats.contains_nan != Some(false) || float.is_nan() {
        return None;
    }
    // The column may have been widened since, and `0.1` is another number in 32 bits.
    let narrow = text.parse::<f32>().ok().filter(|narrow| narrow.to_string() == float.to_string());
    Some(Value::Float(narrow.map_or(float, |narrow| outward(float, narrow.into()))))
}

/// Data files in order of id. Statistics are added by column, on first use.
pub struct FileChunk {
    pub files: Vec<DataFile>,
    stats: Mutex<HashMap<(ColumnId, LeafType), Arc<StatsArrays>>>,
    /// Fixed when the chunk is made; [`super::TableState`] counts the statistics loaded later.
    bytes: usize,
}

impl FileChunk {
    pub(super) fn new(files: Vec<DataFile>, stats: HashMap<(ColumnId, LeafType), Arc<StatsArrays>>) -> Self {
        let partition_bytes =
            |file: &DataFile| file.partition.as_ref().map_or(0, |partition| 128 * partition.values.len());
        let paths: usize = files.iter().map(|file| file.object.path.text.len() + partition_bytes(file)).sum();
        let bytes = size_of_val(&files[..]) + paths + stats.values().map(|arrays| arrays.bytes()).sum::<usize>();
        Self { files, stats: Mutex::new(stats), bytes }
    }

    /// A file that we wrote, whose statistics need not be read back.
    pub(super) fn written(new: &NewDataFile) -> Result<Self> {
        let mut stats = HashMap::new();
        for (column, ty, known) in new.written.leaves() {
            stats.insert((column, ty), Arc::new(StatsArrays::new(ty, &[Some(&known.for_file(ty))])?));
        }
        Ok(Self::new(vec![new.file.clone()], stats))
    }

    /// `None` if the chunk has none of these files.
    pub(super) fn without(&self, gone: &BTreeSet<FileId>) -> Result<Option<Self>> {
        let kept: BooleanArray = self.files.iter().map(|file| Some(!gone.contains(&file.id))).collect();
        if kept.false_count() == 0 {
            return Ok(None);
        }
        let mut stats = self.stats.lock().clone();
        for arrays in stats.values_mut() {
            let [min, max, null_counts] =
                [&arrays.min, &arrays.max, &arrays.null_counts].map(|values| filter(values, &kept));
            *arrays = Arc::new(StatsArrays { min: min?, max: max?, null_counts: null_counts? });
        }
        Ok(Some(Self::new(self.files.iter().filter(|file| !gone.contains(&file.id)).cloned().collect(), stats)))
    }

    /// `None` until they are loaded.
    pub fn stats(&self, column: &Column) -> Option<Arc<StatsArrays>> {
        self.stats.lock().get(&(column.id, column.ty.leaf()?)).cloned()
    }

    pub(super) fn set_stats(&self, column: (ColumnId, LeafType), arrays: StatsArrays) {
        self.stats.lock().insert(column, Arc::new(arrays));
    }
}

impl Chunk for FileChunk {
    fn len(&self) -> usize {
        self.files.len()
    }

    fn bytes(&self) -> usize {
        self.bytes
    }

    fn can_join(&self, _: &Self) -> bool {
        true
    }

    fn join(parts: &[&Self]) -> Result<Self> {
        let loaded: Vec<_> = parts.iter().map(|part| part.stats.lock().clone()).collect();
        let mut stats = HashMap::new();
        for key in loaded.iter().take(1).flat_map(HashMap::keys) {
            let Some(each) = loaded.iter().map(|part| part.get(key)).collect::<Option<Vec<_>>>() else { continue };
            let join = |pick: fn(&StatsArrays) -> &dyn Array| {
                concat(&each.iter().map(|arrays| pick(arrays)).collect::<Vec<_>>())
            };
            let joined =
                StatsArrays { min: join(|s| &s.min)?, max: join(|s| &s.max)?, null_counts: join(|s| &s.null_counts)? };
            stats.insert(*key, Arc::new(joined));
        }
        Ok(Self::new(parts.iter().flat_map(|part| part.files.iter().cloned()).collect(), stats))
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::AsArray;
    use arrow::datatypes::Float64Type;

    use super::*;

    #[test]
    fn float_bounds_are_used_only_where_they_enclose_the_values() {
        let stats = |contains_nan| FileColumnStats {
            min: Some("0.1".into()),
            max: Some("0.1".into()),
            contains_nan,
            null_count: None,
        };
        let (clean, unknown, with_nan) = (stats(Some(false)), stats(None), stats(Some(true)));
        let arrays =
            StatsArrays::new(LeafType::Float64, &[Some(&clean), Some(&unknown), Some(&with_nan), None]).unwrap();
        assert_eq!([0, 1, 2, 3].map(|file| arrays.is_nan_free(file)), [true, false, false, false]);
        assert_eq!(arrays.min.as_primitive::<Float64Type>().value(0), 0.1);
        assert_eq!(arrays.max.as_primitive::<Float64Type>().value(0), f64::from(0.1f32));
    }
}
