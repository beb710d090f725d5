//! The messages of a client that has logged in, and ours to it.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use pgwire::messages::PgWireBackendMessage as Reply;
use pgwire::messages::response::{ErrorResponse, NoticeResponse};
use pgwire::tokio::server::MaybeTls;
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::{Interrupt, Interrupter, interrupt};
use crate::error::{Error, ErrorKind, Result, error};

/// How much of an answer is gathered before it is sent.
const BUFFER_BYTES: usize = 64 << 10;
/// A client that asks for a flush may be waiting for it, so what follows one is waited for only this long.
const AFTER_FLUSH: Duration = Duration::from_millis(20);

pub const OUTDATED: &str = "the statement's columns have changed since it was prepared; prepare it again";

pub enum Request {
    Query(String),
    Parse {
        name: String,
        sql: String,
        types: Vec<u32>,
    },
    Bind(Bind),
    Describe(Named),
    Execute {
        portal: String,
        most_rows: Option<u64>,
    },
    Close(Named),
    Sync,
    Flush,
    CopyData(Bytes),
    CopyDone,
    CopyFail(String),
    /// One that cannot be read. A query is answered at once, and any other at the next `Sync`.
    Malformed {
        error: Error,
        is_query: bool,
    },
    /// The last, with the reason if there is one to tell.
    End(Option<Error>),
}

pub struct Bind {
    pub portal: String,
    pub statement: String,
    pub formats: Formats,
    pub values: Vec<Option<Bytes>>,
    pub results: Formats,
}

pub enum Named {
    Statement(String),
    Portal(String),
}

/// Whether each value is binary. One stands for all, and none for text.
#[derive(Clone, Default)]
pub struct Formats(Vec<bool>);

impl Formats {
    pub fn is_binary(&self, index: usize) -> bool {
        self.0.get(if self.0.len() == 1 { 0 } else { index }) == Some(&true)
    }

    pub fn check(&self, values: usize) -> Result<()> {
        if self.0.len() > 1 && self.0.len() != values {
            return Err(violation(format!("{} formats are given for {values} values", self.0.len())));
        }
        Ok(())
    }
}

pub fn violation(what: impl std::fmt::Display) -> Error {
    error!(Invalid, "{what}").coded("08P01")
}

pub fn utf8(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).map_err(|_| error!(Invalid, "the client's text is not UTF-8").coded("22021"))
}

/// What is left of a message.
pub struct Body(pub Bytes);

impl Body {
    pub fn take(&mut self, length: usize) -> Result<Bytes> {
        (length <= self.0.len()).then(|| self.0.split_to(length)).ok_or_else(|| violation("a message is cut short"))
    }

    pub fn int(&mut self) -> Result<i32> {
        Ok(self.take(4)?.get_i32())
    }

    pub fn short(&mut self) -> Result<u16> {
        Ok(self.take(2)?.get_u16())
    }

    /// A length and as many bytes, or NULL.
    pub fn value(&mut self) -> Result<Option<Bytes>> {
        usize::try_from(self.int()?).ok().map(|length| self.take(length)).transpose()
    }

    fn text(&mut self) -> Result<String> {
        let ended = self.take(self.0.iter().position(|byte| *byte == 0).unwrap_or(self.0.len()) + 1)?;
        Ok(utf8(&ended[..ended.len() - 1])?.to_owned())
    }

    fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..self.short()?).map(|_| item(self)).collect()
    }

    fn formats(&mut self) -> Result<Formats> {
        self.list(|body| Ok(body.short()? == 1)).map(Formats)
    }

    fn named(&mut self) -> Result<Named> {
        match &self.take(1)?[..] {
            b"S" => self.text().map(Named::Statement),
            b"P" => self.text().map(Named::Portal),
            _ => Err(violation("a message is for neither a statement nor a portal")),
        }
    }

    fn request(mut self, kind: u8) -> Result<Request> {
        let request = match kind {
            b'Q' => Request::Query(self.text()?),
            b'P' => Request::Parse {
                name: self.text()?,
                sql: self.text()?,
                types: self.list(|body| Ok(body.int()?.cast_unsigned()))?,
            },
            b'B' => Request::Bind(Bind {
                portal: self.text()?,
                statement: self.text()?,
                formats: self.formats()?,
                values: self.list(Self::value)?,
                results: self.formats()?,
            }),
            b'D' => Request::Describe(self.named()?),
            b'E' => Request::Execute {
                portal: self.text()?,
                most_rows: u64::try_from(self.int()?).ok().filter(|most| *most > 0),
            },
            b'C' => Request::Close(self.named()?),
            b'S' => Request::Sync,
            b'H' => Request::Flush,
            b'd' => Request::CopyData(std::mem::take(&mut self.0)),
            b'c' => Request::CopyDone,
            b'f' => Request::CopyFail(self.text()?),
            b'X' => Request::End(None),
            _ => {
                return Ok(Request::End(Some(violation(format!(
                    "messages of kind {:?} are not supported",
                    char::from(kind)
                )))));
            }
        };
        // Text with a NUL in it would otherwise be cut there.
        if self.0.is_empty() { Ok(request) } else { Err(violation("a message goes on after its end")) }
    }
}

/// `None` if the client has gone.
async fn read(socket: &mut ReadHalf<MaybeTls>, buffer: &mut BytesMut, most_bytes: usize) -> Option<Request> {
    loop {
        if let [kind, a, b, c, d, ..] = buffer[..] {
            let length = u32::from_be_bytes([a, b, c, d]) as usize;
            if length < 4 {
                return Some(Request::End(Some(violation("a message is shorter than its header"))));
            } else if length > most_bytes {
                let error = error!(
                    Invalid,
                    "a message of {length} bytes is larger than the server allows, which is {most_bytes}"
                );
                return Some(Request::End(Some(error.coded("54000"))));
            } else if buffer.len() > length {
                let body = Body(buffer.split_to(1 + length).freeze().slice(5..));
                return Some(
                    body.request(kind).unwrap_or_else(|error| Request::Malformed { error, is_query: kind == b'Q' }),
                );
            }
        }
        buffer.reserve(8 << 10);
        socket.read_buf(buffer).await.ok().filter(|length| *length > 0)?;
    }
}

/// A client's socket. A task of its own reads it, and so notices when the client goes while a statement runs.
pub struct Wire {
    requests: mpsc::Receiver<Request>,
    peeked: VecDeque<Request>,
    reader: JoinHandle<()>,
    socket: WriteHalf<MaybeTls>,
    /// How long the client may take nothing. `None` once it has, and is to be given up.
    write_timeout: Option<Duration>,
    interrupter: Interrupter,
    /// Whole messages, less what has been sent of the first.
    pub out: BytesMut,
}

impl Wire {
    pub fn new(
        socket: MaybeTls,
        mut buffer: BytesMut,
        most_bytes: usize,
        write_timeout: Duration,
        interrupter: Interrupter,
    ) -> Self {
        let own = interrupter.clone();
        let ((mut incoming, socket), (sender, requests)) = (tokio::io::split(socket), mpsc::channel(4));
        let reader = tokio::spawn(async move {
            while let Some(request) = read(&mut incoming, &mut buffer, most_bytes).await {
                let is_last = matches!(request, Request::End(_));
                if sender.send(request).await.is_err() || is_last {
                    // A socket that is closed with bytes unread is reset, and the client may lose our last words.
                    return drop(tokio::io::copy(&mut incoming, &mut tokio::io::sink()).await);
                }
            }
            interrupt(&interrupter, Interrupt::ClientGone);
        });
        Self {
            requests,
            peeked: VecDeque::new(),
            reader,
            socket,
            write_timeout: Some(write_timeout),
            interrupter: own,
            out: BytesMut::new(),
        }
    }

