//! Which partitions the filters on their source columns leave.
//!
//! Statistics prune much the same files. But they cannot see that a file holds only one bucket, or
//! only the Marches of many years, and a file that predates a column has none for it.

use std::collections::HashSet;

use arrow::array::RecordBatch;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};

use crate::format::column::Column;
use crate::format::files::DataFile;
use crate::format::partition::{PartitionKey, PartitionValue, Transform, hashes_alike};
use crate::format::table::Table;
use crate::format::text;
use crate::format::types::LeafType;
use crate::format::value::Value;

/// The partitions in which a row may match, as we spell them and with `None` for NULL; or `None` for all.
type Allowed = Option<HashSet<Option<String>>>;

/// A range of more days, or of more hours, is in nearly every partition.
const MOST_STEPS: i128 = 400;

pub struct Partitions<'a> {
    table: &'a Table,
    filters: Vec<&'a Expr>,
    /// For each key that a file has had so far. Files keep the partitioning that they were written under.
    known: Vec<(PartitionKey, Allowed)>,
}

impl<'a> Partitions<'a> {
    pub fn new(table: &'a Table, filters: &'a [Expr]) -> Self {
        Self { table, filters: filters.iter().flat_map(split_conjunction).collect(), known: Vec::new() }
    }

    pub fn may_match(&mut self, file: &DataFile) -> bool {
        file.partition.iter().flat_map(|partition| &partition.values).all(|value| {
            let Some(key) = KeyValues::of(self.table, value) else { return true };
            let index = self.known.iter().position(|(known, _)| *known == value.key).unwrap_or_else(|| {
                self.known.push((value.key.clone(), key.allowed_by_all(&self.filters)));
                self.known.len() - 1
            });
            self.known[index]
                .1
                .as_ref()
                .is_none_or(|allowed| key.respell(value.text.as_deref()).is_none_or(|text| allowed.contains(&text)))
        })
    }
}

/// A column by which one of a file's rows, with all the table's columns, is not in the file's partition.
pub fn misplaced<'a>(table: &'a Table, file: &'a DataFile, rows: &RecordBatch) -> Option<&'a Column> {
    file.partition.iter().flat_map(|partition| &partition.values).find_map(|value| {
        let key = KeyValues::of(table, value)?;
        let (recorded, values) = (key.respell(value.text.as_deref())?, table.layout.read(rows, key.column).ok()?);
        let partition = |row| key.partition_of(&key.column.ty.value_at(&values, row)?);
        (0..rows.num_rows()).any(|row| partition(row) != recorded).then_some(key.column)
    })
}

struct KeyValues<'a> {
    column: &'a Column,
    ty: LeafType,
    transform: &'a Transform,
}

impl<'a> KeyValues<'a> {
    /// `None` if the value is not one to prune by.
    fn of(table: &'a Table, value: &'a PartitionValue) -> Option<Self> {
        let column = table.layout.column(value.key.column)?;
        let key = Self { column, ty: column.ty.leaf()?, transform: &value.key.transform };
        (key.is_reliable() && hashes_alike(value.ty?, key.ty)).then_some(key)
    }

    fn is_reliable(&self) -> bool {
        self.transform.applies_to(&self.column.ty)
            && match self.transform {
                // Equal floats and intervals can be spelled differently.
                Transform::Identity => self.ty.has_bounds() && !self.ty.is_float(),
                Transform::Bucket(_) => true,
                // DuckDB takes the calendar of a zoned time from its writer's time zone.
                _ => !self.ty.is_zoned(),
            }
    }

    fn partition_of(&self, value: &Value<'_>) -> Option<String> {
        match self.transform {
            Transform::Identity => Some(text::format(value, self.ty)),
            other => other.number(value, self.ty).map(|number| number.to_string()),
        }
    }

    /// A stored partition value as we would spell it. `None` if it cannot be read.
    fn respell(&self, stored: Option<&str>) -> Option<Option<String>> {
        let ty = if *self.transform == Transform::Identity { self.ty } else { LeafType::Int64 };
        stored.map_or(Some(None), |stored| Some(Some(text::format(&text::parse(stored, ty)?, ty))))
    }

