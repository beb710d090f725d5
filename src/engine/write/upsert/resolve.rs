//! Applying events to the rows of their keys, one after the other. Values are not copied until the end.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, new_null_array};
use arrow::compute::{filter_record_batch, interleave};

use super::OnConflict;
use super::events::{Events, Rule, Update};
use super::tombstones::{Ordered, Tombstone};
use crate::engine::write::bad_rows::BadRows;
use crate::engine::write::checks::{Check, Checks};
use crate::error::{Result, error};
use crate::format::batches;
use crate::format::coerce::Coercion;
use crate::format::table::Table;
use crate::format::value::Value;

/// A batch of the pool, and a row of it.
pub type Cell = (usize, usize);

/// Stands for a row of the table that has not been read, since none of its values is needed.
pub const UNREAD: Cell = (0, 0);

/// Where a row's values are.
#[derive(Clone)]
pub enum RowSource {
    Whole(Cell),
    /// For each column.
    Mixed(Box<[Cell]>),
}

impl RowSource {
    fn cell(&self, column: usize) -> Cell {
        match self {
            RowSource::Whole(cell) => *cell,
            RowSource::Mixed(cells) => cells[column],
        }
    }
}

/// What a key has by now.
#[derive(Clone, Default)]
pub struct Slot {
    pub row: Option<RowSource>,
    pub is_changed: bool,
    /// Whether an update of it is among those that wait to be computed.
    is_waiting: bool,
}

pub struct Resolver {
    table: Arc<Table>,
    relaxed: Arc<Table>,
    checks: Option<Arc<Checks>>,
    /// Rows in the columns of `relaxed`.
    pool: Vec<RecordBatch>,
    /// By the keys' numbers.
    pub slots: Vec<Slot>,
    pub tombstones: HashMap<Ordered, Tombstone>,
    /// The events that had an effect.
    pub count: u64,
}

impl Resolver {
    pub fn new(table: &Arc<Table>, relaxed: &Arc<Table>, checks: Option<Arc<Checks>>, keys: usize) -> Result<Self> {
        let (table, relaxed, slots) = (table.clone(), relaxed.clone(), vec![Slot::default(); keys]);
        let mut resolver =
            Self { table, relaxed, checks, pool: Vec::new(), slots, tombstones: HashMap::new(), count: 0 };
        resolver.keep(&[], &[], 1).map(|_| resolver)
    }

    /// Puts some columns of rows in the pool, with NULL in the others, and returns their batch's number.
    pub fn keep(&mut self, positions: &[usize], values: &[ArrayRef], rows: usize) -> Result<usize> {
        let schema = &self.relaxed.layout.arrow;
        let mut columns = vec![None; schema.fields().len()];
        positions.iter().zip(values).for_each(|(position, values)| columns[*position] = Some(values.clone()));
        let columns = columns
            .into_iter()
            .zip(schema.fields())
            .map(|(given, field)| given.unwrap_or_else(|| new_null_array(field.data_type(), rows)));
        self.pool.push(batches::new(schema.clone(), columns.collect(), rows)?);
        Ok(self.pool.len() - 1)
    }

