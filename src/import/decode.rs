//! A file's text as UTF-8.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};

use super::input::{Stream, buffered, peek, unreadable};
use crate::error::Result;

/// No UTF-8 has this byte. It stands for what does not decode, so that the row with it is refused by its line.
const MALFORMED: u8 = 0xFF;

/// The encoding is that of a byte-order mark, or else the `given` one, or else UTF-8, whose bytes are passed on unchecked.
pub fn decoded(bytes: Stream, given: Option<&'static Encoding>) -> Result<Stream> {
    let (head, mut bytes) = peek(bytes, 3)?;
    let (encoding, mark) = Encoding::for_bom(&head).unwrap_or((given.unwrap_or(UTF_8), 0));
    bytes.read_exact(&mut [0; 3][..mark]).map_err(unreadable)?;
    let decoder = Some(encoding.new_decoder_without_bom_handling());
    Ok(if encoding == UTF_8 {
        bytes
    } else {
        Box::new(Decoding { input: buffered(bytes), decoder, text: Vec::new(), given: 0 })
    })
}

struct Decoding {
    input: BufReader<Stream>,
    /// `None` once the input has ended.
    decoder: Option<Decoder>,
    text: Vec<u8>,
    /// How much of the text has been read.
    given: usize,
}

impl Read for Decoding {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.given == self.text.len()
            && let Some(decoder) = &mut self.decoder
        {
            let bytes = self.input.fill_buf()?;
            let (is_last, room) = (bytes.is_empty(), 8 << 10);
            self.text.resize(room, 0);
            let (outcome, read, written) = decoder.decode_to_utf8_without_replacement(bytes, &mut self.text, is_last);
            self.input.consume(read);
            self.text.truncate(written);
            self.text.extend(matches!(outcome, DecoderResult::Malformed(..)).then_some(MALFORMED));
            self.given = 0;
            self.decoder.take_if(|_| is_last && outcome == DecoderResult::InputEmpty);
        }
        let length = (&self.text[self.given..]).read(buffer)?;
        self.given += length;
        Ok(length)
    }
}
