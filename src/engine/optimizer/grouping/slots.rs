//! A hash table from keys, which its owner keeps, to their numbers.
//!
//! A table of groups is often far larger than the processor's caches. So one look at memory settles most keys, and
//! [`Slots::guess`] lets a caller wait for many such looks at once.

use std::hash::{BuildHasher, Hash};
use std::hint::select_unpredictable;

use datafusion::common::hash_utils::RandomState;

const FIRST_BITS: u32 = 10;
/// Up to so many slots, the table is kept emptier, which spares the processor wrong guesses.
const SMALL: usize = 1 << 15;
/// How many keys are guessed at a time.
pub const STRIDE: usize = 512;

#[derive(Clone, Copy, Default)]
struct Slot {
    hash: u32,
    /// One more than the key's number, or 0 if the slot is free.
    number: u32,
}

pub struct Slots {
    slots: Vec<Slot>,
    /// A hash's high bits choose its slot, so growing moves them all in order.
    shift: u32,
    used: usize,
    hasher: RandomState,
}

impl Default for Slots {
    fn default() -> Self {
        let (slots, hasher) = (vec![Slot::default(); 1 << FIRST_BITS], RandomState::with_seed(fastrand::u64(..)));
        Self { slots, shift: u32::BITS - FIRST_BITS, used: 0, hasher }
    }
}

impl Slots {
    pub fn bytes(&self) -> usize {
        size_of_val(&self.slots[..])
    }

    pub fn is_small(&self) -> bool {
        self.slots.len() <= SMALL
    }

    #[inline]
    pub fn hash(&self, key: impl Hash) -> u32 {
        (self.hasher.hash_one(key) >> u32::BITS) as u32
    }

    /// The number in the first slot that a search would look at if its hash is the same, or else 0.
    #[inline]
    pub fn guess(&self, hash: u32) -> usize {
        let slot = self.slots[(hash >> self.shift) as usize];
        select_unpredictable(slot.hash == hash, slot.number.saturating_sub(1), 0) as usize
    }

    /// The number of a key. If it has none yet, it gets `next`.
    #[inline(always)]
    pub fn number(&mut self, hash: u32, next: usize, is_key: impl Fn(usize) -> bool) -> usize {
        let mut place = (hash >> self.shift) as usize;
        loop {
            match self.slots[place] {
                Slot { number: 0, .. } => break,
                slot if slot.hash == hash && is_key(slot.number as usize - 1) => return slot.number as usize - 1,
                _ => place = (place + 1) & (self.slots.len() - 1),
            }
        }
        (self.slots[place], self.used) = (Slot { hash, number: next as u32 + 1 }, self.used + 1);
        if self.used * if self.is_small() { 8 } else { 2 } > self.slots.len() {
            self.grow();
        }
        next
    }

    #[cold]
    fn grow(&mut self) {
        let (mut slots, shift) = (vec![Slot::default(); 2 * self.slots.len()], self.shift - 1);
        for slot in self.slots.iter().filter(|slot| slot.number != 0) {
            let mut place = (slot.hash >> shift) as usize;
            while slots[place].number != 0 {
                place = (place + 1) & (slots.len() - 1);
            }
            slots[place] = *slot;
        }
        (self.slots, self.shift) = (slots, shift);
    }
}
