//! Damage gives an error that names its place, and leaves other tables usable.

mod catalog;
mod files;

use crate::support::Sql;

/// A table that shares nothing with the damaged one.
const BYSTANDER: &str = "CREATE TABLE u AS FROM range(50); INSERT INTO u VALUES (5)";

async fn assert_bystander_works(lake: &rowlake::Lake, case: &str) {
    let work = "INSERT INTO u VALUES (-1); DELETE FROM u WHERE value = -1; CALL flush_inlined_data(table_name => 'u'); \
        SELECT count(*), sum(value) FROM u";
    assert_eq!(lake.attempt(work).await.unwrap_or_else(|error| panic!("{case}: {error:?}")), ["51 1230"], "{case}");
}
