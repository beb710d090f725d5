//! Epoch numbers, the standard library's times, and JSON.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rowlake::arrow::datatypes::TimeUnit;
use rowlake::{AppendOptions, Batches, ErrorKind, UpsertOptions};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{batches, rows};
use crate::support::{Place, Sql, assert_error};

on_both!(
    epoch_numbers_need_a_unit,
    the_standard_librarys_times_come_back,
    json_values_come_back_as_they_went,
    strings_and_raw_values_are_json_text,
);

async fn epoch_numbers_need_a_unit(place: Place) {
    let lake =
        place.with("CREATE TABLE t (id INT PRIMARY KEY, seen TIMESTAMPTZ, day DATE, s STRUCT(laps TIMESTAMP[]))").await;
    let given =
        || rows(json!([{"id": 1, "seen": 1_700_000_000_123i64, "day": -1, "s": {"laps": [1.5, "2024-01-01"]}}]));
    let arrow =
        batches(&lake, "SELECT 2 AS id, 1700000000123 AS seen, 86400000 AS day, {'laps': [7, NULL]} AS s").await;
    assert_error(lake.append("t", given()).await, ErrorKind::Invalid, "with_epoch_unit");
    assert_error(lake.upsert("t", arrow.clone()).await, ErrorKind::Invalid, "with_epoch_unit");

    let millis = AppendOptions::default().with_epoch_unit(TimeUnit::Millisecond);
    lake.append_with("t", given(), &millis).await.unwrap();
    lake.append_with("t", arrow, &millis).await.unwrap();
    let seconds = UpsertOptions::default().with_epoch_unit(TimeUnit::Second);
    lake.upsert_with("t", rows(json!([{"id": 3, "seen": 1_700_000_000.123, "day": 1_700_000_000}])), &seconds)
        .await
        .unwrap();
    assert_eq!(
        lake.run("SELECT seen::VARCHAR, day::VARCHAR, s.laps[1]::VARCHAR, s.laps[2]::VARCHAR FROM t ORDER BY id").await,
        [
            "2023-11-14 22:13:20.123+00 1969-12-31 1970-01-01 00:00:00.0015 2024-01-01 00:00:00",
            "2023-11-14 22:13:20.123+00 1970-01-02 1970-01-01 00:00:00.007 NULL",
            "2023-11-14 22:13:20.123+00 2023-11-14 NULL NULL"
        ]
    );
    for number in [json!(i64::MAX), json!(1e300)] {
        let far = lake.upsert_with("t", rows(json!([{"id": 4, "seen": number}])), &seconds).await;
        assert_error(far, ErrorKind::Invalid, "is its unit right?");
    }
    let noon = lake.append_with("t", batches(&lake, "SELECT 4 AS id, 43200000 AS day").await, &millis).await;
    assert_eq!(assert_error(noon, ErrorKind::Invalid, "without losing digits").row(), Some(0));
}

async fn the_standard_librarys_times_come_back(place: Place) {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Call {
        began: SystemTime,
        took: Duration,
        laps: Vec<Option<Duration>>,
        as_struct: Duration,
        as_json: SystemTime,
    }
    let lake = place.with("CREATE TABLE t (as_struct STRUCT(secs BIGINT, nanos BIGINT), as_json JSON)").await;
    let (began, took) =
        (SystemTime::UNIX_EPOCH + Duration::new(1_700_000_000, 123_456_000), Duration::from_micros(1_500_001));
    let laps = vec![Some(Duration::from_secs(100 * 86_400)), None, Some(Duration::ZERO)];
    let calls = [Call { began, took, laps, as_struct: Duration::new(1, 1), as_json: began }];
    let options = AppendOptions::default().with_new_columns(true);
    lake.append_with("t", Batches::from_rows(&calls).unwrap(), &options).await.unwrap();
    let types = "SELECT data_type FROM information_schema.columns WHERE table_name = 't' AND ordinal_position > 2 ORDER BY column_name";
    assert_eq!(lake.run(types).await, ["TIMESTAMP WITH TIME ZONE", "INTERVAL[]", "INTERVAL"]);
    let mut session = lake.session();
    for _ in ["inlined", "flushed"] {
        assert_eq!(session.query::<Call>("FROM t", &[]).await.unwrap(), calls);
        lake.flush_inlined_data().await.unwrap();
    }
    assert_eq!(session.query::<SystemTime>("SELECT began FROM t", &[]).await.unwrap(), [began]);
    assert_eq!(
        session.query::<Duration>("SELECT INTERVAL '1 day 1 second'", &[]).await.unwrap(),
        [Duration::from_secs(86_401)]
    );
    assert_error(session.query::<Duration>("SELECT INTERVAL '1 month'", &[]).await, ErrorKind::Invalid, "no months");
    assert_error(
        session.query::<SystemTime>("SELECT TIMESTAMP '1969-01-01'", &[]).await,
        ErrorKind::Invalid,
        "from 1970",
    );
    let forever = Batches::from_rows([BTreeMap::from([("took", Duration::MAX)])]).unwrap();
    assert_error(lake.append("t", forever).await, ErrorKind::Invalid, "outside the range of type INTERVAL");
}

