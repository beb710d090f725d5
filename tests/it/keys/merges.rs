//! Upserts that combine a row with the one that its key has.

use futures::future::join_all;
use rowlake::{Batches, ErrorKind, Merge, OnConflict, UpsertOptions};
use serde_json::{Value, json};

use crate::support::{Place, Sql, assert_error};

on_both!(each_column_is_merged_in_its_own_way, no_count_is_lost_among_many_writers, what_cannot_be_merged_is_refused);

const TABLE: &str = "CREATE TABLE t (k INT PRIMARY KEY, n SMALLINT, low DOUBLE, high VARCHAR, first INT, last INT, \
    paid DECIMAL(6, 2), note VARCHAR DEFAULT 'new')";

fn rows(rows: Value) -> Batches {
    Batches::from_rows(rows.as_array().unwrap()).unwrap()
}

fn options() -> UpsertOptions {
    let merges =
        [("n", Merge::Sum), ("low", Merge::Min), ("high", Merge::Max), ("first", Merge::First), ("paid", Merge::Sum)];
    merges.into_iter().fold(UpsertOptions::default(), |options, (column, merge)| options.with_merge(column, merge))
}

async fn each_column_is_merged_in_its_own_way(place: Place) {
    let lake = place.with(&format!("{TABLE}; INSERT INTO t VALUES (1, 5, 2.5, 'm', NULL, 1, 0.25, 'old')")).await;
    let events = json!([
        {"k": 1, "n": 2, "low": 3.0, "high": "z", "first": 7, "last": 2, "paid": 1},
        {"k": 2, "n": null, "low": 1.0, "high": null, "first": 3, "last": 3, "paid": null},
        {"k": 1, "n": -1, "low": 0.5, "high": "a", "first": 8, "last": null, "paid": 2},
        {"k": 2, "n": 4, "low": null, "high": "b", "first": 4, "last": 4, "paid": null},
    ]);
    lake.upsert_with("t", rows(events), &options()).await.unwrap();
    assert_eq!(lake.run("FROM t ORDER BY k").await, ["1 6 0.5 z 7 2 3.25 old", "2 4 1.0 b 3 4 NULL new"]);
}

async fn no_count_is_lost_among_many_writers(place: Place) {
    let handles = [place.with(TABLE).await, place.open().await];
    let writes = (0..40).map(async |write| {
        let events = rows(json!([{"k": write % 3, "n": 1}, {"k": 0, "n": 1}]));
        handles[write % 2].upsert_with("t", events, &options()).await.unwrap()
    });
    join_all(writes).await;
    assert_eq!(handles[0].run("SELECT n FROM t ORDER BY k").await, ["54", "13", "13"]);
}

async fn what_cannot_be_merged_is_refused(place: Place) {
    let lake = place.with(&format!("{TABLE}; INSERT INTO t (k, n) VALUES (1, 32767)")).await;
    for (options, naming) in [
        (options(), "out of range"),
        (options().with_merge("note", Merge::Sum), "Merge::Sum does not apply to type VARCHAR"),
        (options().with_merge("k", Merge::Max), "in the primary key"),
        (options().with_merge("n", Merge::Max), "given twice"),
        (options().with_merge("missing", Merge::Max), "no column \"missing\""),
        (options().with_ordering_column("last"), "cannot go with OnConflict::Aggregate"),
        (options().with_on_conflict(OnConflict::Patch), "cannot go with OnConflict::Patch"),
    ] {
        assert_error(
            lake.upsert_with("t", rows(json!([{"k": 1, "n": 1}])), &options).await,
            ErrorKind::Invalid,
            naming,
        );
    }
    assert_eq!(lake.one("SELECT n FROM t").await, "32767");
}
