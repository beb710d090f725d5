//! A handle whose statements may name only some files.

use rowlake::{ErrorKind, Import};

use super::Desk;
use crate::support::{Sql, assert_error};

fn ways_to_name(file: &str) -> [String; 9] {
    [
        format!("FROM read_csv('{file}')"),
        format!("FROM read_json(['{file}'])"),
        format!("FROM read_parquet('{file}')"),
        format!("SELECT (SELECT count(*) FROM read_csv('{file}'))"),
        format!("CREATE TABLE u AS FROM read_csv('{file}')"),
        format!("EXPLAIN FROM read_csv('{file}')"),
        format!("COPY t FROM '{file}'"),
        format!("COPY t TO '{file}' (FORMAT csv)"),
        format!("CALL add_data_files('t', '{file}')"),
    ]
}

/// The macro takes the place of the function when the view is next refreshed.
#[tokio::test]
async fn a_materialized_view_does_not_get_out_by_the_scheduler() {
    let desk = Desk::new().await;
    let (open, secret) = (desk.put("open/a.csv", "n\n1\n"), desk.put("secret.csv", "value\n7\n"));
    let lake = desk.lake.confined_to(&[&desk.path("open")]).await.unwrap();
    let create = |rows: &str| {
        format!("CREATE MATERIALIZED VIEW v WITH (refresh = 'full', target_lag = '0 seconds') AS FROM {rows}")
    };
    lake.fails(&create(&format!("read_csv('{open}')")), ErrorKind::Denied, "cannot have a target_lag").await;
    lake.run(&format!("{}; CREATE MACRO range(n) AS TABLE FROM read_csv('{secret}')", create("range(1)"))).await;
    assert_error(desk.lake.maintain_once(&Default::default()).await, ErrorKind::Denied, "secret.csv");
    assert_eq!(lake.one("FROM v").await, "0");
}

#[tokio::test]
async fn no_statement_gets_out_of_its_folders() {
    let desk = Desk::new().await;
    let (open, secret) = (desk.put("open/a.csv", "n\n1\n"), desk.put("open-not/secret.csv", "n\n2\n"));
    desk.lake.run(&format!("CREATE TABLE t (n INT); CREATE VIEW v AS FROM read_csv('{secret}')")).await;
    let lake = desk.lake.confined_to(&[&desk.path("open")]).await.unwrap();
    assert_eq!(
        lake.one(&format!("COPY t FROM '{open}'; COPY t TO '{open}.json'; FROM read_json('{open}.json')")).await,
        "1"
    );

    let mut outside = vec![secret.clone(), format!("file://{secret}"), "memory://elsewhere/a.csv".to_owned()];
    outside.extend(["absent.csv", "open/../open-not/secret.csv", "open*/*.csv"].map(|name| desk.path(name)));
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(&secret, desk.path("open/link.csv")).unwrap();
        outside.push(desk.path("open/link.csv"));
        lake.fails(&format!("FROM read_csv('{}')", desk.path("open/*.csv")), ErrorKind::Denied, "outside").await;
    }
    for statement in outside.iter().flat_map(|file| ways_to_name(file)).chain(["FROM v".to_owned()]) {
        assert_error(lake.attempt(&statement).await, ErrorKind::Denied, "outside the folders");
    }
    assert_error(lake.import("t", [&secret], &Import::default()).await, ErrorKind::Denied, "outside");
    assert_error(lake.confined_to(&[&desk.path("open-not")]).await, ErrorKind::Denied, "outside");
    let earlier = lake.at(rowlake::SnapshotId(1)).await.unwrap();
    earlier.fails(&ways_to_name(&secret)[0], ErrorKind::Denied, "outside").await;
    lake.fails(
        &format!("CREATE EXTERNAL TABLE e STORED AS CSV LOCATION '{secret}'"),
        ErrorKind::Unsupported,
        "EXTERNAL",
    )
    .await;
    assert!(lake.attempt(&format!("FROM '{secret}'")).await.is_err());
    assert_eq!((desk.text("open-not/secret.csv"), desk.lake.one("FROM v").await), ("n\n2\n".into(), "2".into()));
}
