//! Statements that name a few rows by their keys skip the optimizer, and give what they would with it.

use rowlake::datafusion::prelude::{col, lit};
use rowlake::{ErrorKind, Prepared, Session};

use crate::support::store::TestStore;
use crate::support::{Place, Sql, assert_error, cells, lines, seeds};

on_both!(they_agree_with_the_optimized_plans);

const COLUMNS: &str = "(id BIGINT PRIMARY KEY, n INT, s VARCHAR, f DOUBLE, j JSON, l INT[], at TIMESTAMPTZ)
    TBLPROPERTIES (parquet_row_group_size = 9000)";
const ROWS: &str =
    "SELECT i, nullif(i % 7, 3), 'a text that is long ' || i, CASE WHEN i % 5 = 0 THEN 'nan'::DOUBLE ELSE i END,
    '{\"a\":' || i || '}', [i], TIMESTAMPTZ '2026-01-01' + i * INTERVAL 1 HOUR FROM range(20000) r(i)";

/// `#` is the table, and `$` one of a few keys.
const QUERIES: [&str; 12] = [
    "FROM # WHERE id = $",
    "SELECT s, id, s AS again, NULL, 1.5 FROM # x WHERE x.id = $",
    "SELECT 1 FROM # WHERE $ = id",
    "SELECT n + 1, upper(s), j->>'a', at::DATE, l[1], f = 'nan'::DOUBLE, at FROM # WHERE id IN ($, $ + 1, NULL, $)",
    "SELECT id FROM # WHERE id IN ($, 8999, 9000, 19999, 20000)",
    "SELECT id FROM # WHERE (id = $ OR id = 0) AND n IS NOT NULL AND f >= 0",
    "SELECT id FROM # WHERE id = $ AND 10 // n > 1 AND n <> 0",
    "SELECT id FROM # WHERE id = $ AND id = 0",
    "SELECT id FROM # WHERE id = $ LIMIT 1",
    "SELECT id FROM # WHERE id = $ LIMIT 5 OFFSET 1",
    "SELECT 10 // n, regexp_replace(s, 'a', 'b') FROM # WHERE id = $",
    "SELECT (SELECT max(id) FROM #), rowid >= 0 FROM # WHERE id = $",
];
const CHANGES: [&str; 12] = [
    "UPDATE # SET n = coalesce(n, 0) + 1, s = s || '!' WHERE id = $",
    "UPDATE # SET id = id + 1 WHERE id = $",
    "UPDATE # x SET f = DEFAULT WHERE x.id IN ($, 9000) AND n > 2 RETURNING id, f, s",
    "DELETE FROM # WHERE id = $",
    "DELETE FROM # WHERE id IN ($, 19999) RETURNING *",
    "INSERT INTO # (id, n) VALUES ($, 1) ON CONFLICT DO NOTHING",
    "ALTER TABLE # ALTER n SET TYPE BIGINT",
    "ALTER TABLE # DROP COLUMN s; ALTER TABLE # ADD COLUMN s VARCHAR DEFAULT 'new $'",
    "CALL flush_inlined_data()",
    "SET TimeZone = 'Asia/Tokyo'",
    "BEGIN",
    "COMMIT",
];

async fn outcome(session: &mut Session, sql: &str) -> Result<Vec<String>, ErrorKind> {
    let mut rows = session.attempt(sql).await.map_err(|error| error.kind())?;
    rows.sort();
    Ok(rows)
}

async fn they_agree_with_the_optimized_plans(place: Place) {
    let lake = place.open().await;
    for (run, mut seed) in seeds().enumerate() {
        let (mut direct, mut planned, names) = (lake.session(), lake.session(), [format!("a{run}"), format!("b{run}")]);
        planned.run("SET datafusion.optimizer.max_passes = 0").await;
        for name in &names {
            lake.run(&format!("CREATE TABLE {name} {COLUMNS}; INSERT INTO {name} {ROWS}")).await;
        }
        let changes = [seed.sample(CHANGES, CHANGES.len()), seed.sample(CHANGES, 6)].concat();
        for change in changes {
            for sql in [vec![change], seed.sample(QUERIES, 4)].concat() {
                let sql = sql.replace('$', seed.pick(["0", "7", "8", "8192", "17000"]));
                let [own, other] = names.each_ref().map(|name| sql.replace('#', name));
                let (found, expected) = (outcome(&mut direct, &own).await, outcome(&mut planned, &other).await);
                assert!(found == expected || sql.starts_with("CALL"), "{sql}: {found:?}, not {expected:?}");
            }
        }
        let all = |name| format!("SELECT count(*), sum(id), sum(n), count(f), sum(length(s)) FROM {name}");
        assert_eq!(direct.one(&all(&names[0])).await, planned.one(&all(&names[1])).await);
    }
}

