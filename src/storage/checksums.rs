//! What we put in a footer so that damage shows: the file's own name, and checksums of all its bytes.
//!
//! Other readers ignore both, and other writers' files have neither. Parquet has checksums for pages, but
//! its Rust writer cannot make them, and they leave out the indexes and the footer.

use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};
use parquet::file::metadata::{ColumnChunkMetaData, KeyValue, ParquetMetaData, RowGroupMetaData};

use super::sealed::take_page;
use crate::error::{Result, bail, error};

const NAME: &str = "rowlake.name";
/// For each segment of the row groups, which is a page or a bloom filter: its end in eight bytes and its CRC-32 in four,
/// little-endian and in base64.
const SEGMENTS: &str = "rowlake.segments";
const SEGMENT_CHARS: usize = 16;
/// The last entry: where the footer begins, the CRC-32 of the page index before it, and that of the footer with these
/// last digits as zeros. All are in hex.
const TAIL: &str = "rowlake.tail";
const TAIL_CHARS: usize = 32;
/// In place of those two, older files have the CRC-32 of each column chunk as eight hex digits.
const CHUNKS: &str = "rowlake.crc32";
/// A program that rewrites a file may keep its entries, and they are then about other bytes.
const WRITER: &str = "parquet-rs";

/// The checksums of a file that is being written.
#[derive(Default)]
pub struct Checksums(String);

impl Checksums {
    /// Takes in a row group, which is all of the file's `bytes` from `offset` on.
    pub fn add(&mut self, group: &RowGroupMetaData, offset: u64, bytes: &[u8]) -> Result<()> {
        let malformed = || error!(Internal, "a column chunk is not among the written bytes");
        let local = |position: u64| position.wrapping_sub(offset) as usize;
        let mut ends = vec![bytes.len()];
        for chunk in group.columns() {
            let Range { start, end } = extent(chunk);
            let mut pages = bytes.get(local(start)..local(end)).ok_or_else(malformed)?;
            ends.push(local(start));
            while !pages.is_empty() {
                take_page(&mut pages).ok_or_else(malformed)?;
                ends.push(local(end) - pages.len());
            }
            ends.extend(chunk.bloom_filter_offset().map(|start| local(start.cast_unsigned())));
        }
        ends.retain(|end| (1..=bytes.len()).contains(end));
        ends.sort_unstable();
        ends.dedup();
        for (start, end) in [0].iter().chain(&ends).zip(&ends) {
            let checksum = crc32fast::hash(&bytes[*start..*end]);
            let entry = [&(offset + *end as u64).to_le_bytes()[..], &checksum.to_le_bytes()].concat();
            BASE64_STANDARD.encode_string(entry, &mut self.0);
        }
        Ok(())
    }

    /// Without any row group's, as in an encrypted file, there is only the name.
    pub fn entries(self, name: &str) -> impl Iterator<Item = KeyValue> {
        let count = if self.0.is_empty() { 1 } else { 3 };
        let entries = [(NAME, name.to_owned()), (SEGMENTS, self.0), (TAIL, "0".repeat(TAIL_CHARS))];
        entries.into_iter().take(count).map(|(key, value)| KeyValue::new(key.to_owned(), value))
    }
}

/// Where the value of the last entry lies in an encoded footer. Thrift puts two bytes between a key and its value.
fn tail_in(footer: &[u8]) -> Option<Range<usize>> {
    let start = footer.windows(TAIL.len()).rposition(|key| key == TAIL.as_bytes())? + TAIL.len() + 2;
    Some(start..start + TAIL_CHARS).filter(|value| value.end <= footer.len())
}

fn footer_checksum(footer: &[u8], tail: &Range<usize>) -> String {
    let mut hasher = crc32fast::Hasher::new();
    [&footer[..tail.end - 8], b"00000000", &footer[tail.end..]].iter().for_each(|part| hasher.update(part));
    format!("{:08x}", hasher.finalize())
}

