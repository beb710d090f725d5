//! Leaving out the files whose statistics or partition show that no row can match.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, UInt64Array};
use arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::{Column, DFSchema, ScalarValue};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, ExprSchemable};
use datafusion::physical_expr::utils::conjunction_opt;
use datafusion::physical_optimizer::pruning::{PruningPredicate, PruningPredicateBuilder};

use super::partitions::Partitions;
use super::paths::PathColumn;
use super::{Scan, ScanRows};
use crate::engine::optimizer;
use crate::error::Result;
use crate::format::files::DataFile;
use crate::format::types::LeafType;
use crate::state::{FileChunk, StatsArrays};

pub struct Pruned<'a> {
    pub files: Vec<&'a DataFile>,
    /// How many files the snapshot has.
    pub total: usize,
    /// Whether pages may be skipped: by positions, or by a filter that bounds can prune by.
    pub is_filtered: bool,
    /// The float columns that may hold NaN in a kept file.
    pub nan_columns: HashSet<String>,
    /// For the row groups of those files, if a filter is on a path.
    pub path_predicate: Option<Arc<PruningPredicate>>,
}

pub async fn prune<'a>(scan: &'a Scan, session: &dyn Session, filters: &[Expr]) -> Result<Pruned<'a>> {
    let (table, data) = (&scan.table, &scan.data);
    let named: HashSet<&str> = filters.iter().flat_map(Expr::column_refs).map(|column| column.name()).collect();
    let has_stats = |index: &usize| scan.path(*index).is_none_or(PathColumn::has_statistics);
    let columns = (0..table.columns().len()).filter(has_stats).map(|index| &table.columns()[index]);
    let columns: Vec<_> = columns.filter(|column| named.contains(column.name.as_str())).collect();
    for column in &columns {
        scan.engine.state().load_stats(table.id, data, column).await?;
    }
    let predicate =
        data.file_chunks().next().and_then(|_| pruning_predicate(table.layout.arrow.clone(), session, filters));

    let floats = table.columns().iter().filter(|column| column.ty.leaf().is_some_and(LeafType::is_float));
    let mut partitions = Partitions::new(table, filters);
    let narrowed = if let ScanRows::Narrowed { files, .. } = &scan.rows { Some(files) } else { None };
    let is_filtered = predicate.is_some() || narrowed.is_some();
    let path_predicate =
        predicate.clone().filter(|_| scan.paths.iter().any(|path| named.contains(path.column.name.as_str())));
    let mut pruned = Pruned { files: Vec::new(), total: 0, is_filtered, nan_columns: HashSet::new(), path_predicate };
    for chunk in data.file_chunks() {
        let stats = columns.iter().filter_map(|column| Some((column.name.as_str(), chunk.stats(column)?))).collect();
        // Statistics only save work: if they cannot be evaluated, every file is read.
        let may_match = predicate
            .as_ref()
            .and_then(|predicate| predicate.prune(&ChunkStats { chunk, stats, paths: &scan.paths }).ok());
        let mut kept = Vec::new();
        for (index, file) in chunk.files.iter().enumerate().filter(|(_, file)| scan.reads(file)) {
            pruned.total += 1;
            if narrowed.is_none_or(|files| files.contains_key(&file.id))
                && may_match.as_ref().is_none_or(|may_match| may_match[index])
                && partitions.may_match(file)
            {
                kept.push(index);
            }
        }
        for column in floats.clone().filter(|_| !kept.is_empty()) {
            if !chunk.stats(column).is_some_and(|stats| kept.iter().all(|index| stats.is_nan_free(*index))) {
                pruned.nan_columns.insert(column.name.clone());
            }
        }
        pruned.files.extend(kept.into_iter().map(|index| &chunk.files[index]));
    }
    Ok(pruned)
}

impl Scan {
    /// The files in which statistics show that `filter` is true for every row.
    pub async fn covered_files(&self, session: &dyn Session, filter: &Expr) -> Result<Vec<&DataFile>> {
        // "Never false" means "always true" only for a filter that is never NULL either.
        let fields: Vec<_> = self.table.columns().iter().map(|column| column.ty.field(&column.name, false)).collect();
        let schema = |fields| DFSchema::try_from(arrow::datatypes::Schema::new(fields));
        let non_null = schema(fields)?;
        if filter.column_refs().iter().any(|column| !non_null.has_column(column))
            || filter.nullable(&non_null).unwrap_or(true)
        {
            return Ok(Vec::new());
        }
        if filter.as_literal() == Some(&ScalarValue::Boolean(Some(true))) {
            return Ok(self.data.files_at(self.snapshot).collect());
        }
        let with_nulls =
            Arc::new(schema(self.table.layout.arrow.fields().iter().map(|field| (**field).clone()).collect())?);
        let negated = optimizer::simplified(!filter.clone(), &with_nulls, session.execution_props())?;
        let nulls = filter.column_refs().into_iter().map(|column| Expr::Column(column.clone()).is_null());
        let uncovered = prune(self, session, &[nulls.fold(negated, Expr::or)]).await?.files;
        let uncovered: HashSet<_> = uncovered.into_iter().map(|file| file.id).collect();
        Ok(self.data.files_at(self.snapshot).filter(|file| !uncovered.contains(&file.id)).collect())
    }
}

/// `None` if no bounds can rule a row out.
pub fn pruning_predicate(schema: SchemaRef, session: &dyn Session, filters: &[Expr]) -> Option<Arc<PruningPredicate>> {
    let has_statistics =
        |filter: &&Expr| filter.column_refs().iter().all(|column| schema.index_of(column.name()).is_ok());
    let columns = DFSchema::try_from(schema.clone()).ok()?;
    let physical = filters
        .iter()
        .flat_map(split_conjunction)
        .filter(has_statistics)
        .filter_map(|filter| session.create_physical_expr(filter.clone(), &columns).ok());
    let filter = conjunction_opt(physical.filter(|filter| super::prunable::is_safe_for_pruning(filter, &schema)))?;
    PruningPredicateBuilder::new().with_file_schema(schema).build(filter)
}

struct ChunkStats<'a> {
    chunk: &'a FileChunk,
    stats: HashMap<&'a str, Arc<StatsArrays>>,
    paths: &'a [PathColumn],
}

impl PruningStatistics for ChunkStats<'_> {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        Some(self.stats.get(column.name())?.min.clone())
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        Some(self.stats.get(column.name())?.max.clone())
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        // Writers differ in whether a field's count has the rows whose struct is NULL.
        let is_field = self.paths.iter().any(|path| path.column.name == column.name);
        Some(self.stats.get(column.name()).filter(|_| !is_field)?.null_counts.clone())
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        Some(Arc::new(UInt64Array::from_iter_values(self.chunk.files.iter().map(|file| file.record_count))))
    }

    fn num_containers(&self) -> usize {
        self.chunk.files.len()
    }

    fn contained(&self, _: &Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}
