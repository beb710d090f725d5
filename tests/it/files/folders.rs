//! What the folders around some files say of them.

use rowlake::{ErrorKind, Import};

use super::Desk;
use crate::support::{Sql, assert_error};

#[tokio::test]
async fn those_named_for_a_value_are_columns() {
    let desk = Desk::new().await;
    let parts = [("day=2026-01-02/shop=a%2Fb", 1), ("day=2026-01-03/shop=__HIVE_DEFAULT_PARTITION__/n=9", 2)];
    for format in ["csv", "json", "parquet"] {
        for (folder, n) in parts {
            let file = desk.put(&format!("{format}/{folder}/part.{format}"), "");
            desk.lake.run(&format!("COPY (SELECT {n}::BIGINT AS n) TO '{file}'")).await;
        }
        let (folder, rows) = (desk.path(format), ["1 2026-01-02 a/b", "2 2026-01-03 NULL"]);
        desk.lake.import(format, [&folder], &Import::default()).await.unwrap();
        assert_eq!(desk.lake.run(&format!("FROM {format} ORDER BY n")).await, rows);
        assert_eq!(desk.lake.run(&format!("FROM read_{format}('{folder}') ORDER BY n")).await, rows);
        let by_day = format!("SELECT day + 1 FROM read_{format}('{folder}') WHERE day > DATE '2026-01-02'");
        assert_eq!(desk.lake.one(&by_day).await, "2026-01-04");
        let plain = format!("FROM read_{format}('{folder}', hive_partitioning => false) ORDER BY n");
        assert_eq!(desk.lake.run(&plain).await, ["1", "2"]);
    }
    desk.lake.run("CREATE TABLE t (n INT, day INT, shop VARCHAR)").await;
    let outcome = desk.lake.import("t", [desk.path("csv")], &Import::default()).await;
    assert_error(outcome, ErrorKind::Invalid, "its folder's \"day\" is not a value of type INTEGER");
}

#[cfg(unix)]
#[tokio::test]
async fn a_file_behind_a_link_is_read_once() {
    let desk = Desk::new().await;
    desk.put("all/run=2/part.csv", "n\n1\n");
    std::os::unix::fs::symlink("run=2", desk.path("all/latest")).unwrap();
    assert_eq!(desk.lake.run(&format!("FROM read_csv('{}')", desk.path("all"))).await, ["1 2"]);
}

#[tokio::test]
async fn a_file_that_changes_between_its_readings_is_refused() {
    let desk = Desk::new().await;
    let rows = desk.lake.session().sql(&format!("FROM read_csv('{}')", desk.put("t.csv", "n\n1\n2"))).await.unwrap();
    desk.put("t.csv", "n\n1\n25\n");
    assert_error(crate::support::lines(rows).await, ErrorKind::Invalid, "it was changed while it was being read");
}
