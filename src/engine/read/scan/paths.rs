//! Fields of structs and paths of variants as columns of a scan.
//!
//! The scan's table gets a column for each, after its own. In a file only the leaves that the path needs are decoded, and
//! their statistics rule row groups out. A path that a file does not hold apart is taken from the whole value.

use arrow::array::{ArrayRef, BooleanArray};
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::datasource::physical_plan::parquet::{ParquetAccessPlan, RowGroupAccess};
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::arrow::arrow_reader::{RowSelection, RowSelector};
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};
use serde::{Deserialize, Serialize};

use crate::engine::functions::{Reading, try_convert};
use crate::error::{Result, error};
use crate::format::column::{Column, ColumnType};
use crate::format::ids::ColumnId;
use crate::format::nested::Parts;
use crate::format::path::Step;
use crate::format::reshape::FieldIds;
use crate::format::table::Table;
use crate::format::types::LeafType;
use crate::format::variant::shredding::{METADATA, TYPED, VALUE};

/// A part of a column's values: a field of a field, by positions, and then perhaps a path of the variant there.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Part {
    pub fields: Vec<usize>,
    pub reading: Option<Reading>,
}

impl Part {
    /// A part of this part. `None` if this one has been converted from a variant.
    pub fn then(&self, inner: &Self) -> Option<Self> {
        let reading = match (&self.reading, &inner.reading) {
            (None, reading) => reading.clone(),
            (Some(outer), Some(reading)) if outer.result() == LeafType::Variant && inner.fields.is_empty() => {
                Some(Reading { steps: [&outer.steps[..], &reading.steps].concat(), ..reading.clone() })
            }
            _ => return None,
        };
        Some(Self { fields: [&self.fields[..], &inner.fields].concat(), reading })
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PathColumn {
    /// The position of the table's column.
    pub whole: usize,
    pub part: Part,
    /// What the scan gives. A field keeps its id, by which the catalog has its statistics.
    pub column: Column,
}

impl PathColumn {
    /// `None` unless the part is one value, and not a container of more.
    pub fn new(table: &Table, whole: usize, part: Part, number: usize) -> Option<Self> {
        let mut field = table.columns().get(whole)?;
        let mut name = field.name.clone();
        for index in &part.fields {
            field = field.ty.children().get(*index)?;
            name = format!("{name}.{}", field.name);
        }
        let (id, ty) = match (&part.reading, field.ty.leaf()?) {
            (Some(reading), LeafType::Variant) => (ColumnId(-1 - number as i64), reading.result()),
            (None, ty) if !part.fields.is_empty() => (field.id, ty),
            _ => return None,
        };
        let keys = part.reading.iter().flat_map(|reading| &reading.steps);
        name.extend(keys.filter_map(|step| if let Step::Key(key) = step { Some(format!(".{key}")) } else { None }));
        Some(Self { whole, part, column: Column::new(id, format!("{name}\u{b7}path{number}"), ty) })
    }

    pub fn has_statistics(&self) -> bool {
        self.part.reading.is_none()
    }

    pub(super) fn of_whole(&self, whole: ArrayRef) -> Result<ArrayRef> {
        let field = |value: ArrayRef, index: &usize| {
            let found = Parts::of(&value)?.and_then(|parts| parts.children.into_iter().nth(*index));
            found.ok_or_else(|| error!(Internal, "a value has no field {index}"))
        };
        let value = self.part.fields.iter().try_fold(whole, field)?;
        self.part.reading.iter().try_fold(value, |variants, reading| reading.of_variants(&variants))
    }

    /// Where a file has the part apart from the rest of its column, which is `stored` there with these ids within it.
    pub(super) fn find<'f>(&self, whole: &Column, mut stored: &'f FieldRef, mut ids: &FieldIds) -> Option<Leaves<'f>> {
        let (mut column, mut names) = (whole, vec![stored.name().as_str()]);
        for index in &self.part.fields {
            let position;
            column = column.ty.children().get(*index)?;
            (position, ids) = ids.find(column.id)?;
            // Under a NULL struct, a field that cannot be NULL has an arbitrary value.
            stored = members(stored)?.get(position).filter(|field| field.is_nullable())?;
            names.push(stored.name());
        }
        let Some(reading) = &self.part.reading else {
            return (!stored.data_type().is_nested()).then_some(Leaves {
                typed: Some((names, stored)),
                encoded: None,
                steps_taken: 0,
            });
        };
        let (metadata, mut steps_taken) = ([&names[..], &[member(stored, METADATA)?.name()]].concat(), 0);
        while let Some(Step::Key(key)) = reading.steps.get(steps_taken)
            && let Some(shredded) = member(stored, TYPED).and_then(|typed| member(typed, key))
        {
            names.extend([TYPED, shredded.name()]);
            (stored, steps_taken) = (shredded, steps_taken + 1);
        }
        // An object keeps the keys that are not shredded in `value`.
        let typed = match (member(stored, TYPED), reading.steps.get(steps_taken)) {
            (Some(typed), None) if !typed.data_type().is_nested() => Some(([&names[..], &[TYPED]].concat(), typed)),
            (Some(typed), None | Some(Step::Index(_))) if typed.data_type().is_nested() => return None,
            _ => None,
        };
        let encoded = member(stored, VALUE).map(|_| [metadata, [&names[..], &[VALUE]].concat()]);
        Some(Leaves { typed, encoded, steps_taken })
    }
}

