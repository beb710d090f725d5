//! The bytes of a file, wherever it is and however it is compressed and encoded. Reading them blocks.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, Cursor, Read, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::SystemTime;

use bytes::Bytes;
use tokio::runtime::Handle;

use super::decode::decoded;
use super::options::{Format, ReadOptions};
use crate::engine::Engine;
use crate::error::{Error, ErrorKind, Result, bail, error};
use crate::storage::{Address, Scratch, Wanted, local_path, resolved};

/// How much is asked of a store at a time.
const PART: usize = 8 << 20;

const GZIP: &[u8] = b"\x1f\x8b";
const ZSTD: &[u8] = b"\x28\xb5\x2f\xfd";
const PARQUET: &[u8] = b"PAR1";
/// How files begin that people mistake for ones that can be read.
const FOREIGN: [(&[u8], &str); 6] = [
    (b"PK\x03\x04", "a spreadsheet or a zip archive; save it as CSV, or unpack it"),
    (b"\xd0\xcf\x11\xe0", "a spreadsheet; save it as CSV"),
    (b"\xfd7zXZ\0", "compressed with xz; unpack it"),
    (b"BZh91AY", "compressed with bzip2; unpack it"),
    (b"SQLite format 3\0", "a SQLite database; export its tables"),
    (b"ARROW1\0", "an Arrow file; save it as Parquet"),
];

pub type Stream = Box<dyn Read + Send>;

#[derive(Clone)]
enum InputLocation {
    /// With the time of its last change.
    Disk(PathBuf, Option<SystemTime>),
    Store(Address, Handle),
    /// A copy of what can be read only once.
    Spool(Scratch),
}

#[derive(Clone)]
pub struct Input {
    /// As messages give it.
    pub name: String,
    pub size: u64,
    place: InputLocation,
}

pub fn unreadable(cause: io::Error) -> Error {
    let kind = match cause.kind() {
        io::ErrorKind::NotFound => ErrorKind::NotFound,
        io::ErrorKind::StorageFull => ErrorKind::Unavailable,
        _ => ErrorKind::Invalid,
    };
    let ours = cause.get_ref().and_then(|inner| Error::find_in(inner));
    ours.unwrap_or_else(|| Error::wrap(kind, cause))
}

pub fn changed() -> Error {
    error!(Invalid, "it was changed while it was being read")
}

pub fn spool(mut bytes: impl Read) -> Result<Scratch> {
    let copy = Scratch::new().map_err(|cause| Error::wrap(ErrorKind::Unavailable, cause))?;
    let mut writer = copy.writer();
    io::copy(&mut bytes, &mut writer).and_then(|_| writer.flush()).map_err(unreadable)?;
    Ok(copy)
}

/// The first bytes of a stream, and the whole stream.
pub fn peek(mut stream: Stream, most: u64) -> Result<(Bytes, Stream)> {
    let mut head = Vec::new();
    (&mut stream).take(most).read_to_end(&mut head).map_err(unreadable)?;
    let head = Bytes::from(head);
    Ok((head.clone(), Box::new(Cursor::new(head).chain(stream))))
}

impl Input {
    /// The files that some paths, folders, patterns and URLs name. None may be named twice.
    pub async fn find(engine: &Engine, given: &[String], reading: &ReadOptions) -> Result<Vec<Self>> {
        let by_name: fn(&str) -> bool = match reading.format {
            None => |name| Format::of_file(name).is_some(),
            Some(Format::Csv) => |name| Format::of_file(name) == Some(Format::Csv),
            Some(Format::Json) => |name| Format::of_file(name) == Some(Format::Json),
            Some(Format::Parquet) => |name| Format::of_file(name) == Some(Format::Parquet),
        };
        let (mut inputs, mut seen) = (Vec::new(), std::collections::HashSet::new());
        for given in given {
            let paths = match given.as_str() {
                "-" if !reading.is_sql && !engine.is_confined() => vec![given.clone()],
                _ => engine.find_files(given, Wanted { what: "file to read", by_name }).await?,
            };
            let is_itself =
                |path: &str| local_path(given).is_ok_and(|own| own.is_some_and(|own| own.as_os_str() == path));
            for path in paths {
                if !seen.insert(path.clone()) {
                    bail!(Invalid, "file {path} is given twice");
                }
                let (engine, name) = (engine.clone(), if is_itself(&path) { given.clone() } else { path.clone() });
                let opened = tokio::task::spawn_blocking(move || Self::at(&engine, &path, name)).await?;
                inputs.push(opened.map_err(|error| error.context(format_args!("file {given}")))?);
            }
        }
        if inputs.is_empty() {
            bail!(Invalid, "no file is given");
        }
        Ok(tokio::task::spawn_blocking(move || without_links(inputs)).await?)
    }

