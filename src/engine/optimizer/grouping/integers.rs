//! Numbering integers: by their place in an array while they lie close together, and else by their hash.

use std::hint::black_box;

use super::slots::{STRIDE, Slots};

/// An array may always have so many places, and up to the second figure once enough rows have come to pay for them.
const PLACES: (usize, usize) = (1 << 12, 1 << 22);
const PLACES_FOR_A_ROW: usize = 256;
/// Beyond that it takes at most about twice what a hash table would.
const PLACES_FOR_A_KEY: usize = 8;

enum Lookup {
    /// One more than the number of each value from `least` on, or 0.
    Array { least: i64, numbers: Vec<u32> },
    /// With the number of keys at which an array is considered again.
    Hash(Slots, usize),
}

pub struct Integers {
    /// By their numbers.
    pub keys: Vec<i64>,
    /// The number that stands for no value.
    pub null: Option<usize>,
    lookup: Lookup,
    rows: usize,
}

impl Default for Integers {
    fn default() -> Self {
        Self { keys: Vec::new(), null: None, lookup: Lookup::Array { least: 0, numbers: Vec::new() }, rows: 0 }
    }
}

impl Integers {
    pub fn is_hashed(&self) -> bool {
        matches!(self.lookup, Lookup::Hash(..))
    }

    pub fn bytes(&self) -> usize {
        self.keys.capacity() * size_of::<i64>()
            + match &self.lookup {
                Lookup::Array { numbers, .. } => size_of_val(&numbers[..]),
                Lookup::Hash(slots, _) => slots.bytes(),
            }
    }

    pub fn number_of_null(&mut self) -> usize {
        *self.null.get_or_insert_with(|| {
            self.keys.push(0);
            self.keys.len() - 1
        })
    }

    /// Writes each value's number.
    pub fn number(&mut self, values: &[i64], numbers: &mut [usize]) {
        self.rows += values.len();
        if matches!(self.lookup, Lookup::Hash(_, review) if self.keys.len() >= review) {
            self.arrange(values);
        }
        let done = self.number_some(values, numbers);
        if done < values.len() {
            self.arrange(&values[done..]);
            self.number_some(&values[done..], &mut numbers[done..]);
        }
    }

    /// Stops at the first value that the array has no place for, and gives how many came before it.
    fn number_some(&mut self, values: &[i64], found: &mut [usize]) -> usize {
        let keys = &mut self.keys;
        match &mut self.lookup {
            Lookup::Array { least, numbers } => {
                let place = |value: &i64| usize::try_from(value.wrapping_sub(*least) as u64).unwrap_or(usize::MAX);
                // A loop with no branch to guess lets the processor wait for many places at once.
                for (value, found) in values.iter().zip(&mut *found) {
                    *found = (numbers.get(place(value)).copied().unwrap_or(0) as usize).wrapping_sub(1);
                }
                for (row, found) in found.iter_mut().enumerate().filter(|(_, found)| **found == usize::MAX) {
                    let Some(number) = numbers.get_mut(place(&values[row])) else { return row };
                    if *number == 0 {
                        keys.push(values[row]);
                        *number = keys.len() as u32;
                    }
                    *found = *number as usize - 1;
                }
            }
            Lookup::Hash(slots, _) => {
                for (values, found) in values.chunks(STRIDE).zip(found.chunks_mut(STRIDE)) {
                    if !slots.is_small() {
                        values
                            .iter()
                            .zip(&mut *found)
                            .for_each(|(value, guess)| *guess = slots.guess(slots.hash(value)));
                        black_box(found.iter().fold(0, |all, guess| all ^ keys[*guess]));
                    }
                    for (value, found) in values.iter().zip(found) {
                        *found = slots.number(slots.hash(value), keys.len(), |number| keys[number] == *value);
                        if *found == keys.len() {
                            keys.push(*value);
                        }
                    }
                }
            }
        }
        values.len()
    }

    /// Chooses the lookup for the keys so far and those that are coming.
    fn arrange(&mut self, coming: &[i64]) {
        let known = || self.keys.iter().enumerate().filter(|(number, _)| Some(*number) != self.null);
        let all = known().map(|(_, key)| key).chain(coming);
        let (least, most) = all.fold((i64::MAX, i64::MIN), |(least, most), key| (least.min(*key), most.max(*key)));
        let (span, review) = (most.abs_diff(least), 2 * self.keys.len() + coming.len());
        let allowed = (self.rows.saturating_mul(PLACES_FOR_A_ROW).clamp(PLACES.0, PLACES.1))
            .max(self.keys.len() * PLACES_FOR_A_KEY);
        if span < allowed as u64 {
            // Keys that rise or fall steadily leave the array only a few times.
            let spare = span as usize / 2 + 1;
            let least = least.wrapping_sub(spare as i64);
            let mut numbers = vec![0; span as usize + 2 * spare];
            known().for_each(|(number, key)| numbers[key.wrapping_sub(least) as usize] = number as u32 + 1);
            self.lookup = Lookup::Array { least, numbers };
        } else if let Lookup::Hash(_, next) = &mut self.lookup {
            *next = review;
        } else {
            let mut slots = Slots::default();
            known().for_each(|(number, key)| _ = slots.number(slots.hash(key), number, |_| false));
            self.lookup = Lookup::Hash(slots, review);
        }
    }
}
