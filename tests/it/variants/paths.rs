//! What is read for one path of a variant, or one field of a struct.

use std::sync::atomic::Ordering::SeqCst;

use rowlake::ErrorKind;
use rowlake::datafusion::prelude::SessionContext;

use crate::support::store::TestStore;
use crate::support::{Place, Sql, files_kept};

on_both!(a_structs_field_prunes_files, a_field_is_found_after_alterations);

#[tokio::test]
async fn a_path_is_read_alone_and_prunes_row_groups() {
    for cast in ["", "::VARIANT"] {
        let place = Place::sqlite();
        let (lake, store) = TestStore::lake(&place).await;
        lake.run(&format!(
            "CALL set_option('parquet_row_group_size', 5000);
             CREATE TABLE t AS SELECT n AS id,
                 {{'n': n, 'padding': md5(n::VARCHAR) || md5((-n)::VARCHAR), 'owner': {{'name': lpad(n::VARCHAR, 5, '0')}}}}{cast} AS p
             FROM range(50000) r(n) ORDER BY n"
        ))
        .await;
        let cost = async |query: &str, answer: &str| {
            // The first run may load the footer.
            for _ in 0..2 {
                store.bytes_read.store(0, SeqCst);
                assert_eq!(lake.one(query).await, answer, "{query} of a struct{cast}");
            }
            store.bytes_read.load(SeqCst)
        };
        let padding = cost("SELECT max(length(p.padding::VARCHAR)) FROM t", "64").await;
        let numbers = cost("SELECT sum(p.n::BIGINT) FROM t", "1249975000").await;
        let names = cost("SELECT count(DISTINCT p.owner.name) FROM t", "50000").await;
        assert!(numbers.max(names) * 4 < padding, "{numbers} and {names} of {padding} bytes of a struct{cast}");

        for (query, answer) in [
            ("SELECT max(e.p.n::BIGINT) FROM (FROM t) e JOIN range(3) r(n) ON e.p.n::BIGINT = r.n", "2"),
            ("SELECT count(*) FROM range(3) r(n) WHERE n + 49998 IN (SELECT p.n::BIGINT FROM t)", "2"),
            ("SELECT count(*) FROM t WHERE p.n::BIGINT NOT IN (FROM range(3))", "49997"),
            ("SELECT p.n::BIGINT FROM t QUALIFY row_number() OVER (ORDER BY p.n::BIGINT DESC) = 2", "49998"),
        ] {
            assert!(cost(query, answer).await <= numbers * 2, "{query} of a struct{cast}");
        }
        lake.run("CREATE VIEW w AS SELECT p.n, p.owner FROM t").await;
        for (filter, column) in [("n = 12345", numbers), ("owner.name = '12345'", names)] {
            let bytes = cost(&format!("SELECT count(*) FROM w WHERE {filter}"), "1").await;
            assert!(bytes * 5 < column, "{filter} read {bytes} of {column} bytes through a view of a struct{cast}");
        }
        for (filter, count, column, groups) in [
            ("p.n = 12345", "1", numbers, 1),
            ("p.n::BIGINT >= 44000", "6000", numbers, 2),
            ("p.n BETWEEN 100 AND 199", "100", numbers, 1),
            ("p.n IN (1, 49999)", "2", numbers, 2),
            ("p.n < -1", "0", numbers, 0),
            ("p.owner.name = '12345'", "1", names, 1),
            ("p['owner']['name']::VARCHAR < '00010'", "10", names, 1),
        ] {
            let bytes = cost(&format!("SELECT count(*) FROM t WHERE {filter}"), count).await;
            assert!(bytes * 10 <= column * groups * 3 / 2, "{filter} read {bytes} of {column} bytes of a struct{cast}");
        }

        // Few deleted rows are skipped, and many are masked.
        for (deleted, answer) in [("id IN (7, 12346)", "9 111099"), ("id % 3 = 0", "6 74064")] {
            lake.run(&format!("DELETE FROM t WHERE {deleted}")).await;
            let bytes =
                cost("SELECT count(*), sum(p.n::BIGINT) FROM t WHERE p.n BETWEEN 12340 AND 12349", answer).await;
            assert!(bytes * 5 < numbers, "{bytes} of {numbers} bytes of a struct{cast} without {deleted}");
        }
    }
}

#[tokio::test]
async fn a_value_of_another_type_keeps_its_row_group() {
    let place = Place::sqlite();
    let value = "CASE n WHEN 150 THEN '9000.5' WHEN 250 THEN '\"9001\"' WHEN 350 THEN '\"many\"' ELSE n::VARCHAR END";
    let lake = place
        .with(&format!(
            "CALL set_option('parquet_row_group_size', 100);
             CREATE TABLE t AS SELECT n AS id, ('{{\"n\": ' || {value} || '}}')::JSON::VARIANT AS v FROM range(500) r(n) ORDER BY n"
        ))
        .await;
    assert_eq!(lake.run("SELECT id FROM t WHERE TRY_CAST(v.n AS DOUBLE) > 1000 ORDER BY id").await, ["150", "250"]);
    assert_eq!(lake.one("SELECT id FROM t WHERE v.n = 'many'").await, "350");
    lake.fails("SELECT id FROM t WHERE v.n::DOUBLE > 1000", ErrorKind::Invalid, "many").await;
    // A cast fails only for a row that gets to it.
    assert_eq!(lake.one("SELECT max(v.n::DOUBLE) FROM t WHERE id % 1000 <> 350").await, "9001.0");
    assert_eq!(lake.one("SELECT max(CASE WHEN id <> 350 THEN v.n::DOUBLE END) FROM t").await, "9001.0");
}

