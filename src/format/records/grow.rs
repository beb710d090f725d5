//! Giving a table the columns, fields and widths that rows need.
//!
//! Rows are taken one after the other, so a table ends up the same whether they come in one write or in many.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::FieldRef;

use super::given::{Clock, Given};
use super::inferred::is_large;
use super::write::Record;
use crate::error::Result;
use crate::format::column::{Column, ColumnType, Container};
use crate::format::ids::ColumnId;
use crate::format::layout::Layout;
use crate::format::table::Table;
use crate::format::types::LeafType::{self, *};
use crate::format::value::in_range;

/// Holds every signed and unsigned integer of 64 bits.
const EITHER_SIGN: LeafType = Decimal { precision: 20, scale: 0 };

/// The least digits after the point of a new column of decimals.
const NEW_SCALE: u8 = 9;

pub struct Growth {
    /// With the changes that have been kept.
    table: Arc<Table>,
    /// The same with those that are proposed.
    columns: Vec<Column>,
    draft: Draft,
}

struct Draft {
    last_column: ColumnId,
    inferred: BTreeSet<ColumnId>,
    /// Those whose type the key or the partitioning depends on.
    fixed: BTreeSet<ColumnId>,
    /// Those that have a whole number which a DOUBLE may round.
    large: BTreeSet<ColumnId>,
    is_changed: bool,
}

impl Growth {
    pub fn new(table: Arc<Table>) -> Self {
        let partitions = table.partitioning.iter().flat_map(|spec| &spec.keys).map(|key| key.column);
        let (inferred, fixed) = (table.inferred(), table.key_ids().chain(partitions).collect());
        let draft =
            Draft { last_column: table.last_column, inferred, fixed, large: BTreeSet::new(), is_changed: false };
        Self { columns: table.columns().to_vec(), table, draft }
    }

    pub fn table(&self) -> &Arc<Table> {
        &self.table
    }

    /// The table as a row needs it, if that is not as it is. [`Growth::keep`] or [`Growth::undo`] must follow.
    pub fn for_record(&mut self, record: &Record) -> Option<Table> {
        self.draft.fields(&mut self.columns, record.fields().ok()?);
        self.proposal()
    }

    /// The same for Arrow's rows, whose types decide.
    pub fn for_fields(&mut self, fields: &[FieldRef]) -> Result<Option<Table>> {
        let mut wider = Table::clone(&self.table);
        wider.add_missing(&[], &Vec::from_iter(fields.iter().filter_map(super::arrow::typed_part)))?;
        let added = wider.layout.all().map(|column| column.id).filter(|id| *id > self.table.last_column);
        self.draft.inferred.extend(added);
        (self.draft.is_changed, self.draft.last_column) = (wider != *self.table, wider.last_column);
        self.columns = wider.columns().to_vec();
        self.draft.arrow_fields(&mut self.columns, fields);
        Ok(self.proposal())
    }

    fn proposal(&mut self) -> Option<Table> {
        std::mem::take(&mut self.draft.is_changed).then(|| {
            let (layout, last_column) = (Layout::new(self.columns.clone()), self.draft.last_column);
            let mut table = Table { layout, last_column, ..Table::clone(&self.table) };
            table.set_inferred(&self.draft.inferred);
            table
        })
    }

    pub fn keep(&mut self, proposed: Arc<Table>) {
        self.table = proposed;
    }

    /// Forgets what was proposed, and never again proposes DOUBLE for the `large` columns.
    pub fn undo(&mut self, large: Vec<ColumnId>) {
        let known = std::mem::take(&mut self.draft.large).into_iter().filter(|id| *id <= self.table.last_column);
        let large = known.chain(large).collect();
        *self = Self::new(self.table.clone());
        self.draft.large = large;
    }
}

/// The type of a new column, as far as its outermost value tells. A struct has no fields yet.
fn own_type(given: &Given) -> Option<ColumnType> {
    Some(match given {
        _ if given.is_empty() => return None,
        Given::List(items) => ColumnType::list(items.iter().find_map(own_type)?),
        Given::Object(entries) => {
            let suggests = |(key, value): &(Given, Given)| key.text().is_some() && own_type(value).is_some();
            entries.iter().any(suggests).then(|| ColumnType::nested(Container::Struct, []))?
        }
        Given::Json(_) => Json.into(),
        Given::Clock(Clock::SystemTime, ..) => TimestampTz.into(),
        Given::Clock(Clock::Duration, ..) => Interval.into(),
        // One value's digits say little about the next one's.
        Given::Typed(_, Decimal { scale, .. }) => Decimal { precision: 38, scale: NEW_SCALE.max(*scale) }.into(),
        Given::Typed(_, TimestampTzNs) => TimestampTz.into(),
        // JSON gives every whole number from zero up as a `u64`.
        Given::Int(int, UInt64) if in_range(*int, Int64) => Int64.into(),
        _ => given.scalar()?.1.into(),
    })
}

