//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Parser, Subcommand, ValueEnum};

/// An embedded lakehouse on SQLite or PostgreSQL, compatible with DuckLake
#[derive(Parser)]
#[command(name = "rowlake", version)]
pub struct Args {
    /// The catalog: a SQLite file, sqlite:FILE, a postgres:// URL, or DuckDB's ducklake:... form of either
    #[arg(
        long,
        global = true,
        value_name = "CATALOG",
        env = "ROWLAKE_LAKE",
        hide_env_values = true,
        default_value = "lake.sqlite"
    )]
    pub lake: OsString,

    /// Where a new lake keeps its files, or where an existing lake's were moved to [default: FILE.files]
    #[arg(long, global = true, value_name = "DIR_OR_URL")]
    pub data_path: Option<String>,

    /// Refuse every write, and create nothing
    #[arg(long, global = true)]
    pub read_only: bool,

    /// Encrypt the files of a new lake, and refuse an existing one that is not encrypted
    #[arg(long, global = true)]
    pub encrypted: bool,

    /// The memory for queries and writes, such as 512MiB [default: no limit for queries]
    #[arg(long, global = true, value_name = "SIZE", value_parser = size)]
    pub memory_limit: Option<usize>,

    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run SQL from the argument, a file or standard input, creating the lake if there is none
    Sql(Sql),
    /// Flush, delete outlived rows, expire, compact and clean up, as the lake's options say
    Maintain {
        /// Go on until interrupted, doing each job when it is due
        #[arg(long)]
        watch: bool,
    },
    /// Copy the lake with its history into a folder, or bring an earlier backup there up to date
    Backup {
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
    /// Make a new lake from a backup, on either kind of catalog
    Restore {
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
    /// Check the catalog and the files, print each fault, and fail if there is one
    Verify {
        /// Read every live file, to check statistics, row ids and NOT NULL
        #[arg(long)]
        deep: bool,
    },
}

#[derive(clap::Args)]
pub struct Sql {
    /// Statements, separated by semicolons
    #[arg(conflicts_with = "file")]
    pub sql: Option<String>,

    /// Read the statements from a file
    #[arg(short, long, value_name = "FILE")]
    pub file: Option<PathBuf>,

    /// How to print rows
    #[arg(long, value_enum, default_value_t = Format::Table)]
    pub format: Format,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    /// Aligned columns
    Table,
    /// Comma-separated values, with a header
    Csv,
    /// An array of objects for each statement
    Json,
    /// An object for each row, on a line of its own
    Jsonl,
}

fn size(text: &str) -> Result<usize, String> {
    let text = text.to_ascii_lowercase();
    let units = [
        ("kib", 1 << 10),
        ("mib", 1 << 20),
        ("gib", 1 << 30),
        ("kb", 1000),
        ("mb", 1_000_000),
        ("gb", 1_000_000_000),
        ("", 1),
    ];
    let bytes = units
        .into_iter()
        .find_map(|(unit, bytes)| text.strip_suffix(unit)?.trim().parse::<usize>().ok()?.checked_mul(bytes));
    bytes.ok_or_else(|| "give a whole number of bytes, KB, MB, GB, KiB, MiB or GiB".to_owned())
}
