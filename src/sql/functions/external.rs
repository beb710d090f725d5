//! `read_parquet` and `read_csv`: local files that are not part of the lake.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::ScalarValue;
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::prelude::{CsvReadOptions, ParquetReadOptions, SessionContext};

use super::Arguments;
use super::arguments::as_text;
use crate::error::{Error, ErrorKind, Result, bail};
use crate::format::types::ColumnType;
use crate::format::value::Value;
use crate::sql::context::Context;
use crate::sql::literal::of_scalar;

/// The files, folders or patterns of the first argument, and the ending that files must have.
async fn paths(arguments: &mut Arguments, in_folders: &'static str) -> Result<(Vec<String>, &'static str)> {
    let paths = match arguments.next("a path, or a list of paths")? {
        ScalarValue::List(list) => {
            let items = list.value(0);
            (0..items.len())
                .map(|index| as_text(&ScalarValue::try_from_array(&items, index)?))
                .collect::<Result<_>>()?
        }
        one => vec![as_text(&one)?],
    };
    let mut ending = "";
    for path in paths.iter().filter(|path| !path.contains(['*', '?', '[']) && !path.contains("://")) {
        match tokio::fs::metadata(path).await {
            Ok(found) if found.is_dir() => ending = in_folders,
            Ok(_) => {}
            Err(error) => return Err(Error::wrap(ErrorKind::NotFound, error).context(format_args!("file {path}"))),
        }
    }
    Ok((paths, ending))
}

fn named(paths: &[String], error: impl Into<Error>) -> Error {
    error.into().context(format_args!("file {}", paths.join(", ")))
}

pub async fn read_parquet(context: &Context<'_>, mut arguments: Arguments) -> Result<Arc<dyn TableProvider>> {
    let (paths, ending) = paths(&mut arguments, ".parquet").await?;
    arguments.finish()?;
    let options = ParquetReadOptions::default().file_extension(ending);
    let read = SessionContext::new_with_state(context.state().clone()).read_parquet(paths.clone(), options).await;
    Ok(read.map_err(|error| named(&paths, error))?.into_view())
}

pub async fn read_csv(context: &Context<'_>, mut arguments: Arguments) -> Result<Arc<dyn TableProvider>> {
    let (paths, ending) = paths(&mut arguments, ".csv").await?;
    // Types are inferred from every row, so that none fails the read late in a file.
    let mut options =
        CsvReadOptions::new().file_extension(ending).newlines_in_values(true).schema_infer_max_records(usize::MAX);
    for (ending, compression) in [(".gz", FileCompressionType::GZIP), (".zst", FileCompressionType::ZSTD)] {
        if paths.iter().all(|path| path.ends_with(ending)) {
            options.file_compression_type = compression;
        }
    }
    if let Some(header) = arguments.take("header")? {
        options.has_header = of_scalar(&header, ColumnType::Boolean)? == Some(Value::Int(1));
    }
    let mut character = |name: &str| match arguments.take_text(name)?.as_deref().map(str::as_bytes) {
        None => Ok(None),
        Some([byte]) => Ok(Some(*byte)),
        Some(br"\t") => Ok(Some(b'\t')),
        Some(_) => bail!(Invalid, "argument {name} of read_csv must be one ASCII character"),
    };
    let separator: Result<_> =
        character("delim").and_then(|delim| delim.map_or_else(|| character("sep"), |delim| Ok(Some(delim))));
    options.delimiter = separator?.unwrap_or(b',');
    options.quote = character("quote")?.unwrap_or(b'"');
    options.escape = character("escape")?.filter(|escape| *escape != options.quote);
    arguments.finish()?;
    let read = SessionContext::new_with_state(context.state().clone()).read_csv(paths.clone(), options).await;
    Ok(read.map_err(|error| named(&paths, error))?.into_view())
}
