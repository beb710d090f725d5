//! A write by key, and its rows in the table's columns.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::SchemaRef;
use datafusion::physical_expr::PhysicalExpr;

use super::{OnConflict, Operation, UpsertOptions};
use crate::engine::write::batches::Slice;
use crate::engine::{Batches, Defaults, Matching};
use crate::error::{Result, bail, error};
use crate::format::coerce::Coercion;
use crate::format::column::{Column, ColumnType};
use crate::format::ids::ColumnId;
use crate::format::key::PrimaryKey;
use crate::format::records::Conversion;
use crate::format::table::Table;
use crate::format::types::LeafType;

const DELETES: [&str; 5] = ["delete", "d", "-d", "update_preimage", "-u"];
const UPSERTS: [&str; 10] = ["insert", "update", "upsert", "update_postimage", "i", "u", "c", "r", "+i", "+u"];

/// What becomes of a row that an event finds.
#[derive(Clone)]
pub enum Rule {
    /// For each column that the write has.
    Given(OnConflict),
    /// These columns get the event's values.
    Set(Vec<usize>),
    Compute(Arc<Update>),
}

/// Expressions over the columns of the table's row, and then those of the event.
pub struct Update {
    pub input: SchemaRef,
    pub condition: Option<Arc<dyn PhysicalExpr>>,
    pub values: Vec<(usize, Arc<dyn PhysicalExpr>)>,
}

pub struct KeyedWrite<'a> {
    pub(super) batches: Batches,
    matching: Matching<'a>,
    rule: Rule,
    ordering: Option<usize>,
    operation: Operation,
    conversion: Option<Conversion>,
}

/// Some rows of a write.
pub struct Events {
    /// The index of the first among the write's.
    pub first: usize,
    /// With the defaults of the columns that the write lacks, and perhaps NULL where the table forbids it.
    pub rows: RecordBatch,
    pub deletes: BooleanBuffer,
    /// For each column, whether a row that is found gets the event's value.
    pub sets: Vec<bool>,
    pub rule: Rule,
    pub ordering: Option<usize>,
}

impl<'a> KeyedWrite<'a> {
    /// As SQL gives it, for the table's columns at these positions.
    pub fn of_columns(batches: Batches, columns: &'a [usize], rule: Rule) -> Self {
        let matching = Matching::Positions(columns);
        Self { batches, matching, rule, ordering: None, operation: Operation::None, conversion: None }
    }

    pub fn by_name(batches: Batches, table: &Table, options: &UpsertOptions) -> Result<Self> {
        let ordering = options.ordering.as_deref().map(|name| table.find_column(name)).transpose()?;
        if let Some(column) = ordering.map(|position| &table.columns()[position]) {
            if matches!(options.on_conflict, OnConflict::Keep | OnConflict::Aggregate) {
                bail!(Invalid, "an ordering column cannot go with OnConflict::{:?}", options.on_conflict);
            }
            if !column.ty.leaf().is_some_and(LeafType::has_bounds) {
                return Err(table
                    .blame(column, error!(Unsupported, "type {} is not supported as an ordering column", column.ty)));
            }
        }
        let rule = match options.on_conflict {
            OnConflict::Aggregate => Rule::Compute(super::merge::update(table, &options.merges)?.into()),
            other if options.merges.is_empty() => Rule::Given(other),
            other => bail!(Invalid, "a merge of a column cannot go with OnConflict::{other:?}"),
        };
        let operation = options.operation.clone();
        let conversion = Some(Conversion::new(table, options.epoch_unit, false));
        Ok(Self { batches, matching: Matching::Names, rule, ordering, operation, conversion })
    }

    /// The write's batches, and what makes events of them. `relaxed` is the table without NOT NULL.
    pub(super) fn open(self, relaxed: &Arc<Table>) -> Result<(Batches, Reader<'a>)> {
        let Self { batches, matching, rule, ordering, operation, conversion } = self;
        let mut fields = relaxed.clone();
        if let Operation::ByColumn(name) = &operation
            && relaxed.find_column(name).is_err()
        {
            Arc::make_mut(&mut fields).layout =
                relaxed.layout.with([Column::new(ColumnId(i64::MAX), name, LeafType::Varchar)]);
        }
        Ok((batches, Reader { relaxed: relaxed.clone(), fields, matching, rule, ordering, operation, conversion }))
    }
}

