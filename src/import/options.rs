//! What a user says about files, in place of what would be guessed.

use encoding_rs::Encoding;

use crate::error::{Result, bail, error};
use crate::format::types::LeafType;
use crate::format::value::Value;
use crate::format::zones::Zone;
use crate::format::{names, text};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Csv,
    Json,
    Parquet,
}

impl Format {
    pub fn named(name: &str) -> Option<Self> {
        match name.to_ascii_lowercase().as_str() {
            "csv" | "tsv" => Some(Self::Csv),
            "json" | "jsonl" | "ndjson" => Some(Self::Json),
            "parquet" => Some(Self::Parquet),
            _ => None,
        }
    }

    pub fn of_file(path: &str) -> Option<Self> {
        Self::named(&endings(path).0)
    }
}

/// A file's ending in lower case, and the one after it that says how it is compressed.
pub fn endings(path: &str) -> (String, Option<String>) {
    let mut endings =
        path.rsplit(['/', '\\']).take(1).flat_map(|name| name.split('.').skip(1)).map(names::fold).collect::<Vec<_>>();
    let compression = endings.pop_if(|last| ["gz", "zst", "zstd"].contains(&last.as_str()));
    (endings.pop().unwrap_or_default(), compression)
}

pub fn flag(name: &str, value: &str) -> Result<bool> {
    let flag = text::parse(value, LeafType::Boolean)
        .ok_or_else(|| error!(Invalid, "{name} is true or false, not {value:?}"))?;
    Ok(flag == Value::Int(1))
}

pub fn character(name: &str, value: &str) -> Result<u8> {
    match value.as_bytes() {
        br"\t" | b"tab" => Ok(b'\t'),
        [byte] if !b"\r\n".contains(byte) => Ok(*byte),
        _ => bail!(Invalid, "{name} must be one ASCII character, not {value:?}"),
    }
}

#[derive(Debug, Clone, Default)]
pub struct ReadOptions {
    pub format: Option<Format>,
    pub delimiter: Option<u8>,
    /// `Some(None)` makes quotes plain text.
    pub quote: Option<Option<u8>>,
    pub escape: Option<u8>,
    pub header: Option<bool>,
    pub skip: Option<u64>,
    /// How many rows at the end are left out.
    pub footer: Option<u8>,
    /// What a line begins with that is no row. `Some(None)` makes each line count.
    pub comment: Option<Option<u8>>,
    /// The first of the hundred years that a year of two digits is among.
    pub first_year: Option<u32>,
    /// Whether folders named `key=value` add no columns.
    pub ignores_folders: bool,
    /// Whether a row as wide as the header, and without any value, is one of NULLs.
    pub keeps_empty_rows: bool,
    pub encoding: Option<&'static Encoding>,
    pub day_first: Option<bool>,
    pub decimal: Option<u8>,
    pub nulls: Vec<String>,
    pub all_text: bool,
    /// Names in place of the header's.
    pub columns: Vec<String>,
    /// Whether a program wrote the rows by PostgreSQL's rules, so that every space and every line is meant.
    pub is_exact: bool,
    /// Whether it is PostgreSQL's text format, which has escapes in place of quotes.
    pub has_backslashes: bool,
    /// Whether the options are given in SQL, and so should be named as there.
    pub is_sql: bool,
    /// That of a time without an offset, where its column is of instants. `None` is UTC.
    pub zone: Option<Zone>,
}

const NAMES: [&str; 16] = [
    "format",
    "delimiter",
    "quote",
    "escape",
    "header",
    "skip",
    "footer",
    "comment",
    "first_year",
    "hive_partitioning",
    "keep_empty_rows",
    "encoding",
    "date_order",
    "decimal",
    "null",
    "all_varchar",
];

impl ReadOptions {
    pub fn in_sql(format: Option<Format>) -> Self {
        Self { format, is_sql: true, ..Self::default() }
    }

    /// Some options have DuckDB's names too.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let wrong = |choices: &str| error!(Invalid, "{name} is {choices}, not {value:?}");
        match name {
            "format" => {
                self.format = Some(Format::named(value).ok_or_else(|| wrong("csv, tsv, json, jsonl or parquet"))?);
                self.delimiter = self.delimiter.or(value.eq_ignore_ascii_case("tsv").then_some(b'\t'));
            }
            "delimiter" | "delim" | "sep" => self.delimiter = Some(character(name, value)?),
            "quote" if value.is_empty() => self.quote = Some(None),
            "quote" => self.quote = Some(Some(character(name, value)?)),
            "escape" => self.escape = Some(character(name, value)?),
            "header" => self.header = Some(flag(name, value)?),
            "skip" => self.skip = Some(value.parse().map_err(|_| wrong("a number of lines"))?),
            "footer" => self.footer = Some(value.parse().map_err(|_| wrong("a number of rows up to 255"))?),
            "comment" if value.is_empty() => self.comment = Some(None),
            "comment" => self.comment = Some(Some(character(name, value)?)),
            "first_year" => {
                let year = value.parse().ok().filter(|year| (1000..=9900).contains(year));
                self.first_year = Some(year.ok_or_else(|| wrong("a year of four digits"))?);
            }
            "hive_partitioning" => self.ignores_folders = !flag(name, value)?,
            "keep_empty_rows" => self.keeps_empty_rows = flag(name, value)?,
            "encoding" => {
                let known = Encoding::for_label_no_replacement(value.replace("latin-1", "latin1").as_bytes());
                self.encoding = Some(known.ok_or_else(|| wrong("a name such as utf-8, utf-16le or windows-1251"))?);
            }
            "date_order" => {
                let order = ["mdy", "dmy"].iter().position(|order| order.eq_ignore_ascii_case(value));
                self.day_first = Some(order.ok_or_else(|| wrong("dmy or mdy"))? == 1);
            }
            "decimal" | "decimal_separator" => {
                self.decimal = Some(
                    character(name, value)
                        .ok()
                        .filter(|mark| b".,".contains(mark))
                        .ok_or_else(|| wrong("'.' or ','"))?,
                );
            }
            "null" | "nullstr" => self.nulls.push(value.to_owned()),
            "all_varchar" => self.all_text = flag(name, value)?,
            _ => {
                bail!(Unsupported, "option {name} is not supported for reading files{}", names::suggestion(name, NAMES))
            }
        }
        Ok(())
    }

    /// One of the given options that would have no effect on other formats.
    pub fn only_for_csv(&self) -> Option<&'static str> {
        let given = [
            ("delimiter", self.delimiter.is_some()),
            ("quote", self.quote.is_some()),
            ("escape", self.escape.is_some()),
            ("header", self.header.is_some()),
            ("skip", self.skip.is_some()),
            ("footer", self.footer.is_some_and(|rows| rows > 0)),
            ("comment", self.comment.is_some()),
            ("columns", !self.columns.is_empty()),
        ];
        given.into_iter().find_map(|(name, is_given)| is_given.then_some(name))
    }

    /// An option with a value, as the user would write it.
    pub fn spell(&self, name: &str, value: &str) -> String {
        match (self.is_sql, name, value) {
            (true, ..) => format!("{name} => {}", names::string_literal(value)),
            (_, _, "true") => format!("--{}", name.replace('_', "-")),
            (_, "header", _) => "--no-header".to_owned(),
            _ if !value.is_empty() && value.bytes().all(|byte| byte.is_ascii_alphanumeric()) => {
                format!("--{} {value}", name.replace('_', "-"))
            }
            _ => format!("--{} '{value}'", name.replace('_', "-")),
        }
    }
}
