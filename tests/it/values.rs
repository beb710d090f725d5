//! Generated values of generated types come back as they were written: inlined, flushed and rewritten.

use std::rc::Rc;
use std::sync::Arc;

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use rowlake::Lake;
use rowlake::arrow::array::*;
use rowlake::arrow::buffer::{NullBuffer, OffsetBuffer};
use rowlake::arrow::compute::concat_batches;
use rowlake::arrow::datatypes::*;

use crate::support::{Place, Sql, runner};

on_both!(every_value_comes_back);

const ROWS: usize = 8;

/// Makes the strategy for some number of values.
type Values = Rc<dyn Fn(usize) -> BoxedStrategy<ArrayRef>>;

#[derive(Clone)]
struct Type {
    sql: String,
    values: Values,
}

impl std::fmt::Debug for Type {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.sql)
    }
}

fn leaf<T: std::fmt::Debug + 'static, A: Array + 'static>(
    sql: &str,
    value: impl Strategy<Value = T> + 'static,
    array: impl Fn(Vec<Option<T>>) -> A + Copy + 'static,
) -> Type {
    let value = prop::option::weighted(0.85, value).boxed();
    let values = move |rows| {
        prop::collection::vec(value.clone(), rows).prop_map(move |values| Arc::new(array(values)) as ArrayRef).boxed()
    };
    Type { sql: sql.to_owned(), values: Rc::new(values) }
}

/// Any number of a range, with its ends and the small ones far more often than by chance.
fn between<T: TryFrom<i128, Error: std::fmt::Debug> + std::fmt::Debug>(
    least: impl Into<i128>,
    greatest: impl Into<i128>,
) -> impl Strategy<Value = T> {
    let (least, greatest) = (least.into(), greatest.into());
    prop_oneof![Just(least), Just(greatest), least.max(-9)..=9, least..=greatest]
        .prop_map(|int| int.try_into().unwrap())
}

