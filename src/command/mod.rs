//! The `rowlake` command: a thin client of the library.
//!
//! `args` parses the command line, `main` opens the lake, and the subcommand's file calls the public API and prints.

mod args;
#[cfg_attr(not(feature = "cluster"), path = "no_cluster.rs")]
mod cluster;
pub(crate) mod grid;
mod import;
mod interop;
mod maintain;
mod print;
mod script;
mod secrets;
mod serve;
mod shell;
mod signals;
mod status;

use std::ffi::OsString;
use std::io::Write;

use crate::{Lake, LakeBuilder, Repair};
use clap::{CommandFactory, Parser};

use args::{Args, Command, LakeArgs, Role};

type Failure = Box<dyn std::error::Error>;
type Result<T> = std::result::Result<T, Failure>;

/// Runs a command line, which starts with the program's name, and returns its exit status.
pub fn main(arguments: Vec<OsString>) -> u8 {
    let args = Args::parse_from(arguments);
    let outcome = tokio::runtime::Runtime::new().map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(run(args));
        // A read of standard input cannot be cancelled, and must not keep us from ending.
        runtime.shutdown_background();
        outcome
    });
    match outcome {
        Ok(()) => 0,
        // Whoever closed the pipe has seen all that they wanted.
        Err(error) if print::is_closed(&error) => 1,
        Err(error) => {
            print::note(format_args!("error: {error}"));
            1
        }
    }
}

async fn run(Args { command, lake }: Args) -> Result<()> {
    let existing = || builder(&lake).create(false);
    match &command {
        Command::Sql(sql) => script::run(builder(&lake), sql).await,
        Command::Import(_) if lake.read_only => Err("an import cannot be read-only".into()),
        Command::Import(import) => import::run(builder(&lake), import).await,
        Command::Status(status) => on(existing().read_only(true), async |lake| status::show(lake, status).await).await,
        Command::Serve(serve) => serve::run(builder(&lake), serve, lake.read_only).await,
        Command::Export(_) | Command::Adopt(_) if lake.read_only => {
            Err("that writes to the lake, and cannot be read-only".into())
        }
        Command::Export(export) => on(existing(), async |lake| interop::export(lake, export).await).await,
        Command::Adopt(adopt) => on(builder(&lake), async |lake| interop::adopt(lake, adopt).await).await,
        Command::Maintain { .. } if lake.read_only => Err("maintenance cannot be read-only".into()),
        Command::Maintain { watch: true } => on(existing(), maintain::watch).await,
        Command::Maintain { watch: false } => on(existing(), maintain::once).await,
        Command::Backup { folder } => {
            // Only a writable handle can keep other processes' cleanup off the files.
            let opened = match existing().open().await {
                Ok(lake) => lake,
                Err(_) => existing().read_only(true).open().await?,
            };
            with(opened, async |lake| maintain::backup(lake, folder).await).await
        }
        Command::Repair { from, drop_lost } => {
            let repair = from.iter().fold(Repair::default().drop_lost(*drop_lost), Repair::with_backup);
            let only_looks = lake.read_only || (from.is_none() && !drop_lost);
            on(existing().read_only(only_looks), async |lake| maintain::repair(lake, &repair).await).await
        }
        Command::Verify { deep } => {
            on(existing().read_only(true), async |lake| maintain::verify(lake, *deep).await).await
        }
        Command::Restore { folder } => {
            let lake = builder(&lake).restore(folder).await?;
            print::note(format_args!("restored up to snapshot {}", lake.current_snapshot().await?));
            Ok(lake.close().await?)
        }
        Command::Cluster { .. } if lake.read_only || lake.encrypted || lake.data_path.is_some() => {
            Err("a cluster's nodes open no lake, so --read-only, --encrypted and --data-path go with `sql`".into())
        }
        Command::Cluster { role: Role::Scheduler { .. }, .. } if lake.memory_limit.is_some() => {
            Err("a scheduler runs no query, so --memory-limit goes with `cluster executor`".into())
        }
        Command::Cluster { role, secret_file } => cluster::run(role, secret_file.as_deref(), lake.memory_limit).await,
        Command::Completions { shell } => {
            // It would panic at a closed pipe.
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut Args::command(), "rowlake", &mut script);
            print::unless_closed(std::io::stdout().write_all(&script).map_err(Into::into))
        }
    }
}

/// Opens a lake for a command, and closes it whatever the outcome.
async fn on(builder: LakeBuilder, command: impl AsyncFnOnce(&Lake) -> Result<()>) -> Result<()> {
    with(builder.open().await?, command).await
}

async fn with(lake: Lake, command: impl AsyncFnOnce(&Lake) -> Result<()>) -> Result<()> {
    let outcome = command(&lake).await;
    lake.close().await?;
    outcome
}

fn builder(args: &LakeArgs) -> LakeBuilder {
    let mut builder = Lake::builder(&args.lake).read_only(args.read_only).encrypted(args.encrypted);
    if let Some(bytes) = args.memory_limit {
        builder = builder.with_memory_limit(bytes);
    }
    args.data_path.iter().fold(builder, LakeBuilder::with_data_path)
}