/// Fills in the last entry. `end` is the file from `offset` on: the page index, a footer of that `length`, and eight bytes.
pub fn complete(end: &mut [u8], offset: u64, length: usize) -> Option<()> {
    let (index, rest) = end.split_at_mut_checked(end.len().checked_sub(length + 8)?)?;
    let footer = &mut rest[..length];
    let tail = tail_in(footer)?;
    let first = format!("{:016x}{:08x}", offset + index.len() as u64, crc32fast::hash(index));
    footer[tail.start..tail.end - 8].copy_from_slice(first.as_bytes());
    let own = footer_checksum(footer, &tail);
    footer[tail.end - 8..tail.end].copy_from_slice(own.as_bytes());
    Some(())
}

fn entry<'a>(footer: &'a ParquetMetaData, key: &str) -> Option<&'a str> {
    let file = footer.file_metadata();
    let entries = file.key_value_metadata().filter(|_| file.created_by().is_some_and(|by| by.starts_with(WRITER)))?;
    entries.iter().find(|entry| entry.key == key)?.value.as_deref()
}

/// Whether Rowlake wrote a file, unless it is encrypted.
pub fn is_ours(footer: &ParquetMetaData) -> bool {
    entry(footer, NAME).is_some()
}

fn extent(chunk: &ColumnChunkMetaData) -> Range<u64> {
    let start = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset()).cast_unsigned();
    start..start.saturating_add(chunk.compressed_size().cast_unsigned())
}

/// The name that we wrote the file under, if we did.
pub fn written_name(footer: &ParquetMetaData) -> Option<&str> {
    entry(footer, NAME)
}

/// Refuses a footer that does not match its checksum, chunks that lie outside the file, on which the Parquet reader
/// would panic, and counts that disagree.
pub fn check_footer(footer: &ParquetMetaData, encoded: &[u8], size: u64) -> Result<()> {
    let matches = |tail: Range<usize>| encoded[tail.end - 8..tail.end] == *footer_checksum(encoded, &tail).as_bytes();
    if [SEGMENTS, TAIL].iter().any(|key| entry(footer, key).is_some()) && !tail_in(encoded).is_some_and(matches) {
        bail!(Corrupt, "its footer does not match its checksum");
    }
    if footer.row_groups().iter().flat_map(RowGroupMetaData::columns).any(|chunk| extent(chunk).end > size) {
        bail!(Corrupt, "its metadata points outside the file");
    }
    let rows = footer.row_groups().iter().try_fold(0_i64, |rows, group| rows.checked_add(group.num_rows()));
    if rows != Some(footer.file_metadata().num_rows()) {
        bail!(Corrupt, "the rows of its row groups do not add up to its own");
    }
    Ok(())
}

/// The checksums of a file that is being read. They are looked up in the footer's text, which is never parsed whole.
#[derive(Clone, Copy)]
pub struct Recorded<'a> {
    footer: &'a ParquetMetaData,
    segments: Option<(&'a [[u8; SEGMENT_CHARS]], &'a str)>,
    chunks: Option<&'a str>,
}

/// Some bytes of a file, with their checksum if it can be read.
struct Segment(Range<u64>, Option<u32>);

fn hex(digits: Option<&str>) -> Option<u64> {
    u64::from_str_radix(digits?, 16).ok()
}

fn decoded(entry: &[u8; SEGMENT_CHARS]) -> (u64, u32) {
    let mut bytes = [0; 12];
    BASE64_STANDARD.decode_slice(entry, &mut bytes).ok();
    let [end @ .., a, b, c, d] = bytes;
    (u64::from_le_bytes(end), u32::from_le_bytes([a, b, c, d]))
}

impl<'a> Recorded<'a> {
    /// `None` if the file has none.
    pub fn of(footer: &'a ParquetMetaData) -> Option<Self> {
        let segments = entry(footer, SEGMENTS).map(|text| text.as_bytes().as_chunks().0).zip(entry(footer, TAIL));
        Some(Self { footer, segments, chunks: entry(footer, CHUNKS) })
            .filter(|recorded| recorded.segments.is_some() || recorded.chunks.is_some())
    }

