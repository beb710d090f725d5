//! Shredded files that one engine writes and the other reads.

use serde_json::Value;

use super::mixes::{PATHS, assert_holds, at, filling, mix};
use super::{assert_same, give, parsed, shredded};
use crate::support::duckdb::DuckDb;
use crate::support::{Place, Sql, seeds};

on_both!(
    #[ignore = "needs DuckDB: use tests/run"]
    it_reads_ours,
    we_read_its_own,
);

async fn it_reads_ours(place: Place) {
    for mut seed in seeds() {
        let (place, (values, writes)) = (place.another(), mix(&mut seed));
        let lake = place.with("CALL set_option('parquet_row_group_size', 100)").await;
        give(&lake, &values).await;
        lake.run(&filling(&writes)).await;
        assert!(!shredded(&lake, "t").await.concat().is_empty());
        let mut duckdb = DuckDb::attach(&place);
        for (path, pointer) in PATHS {
            let found = parsed(duckdb.run(&format!("SELECT {path}::JSON FROM t ORDER BY id")));
            assert_same(&found, &at(&values, pointer), path);
        }
    }
}

async fn we_read_its_own(place: Place) {
    for mut seed in seeds() {
        let (place, (values, writes)) = (place.another(), mix(&mut seed));
        // DuckDB's writer drops a key that differs from a shredded one only in its case, and empties a string of 64 bytes.
        let spared = |value: &Value| value.to_string().replace("\"A\"", "\"Z\"").replace("long ", "lengthy ");
        let values = parsed(values.iter().map(spared).collect());
        let lake = place.open().await;
        give(&lake, &values).await;
        DuckDb::attach_with(&place, ", DATA_INLINING_ROW_LIMIT 0").run(&filling(&writes));
        assert!(!shredded(&lake, "t").await.concat().is_empty());
        assert_holds(&lake, &mut seed, &values, "as DuckDB wrote it").await;
        lake.run("CALL lake.merge_adjacent_files()").await;
        assert_holds(&lake, &mut seed, &values, "once compacted").await;
    }
}
