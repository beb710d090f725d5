//! `read_parquet` and `read_csv`: local files that are not part of the lake.

use std::sync::Arc;

use datafusion::catalog::TableProvider;

use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::prelude::{CsvReadOptions, ParquetReadOptions, SessionContext};

use super::Arguments;

use crate::error::{Error, ErrorKind, Result, bail};

use crate::sql::context::Context;

/// The files that the first argument names: itself, those that match a pattern, or those in a folder
/// that have this ending.
async fn files(arguments: &mut Arguments, in_folders: &'static str) -> Result<Vec<String>> {
    let paths = arguments.next_paths()?;
    let expand = move |path: &String| {
        let pattern = match std::fs::metadata(path) {
            Ok(found) if found.is_dir() => format!("{}/**/*{in_folders}", glob::Pattern::escape(path)),
            Ok(_) => glob::Pattern::escape(path),
            Err(_) if path.contains("://") => bail!(Unsupported, "only local files can be read, not URLs"),
            Err(_) => path.clone(),
        };
        let matches = glob::glob(&pattern)
            .map_err(|cause| Error::wrap(ErrorKind::Invalid, cause).context(format_args!("file {path}")))?;
        let found: Vec<_> =
            matches.collect::<Result<_, _>>().map_err(|cause| Error::wrap(ErrorKind::Unavailable, cause))?;
        // As URLs, DataFusion does not take the names for patterns again.
        let url = |file| {
            Some(
                url::Url::from_file_path(std::fs::canonicalize(file).ok().filter(|file| file.is_file())?)
                    .ok()?
                    .to_string(),
            )
        };
        match found.into_iter().filter_map(url).collect::<Vec<_>>() {
            files if files.is_empty() => bail!(NotFound, "file {path} does not exist"),
            files => Ok(files),
        }
    };
    Ok(tokio::task::spawn_blocking(move || paths.iter().map(expand).collect::<Result<Vec<_>>>()).await??.concat())
}

fn named(paths: &[String], error: impl Into<Error>) -> Error {
    error.into().context(format_args!("file {}", paths.join(", ")))
}

pub async fn read_parquet(context: &Context<'_>, mut arguments: Arguments) -> Result<Arc<dyn TableProvider>> {
    let paths = files(&mut arguments, ".parquet").await?;
    arguments.finish()?;
    let options = ParquetReadOptions::default().file_extension("");
    let read = SessionContext::new_with_state(context.state().clone()).read_parquet(paths.clone(), options).await;
    Ok(read.map_err(|error| named(&paths, error))?.into_view())
}

pub async fn read_csv(context: &Context<'_>, mut arguments: Arguments) -> Result<Arc<dyn TableProvider>> {
    let paths = files(&mut arguments, ".csv").await?;
    // Types are inferred from every row, so that none fails the read late in a file.
    let mut options =
        CsvReadOptions::new().file_extension("").newlines_in_values(true).schema_infer_max_records(usize::MAX);
    for (ending, compression) in [(".gz", FileCompressionType::GZIP), (".zst", FileCompressionType::ZSTD)] {
        if paths.iter().all(|path| path.ends_with(ending)) {
            options.file_compression_type = compression;
        }
    }
    options.has_header = arguments.take_flag("header")?.unwrap_or(true);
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
    // DataFusion would read every file by the first one's order of columns.
    let (session, mut each) = (SessionContext::new_with_state(context.state().clone()), Vec::new());
    for path in paths.chunks(1) {
        each.push(session.read_csv(path.to_vec(), options.clone()).await.map_err(|error| named(path, error))?);
    }
    let all = each.into_iter().map(Ok).reduce(|all, next| all?.union_by_name(next?));
    Ok(all.ok_or_else(|| crate::error::error!(Invalid, "read_csv needs a file"))??.into_view())
}