pub struct Reader<'a> {
    relaxed: Arc<Table>,
    /// The same with any column of operations: all that a row may have.
    fields: Arc<Table>,
    matching: Matching<'a>,
    rule: Rule,
    ordering: Option<usize>,
    operation: Operation,
    conversion: Option<Conversion>,
}

fn deletes(name: &str, operations: &ArrayRef) -> Result<BooleanBuffer> {
    let blame = |error: crate::error::Error| error.context(format_args!("operation column {name:?}"));
    let is_delete = |operation: Option<&str>| {
        let is_among =
            |words: &[&str]| operation.is_some_and(|given| words.iter().any(|word| word.eq_ignore_ascii_case(given)));
        if !is_among(&DELETES) && !is_among(&UPSERTS) {
            bail!(Invalid, "{:.80} is none of insert, update, upsert and delete", operation.unwrap_or("NULL"));
        }
        Ok(is_among(&DELETES))
    };
    let texts = ColumnType::from(LeafType::Varchar).coerce(operations, Coercion::Assignment).map_err(blame)?;
    texts.as_string_view().iter().map(is_delete).collect::<Result<_>>().map_err(blame)
}

impl Reader<'_> {
    pub(super) fn events(&self, slice: &Slice, key: &PrimaryKey, defaults: &Defaults<'_>) -> Result<Events> {
        let batch = &slice.to_batch(&self.fields, self.conversion.as_ref())?;
        let (table, count, width) = (&key.table, batch.num_rows(), key.table.columns().len());
        let (mut targets, coercion) = self.matching.targets(&self.fields, batch)?;
        let mut given = batch.columns().to_vec();
        let needed = |position: usize, role: &str| {
            let lacking = || {
                error!(
                    Invalid,
                    "the rows for table {} lack its {role} {:?}",
                    table.name,
                    self.fields.columns()[position].name
                )
            };
            targets.iter().position(|target| *target == position).ok_or_else(lacking)
        };
        let deletes = match &self.operation {
            Operation::None => BooleanBuffer::new_unset(count),
            Operation::All => BooleanBuffer::new_set(count),
            Operation::ByColumn(name) => {
                deletes(name, &given[needed(self.fields.find_column(name)?, "operation column")?])?
            }
        };
        self.ordering.map(|position| needed(position, "ordering column")).transpose()?;
        // A default may make a new row's key, but names no row to delete.
        for position in
            key.positions.iter().filter(|position| deletes.has_true() || table.columns()[**position].default.is_none())
        {
            needed(*position, "key column")?;
        }
        if let Some(own) = targets.iter().position(|target| *target == width) {
            targets.remove(own);
            given.remove(own);
        }
        let rows =
            self.relaxed.conform((&given, &targets), count, coercion, |column| defaults.values(column, count))?;
        key.check_nulls(&key.of_rows(&rows))?;
        if let Some(position) = self.ordering.filter(|position| rows.column(*position).null_count() > 0) {
            return Err(table.blame(&table.columns()[position], error!(Invalid, "an ordering column cannot be NULL")));
        }
        table.check_sizes(&rows)?;
        let mut sets = vec![false; width];
        let set = if let Rule::Set(columns) = &self.rule { columns } else { &targets };
        set.iter().chain(&key.positions).for_each(|position| sets[*position] = true);
        let rule = match (&self.rule, self.matching) {
            (Rule::Compute(merge), Matching::Names) => Rule::Compute(merge.only(&sets).into()),
            (rule, _) => rule.clone(),
        };
        Ok(Events { first: slice.indexes.start, rows, deletes, sets, rule, ordering: self.ordering })
    }
}

impl Events {
    /// Whether resolving these takes a column of the rows that they find.
    pub fn needs_old(&self, column: usize) -> bool {
        self.ordering == Some(column)
            || (self.deletes.has_false()
                && match self.rule {
                    Rule::Given(OnConflict::Keep) => false,
                    Rule::Given(OnConflict::Patch) => !self.sets[column] || self.rows.column(column).null_count() > 0,
                    Rule::Given(OnConflict::Replace) | Rule::Set(_) => !self.sets[column],
                    Rule::Given(OnConflict::Aggregate) | Rule::Compute(_) => true,
                })
    }
}