    /// The segment that holds a byte.
    fn segment(self, position: u64) -> Option<Segment> {
        let Some((entries, tail)) = self.segments else {
            let (number, chunk) = chunk_at(self.footer, position)?;
            return Some(Segment(
                extent(chunk),
                hex(self.chunks?.get(8 * number..8 * number + 8)).map(|crc| crc as u32),
            ));
        };
        let index = entries.partition_point(|entry| decoded(entry).0 <= position);
        let start = index.checked_sub(1).map_or(0, |before| decoded(&entries[before]).0);
        let (end, checksum) = match entries.get(index) {
            Some(entry) => decoded(entry),
            None => (hex(tail.get(..16))?, hex(tail.get(16..24))? as u32),
        };
        (position < end).then_some(Segment(start..end, Some(checksum)))
    }

    /// What to read in order to check some ranges: whole segments, in order and each once.
    pub fn cover(self, ranges: &[Range<u64>]) -> Vec<Range<u64>> {
        let widened = |range: &Range<u64>| {
            let (first, last) = (self.segment(range.start), self.segment(range.end.saturating_sub(1)));
            first.map_or(range.start, |first| first.0.start)..last.map_or(range.end, |last| last.0.end.max(range.end))
        };
        let mut covers: Vec<_> = ranges.iter().map(widened).collect();
        covers.sort_unstable_by_key(|cover| cover.start);
        covers.dedup_by(|next, kept| {
            let overlaps = next.start < kept.end;
            kept.end = kept.end.max(if overlaps { next.end } else { 0 });
            overlaps
        });
        covers
    }

    /// Checks the bytes of a range that [`Recorded::cover`] gave.
    pub fn check(self, cover: &Range<u64>, bytes: &[u8]) -> Result<()> {
        let mut position = cover.start;
        while let Some(Segment(range, checksum)) = self.segment(position).filter(|_| position < cover.end) {
            let part = bytes.get(range.start.wrapping_sub(cover.start) as usize..(range.end - cover.start) as usize);
            if part.map(crc32fast::hash) != checksum {
                match chunk_at(self.footer, position) {
                    Some((_, chunk)) => {
                        bail!(Corrupt, "the values of column {} do not match their checksum", chunk.column_path())
                    }
                    None => bail!(Corrupt, "its bytes from {position} on do not match their checksum"),
                }
            }
            position = range.end;
        }
        Ok(())
    }
}

/// The ranges that hold all but a file's footer: each chunk, and what lies between them.
pub fn body(footer: &ParquetMetaData, footer_start: u64, is_encrypted: bool) -> Vec<Range<u64>> {
    let chunks = footer.row_groups().iter().flat_map(RowGroupMetaData::columns).map(extent);
    if is_encrypted {
        return chunks.collect();
    }
    let mut edges: Vec<_> = chunks.flat_map(|chunk| [chunk.start, chunk.end]).chain([0, footer_start]).collect();
    edges.sort_unstable();
    edges.dedup();
    edges.windows(2).map(|pair| pair[0]..pair[1]).collect()
}

/// The chunk that holds a byte, with its number. In our files they lie in order.
fn chunk_at(footer: &ParquetMetaData, position: u64) -> Option<(usize, &ColumnChunkMetaData)> {
    let has_begun = |chunk: &ColumnChunkMetaData| extent(chunk).start <= position;
    let group = footer.row_groups().partition_point(|group| group.columns().first().is_some_and(has_begun));
    let chunks = footer.row_group(group.checked_sub(1)?).columns();
    let column = chunks.partition_point(has_begun).checked_sub(1)?;
    Some(((group - 1) * chunks.len() + column, &chunks[column])).filter(|(_, chunk)| position < extent(chunk).end)
}
