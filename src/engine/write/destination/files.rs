//! Writing rows to a table's files, divided by its partitioning and in its sort order.
//!
//! Such rows are sorted by partition first. So one file is open at a time however many partitions
//! there are, and each partition gets a single file until that is full.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt64Array};
use arrow::compute::SortOptions;
use arrow::datatypes::UInt64Type;
use datafusion::physical_expr::PhysicalExpr;
use futures::TryStreamExt;
use futures::future::try_join_all;

use super::ZOrder;
use super::sorter::Sorter;
use crate::engine::Memory;
use crate::error::Result;
use crate::format::batches;
use crate::format::column::Column;
use crate::format::files::{DataFile, NewFile};
use crate::format::ids::SpecId;
use crate::format::layout::Layout;
use crate::format::options::Options;
use crate::format::partition::{self, Partition, PartitionKey, PartitionValue, Transform};
use crate::format::table::Table;
use crate::storage::{FileWriter, Staged, Storage, WriteSettings};

/// How many small partitions' files are finished and synced together.
const MOST_CLOSING: usize = 16;

/// Why rows are written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// They are sorted unless the option `sort_on_insert` is off.
    Insert,
    /// They are sorted, and the writer tells where each went.
    Flush,
    /// They are sorted.
    Compaction,
}

/// All that writing a table's files takes, which is nothing of the catalog.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub storage: &'a Storage,
    pub memory: &'a Memory,
    pub table: &'a Table,
    pub options: &'a Options,
    pub staged: &'a Staged,
}

impl Site<'_> {
    pub fn settings(self) -> Result<WriteSettings> {
        let mut settings = WriteSettings::of(self.table, self.options)?;
        settings.limit_group_bytes(self.memory.group_bytes());
        Ok(settings)
    }
}

/// A table's sort order, over its bare columns.
pub type SortKeys = Vec<(Arc<dyn PhysicalExpr>, SortOptions)>;

/// A table's partitioning, ready to use.
pub struct Partitioner<'a> {
    spec: Option<SpecId>,
    keys: Vec<(&'a PartitionKey, &'a Column)>,
}

impl<'a> Partitioner<'a> {
    pub fn of(table: &'a Table) -> Result<Self> {
        Ok(Self { spec: table.partitioning.as_ref().map(|spec| spec.id), keys: table.partition_keys()? })
    }

    pub fn columns(&self) -> impl Iterator<Item = &'a Column> {
        self.keys.iter().map(|(_, column)| *column)
    }

    /// Each key's values for rows of any layout of the table.
    pub fn keys(&self, layout: &Layout, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
        self.keys.iter().map(|(key, column)| Ok(key.transform.apply(&layout.read(rows, column)?, &column.ty))).collect()
    }

    /// The partition of a row of what [`Partitioner::keys`] gave, or `None` if the table has none.
    pub fn partition(&self, keys: &[ArrayRef], row: usize) -> Option<Partition> {
        let value = |((key, column), values): (&(&PartitionKey, &Column), &ArrayRef)| PartitionValue {
            key: (*key).clone(),
            ty: column.ty.leaf(),
            text: key.transform.spell(values, &column.ty, row),
        };
        Some(Partition { spec: self.spec?, values: self.keys.iter().zip(keys).map(value).collect() })
    }

    fn folders(&self, partition: &Partition) -> String {
        let mut taken = Default::default();
        let mut name = |(key, column): &(&PartitionKey, &Column)| match key.transform {
            Transform::Identity => crate::format::names::unique(&column.name, &mut taken),
            Transform::Bucket(_) => crate::format::names::unique("bucket", &mut taken),
            ref part => crate::format::names::unique(&part.to_string(), &mut taken),
        };
        let names: Vec<_> = self.keys.iter().map(&mut name).collect();
        partition::folders(
            names.iter().zip(&partition.values).map(|(name, value)| (name.as_str(), value.text.as_deref())),
        )
    }
}