    fn allowed_by_all(&self, filters: &[&Expr]) -> Allowed {
        let each = filters.iter().filter_map(|filter| self.allowed_by(filter)).chain(self.allowed_by_range(filters));
        each.reduce(|a, b| &a & &b)
    }

    fn allowed_by(&self, filter: &Expr) -> Allowed {
        match filter {
            Expr::BinaryExpr(BinaryExpr { op: Operator::And, .. }) => self.allowed_by_all(&split_conjunction(filter)),
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
                Some(&self.allowed_by(left)? | &self.allowed_by(right)?)
            }
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => {
                self.equal_to(left, [&**right]).or_else(|| self.equal_to(right, [&**left]))
            }
            Expr::InList(list) if !list.negated => self.equal_to(&list.expr, &list.list),
            Expr::IsNull(subject) if self.is_column(subject) => Some([None].into()),
            _ => None,
        }
    }

    fn equal_to<'e>(&self, subject: &Expr, values: impl IntoIterator<Item = &'e Expr>) -> Allowed {
        let is_column = self.is_column(subject);
        let partition = |value: &Expr| match is_column {
            true => Some(self.partition_of(&self.value(value)?)),
            false => value
                .as_literal()
                .filter(|number| number.data_type().is_integer())
                .map(|number| Some(number.to_string())),
        };
        (is_column || self.is_own_part(subject)).then(|| values.into_iter().map(partition).collect())?
    }

    /// The calendar's parts between the lower and the upper bound that the filters set.
    fn allowed_by_range(&self, filters: &[&Expr]) -> Allowed {
        let bounds = |wanted: [Operator; 2]| {
            filters.iter().filter_map(move |filter| {
                let Expr::BinaryExpr(BinaryExpr { left, op, right }) = filter else { return None };
                let (op, bound) = if self.is_column(left) {
                    (*op, right)
                } else {
                    (op.swap().filter(|_| self.is_column(right))?, left)
                };
                let Value::Int(int) = self.value(bound).filter(|_| wanted.contains(&op))? else { return None };
                Some(int + i128::from(op == Operator::Gt) - i128::from(op == Operator::Lt))
            })
        };
        let (first, last) =
            (bounds([Operator::Gt, Operator::GtEq]).max()?, bounds([Operator::Lt, Operator::LtEq]).min()?);
        let step = match self.transform {
            Transform::Identity | Transform::Bucket(_) => return None,
            _ if self.ty == LeafType::Date => 1,
            Transform::Hour => 3600 * 10i128.pow(self.ty.scale()),
            _ => 86_400 * 10i128.pow(self.ty.scale()),
        };
        let steps = Some((last - first) / step).filter(|steps| *steps <= MOST_STEPS)?;
        Some(
            (0..=steps)
                .map(|count| first + count * step)
                .chain([last])
                .map(|int| self.partition_of(&Value::Int(int)))
                .collect(),
        )
    }

    fn is_column(&self, expr: &Expr) -> bool {
        matches!(expr, Expr::Column(column) if column.name == self.column.name)
    }

    /// Whether an expression is the transform itself, such as `date_part('month', column)`.
    fn is_own_part(&self, expr: &Expr) -> bool {
        let Expr::ScalarFunction(call) = expr else { return false };
        let [part, subject] = &call.args[..] else { return false };
        let is_ours =
            part.as_literal().is_some_and(|part| part.to_string().eq_ignore_ascii_case(&self.transform.to_string()));
        call.name() == "date_part" && is_ours && self.is_column(subject)
    }

    /// A literal of the column's own type. NaN has many bit patterns, and so no one bucket.
    fn value(&self, expr: &Expr) -> Option<Value<'static>> {
        let array = expr.as_literal().filter(|literal| literal.data_type() == self.ty.arrow())?.to_array().ok()?;
        self.column
            .ty
            .value_at(&array, 0)
            .filter(|value| !matches!(value, Value::Float(float) if float.is_nan()))
            .map(Value::into_owned)
    }
}
