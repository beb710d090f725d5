//! Reading a file's rows on several cores.
//!
//! The bytes are cut at the ends of lines, which is quick, and each piece is read by a thread. A cut may turn out to lie
//! within a quoted field. The piece before it then stops at that row, and the rest is cut anew from there.

use std::io::{Cursor, Read};
use std::thread;

use bytes::Bytes;
use memchr::{memchr_iter, memmem, memrchr2};

use super::Csv;
use crate::error::{Result, error};
use crate::import::input::unreadable;
use crate::import::row::{Lines, ROW_BYTES};

const PIECE_BYTES: usize = 2 << 20;
const MOST_THREADS: usize = 8;
/// How many lines a cut moves back to get an even number of quotes before it.
const MOST_STEPS: usize = 64;

/// Takes what has been made of some rows.
pub type Sink<'a, T> = &'a mut dyn FnMut(T) -> Result<()>;

fn line_count(bytes: &[u8]) -> u64 {
    let (feeds, returns) = (memchr_iter(b'\n', bytes).count(), memchr_iter(b'\r', bytes).count());
    (feeds + returns - if returns > 0 { memmem::find_iter(bytes, b"\r\n").count() } else { 0 }) as u64
}

/// The end of a line within the first `most` bytes, which are not all. It is likely to end a row too.
fn cut(bytes: &[u8], most: usize, quote: Option<u8>) -> Option<usize> {
    let quotes = |part: &[u8]| quote.map_or(0, |quote| memchr_iter(quote, part).count());
    let end_before = |end: &usize| memrchr2(b'\n', b'\r', &bytes[..*end]);
    let last = end_before(&most)?;
    let (mut count, mut counted) = (quotes(&bytes[..last]), last);
    let even = std::iter::successors(Some(last), end_before).take(MOST_STEPS).find(|end| {
        (count, counted) = (count - quotes(&bytes[*end..counted]), *end);
        count % 2 == 0
    });
    let end = even.unwrap_or(last);
    Some(end + if bytes[end..].starts_with(b"\r\n") { 2 } else { 1 })
}

impl<'a> Csv<'a> {
    /// Has `work` read all the rows, a piece at a time. What it makes of them reaches the sink in their order.
    pub fn in_pieces<T: Send>(
        &mut self,
        work: impl Fn(&mut Csv<'a>, Sink<'_, T>) -> Result<()> + Sync,
        sink: Sink<'_, T>,
    ) -> Result<()> {
        let threads = thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
        // Only one reader can know which rows are the last.
        if threads == 1 || self.footer() > 0 {
            return work(self, sink);
        }
        let (mut rest, mut size) = (Bytes::new(), PIECE_BYTES);
        loop {
            let (wanted, mut held) = (threads * size + 1, Vec::from(rest));
            let lacking = wanted.saturating_sub(held.len());
            held.reserve(lacking);
            let is_end =
                (&mut self.lines.input).take(lacking as u64).read_to_end(&mut held).map_err(unreadable)? < lacking;
            rest = held.into();
            if is_end && rest.len() <= size || size > ROW_BYTES {
                let input = std::mem::replace(&mut self.lines.input, Box::new(std::io::empty()));
                self.lines.input = Box::new(Cursor::new(rest).chain(input));
                return work(self, sink);
            }
            let done = self.read_some(&rest, (size, threads), &work, sink)?;
            (rest, size) = (rest.slice(done..), if done == 0 { 2 * size } else { PIECE_BYTES });
        }
    }

    /// Reads whole rows from the start of some bytes, and gives how many bytes those are.
    fn read_some<T: Send>(
        &mut self,
        bytes: &Bytes,
        (size, threads): (usize, usize),
        work: &(impl Fn(&mut Csv<'a>, Sink<'_, T>) -> Result<()> + Sync),
        sink: Sink<'_, T>,
    ) -> Result<usize> {
        let (mut pieces, mut start, mut line) = (Vec::new(), 0, self.lines.number);
        while pieces.len() < threads
            && let Some(length) =
                cut(&bytes[start..], size.min((bytes.len() - start).saturating_sub(1)), self.dialect.quote)
        {
            let piece = bytes.slice(start..start + length);
            let lines = line_count(&piece);
            pieces.push((start + length, self.piece(piece, line)));
            (start, line) = (start + length, line + lines);
        }
        let read = |(end, mut piece): (usize, Csv<'a>)| {
            let mut made = Vec::new();
            let outcome = work(&mut piece, &mut |next| {
                made.push(next);
                Ok(())
            });
            (end, piece, made, outcome)
        };
        let outcomes = thread::scope(|scope| {
            let spawn =
                |piece| thread::Builder::new().name("rowlake-csv".into()).spawn_scoped(scope, move || read(piece));
            let running = pieces.into_iter().map(spawn).collect::<Result<Vec<_>, _>>();
            let running = running.map_err(|cause| error!(Unavailable, "starting a thread to read it: {cause}"))?;
            let join = |thread: thread::ScopedJoinHandle<'_, _>| {
                thread.join().map_err(|_| error!(Internal, "a reader has failed"))
            };
            running.into_iter().map(join).collect::<Result<Vec<_>>>()
        })?;
        let mut done = 0;
        for (end, piece, made, outcome) in outcomes {
            made.into_iter().try_for_each(&mut *sink).and(outcome)?;
            (self.total, self.empty_rows) =
                (if piece.has_rows { piece.total } else { self.total }, self.empty_rows + piece.empty_rows);
            (done, self.lines.number) = (end, piece.lines.number);
            if piece.is_cut_short {
                (done, self.lines.number) = (end - piece.record.raw.len(), piece.record.line - 1);
                break;
            }
        }
        Ok(done)
    }

    /// A reader of some bytes that follow a line. The first one gives any row that this one holds.
    fn piece(&mut self, bytes: Bytes, line: u64) -> Self {
        let mut lines = Lines::new(Box::new(Cursor::new(bytes)) as _);
        lines.number = line;
        let (record, is_pending) = (std::mem::take(&mut self.record), std::mem::take(&mut self.is_pending));
        Self {
            record,
            is_pending,
            is_piece: true,
            names: self.names.clone(),
            least: self.least,
            quotes_all: self.quotes_all,
            ..Self::new(lines, self.dialect, self.reading)
        }
    }
}