    /// The request that is so many after the next.
    pub async fn peek(&mut self, ahead: usize) -> &Request {
        while self.peeked.len() <= ahead {
            let next = self.requests.recv().await;
            self.peeked.push_back(next.unwrap_or(Request::End(None)));
        }
        &self.peeked[ahead]
    }

    /// Whether nothing but a flush comes before the next `Sync`.
    pub async fn ends_batch(&mut self, timeout: Duration) -> bool {
        match tokio::time::timeout(timeout, self.peek(0)).await {
            Ok(Request::Flush) => matches!(tokio::time::timeout(AFTER_FLUSH, self.peek(1)).await, Ok(Request::Sync)),
            next => matches!(next, Ok(Request::Sync)),
        }
    }

    pub async fn next(&mut self) -> Request {
        self.peek(0).await;
        self.peeked.pop_front().unwrap_or(Request::End(None))
    }

    pub fn put(&mut self, reply: Reply) -> Result<()> {
        let before = self.out.len();
        reply
            .encode(&mut self.out)
            .inspect_err(|_| self.out.truncate(before))
            .map_err(|cause| Error::wrap(ErrorKind::Invalid, cause))
    }

    /// Nothing is lost if this is cancelled.
    pub async fn flush(&mut self) -> Result<()> {
        let (mut interrupts, lost) =
            (self.interrupter.subscribe(), |why: &dyn std::fmt::Display| error!(Unavailable, "{why}").coded("08006"));
        while let Some(write_timeout) = self.write_timeout {
            let is_last = self.out.is_empty();
            let step = async {
                if is_last { self.socket.flush().await.map(|()| 1) } else { self.socket.write_buf(&mut self.out).await }
            };
            let ended = async {
                interrupts.wait_for(|why| *why == Some(Interrupt::Terminate)).await.ok();
            };
            tokio::select! {
                biased;
                sent = step => match sent.map_err(|cause| lost(&cause))? {
                    0 => break,
                    _ if is_last => return Ok(()),
                    _ => {}
                },
                _ = tokio::time::timeout(write_timeout, ended) => self.write_timeout = None,
            }
        }
        Err(lost(&"the client has stopped reading"))
    }

    pub fn is_full(&self) -> bool {
        self.out.len() >= BUFFER_BYTES
    }

    /// Sends what is left. With `lingers`, a client that is still sending gets a moment to read it.
    pub async fn close(mut self, lingers: bool) {
        let closing = async {
            if self.flush().await.is_ok() && self.socket.shutdown().await.is_ok() && lingers {
                let _ = (&mut self.reader).await;
            }
        };
        let _ = tokio::time::timeout(Duration::from_secs(2), closing).await;
    }
}

impl Drop for Wire {
    fn drop(&mut self) {
        self.reader.abort();
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Severity {
    Warning,
    Error,
    Fatal,
}

/// With the text that the error's position is in.
pub fn report(severity: Severity, error: &Error, sql: Option<&str>) -> Reply {
    let level = match severity {
        Severity::Warning => "WARNING",
        Severity::Error => "ERROR",
        Severity::Fatal => "FATAL",
    };
    let message = error.to_string().replace('\0', r"\0");
    let mut fields =
        vec![(b'S', level.to_owned()), (b'V', level.to_owned()), (b'C', error.sqlstate().to_owned()), (b'M', message)];
    // By this name drivers know to prepare it again by themselves.
    fields.extend((error.to_string() == OUTDATED).then(|| (b'R', "RevalidateCachedQuery".to_owned())));
    if let Some((sql, (line, column))) = sql.zip(error.position()) {
        let before: usize =
            sql.split_inclusive('\n').take(line.saturating_sub(1)).map(|line| line.chars().count()).sum();
        fields.push((b'P', (before + column).to_string()));
    }
    match severity {
        Severity::Warning => Reply::NoticeResponse(NoticeResponse::new(fields)),
        _ => Reply::ErrorResponse(ErrorResponse::new(fields)),
    }
}
