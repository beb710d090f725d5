//! The functions that SQL calls by name. Each family lists its own, and `sql/library` says which arguments they take.

use std::collections::HashMap;
use std::sync::LazyLock;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{Float64Type, Int64Type};

use super::operand::Operand;
use super::{dates, formats, funnels, json, lists, numbers, regexps, strptime, texts, variants};
use crate::error::{Result, error};
use crate::format::column::ColumnType;
use crate::format::value::Value;

/// A result, or NULL.
pub type Cell<'a> = Result<Option<Value<'a>>>;

#[derive(Clone, Copy)]
pub enum Kernel {
    /// For each row in which no argument is NULL. The others give NULL.
    Row(for<'a> fn(Row<'a>) -> Cell<'a>),
    /// It is also given the type of its result.
    Batch(fn(&[Operand], &ColumnType) -> Result<ArrayRef>),
}

pub type Family = &'static [(&'static str, Kernel)];

impl Kernel {
    pub fn named(name: &str) -> Option<Self> {
        static ALL: LazyLock<HashMap<&str, Kernel>> = LazyLock::new(|| {
            let families = [
                dates::KERNELS,
                formats::KERNELS,
                funnels::KERNELS,
                json::KERNELS,
                lists::KERNELS,
                numbers::KERNELS,
                regexps::KERNELS,
                strptime::KERNELS,
                texts::KERNELS,
                variants::KERNELS,
            ];
            families.concat().into_iter().collect()
        });
        ALL.get(name).copied()
    }

    pub(super) fn evaluate(self, arguments: &[Operand], to: &ColumnType) -> Result<ArrayRef> {
        match self {
            Self::Row(kernel) => each_row(arguments, to, &mut { kernel }),
            Self::Batch(kernel) => kernel(arguments, to),
        }
    }
}

/// Runs a kernel that keeps something from one row to the next.
pub(super) fn each_row<'a>(
    arguments: &'a [Operand],
    to: &ColumnType,
    kernel: &mut dyn FnMut(Row<'a>) -> Cell<'a>,
) -> Result<ArrayRef> {
    let nulls =
        arguments.iter().fold(None, |nulls, argument| NullBuffer::union(nulls.as_ref(), argument.nulls().as_ref()));
    let value = |row| {
        if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) { Ok(None) } else { kernel(Row { arguments, row }) }
    };
    to.build((0..arguments.first().map_or(1, |first| first.rows)).map(value))
}

/// The arguments of a call in one row, each in the type that the function takes.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub(super) arguments: &'a [Operand],
    pub(super) row: usize,
}

impl<'a> Row<'a> {
    fn get<T>(self, index: usize, read: impl FnOnce(&'a dyn Array, usize) -> Option<T>) -> Result<T> {
        let found =
            self.arguments.get(index).and_then(|argument| read(argument.values.as_ref(), argument.index(self.row)));
        found.ok_or_else(|| error!(Internal, "argument {index} of a function is missing, or of another type"))
    }

    pub(super) fn text(self, index: usize) -> Result<&'a str> {
        self.get(index, |values, row| Some(values.as_string_view_opt()?.value(row)))
    }

    pub(super) fn bytes(self, index: usize) -> Result<&'a [u8]> {
        self.get(index, |values, row| Some(values.as_binary_opt::<i32>()?.value(row)))
    }

    pub(super) fn int(self, index: usize) -> Result<i64> {
        self.get(index, |values, row| Some(values.as_primitive_opt::<Int64Type>()?.value(row)))
    }

    pub(super) fn float(self, index: usize) -> Result<f64> {
        self.get(index, |values, row| Some(values.as_primitive_opt::<Float64Type>()?.value(row)))
    }

    pub(super) fn list(self, index: usize) -> Result<ArrayRef> {
        self.get(index, |values, row| Some(values.as_list_opt::<i32>()?.value(row)))
    }

    /// For an argument of any type.
    pub(super) fn value(self, index: usize, ty: &ColumnType) -> Result<Value<'a>> {
        self.get(index, |values, row| ty.value_at(values, row))
    }
}

pub(super) fn text<'a>(text: impl Into<std::borrow::Cow<'a, str>>) -> Cell<'a> {
    Ok(Some(Value::Text(text.into())))
}

pub(super) fn int(int: impl Into<i128>) -> Cell<'static> {
    Ok(Some(Value::Int(int.into())))
}

pub(super) fn count(count: usize) -> Cell<'static> {
    int(count as u64)
}

pub(super) fn float(float: f64) -> Cell<'static> {
    Ok(Some(Value::Float(float)))
}

pub(super) fn list<'a>(items: impl IntoIterator<Item = Cell<'a>>) -> Cell<'static> {
    Ok(Some(Value::Items(items.into_iter().map(|item| Ok(item?.map(Value::into_owned))).collect::<Result<_>>()?)))
}