    pub fn value(&self, (batch, row): Cell, column: usize) -> Option<Value<'_>> {
        self.table.columns()[column].ty.value_at(self.pool[batch].column(column), row)
    }

    fn is_null(&self, (batch, row): Cell, column: usize) -> bool {
        self.pool[batch].column(column).is_null(row)
    }

    /// `keys` has the number of each event's key.
    pub fn apply(&mut self, events: &Events, keys: &[usize], bad: &mut BadRows) -> Result<()> {
        self.pool.push(events.rows.clone());
        let (batch, width, mut waiting) = (self.pool.len() - 1, events.sets.len(), Vec::new());
        // Checked for each event, so that a later one, perhaps of another write, hides no fault.
        let strict: Vec<_> = (0..width)
            .filter(|column| !self.table.columns()[*column].nullable && events.rows.column(*column).null_count() > 0)
            .collect();
        let pass_alone = self.checks.iter().all(|checks| checks.check(&events.rows).is_ok());
        let patches = matches!(events.rule, Rule::Given(OnConflict::Patch));
        for (row, key) in keys.iter().copied().enumerate() {
            if let (true, Rule::Compute(update)) = (self.slots[key].is_waiting, &events.rule) {
                self.compute(update, std::mem::take(&mut waiting))?;
            }
            let (new, is_delete) = ((batch, row), events.deletes.value(row));
            if let Some(column) = events.ordering {
                if self.is_late(key, new, column) {
                    continue;
                }
                if let Some(value) = self.value(new, column).filter(|_| is_delete).map(Value::into_owned) {
                    self.tombstones.insert((key, column), Tombstone { value, is_new: true });
                }
            }
            let takes = |column: usize| events.sets[column] && !(patches && self.is_null(new, column));
            let version = match (&self.slots[key].row, &events.rule) {
                (None, _) if is_delete => continue,
                (None, _) => Some(RowSource::Whole(new)),
                _ if is_delete => None,
                (_, Rule::Given(OnConflict::Keep)) => continue,
                (_, Rule::Compute(_)) => {
                    self.slots[key].is_waiting = true;
                    waiting.push((key, new));
                    continue;
                }
                _ if (0..width).all(takes) => Some(RowSource::Whole(new)),
                (Some(old), _) => Some(RowSource::Mixed(
                    (0..width).map(|column| if takes(column) { new } else { old.cell(column) }).collect(),
                )),
            };
            if let Some(column) = version.iter().find_map(|version| {
                strict.iter().find(|column| version.cell(**column) == new && self.is_null(new, **column))
            }) {
                bad.reject(events.first + row, self.table.null_in(&self.table.columns()[*column]))?;
                continue;
            }
            match version.iter().try_for_each(|version| self.check(version, new, pass_alone)) {
                Ok(()) => self.set(key, version),
                Err(error) => bad.reject(events.first + row, error)?,
            }
        }
        if let Rule::Compute(update) = &events.rule { self.compute(update, waiting) } else { Ok(()) }
    }

    /// Refuses the row that an event leaves, if that violates a CHECK. With `passes_alone`, the event's own values do not.
    fn check(&self, version: &RowSource, event: Cell, passes_alone: bool) -> Result<()> {
        let is_in_doubt = |check: &Check| {
            let taken = check.columns.iter().filter(|column| version.cell(**column) == event).count();
            taken > 0 && !(passes_alone && taken == check.columns.len())
        };
        match self.checks.as_ref().filter(|checks| checks.each.iter().any(is_in_doubt)) {
            Some(checks) => {
                checks.check(&batches::new(self.relaxed.layout.arrow.clone(), self.columns(&[version])?, 1)?)
            }
            None => Ok(()),
        }
    }

    /// Whether an event is older than its key's row, or than the delete of that.
    fn is_late(&self, key: usize, event: Cell, column: usize) -> bool {
        let last = match &self.slots[key].row {
            Some(row) => self.value(row.cell(column), column),
            None => self.tombstones.get(&(key, column)).map(|tombstone| tombstone.value.clone()),
        };
        last.zip(self.value(event, column)).is_some_and(|(last, new)| new.compare(&last).is_lt())
    }

    fn set(&mut self, key: usize, row: Option<RowSource>) {
        self.slots[key] = Slot { row, is_changed: true, is_waiting: false };
        self.count += 1;
    }

    /// Updates the rows of different keys, each by an event.
    fn compute(&mut self, update: &Update, waiting: Vec<(usize, Cell)>) -> Result<()> {
        if waiting.is_empty() {
            return Ok(());
        }
        waiting.iter().for_each(|(key, _)| self.slots[*key].is_waiting = false);
        let (mut keys, new): (Vec<_>, Vec<_>) =
            waiting.into_iter().map(|(key, cell)| (key, RowSource::Whole(cell))).unzip();
        let both = [self.columns_of(&keys)?, self.columns(&Vec::from_iter(&new))?].concat();
        let mut input = batches::new(update.input.clone(), both, keys.len())?;
        if let Some(condition) = &update.condition {
            let passes = condition.evaluate(&input)?.into_array(keys.len())?;
            let passes = passes.as_boolean_opt().cloned().unwrap_or_else(|| BooleanArray::new_null(keys.len()));
            keys = keys.into_iter().zip(&passes).filter_map(|(key, passes)| passes?.then_some(key)).collect();
            input = filter_record_batch(&input, &passes)?;
        }
        if keys.is_empty() {
            return Ok(());
        }
        let mut columns = input.columns()[..self.table.columns().len()].to_vec();
        for (position, value) in &update.values {
            columns[*position] = value.evaluate(&input)?.into_array(keys.len())?;
        }
        let all: Vec<_> = (0..columns.len()).collect();
        let rows = self.table.conform((&columns, &all), keys.len(), Coercion::Assignment, |_| {
            Err(error!(Internal, "a column has no value"))
        })?;
        let batch = self.keep(&all, rows.columns(), keys.len())?;
        keys.into_iter().enumerate().for_each(|(row, key)| self.set(key, Some(RowSource::Whole((batch, row)))));
        Ok(())
    }

    /// The table's columns for the rows that these keys have.
    pub fn columns_of(&self, keys: &[usize]) -> Result<Vec<ArrayRef>> {
        self.columns(&Vec::from_iter(keys.iter().filter_map(|key| self.slots[*key].row.as_ref())))
    }

    fn columns(&self, versions: &[&RowSource]) -> Result<Vec<ArrayRef>> {
        let column = |column: usize| {
            // Only the batches in use, since a hot key makes the pool as long as its events.
            let (mut numbers, mut arrays) = (datafusion::common::HashMap::<usize, usize>::default(), Vec::new());
            let cells = versions.iter().map(|version| version.cell(column)).map(|(batch, row)| {
                let number = *numbers.entry(batch).or_insert_with(|| {
                    arrays.push(self.pool[batch].column(column).as_ref());
                    arrays.len() - 1
                });
                (number, row)
            });
            let cells: Vec<_> = cells.collect();
            Ok(interleave(&arrays, &cells)?)
        };
        crate::common::stack::with(self.table.layout.stack(), || (0..self.table.columns().len()).map(column).collect())
    }
}
