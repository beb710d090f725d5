//! Transfers between accounts from eight processes, one of them DuckDB, beside the scheduler.

use std::time::{Duration, Instant};

use rowlake::{ErrorKind, Lake, Schedule};

use crate::support::duckdb::DuckDb;
use crate::support::{Place, Seed, Sql, assert_sound, process, seeds};

on_both!(
    #[ignore = "needs DuckDB: use tests/run"]
    every_snapshot_has_the_same_total
);

const ACCOUNTS: i64 = 24;
/// By each process, for each seed.
const TRANSFERS: i64 = 12;

/// The accounts, their total, and how many of them differ from what the log of transfers makes them.
fn audit(at: &str) -> String {
    format!(
        "SELECT count(*), sum(balance), count(CASE WHEN balance <> 1000 + coalesce(net, 0) THEN 1 END) FROM accounts {at} \
         LEFT JOIN (SELECT account, sum(amount) AS net FROM entries {at} GROUP BY account) e ON id = account"
    )
}

/// A transaction in one of several forms, which both engines take.
fn transfer(seed: &mut Seed, number: i64) -> String {
    let (from, amount) = (seed.within(0..ACCOUNTS), seed.within(1..100));
    let to = (from + seed.within(1..ACCOUNTS)) % ACCOUNTS;
    let change = format!("CASE id WHEN {from} THEN -{amount} WHEN {to} THEN {amount} ELSE 0 END");
    let update = "UPDATE accounts SET balance = balance";
    let moves = match seed.within(0..10) {
        0..4 => format!("{update} - {amount} WHERE id = {from}; {update} + {amount} WHERE id = {to}"),
        4..7 => format!("{update} + {change} WHERE id IN ({from}, {to})"),
        // Too many rows to be inlined.
        7 => format!("{update} + {change} WHERE id IN ({from}, {to}) OR id % 2 = 0"),
        _ => format!(
            "MERGE INTO accounts USING (VALUES ({from}, -{amount}), ({to}, {amount})) s(account, amount) ON id = account \
             WHEN MATCHED THEN UPDATE SET balance = balance + amount"
        ),
    };
    format!(
        "BEGIN; {moves}; INSERT INTO entries VALUES ({number}, {from}, -{amount}), ({number}, {to}, {amount}); COMMIT"
    )
}

async fn every_snapshot_has_the_same_total(place: Place) {
    if let Some(writer) = process::part() {
        return write(writer.parse().unwrap()).await;
    }
    for mut seed in seeds() {
        let place = place.another();
        let lake = place
            .with(&format!(
                "BEGIN; CREATE TABLE accounts AS SELECT value AS id, 1000 AS balance FROM range({ACCOUNTS});
                 CREATE TABLE entries (transfer BIGINT, account BIGINT, amount BIGINT); COMMIT;
                 CALL set_option('data_inlining_row_limit', 10); CALL set_option('rewrite_delete_threshold', 0.5)"
            ))
            .await;
        let mut duckdb = DuckDb::attach(&place);
        let often = Duration::from_millis(700);
        let keeper = lake.maintain(Schedule::default().with_flush_interval(often).with_tidy_interval(often));
        let start = |writer: i64| {
            let mut command = process::command(&place, &writer.to_string(), &[]);
            command.env("ROWLAKE_SEED", seed.number.to_string()).spawn().unwrap()
        };
        let (writers, mut own) = (Vec::from_iter((1..8).map(start)), seed.fork());
        let others = tokio::task::spawn_blocking(move || {
            for number in 0..TRANSFERS {
                let sql = transfer(&mut own, number);
                while let Err(error) = duckdb.attempt(&sql) {
                    assert!(["locked", "onflict", "retry"].iter().any(|cause| error.contains(cause)), "{error}");
                    let _ = duckdb.attempt("ROLLBACK");
                }
            }
            for mut writer in writers {
                let _stays_open = writer.stdin.take();
                assert!(writer.wait().unwrap().success());
            }
            duckdb
        });

        let (reader, mut next) = (place.open().await, 1);
        while !others.is_finished() {
            next = check(&reader, next).await;
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        let mut duckdb = others.await.unwrap();
        keeper.shutdown().await.unwrap();
        lake.run("OPTIMIZE accounts; OPTIMIZE entries; CALL cleanup_old_files(cleanup_all => true)").await;
        let end = check(&place.open().await, 1).await;
        for snapshot in 1..end {
            let at = format!("AT (VERSION => {snapshot})");
            assert_eq!(duckdb.run(&audit(&at)), [balanced()], "DuckDB {at}");
        }
        let made = lake.one("SELECT count(*), count(DISTINCT transfer) FROM entries").await;
        assert_eq!(made, format!("{} {}", 16 * TRANSFERS, 8 * TRANSFERS));
        assert_sound(&lake).await;
        let turns = "SELECT count(*) FROM (SELECT transfer < 1000 AS own, lag(transfer < 1000) OVER (ORDER BY snapshot_id) AS last \
            FROM entries) WHERE own <> last";
        println!("{} snapshots; DuckDB and Rowlake changed over {} times", end - 1, lake.one(turns).await);
    }
}

fn balanced() -> String {
    format!("{ACCOUNTS} {} 0", 1000 * ACCOUNTS)
}

/// Checks the present, and each snapshot from `first` on. Returns the next.
async fn check(lake: &Lake, first: i64) -> i64 {
    let end = lake.current_snapshot().await.unwrap().0 + 1;
    for at in (first..end).map(|snapshot| format!("AT (VERSION => {snapshot})")).chain([String::new()]) {
        assert_eq!(lake.one(&audit(&at)).await, balanced(), "{at}");
    }
    end
}

async fn write(writer: i64) {
    process::end_with_parent();
    let lake = process::shared_lake().open().await.unwrap();
    let mut first = seeds().next().unwrap();
    let mut seed = (0..=writer).map(|_| first.fork()).last().unwrap();
    for number in 0..TRANSFERS {
        let (sql, began) = (transfer(&mut seed, 1000 * writer + number), Instant::now());
        while let Err(error) = lake.attempt(&sql).await {
            assert_eq!(error.kind(), ErrorKind::Conflict, "{error}");
        }
        // DuckDB gets a commit through only while nobody else does.
        let pause = began.elapsed().min(Duration::from_millis(150)) * seed.within(0..20) as u32;
        tokio::time::sleep(pause).await;
    }
}