fn leaves() -> Vec<Type> {
    let text = || r#"[a \\'"\[\]{}:=,\n\x00é😀]{0,5}|(?i:null)|CAST\('a' AS X\)"#;
    let wide = |values| Decimal256Array::from(values).with_precision_and_scale(39, 0).unwrap();
    let coarse = |per_micro: i64| {
        prop_oneof![between(-i64::MAX / per_micro, i64::MAX / per_micro), Just(i64::MAX), Just(-i64::MAX)]
    };
    let span =
        (between(i32::MIN, i32::MAX), between(i32::MIN, i32::MAX), between::<i64>(i64::MIN / 1000, i64::MAX / 1000));
    let usual_span = (0..99, 0..99, (0..99_999i64).prop_map(|millis| millis * 1000));
    let interval = |(months, days, micros): (i32, i32, i64)| IntervalMonthDayNano::new(months, days, micros * 1000);
    let most = 10i128.pow(38) - 1;
    vec![
        leaf("BOOLEAN", any::<bool>(), BooleanArray::from),
        leaf("TINYINT", between::<i8>(i8::MIN, i8::MAX), Int8Array::from),
        leaf("SMALLINT", between::<i16>(i16::MIN, i16::MAX), Int16Array::from),
        leaf("INT", between::<i32>(i32::MIN, i32::MAX), Int32Array::from),
        leaf("BIGINT", between::<i64>(i64::MIN, i64::MAX), Int64Array::from),
        leaf("UTINYINT", between::<u8>(0, u8::MAX), UInt8Array::from),
        leaf("USMALLINT", between::<u16>(0, u16::MAX), UInt16Array::from),
        leaf("UINTEGER", between::<u32>(0, u32::MAX), UInt32Array::from),
        leaf("UBIGINT", between::<u64>(0, u64::MAX), UInt64Array::from),
        leaf("HUGEINT", between::<i128>(i128::MIN, i128::MAX).prop_map(i256::from_i128), wide),
        leaf("HUGEINT", between::<i128>(-1i64 << 53, 1i64 << 53).prop_map(i256::from_i128), wide),
        leaf("UHUGEINT", prop_oneof![Just(u128::MAX), any::<u128>()].prop_map(|int| i256::from_parts(int, 0)), wide),
        leaf(
            "FLOAT",
            prop_oneof![any::<f32>(), prop::sample::select(vec![f32::NAN, f32::INFINITY, f32::MIN, -0.0])],
            Float32Array::from,
        ),
        leaf(
            "DOUBLE",
            prop_oneof![any::<f64>(), prop::sample::select(vec![f64::NAN, f64::NEG_INFINITY, f64::MAX, -0.0])],
            Float64Array::from,
        ),
        leaf("DECIMAL(38,38)", between::<i128>(-most, most), |values| {
            Decimal128Array::from(values).with_precision_and_scale(38, 38).unwrap()
        }),
        leaf("DECIMAL(9,2)", between::<i128>(-999_999_999, 999_999_999), |values| {
            Decimal128Array::from(values).with_precision_and_scale(9, 2).unwrap()
        }),
        leaf("DATE", between::<i32>(-i32::MAX, i32::MAX), Date32Array::from),
        leaf("TIME", between::<i64>(0, 86_400_000_000i64), Time64MicrosecondArray::from),
        leaf("TIME_NS", between::<i64>(0, 86_400_000_000_000i64), Time64NanosecondArray::from),
        leaf("TIMETZ", between::<i64>(0, 86_399_999_999i64), Time64MicrosecondArray::from),
        leaf("TIMESTAMP_S", coarse(1_000_000), TimestampSecondArray::from),
        leaf("TIMESTAMP_MS", coarse(1000), TimestampMillisecondArray::from),
        leaf("TIMESTAMP", coarse(1), TimestampMicrosecondArray::from),
        leaf("TIMESTAMP_NS", coarse(1), TimestampNanosecondArray::from),
        leaf("TIMESTAMPTZ", coarse(1), |values| TimestampMicrosecondArray::from(values).with_timezone("UTC")),
        leaf("INTERVAL", span.prop_map(interval), IntervalMonthDayNanoArray::from),
        leaf("INTERVAL", usual_span.prop_map(interval), IntervalMonthDayNanoArray::from),
        leaf("VARCHAR", text(), StringViewArray::from),
        leaf("JSON", text().prop_map(|text| serde_json::json!({ "k": [text] }).to_string()), StringViewArray::from),
        leaf("BLOB", prop::collection::vec(any::<u8>(), 0..4), BinaryArray::from_iter),
        leaf("UUID", any::<[u8; 16]>(), |values| {
            FixedSizeBinaryArray::try_from_sparse_iter_with_size(values.into_iter(), 16).unwrap()
        }),
    ]
}

fn field(name: &str, array: &ArrayRef) -> Field {
    Field::new(name, array.data_type().clone(), true)
}

/// A list, or a map whose keys count from 0.
fn repeated(item: Type, is_map: bool) -> Type {
    let sql = if is_map { format!("MAP(INT, {})", item.sql) } else { format!("{}[]", item.sql) };
    let values = move |rows| {
        let items = item.values.clone();
        prop::collection::vec(prop::option::weighted(0.85, 0..3usize), rows)
            .prop_flat_map(move |lengths| {
                let (nulls, offsets) = (
                    Some(NullBuffer::from_iter(lengths.iter().map(Option::is_some))),
                    OffsetBuffer::from_lengths(lengths.iter().map(|length| length.unwrap_or(0))),
                );
                items(offsets.lengths().sum()).prop_map(move |values| match is_map {
                    false => {
                        Arc::new(ListArray::new(field("item", &values).into(), offsets.clone(), values, nulls.clone()))
                            as ArrayRef
                    }
                    true => {
                        let keys: ArrayRef = Arc::new(Int32Array::from_iter_values(0..values.len() as i32));
                        let pairs = StructArray::from(vec![
                            (field("key", &keys).with_nullable(false).into(), keys),
                            (field("value", &values).into(), values),
                        ]);
                        Arc::new(MapArray::new(
                            Field::new("entries", pairs.data_type().clone(), false).into(),
                            offsets.clone(),
                            pairs,
                            nulls.clone(),
                            false,
                        ))
                    }
                })
            })
            .boxed()
    };
    Type { sql, values: Rc::new(values) }
}

