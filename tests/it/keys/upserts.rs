//! What each choice of an upsert leaves.

use rowlake::{ErrorKind, OnConflict, UpsertOptions};
use serde_json::json;

use super::{TABLE, row, rows};
use crate::support::{Place, Sql, assert_error, assert_sound, ids};

on_both!(
    each_rule_gives_the_same_wherever_the_rows_are,
    a_change_batch_is_one_commit_and_applies_once,
    bad_rows_change_nothing,
    a_transaction_upserts_over_its_own_rows,
);

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_rows_of_a_query_take_effect_in_order() {
    let (place, events) = (Place::sqlite(), "SELECT value % 500 AS id, value AS n FROM range");
    let file = place.folder.path().join("events.parquet").display().to_string();
    let lake = place.with(&format!("{TABLE}; COPY ({events}(100000) ORDER BY n) TO '{file}'")).await;
    lake.run(&format!("CREATE TABLE log AS {events}(90000); INSERT INTO log {events}(90000, 100000)")).await;
    for source in [
        format!("{events}(100000)"),
        format!("FROM read_parquet('{file}')"),
        format!("{events}(90000) UNION ALL {events}(90000, 100000)"),
        "FROM (FROM log ORDER BY n)".into(),
        format!(
            "WITH sorted AS (SELECT id, 99999 - n AS n FROM ({events}(100000)) ORDER BY 2) FROM sorted WHERE id >= 0"
        ),
    ] {
        lake.run(&format!("TRUNCATE t; INSERT OR REPLACE INTO t (id, n) {source}")).await;
        assert_eq!(lake.one("SELECT count(*), min(n) FROM t").await, "500 99500", "{source}");
    }
}

const ALL: &str = "FROM t ORDER BY id";

async fn each_rule_gives_the_same_wherever_the_rows_are(place: Place) {
    let events = [(1, Some("x"), 7), (2, None, 6), (3, Some("y"), 2), (1, None, 4), (3, Some("z"), 2)];
    let events = events.map(|(id, name, n)| json!({"id": id, "name": name, "n": n}));
    let by = |rule| UpsertOptions::default().with_on_conflict(rule);
    let cases = [
        (by(OnConflict::Replace), ["1 NULL 4", "2 NULL 6", "3 z 2"]),
        (by(OnConflict::Keep), ["1 a 5", "2 b 9", "3 y 2"]),
        (by(OnConflict::Patch), ["1 x 4", "2 b 6", "3 z 2"]),
        (by(OnConflict::Replace).with_ordering_column("n"), ["1 x 7", "2 b 9", "3 z 2"]),
    ];
    let lake = place.with(TABLE).await;
    for (options, expected) in &cases {
        for (is_flushed, batch_size) in [(false, 1), (false, 5), (true, 1), (true, 5)] {
            lake.run("TRUNCATE t; INSERT INTO t VALUES (1, 'a', 5), (2, 'b', 9)").await;
            for batch in events.chunks(batch_size) {
                if is_flushed {
                    lake.flush_inlined_data().await.unwrap();
                }
                lake.upsert_with("t", rows(json!(batch)), options).await.unwrap();
            }
            assert_eq!(lake.run(ALL).await, expected, "{options:?}, {is_flushed}, {batch_size}");
        }
    }
    assert_sound(&lake).await;
}

