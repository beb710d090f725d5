//! Cutting a stream of SQL into statements as it arrives.
//!
//! The tokenizer needs a whole text, so on a pipe it would read a long statement again for every block that arrives. This
//! finds only the quotes and comments, and a test holds it to the tokenizer.

/// What the scanner is inside of.
#[derive(Default)]
enum Within {
    #[default]
    Code,
    /// A string or a quoted name. In `E'..'` a backslash escapes the next character.
    Quotes {
        quote: u8,
        escapes: bool,
    },
    Dollars(Vec<u8>),
    LineComment,
    BlockComment {
        depth: usize,
    },
}

/// Finds the semicolons that end statements. It looks at each byte once, however the input is cut.
#[derive(Default)]
pub struct Splitter {
    pending: Vec<u8>,
    within: Within,
    /// Where in `pending` the present construct's content starts; its opening is not looked at again.
    start: usize,
    /// How many bytes of `pending` are neither white space nor part of a comment.
    code: usize,
    /// Whether the construct before the present one was an `E'..'`.
    had_escapes: bool,
}

fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte > 127
}

impl Splitter {
    /// The statements that these bytes complete.
    pub fn feed(&mut self, bytes: &[u8]) -> Vec<Vec<u8>> {
        let mut complete = Vec::new();
        for &byte in bytes {
            if byte == b';' && matches!(self.within, Within::Code) {
                complete.push(self.finish());
                continue;
            }
            self.pending.push(byte);
            let is_code = matches!(self.within, Within::Code);
            self.code += usize::from(is_code && !byte.is_ascii_whitespace());
            if let Some(within) = self.step(byte) {
                if is_code && matches!(within, Within::LineComment | Within::BlockComment { .. }) {
                    self.code -= 2;
                }
                self.had_escapes = matches!(self.within, Within::Quotes { escapes: true, .. });
                (self.within, self.start) = (within, self.pending.len());
            }
        }
        complete
    }

    /// Whatever is left.
    pub fn finish(&mut self) -> Vec<u8> {
        std::mem::take(self).pending
    }

    /// Whether the text has nothing but whole statements, white space and comments.
    pub fn is_whole(text: &str) -> bool {
        let mut splitter = Self::default();
        splitter.feed(text.as_bytes());
        splitter.code == 0 && matches!(splitter.within, Within::Code | Within::LineComment)
    }

    /// The construct that the latest byte leads into, if it is another.
    fn step(&self, byte: u8) -> Option<Within> {
        let seen = &self.pending[self.start..];
        let before = &seen[..seen.len() - 1];
        // The word just before this byte, and what comes before that.
        let last_word =
            || before.split_at(before.iter().rposition(|byte| !is_word(*byte)).map_or(0, |index| index + 1));
        match &self.within {
            Within::Code => match byte {
                b'\'' | b'"' | b'`' => Some(Within::Quotes {
                    quote: byte,
                    // A doubled quote ends a string and begins it again.
                    escapes: byte == b'\''
                        && (last_word().1.eq_ignore_ascii_case(b"e") || (before.is_empty() && self.had_escapes)),
                }),
                b'-' if seen.ends_with(b"--") => Some(Within::LineComment),
                b'*' if seen.ends_with(b"/*") => Some(Within::BlockComment { depth: 1 }),
                b'$' => match last_word() {
                    ([.., earlier, b'$'], _) if is_word(*earlier) => None,
                    ([.., b'$'], tag) => Some(Within::Dollars([b"$", tag, b"$"].concat())),
                    _ => None,
                },
                _ => None,
            },
            Within::Quotes { quote, escapes } => {
                let is_escaped = || *escapes && before.iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 1;
                (byte == *quote && !is_escaped()).then_some(Within::Code)
            }
            Within::Dollars(tag) => seen.ends_with(tag).then_some(Within::Code),
            Within::LineComment => (byte == b'\n').then_some(Within::Code),
            Within::BlockComment { depth } if seen.ends_with(b"/*") => Some(Within::BlockComment { depth: depth + 1 }),
            Within::BlockComment { depth: 1 } => seen.ends_with(b"*/").then_some(Within::Code),
            Within::BlockComment { depth } => seen.ends_with(b"*/").then(|| Within::BlockComment { depth: depth - 1 }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_doubled_quote_keeps_a_strings_escapes() {
        assert_eq!(Splitter::default().feed(br"E'a''b\';c'; 'a''\';"), [&br"E'a''b\';c'"[..], br" 'a''\'"]);
    }

    #[test]
    fn it_cuts_where_the_tokenizer_does() {
        let pieces =
            ["'", "''", " E'", "\\", "\"", "`", " $$", " $a$", "--", "\n", "/*", "*/ ", ";", " x ", " $1 ", "é "];
        let (mut random, mut compared) = (fastrand::Rng::with_seed(1), 0);
        let count = |sql: &str| super::super::parse::split(sql).ok().map(|(statements, _)| statements.len());
        for _ in 0..20_000 {
            let text: String = (0..random.usize(1..10)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let Some(whole) = count(&text) else { continue };
            let mut splitter = Splitter::default();
            let mut parts = splitter.feed(text.as_bytes());
            parts.push(splitter.finish());
            let counts = parts.iter().map(|part| count(str::from_utf8(part).unwrap()).filter(|count| *count <= 1));
            assert_eq!(counts.sum::<Option<usize>>(), Some(whole), "{text:?}");
            compared += 1;
        }
        assert!(compared > 2000);
    }

    #[test]
    fn a_statement_is_whole_at_its_semicolon() {
        assert_eq!(["", "a;", "a; -- b", "a; /* b */ "].map(Splitter::is_whole), [true; 4]);
        assert_eq!(["a", "a; b", "a ';", "a; /* b", "a -- ;", "; -"].map(Splitter::is_whole), [false; 6]);
    }

    #[test]
    fn only_semicolons_in_code_end_a_statement() {
        let statements = [
            "a ';''' \";\" `;`",
            "b -- ;'\n",
            "c /* ; /* ; */ ; */",
            r"d E'\';\\' date'\'",
            "e $$;$$ $x$;$$;$x$ $1 a$b$",
            "f",
        ];
        for chunk in [1, 1000] {
            let mut splitter = Splitter::default();
            let mut found: Vec<_> =
                statements.join(";").as_bytes().chunks(chunk).flat_map(|bytes| splitter.feed(bytes)).collect();
            found.push(splitter.finish());
            assert_eq!(found, statements.map(str::as_bytes));
        }
    }
}