/// Writes rows of one layout, which need not be the table's present one.
pub struct TableWriter<'a> {
    site: Site<'a>,
    layout: Arc<Layout>,
    settings: WriteSettings,
    purpose: Purpose,
    partitioner: Partitioner<'a>,
    sort_keys: SortKeys,
    /// For a table without sort keys.
    z_order: Option<ZOrder>,
    /// In place of the table's partitioning: the partition of all the rows if they have one, and its folders.
    kept: Option<(Arc<Partition>, String)>,
    /// For rows that have keys, from the first on. It sorts them as: values, partition keys, sort keys, arrival.
    sorter: Option<Sorter>,
    /// For rows that have none.
    direct: Option<FileWriter<'a>>,
    rows: u64,
}

/// The files of a write, in the order of their rows.
pub struct Written {
    pub files: Vec<NewFile>,
    /// For a flush, which of the rows given each of those is.
    pub arrivals: Vec<u64>,
}

impl<'a> TableWriter<'a> {
    pub fn new(site: Site<'a>, layout: Arc<Layout>, sort_keys: SortKeys, purpose: Purpose) -> Result<Self> {
        let (settings, partitioner) = (site.settings()?, Partitioner::of(site.table)?);
        let mut writer = Self {
            site,
            layout,
            settings,
            purpose,
            partitioner,
            sort_keys,
            z_order: None,
            kept: None,
            sorter: None,
            direct: None,
            rows: 0,
        };
        writer.choose_route()?;
        Ok(writer)
    }

    /// Keeps rows in the partition and the folders of a file that they come from.
    pub fn beside(mut self, file: &DataFile) -> Result<Self> {
        self.kept = file.partition.clone().map(|partition| (partition, file.folders().to_owned()));
        self.partitioner = Partitioner { spec: None, keys: Vec::new() };
        self.choose_route().map(|()| self)
    }

    pub fn in_z_order(self, order: ZOrder) -> Self {
        Self { z_order: Some(order), direct: None, ..self }
    }

    fn choose_route(&mut self) -> Result<()> {
        let plain = self.file_writer(None)?;
        self.direct = (self.partitioner.keys.is_empty() && self.sort_keys.is_empty()).then_some(plain);
        Ok(())
    }

