//! The `rowlake` command, in real processes.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use crate::support::Place;

on_both!(
    processes_create_and_write_at_once,
    eight_processes_count_to_400,
    racing_merges_leave_one_row_for_each_key,
    status_counts_what_a_table_has
);

pub fn rowlake(place: &Place) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rowlake"));
    command.env("ROWLAKE_LAKE", &place.catalog).arg("--data-path").arg(place.data_path());
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// The exit status, standard output and standard error.
fn run(place: &Place, arguments: &[&str]) -> (i32, String, String) {
    let output = rowlake(place).args(arguments).output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

/// Runs each script in a process of its own, all at once. None may fail.
fn race(place: &Place, scripts: &[&str]) {
    let writers: Vec<_> = scripts.iter().map(|script| rowlake(place).args(["sql", script]).spawn().unwrap()).collect();
    for writer in writers {
        let output = writer.wait_with_output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}

async fn eight_processes_count_to_400(place: Place) {
    race(&place, &["CREATE TABLE t AS SELECT 0 AS n"]);
    let (update, flush) = ("UPDATE t SET n = n + 1;".repeat(50), "CALL flush_inlined_data();".repeat(30));
    race(&place, &[&[&*update; 8][..], &[&*flush]].concat());
    assert_eq!(run(&place, &["sql", "--format", "csv", "SELECT n, rowid FROM t"]).1, "n,rowid\n400,0\n");
    assert!(
        crate::support::files_under(place.folder.path()).iter().all(|file| !file.to_str().unwrap().contains("-lock-"))
    );
}

async fn racing_merges_leave_one_row_for_each_key(place: Place) {
    race(&place, &["CREATE TABLE t (k BIGINT, n BIGINT)"]);
    let merge = |key| {
        format!(
            "MERGE INTO t USING (SELECT {key} AS k, 1 AS n) s USING (k) WHEN MATCHED THEN UPDATE SET n = t.n + 1 WHEN NOT MATCHED THEN INSERT;"
        )
    };
    let (merges, appends) = ((0..15).map(merge).collect::<String>(), "INSERT INTO t VALUES (-1, 0);".repeat(100));
    race(&place, &[&merges, &merges, &merges, &merges, &appends]);
    let totals = "SELECT count(*) AS c, min(n) AS n, count(DISTINCT k) AS k FROM t WHERE k >= 0";
    assert_eq!(run(&place, &["sql", "--format", "csv", totals]).1, "c,n,k\n15,4,15\n");
}

async fn processes_create_and_write_at_once(place: Place) {
    let script = format!("CREATE TABLE IF NOT EXISTS t (id INT); {}", "INSERT INTO t VALUES (1);".repeat(25));
    race(&place, &[&*script; 4]);
    assert_eq!(run(&place, &["sql", "--format", "csv", "SELECT count(*) AS n FROM t"]).1, "n\n100\n");
}

#[test]
fn rows_go_to_standard_output_in_each_format() {
    let place = Place::sqlite();
    let values =
        "(1, 'a,\"b', 'nan', '550e8400-e29b-41d4-a716-446655440000', 'infinity'), (2, NULL, 1.5, NULL, '2024-01-02')";
    let script = format!("CREATE TABLE t (n INT, s TEXT, x DOUBLE, id UUID, day DATE); INSERT INTO t VALUES {values}");
    assert_eq!(run(&place, &["sql", &script]), (0, String::new(), "2 rows\n".into()));

    let print = |format, sql| run(&place, &["sql", "--format", format, sql]).1;
    let first = r#"{"n":1,"s":"a,\"b","x":"NaN","id":"550e8400-e29b-41d4-a716-446655440000","day":"infinity"}"#;
    let second = r#"{"n":2,"s":null,"x":1.5,"id":null,"day":"2024-01-02"}"#;
    assert_eq!(print("jsonl", "FROM t"), format!("{first}\n{second}\n"));
    assert_eq!(print("json", "FROM t; FROM t LIMIT 0"), format!("[{first},{second}]\n[]\n"));
    assert_eq!(
        print("csv", "SELECT n, s, [n] AS l FROM t; SELECT n FROM t LIMIT 0"),
        "n,s,l\n1,\"a,\"\"b\",[1]\n2,,[2]\nn\n"
    );
    assert_eq!(print("table", "SELECT s FROM t WHERE n = 2"), "+------+\n| s    |\n+------+\n| NULL |\n+------+\n");
    assert_eq!(print("jsonl", "SELECT a.n, b.n FROM t a, t b WHERE a.n < b.n"), "{\"n\":1,\"n_1\":2}\n");
    let many: Vec<serde_json::Value> = serde_json::from_str(&print("json", "FROM range(20000)")).unwrap();
    assert_eq!(many.len(), 20000);
}

#[test]
fn a_script_stops_at_its_first_error() {
    let place = Place::sqlite();
    assert_eq!(run(&place, &["sql", "-f", "absent.sql"]).0, 1);
    assert_eq!(run(&place, &["--read-only", "sql", "SELECT 1"]).0, 1);
    assert_eq!(run(&place, &["sql", "--format", "xml", "SELECT 1"]).0, 2);
    assert_eq!(std::fs::read_dir(place.folder.path()).unwrap().count(), 0);

    let file = place.folder.path().join("script.sql");
    std::fs::write(&file, "CREATE TABLE t (n INT); -- first;\nINSERT INTO t VALUES (1);\nINSERT INTO u VALUES (2); INSERT INTO t VALUES (3)").unwrap();
    let expected = (1, String::new(), "1 row\nerror: table main.u does not exist\n".into());
    assert_eq!(run(&place, &["sql", "-f", file.to_str().unwrap()]), expected);
    assert!(run(&place, &["sql", "BEGIN; INSERT INTO t FROM range(50)"]).2.contains("rolled back"));
    assert!(place.objects().is_empty());
    assert_eq!(run(&place, &["--read-only", "sql", "--format", "csv", "FROM t"]).1, "n\n1\n");
    assert!(!std::fs::exists(format!("{}-wal", place.catalog)).unwrap());
}

#[test]
fn each_statement_runs_as_it_arrives() {
    let place = Place::sqlite();
    let mut process = rowlake(&place).args(["sql", "--format", "jsonl"]).stdin(Stdio::piped()).spawn().unwrap();
    let (mut input, mut output) =
        (process.stdin.take().unwrap(), BufReader::new(process.stdout.take().unwrap()).lines());
    for n in 0..2 {
        write!(input, "SELECT {n} AS n;").unwrap();
        assert_eq!(output.next().unwrap().unwrap(), format!("{{\"n\":{n}}}"));
    }
    drop(input);
    assert!(process.wait().unwrap().success());
}

#[test]
fn status_fails_while_a_materialized_view_cannot_be_refreshed() {
    let place = Place::sqlite();
    let script = "CREATE TABLE t (n INT); CREATE MATERIALIZED VIEW v AS SELECT 1 / n FROM t; INSERT INTO t VALUES (0)";
    assert_eq!(run(&place, &["sql", script]).0, 0);
    let (code, shown, _) = run(&place, &["status", "v"]);
    assert!(code == 0 && shown.contains("behind     1 changed row"), "{shown}");
    assert_eq!(run(&place, &["maintain"]).0, 1);
    let (code, _, problem) = run(&place, &["status"]);
    assert!(code == 1 && problem.contains("the last refresh of materialized view main.v failed"), "{problem}");
    assert_eq!([&["sql", "DELETE FROM t"][..], &["maintain"], &["status"]].map(|words| run(&place, words).0), [0; 3]);
}

#[test]
fn maintain_does_the_schedulers_jobs() {
    let place = Place::sqlite();
    assert_eq!(run(&place, &["maintain"]).0, 1, "it creates no lake");
    let script = "CREATE TABLE t AS FROM range(20); INSERT INTO t VALUES (1); SELECT MAP {1: 'a'} AS m";
    assert_eq!(
        run(&place, &["--encrypted", "--memory-limit", "64MiB", "sql", "--format", "jsonl", script]).1,
        "{\"m\":{\"1\":\"a\"}}\n"
    );
    let report = "main.t: flushed 1 row\nmain.t: replaced 2 files with 1\nremoved 0 rows past their time to live, 0 old snapshots and 0 unused files\n";
    assert_eq!(run(&place, &["maintain"]), (0, String::new(), report.into()));
    assert!(place.objects().iter().all(|file| std::fs::read(file).unwrap().starts_with(b"PARE")));
}

#[tokio::test]
async fn a_killed_watcher_is_succeeded() {
    let place = Place::sqlite();
    let lake = place.with("CREATE TABLE t AS SELECT 1").await;
    let mut watcher = rowlake(&place).args(["maintain", "--watch"]).spawn().unwrap();
    let lock = format!("{}-lock-scheduler", place.catalog);
    crate::support::eventually("its leader lease", async || {
        std::fs::File::open(&lock).is_ok_and(|file| file.try_lock().is_err())
    })
    .await;
    let keeper = lake.maintain(rowlake::Schedule::default().with_flush_rows(1));
    crate::support::eventually("a count", async || lake.metrics().backlog == 1).await;
    assert!(place.objects().is_empty());
    watcher.kill().unwrap();
    watcher.wait().unwrap();
    crate::support::eventually("a flush", async || lake.metrics().backlog == 0).await;
    keeper.shutdown().await.unwrap();
}

#[test]
fn a_backup_restores_and_verifies() {
    let (place, new) = (Place::sqlite(), Place::sqlite());
    let folder = place.folder.path().join("backup").display().to_string();
    run(&place, &["--encrypted", "sql", "CREATE TABLE t AS FROM range(20); INSERT INTO t VALUES (10)"]);
    assert_eq!(run(&place, &["backup", &folder]).2, "backed up to snapshot 2; copied 1 of 1 files\n");
    assert_eq!([&new, &new].map(|place| run(place, &["restore", &folder]).0), [0, 1]);
    assert_eq!(run(&new, &["sql", "--format", "csv", "SELECT sum(value) AS total FROM t"]).1, "total\n200\n");
    assert_eq!(run(&new, &["verify", "--deep"]), (0, String::new(), "no faults found\n".into()));
    let file = new.objects().remove(0);
    std::fs::write(&file, "").unwrap();
    let (status, faults, _) = run(&new, &["verify"]);
    assert!(status == 1 && faults.contains(&format!("file {} has 0 bytes", file.display())), "{faults}");
}

#[test]
fn a_syntax_error_is_placed_in_its_script() {
    let (status, _, errors) = run(&Place::sqlite(), &["sql", "SELECT 1;\n\nSELECT 2; SELECT 'é' FROM )"]);
    assert!(
        status == 1 && errors.ends_with("at line 3, column 27\n 3 |  SELECT 'é' FROM )\n   |                  ^\n"),
        "{errors}"
    );
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let place = Place::sqlite();
    for (rest, status) in [("; -- the end", 0), ("; CREATE TABLE t (n INT)", 1)] {
        let script = format!("FROM range(1000000000000){rest}");
        let mut process = rowlake(&place).args(["sql", "--format", "csv", &script]).spawn().unwrap();
        assert_eq!(BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap(), "value");
        let output = process.wait_with_output().unwrap();
        assert_eq!((output.status.code(), &*String::from_utf8(output.stderr).unwrap()), (Some(status), ""));
    }
}

#[test]
fn help_has_examples_and_shells_get_completions() {
    let place = Place::sqlite();
    for command in ["help", "sql", "import", "status", "serve"] {
        let help = run(&place, &[command, "--help"][..if command == "help" { 1 } else { 2 }]).1;
        assert!(help.contains("Examples:\n  rowlake "), "{help}");
    }
    for shell in ["bash", "zsh", "fish"] {
        assert!(run(&place, &["completions", shell]).1.contains("date-order"));
    }
    assert_eq!(
        [&["import", "t", "absent.csv"][..], &["status"], &["import", "t"]].map(|words| run(&place, words).0),
        [1, 1, 2]
    );
    assert_eq!(std::fs::read_dir(place.folder.path()).unwrap().count(), 0);
}

#[test]
fn standard_input_is_imported() {
    let place = Place::sqlite();
    let mut process = rowlake(&place).args(["import", "t", "-", "--null", "-1"]).stdin(Stdio::piped()).spawn().unwrap();
    process.stdin.take().unwrap().write_all(b"a;b\n-1;2,5\n").unwrap();
    let output = process.wait_with_output().unwrap();
    assert_eq!(String::from_utf8(output.stderr).unwrap(), "imported 1 row from 1 file into the new table t\n");
    assert_eq!(run(&place, &["sql", "--format", "jsonl", "FROM t"]).1, "{\"a\":null,\"b\":2.5}\n");
}

async fn status_counts_what_a_table_has(place: Place) {
    let loads = "INSERT INTO t FROM range(100);".repeat(8);
    race(
        &place,
        &[&format!(
            "CREATE TABLE u (n INT); CREATE TABLE t (n INT); {loads} DELETE FROM t WHERE n < 25; INSERT INTO t VALUES (1)"
        )],
    );
    let status = |words: &[&str]| serde_json::from_str::<Vec<serde_json::Value>>(&run(&place, words).1).unwrap();
    let [table] = status(&["status", "main.T", "--json"]).try_into().unwrap();
    let counts = ["rows", "files", "inlined_rows", "backlog", "deleted_rows"].map(|key| table[key].as_u64().unwrap());
    assert_eq!((counts, table["deleted_share"].as_f64()), ([601, 8, 1, 1, 200], Some(0.25)));
    let data = place.objects().into_iter().filter(|file| !file.to_str().unwrap().contains("-delete"));
    assert_eq!(table["bytes"], data.map(|file| file.metadata().unwrap().len()).sum::<u64>());
    assert_eq!(table["file_sizes"][0], serde_json::json!({"below": 65536, "files": 8}));
    assert_eq!(table["snapshots"][1]["operation"], "DELETE");
    assert_eq!(table["next"], serde_json::json!(["flush 1 inlined change", "merge 8 files into 1"]));

    run(&place, &["maintain"]);
    let [table, empty] = status(&["status", "--format", "json"]).try_into().unwrap();
    assert_eq!([&table["rows"], &table["backlog"], &empty["rows"]], [601, 0, 0]);
    assert_eq!(table["next"], serde_json::json!([]));
}
