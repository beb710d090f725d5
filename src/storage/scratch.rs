//! A temporary file that has no name, and is encrypted under a key that only memory has.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use parquet::file::reader::{ChunkReader, Length};

use super::sealed::Cipher;

/// The most bytes that are encrypted as one.
const FRAME: usize = 64 << 10;

/// Clones share the file. Each call may wait for the disk.
#[derive(Clone)]
pub struct Scratch(Arc<Shared>);

struct Shared {
    cipher: Cipher,
    /// With where each frame ends, in the plain bytes and in the file.
    file: Mutex<(File, Vec<(u64, u64)>)>,
}

impl Scratch {
    pub fn new() -> io::Result<Self> {
        let (cipher, _) = Cipher::random().map_err(io::Error::other)?;
        Ok(Self(Arc::new(Shared { cipher, file: Mutex::new((tempfile::tempfile()?, Vec::new())) })))
    }

    /// What it takes can be read once it has been flushed.
    pub fn writer(&self) -> io::BufWriter<Self> {
        io::BufWriter::with_capacity(FRAME, self.clone())
    }

    pub fn size(&self) -> u64 {
        self.0.file.lock().1.last().map_or(0, |end| end.0)
    }

    /// Some bytes from a position on. There are none only at the end.
    pub fn read_at(&self, position: u64) -> io::Result<Bytes> {
        let (start, sealed) = {
            let (file, ends) = &mut *self.0.file.lock();
            let frame = ends.partition_point(|end| end.0 <= position);
            let (start, Some(end)) = (frame.checked_sub(1).map_or((0, 0), |before| ends[before]), ends.get(frame))
            else {
                return Ok(Bytes::new());
            };
            let mut sealed = vec![0; (end.1 - start.1) as usize];
            file.seek(SeekFrom::Start(start.1))?;
            file.read_exact(&mut sealed)?;
            (start.0, sealed)
        };
        let mut plain = Vec::with_capacity(sealed.len());
        self.0
            .cipher
            .open(&mut &sealed[..], &mut plain)
            .ok_or_else(|| io::Error::other("a temporary file was changed"))?;
        Ok(Bytes::from(plain).slice((position - start) as usize..))
    }

    pub fn reader(&self, position: u64) -> ScratchReader {
        ScratchReader { scratch: self.clone(), next: position, held: Bytes::new() }
    }
}

impl Write for Scratch {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (plain, mut sealed) = (&bytes[..bytes.len().min(FRAME)], Vec::new());
        self.0.cipher.seal(plain, &mut sealed).map_err(io::Error::other)?;
        let (file, ends) = &mut *self.0.file.lock();
        let start = ends.last().copied().unwrap_or_default();
        file.seek(SeekFrom::Start(start.1))?;
        file.write_all(&sealed)?;
        ends.push((start.0 + plain.len() as u64, start.1 + sealed.len() as u64));
        Ok(plain.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub struct ScratchReader {
    scratch: Scratch,
    next: u64,
    held: Bytes,
}

impl Read for ScratchReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.held.is_empty() {
            self.held = self.scratch.read_at(self.next)?;
            self.next += self.held.len() as u64;
        }
        let taken = self.held.split_to(buffer.len().min(self.held.len()));
        buffer[..taken.len()].copy_from_slice(&taken);
        Ok(taken.len())
    }
}

impl Length for Scratch {
    fn len(&self) -> u64 {
        self.size()
    }
}

impl ChunkReader for Scratch {
    type T = ScratchReader;

    fn get_read(&self, start: u64) -> parquet::errors::Result<ScratchReader> {
        Ok(self.reader(start))
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        let mut bytes = Vec::new();
        match self.reader(start).take(length as u64).read_to_end(&mut bytes)? {
            read if read == length => Ok(bytes.into()),
            _ => Err(io::Error::from(io::ErrorKind::UnexpectedEof).into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bytes_come_back_from_any_position_and_are_not_on_the_disk() {
        let (scratch, text) = (Scratch::new().unwrap(), "a secret, ".repeat(20_000));
        let mut writer = scratch.writer();
        text.as_bytes().chunks(70_001).for_each(|part| writer.write_all(part).and_then(|()| writer.flush()).unwrap());
        for start in [0, FRAME - 1, FRAME, 70_001, text.len()] {
            assert_eq!(io::read_to_string(scratch.reader(start as u64)).unwrap(), text[start..]);
        }
        let (file, mut stored) = (&mut scratch.0.file.lock().0, Vec::new());
        file.rewind().and_then(|()| file.read_to_end(&mut stored)).unwrap();
        assert!(stored.len() > text.len() && !stored.windows(6).any(|part| part == b"secret"));
    }
}