#[tokio::test]
async fn a_row_that_is_asked_for_again_is_read_from_no_file() {
    let place = Place::sqlite();
    let (lake, store) = TestStore::lake(&place).await;
    lake.run(&format!("CREATE TABLE t {COLUMNS}; INSERT INTO t {ROWS}")).await;
    for _ in 0..4 {
        assert_eq!(lake.one("SELECT s, f FROM t WHERE id = 17500").await, "a text that is long 17500 NaN");
    }
    store.files_read();
    let scans = lake.metrics().files_read;
    assert_eq!(lake.one("SELECT s, f FROM t WHERE id = 17501").await, "a text that is long 17501 17501.0");
    assert_eq!(lake.one("DELETE FROM t WHERE id = 5").await, "1");
    assert_eq!((store.files_read(), lake.metrics().files_read), (0, scans));
}

#[tokio::test]
async fn the_frame_is_like_any_other() {
    let place = Place::sqlite();
    let lake = place.with("CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (1, 10), (2, 0)").await;
    let mut session = lake.session();
    let frame = session.sql("FROM t WHERE id IN (1, 2)").await.unwrap();
    let failing = session.sql("SELECT 9223372036854775807 + n FROM t WHERE id = 1").await.unwrap();
    lake.run("DELETE FROM t").await;
    assert_eq!(frame.clone().count().await.unwrap(), 2);
    assert_eq!(lines(frame.clone().filter(col("n").gt(lit(0.5))).unwrap()).await.unwrap(), ["1 10"]);
    assert_eq!(
        lines(frame.clone().select([col("n") + lit(1_i64)]).unwrap().limit(1, None).unwrap()).await.unwrap().len(),
        1
    );
    assert!(cells(frame.explain(false, false).unwrap()).await.unwrap().concat().concat().contains("FilterExec"));
    assert_eq!(lines(failing).await.unwrap_err().kind(), ErrorKind::Invalid);
}

#[tokio::test]
async fn a_prepared_statement_follows_the_lake() {
    let place = Place::sqlite();
    let lake = place.with("CREATE TABLE t (id INT PRIMARY KEY, n INT)").await;
    let [insert, by_id, total, constant] =
        ["INSERT INTO t (id, n) VALUES ($1, 5)", "FROM t WHERE id = $1", "SELECT sum(n) + $1 FROM t", "SELECT $1, 'a'"]
            .map(|sql| Prepared::new(sql).unwrap());
    let mut session = lake.session();
    let mut fetch = async |statement: &Prepared, value: i64| {
        let batches = session.fetch(statement, &[value.into()]).await?;
        let frames =
            batches.into_iter().map(|batch| rowlake::datafusion::prelude::SessionContext::new().read_batch(batch));
        Ok::<_, rowlake::Error>(
            futures::future::try_join_all(frames.map(|frame| lines(frame.unwrap()))).await?.concat(),
        )
    };
    assert!(fetch(&by_id, 1).await.unwrap().is_empty());
    assert_eq!(fetch(&insert, 1).await.unwrap(), ["1"]);
    assert_eq!(fetch(&by_id, 1).await.unwrap(), ["1 5"]);
    assert!(fetch(&by_id, (1 << 32) + 1).await.unwrap().is_empty());
    place.open().await.run("ALTER TABLE t ADD COLUMN s VARCHAR DEFAULT 'x'; UPDATE t SET n = 6").await;
    assert_eq!(fetch(&by_id, 1).await.unwrap(), ["1 6 x"]);
    assert_eq!(fetch(&total, 1).await.unwrap(), ["7"]);
    assert_eq!(fetch(&constant, 3).await.unwrap(), ["3 a"]);
    lake.run("DROP TABLE t").await;
    assert_error(fetch(&by_id, 1).await, ErrorKind::NotFound, "t");
    lake.close().await.unwrap();
    assert!(fetch(&constant, 3).await.unwrap_err().to_string().contains("closed"));
    assert_error(session.fetch(&by_id, &[]).await, ErrorKind::Invalid, "parameter");
    assert_error(Prepared::new("SELECT 1; SELECT 2"), ErrorKind::Invalid, "exactly one");
}
