//! The `rowlake` command: a thin client of the library.

#![cfg_attr(not(test), warn(clippy::expect_used, clippy::panic, clippy::unreachable, clippy::unwrap_used))]

mod args;
mod maintain;
mod print;
mod script;

use std::process::ExitCode;

use clap::Parser;
use rowlake::{Lake, LakeBuilder, Output, Session};
use tokio::io::{AsyncRead, AsyncReadExt};

use args::{Args, Command, Sql};
use script::Splitter;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> ExitCode {
    let args = Args::parse();
    let outcome = tokio::runtime::Runtime::new().map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(run(args));
        // A read of standard input cannot be cancelled, and must not keep us from ending.
        runtime.shutdown_background();
        outcome
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            // Whoever closed the pipe has seen all that they wanted.
            if error.downcast_ref::<std::io::Error>().is_none_or(|error| error.kind() != std::io::ErrorKind::BrokenPipe)
            {
                print::note(format_args!("error: {error}"));
            }
            ExitCode::FAILURE
        }
    }
}

async fn run(args: Args) -> Result<()> {
    let existing = builder(&args).create(false);
    match &args.command {
        Command::Sql(sql) => run_sql(&args, sql).await,
        Command::Maintain { .. } if args.read_only => Err("maintenance cannot be read-only".into()),
        Command::Maintain { watch: true } => on(existing, maintain::watch).await,
        Command::Maintain { watch: false } => on(existing, maintain::once).await,
        Command::Backup { folder } => {
            on(existing.read_only(true), async |lake| maintain::backup(lake, folder).await).await
        }
        Command::Verify { deep } => {
            on(existing.read_only(true), async |lake| maintain::verify(lake, *deep).await).await
        }
        Command::Restore { folder } => {
            let lake = builder(&args).restore(folder).await?;
            print::note(format_args!("restored up to snapshot {}", lake.current_snapshot().await?));
            Ok(lake.close().await?)
        }
    }
}

async fn on(builder: LakeBuilder, command: impl AsyncFnOnce(&Lake) -> Result<()>) -> Result<()> {
    let lake = builder.open().await?;
    let outcome = command(&lake).await;
    lake.close().await?;
    outcome
}

fn builder(args: &Args) -> LakeBuilder {
    let mut builder = Lake::builder(&args.lake).read_only(args.read_only).encrypted(args.encrypted);
    if let Some(bytes) = args.memory_limit {
        builder = builder.with_memory_limit(bytes);
    }
    args.data_path.iter().fold(builder, LakeBuilder::with_data_path)
}

async fn run_sql(args: &Args, sql: &Sql) -> Result<()> {
    // The script is opened first, so that a mistyped name creates no lake.
    let script: Box<dyn AsyncRead + Unpin> = match (&sql.sql, &sql.file) {
        (Some(text), _) => Box::new(text.as_bytes()),
        (None, Some(file)) if file.as_os_str() != "-" => {
            Box::new(tokio::fs::File::open(file).await.map_err(|error| format!("{}: {error}", file.display()))?)
        }
        _ => Box::new(tokio::io::stdin()),
    };
    let lake = builder(args).open().await?;
    let mut session = lake.session();
    let outcome = run_script(&mut session, script, sql).await;
    if session.in_transaction() {
        session.sql("ROLLBACK").await?;
        print::note(format_args!("the open transaction was rolled back"));
    }
    lake.close().await?;
    outcome
}

/// Runs each statement as soon as it has arrived, and stops at the first error.
async fn run_script(session: &mut Session, mut script: impl AsyncRead + Unpin, sql: &Sql) -> Result<()> {
    let (mut splitter, mut chunk) = (Splitter::default(), vec![0; 64 << 10]);
    loop {
        let length = script.read(&mut chunk).await?;
        let statements = if length == 0 { vec![splitter.finish()] } else { splitter.feed(&chunk[..length]) };
        for statement in statements {
            let text = str::from_utf8(&statement).map_err(|_| "the SQL is not valid UTF-8")?;
            match session.execute(text.trim_start_matches('\u{feff}').trim_start(), &[]).await? {
                Output::Rows(rows) => print::rows(*rows, sql.format).await?,
                Output::Changed(count) => {
                    print::note(format_args!("{count} {}", if count == 1 { "row" } else { "rows" }))
                }
                _ => {}
            }
        }
        if length == 0 {
            return Ok(());
        }
    }
}
