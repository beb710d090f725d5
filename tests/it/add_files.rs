//! Registering Parquet files that someone else wrote.

use std::path::Path;

use parquet::arrow::ArrowWriter;
use rowlake::{ErrorKind, Lake};

use crate::support::{Place, Sql, files_kept};

on_both!(
    files_are_read_by_name_where_they_are,
    hive_folders_give_columns_and_partitions,
    a_file_that_does_not_fit_adds_nothing,
    a_file_is_added_once,
    sparks_timestamps_and_folders_are_understood
);

/// Writes a query's rows as Arrow's own writer does, without field ids, and returns the path.
async fn write(lake: &Lake, place: &Place, name: &str, query: &str) -> String {
    let (path, batches) =
        (place.folder.path().join(name), lake.session().sql(query).await.unwrap().collect().await.unwrap());
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    let mut writer = ArrowWriter::try_new(std::fs::File::create(&path).unwrap(), batches[0].schema(), None).unwrap();
    batches.iter().for_each(|batch| writer.write(batch).unwrap());
    writer.close().unwrap();
    path.to_str().unwrap().to_owned()
}

async fn files_are_read_by_name_where_they_are(place: Place) {
    let lake = place.with("CREATE TABLE t (id BIGINT NOT NULL, f DOUBLE, l STRUCT(x INT, y VARCHAR)[])").await;
    let first = write(
        &lake,
        &place,
        "in/a.parquet",
        "SELECT [{'Y': 'a', 'x': 1::INT}] AS l, value::INT AS ID, 1e0 AS f FROM range(100)",
    )
    .await;
    write(
        &lake,
        &place,
        "in/b.parquet",
        "SELECT value AS id, CASE value WHEN 150 THEN 'NaN'::DOUBLE ELSE 1.0 END AS f, NULL AS l FROM range(100, 200)",
    )
    .await;
    assert_eq!(
        lake.one(&format!("CALL ducklake_add_data_files('lake', 't', '{}')", first.replace("a.parquet", "*.parquet")))
            .await,
        "200"
    );
    assert!(place.objects().is_empty());

    lake.run("ALTER TABLE t RENAME id TO key, RENAME l.element.x TO z, ADD id INT; DELETE FROM t WHERE key = 5").await;
    for lake in [&lake, &place.open().await] {
        assert_eq!(lake.one("SELECT rowid, * FROM t WHERE key BETWEEN 5 AND 6").await, "6 6 1.0 [{z: 1, y: a}] NULL");
        assert_eq!(files_kept(lake, "FROM t WHERE key = 150").await, "1 of 2");
        assert_eq!(lake.one("SELECT key FROM t WHERE f > 5").await, "150");
    }
    lake.run("DROP TABLE t").await;
    assert!(Path::new(&first).exists());
}

async fn hive_folders_give_columns_and_partitions(place: Place) {
    let lake = place.with("CREATE TABLE t (id BIGINT, city VARCHAR, day DATE) PARTITIONED BY (city, year(day))").await;
    for (folder, id) in
        [("city=a%2Fb/day=2024-01-02", 1), ("city=__HIVE_DEFAULT_PARTITION__/day=2025-01-02", 2), ("city=/day=", 3)]
    {
        write(&lake, &place, &format!("id=9/other=1/{folder}/part.parquet"), &format!("SELECT {id} AS id")).await;
    }
    let add = format!("CALL add_data_files('t', '{}/id=9'", place.folder.path().display());
    lake.fails(
        &format!("{add}, hive_partitioning => false)"),
        ErrorKind::Invalid,
        "column \"city\" is not in the file",
    )
    .await;
    lake.run(&format!("{add})")).await;
    assert_eq!(
        place.open().await.run("FROM t ORDER BY id").await,
        ["1 a/b 2024-01-02", "2 NULL 2025-01-02", "3 (empty) NULL"]
    );
    assert_eq!(files_kept(&place.open().await, "FROM t WHERE city = 'a/b'").await, "1 of 3");
    let values =
        "SELECT partition_value FROM ducklake_file_partition_value WHERE partition_value IS NOT NULL ORDER BY 1";
    assert_eq!(place.raw(values).await, ["", "2024", "2025", "a/b"]);

    let mixed =
        write(&lake, &place, "mixed.parquet", "SELECT value AS id, value::VARCHAR AS city, NULL AS day FROM range(2)")
            .await;
    lake.fails(
        &format!("CALL add_data_files('t', '{mixed}')"),
        ErrorKind::Invalid,
        "column \"city\" of table main.t: the rows are in more than one partition",
    )
    .await;
}

