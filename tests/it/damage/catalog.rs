//! Nonsense in each column of each catalog table.

use std::path::Path;

use rowlake::{ErrorKind, Lake};

use super::{BYSTANDER, assert_bystander_works};
use crate::support::{Place, Sql, assert_sound, seeds};

on_both!(
    nonsense_changes_no_answer_unnoticed,
    a_damaged_inlined_value_is_named,
    bounds_that_cross_prune_nothing,
    a_senseless_row_is_kept_for_repair,
    no_table_is_compacted_while_a_row_has_lost_its_own
);

/// Table 3, with rows in each catalog table that Rowlake writes. `ADDED` is a file from elsewhere.
const VICTIM: &str = "
    CREATE SCHEMA s;
    CREATE TABLE s.t (id BIGINT, p BIGINT, n STRUCT(a INT));
    CALL add_data_files('t', 'ADDED', schema => 's', allow_missing => true);
    ALTER TABLE s.t SET PARTITIONED BY (p), SET SORTED BY (id), SET TBLPROPERTIES (owner = 'a', target_file_size = '9MB');
    COMMENT ON COLUMN s.t.id IS 'key';
    INSERT INTO s.t SELECT value, value % 2, {'a': value} FROM range(100);
    INSERT INTO s.t VALUES (200, 0, NULL); INSERT INTO s.t VALUES (201, 0, NULL);
    CALL flush_inlined_data(schema_name => 's');
    DELETE FROM s.t WHERE id < 30; DELETE FROM s.t WHERE id IN (50, 51);
    ALTER TABLE s.t ADD v BIGINT DEFAULT 7;
    INSERT INTO s.t VALUES (300, 1, {'a': 1}, 8), (301, 1, NULL, 9); UPDATE s.t SET v = 10 WHERE id = 301;
    CREATE VIEW s.w (total) AS SELECT sum(v) FROM s.t;
    CREATE MACRO s.m(a, b := 2) AS a - b;
    BEGIN; CALL set_producer('feed', 4); COMMIT;
    CALL create_tag('old', snapshot_version => 11)";

const QUERIES: [&str; 8] = [
    "SELECT rowid, * FROM s.t ORDER BY id",
    "SELECT count(*) FROM s.t",
    "SELECT id FROM s.t WHERE p = 1 AND id > 90 AND id IS NOT NULL ORDER BY id",
    "FROM s.t AT (VERSION => 9) ORDER BY id",
    "SELECT count(*), sum(id) FROM s.t AT (TAG => 'old')",
    "SELECT snapshot_id, change_type, id FROM table_changes('s', 't', 10, 16) ORDER BY 1, 2, 3",
    "FROM s.w",
    "SELECT s.m(5)",
];

/// Whatever comes of these, it is no panic and no hang.
const WORK: [&str; 9] = [
    "INSERT INTO s.t (id, p) VALUES (400, 1)",
    "INSERT INTO s.t (id, p) SELECT value, 1 FROM range(500, 520)",
    "UPDATE s.t SET v = 0 WHERE id % 3 = 0",
    "ALTER TABLE s.t ADD z INT",
    "SHOW CREATE TABLE s.t",
    "FROM snapshots(), table_info(), options(), macros(), producers(), information_schema.columns LIMIT 1",
    "OPTIMIZE s.t",
    "VACUUM RETAIN 0 HOURS",
    "DROP TABLE s.t",
];

/// A row that has lost its tie to its owner is as good as gone, so only `verify` can miss it.
const TIES: [&str; 4] = ["table_id", "macro_id", "mapping_id", "schema_id"];
/// Where NULL, or any text, makes sense.
const OPTIONAL: [&str; 10] = [
    "end_snapshot",
    "parent_column",
    "initial_default",
    "default_value",
    "partition_value",
    "row_id_start",
    "partial_max",
    "column_aliases",
    "path_is_relative",
    "mapping_id",
];
const NAMES: [&str; 8] =
    ["schema_name", "table_name", "column_name", "view_name", "macro_name", "parameter_name", "source_name", "name"];
/// Where any number is SQL, or a default that makes sense.
const SQL: [(&str, &str); 3] = [
    ("ducklake_column", "initial_default"),
    ("ducklake_macro_impl", "sql"),
    ("ducklake_macro_parameters", "default_value"),
];

