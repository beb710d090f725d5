//! What we put in a footer so that damage shows: the file's own name, and a checksum of each column chunk.
//!
//! Other readers ignore both, and other writers' files have neither. Parquet has checksums for pages, but
//! its Rust writer cannot make them.

use std::fmt::Write;
use std::ops::Range;

use bytes::Bytes;
use parquet::file::metadata::{ColumnChunkMetaData, KeyValue, ParquetMetaData, RowGroupMetaData};

use crate::error::{Result, bail, error};

const NAME: &str = "rowlake.name";
/// The CRC-32 of each chunk as eight hex digits, row group by row group.
const CHECKSUMS: &str = "rowlake.crc32";

#[derive(Default)]
pub struct Fingerprint(String);

impl Fingerprint {
    /// Takes in a row group, which lies within the file's `bytes` from `offset` on.
    pub fn add(&mut self, group: &RowGroupMetaData, offset: u64, bytes: &[u8]) -> Result<()> {
        for range in group.columns().iter().map(extent) {
            let chunk = bytes.get(range.start.wrapping_sub(offset) as usize..range.end.wrapping_sub(offset) as usize);
            let chunk = chunk.ok_or_else(|| error!(Internal, "a column chunk is not among the written bytes"))?;
            let _ = write!(self.0, "{:08x}", crc32fast::hash(chunk));
        }
        Ok(())
    }

    pub fn entries(self, name: &str) -> impl Iterator<Item = KeyValue> {
        let entries = [(NAME, name.to_owned()), (CHECKSUMS, self.0)].into_iter();
        entries.filter(|(_, value)| !value.is_empty()).map(|(key, value)| KeyValue::new(key.to_owned(), value))
    }
}

fn entry<'a>(footer: &'a ParquetMetaData, key: &str) -> Option<&'a str> {
    footer.file_metadata().key_value_metadata()?.iter().find(|entry| entry.key == key)?.value.as_deref()
}

fn extent(chunk: &ColumnChunkMetaData) -> Range<u64> {
    let start = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset()).cast_unsigned();
    start..start.saturating_add(chunk.compressed_size().cast_unsigned())
}

/// The name that we wrote the file under, if we did.
pub fn written_name(footer: &ParquetMetaData) -> Option<&str> {
    entry(footer, NAME)
}

/// Refuses chunks that lie outside the file, on which the Parquet reader would panic, and counts that disagree.
pub fn check_extents(footer: &ParquetMetaData, size: u64) -> Result<()> {
    if footer.row_groups().iter().flat_map(RowGroupMetaData::columns).any(|chunk| extent(chunk).end > size) {
        bail!(Corrupt, "its metadata points outside the file");
    }
    let rows = footer.row_groups().iter().try_fold(0_i64, |rows, group| rows.checked_add(group.num_rows()));
    if rows != Some(footer.file_metadata().num_rows()) {
        bail!(Corrupt, "the rows of its row groups do not add up to its own");
    }
    Ok(())
}

/// Checks each chunk that has been read whole, at once or page by page.
pub fn check(footer: &ParquetMetaData, ranges: &[Range<u64>], parts: &[Bytes]) -> Result<()> {
    let Some(checksums) = entry(footer, CHECKSUMS) else { return Ok(()) };
    let mut start = 0;
    while let Some(first) = ranges.get(start) {
        let Some((number, chunk)) = chunk_at(footer, first.start) else {
            start += 1;
            continue;
        };
        let end = extent(chunk).end;
        let goes_on = |pair: &&[Range<u64>]| pair[0].end == pair[1].start && pair[0].end < end;
        let last = start + ranges[start..].windows(2).take_while(goes_on).count();
        if ranges[last].end == end {
            let mut hasher = crc32fast::Hasher::new();
            parts[start..=last].iter().for_each(|part| hasher.update(part));
            let recorded = checksums.get(8 * number..8 * number + 8).and_then(|hex| u32::from_str_radix(hex, 16).ok());
            if recorded != Some(hasher.finalize()) {
                bail!(Corrupt, "the values of column {} do not match their checksum", chunk.column_path());
            }
        }
        start = last + 1;
    }
    Ok(())
}

/// The chunk that begins at an offset, with its number. In our files they lie in order.
fn chunk_at(footer: &ParquetMetaData, offset: u64) -> Option<(usize, &ColumnChunkMetaData)> {
    let has_begun =
        |group: &RowGroupMetaData| group.columns().first().is_some_and(|first| extent(first).start <= offset);
    let group = footer.row_groups().partition_point(has_begun).checked_sub(1)?;
    let chunks = footer.row_group(group).columns();
    let column = chunks.binary_search_by_key(&offset, |chunk| extent(chunk).start).ok()?;
    Some((group * chunks.len() + column, &chunks[column]))
}
