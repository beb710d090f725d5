//! Local Parquet files as a table that reads only the columns and the row groups that a query needs.
//!
//! The files are others', so little of what they say is believed: only the bounds of a row group, where the writer has
//! declared how it compares, and never those of floats, which leave NaN out.

use std::collections::HashSet;
use std::fmt;
use std::fs::File;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, UInt64Array, new_null_array};
use arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::{Column, DataFusionError, ScalarValue};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_optimizer::pruning::PruningPredicate;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::basic::{ColumnOrder, SortOrder};

use super::input::{changed, unreadable};
use super::parquet::Footer;
use super::survey::{Survey, Targets};
use crate::engine::forward;
use crate::engine::pruning_predicate;
use crate::error::{Result, error};
use crate::format::batches;
use crate::format::coerce::Coercion;
use crate::format::layout::Layout;

#[derive(Clone)]
pub struct ParquetFiles {
    pub survey: Arc<Survey>,
    pub targets: Arc<[Targets]>,
    pub layout: Arc<Layout>,
}

/// Some row groups of one file.
struct Piece {
    file: usize,
    footer: Arc<Footer>,
    groups: Vec<usize>,
}

/// What one thread reads.
struct Share {
    files: ParquetFiles,
    pieces: Arc<[Piece]>,
    schema: SchemaRef,
}

impl ParquetFiles {
    fn open(&self, file: usize) -> Result<File> {
        File::open(self.survey.files[file].input.on_disk().ok_or_else(|| error!(Internal, "a file is not local"))?)
            .map_err(unreadable)
    }

    /// The position in a file of one of the table's columns.
    fn position(&self, file: usize, name: &str) -> Option<usize> {
        self.survey.files[file]
            .own(&self.targets[file])
            .iter()
            .position(|target| target.as_ref().is_some_and(|(column, _)| column.name == name))
    }

    /// Each row group in which a row may pass.
    fn groups(&self, test: Option<&PruningPredicate>) -> Result<Vec<(usize, Arc<Footer>, usize)>> {
        let mut groups = Vec::new();
        for (file, known) in self.survey.files.iter().enumerate() {
            let footer = Arc::new(
                self.open(file).and_then(|opened| Footer::read(&opened)).map_err(|error| known.input.blame(error))?,
            );
            if footer.columns.len() != known.own(&self.targets[file]).len() {
                return Err(known.input.blame(changed()));
            }
            let bounds = Bounds { files: self, file, footer: &footer };
            let may_pass = test.and_then(|test| test.prune(&bounds).ok());
            let kept =
                (0..bounds.num_containers()).filter(|group| may_pass.as_ref().is_none_or(|may_pass| may_pass[*group]));
            groups.extend(kept.map(|group| (file, footer.clone(), group)));
        }
        Ok(groups)
    }

    fn read(
        &self,
        Piece { file, footer, groups }: &Piece,
        schema: &SchemaRef,
        mut take: impl FnMut(RecordBatch) -> Result<()>,
    ) -> Result<()> {
        let positions = Vec::from_iter(schema.fields().iter().map(|field| self.position(*file, field.name())));
        let mut read: Vec<usize> = positions.iter().flatten().copied().collect();
        read.sort_unstable();
        footer.for_each_of(self.open(*file)?, groups.clone(), &read, |given, rows| {
            let column = |(field, position): (&arrow::datatypes::FieldRef, &Option<usize>)| {
                let found = position.and_then(|position| {
                    Some((&given[read.binary_search(&position).ok()?], self.targets[*file][position].as_ref()?))
                });
                let Some((values, (column, _))) = found else {
                    let mut folders = self.survey.files[*file].of_folders(&self.targets[*file], rows);
                    let constant = folders.find(|(column, _)| column.name == *field.name());
                    return constant.map_or_else(|| Ok(new_null_array(field.data_type(), rows)), |(_, values)| values);
                };
                column
                    .ty
                    .coerce(values, Coercion::Assignment)
                    .map_err(|error| error.context(format_args!("column {:?}", column.name)))
            };
            take(batches::new(
                schema.clone(),
                schema.fields().iter().zip(&positions).map(column).collect::<Result<_>>()?,
                rows,
            )?)
        })?;
        self.survey.files[*file].input.check_unchanged()
    }

