//! Users' text stays text, and their secrets stay secret.

use std::sync::Arc;

use parking_lot::Mutex;
use rowlake::{ErrorKind, Lake};

use crate::support::{Place, Sql, assert_sound, files_under, ids, seeds};

on_both!(any_text_comes_back_from_every_place, nul_is_kept_in_values_and_refused_elsewhere);

const PIECES: [&str; 22] = [
    "'",
    "\"",
    "\\",
    ";",
    "--",
    "/*",
    "..",
    "/",
    "../../x",
    "$1",
    "?1",
    "%",
    "%2F",
    "=",
    ",",
    " ",
    "\n",
    "é",
    "{",
    "`",
    "'); DROP TABLE ducklake_snapshot; --",
    "\"); DROP TABLE ducklake_table; --",
];

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// Gives a text to everything that takes one, and returns the queries that should find it.
async fn store(lake: &Lake, text: &str) -> Vec<String> {
    let (name, value) = (quoted(text), literal(text));
    let (table, view) = (format!("{name}.{name}"), format!("{name}.v"));
    lake.run(&format!(
        "BEGIN; CALL set_commit_message({value}, {value}, extra_info => {value}); CALL set_producer({value}, 1);
         CREATE SCHEMA {name};
         CREATE TABLE {table} (id BIGINT, {name} VARCHAR DEFAULT {value}, s STRUCT({name} VARCHAR))
             PARTITIONED BY ({name}) TBLPROPERTIES ({} = {value});
         COMMENT ON TABLE {table} IS {value}; COMMENT ON COLUMN {table}.id IS {value};
         CREATE VIEW {view} AS SELECT {value} AS {name}; CREATE MACRO {name}.m() AS {value};
         INSERT INTO {table} VALUES (0, {value}, {{{value}: {value}}});
         COMMIT; CALL create_tag({value})",
        quoted(&format!("key{text}"))
    ))
    .await;
    for rows in [1..2, 2..30] {
        lake.append(&table, ids(rows)).await.unwrap();
    }
    let of_table = format!("WHERE table_schema = {value} AND table_name = {value}");
    vec![
        format!("SELECT DISTINCT {name} FROM {table} WHERE {name} = {value}"),
        format!("SELECT s[{value}] FROM {table} AT (TAG => {value})"),
        format!("SELECT {name} FROM {view}"),
        format!("SELECT {}", literal(text)),
        format!("SELECT column_name FROM information_schema.columns {of_table} AND ordinal_position = 2"),
        format!("SELECT table_comment FROM information_schema.tables {of_table}"),
        format!("SELECT column_comment FROM information_schema.columns {of_table} AND ordinal_position = 1"),
        format!("SELECT author FROM snapshots() WHERE commit_message = {value} AND commit_extra_info = {value}"),
    ]
}

async fn any_text_comes_back_from_every_place(place: Place) {
    for mut seed in seeds() {
        let (place, copy) = (place.another(), place.another());
        let mixed = Vec::from_iter((0..8).map(|_| (0..4).map(|_| seed.pick(PIECES)).collect::<String>()));
        let mut texts = seed.sample(PIECES.map(String::from).into_iter().chain(mixed), 6);
        texts.extend([PIECES.concat(), "..".repeat(200)]);
        texts.sort();
        texts.dedup();
        let (lake, mut queries) = (place.open().await, Vec::new());
        for text in &texts {
            queries.extend(store(&lake, text).await.into_iter().map(|query| (query, text)));
        }
        let backup = place.folder.path().join("backup");
        lake.backup(&backup).await.unwrap();
        lake.checkpoint().await.unwrap();
        for lake in [place.open().await, copy.builder().restore(&backup).await.unwrap()] {
            for (query, text) in &queries {
                assert_eq!(lake.run(query).await, [&***text], "{query}");
            }
            assert!(lake.producers().await.unwrap().keys().eq(&texts) && lake.tags().await.unwrap().keys().eq(&texts));
            assert_sound(&lake).await;
        }
        // Each file is in its schema's, its table's and any partition's folder, and none is anywhere else.
        place.assert_no_orphans().await;
        for file in files_under(place.folder.path()).iter().filter(|file| !file.starts_with(&backup)) {
            let depth = file.strip_prefix(place.data_path()).map(|within| within.components().count());
            let is_catalog =
                file.parent() == Some(place.folder.path()) && file.to_str().unwrap().starts_with(&place.catalog);
            assert!(matches!(depth, Ok(3 | 4)) || is_catalog, "{file:?}");
        }
    }
}

async fn nul_is_kept_in_values_and_refused_elsewhere(place: Place) {
    let lake = place.with("CREATE TABLE t (v VARCHAR); INSERT INTO t VALUES ('a\0;b')").await;
    let before = lake.current_snapshot().await.unwrap();
    for statement in [
        "CREATE SCHEMA \"a\0\"",
        "CREATE TABLE \"a\0\" (v INT)",
        "ALTER TABLE t RENAME v TO \"a\0\"",
        "ALTER TABLE t ADD s STRUCT(\"a\0\" INT)",
        "ALTER TABLE t ADD w VARCHAR DEFAULT 'a\0'",
        "ALTER TABLE t SET TBLPROPERTIES (owner = 'a\0')",
        "ALTER TABLE t SET TBLPROPERTIES (\"a\0\" = 'a')",
        "COMMENT ON TABLE t IS 'a\0'",
        "COMMENT ON COLUMN t.v IS 'a\0'",
        "CREATE VIEW w AS SELECT 'a\0'",
        "CREATE VIEW w (\"a\0\") AS SELECT 1",
        "CREATE MACRO m() AS 'a\0'",
        "CREATE MACRO m(\"a\0\") AS 1",
        "CREATE MACRO m(a := 'a\0') AS a",
        "CALL create_tag('a\0')",
        "BEGIN; CALL set_producer('a\0', 1)",
        "BEGIN; CALL set_commit_message('a\0', 'b')",
    ] {
        let error = lake.attempt(statement).await.expect_err(statement);
        assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains("NUL"), "{statement:?}: {error:?}");
    }
    assert_eq!(lake.current_snapshot().await.unwrap(), before);
    lake.run("CREATE TABLE u PARTITIONED BY (v) AS FROM t").await;
    for sql in ["FROM t", "CALL flush_inlined_data(); FROM t WHERE v > 'a'", "FROM u WHERE v = 'a\0;b'"] {
        assert_eq!(place.open().await.one(sql).await, "a\0;b");
    }
}

