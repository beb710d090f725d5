//! A list that grows at its end without copying what it holds.

use std::sync::Arc;

use crate::error::Result;

/// Chunks of this many items are never joined again.
pub const FULL: usize = 4096;
/// How many chunks of like size are joined at once.
const FAN_IN: usize = 8;

pub trait Chunk: Sized {
    fn len(&self) -> usize;
    fn bytes(&self) -> usize;
    fn can_join(&self, other: &Self) -> bool;
    fn join(parts: &[&Self]) -> Result<Self>;
}

/// Shared, immutable chunks. Small ones at the end are joined eight at a time, so that an item is
/// copied at most four times in its life and a scan sees few chunks.
pub struct Chunks<T> {
    chunks: Vec<Arc<T>>,
    bytes: usize,
}

impl<T> Default for Chunks<T> {
    fn default() -> Self {
        Self { chunks: Vec::new(), bytes: 0 }
    }
}

impl<T> Clone for Chunks<T> {
    fn clone(&self) -> Self {
        Self { chunks: self.chunks.clone(), bytes: self.bytes }
    }
}

impl<T: Chunk> Chunks<T> {
    pub fn iter(&self) -> impl Iterator<Item = &Arc<T>> {
        self.chunks.iter()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn push(&mut self, mut chunk: T) -> Result<()> {
        let tier = |chunk: &T| chunk.len().max(1).ilog(FAN_IN);
        while chunk.len() < FULL {
            let alike = self
                .chunks
                .iter()
                .rev()
                .take_while(|earlier| tier(earlier) <= tier(&chunk) && earlier.can_join(&chunk));
            let first = self.chunks.len() - alike.count();
            // A large chunk also sweeps up the smaller ones before it, which nothing else would.
            let sweeps = self.chunks[first..].iter().any(|earlier| tier(earlier) < tier(&chunk));
            if self.chunks.len() - first + 1 < FAN_IN && !sweeps {
                break;
            }
            let parts: Vec<&T> = self.chunks[first..].iter().map(Arc::as_ref).chain([&chunk]).collect();
            chunk = T::join(&parts)?;
            let freed: usize = self.chunks.drain(first..).map(|joined| joined.bytes()).sum();
            self.bytes -= freed;
        }
        if chunk.len() > 0 {
            self.bytes += chunk.bytes();
            self.chunks.push(Arc::new(chunk));
        }
        Ok(())
    }

    /// Replaces each chunk for which `change` gives another.
    pub fn rewrite(&mut self, mut change: impl FnMut(&T) -> Result<Option<T>>) -> Result<()> {
        for chunk in &mut self.chunks {
            if let Some(changed) = change(chunk)? {
                self.bytes = self.bytes - chunk.bytes() + changed.bytes();
                *chunk = Arc::new(changed);
            }
        }
        let emptied: usize = self.chunks.extract_if(.., |chunk| chunk.len() == 0).map(|chunk| chunk.bytes()).sum();
        self.bytes -= emptied;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Chunk for Vec<usize> {
        fn len(&self) -> usize {
            self[..].len()
        }
        fn bytes(&self) -> usize {
            self[..].len()
        }
        fn can_join(&self, _: &Self) -> bool {
            true
        }
        fn join(parts: &[&Self]) -> Result<Self> {
            Ok(parts.iter().flat_map(|part| part.iter().copied()).collect())
        }
    }

    #[test]
    fn any_mix_of_sizes_keeps_its_order_in_few_chunks() {
        for sizes in [&[1][..], &[1, 70], &[600, 1, 9]] {
            let (mut chunks, mut next) = (Chunks::default(), 0);
            for size in sizes.iter().cycle().take(3000) {
                chunks.push((next..next + size).collect::<Vec<_>>()).unwrap();
                next += size;
            }
            assert!(chunks.iter().flat_map(|chunk| chunk.iter().copied()).eq(0..next));
            assert_eq!(chunks.bytes(), next);
            assert!(chunks.iter().count() <= next / FULL + 4 * FAN_IN, "{sizes:?}");
        }
    }
}
