//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, Subcommand, ValueEnum};

const EXAMPLES: &str = "Examples:
  rowlake import weather weather.csv        Make a lake in this folder, and a table of a file
  rowlake sql                               Open a shell on it
  rowlake sql 'SELECT avg(temp) FROM weather'
  rowlake status                            See how its tables stand
  rowlake serve                             Let psql and its kin connect";

const SQL_EXAMPLES: &str = r#"Examples:
  rowlake sql                               On a terminal, a shell
  rowlake sql --format csv 'FROM weather LIMIT 10'
  rowlake sql "COPY weather TO 'weather.parquet'"
  rowlake sql -f migration.sql"#;

const IMPORT_EXAMPLES: &str = "Examples:
  rowlake import weather weather.csv
  rowlake import logs 'logs/2026-*.jsonl.gz'
  rowlake import trips s3://bucket/trips/
  rowlake import sales sales.csv --date-order dmy --rejects bad.csv
  gunzip -c dump.tsv.gz | rowlake import dump -";

const STATUS_EXAMPLES: &str = "Examples:
  rowlake status
  rowlake status weather --json";

const SERVE_EXAMPLES: &str = "Examples:
  rowlake serve                             Then: psql -h 127.0.0.1 -p 5433 -U rowlake
  rowlake --read-only serve --allow-folder exports
  rowlake serve --listen 0.0.0.0:5433 --password-file secret --tls-cert cert.pem --tls-key key.pem";

const EXPORT_EXAMPLES: &str = "Examples:
  rowlake export iceberg orders             Prints the metadata file that a reader opens
  rowlake export delta orders               Prints the table's folder";

const ADOPT_EXAMPLES: &str = "Examples:
  rowlake adopt delta s3://bucket/orders orders
  rowlake adopt iceberg warehouse/orders/metadata/00007-1c9e.metadata.json orders";

const CLUSTER_EXAMPLES: &str = "Examples:
  rowlake cluster scheduler --listen 127.0.0.1:50050
  rowlake cluster executor --scheduler 127.0.0.1:50050
  rowlake sql --cluster 127.0.0.1:50050 'SELECT count(DISTINCT city) FROM weather'";

const COMPLETIONS_EXAMPLES: &str = "Examples:
  source <(rowlake completions bash)
  rowlake completions fish > ~/.config/fish/completions/rowlake.fish";

/// An embedded lakehouse on SQLite or PostgreSQL, compatible with DuckLake
#[derive(Parser)]
#[command(name = "rowlake", version, after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    pub command: Command,

    #[command(flatten, next_help_heading = "The lake")]
    pub lake: LakeArgs,
}

#[derive(clap::Args)]
pub struct LakeArgs {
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

    /// The memory for queries and writes, such as 512MiB [default: a quarter of the container's or machine's]
    #[arg(long, global = true, value_name = "SIZE", value_parser = size)]
    pub memory_limit: Option<usize>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run SQL from the argument, a file, standard input or a shell, creating the lake if there is none
    #[command(after_help = SQL_EXAMPLES)]
    Sql(Sql),
    /// Load CSV, TSV, JSON, JSON Lines or Parquet files in one commit, creating the table if there is none
    #[command(after_help = IMPORT_EXAMPLES)]
    Import(Box<Import>),
    /// Show each table's rows, files, backlog and recent snapshots, and what maintenance would do next
    #[command(after_help = STATUS_EXAMPLES)]
    Status(Status),
    /// Answer PostgreSQL's clients, and look after the lake, until interrupted
    #[command(after_help = SERVE_EXAMPLES)]
    Serve(Serve),
    /// Add a version to a table's Iceberg or Delta metadata, over the same files
    #[command(after_help = EXPORT_EXAMPLES)]
    Export(Export),
    /// Create a table from an Iceberg or Delta table
    #[command(after_help = ADOPT_EXAMPLES)]
    Adopt(Adopt),
    /// Flush, delete outlived rows, expire, compact, clean up and export, as the lake's options say
    Maintain {
        /// Go on until interrupted, doing each job when it is due
        #[arg(long)]
        watch: bool,
    },
    /// Copy the lake with its history into a folder or a store, or bring an earlier backup there up to date
    Backup {
        #[arg(value_name = "DIR_OR_URL")]
        folder: PathBuf,
    },
    /// Make a new lake from a backup, on either kind of catalog
    Restore {
        #[arg(value_name = "DIR_OR_URL")]
        folder: PathBuf,
    },
    /// Check the catalog and the files, print each fault, and fail if there is one
    Verify {
        /// Read every live file, to check statistics, row ids and NOT NULL
        #[arg(long)]
        deep: bool,
    },
    /// Find the files that are missing or damaged, mend what the flags allow, and fail if any is left
    Repair {
        /// Take them from this backup
        #[arg(long, value_name = "DIR_OR_URL")]
        from: Option<PathBuf>,

        /// Drop the rows of those that are still lost, from all of history
        #[arg(long)]
        drop_lost: bool,
    },
    /// Run a process of a Ballista cluster, until interrupted
    #[command(after_help = CLUSTER_EXAMPLES)]
    Cluster {
        #[command(subcommand)]
        role: Role,

        /// A file with the cluster's secret, which any address but loopback needs [default: ROWLAKE_CLUSTER_SECRET, or none]
        #[arg(long, global = true, value_name = "FILE")]
        secret_file: Option<PathBuf>,
    },
    /// Print a script with which a shell completes this command
    #[command(after_help = COMPLETIONS_EXAMPLES)]
    Completions { shell: clap_complete::Shell },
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