/// Each catalog table and its columns, with the condition that picks the victim's rows.
async fn cells(place: &Place) -> Vec<(String, String, String)> {
    let listing = match place.postgres {
        Some(_) => {
            "SELECT table_name || ' ' || column_name FROM information_schema.columns WHERE table_schema = current_schema()"
        }
        None => {
            "SELECT m.name || ' ' || c.name FROM sqlite_master m, pragma_table_info(m.name) c WHERE m.type = 'table'"
        }
    };
    let listed = place.raw(&format!("{listing} ORDER BY 1")).await;
    let cell = |line: &String| {
        let (table, column) = line.split_once(' ')?;
        let is_users = table.starts_with("ducklake_inlined_data_3")
            && !["row_id", "begin_snapshot", "end_snapshot"].contains(&column);
        let condition = match table {
            _ if is_users || table.starts_with("ducklake_inlined_data_1") => return None,
            "ducklake_schema" => "schema_id = 2",
            "ducklake_metadata" => "scope = 'table'",
            "ducklake_snapshot" | "ducklake_snapshot_changes" => "snapshot_id IN (9, 11)",
            _ if listed.contains(&format!("{table} table_id")) => "table_id = 3",
            _ => "1 = 1",
        };
        Some((table.to_owned(), column.to_owned(), condition.to_owned()))
    };
    listed.iter().filter_map(cell).collect()
}

async fn copy(like: &Place, template: &Path) -> Place {
    let place = like.another();
    let lake = place.builder().restore(template).await.unwrap();
    // A backup has no committer, no lease, no job, no summary, no export and no file that waits for deletion.
    lake.run("INSERT INTO u FROM range(20); OPTIMIZE u; DELETE FROM u WHERE rowid > 50").await;
    place.raw("INSERT INTO ducklake_file_variant_stats (data_file_id, table_id, column_id) VALUES (0, 3, 1)").await;
    place.raw("INSERT INTO rowlake_export VALUES (3, 'delta', 0, '{}')").await;
    place.raw("INSERT INTO rowlake_export_file VALUES (3, 'delta', 0, 0, NULL, 'kept.parquet', '{}')").await;
    place.raw("INSERT INTO rowlake_lead VALUES ('scheduler', 'other', 0); INSERT INTO rowlake_job VALUES ('flush', 0, NULL)").await;
    place.raw("INSERT INTO rowlake_history VALUES (0, 0, '3')").await;
    lake.close().await.unwrap();
    place.raw("INSERT INTO rowlake_lease VALUES (1, 9000000000000000, 9999, 9999, ''); INSERT INTO rowlake_tombstone VALUES (3, '00', '1', 9, 0)").await;
    place
}

async fn answers(lake: &Lake) -> Vec<rowlake::Result<Vec<String>>> {
    futures::future::join_all(QUERIES.map(|query| lake.attempt(query))).await
}

