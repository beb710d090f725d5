//! Arrays of any column type: taking lists, structs and maps apart, and putting them together.

use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{cast, filter, nullif};
use arrow::datatypes::{DataType, Field, FieldRef};

use super::arrays;
use super::column::{Column, ColumnType, Container};
use super::value::Value;
use crate::error::{Result, bail, error};

/// A container's array without its children.
pub struct Frame {
    pub container: Container,
    /// For a list or a map.
    pub offsets: Option<OffsetBuffer<i32>>,
    nulls: Option<NullBuffer>,
}

/// A container's array in parts. The children hold only what some row shows: nothing from outside a
/// slice, nothing under a NULL list or map, and NULL under a NULL struct.
pub struct Parts {
    pub frame: Frame,
    pub fields: Vec<FieldRef>,
    pub children: Vec<ArrayRef>,
}

impl Parts {
    /// `None` for an array that is no container.
    pub fn of(array: &ArrayRef) -> Result<Option<Self>> {
        let Some((container, fields)) = Container::of_arrow(array.data_type()) else { return Ok(None) };
        let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0).cloned();
        let (offsets, children) = match (array.data_type(), fields) {
            (DataType::Struct(_), _) => {
                let masked =
                    |child: &ArrayRef| nulls.as_ref().map_or_else(|| Ok(child.clone()), |nulls| hide(child, nulls));
                (None, array.as_struct().columns().iter().map(masked).collect::<Result<_>>()?)
            }
            (DataType::Map(..), _) => {
                shown(array.as_map().offsets(), nulls.as_ref(), array.as_map().entries().columns())?
            }
            (DataType::List(_), _) => {
                let list = array.as_list::<i32>();
                shown(list.offsets(), nulls.as_ref(), std::slice::from_ref(list.values()))?
            }
            (_, fields) => return Self::of(&cast(array, &DataType::List(fields[0].clone()))?),
        };
        Ok(Some(Self { frame: Frame { container, offsets, nulls }, fields: fields.to_vec(), children }))
    }
}

/// The offsets and children of a list or map, cut to what its rows show.
fn shown(
    offsets: &OffsetBuffer<i32>,
    nulls: Option<&NullBuffer>,
    children: &[ArrayRef],
) -> Result<(Option<OffsetBuffer<i32>>, Vec<ArrayRef>)> {
    let (start, end) = (offsets[0] as usize, offsets[offsets.len() - 1] as usize);
    let mut children: Vec<_> = children.iter().map(|child| child.slice(start, end - start)).collect();
    let rows =
        || offsets.lengths().enumerate().map(|(row, length)| (nulls.is_none_or(|nulls| nulls.is_valid(row)), length));
    if rows().any(|(is_valid, length)| !is_valid && length > 0) {
        let kept: BooleanArray =
            rows().flat_map(|(is_valid, length)| std::iter::repeat_n(Some(is_valid), length)).collect();
        children = children.iter().map(|child| filter(child, &kept)).collect::<Result<_, _>>()?;
    }
    Ok((Some(OffsetBuffer::from_lengths(rows().map(|(is_valid, length)| if is_valid { length } else { 0 }))), children))
}

impl Frame {
    /// Puts children, which have these fields, into the frame.
    pub fn fill(self, fields: Vec<Field>, mut children: Vec<ArrayRef>) -> Result<ArrayRef> {
        Ok(match (self.container.arrow(fields), self.offsets) {
            (DataType::List(item), Some(offsets)) => {
                Arc::new(ListArray::try_new(item, offsets, children.swap_remove(0), self.nulls)?)
            }
            (DataType::Map(ref entries, _), Some(offsets)) if let DataType::Struct(pair) = entries.data_type() => {
                if children[0].null_count() > 0 {
                    bail!(Invalid, "a map cannot have NULL as a key");
                }
                let pairs = StructArray::try_new(pair.clone(), children, None)?;
                Arc::new(MapArray::try_new(entries.clone(), offsets, pairs, self.nulls, false)?)
            }
            (DataType::Struct(fields), _) => Arc::new(StructArray::try_new(fields, children, self.nulls)?),
            (other, _) => bail!(Internal, "{other} cannot be put together"),
        })
    }

    /// Puts the values of these columns into the frame. A NULL struct hides its fields' values.
    pub fn fill_columns(self, columns: &[Column], mut children: Vec<ArrayRef>) -> Result<ArrayRef> {
        if let (Container::Struct, Some(nulls)) = (self.container, &self.nulls) {
            // DataFusion reads a field without looking at the struct around it.
            children = children.iter().map(|child| hide(child, nulls)).collect::<Result<_>>()?;
        }
        self.fill(columns.iter().map(|column| column.ty.field(&column.name, true)).collect(), children)
    }
}