async fn a_file_that_does_not_fit_adds_nothing(place: Place) {
    let lake =
        place.with("CREATE TABLE t (id INT NOT NULL, s STRUCT(a DATE)); ALTER TABLE t ADD n INT DEFAULT 7").await;
    let good = write(&lake, &place, "good.parquet", "SELECT 1::INT AS id, NULL AS s, NULL AS n").await;
    let mut add = String::new();
    for (query, naming) in [
        ("SELECT 1 AS id, NULL AS s, NULL AS n", "column \"id\": the file has type BIGINT"),
        ("SELECT NULL::INT AS id, NULL AS s, NULL AS n", "column \"id\" of table main.t: NULL violates"),
        ("SELECT 1::INT AS id, {'a': 'x'} AS s, NULL AS n", "column \"s\": column \"a\": the file has type VARCHAR"),
        ("SELECT 1::INT AS id, NULL AS s", "column \"n\" is not in the file"),
        ("SELECT 2::INT AS id, 0 AS extra", "column \"extra\" is only in the file"),
    ] {
        add = format!("CALL add_data_files('t', ['{good}', '{}']", write(&lake, &place, "odd.parquet", query).await);
        lake.fails(
            &format!("{add})"),
            ErrorKind::Invalid,
            &format!("odd.parquet: {}{naming}", if naming.contains("violates") { "" } else { "table main.t: " }),
        )
        .await;
    }
    lake.fails(
        &format!("CALL add_data_files('t', '{}')", place.folder.path().join("none*").display()),
        ErrorKind::NotFound,
        "none*",
    )
    .await;
    lake.fails(&format!("CALL add_data_files('t', '{}')", file!()), ErrorKind::Invalid, "add_files.rs").await;
    assert_eq!(lake.current_snapshot().await.unwrap().0, 2);

    lake.run(&format!("{add}, allow_missing => true, ignore_extra_columns => true)")).await;
    assert_eq!(lake.run("FROM t ORDER BY id").await, ["1 NULL NULL", "2 NULL 7"]);
    assert_eq!(lake.one("SELECT id FROM t WHERE n = 7").await, "2");
}

async fn a_file_is_added_once(place: Place) {
    let lake = place.with("CREATE TABLE t AS SELECT value AS id FROM range(20)").await;
    let add = format!("CALL add_data_files('t', '{}')", write(&lake, &place, "one.parquet", "SELECT 99 AS id").await);
    let (mut first, mut second) = (lake.begin().await.unwrap(), place.open().await.begin().await.unwrap());
    for transaction in [&mut first, &mut second] {
        transaction.sql(&add).await.unwrap();
        assert_eq!(transaction.sql(&add).await.unwrap_err().kind(), ErrorKind::AlreadyExists);
    }
    first.commit().await.unwrap();
    assert_eq!(second.commit().await.unwrap_err().kind(), ErrorKind::Conflict);
    lake.fails(&add, ErrorKind::AlreadyExists, "one.parquet").await;
    lake.fails(
        &format!("CALL add_data_files('t', '{}')", place.data_path().display()),
        ErrorKind::AlreadyExists,
        "ducklake-",
    )
    .await;
    assert_eq!(lake.one("SELECT count(*) FROM t").await, "21");
}

async fn sparks_timestamps_and_folders_are_understood(place: Place) {
    use parquet::data_type::{Int96, Int96Type};
    let lake = place.with("CREATE TABLE t (at TIMESTAMP)").await;
    write(&lake, &place, "out/_temporary/0.parquet", "SELECT 1 AS unfinished").await;
    let schema = parquet::schema::parser::parse_message_type("message spark { required int96 at; }").unwrap();
    let file = std::fs::File::create(place.folder.path().join("out/0.parquet")).unwrap();
    let mut writer = parquet::file::writer::SerializedFileWriter::new(file, schema.into(), Default::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    // A second into the Julian day of the last date of 9999.
    column.typed::<Int96Type>().write_batch(&[Int96::from(vec![1_000_000_000, 0, 5_373_484])], None, None).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    writer.close().unwrap();
    lake.run(&format!("CALL add_data_files('t', '{}/out')", place.folder.path().display())).await;
    assert_eq!(lake.one("FROM t WHERE at > '3000-01-01'").await, "9999-12-31T00:00:01");

    let flushed = write(&lake, &place, "flushed.parquet", "SELECT 7 AS _ducklake_internal_row_id").await;
    let call = format!("CALL add_data_files('t', '{flushed}', ignore_extra_columns => true, allow_missing => true)");
    lake.fails(&call, ErrorKind::Invalid, "another lake's history").await;
}
