//! The most of each thing that is accepted. `docs/guarantees.md` lists them.

/// The bytes of one statement.
pub const STATEMENT_BYTES: usize = 64 << 20;
/// How deep brackets and `CASE` lie within each other.
pub const NESTING: usize = 128;
/// The conditions in one chain of `AND` and `OR`, or the branches of one `CASE`.
pub const TERMS: usize = 20_000;
/// The tokens in any other chain of operators, or the queries in a chain of `UNION` and its like.
pub const CHAIN_TOKENS: usize = 2000;
/// How deep the steps of a plan lie, with its views and CTEs in place.
pub const PLAN_DEPTH: usize = 2000;
/// How many steps and expressions such a plan has, apart from the rows of `VALUES`. What DataFusion goes
/// through twice counts twice.
pub const PLAN_PARTS: usize = 5_000_000;
/// How many tables a statement and its CTEs read, if each of those is written out where it is read.
pub const RELATIONS: usize = 500_000;
/// Each key doubles the groups.
pub const CUBE_KEYS: usize = 16;
/// How deep containers lie within each other. Everything that walks them recurses.
pub const TYPE_DEPTH: usize = 64;
/// A table's columns, with the fields within them.
pub const COLUMNS: usize = 16_384;
/// One string, blob or nested value. Parquet counts a page's bytes in 31 bits.
pub const VALUE_BYTES: usize = 512 << 20;
/// The values that an open transaction holds in memory, to be inlined by its commit.
pub const TRANSACTION_BYTES: usize = 256 << 20;
/// The name of a tag or a producer. PostgreSQL cannot index much more.
pub const KEY_BYTES: usize = 2048;
/// The times that one series, or those of one batch of rows, may have.
pub const SERIES_LENGTH: usize = 100_000_000;