async fn json_values_come_back_as_they_went(place: Place) {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Row {
        id: usize,
        j: Value,
        v: Value,
        boxed: Option<Arc<Value>>,
    }
    let mut singles = json!([
        "123", "hello", "", "null", "{\"a\": 1}", "\"", "é\n\u{0}😀", null, true, 0, 1.0, -0.0, u64::MAX, i64::MAX, i64::MIN,
        i64::MAX as u64 + 1, f64::MAX, f64::MIN_POSITIVE, 5e-324, 1e20, 1e21, 0.1, {}, [], [null], {"a": null}, {"": {}},
        {"a": [[], {}, {"b": null}], "A": 1}
    ]);
    let mut bits = 1u64;
    let floats = std::iter::repeat_with(|| {
        bits = bits.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        f64::from_bits(bits)
    });
    singles.as_array_mut().unwrap().extend(floats.filter(|float| float.is_finite()).take(100).map(Value::from));
    let nested =
        singles.as_array().unwrap().iter().flat_map(|value| [value.clone(), json!({"k": value, "l": [value]})]);
    let row = |(id, value): (usize, Value)| Row {
        id,
        j: value.clone(),
        boxed: (!value.is_null()).then(|| value.clone().into()),
        v: value,
    };
    let given: Vec<_> = nested.enumerate().map(row).collect();
    let lake = place.with("CREATE TABLE t (id INT, j JSON, v VARIANT, boxed JSON)").await;
    // As structs in a file, and as JSON objects a few at a time.
    lake.append("t", Batches::from_rows(&given).unwrap()).await.unwrap();
    lake.run("CREATE TABLE u AS FROM t LIMIT 0").await;
    for few in given.chunks(10) {
        lake.append("u", rows(json!(few))).await.unwrap();
    }
    for table in ["t", "u"] {
        let read: Vec<Row> =
            place.open().await.session().query(&format!("FROM {table} ORDER BY id"), &[]).await.unwrap();
        assert_eq!(read.len(), given.len());
        // The text tells -0.0 from 0.0.
        read.iter().zip(&given).for_each(|(read, given)| assert_eq!(format!("{read:?}"), format!("{given:?}")));
    }
}

async fn strings_and_raw_values_are_json_text(place: Place) {
    #[derive(Serialize)]
    struct Row<'a> {
        text: String,
        raw: &'a RawValue,
        within: [&'a RawValue; 1],
        v: &'a RawValue,
        s: &'a RawValue,
    }
    let lake = place.with("CREATE TABLE t (text JSON, raw JSON, within JSON, v VARIANT, s STRUCT(a DOUBLE))").await;
    let raw = |json| serde_json::from_str::<&RawValue>(json).unwrap();
    let object = raw(r#"{"a": 1.50}"#);
    let row = Row { text: "123".into(), raw: object, within: [object], v: object, s: object };
    lake.append("t", Batches::from_rows([row]).unwrap()).await.unwrap();
    assert_eq!(lake.one("SELECT text, raw, within, s.a FROM t").await, r#"123 {"a": 1.50} [{"a": 1.50}] 1.5"#);
    // A whole row can be raw too.
    lake.append("t", Batches::from_rows([raw(r#"{"text": "123", "v": 2.2250738585072011e-308}"#)]).unwrap())
        .await
        .unwrap();
    let read: Vec<(Value, Value)> =
        lake.session().query("SELECT text, v FROM t ORDER BY raw IS NULL", &[]).await.unwrap();
    assert_eq!(read, [(json!(123), json!({"a": 1.5})), (json!("123"), json!(f64::from_bits(0x000f_ffff_ffff_ffff)))]);

    let nested = |depth| (0..depth).fold(json!(1), |inner, _| Value::Array(vec![inner]));
    lake.append("t", rows(json!([{"within": nested(200), "v": nested(200)}]))).await.unwrap();
    let read: Vec<(Value, Value)> =
        lake.session().query("SELECT within, v FROM t WHERE text IS NULL", &[]).await.unwrap();
    assert_eq!(read, [(nested(200), nested(200))]);
    assert_error(
        lake.append("t", rows(json!([{"raw": nested(201)}]))).await,
        ErrorKind::Invalid,
        "nested more than 200 deep",
    );
}
