//! Writing a query's rows to one file.

use std::collections::HashSet;
use std::io::Write;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;
use parquet::basic::Compression;

use super::encode::{RowEncoder, Shown, TextFormat};
use super::options::{character, endings, flag};
use crate::engine::Engine;
use crate::error::{Error, ErrorKind, Result, bail};
use crate::format::ids::ColumnId;
use crate::format::layout::Layout;
use crate::format::{batches, names};
use crate::storage::ParquetEncoder;

/// A file to write, and how.
pub struct Export {
    file: String,
    /// `None` is Parquet.
    text: Option<TextFormat>,
    delimiter: u8,
    has_header: bool,
    compression: Option<String>,
}

impl Export {
    /// What the options do not say, the file's name does.
    pub fn new(file: &str, options: &[(String, String)]) -> Result<Self> {
        let (ending, compression) = endings(file);
        let named = options.iter().rfind(|(name, _)| name == "format").map(|(_, format)| names::fold(format));
        let text = match named.as_deref().unwrap_or(&ending) {
            "parquet" => None,
            "json" | "jsonl" | "ndjson" => Some(TextFormat::JsonLines),
            "csv" | "tsv" | "txt" => Some(TextFormat::Csv),
            _ => bail!(Invalid, "{file} needs FORMAT csv, json or parquet, or one of those endings"),
        };
        if text.is_none() && compression.is_some() {
            bail!(Invalid, "a Parquet file is compressed within; end its name in .parquet, and give COMPRESSION");
        }
        let delimiter = if named.as_deref().unwrap_or(&ending) == "tsv" { b'\t' } else { b',' };
        let mut export = Self { file: file.to_owned(), text, delimiter, has_header: true, compression };
        for (name, value) in options {
            match (name.as_str(), text) {
                ("format", _) => {}
                ("compression", _) => export.compression = Some(names::fold(value)),
                ("delimiter" | "delim" | "sep", Some(TextFormat::Csv)) => export.delimiter = character(name, value)?,
                ("header", Some(TextFormat::Csv)) => export.has_header = flag(name, value)?,
                ("array", Some(TextFormat::JsonLines)) => {
                    export.text = Some(if flag(name, value)? { TextFormat::Json } else { TextFormat::JsonLines })
                }
                _ => bail!(Unsupported, "option {name} of COPY is not supported for {file}"),
            }
        }
        Ok(export)
    }

    fn encoder(&self, schema: &Schema) -> Result<Encoder> {
        let unknown = |name: &str| bail!(Unsupported, "compression {name} is not supported for {}", self.file);
        let compression = self.compression.as_deref();
        let Some(format) = self.text else {
            let compression = match compression {
                None | Some("snappy") => Compression::SNAPPY,
                Some("none" | "uncompressed") => Compression::UNCOMPRESSED,
                Some("gzip") => Compression::GZIP(Default::default()),
                Some("zstd") => Compression::ZSTD(Default::default()),
                Some(other) => return unknown(other),
            };
            let (shown, mut taken, mut last) =
                (Vec::from_iter(schema.fields().iter().map(|field| Shown::of(field))), HashSet::new(), ColumnId(0));
            let column = |shown: &Shown| {
                let mut column = shown.column.clone();
                column.name = names::unique(&column.name, &mut taken);
                column.number(&mut last);
                column
            };
            let layout = Layout::new(shown.iter().map(column).collect());
            return Ok(Encoder::Parquet(Box::new(ParquetEncoder::new(layout.clone(), compression)?), layout, shown));
        };
        let packer = match compression {
            None | Some("none" | "uncompressed") => Packer::Plain(Vec::new()),
            Some("gz" | "gzip") => Packer::Gzip(flate2::write::GzEncoder::new(Vec::new(), Default::default())),
            Some("zst" | "zstd") => Packer::Zstd(zstd::Encoder::new(Vec::new(), 0).map_err(unpackable)?),
            Some(other) => return unknown(other),
        };
        Ok(Encoder::Text(RowEncoder::delimited(format, schema, self.delimiter, self.has_header), Box::new(packer)))
    }

    /// The file appears whole or not at all. Returns how many rows it has.
    pub async fn write(&self, engine: &Engine, mut batches: SendableRecordBatchStream) -> Result<u64> {
        let (schema, mut rows) = (batches.schema(), 0);
        let stack = batches::stack_for(&schema);
        let mut encoder = crate::common::stack::with(stack, || self.encoder(&schema))?;
        let mut output = engine.begin_output(&self.file).await?;
        while let Some(batch) = batches.try_next().await? {
            rows += batch.num_rows() as u64;
            let bytes;
            (bytes, encoder) = tokio::task::spawn_blocking(move || {
                (crate::common::stack::with(stack, || encoder.encode(&batch)), encoder)
            })
            .await?;
            output.put(bytes?).await?;
        }
        output
            .put(tokio::task::spawn_blocking(move || crate::common::stack::with(stack, || encoder.finish())).await??)
            .await?;
        output.finish().await.map(|()| rows)
    }
}

enum Encoder {
    Text(RowEncoder, Box<Packer>),
    Parquet(Box<ParquetEncoder>, Arc<Layout>, Vec<Shown>),
}

impl Encoder {
    fn encode(&mut self, batch: &RecordBatch) -> Result<Vec<u8>> {
        match self {
            Self::Text(encoder, packer) => packer.pack(&encoder.encode(batch)?).map_err(unpackable),
            Self::Parquet(encoder, layout, shown) => {
                let columns = shown
                    .iter()
                    .zip(batch.columns())
                    .map(|(shown, values)| shown.values(values))
                    .collect::<Result<_>>()?;
                encoder.encode(&batches::new(layout.arrow.clone(), columns, batch.num_rows())?)
            }
        }
    }

    fn finish(self) -> Result<Vec<u8>> {
        match self {
            Self::Text(encoder, mut packer) => {
                let last = packer.pack(&encoder.finish()).map_err(unpackable)?;
                Ok([last, packer.finish().map_err(unpackable)?].concat())
            }
            Self::Parquet(encoder, ..) => encoder.finish(),
        }
    }
}

enum Packer {
    Plain(Vec<u8>),
    Gzip(flate2::write::GzEncoder<Vec<u8>>),
    Zstd(zstd::Encoder<'static, Vec<u8>>),
}

fn unpackable(cause: std::io::Error) -> Error {
    Error::wrap(ErrorKind::Internal, cause)
}

impl Packer {
    /// The bytes that are ready after this text.
    fn pack(&mut self, text: &str) -> std::io::Result<Vec<u8>> {
        Ok(std::mem::take(match self {
            Self::Plain(ready) => ready.write_all(text.as_bytes()).map(|()| ready)?,
            Self::Gzip(packer) => packer.write_all(text.as_bytes()).map(|()| packer.get_mut())?,
            Self::Zstd(packer) => packer.write_all(text.as_bytes()).map(|()| packer.get_mut())?,
        }))
    }

    fn finish(self) -> std::io::Result<Vec<u8>> {
        match self {
            Self::Plain(ready) => Ok(ready),
            Self::Gzip(packer) => packer.finish(),
            Self::Zstd(packer) => packer.finish(),
        }
    }
}
