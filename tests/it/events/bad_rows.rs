//! Naming the row that a write fails for, and committing the others.

use rowlake::{AppendOptions, ErrorKind, OnConflict, UpsertOptions};
use serde_json::json;

use super::{assert_bad, batches, rows, stream};
use crate::support::{Place, Sql, assert_error, ids};

on_both!(
    a_failed_write_names_its_row,
    good_rows_are_committed_and_bad_ones_returned,
    a_check_refuses_single_rows,
    a_taken_key_is_a_bad_row,
    an_upsert_goes_on_without_its_bad_rows,
    bad_rows_go_with_producers_and_transactions,
    no_row_is_refused_by_an_outdated_cache,
);

async fn a_failed_write_names_its_row(place: Place) {
    let lake = place
        .with("CREATE TABLE t (id SMALLINT); CREATE TABLE k (id SMALLINT PRIMARY KEY, n INT NOT NULL DEFAULT 0)")
        .await;
    let given = || vec![ids(0..5), ids(0..0), ids((5..9000).chain([70_000, 9000, 80_000]))];
    for outcome in [
        lake.append("t", given()).await,
        lake.append("t", stream(given())).await,
        lake.upsert("k", given()).await,
        lake.upsert("k", stream(given())).await,
    ] {
        let error = assert_error(outcome, ErrorKind::Invalid, "row 9000: column \"id\" of table main.");
        assert_eq!((error.row(), error.sqlstate()), (Some(9000), "22003"));
    }
    let null = rows(json!([{"id": 1}, {"id": 2, "n": 2}, {"id": 3, "n": null}]));
    assert_eq!(assert_error(lake.upsert("k", null).await, ErrorKind::Invalid, "NOT NULL").row(), Some(2));
    // Neither a batch's type nor a statement has a row to name.
    let text = batches(&lake, "SELECT 'x' AS id").await;
    assert_eq!(assert_error(lake.append("t", text).await, ErrorKind::Invalid, "does not fit").row(), None);
    assert_eq!(lake.attempt("INSERT INTO t SELECT 70000 + value FROM range(2)").await.unwrap_err().row(), None);
    assert_eq!(lake.one("SELECT (SELECT count(*) FROM t), count(*) FROM k").await, "0 0");
    place.assert_no_orphans().await;
}

async fn good_rows_are_committed_and_bad_ones_returned(place: Place) {
    let lake = place.with("CREATE TABLE t (id SMALLINT NOT NULL, s STRUCT(a INT))").await;
    let given = json!([
        {"id": 0}, {"id": "one"}, {"id": 2, "typo": 1}, {"id": 3, "s": {"a": 3}}, {"id": null}, [5], {"id": 6},
        {"id": 7, "s": {"b": 1}}, {}, {"id": 9}
    ]);
    let (snapshot, bad) = lake.append_valid("t", rows(given), &AppendOptions::default()).await.unwrap();
    assert_bad(
        &bad,
        &[
            (1, "'one'"),
            (2, "no column \"typo\""),
            (4, "NOT NULL"),
            (5, "a struct or a map"),
            (7, "no field"),
            (8, "NOT NULL"),
        ],
    );
    assert_eq!(
        lake.run(&format!("SELECT id FROM t AT (VERSION => {snapshot}) ORDER BY id")).await,
        ["0", "3", "6", "9"]
    );

    let given = stream(vec![ids([-40_000, 1]), ids((0..10_000).map(|n| if n % 4000 == 3999 { 1 << 20 } else { 1 }))]);
    let (_, bad) = lake.append_valid("t", given, &AppendOptions::default()).await.unwrap();
    assert_bad(&bad, &[(0, "-40000"), (4001, "1048576"), (8001, "1048576")]);
    assert_eq!(lake.one("SELECT count(*) FROM t WHERE id = 1").await, "9999");

    let unknown = batches(&lake, "SELECT 1 AS id, 2 AS typo").await;
    assert_error(lake.append_valid("t", unknown, &AppendOptions::default()).await, ErrorKind::Invalid, "typo");
}

async fn a_check_refuses_single_rows(place: Place) {
    let lake = place
        .with("CREATE TABLE t (id BIGINT PRIMARY KEY CHECK (id <> 9000), low INT, high INT, CHECK (low <= high))")
        .await;
    for outcome in [lake.append("t", stream(vec![ids(1..9999)])).await, lake.upsert("t", ids(1..9999)).await] {
        assert_eq!(assert_error(outcome, ErrorKind::Invalid, "CHECK").row(), Some(8999));
    }
    let given = json!([{"id": 1, "low": 2, "high": 1, "junk": 1}, {"id": 1, "low": 1, "high": 5}, {"id": 9000}]);
    let (_, bad) = lake.append_valid("t", rows(given), &AppendOptions::default().with_new_columns(true)).await.unwrap();
    assert_bad(&bad, &[(0, "CHECK (low <= high)"), (2, "CHECK (id <> 9000)")]);

    // An upsert is judged by the row that it leaves, even if a later one would mend that.
    let given = || rows(json!([{"id": 1, "low": 4}, {"id": 1, "low": 6}, {"id": 1, "high": 7}, {"id": 1, "high": 3}]));
    assert_eq!(assert_error(lake.upsert("t", given()).await, ErrorKind::Invalid, "CHECK").row(), Some(1));
    let (_, bad) = lake.upsert_valid("t", given(), &UpsertOptions::default()).await.unwrap();
    assert_bad(&bad, &[(1, "(6, 5)"), (3, "(4, 3)")]);
    assert_eq!(lake.one("FROM t").await, "1 4 7");
}

