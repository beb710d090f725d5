//! Servers that crash under load. Each test starts one of its own, as `tests/run` does.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rowlake::Lake;

use super::load::{self, Outcome, Outcomes};
use crate::support::{Place, Sql, seeds};

/// A shell that has the functions of `tests/services.sh`, and stops its servers when it is dropped.
struct Shell(Child, BufReader<ChildStdout>);

impl Shell {
    fn start() -> Arc<Mutex<Self>> {
        let script =
            r#"source tests/services.sh; while read -r line; do eval "$line" >&2 </dev/null; echo "$? $reply"; done"#;
        let mut command = Command::new("bash");
        command.args(["-c", script]).current_dir(env!("CARGO_MANIFEST_DIR")).env_remove("ROWLAKE_TEST_POSTGRES");
        // The server's own account has to reach its folder.
        let mut child = command.env_remove("TMPDIR").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let replies = BufReader::new(child.stdout.take().unwrap());
        Arc::new(Mutex::new(Self(child, replies)))
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        drop(self.0.stdin.take());
        let _ = self.0.wait();
    }
}

/// Returns the shell's variable `reply`.
async fn run(shell: &Arc<Mutex<Shell>>, line: &'static str) -> String {
    let shell = shell.clone();
    let ask = move || {
        let (mut shell, mut reply) = (shell.lock(), String::new());
        writeln!(shell.0.stdin.as_mut().unwrap(), "{line}").unwrap();
        shell.1.read_line(&mut reply).unwrap();
        reply.strip_prefix("0 ").unwrap_or_else(|| panic!("{line} failed")).trim_end().to_owned()
    };
    tokio::task::spawn_blocking(ask).await.unwrap()
}

#[cfg(feature = "postgres")]
mod postgres {
    use rowlake::ErrorKind;

    use super::*;
    use crate::support::{assert_error, ids};

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    #[ignore = "needs PostgreSQL: use tests/run"]
    async fn own_server_restarts_and_cuts_connections_under_load() {
        let shell = Shell::start();
        let url = run(&shell, "start_postgres && reply=$ROWLAKE_TEST_POSTGRES").await;
        for mut seed in seeds() {
            let (place, outcomes) = (Place::on_server(url.clone()), Outcomes::default());
            let lake = place.with(load::TABLES).await;
            let keeper = lake.maintain(load::restless());
            let disturb = async {
                for round in 0..12 {
                    outcomes.more(4, Outcome::Acknowledged).await;
                    tokio::time::sleep(Duration::from_micros(seed.within(0..50_000) as u64)).await;
                    if round % 4 == 1 {
                        run(&shell, "crash_postgres").await;
                        outcomes.more(1, Outcome::Failed).await;
                        run(&shell, "resume_postgres").await;
                    } else {
                        let others = "backend_type = 'client backend' AND pid <> pg_backend_pid()";
                        let cut = format!("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {others}");
                        assert!(!place.raw(&cut).await.is_empty());
                    }
                }
                outcomes.more(8, Outcome::Acknowledged).await;
            };
            outcomes.write_during(&lake, disturb).await;
            super::super::finish(&lake, keeper, &outcomes, place.open().await).await;
        }
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    #[ignore = "needs PostgreSQL: use tests/run"]
    async fn own_server_has_a_commit_that_its_standby_lacks() {
        let shell = Shell::start();
        let url = run(&shell, "start_postgres && reply=$ROWLAKE_TEST_POSTGRES").await;
        let place = Place::on_server(url);
        let lake = place.with("CREATE TABLE t (id BIGINT); INSERT INTO t VALUES (1)").await;
        let require = async |standby: &'static str| {
            run(&shell, standby).await;
            place.raw("SELECT pg_reload_conf()::text").await;
        };
        require(r#"psql "$ROWLAKE_TEST_POSTGRES" -c "ALTER SYSTEM SET synchronous_standby_names = 'absent'""#).await;
        tokio::time::sleep(Duration::from_secs(1)).await;

        // The commit is visible on the server once its wait has been cut short, and must not be acknowledged for that.
        let cut_short = async {
            loop {
                let waiting = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
                place.raw(&format!("SELECT pg_terminate_backend(pid)::text {waiting}")).await;
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        };
        let outcome = tokio::select! {
            outcome = lake.append_once("feed", 1, "t", ids([2])) => outcome,
            () = cut_short => unreachable!(),
        };
        assert_error(outcome, ErrorKind::CommitUnknown, "not known");
        require(r#"psql "$ROWLAKE_TEST_POSTGRES" -c "ALTER SYSTEM RESET synchronous_standby_names""#).await;
        assert_eq!(lake.append_once("feed", 1, "t", ids([2])).await.unwrap(), None);
        assert_eq!(lake.one("SELECT sum(id) FROM t").await, "3");
    }
}

#[cfg(feature = "s3")]
mod s3 {
    use rowlake::object_store::RetryConfig;
    use rowlake::object_store::aws::AmazonS3Builder;

    use super::*;

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    #[ignore = "needs an S3 server: use tests/run"]
    async fn a_handle_outlives_a_stop_of_its_store() {
        let shell = Shell::start();
        let settings =
            run(&shell, "start_s3 && reply=\"$AWS_ENDPOINT_URL $AWS_ACCESS_KEY_ID $AWS_SECRET_ACCESS_KEY\"").await;
        let [endpoint, key, secret] = settings.split(' ').collect::<Vec<_>>()[..] else { panic!("{settings}") };
        let client = AmazonS3Builder::new().with_url("s3://lakes").with_endpoint(endpoint).with_allow_http(true);
        let client = client.with_access_key_id(key).with_secret_access_key(secret);
        let store = Arc::new(client.with_retry(RetryConfig { max_retries: 1, ..Default::default() }).build().unwrap());
        for mut seed in seeds() {
            let (place, outcomes) = (Place::sqlite(), Outcomes::default());
            let data_path = format!("s3://lakes/{}", seed.number);
            let builder = Lake::builder(&place.catalog).with_data_path(data_path).with_store(store.clone());
            let lake = builder.clone().open().await.unwrap();
            lake.run(load::TABLES).await;
            let keeper = lake.maintain(load::restless());
            let disturb = async {
                outcomes.more(seed.within(10..40) as usize, Outcome::Acknowledged).await;
                run(&shell, "crash_s3").await;
                // Small writes go on meanwhile.
                tokio::join!(outcomes.more(10, Outcome::Failed), outcomes.more(5, Outcome::Acknowledged));
                run(&shell, "resume_s3").await;
                outcomes.more(20, Outcome::Acknowledged).await;
            };
            outcomes.write_during(&lake, disturb).await;
            super::super::finish(&lake, keeper, &outcomes, builder.open().await.unwrap()).await;
        }
    }
}