    /// Read and write the lake's files on the cluster of this scheduler
    #[arg(long, value_name = "HOST:PORT")]
    pub cluster: Option<String>,

    /// A file with that cluster's secret [default: ROWLAKE_CLUSTER_SECRET, or none]
    #[arg(long, value_name = "FILE", requires = "cluster")]
    pub secret_file: Option<PathBuf>,
}

#[derive(Subcommand)]
pub enum Role {
    /// Share out the work of statements. It needs no lake.
    Scheduler {
        /// Where to listen. Port 0 takes a free one.
        #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:0")]
        listen: String,

        /// Give an executor's tasks to others when it has been silent so long [default: 15]
        #[arg(long, value_name = "SECONDS", value_parser = seconds)]
        executor_timeout: Option<Duration>,
    },
    /// Do that work. It needs the lake's files, and not its catalog.
    Executor {
        /// The scheduler to join
        #[arg(long, value_name = "HOST:PORT")]
        scheduler: String,

        /// Where clients and other executors fetch its rows. Port 0 takes a free one.
        #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:0")]
        listen: String,

        /// The port, on the same host, at which the scheduler gives it tasks
        #[arg(long, value_name = "PORT", default_value_t = 0)]
        control_port: u16,

        /// How many partitions to work on at once [default: one for each core]
        #[arg(long, value_name = "COUNT")]
        threads: Option<usize>,

        /// Where to keep the rows that pass between stages [default: the temporary folder]
        #[arg(long, value_name = "DIR")]
        work_folder: Option<PathBuf>,
    },
}

#[derive(clap::Args)]
pub struct Import {
    /// TABLE or SCHEMA.TABLE
    pub table: String,

    /// Files, folders, patterns, URLs of an object store, or - for standard input; plain, gzip or zstd
    #[arg(value_name = "FILE", required = true, value_hint = clap::ValueHint::AnyPath)]
    pub files: Vec<String>,

    /// Write the rows that do not fit to this CSV file, and commit the others
    #[arg(long, value_name = "FILE")]
    pub rejects: Option<String>,

    /// Add the columns that the files have and the table lacks
    #[arg(long)]
    pub new_columns: bool,

    #[command(flatten, next_help_heading = "In place of a guess")]
    pub reading: ReadArgs,
}

#[derive(clap::Args)]
pub struct ReadArgs {
    /// What the files are
    #[arg(long, value_parser = ["csv", "tsv", "json", "jsonl", "parquet"])]
    pub format: Option<String>,

    /// What parts the fields: one character, or "tab"
    #[arg(long, value_name = "CHAR")]
    pub delimiter: Option<String>,

    /// What encloses a field; '' makes quotes plain text [default: "]
    #[arg(long, value_name = "CHAR")]
    pub quote: Option<String>,

    /// What comes before a quote within a field [default: another quote]
    #[arg(long, value_name = "CHAR")]
    pub escape: Option<String>,

    /// The first line names the columns
    #[arg(long, conflicts_with = "no_header")]
    pub header: bool,

    /// The first line is a row
    #[arg(long)]
    pub no_header: bool,