    fn at(engine: &Engine, path: &str, name: String) -> Result<Self> {
        if path == "-" {
            return Ok(Self::spooled("standard input", spool(io::stdin())?));
        }
        let Some(path) = local_path(path)? else {
            let (address, runtime) = (engine.storage().locate_outside(path)?, Handle::current());
            return Ok(Self {
                name,
                size: runtime.block_on(address.size())?,
                place: InputLocation::Store(address, runtime),
            });
        };
        let file = File::open(&path).map_err(unreadable)?;
        match file.metadata().map_err(unreadable)? {
            found if found.is_file() => {
                Ok(Self { name, size: found.len(), place: InputLocation::Disk(path, found.modified().ok()) })
            }
            _ => Ok(Self::spooled(&name, spool(file)?)),
        }
    }

    pub fn spooled(name: &str, copy: Scratch) -> Self {
        Self { name: name.to_owned(), size: copy.size(), place: InputLocation::Spool(copy) }
    }

    pub fn on_disk(&self) -> Option<&std::path::Path> {
        if let InputLocation::Disk(path, _) = &self.place { Some(path) } else { None }
    }

    /// Fails if it is no longer the file that was found, so that what has been read may be parts of two.
    pub fn check_unchanged(&self) -> Result<()> {
        let is_same = match &self.place {
            InputLocation::Disk(path, changed) => {
                let now = std::fs::metadata(path).map_err(unreadable)?;
                (now.len(), now.modified().ok()) == (self.size, *changed)
            }
            InputLocation::Store(address, runtime) => runtime.block_on(address.size())? == self.size,
            InputLocation::Spool(_) => true,
        };
        if is_same { Ok(()) } else { Err(changed()) }
    }

    pub fn blame(&self, error: Error) -> Error {
        error.context(&self.name)
    }

    /// The bytes as they are stored, from a position on.
    pub fn stored(&self, start: u64) -> Result<Stream> {
        match &self.place {
            InputLocation::Spool(copy) => Ok(Box::new(copy.reader(start))),
            InputLocation::Store(address, runtime) => Ok(Box::new(Remote {
                address: address.clone(),
                runtime: runtime.clone(),
                next: start,
                end: self.size,
                held: Bytes::new(),
            })),
            InputLocation::Disk(path, _) => {
                let mut file = File::open(path).map_err(unreadable)?;
                io::Seek::seek(&mut file, io::SeekFrom::Start(start)).map_err(unreadable)?;
                // What is added to a file between its two readings has not been surveyed.
                Ok(Box::new(file.take(self.size.saturating_sub(start))))
            }
        }
    }

    /// The bytes without any compression, and whether there was one.
    pub fn unpacked(&self, progress: &Weak<Progress>) -> Result<(Stream, bool)> {
        let (head, stream) = peek(Box::new(Watched(self.stored(0)?, progress.clone())), 4)?;
        Ok(match head {
            _ if head.starts_with(GZIP) => (Box::new(flate2::read::MultiGzDecoder::new(stream)), true),
            _ if head.starts_with(ZSTD) => (Box::new(zstd::Decoder::new(stream).map_err(unreadable)?), true),
            _ => (stream, false),
        })
    }