    async fn plan_scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>, DataFusionError> {
        let schema = projection.map_or(Ok(self.schema()), |columns| self.schema().project(columns).map(Arc::new))?;
        let (files, test) = (self.clone(), pruning_predicate(self.schema(), session, filters));
        let groups = tokio::task::spawn_blocking(move || files.groups(test.as_deref()))
            .await
            .map_err(crate::error::Error::from)??;
        let share = |groups: &[(usize, Arc<Footer>, usize)]| {
            let piece = |run: &[(usize, Arc<Footer>, usize)]| Piece {
                file: run[0].0,
                footer: run[0].1.clone(),
                groups: run.iter().map(|group| group.2).collect(),
            };
            Arc::new(Share {
                files: self.clone(),
                pieces: groups.chunk_by(|a, b| a.0 == b.0).map(piece).collect(),
                schema: schema.clone(),
            }) as _
        };
        let each = groups.len().div_ceil(session.config().target_partitions().max(1));
        let shares = if groups.is_empty() { vec![share(&[])] } else { groups.chunks(each).map(share).collect() };
        Ok(Arc::new(StreamingTableExec::try_new(schema, shares, None, [], false, limit)?))
    }
}

impl TableProvider for ParquetFiles {
    fn schema(&self) -> SchemaRef {
        self.layout.arrow.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>, DataFusionError> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    forward!(ParquetFiles: scan => plan_scan);
}

impl PartitionStream for Share {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let mut stream = RecordBatchReceiverStreamBuilder::new(self.schema.clone(), 2);
        let (sender, files, pieces, schema) =
            (stream.tx(), self.files.clone(), self.pieces.clone(), self.schema.clone());
        stream.spawn_blocking(move || {
            let send = |rows| sender.blocking_send(Ok(rows)).map_err(|_| error!(Cancelled, "the reading was stopped"));
            Ok(pieces.iter().try_for_each(|piece| {
                files.read(piece, &schema, send).map_err(|error| files.survey.files[piece.file].input.blame(error))
            })?)
        });
        stream.build()
    }
}

impl fmt::Debug for ParquetFiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.survey.files.iter().map(|file| &file.input.name)).finish()
    }
}

impl fmt::Debug for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.files.fmt(f)
    }
}

struct Bounds<'a> {
    files: &'a ParquetFiles,
    file: usize,
    footer: &'a Footer,
}

impl Bounds<'_> {
    /// `None` unless the file has the column in the table's type, and its bounds compare as its values do.
    fn of(
        &self,
        column: &Column,
        read: impl FnOnce(StatisticsConverter<'_>) -> parquet::errors::Result<ArrayRef>,
    ) -> Option<ArrayRef> {
        let (position, stored) = (self.files.position(self.file, column.name())?, &self.footer.metadata);
        let ((name, own), (wanted, _)) =
            (&self.footer.columns[position], self.files.targets[self.file][position].as_ref()?);
        wanted.ty.leaf().filter(|leaf| own.as_ref() == Some(&wanted.ty) && leaf.has_bounds() && !leaf.is_float())?;
        let converter = StatisticsConverter::try_new(name, stored.schema(), stored.parquet_schema()).ok()?;
        let leaf = converter
            .parquet_column_index()
            .filter(|leaf| stored.parquet_schema().get_column_root_idx(*leaf) == position)?;
        let is_declared = matches!(
            stored.metadata().file_metadata().column_order(leaf),
            ColumnOrder::TYPE_DEFINED_ORDER(SortOrder::SIGNED | SortOrder::UNSIGNED)
        );
        let is_old = |group: &parquet::file::metadata::RowGroupMetaData| {
            group.column(leaf).statistics().is_some_and(|stats| stats.is_min_max_deprecated())
        };
        (is_declared && !stored.metadata().row_groups().iter().any(is_old))
            .then(|| read(converter.with_missing_null_counts_as_zero(false)).ok())?
    }

    fn typed(&self, column: &Column, values: &ArrayRef) -> Option<ArrayRef> {
        self.files
            .layout
            .columns
            .iter()
            .find(|own| own.name == column.name)?
            .ty
            .coerce(values, Coercion::Assignment)
            .ok()
    }

    fn groups(&self) -> &[parquet::file::metadata::RowGroupMetaData] {
        self.footer.metadata.metadata().row_groups()
    }
}

impl PruningStatistics for Bounds<'_> {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        self.typed(column, &self.of(column, |stats| stats.row_group_mins(self.groups()))?)
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        self.typed(column, &self.of(column, |stats| stats.row_group_maxes(self.groups()))?)
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        self.of(column, |stats| Ok(Arc::new(stats.row_group_null_counts(self.groups())?)))
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        Some(Arc::new(UInt64Array::from_iter(self.groups().iter().map(|group| u64::try_from(group.num_rows()).ok()))))
    }

    fn num_containers(&self) -> usize {
        self.groups().len()
    }

    fn contained(&self, _: &Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}