fn record((first, second): (Type, Type)) -> Type {
    let sql = format!("STRUCT(a {}, \"b: c\" {})", first.sql, second.sql);
    let values = move |rows| {
        let parts =
            ((first.values)(rows), (second.values)(rows), prop::collection::vec(prop::bool::weighted(0.85), rows));
        parts
            .prop_map(|(a, b, valid)| {
                Arc::new(StructArray::new(
                    vec![field("a", &a), field("b: c", &b)].into(),
                    vec![a, b],
                    Some(valid.into()),
                )) as ArrayRef
            })
            .boxed()
    };
    Type { sql, values: Rc::new(values) }
}

fn nested() -> impl Strategy<Value = Type> {
    let containers = |inner: BoxedStrategy<Type>| {
        prop_oneof![
            (inner.clone(), any::<bool>()).prop_map(|(item, is_map)| repeated(item, is_map)),
            (inner.clone(), inner).prop_map(record)
        ]
    };
    containers(prop::sample::select(leaves()).prop_recursive(3, 8, 2, containers).boxed())
}

/// The cells as Arrow compares them, which is by their bits. The cast drops the lake's field metadata.
async fn assert_holds(lake: &Lake, written: &RecordBatch, when: &str) {
    let batches =
        lake.session().sql("SELECT * EXCLUDE (n) FROM t ORDER BY rowid").await.unwrap().collect().await.unwrap();
    let read = concat_batches(batches[0].schema_ref(), &batches).unwrap();
    for (expected, found) in written.columns().iter().zip(read.columns()) {
        assert_eq!(&rowlake::arrow::compute::cast(found, expected.data_type()).unwrap(), expected, "{when}");
    }
}

async fn every_value_comes_back(place: Place) {
    let lake = place.with("CALL set_option('rowlake_write_mode', 'copy_on_write')").await;
    let (mut runner, seed) = runner();
    let mut inlined = 0;
    for case in 0..40 {
        let types = if case < 4 { leaves() } else { vec![nested().new_tree(&mut runner).unwrap().current()] };
        let columns: Vec<_> = types.iter().enumerate().map(|(index, ty)| format!("c{index} {}", ty.sql)).collect();
        let arrays = types
            .iter()
            .enumerate()
            .map(|(index, ty)| (format!("c{index}"), (ty.values)(ROWS).new_tree(&mut runner).unwrap().current()));
        let written = RecordBatch::try_from_iter(arrays).unwrap();
        let when = |stage| format!("seed {seed}, {stage}: {columns:?}");

        lake.run(&format!("CREATE OR REPLACE TABLE t ({}, n INT)", columns.join(", "))).await;
        for row in 0..ROWS {
            lake.append("t", written.slice(row, 1)).await.unwrap_or_else(|error| panic!("{}: {error}", when("append")));
        }
        let other = place.open().await;
        assert_holds(&other, &written, &when("inlined")).await;
        inlined += other.flush_inlined_data().await.unwrap().iter().map(|flushed| flushed.rows).sum::<u64>();
        assert_holds(&lake, &written, &when("flushed")).await;
        lake.run("UPDATE t SET n = 1 WHERE rowid % 2 = 0").await;
        assert_holds(&other, &written, &when("rewritten")).await;
        other.close().await.unwrap();
    }
    assert!(inlined > 200, "only {inlined} rows were inlined");
}