async fn a_taken_key_is_a_bad_row(place: Place) {
    let lake = place.with("CREATE TABLE t (id BIGINT PRIMARY KEY, n TINYINT); INSERT INTO t VALUES (1, 0)").await;
    for (given, row) in [(vec![ids([5, 6]), ids([7, 1])], 3), (vec![ids(2..9000), ids([9000, 17])], 8999)] {
        for outcome in [lake.append("t", given.clone()).await, lake.append("t", stream(given)).await] {
            assert_eq!(assert_error(outcome, ErrorKind::AlreadyExists, "duplicate key").row(), Some(row));
        }
    }
    let given = json!([{"id": 1, "n": 1}, {"id": 2, "n": 999}, {"id": 2, "n": 2}, {"id": 3}, {"id": 2, "n": 3}]);
    let (_, bad) = lake.append_valid("t", rows(given), &AppendOptions::default()).await.unwrap();
    assert_bad(&bad, &[(0, "duplicate key (id) = (1)"), (1, "999"), (4, "duplicate key (id) = (2)")]);
    assert_eq!(lake.run("FROM t ORDER BY id").await, ["1 0", "2 2", "3 NULL"]);

    // Of writers that race, one gets each key.
    let (other, options) = (place.open().await, AppendOptions::default());
    let racing = [&lake, &other].repeat(3).into_iter().map(|lake| lake.append_valid("t", ids(10..14), &options));
    let refused: usize = futures::future::try_join_all(racing).await.unwrap().iter().map(|(_, bad)| bad.len()).sum();
    assert_eq!((refused, lake.one("SELECT count(*) FROM t").await), (20, "7".into()));
}

async fn an_upsert_goes_on_without_its_bad_rows(place: Place) {
    let lake =
        place.with("CREATE TABLE t (id INT PRIMARY KEY, a INT NOT NULL, b INT); INSERT INTO t VALUES (1, 1, 1)").await;
    let given = json!([
        {"id": 1, "b": 10, "op": "u"}, {"id": 2, "b": 20, "op": "u"}, {"id": 3, "a": 3, "op": "i"}, {"id": 3, "a": "x", "op": "u"},
        {"a": 4, "op": "u"}, {"id": 1, "op": "drop"}, {"id": 3, "a": null, "b": 30, "op": "u"}
    ]);
    let options = UpsertOptions::default().with_operation_column("op").with_on_conflict(OnConflict::Patch);
    let (_, bad) = lake.upsert_valid("t", rows(given), &options).await.unwrap();
    assert_bad(&bad, &[(1, "NOT NULL"), (3, "'x'"), (4, "key column"), (5, "drop is none of")]);
    assert_eq!(lake.run("FROM t ORDER BY id").await, ["1 1 10", "3 3 30"]);
}

async fn bad_rows_go_with_producers_and_transactions(place: Place) {
    let lake = place.with("CREATE TABLE t (id INT PRIMARY KEY)").await;
    let (append, upsert, given) =
        (AppendOptions::default(), UpsertOptions::default(), |id: i32| rows(json!([{"id": id}, 0])));
    for is_new in [true, false] {
        let appended = lake.append_valid_once("p", 1, "t", given(1), &append).await.unwrap();
        let upserted = lake.upsert_valid_once("p", 2, "t", given(2), &upsert).await.unwrap();
        let all_bad = lake.append_valid_once("p", 3, "t", given(1), &append).await.unwrap();
        let counts = [appended, upserted, all_bad].map(|outcome| outcome.map(|(_, bad)| bad.len()));
        assert_eq!(counts, [1, 1, 2].map(|count| is_new.then_some(count)));
    }
    assert_eq!(lake.producers().await.unwrap()["p"], 3);

    let mut transaction = lake.begin().await.unwrap();
    assert_eq!(transaction.append("t", given(3)).await.unwrap_err().row(), Some(1));
    let (count, bad) = transaction.append_valid("t", given(3), &append).await.unwrap();
    assert_eq!((count, bad.len()), (1, 1));
    let (_, bad) = transaction.append_valid("t", given(3), &append).await.unwrap();
    assert_bad(&bad, &[(0, "duplicate key"), (1, "a struct or a map")]);
    let (count, bad) = transaction.upsert_valid("t", given(4), &upsert).await.unwrap();
    assert_eq!((count, bad.len(), lake.one("SELECT count(*) FROM t").await), (1, 1, "2".into()));
    transaction.commit().await.unwrap();
    assert_eq!(lake.run("FROM t ORDER BY id").await, ["1", "2", "3", "4"]);
}

async fn no_row_is_refused_by_an_outdated_cache(place: Place) {
    let lake = place.with("CREATE TABLE t (id INT)").await;
    place.open().await.run("ALTER TABLE t ADD COLUMN n INT").await;
    let given = rows(json!([{"id": 1}, {"id": 2, "n": 2}]));
    assert_bad(&lake.append_valid("t", given, &AppendOptions::default()).await.unwrap().1, &[]);
}