async fn nonsense_changes_no_answer_unnoticed(place: Place) {
    let (source, template) = (Place::sqlite(), place.folder.path().join("template"));
    source.with("CREATE TABLE t AS SELECT value AS id, 0 AS p FROM range(1000, 1020)").await;
    let victim = VICTIM.replace("ADDED", source.objects()[0].to_str().unwrap());
    place.with(&format!("{BYSTANDER}; {victim}")).await.backup(&template).await.unwrap();
    let sound = copy(&place, &template).await;
    let right: Vec<_> = answers(&sound.open().await).await.into_iter().map(Result::unwrap).collect();
    assert_sound(&sound.open().await).await;

    let mut cases = Vec::new();
    for (table, column, condition) in cells(&sound).await {
        let rows = sound.raw(&format!("SELECT 1 FROM {table} WHERE {condition}")).await.len() as i64;
        // The inlined tables of earlier layouts are empty.
        assert!(rows > 0 || table.starts_with("ducklake_inlined_data_3"), "{table} has no row to damage");
        let makes_sense = |value: &str| match value {
            _ if value.parse::<i64>().is_ok() && SQL.contains(&(&*table, &*column)) => true,
            "NULL" => OPTIONAL.contains(&&*column),
            _ => NAMES.contains(&&*column) && table != "ducklake_inlined_data_tables",
        };
        let is_id = TIES.contains(&&*column) || column.ends_with("file_id") || column == "parent_column";
        let values = ["NULL", "-7", "9223372036854775807", "'non''sense'"].into_iter().chain(is_id.then_some("999"));
        let values = values.filter(|value| rows > 0 && !makes_sense(value));
        cases.extend(values.map(|value| (table.clone(), format!("{column} = {value}"), condition.clone(), rows)));
    }
    let (mut failures, mut tried) = (Vec::new(), 0);
    for mut seed in seeds() {
        for (table, assignment, condition, rows) in seed.sample(&cases, 20) {
            let (damaged, id) =
                (copy(&place, &template).await, if place.postgres.is_some() { "ctid" } else { "rowid" });
            let row = format!("SELECT {id} FROM {table} WHERE {condition} LIMIT 1 OFFSET {}", seed.within(0..*rows));
            let case = format!("UPDATE {table} SET {assignment} WHERE {id} = ({row})");
            // The database itself refuses some nonsense.
            if damaged.try_raw(&case).await.is_ok() {
                let is_tie = TIES.iter().any(|tie| assignment.starts_with(tie));
                failures
                    .extend(judge(&damaged, &case, is_tie, &right).await.map(|failure| format!("{case}: {failure}")));
                tried += 1;
            }
            damaged.discard().await;
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    println!("{tried} damaged catalogs");
}

/// What is wrong with how a damaged lake behaves.
async fn judge(place: &Place, case: &str, is_tie: bool, right: &[Vec<String>]) -> Option<String> {
    let lake = match place.builder().open().await {
        Ok(lake) => lake,
        // These say what the whole lake is.
        Err(error) if case.contains("rowlake_meta") && error.to_string().contains("catalog") => return None,
        Err(error) if case.contains("SET snapshot_id") && error.to_string().contains("ducklake_snapshot") => {
            return None;
        }
        Err(error) => return Some(format!("opening gave {error:?}")),
    };
    let is_reported = match lake.verify(true).await {
        Ok(faults) => !faults.is_empty(),
        Err(error) => return Some(format!("verify gave {error:?}")),
    };
    for ((query, answer), right) in QUERIES.iter().zip(answers(&lake).await).zip(right) {
        let places = ["ducklake", "rowlake_", "s.t", "s.w", "s.m", "file ", "snapshot ", "tag "];
        match answer {
            Ok(rows) if rows == *right || (is_tie && is_reported) => {}
            Ok(_) => return Some(format!("{query} changed its answer")),
            Err(_) if is_tie && is_reported => {}
            Err(error)
                if error.kind() != ErrorKind::Internal && places.iter().any(|at| error.to_string().contains(at)) => {}
            Err(error) => return Some(format!("{query} gave {error:?}")),
        }
    }
    for statement in WORK {
        if let Err(error) = lake.attempt(statement).await
            && error.kind() == ErrorKind::Internal
        {
            return Some(format!("{statement} gave {error:?}"));
        }
    }
    if !case.contains("SET snapshot_id") || !case.contains("ducklake_snapshot ") {
        assert_bystander_works(&lake, case).await;
    }
    None
}

async fn bounds_that_cross_prune_nothing(place: Place) {
    place.with("CREATE TABLE t AS SELECT value AS id FROM range(100)").await;
    place.raw("UPDATE ducklake_file_column_stats SET max_value = '-7'").await;
    assert_eq!(place.open().await.one("SELECT count(*) FROM t WHERE id > 90").await, "9");
}

async fn a_damaged_inlined_value_is_named(place: Place) {
    place.with("CREATE TABLE t AS SELECT DATE '2024-01-01' AS day; CREATE TABLE u AS SELECT 1").await;
    place.raw("UPDATE ducklake_inlined_data_1_1 SET day = 'soon'").await;
    let lake = place.open().await;
    let message = "ducklake_inlined_data_1_1 holds the unusable value \"soon\" in column day";
    lake.fails("FROM t", ErrorKind::Corrupt, message).await;
    lake.fails("CALL flush_inlined_data()", ErrorKind::Corrupt, "soon").await;
    assert_eq!((lake.one("FROM u").await, place.objects().len()), ("1".into(), 1));
}

#[tokio::test]
async fn a_name_that_leads_nowhere_is_refused() {
    for (table, damage) in [
        ("ducklake_name_mapping", "parent_column = 999 WHERE source_name = 'b'"),
        ("ducklake_inlined_data_tables", "table_name = 'elsewhere'"),
    ] {
        let (source, place) = (Place::sqlite(), Place::sqlite());
        source.with("CREATE TABLE t AS SELECT value AS a, value AS b FROM range(20)").await;
        let add = format!("CALL add_data_files('t', '{}')", source.objects()[0].display());
        place.with(&format!("CREATE TABLE t (a BIGINT, b BIGINT); INSERT INTO t VALUES (1, 2); {add}")).await;
        place.raw(&format!("UPDATE {table} SET {damage}")).await;
        place.open().await.fails("FROM t", ErrorKind::Corrupt, table).await;
    }
}

async fn no_table_is_compacted_while_a_row_has_lost_its_own(place: Place) {
    let rows =
        "CREATE TABLE t AS SELECT value, 1 AS v FROM range(50); INSERT INTO t SELECT value, 1 FROM range(50, 99)";
    place.with(&format!("{rows}; DELETE FROM t WHERE value < 20")).await;
    for (table, condition) in [("ducklake_column", "column_name = 'v'"), ("ducklake_delete_file", "1 = 1")] {
        for id in ["NULL", "999"] {
            place.raw(&format!("UPDATE {table} SET table_id = {id} WHERE {condition}")).await;
            let lake = place.open().await;
            lake.fails("OPTIMIZE t", ErrorKind::Corrupt, table).await;
            assert!(lake.verify(false).await.unwrap().iter().any(|fault| fault.to_string().contains(table)));
        }
        place.raw(&format!("UPDATE {table} SET table_id = 1")).await;
    }
    assert_eq!(place.open().await.one("OPTIMIZE t; SELECT sum(v) FROM t").await, "79");
}

async fn a_senseless_row_is_kept_for_repair(place: Place) {
    let rows = "CREATE TABLE t AS FROM range(50); DELETE FROM t WHERE value < 20; ALTER TABLE t ADD v INT; \
        INSERT INTO t VALUES (50, 1)";
    place.with(&format!("{rows}; {BYSTANDER}")).await;
    let path = place.raw("SELECT '''' || path || '''' FROM ducklake_data_file WHERE table_id = 1").await.remove(0);
    for (table, column, wrong, right, condition) in [
        ("ducklake_data_file", "end_snapshot", "-7", "NULL", "table_id = 1"),
        ("ducklake_delete_file", "data_file_id", "-7", "0", "table_id = 1"),
        ("ducklake_data_file", "end_snapshot", "0", "NULL", "table_id = 1"),
        ("ducklake_data_file", "data_file_id", "-7", "0", "table_id = 1"),
        ("ducklake_data_file", "path", "NULL", &path, "table_id = 1"),
        ("ducklake_delete_file", "data_file_id", "999", "0", "table_id = 1"),
        ("ducklake_column", "parent_column", "99", "NULL", "column_name = 'v'"),
        ("ducklake_table", "end_snapshot", "-7", "NULL", "table_id = 1"),
        ("ducklake_column", "begin_snapshot", "NULL", "3", "column_name = 'v'"),
        ("ducklake_schema_versions", "begin_snapshot", "NULL", "3", "schema_version = 2"),
    ] {
        let set = async |value| place.raw(&format!("UPDATE {table} SET {column} = {value} WHERE {condition}")).await;
        set(wrong).await;
        let lake = place.open().await;
        lake.fails("FROM t", ErrorKind::Corrupt, table).await;
        assert_bystander_works(&lake, table).await;
        for job in ["OPTIMIZE t", "VACUUM RETAIN 0 HOURS", "CALL delete_orphaned_files(cleanup_all => true)"] {
            let _ = lake.attempt(job).await;
        }
        set(right).await;
        assert_eq!(place.open().await.one("SELECT count(*), sum(value), sum(v) FROM t").await, "31 1085 1", "{table}");
    }
}

#[tokio::test]
async fn a_layout_that_begins_at_no_snapshot_hides_no_column() {
    let place = Place::sqlite();
    place.with("CREATE TABLE t (a INT); ALTER TABLE t ADD b INT; INSERT INTO t VALUES (1, 2)").await;
    place.raw("UPDATE ducklake_schema_versions SET begin_snapshot = -7 WHERE begin_snapshot = 2").await;
    place.open().await.fails("FROM t", ErrorKind::Corrupt, "ducklake_schema_versions").await;
}