/// The array with NULL wherever `nulls` has it, in the fields of structs too.
fn hide(array: &ArrayRef, nulls: &NullBuffer) -> Result<ArrayRef> {
    if nulls.null_count() == 0 || array.data_type().is_null() {
        return Ok(array.clone());
    }
    let Some(fields) = array.as_struct_opt() else {
        return Ok(nullif(array, &BooleanArray::new(!nulls.inner(), None))?);
    };
    let children = fields.columns().iter().map(|child| hide(child, nulls)).collect::<Result<_>>()?;
    Ok(Arc::new(StructArray::try_new(
        fields.fields().clone(),
        children,
        NullBuffer::union(array.nulls(), Some(nulls)),
    )?))
}

/// Calls `visit` with a column and its values, and then with each field within it.
pub fn walk(column: &Column, array: &ArrayRef, visit: &mut impl FnMut(&Column, &ArrayRef)) -> Result<()> {
    visit(column, array);
    if let ColumnType::Nested(_, children) = &column.ty
        && let Some(parts) = Parts::of(array)?
    {
        children.iter().zip(&parts.children).try_for_each(|(child, array)| walk(child, array, visit))?;
    }
    Ok(())
}

impl ColumnType {
    /// The value at `row` of an array of this type; `None` for NULL.
    pub fn value_at<'a>(&self, array: &'a dyn Array, row: usize) -> Option<Value<'a>> {
        let (container, children) = match self {
            Self::Leaf(leaf) => return arrays::value_at(array, *leaf, row),
            Self::Nested(container, children) if array.is_valid(row) => (container, children),
            _ => return None,
        };
        let range = |offsets: &[i32]| offsets[row] as usize..offsets[row + 1] as usize;
        let (rows, arrays) = match container {
            Container::Struct => (row..row + 1, array.as_struct_opt()?.columns()),
            Container::List => {
                array.as_list_opt().map(|list| (range(list.offsets()), std::slice::from_ref(list.values())))?
            }
            Container::Map => array.as_map_opt().map(|map| (range(map.offsets()), map.entries().columns()))?,
        };
        let entry = |row| {
            children.iter().zip(arrays).map(move |(child, array)| child.ty.value_at(array, row).map(Value::into_owned))
        };
        Some(Value::Items(rows.flat_map(entry).collect()))
    }

    /// An array of this type holding `values`. Stops at the first error.
    pub fn build<'a>(&self, values: impl ExactSizeIterator<Item = Result<Option<Value<'a>>>>) -> Result<ArrayRef> {
        match self {
            Self::Leaf(leaf) => arrays::build(*leaf, values),
            Self::Nested(container, children) => build_nested(*container, children, values.collect::<Result<_>>()?),
            Self::Unknown(_) => Ok(new_null_array(&DataType::Null, values.len())),
        }
    }

    /// `rows` copies of one value.
    pub fn repeat(&self, value: Option<&Value<'_>>, rows: usize) -> Result<ArrayRef> {
        match value {
            None => Ok(new_null_array(&self.arrow(), rows)),
            Some(value) => self.build(std::iter::repeat_n(Ok(Some(value.clone())), rows)),
        }
    }
}

fn build_nested(container: Container, columns: &[Column], values: Vec<Option<Value<'_>>>) -> Result<ArrayRef> {
    let (nulls, is_struct) =
        (NullBuffer::from_iter(values.iter().map(Option::is_some)), container == Container::Struct);
    let (mut children, mut lengths) = (vec![Vec::new(); columns.len()], Vec::with_capacity(values.len()));
    for value in values {
        let items = match value {
            Some(Value::Items(items)) => items,
            None => vec![None; if is_struct { columns.len() } else { 0 }],
            Some(other) => bail!(Invalid, "{} is not a {}", other.described(), container.name()),
        };
        lengths.push(items.len() / columns.len());
        items.into_iter().enumerate().for_each(|(index, item)| children[index % columns.len()].push(Ok(item)));
    }
    let children = columns
        .iter()
        .zip(children)
        .map(|(column, values)| column.ty.build(values.into_iter()))
        .collect::<Result<_>>()?;
    i32::try_from(lengths.iter().sum::<usize>()).map_err(|_| error!(Invalid, "the lists are too long"))?;
    let offsets = OffsetBuffer::from_lengths(lengths);
    Frame { container, offsets: (!is_struct).then_some(offsets), nulls: Some(nulls) }.fill_columns(columns, children)
}