#[tokio::test]
async fn paths_of_one_name_stay_apart() {
    for cast in ["", "::VARIANT"] {
        let place = Place::sqlite();
        let create =
            |name, n| format!("CREATE TABLE {name} AS SELECT n AS id, {{'n': {n}}}{cast} AS p FROM range(100) r(n)");
        let lake = place.with(&[create("t", "n"), create("u", "n + 99")].join(";")).await;
        lake.run("CREATE VIEW w AS SELECT id, p AS q FROM t").await;
        for from in [
            "(SELECT t.p AS a, u.p AS b FROM t JOIN u ON t.p.n::INT = u.p.n::INT - 1 WHERE u.id = 0)",
            "(SELECT x.p AS a, y.p AS b FROM t x FULL JOIN t y ON x.p.n::INT = y.p.n::INT - 1 WHERE x.id = 98)",
            "(SELECT p AS a FROM t WHERE id = 98), (SELECT p AS b FROM t WHERE id = 99)",
            "(SELECT q AS a FROM w WHERE id = 98), (SELECT q AS b FROM w WHERE id = 99)",
            "(WITH c AS (FROM t) SELECT x.p AS a, y.p AS b FROM c x, c y WHERE x.id = 98 AND y.id = 99)",
            "(SELECT lag(p) OVER (ORDER BY p.n::INT) AS a, p AS b FROM t ORDER BY p.n::INT DESC LIMIT 1)",
            "(SELECT p AS a, (SELECT y.p FROM t y WHERE y.p.n::INT = t.p.n::INT + 1) AS b FROM t WHERE id = 98)",
        ] {
            assert_eq!(lake.one(&format!("SELECT b.n::INT, a.n::INT FROM {from}")).await, "99 98", "{from}{cast}");
        }
        if cast.is_empty() {
            let context = SessionContext::new();
            lake.register(&context, "lake").unwrap();
            let both = "(SELECT p AS a FROM lake.main.t WHERE id = 98), (SELECT p AS b FROM lake.main.t WHERE id = 99)";
            assert_eq!(context.one(&format!("SELECT b['n'], a['n'] FROM {both}")).await, "99 98");
        }
    }
}

#[tokio::test]
async fn equal_values_are_one_group_however_they_are_stored() {
    let place = Place::sqlite();
    let lake = place.with("CREATE TABLE t (v VARIANT)").await;
    for value in ["1::INT", "1::BIGINT", "1.00", "'1'", "true", "0::DOUBLE", "'-0'::DOUBLE", "NULL::INT"] {
        for count in [1, 100] {
            lake.run(&format!("INSERT INTO t SELECT {{'k': {value}}}::VARIANT FROM range({count})")).await;
        }
    }
    for (keys, total) in [("v.k", None), ("ROLLUP (v.k)", Some("NULL 808"))] {
        let query =
            format!("SELECT k::JSON::VARCHAR, n FROM (SELECT v.k, count(*) AS n FROM t GROUP BY {keys}) ORDER BY 1, 2");
        let groups = ["\"1\" 101", "0 202", "1 303", "true 101", "NULL 101"];
        assert_eq!(lake.run(&query).await, Vec::from_iter(groups.into_iter().chain(total)));
    }
    assert_eq!(lake.one("SELECT count(*) FROM (SELECT DISTINCT v FROM t)").await, "5");
}

async fn a_structs_field_prunes_files(place: Place) {
    let writer = place.with("CREATE TABLE t (s STRUCT(month INT, place STRUCT(name VARCHAR)))").await;
    for month in 1..=4 {
        let value = format!("{{'month': {month}, 'place': {{'name': 'p{month}'}}}}");
        writer.run(&format!("INSERT INTO t SELECT CASE WHEN n > 0 THEN {value} END FROM range(20) r(n)")).await;
    }
    writer.run("INSERT INTO t VALUES ({'month': 2, 'place': NULL})").await;
    for lake in [writer, place.open().await] {
        for (filter, count, files) in [
            ("s.month = 2", "20", "1 of 4"),
            ("s.place.name > 'p2'", "38", "2 of 4"),
            ("s.month = 5", "0", "0 of 4"),
            ("s.place.name IS NULL", "5", "4 of 4"),
        ] {
            let query = format!("SELECT count(*) FROM t WHERE {filter}");
            assert_eq!([lake.one(&query).await, files_kept(&lake, &query).await], [count, files], "{filter}");
        }
    }
}

async fn a_field_is_found_after_alterations(place: Place) {
    let lake = place
        .with(
            "CREATE TABLE t (s STRUCT(a INT, b INT));
             INSERT INTO t SELECT {'a': 1, 'b': 2} FROM range(20);
             INSERT INTO t VALUES ({'a': 1, 'b': 2}), (NULL);
             ALTER TABLE t DROP COLUMN s.a;
             ALTER TABLE t RENAME COLUMN s.b TO a;
             ALTER TABLE t ADD COLUMN s.b BIGINT;
             ALTER TABLE t ADD COLUMN v VARIANT;
             INSERT INTO t SELECT {'a': 3, 'b': 4}, {'a': 5}::VARIANT FROM range(100)",
        )
        .await;
    for (filter, count) in [
        ("s.a = 1", "0"),
        ("s.a = 2", "21"),
        ("s.b = 2", "0"),
        ("s.b = 4", "100"),
        ("s.b IS NULL", "22"),
        ("v.a = 5", "100"),
        ("v.a IS NULL", "22"),
    ] {
        assert_eq!(lake.one(&format!("SELECT count(*) FROM t WHERE {filter}")).await, count, "{filter}");
    }
}
