//! Numbering strings and blobs.

use std::hint::black_box;

use arrow::array::{BinaryViewArray, ByteView, MAX_INLINE_VIEW_LEN};

use super::slots::{STRIDE, Slots};

/// The bytes before a long key, which hold its length and its number.
const HEADER: usize = 8;

#[derive(Default)]
pub struct Texts {
    /// By their numbers, as Arrow's views of `bytes`. A short key is whole in its view.
    pub views: Vec<u128>,
    pub bytes: Vec<u8>,
    /// The number that stands for no value.
    pub null: Option<usize>,
    /// Gives numbers.
    short: Slots,
    /// Gives the places of headers, so that a search reads memory in only two places.
    long: Slots,
}

fn is_short(view: u128) -> bool {
    view as u32 <= MAX_INLINE_VIEW_LEN
}

/// The length and the number of the long key at a place.
fn header(bytes: &[u8], place: usize) -> (usize, usize) {
    let both = bytes[place..].first_chunk().map_or(0, |both| u64::from_le_bytes(*both));
    (both as u32 as usize, (both >> u32::BITS) as usize)
}

impl Texts {
    pub fn size(&self) -> usize {
        self.views.capacity() * size_of::<u128>() + self.bytes.capacity() + self.short.bytes() + self.long.bytes()
    }

    /// Whether a view could still point at each of these, were they all new.
    pub fn has_room_for(&self, values: &BinaryViewArray) -> bool {
        values.data_buffers().is_empty()
            || self.bytes.len() + values.total_buffer_bytes_used() + HEADER * values.views().len() <= i32::MAX as usize
    }

    pub fn number_of_null(&mut self) -> usize {
        *self.null.get_or_insert_with(|| {
            self.views.push(0);
            self.views.len() - 1
        })
    }

    /// Writes each value's number. None is NULL.
    pub fn number(&mut self, values: &BinaryViewArray, numbers: &mut [usize]) {
        let (mut hashes, mut long) = ([0; STRIDE], Vec::new());
        for (views, numbers) in values.views().chunks(STRIDE).zip(numbers.chunks_mut(STRIDE)) {
            if !self.short.is_small() {
                views
                    .iter()
                    .zip(&mut *numbers)
                    .for_each(|(view, guess)| *guess = self.short.guess(self.short.hash(view)));
                black_box(numbers.iter().fold(0, |all, guess| all ^ self.views[*guess]));
            }
            long.clear();
            for (row, (view, number)) in views.iter().zip(&mut *numbers).enumerate() {
                if !is_short(*view) {
                    let ByteView { buffer_index, offset, length, .. } = (*view).into();
                    long.push((
                        row,
                        &values.data_buffers()[buffer_index as usize][offset as usize..][..length as usize],
                    ));
                    continue;
                }
                *number =
                    self.short.number(self.short.hash(view), self.views.len(), |known| self.views[known] == *view);
                if *number == self.views.len() {
                    self.views.push(*view);
                }
            }
            hashes.iter_mut().zip(&long).for_each(|(hash, (_, text))| *hash = self.long.hash(text));
            if !self.long.is_small() {
                self.fetch(&hashes, &long);
            }
            for ((row, text), hash) in long.iter().zip(hashes) {
                numbers[*row] = self.number_long(views[*row], text, hash);
            }
        }
    }

    /// Brings into the processor's cache what searching for some long keys will read.
    fn fetch(&self, hashes: &[u32], texts: &[(usize, &[u8])]) {
        let mut places = [0; STRIDE];
        places.iter_mut().zip(&hashes[..texts.len()]).for_each(|(place, hash)| *place = self.long.guess(*hash));
        let byte = |place: usize| self.bytes.get(place).copied().unwrap_or(0);
        let ends =
            places.iter().zip(texts).map(|(place, (_, text))| byte(*place) ^ byte(place + HEADER + text.len() - 1));
        black_box(ends.fold(0, |all, ends| all ^ ends));
    }

    #[inline]
    fn number_long(&mut self, view: u128, text: &[u8], hash: u32) -> usize {
        let Self { views, bytes, long, .. } = self;
        let is_key = |place| header(bytes, place).0 == text.len() && bytes[place + HEADER..][..text.len()] == *text;
        let place = long.number(hash, bytes.len(), is_key);
        if place == bytes.len() {
            bytes.extend((text.len() as u64 | (views.len() as u64) << u32::BITS).to_le_bytes());
            views.push(ByteView::from(view).with_buffer_index(0).with_offset(bytes.len() as u32).into());
            bytes.extend_from_slice(text);
        }
        header(bytes, place).1
    }
}
