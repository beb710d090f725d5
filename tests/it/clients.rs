//! The shell in a terminal, and the server with PostgreSQL's own clients, and other formats' readers and writers.
//! The tests are in `tests/clients`.

use std::process::Command;

use crate::support::variable;

fn run(tests: &str) {
    let mut python = Command::new(variable("ROWLAKE_TEST_PYTHON"));
    python.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients")).args(["-B", "-m", "unittest", tests]);
    let output = python.env("ROWLAKE", env!("CARGO_BIN_EXE_rowlake")).output().unwrap();
    let report = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && !report.contains("Ran 0 tests"), "{report}");
}

macro_rules! suites {
    ($($name:ident: $tests:literal),+ $(,)?) => {$(
        #[test]
        #[ignore = "needs Python's packages, psql and pgbench: use tests/run"]
        fn $name() {
            run($tests);
        }
    )+};
}

suites!(
    the_shell: "shell",
    psql: "psql.Psql",
    pgbench_on_sqlite: "psql.Pgbench",
    psycopg: "driver",
    the_servers_guards: "guards",
    the_servers_sessions: "sessions.Sessions",
);

#[cfg(all(feature = "iceberg", feature = "delta", feature = "postgres", feature = "s3"))]
mod interop {
    use super::run;

    suites!(exports: "exports", adoption: "adoption", the_rest_catalog: "rest", its_places: "sessions.Rest");
}

#[cfg(feature = "postgres")]
mod postgres {
    use super::run;

    suites!(pgbench: "psql.PgbenchOnPostgres", values: "values");
}