    /// Tells what a file is by the options, by its first bytes or by its name.
    pub fn open(&self, reading: &ReadOptions, progress: &Weak<Progress>) -> Result<Opened> {
        let delimiter = (super::options::endings(&self.name).0 == "tsv").then_some(b'\t');
        if reading.is_exact {
            return Ok(Opened { format: Format::Csv, bytes: self.stored(0)?, is_packed: false, delimiter });
        }
        let (bytes, is_packed) = self.unpacked(progress)?;
        let (head, bytes) = peek(bytes, 4096)?;
        if let Some((_, what)) = FOREIGN.iter().find(|(start, _)| head.starts_with(start)) {
            bail!(Unsupported, "it is {what}");
        }
        let named = reading.format.or_else(|| Format::of_file(&self.name));
        if named == Some(Format::Parquet) || (head.starts_with(PARQUET) && head.contains(&0)) {
            return Ok(Opened { format: Format::Parquet, bytes, is_packed, delimiter });
        }
        let (head, bytes) = peek(decoded(bytes, reading.encoding)?, 4096)?;
        if reading.encoding.is_none() && head.iter().take_while(|byte| **byte != b'\n').any(|byte| *byte == 0) {
            let example = reading.spell("encoding", "utf-16le");
            bail!(Invalid, "line 1 has a zero byte, as UTF-8 text does not; name its encoding, as in {example}");
        }
        let visible: Vec<_> = head.iter().filter(|byte| !byte.is_ascii_whitespace()).take(3).collect();
        let looks_like_json = matches!(visible[..], [b'{', b'"' | b'}', ..] | [b'[', b'{' | b']', ..]);
        let format = named.unwrap_or(if looks_like_json { Format::Json } else { Format::Csv });
        Ok(Opened { format, bytes, is_packed, delimiter })
    }
}

/// A file that is reached by several paths, as through a link named `latest`, is read once: by its own path if that is one of them.
fn without_links(inputs: Vec<Input>) -> Vec<Input> {
    let targets = Vec::from_iter(inputs.iter().map(|input| input.on_disk().map(resolved)));
    let mut chosen = HashMap::new();
    for (index, (input, target)) in inputs.iter().zip(&targets).enumerate() {
        let Some((path, target)) = input.on_disk().zip(target.as_ref()) else { continue };
        let likeness =
            path.components().rev().zip(target.components().rev()).take_while(|(own, real)| own == real).count();
        let best = chosen.entry(target).or_insert((likeness, index));
        *best = if likeness > best.0 { (likeness, index) } else { *best };
    }
    let is_chosen = |index: usize| targets[index].as_ref().is_none_or(|target| chosen[target].1 == index);
    inputs.into_iter().enumerate().filter_map(|(index, input)| is_chosen(index).then_some(input)).collect()
}

pub struct Opened {
    pub format: Format,
    pub bytes: Stream,
    pub is_packed: bool,
    /// The one that its name speaks of.
    pub delimiter: Option<u8>,
}

pub fn buffered(bytes: Stream) -> BufReader<Stream> {
    BufReader::with_capacity(256 << 10, bytes)
}

/// Is told how many bytes have been read, and of how many.
pub type Observer = Arc<dyn Fn(u64, u64) + Send + Sync>;

/// Counts the bytes that are read. Readers hold it weakly, and stop once no one waits for them.
#[derive(Default)]
pub struct Progress {
    done: AtomicU64,
    total: u64,
    observer: Option<Observer>,
}

impl Progress {
    pub fn new(total: u64, observer: Option<Observer>) -> Arc<Self> {
        Arc::new(Self { done: AtomicU64::new(0), total, observer })
    }

    pub fn advance(this: &Weak<Self>, bytes: u64) -> Result<()> {
        let this = this.upgrade().ok_or_else(|| error!(Cancelled, "the reading was stopped"))?;
        let done = this.done.fetch_add(bytes, Ordering::Relaxed) + bytes;
        this.observer.iter().for_each(|observer| observer(done.min(this.total), this.total));
        Ok(())
    }
}

struct Watched(Stream, Weak<Progress>);

impl Read for Watched {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        Progress::advance(&self.1, length as u64).map_err(io::Error::other).map(|()| length)
    }
}

struct Remote {
    address: Address,
    runtime: Handle,
    next: u64,
    end: u64,
    held: Bytes,
}

impl Read for Remote {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.held.is_empty() && self.next < self.end {
            let part = self.next..self.end.min(self.next + PART as u64);
            self.next = part.end;
            self.held = self.runtime.block_on(self.address.read(part)).map_err(io::Error::other)?;
        }
        let taken = self.held.split_to(buffer.len().min(self.held.len()));
        buffer[..taken.len()].copy_from_slice(&taken);
        Ok(taken.len())
    }
}