async fn a_change_batch_is_one_commit_and_applies_once(place: Place) {
    let lake = place.with(&format!("{TABLE}; INSERT INTO t VALUES (1, 'a', 1), (2, 'b', 1), (3, 'c', 5)")).await;
    let options = UpsertOptions::default().with_operation_column("op").with_ordering_column("n");
    let batch = || {
        rows(json!([
            {"op": "u", "id": 1, "name": "A", "n": 2},
            {"op": "DELETE", "id": 2, "n": 2},
            {"op": "d", "id": 3, "n": 2},
            {"op": "insert", "id": 4, "name": "d", "n": 2},
            {"op": "c", "id": 5, "name": "gone", "n": 2},
            {"op": "d", "id": 5, "n": 3},
            {"op": "d", "id": 6, "n": 3},
        ]))
    };
    let snapshot = lake.upsert_once("stream", 7, "t", batch(), &options).await.unwrap().unwrap().0;
    assert_eq!(lake.run(ALL).await, ["1 A 2", "3 c 5", "4 d 2"]);
    let feed = format!("SELECT change_type, id, name FROM table_changes('t', {snapshot}, {snapshot}) ORDER BY 2, 1");
    assert_eq!(lake.run(&feed).await, ["update_postimage 1 A", "update_preimage 1 a", "delete 2 b", "insert 4 d"]);
    assert!(place.objects().is_empty());

    lake.delete_keys("t", ids([4, 9])).await.unwrap();
    assert_eq!(place.open().await.upsert_once("stream", 7, "t", batch(), &options).await.unwrap(), None);
    assert_eq!(lake.run(ALL).await, ["1 A 2", "3 c 5"]);

    // A batch that changes no row still moves the position.
    lake.upsert_once("stream", 8, "t", rows(json!([{"op": "d", "id": 6, "n": 3}])), &options).await.unwrap();
    assert_eq!(lake.producers().await.unwrap()["stream"], 8);
}

async fn bad_rows_change_nothing(place: Place) {
    let lake =
        place.with(&format!("{TABLE}; ALTER TABLE t ALTER n SET NOT NULL; CREATE TABLE plain (id BIGINT)")).await;
    let (before, plain) = (lake.upsert("t", row(1, 1)).await.unwrap(), UpsertOptions::default);
    for (bad, options, kind, naming) in [
        (json!({"id": null, "n": 1}), plain(), ErrorKind::Invalid, r#""id""#),
        (json!({"n": 1}), plain(), ErrorKind::Invalid, r#"key column "id""#),
        (json!({"id": 2}), plain(), ErrorKind::Invalid, r#""n""#),
        (json!({"id": 1, "n": null}), plain(), ErrorKind::Invalid, r#""n""#),
        (json!({"id": 1, "nope": 1}), plain(), ErrorKind::Invalid, "nope"),
        (json!({"id": 1, "n": 1, "op": "x"}), plain().with_operation_column("op"), ErrorKind::Invalid, "x is none of"),
        (json!({"id": 1, "n": 1}), plain().with_ordering_column("name"), ErrorKind::Invalid, "ordering column"),
    ] {
        let batch = rows(json!([{"id": 3, "n": 3, "name": "c"}, bad]));
        let batch = if bad.get("op").is_some() { rows(json!([bad])) } else { batch };
        assert_error(lake.upsert_with("t", batch, &options).await, kind, naming);
    }
    assert_error(lake.upsert("plain", ids([1])).await, ErrorKind::Invalid, "no primary key");
    assert_eq!(lake.current_snapshot().await.unwrap(), before);
}

async fn a_transaction_upserts_over_its_own_rows(place: Place) {
    let lake = place.with(&format!("{TABLE}; INSERT INTO t (id, name) SELECT value, 'old' FROM range(50)")).await;
    let mut transaction = lake.begin().await.unwrap();
    transaction.append("t", ids(50..100)).await.unwrap();
    for (id, n) in [(1, 1), (1, 2), (60, 3), (60, 4), (100, 5), (100, 6)] {
        transaction.upsert("t", row(id, n)).await.unwrap();
    }
    transaction.delete_keys("t", ids((0..100).filter(|id| ![1, 60].contains(id)))).await.unwrap();
    assert_eq!(lake.one("SELECT count(*) FROM t").await, "50");
    transaction.commit().await.unwrap();
    assert_eq!(lake.run(ALL).await, ["1 old 2", "60 NULL 4", "100 NULL 6"]);
    assert_sound(&lake).await;
}