    /// How many lines come before the header
    #[arg(long, value_name = "LINES")]
    pub skip: Option<u64>,

    /// How many rows at the end to leave out, such as one of totals
    #[arg(long, value_name = "ROWS")]
    pub footer: Option<u8>,

    /// What a line begins with that is no row; '' makes every line count
    #[arg(long, value_name = "CHAR")]
    pub comment: Option<String>,

    /// The first of the hundred years that a year of two digits is among
    #[arg(long, value_name = "YEAR")]
    pub first_year: Option<String>,

    /// Make no columns of folders named key=value
    #[arg(long)]
    pub no_hive_partitioning: bool,

    /// Load a row without any value as one of NULLs
    #[arg(long)]
    pub keep_empty_rows: bool,

    /// Such as utf-8, utf-16le, windows-1251 or shift_jis
    #[arg(long, value_name = "NAME")]
    pub encoding: Option<String>,

    /// Whether 01/02/2024 begins with the day or with the month
    #[arg(long, value_name = "ORDER", value_parser = ["dmy", "mdy"])]
    pub date_order: Option<String>,

    /// The decimal mark: . or ,
    #[arg(long, value_name = "CHAR")]
    pub decimal: Option<String>,

    /// Text that stands for NULL, in text columns too; may be repeated
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub null: Vec<String>,

    /// Make every new column text
    #[arg(long)]
    pub all_varchar: bool,
}

#[derive(clap::Args)]
pub struct Status {
    /// TABLE or SCHEMA.TABLE [default: all]
    pub table: Option<String>,

    /// How to print it
    #[arg(long, value_enum, default_value_t = Format::Table)]
    pub format: Format,

    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    pub json: bool,
}

#[derive(clap::Args)]
pub struct Serve {
    /// Where to listen. Any address but loopback needs a password. Port 0 takes a free one.
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:5433")]
    pub listen: String,

    /// A file with the password that clients must prove [default: ROWLAKE_PASSWORD, or none]
    #[arg(long, value_name = "FILE")]
    pub password_file: Option<PathBuf>,

    /// Offer TLS, with this chain of certificates in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,

    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,

    /// Let clients read and write the files there; may be repeated [default: nowhere]
    #[arg(long, value_name = "DIR_OR_URL")]
    pub allow_folder: Vec<String>,

    /// The most clients at a time, and the most of the REST catalog's [default: 100]
    #[arg(long, value_name = "COUNT")]
    pub max_connections: Option<usize>,

    /// The largest message that a client may send [default: 64MiB]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub max_message_size: Option<usize>,

    /// Cancel a statement that takes longer; 0 is no limit [default: 300]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub statement_timeout: Option<Duration>,

    /// End a connection whose client reads nothing of an answer for so long; 0 is no limit [default: 60]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub write_timeout: Option<Duration>,

    /// End a connection that is idle in a transaction for so long; 0 is no limit [default: 600]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub idle_transaction_timeout: Option<Duration>,

    /// End any connection that is idle for so long [default: no limit]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub idle_timeout: Option<Duration>,

    /// Also offer the tables that are exported as Iceberg there, as a REST catalog. Any address but loopback needs a token.
    #[arg(long, value_name = "HOST:PORT")]
    pub iceberg_rest: Option<String>,

    /// A file with the token that the catalog's clients must send [default: ROWLAKE_TOKEN, or the password]
    #[arg(long, value_name = "FILE", requires = "iceberg_rest")]
    pub token_file: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Foreign {
    Iceberg,
    Delta,
}

#[derive(clap::Args)]
pub struct Export {
    pub format: Foreign,

    /// As table or schema.table
    pub table: String,

    /// Delete the export with all its versions
    #[arg(long)]
    pub drop: bool,
}

#[derive(clap::Args)]
pub struct Adopt {
    pub format: Foreign,

    /// The table's folder, or Iceberg's metadata file
    pub location: String,

    /// The table to create, as table or schema.table
    pub table: String,

    /// Copy nothing, and read the files where they are. The table then loses any that its source deletes.
    #[arg(long)]
    pub share_files: bool,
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

fn seconds(text: &str) -> Result<Duration, String> {
    let seconds = text.strip_suffix('s').unwrap_or(text).parse().ok();
    seconds
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .ok_or_else(|| "give a number of seconds".to_owned())
}