    fn file_writer(&self, partition: Option<&Partition>) -> Result<FileWriter<'a>> {
        let Site { storage, table, staged, .. } = self.site;
        let writer = FileWriter::new(storage, &table.directory, self.layout.clone(), self.settings.clone(), staged)?;
        if let Some((partition, folders)) = self.kept.clone() {
            return Ok(writer.in_partition(partition, folders));
        }
        // PostgreSQL cannot store a NUL, and a file need not name its partition.
        let is_storable = |partition: &&Partition| {
            partition.values.iter().flat_map(|value| &value.text).all(|text| !text.contains('\0'))
        };
        let Some(partition) = partition.filter(is_storable) else { return Ok(writer) };
        let folders = if self.settings.partition_folders { self.partitioner.folders(partition) } else { String::new() };
        Ok(writer.in_partition(Arc::new(partition.clone()), folders))
    }

    /// The batch may have more columns after the layout's.
    pub async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        let arrivals = self.rows..self.rows + batch.num_rows() as u64;
        self.rows = arrivals.end;
        if let Some(direct) = &mut self.direct {
            return direct.write(batch).await;
        }
        let mut columns = batch.columns()[..self.layout.columns.len()].to_vec();
        columns.extend(self.partitioner.keys(&self.layout, &batch)?);
        let name = &self.site.table.name;
        columns.extend(
            self.sort_values(&batch).map_err(|error| error.context(format_args!("sort order of table {name}")))?,
        );
        columns.extend(self.z_order.as_ref().map(|order| order.keys(&batch)).transpose()?);
        columns.push(Arc::new(UInt64Array::from_iter_values(arrivals)));
        let keyed = RecordBatch::try_from_iter_with_nullable(
            columns.into_iter().enumerate().map(|(index, values)| (index.to_string(), values, true)),
        )?;
        let sorter = match self.sorter.take() {
            Some(sorter) => sorter,
            None => {
                let partitions = self.partitioner.keys.iter().map(|_| SortOptions::default());
                let options = partitions
                    .chain(self.sort_keys.iter().map(|(_, options)| *options))
                    .chain(self.z_order.iter().map(|_| SortOptions::default()))
                    .chain([SortOptions::default()]);
                Sorter::new(self.site.memory, &keyed, (self.layout.columns.len()..).zip(options))?
            }
        };
        self.sorter.insert(sorter).push(keyed).await
    }

    fn sort_values(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        if self.sort_keys.is_empty() {
            return Ok(Vec::new());
        }
        let present = &self.site.table.layout;
        let columns = present.columns.iter().map(|column| self.layout.read(batch, column)).collect::<Result<_>>()?;
        let rows = batches::new(present.bare().arrow.clone(), columns, batch.num_rows())?;
        self.sort_keys.iter().map(|(key, _)| or_null(&**key, &rows)).collect()
    }

    pub async fn finish(mut self) -> Result<Written> {
        let mut written = Written { files: Vec::new(), arrivals: Vec::new() };
        if let Some(direct) = self.direct.take() {
            written.files = direct.finish().await?;
            written.arrivals.extend((0..self.rows).take_while(|_| self.purpose == Purpose::Flush));
        }
        if let Some(sorter) = self.sorter.take() {
            self.write_sorted(sorter, &mut written).await?;
        }
        Ok(written)
    }

    async fn write_sorted(&mut self, sorter: Sorter, written: &mut Written) -> Result<()> {
        let (mut sorted, width) = (sorter.finish().await?, self.layout.columns.len());
        // The last writer is the open one.
        let (mut writers, mut current, mut held_bytes) = (Vec::<FileWriter<'a>>::new(), None, 0);
        while let Some(batch) = sorted.try_next().await? {
            if let (Purpose::Flush, Some(arrivals)) = (self.purpose, batch.columns().last()) {
                written.arrivals.extend(arrivals.as_primitive::<UInt64Type>().values());
            }
            let (values, keys) = (
                batch.project(&Vec::from_iter(0..width))?,
                &batch.columns()[width..width + self.partitioner.keys.len()],
            );
            let runs = if keys.is_empty() {
                std::iter::once(0..batch.num_rows()).collect()
            } else {
                arrow::compute::partition(keys)?.ranges()
            };
            for run in runs {
                let partition = self.partitioner.partition(keys, run.start);
                if writers.is_empty() || partition != current {
                    if writers.len() >= MOST_CLOSING || held_bytes > self.site.memory.batch_bytes() {
                        written.files.extend(close(std::mem::take(&mut writers)).await?);
                        held_bytes = 0;
                    }
                    writers.push(self.file_writer(partition.as_ref())?);
                    current = partition;
                }
                let rows = values.slice(run.start, run.len());
                held_bytes += batches::value_bytes(&rows);
                if let Some(open) = writers.last_mut() {
                    open.write(rows).await?;
                }
            }
        }
        written.files.extend(close(writers).await?);
        Ok(())
    }
}

async fn close(writers: Vec<FileWriter<'_>>) -> Result<Vec<NewFile>> {
    Ok(try_join_all(writers.into_iter().map(FileWriter::finish)).await?.concat())
}

/// A sort key, with NULL for each row for which it fails. The order only saves reading, and the row has been accepted.
fn or_null(key: &dyn PhysicalExpr, rows: &RecordBatch) -> Result<ArrayRef> {
    let (count, half) = (rows.num_rows(), rows.num_rows() / 2);
    match key.evaluate(rows).and_then(|values| values.into_array(count)) {
        Ok(values) => Ok(values),
        Err(_) if half == 0 => Ok(arrow::array::new_null_array(&key.data_type(&rows.schema())?, count)),
        Err(_) => Ok(arrow::compute::concat(&[
            &or_null(key, &rows.slice(0, half))?,
            &or_null(key, &rows.slice(half, count - half))?,
        ])?),
    }
}
