//! Numbering the groups of rows from 0.
//!
//! Each column numbers its own values. With several, each pair of the number so far and the next column's is numbered again.

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, BinaryViewArray, BooleanArray, UInt32Array, make_array};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow::compute::{cast, filter, take};
use arrow::datatypes::DataType;
use datafusion::common::Result;

use super::integers::Integers;
use super::texts::Texts;

/// With more columns, one hash of them all is quicker than a lookup for each.
const MOST_COLUMNS: usize = 3;
/// A number, and a hash table's size, must fit in 32 bits.
const MOST_GROUPS: usize = 1 << 30;

enum Column {
    Integers(Integers),
    Texts(Texts),
}

impl Column {
    fn new(ty: &DataType) -> Option<Self> {
        use DataType::*;
        match ty {
            Utf8View | BinaryView | Utf8 | Binary => Some(Self::Texts(Texts::default())),
            Date32 | Time64(_) | Timestamp(..) => Some(Self::Integers(Integers::default())),
            _ => ty.is_integer().then(|| Self::Integers(Integers::default())),
        }
    }

    fn number(&mut self, values: &ArrayRef, numbers: &mut [usize]) -> Result<()> {
        if let Some(nulls) = values.nulls().filter(|nulls| nulls.null_count() > 0) {
            let known = filter(values, &BooleanArray::new(nulls.inner().clone(), None))?;
            let mut found = vec![0; known.len()];
            self.number(&known, &mut found)?;
            numbers.fill(match self {
                Self::Integers(keys) => keys.number_of_null(),
                Self::Texts(keys) => keys.number_of_null(),
            });
            nulls.valid_indices().zip(found).for_each(|(row, number)| numbers[row] = number);
            return Ok(());
        }
        match self {
            Self::Texts(keys) => keys.number(values.as_binary_view(), numbers),
            Self::Integers(keys) => {
                let data = values.to_data();
                macro_rules! widened {
                    ($own:ty) => {
                        &Vec::from_iter(data.buffer::<$own>(0)[..data.len()].iter().map(|value| i64::from(*value)))
                    };
                }
                match data.data_type().primitive_width() {
                    Some(1) => keys.number(widened!(i8), numbers),
                    Some(2) => keys.number(widened!(i16), numbers),
                    Some(4) => keys.number(widened!(i32), numbers),
                    _ => keys.number(&data.buffer(0)[..data.len()], numbers),
                }
            }
        }
        Ok(())
    }

    fn len(&self) -> usize {
        match self {
            Self::Integers(keys) => keys.keys.len(),
            Self::Texts(keys) => keys.views.len(),
        }
    }

    /// The values, by their numbers.
    fn finish(self, ty: &DataType) -> Result<ArrayRef> {
        let count = self.len();
        let nulls = |null: usize| NullBuffer::new(BooleanBuffer::collect_bool(count, |number| number != null));
        Ok(match self {
            Self::Texts(Texts { views, bytes, null, .. }) => {
                let bytes = Vec::from_iter((!bytes.is_empty()).then(|| Buffer::from_vec(bytes)));
                cast(&BinaryViewArray::try_new(views.into(), bytes, null.map(nulls))?, ty)?
            }
            Self::Integers(Integers { keys, null, .. }) => {
                let values = match ty.primitive_width() {
                    Some(1) => Buffer::from_iter(keys.iter().map(|key| *key as i8)),
                    Some(2) => Buffer::from_iter(keys.iter().map(|key| *key as i16)),
                    Some(4) => Buffer::from_iter(keys.iter().map(|key| *key as i32)),
                    _ => Buffer::from_vec(keys),
                };
                make_array(ArrayData::builder(ty.clone()).len(count).add_buffer(values).nulls(null.map(nulls)).build()?)
            }
        })
    }
}

pub struct Keys {
    types: Vec<DataType>,
    columns: Vec<Column>,
    /// For each column after the first. The earlier number is in the high half.
    pairs: Vec<Integers>,
}

impl Keys {
    pub fn takes<'a>(types: impl ExactSizeIterator<Item = &'a DataType> + Clone) -> bool {
        (1..=MOST_COLUMNS).contains(&types.len()) && types.clone().all(|ty| Column::new(ty).is_some())
    }

    /// For types that it [takes](Self::takes).
    pub fn new(types: Vec<DataType>) -> Self {
        let columns = Vec::from_iter(types.iter().filter_map(Column::new));
        Self { pairs: columns.iter().skip(1).map(|_| Integers::default()).collect(), columns, types }
    }

    pub fn len(&self) -> usize {
        self.pairs.last().map_or_else(|| self.columns[0].len(), |pairs| pairs.keys.len())
    }

    pub fn bytes(&self) -> usize {
        let of_column = |column: &Column| match column {
            Column::Integers(keys) => keys.bytes(),
            Column::Texts(keys) => keys.size(),
        };
        self.columns.iter().map(of_column).chain(self.pairs.iter().map(Integers::bytes)).sum()
    }

    /// Whether a row costs only a look into an array.
    pub fn is_cheap(&self) -> bool {
        matches!(&self.columns[..], [Column::Integers(keys)] if !keys.is_hashed())
    }

    /// Gives each row's group. `false`, and nothing is changed, if there may be no room for the new ones.
    pub fn number(&mut self, mut values: Vec<ArrayRef>, numbers: &mut Vec<usize>) -> Result<bool> {
        for (column, values) in self.columns.iter().zip(&mut values) {
            if let Column::Texts(keys) = column {
                if values.data_type() == &DataType::Utf8 {
                    *values = cast(values, &DataType::Utf8View)?;
                }
                let bytes = cast(values, &DataType::BinaryView)?;
                if !keys.has_room_for(bytes.as_binary_view()) {
                    return Ok(false);
                }
                *values = bytes;
            }
        }
        if self.len() + values[0].len() > MOST_GROUPS {
            return Ok(false);
        }
        numbers.resize(values[0].len(), 0);
        self.columns[0].number(&values[0], numbers)?;
        for ((column, values), pairs) in self.columns.iter_mut().zip(&values).skip(1).zip(&mut self.pairs) {
            let mut both = Vec::from_iter(numbers.iter().map(|earlier| (*earlier as i64) << u32::BITS));
            column.number(values, numbers)?;
            both.iter_mut().zip(&*numbers).for_each(|(both, own)| *both |= *own as i64);
            pairs.number(&both, numbers);
        }
        Ok(true)
    }

    /// Each group's values.
    pub fn finish(self) -> Result<Vec<ArrayRef>> {
        let values = self.columns.into_iter().zip(&self.types).map(|(column, ty)| column.finish(ty));
        let mut values = values.collect::<Result<Vec<_>>>()?;
        for (earlier, Integers { keys, .. }) in self.pairs.into_iter().enumerate() {
            let halves = [u32::BITS, 0].map(|shift| keys.iter().map(move |both| (both >> shift) as u32));
            let halves = halves.map(UInt32Array::from_iter_values);
            for (column, values) in values[..earlier + 2].iter_mut().enumerate() {
                *values = take(values, &halves[usize::from(column > earlier)], None)?;
            }
        }
        Ok(values)
    }
}