fn members(field: &FieldRef) -> Option<&[FieldRef]> {
    if let DataType::Struct(fields) = field.data_type() { Some(fields) } else { None }
}

fn member<'f>(field: &'f FieldRef, name: &str) -> Option<&'f FieldRef> {
    members(field)?.iter().find(|member| member.name() == name)
}

/// Columns of a file, each by the names that lead to it.
pub(super) struct Leaves<'f> {
    pub typed: Option<(Vec<&'f str>, &'f FieldRef)>,
    /// A variant's metadata, and the values that are not in the typed column.
    pub encoded: Option<[Vec<&'f str>; 2]>,
    /// How many steps of a variant's path lead there.
    pub steps_taken: usize,
}

pub(super) fn leaf(footer: &ParquetMetaData, names: &[&str]) -> Option<usize> {
    footer.file_metadata().schema_descr().columns().iter().position(|column| column.path().parts() == names)
}

impl Leaves<'_> {
    /// For each row group, whether the typed column is known to have all the values.
    pub fn are_all_typed(&self, footer: &ParquetMetaData) -> Vec<bool> {
        let encoded = self.encoded.as_ref().map(|[_, values]| leaf(footer, values));
        let is_empty = |group: &RowGroupMetaData| {
            let nulls = |leaf: Option<usize>| group.column(leaf?).statistics()?.null_count_opt();
            encoded.is_none_or(|leaf| nulls(leaf) == Some(group.num_rows().cast_unsigned()))
        };
        footer.row_groups().iter().map(is_empty).collect()
    }

    /// The least or else the greatest value of each row group, as a type in which values keep their order.
    pub fn bounds(&self, footer: &ParquetMetaData, to: LeafType, is_least: bool) -> Option<ArrayRef> {
        let (names, field) = self.typed.as_ref()?;
        let from =
            if field.data_type().is_string() { LeafType::Varchar } else { LeafType::of_exact(field.data_type())? };
        if !((from == to && to.has_bounds()) || (from.arrow().is_numeric() && to.arrow().is_numeric())) {
            return None;
        }
        let (field, groups) = (Field::new("", from.arrow(), true), footer.row_groups());
        let converter =
            StatisticsConverter::from_column_index(leaf(footer, names)?, &field, footer.file_metadata().schema_descr())
                .ok()?;
        let bounds =
            if is_least { converter.row_group_mins(groups) } else { converter.row_group_maxes(groups) }.ok()?;
        let is_partial =
            BooleanArray::from_iter(self.are_all_typed(footer).into_iter().map(|is_whole| Some(!is_whole)));
        arrow::compute::nullif(&try_convert(&bounds, Some(from), &ColumnType::from(to)).ok()?, &is_partial).ok()
    }
}

/// The rows of each row group of a file, and whether they are read.
pub(super) struct KeptGroups(Vec<RowSelector>);

impl KeptGroups {
    /// `None` if all may match.
    pub fn new(footer: &ParquetMetaData, may_match: Vec<bool>) -> Option<Self> {
        let group = |(group, may_match): (&RowGroupMetaData, &bool)| RowSelector {
            row_count: group.num_rows() as usize,
            skip: !may_match,
        };
        may_match.contains(&false).then(|| Self(footer.row_groups().iter().zip(&may_match).map(group).collect()))
    }

    pub fn plan(&self) -> ParquetAccessPlan {
        let access = |group: &RowSelector| if group.skip { RowGroupAccess::Skip } else { RowGroupAccess::Scan };
        ParquetAccessPlan::new(self.0.iter().map(access).collect())
    }

    /// The reader takes a plan or a selection, but not both.
    pub fn narrow(&self, selection: RowSelection) -> RowSelection {
        selection.intersection(&self.0.clone().into())
    }
}
