//! Deletion vectors: one bare `deletion-vector-v1` blob, or a Puffin file of several.

use roaring::RoaringTreemap;
use serde_json::Value as Json;

use crate::format::ids::SnapshotId;

const FILE_MAGIC: &[u8] = b"PFA1";
const BLOB_MAGIC: &[u8] = &[0xD1, 0xD3, 0x39, 0x64];

/// The vectors in a file, oldest first, each with its snapshot if it names one. Each repeats the
/// positions of those before it. `None` if the file is malformed.
pub fn vectors(file: &[u8]) -> Option<Vec<(Option<SnapshotId>, RoaringTreemap)>> {
    if !file.starts_with(FILE_MAGIC) {
        return Some(vec![(None, vector(file)?)]);
    }
    let (rest, _flags) = file.strip_suffix(FILE_MAGIC)?.split_last_chunk::<4>()?;
    let (rest, length) = rest.split_last_chunk()?;
    let footer: Json =
        serde_json::from_slice(rest.get(rest.len().checked_sub(u32::from_le_bytes(*length) as usize)?..)?).ok()?;
    let read = |blob: &Json| {
        let number = |name: &str| usize::try_from(blob[name].as_u64()?).ok();
        let snapshot = match &blob["properties"]["ducklake-snapshot-id"] {
            Json::Null => None,
            id => Some(SnapshotId(id.as_str()?.parse().ok()?)),
        };
        Some((snapshot, vector(file.get(number("offset")?..)?.get(..number("length")?)?)?))
    };
    let blobs = footer["blobs"].as_array()?.iter().filter(|blob| blob["type"] == "deletion-vector-v1");
    let mut vectors: Vec<_> = blobs.map(read).collect::<Option<_>>()?;
    vectors.sort_by_key(|(snapshot, _)| *snapshot);
    Some(vectors)
}

pub fn vector(blob: &[u8]) -> Option<RoaringTreemap> {
    let (length, rest) = blob.split_first_chunk()?;
    let (checked, checksum) = rest.split_last_chunk()?;
    let is_whole = checked.len() == u32::from_be_bytes(*length) as usize
        && crc32fast::hash(checked) == u32::from_be_bytes(*checksum);
    RoaringTreemap::deserialize_from(checked.strip_prefix(BLOB_MAGIC).filter(|_| is_whole)?).ok()
}
