//! Numbering strings and blobs.

use std::hint::black_box;

use arrow::array::{BinaryViewArray, ByteView, MAX_INLINE_VIEW_LEN};

use super::slots::{STRIDE, Slots};

#[derive(Default)]
pub struct Texts {
    /// By their numbers, as Arrow's views of `bytes`. A short one is whole in its view.
    pub views: Vec<u128>,
    pub bytes: Vec<u8>,
    /// The number that stands for no value.
    pub null: Option<usize>,
    slots: Slots,
}

fn is_short(view: u128) -> bool {
    view as u32 <= MAX_INLINE_VIEW_LEN
}

fn within(bytes: &[u8], view: u128) -> &[u8] {
    let ByteView { offset, length, .. } = view.into();
    &bytes[offset as usize..][..length as usize]
}

impl Texts {
    pub fn size(&self) -> usize {
        self.views.capacity() * size_of::<u128>() + self.bytes.capacity() + self.slots.bytes()
    }

    /// Whether a view could still point at each of these, were they all new.
    pub fn has_room_for(&self, values: &BinaryViewArray) -> bool {
        values.data_buffers().is_empty() || self.bytes.len() + values.total_buffer_bytes_used() <= i32::MAX as usize
    }

    pub fn number_of_null(&mut self) -> usize {
        *self.null.get_or_insert_with(|| {
            self.views.push(0);
            self.views.len() - 1
        })
    }

    /// Writes each value's number. None is NULL.
    pub fn number(&mut self, values: &BinaryViewArray, numbers: &mut [usize]) {
        let text = |view: u128| within(&values.data_buffers()[ByteView::from(view).buffer_index as usize], view);
        let hash = |slots: &Slots, view: u128| if is_short(view) { slots.hash(view) } else { slots.hash(text(view)) };
        let mut hashes = [0; STRIDE];
        for (views, numbers) in values.views().chunks(STRIDE).zip(numbers.chunks_mut(STRIDE)) {
            if self.slots.is_small() {
                for (view, number) in views.iter().zip(numbers) {
                    *number = self.number_one(*view, hash(&self.slots, *view), text);
                }
                continue;
            }
            black_box(views.iter().filter(|view| !is_short(**view)).fold(0, |all, view| all ^ text(*view)[0]));
            hashes.iter_mut().zip(views).for_each(|(found, view)| *found = hash(&self.slots, *view));
            self.fetch(&hashes, numbers);
            for ((view, hash), number) in views.iter().zip(hashes).zip(numbers) {
                *number = self.number_one(*view, hash, text);
            }
        }
    }

    /// Brings into the processor's cache what searching for some hashes will read, one level at a time.
    fn fetch(&self, hashes: &[u32], places: &mut [usize]) {
        places.iter_mut().zip(hashes).for_each(|(place, hash)| *place = self.slots.guess(*hash));
        places.iter_mut().for_each(|place| *place = ByteView::from(self.views[*place]).offset as usize);
        black_box(places.iter().fold(0, |all, place| all ^ self.bytes.get(*place).unwrap_or(&0)));
    }

    #[inline(always)]
    fn number_one<'a>(&mut self, view: u128, hash: u32, text: impl Fn(u128) -> &'a [u8]) -> usize {
        let Self { views, bytes, slots, .. } = self;
        if is_short(view) {
            let number = slots.number(hash, views.len(), |number| views[number] == view);
            if number == views.len() {
                views.push(view);
            }
            return number;
        }
        // A view begins with the length.
        let is_key = |number: usize| views[number] as u32 == view as u32 && within(bytes, views[number]) == text(view);
        let number = slots.number(hash, views.len(), is_key);
        if number == views.len() {
            views.push(ByteView::from(view).with_buffer_index(0).with_offset(bytes.len() as u32).into());
            bytes.extend_from_slice(text(view));
        }
        number
    }
}