impl Draft {
    fn fields(&mut self, columns: &mut Vec<Column>, entries: &[(Given, Given)]) {
        let mut next = 0;
        for (name, given) in entries.iter().filter_map(|(key, given)| Some((key.text()?, given))) {
            // They mostly come in the order in which they were added.
            let found = (next..columns.len()).chain(0..next).find(|at| columns[*at].name.eq_ignore_ascii_case(name));
            let Some(position) = found.or_else(|| self.add(columns, name, given)) else { continue };
            self.value(&mut columns[position], given);
            next = position + 1;
        }
    }

    fn add(&mut self, columns: &mut Vec<Column>, name: &str, given: &Given) -> Option<usize> {
        let mut column = Column::new(ColumnId(0), name, own_type(given)?);
        column.number(&mut self.last_column);
        self.inferred.extend((column.id.0..=self.last_column.0).map(ColumnId));
        self.is_changed = true;
        columns.push(column);
        Some(columns.len() - 1)
    }

    fn value(&mut self, column: &mut Column, given: &Given) {
        match (&mut column.ty, given) {
            (ColumnType::Nested(Container::Struct, fields), Given::Object(entries)) => self.fields(fields, entries),
            (ColumnType::Nested(Container::List, item), Given::List(items)) => {
                items.iter().for_each(|given| self.value(&mut item[0], given))
            }
            (ColumnType::Nested(Container::Map, pair), Given::Object(entries)) => {
                entries.iter().for_each(|(_, given)| self.value(&mut pair[1], given))
            }
            (ColumnType::Leaf(ty), Given::Int(..) | Given::Float(..) | Given::Text(_) | Given::Word(_))
                if ty.is_number() && self.inferred.contains(&column.id) =>
            {
                let ty = *ty;
                let Some(number) = super::write::as_number(given) else { return };
                let whole = match number {
                    Given::Int(int, _) => Some(int),
                    Given::Float(float, _) if float.fract() == 0.0 && !is_large(float as i128) => Some(float as i128),
                    _ => None,
                };
                if !super::write::holds(ty, &number) {
                    let is_wide_enough = |wider: &LeafType| super::write::holds(*wider, &number);
                    let choices =
                        if whole.is_some() && !ty.is_float() { &[Int64, EITHER_SIGN][..] } else { &[Float64] };
                    self.widen(column, ty, choices.iter().copied().filter(is_wide_enough));
                }
                if whole.is_some_and(is_large) && column.ty.leaf().is_some_and(|ty| super::write::holds(ty, &number)) {
                    self.large.insert(column.id);
                }
            }
            _ => {}
        }
    }

    fn arrow_fields(&mut self, columns: &mut [Column], fields: &[FieldRef]) {
        for field in fields {
            if let Some(column) = columns.iter_mut().find(|column| column.name.eq_ignore_ascii_case(field.name())) {
                self.arrow_field(column, field);
            }
        }
    }

    fn arrow_field(&mut self, column: &mut Column, field: &FieldRef) {
        match (&mut column.ty, Container::of_arrow(field.data_type())) {
            (ColumnType::Nested(Container::Struct, columns), Some((Container::Struct, fields))) => {
                self.arrow_fields(columns, fields)
            }
            (ColumnType::Nested(container, parts), Some((given, fields))) if *container == given => {
                parts.iter_mut().zip(fields).for_each(|(part, field)| self.arrow_field(part, field))
            }
            (ColumnType::Leaf(ty), None) if ty.is_number() && self.inferred.contains(&column.id) => {
                let (ty, given) = (*ty, LeafType::from_field(field).filter(|_| !field.data_type().is_null()));
                let Some(given) = given.filter(|given| given.is_number() && !given.widens_to(ty)) else { return };
                // Between BIGINT and UBIGINT, and from either to DOUBLE, each value is checked.
                let to = match given {
                    _ if given.is_float() || ty.is_float() => Float64,
                    _ if given.arrow().is_integer() && ty != UInt64 => Int64,
                    _ => given,
                };
                self.widen(column, ty, std::iter::once(to));
            }
            _ => {}
        }
    }

    /// To the first of some types that keeps the column's values, as far as they are known here.
    fn widen(&mut self, column: &mut Column, from: LeafType, mut choices: impl Iterator<Item = LeafType>) {
        let may_round = self.large.contains(&column.id) || from.scale() > 0 || from.is_wide();
        let found = choices.find(|to| *to != from && (from.widens_to(*to) || (*to == Float64 && !may_round)));
        if let Some(to) = found.filter(|_| !self.fixed.contains(&column.id)) {
            (column.ty, self.is_changed) = (to.into(), true);
        }
    }
}
