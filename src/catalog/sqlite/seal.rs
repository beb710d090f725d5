//! The checksum of a backup's catalog. SQLite has none, so it goes into two fields of the header that it leaves to us.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;

/// The `application_id` of a file with a checksum. Whoever opens it for writing takes that away.
pub const SEALED: i32 = i32::from_be_bytes(*b"rowb");
const USER_VERSION: usize = 60;
const APPLICATION_ID: usize = 68;
const HEADER: usize = 100;
/// The two bytes that say whether the file is written through a log.
const JOURNAL_MODE: usize = 18;

/// With the header's own field taken as zero.
fn checksum(mut header: [u8; HEADER], rest: &mut File) -> io::Result<[u8; 4]> {
    let (mut hasher, mut buffer) = (crc32fast::Hasher::new(), vec![0; 1 << 20]);
    header[USER_VERSION..][..4].fill(0);
    hasher.update(&header);
    loop {
        match rest.read(&mut buffer)? {
            0 => return Ok(hasher.finalize().to_be_bytes()),
            length => hasher.update(&buffer[..length]),
        }
    }
}

/// Gives a closed catalog its checksum. It is also taken out of WAL mode, so that reading it makes no file.
pub fn seal(file: &Path) -> io::Result<()> {
    let (mut file, mut header) = (File::options().read(true).write(true).open(file)?, [0; HEADER]);
    file.read_exact(&mut header)?;
    header[JOURNAL_MODE..][..2].fill(1);
    header[APPLICATION_ID..][..4].copy_from_slice(&SEALED.to_be_bytes());
    let checksum = checksum(header, &mut file)?;
    header[USER_VERSION..][..4].copy_from_slice(&checksum);
    file.seek(SeekFrom::Start(0))?;
    file.write_all(&header)?;
    file.sync_all()
}

/// Whether a closed catalog has a checksum, and does not match it.
pub fn is_seal_broken(file: &Path) -> io::Result<bool> {
    let (mut file, mut header) = (File::open(file)?, [0; HEADER]);
    file.read_exact(&mut header)?;
    let is_sealed = header[APPLICATION_ID..][..4] == SEALED.to_be_bytes();
    Ok(is_sealed && checksum(header, &mut file)? != header[USER_VERSION..][..4])
}