#[tokio::test]
async fn a_name_that_could_be_misprinted_is_refused_where_it_would_be() {
    let lake = Lake::temporary().await.unwrap();
    lake.run(r#"CREATE MACRO m(x) AS x; CREATE TABLE t ("a""""b" INT DEFAULT 1, "a""b" INT DEFAULT 2, "c\"" --" INT)"#)
        .await;
    assert_eq!(
        lake.one(r#"INSERT INTO t DEFAULT VALUES; SELECT "a""""b", "a""b", "c\"" --" FROM t"#).await,
        "1 2 NULL"
    );
    assert_eq!(lake.one(r#"SELECT m("a""b") FROM t"#).await, "2");
    assert_eq!(lake.one(r#"SELECT "a""""b", m(0), "c\"" --" FROM t"#).await, "1 0 NULL");
    assert_eq!(lake.one(r#"CREATE MACRO n() AS TABLE SELECT "a""""b" FROM t; FROM n()"#).await, "1");
    lake.fails(r#"ALTER TABLE t SET SORTED BY ("a""""b")"#, ErrorKind::Unsupported, "has a quote after").await;
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl std::io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// Runs work on this thread with all that it traces going to a log, and returns that and the work's own words.
async fn all_said(work: impl Future<Output = String>) -> String {
    let (log, spans) = (Log::default(), tracing_subscriber::fmt::format::FmtSpan::NEW);
    let (writer, format) = (log.clone(), tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE));
    let _default =
        tracing::subscriber::set_default(format.with_span_events(spans).with_writer(move || writer.clone()).finish());
    work.await + &String::from_utf8_lossy(&log.0.lock())
}

fn words<T: std::fmt::Debug>(outcome: rowlake::Result<T>) -> String {
    let error = outcome.unwrap_err();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    causes.map(|error| format!("{error} {error:?}\n")).collect()
}

#[tokio::test]
async fn a_mistyped_password_is_not_repeated() {
    let (lake, place) = (Lake::temporary().await.unwrap(), Place::sqlite());
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let said = all_said(async {
        let mut said = String::new();
        for catalog in [
            format!(" postgres://ann:hunter2@{closed}/db"),
            format!("postgres//ann:hunter2@{closed}/db"),
            format!("sqlite://ann:hunter2@{closed}/db"),
            format!("postgres://ann%3Ahunter2@{closed}/db"),
            format!("postgres://{closed}/db&password=hunter2"),
            format!("postgres:host=127.0.0.1 port={} user=ann,password=hunter2", closed.port()),
        ] {
            said += &words(Lake::open(catalog).await);
        }
        let store = Arc::new(rowlake::object_store::memory::InMemory::new());
        for data_path in ["mem://ann:hunter2@box/lake", "mem://box/lake?sig=hunter2"] {
            said += &words(place.builder().with_store(store.clone()).with_data_path(data_path).open().await);
        }
        said += &words(lake.backup("mem://ann:hunter2@box/backup").await);
        for statement in [
            "FROM read_parquet('mem:/ann:hunter2@box/x')",
            "FROM 'mem://ann:hunter2@box/x'",
            "SET s3_secret_access_key 'hunter2'",
            "SET s3_secret_access_key = 'hunter2'",
            "SET s3_session_token 'hunter2'",
            "CREATE USER ann PASSWORD 'hunter2'",
            "CREATE SECRET (TYPE s3, SECRET 'hunter2')",
            "ATTACH 'postgres:password=hunter2' AS other",
        ] {
            said += &words(lake.attempt(statement).await);
        }
        said
    });
    let said = said.await;
    assert!(said.contains("***") && !said.contains("hunter2"), "{said}");
}

on_both!(neither_the_password_nor_a_files_key_is_shown);

async fn neither_the_password_nor_a_files_key_is_shown(place: Place) {
    let said = all_said(async {
        let lake = place.builder().encrypted(true).open().await.unwrap();
        lake.run("CREATE TABLE t AS FROM range(50); DELETE FROM t WHERE value < 20").await;
        lake.backup(place.folder.path().join("backup")).await.unwrap();
        let frame = lake.session().sql("FROM t").await.unwrap();
        let plans = format!("{frame:?} {:?}", frame.clone().create_physical_plan().await);
        let explained = lake.run("EXPLAIN ANALYZE VERBOSE FROM t").await.concat();
        std::fs::write(&place.objects()[0], "").unwrap();
        let damaged = words(place.open().await.attempt("FROM t").await);
        format!("{lake:?} {plans} {explained} {damaged} {:?}", lake.verify(true).await)
    });
    let said = said.await;
    let mut secrets = place
        .raw("SELECT encryption_key FROM ducklake_data_file UNION SELECT encryption_key FROM ducklake_delete_file")
        .await;
    secrets.extend(url::Url::parse(&place.catalog).ok().and_then(|url| Some(url.password()?.to_owned())));
    assert!(secrets.len() >= 2 && secrets.iter().all(|secret| !said.contains(secret)), "{said}");
}
