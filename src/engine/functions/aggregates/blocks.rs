//! Counting the distinct integers of a block, which are those that differ only in their low bits.
//!
//! Ids lie close together, so `count(DISTINCT id)` has far fewer blocks than values, and a block's bitmap is small enough to spill.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, LargeBinaryBuilder};
use arrow::datatypes::Int64Type;
use datafusion::common::Result;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};

pub const LOW_BITS: u32 = 12;
const BITMAP_BYTES: usize = 1 << (LOW_BITS - 3);
/// So many fit beside their count in the place of a bitmap's address.
const FEW: usize = 7;

#[derive(Clone)]
enum Block {
    Few(u8, [u16; FEW]),
    Bitmap(Box<[u8; BITMAP_BYTES]>),
}

#[derive(Default)]
pub struct Blocks {
    blocks: Vec<Block>,
    bitmaps: usize,
}

fn set(bitmap: &mut [u8; BITMAP_BYTES], low: u16) {
    bitmap[usize::from(low / 8) % BITMAP_BYTES] |= 1 << (low % 8);
}

impl Blocks {
    fn grow(&mut self, count: usize) {
        self.blocks.resize(count, Block::Few(0, [0; FEW]));
    }

    #[inline]
    fn add(&mut self, block: usize, low: u16) {
        match &mut self.blocks[block] {
            Block::Bitmap(bitmap) => set(bitmap, low),
            Block::Few(count, lows) if lows[..usize::from(*count)].contains(&low) => {}
            Block::Few(count, lows) if usize::from(*count) < FEW => {
                (lows[usize::from(*count)], *count) = (low, *count + 1)
            }
            Block::Few(..) => self.add_all(block, |bitmap| set(bitmap, low)),
        }
    }

    fn add_all(&mut self, block: usize, add: impl FnOnce(&mut [u8; BITMAP_BYTES])) {
        if let Block::Few(count, lows) = self.blocks[block] {
            let mut bitmap = Box::new([0; BITMAP_BYTES]);
            lows[..count.into()].iter().for_each(|low| set(&mut bitmap, *low));
            (self.blocks[block], self.bitmaps) = (Block::Bitmap(bitmap), self.bitmaps + 1);
        }
        if let Block::Bitmap(bitmap) = &mut self.blocks[block] {
            add(bitmap);
        }
    }

    fn take(&mut self, emit: EmitTo) -> Vec<Block> {
        let taken = emit.take_needed(&mut self.blocks);
        self.bitmaps -= taken.iter().filter(|block| matches!(block, Block::Bitmap(_))).count();
        taken
    }
}

impl GroupsAccumulator for Blocks {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        kept: Option<&BooleanArray>,
        count: usize,
    ) -> Result<()> {
        self.grow(count);
        let (values, low) = (values[0].as_primitive::<Int64Type>(), |value: i64| value as u16 % (1 << LOW_BITS));
        if kept.is_none() && values.null_count() == 0 {
            groups.iter().zip(values.values()).for_each(|(group, value)| self.add(*group, low(*value)));
            return Ok(());
        }
        for (row, group) in groups.iter().enumerate() {
            if values.is_valid(row) && kept.is_none_or(|kept| kept.is_valid(row) && kept.value(row)) {
                self.add(*group, low(values.value(row)));
            }
        }
        Ok(())
    }

    /// A state is a whole bitmap, or two bytes for each of a few values.
    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        self.grow(count);
        for (state, group) in states[0].as_binary::<i64>().iter().zip(groups) {
            match state.unwrap_or_default() {
                other if other.len() == BITMAP_BYTES => {
                    self.add_all(*group, |own| own.iter_mut().zip(other).for_each(|(own, other)| *own |= other))
                }
                few => few.as_chunks().0.iter().for_each(|low| self.add(*group, u16::from_le_bytes(*low))),
            }
        }
        Ok(())
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        let mut states = LargeBinaryBuilder::new();
        for block in self.take(emit) {
            match block {
                Block::Few(count, lows) => {
                    states.append_value(lows.map(u16::to_le_bytes)[..count.into()].as_flattened())
                }
                Block::Bitmap(bitmap) => states.append_value(&bitmap[..]),
            }
        }
        Ok(vec![Arc::new(states.finish())])
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let count = |block: Block| match block {
            Block::Few(count, _) => i64::from(count),
            Block::Bitmap(bitmap) => {
                bitmap.as_chunks().0.iter().map(|word| i64::from(u64::from_le_bytes(*word).count_ones())).sum()
            }
        };
        Ok(Arc::new(Int64Array::from_iter_values(self.take(emit).into_iter().map(count))))
    }

    fn convert_to_state(&self, values: &[ArrayRef], kept: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let (mut each, rows) = (Self::default(), values[0].len());
        each.update_batch(values, &Vec::from_iter(0..rows), kept, rows)?;
        each.state(EmitTo::All)
    }

    fn size(&self) -> usize {
        self.blocks.capacity() * size_of::<Block>() + self.bitmaps * BITMAP_BYTES
    }
}
