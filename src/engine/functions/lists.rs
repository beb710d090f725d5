//! Functions on lists and maps that DataFusion lacks.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, UInt64Array, make_comparator};
use arrow::compute::{SortOptions, take};
use arrow::datatypes::{Field, Int64Type, Schema};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::EmitTo;
use datafusion::physical_expr::aggregate::AggregateExprBuilder;
use datafusion::physical_expr::expressions::Column;

use super::aggregates::Aggregate;
use super::kernel::{Family, Kernel};
use super::operand::Operand;
use crate::error::{Result, bail, error};
use crate::format::coerce::Coercion;
use crate::format::column::{ColumnType, Container};
use crate::format::nested::{Frame, Parts};

pub const KERNELS: Family = &[
    ("list_select", Kernel::Batch(select)),
    ("list_grade_up", Kernel::Batch(grade_up)),
    ("map_from_entries", Kernel::Batch(|given, to| from_entries(given, to, false))),
    ("map_from_last_entries", Kernel::Batch(|given, to| from_entries(given, to, true))),
];

/// A list for each row: where each is among the elements, and those.
struct Lists {
    frame: Frame,
    ranges: Vec<std::ops::Range<usize>>,
    elements: ArrayRef,
}

impl Lists {
    fn of(given: &[Operand], index: usize) -> Result<Self> {
        let lists = given.get(index).map(Operand::each).transpose()?;
        let Some(Parts { frame, mut children, .. }) = lists.as_ref().map(Parts::of).transpose()?.flatten() else {
            bail!(Internal, "argument {index} of a function is no list");
        };
        let ranges =
            frame.offsets.iter().flat_map(|offsets| offsets.windows(2)).map(|ends| ends[0] as usize..ends[1] as usize);
        Ok(Self { ranges: ranges.collect(), frame, elements: children.swap_remove(0) })
    }
}

/// The elements of one list at the positions in another.
fn select(given: &[Operand], to: &ColumnType) -> Result<ArrayRef> {
    let (lists, wanted) = (Lists::of(given, 0)?, Lists::of(given, 1)?);
    let positions = wanted.elements.as_primitive::<Int64Type>();
    if positions.null_count() > 0 {
        bail!(Invalid, "a position of list_select cannot be NULL");
    }
    let places = wanted.ranges.into_iter().zip(&lists.ranges).flat_map(|(wanted, own)| {
        positions.values()[wanted]
            .iter()
            .map(|position| Some(own.clone().nth(usize::try_from(*position).ok()?.checked_sub(1)?)? as u64))
    });
    let selected = wanted
        .frame
        .fill_columns(to.children(), vec![take(&lists.elements, &UInt64Array::from_iter(places), None)?])?;
    Ok(arrow::compute::nullif(&selected, &arrow::compute::is_null(&given[0].each()?)?)?)
}

/// The positions that would sort each list, with NULLs last.
fn grade_up(given: &[Operand], to: &ColumnType) -> Result<ArrayRef> {
    let Lists { frame, ranges, elements } = Lists::of(given, 0)?;
    let keys = super::canonical(&elements)?;
    let compare = make_comparator(&keys, &keys, SortOptions { descending: false, nulls_first: false })?;
    let sorted = ranges.into_iter().flat_map(|range| {
        let mut places = Vec::from_iter(range.clone());
        places.sort_by(|a, b| compare(*a, *b));
        places.into_iter().map(move |place| (place - range.start + 1) as i64)
    });
    frame.fill_columns(to.children(), vec![Arc::new(Int64Array::from_iter_values(sorted))])
}

/// With `replaces`, a key that comes again keeps its place and takes the later value.
fn from_entries(given: &[Operand], to: &ColumnType, replaces: bool) -> Result<ArrayRef> {
    let Lists { mut frame, ranges, elements } = Lists::of(given, 0)?;
    let mut children = Parts::of(&elements)?.map(|pairs| pairs.children).unwrap_or_default();
    let [keys, _] = &children[..] else { bail!(Invalid, "a map's entries are structs of a key and a value") };
    if replaces {
        let (keys, mut kept, mut lengths) = (super::keys::sort_key(keys)?, Vec::new(), Vec::new());
        for range in ranges {
            let mut last = hashlink::LinkedHashMap::new();
            for place in range {
                last.replace(keys.as_binary::<i32>().value(place), place as u64);
            }
            lengths.push(last.len());
            kept.extend(last.into_iter().map(|(_, place)| place));
        }
        let kept = UInt64Array::from(kept);
        children = children.iter().map(|child| take(child, &kept, None)).collect::<Result<_, _>>()?;
        frame.offsets = Some(arrow::buffer::OffsetBuffer::from_lengths(lengths));
    }
    frame.container = Container::Map;
    // That refuses a key that comes twice.
    to.coerce(&frame.fill_columns(to.children(), children)?, Coercion::Lossless)
}

/// An aggregate of each row's lists, which hold its arguments. Any that are constant come after them as they are.
pub fn aggregate(aggregate: &Aggregate, given: &[Operand]) -> Result<ArrayRef> {
    let count = given.iter().take_while(|argument| argument.values.data_type().is_list()).count();
    let lists = (0..count).map(|index| Lists::of(given, index)).collect::<Result<Vec<_>>>()?;
    let first = lists.first().ok_or_else(|| error!(Internal, "an aggregate of lists has none"))?;
    let fields = Vec::from_iter(lists.iter().map(|list| Field::new("", list.elements.data_type().clone(), true)));
    let mut arguments = Vec::from_iter((0..count).map(|index| Arc::new(Column::new("", index)) as _));
    for constant in &given[count..] {
        arguments.push(datafusion::physical_expr::expressions::lit(ScalarValue::try_from_array(&constant.values, 0)?));
    }
    let schema = Arc::new(Schema::new(fields));
    let elements = RecordBatch::try_new(schema.clone(), lists.iter().map(|list| list.elements.clone()).collect())?;
    let values = arguments.iter().map(|argument: &Arc<dyn datafusion::physical_expr::PhysicalExpr>| {
        argument.evaluate(&elements)?.into_array(elements.num_rows())
    });
    let values = values.collect::<Result<Vec<_>, _>>()?;
    let call = AggregateExprBuilder::new(aggregate.function()?, arguments).schema(schema).alias("").build()?;
    let one = |range: &std::ops::Range<usize>| {
        let mut accumulator = call.create_accumulator()?;
        if !range.is_empty() {
            accumulator
                .update_batch(&Vec::from_iter(values.iter().map(|values| values.slice(range.start, range.len()))))?;
        }
        accumulator.evaluate()
    };
    let results = if call.groups_accumulator_supported() {
        // DataFusion takes it that each group has a row, so the empty lists share a result that is made apart.
        let (mut groups, mut places, mut filled) = (Vec::new(), Vec::new(), 0);
        for range in &first.ranges {
            groups.extend(std::iter::repeat_n(filled, range.len()));
            places.push(if range.is_empty() { (0, 0) } else { (1, filled) });
            filled += usize::from(!range.is_empty());
        }
        let mut accumulator = call.create_groups_accumulator()?;
        accumulator.update_batch(&values, &groups, None, filled)?;
        arrow::compute::interleave(&[&one(&(0..0))?.to_array()?, &accumulator.evaluate(EmitTo::All)?], &places)?
    } else {
        ScalarValue::iter_to_array(first.ranges.iter().map(one).collect::<Result<Vec<_>, _>>()?)?
    };
    Ok(arrow::compute::nullif(&results, &arrow::compute::is_null(&given[0].each()?)?)?)
}
