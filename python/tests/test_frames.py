"""pandas, Polars, pyarrow and DuckDB, in both directions."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import duckdb
import numpy
import pandas
import polars
import pyarrow
import pytest
import rowlake

MAKERS = {
    "pandas": pandas.DataFrame,
    "polars": polars.DataFrame,
    "pyarrow": pyarrow.table,
    "batch": pyarrow.record_batch,
    "duckdb": lambda columns: duckdb.connect().from_arrow(pyarrow.table(columns)),
    "generator": lambda columns: (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)),
}


def test_rows_come_from_each_library(lake):
    for name, make in MAKERS.items():
        for count in (3, 3000):
            columns = {"KIND": [None, *(f"a long enough kind {n}" for n in range(1, count))], "id": list(range(count))}
            expected = list(zip(columns["id"], columns["KIND"], strict=True))
            lake.sql("DELETE FROM events")
            lake.append("events", make(columns))
            assert lake.sql("FROM events ORDER BY id").fetchall() == expected, name
            joined = lake.sql("SELECT count(*) FROM events JOIN f USING (id, kind)", tables={"f": make(columns)})
            assert joined.fetchone() == (count - 1,), name


def test_each_library_takes_a_result_and_a_batch(lake):
    lake.append("events", [{"id": n} for n in range(10000)])
    result = lake.sql("FROM events ORDER BY id")
    expected = {"id": list(range(10000)), "kind": ["view"] * 10000}
    assert pyarrow.table(result).to_pydict() == result.arrow().to_pydict() == expected
    for frame in polars.DataFrame(result), result.pl(), polars.concat(batch.pl() for batch in result.batches()):
        assert frame.to_dict(as_series=False) == expected
    assert result.df().to_dict("list") == pandas.DataFrame.from_arrow(result).to_dict("list") == expected
    assert pyarrow.Table.from_batches(batch.arrow() for batch in result.batches()).to_pydict() == expected
    assert duckdb.connect().sql("SELECT sum(id), min(kind) FROM result").fetchall() == [(49995000, "view")]
    empty = lake.sql("FROM events WHERE false")
    assert (empty.df().shape, empty.pl().shape, empty.arrow().shape) == ((0, 2),) * 3


def test_large_frames_pass_without_a_copy(plain):
    given = pyarrow.table({"n": numpy.arange(3_000_000)})
    back = pyarrow.table(plain.sql("FROM f", tables={"f": given}))
    whole = given["n"].chunk(0).buffers()[1]
    assert back.equals(given)
    assert all(0 <= chunk.buffers()[1].address - whole.address < whole.size for chunk in back["n"].chunks)


def test_a_long_stream_is_one_commit_or_none(lake):
    lake.sql("CREATE TABLE numbers (n BIGINT)")
    batch = pyarrow.record_batch({"n": numpy.arange(1_000_000)})

    def stream(fails):
        def batches():
            yield from [batch] * 4
            if fails:
                raise OSError("the source broke")

        return pyarrow.RecordBatchReader.from_batches(batch.schema, batches())

    with pytest.raises(rowlake.InvalidError, match="the source broke"):
        lake.append("numbers", stream(True))
    lake.append("numbers", stream(False))
    lake.append("numbers", lake.sql("FROM numbers"))
    assert lake.sql("SELECT count(*), max(n) FROM numbers").fetchone() == (8_000_000, 999_999)


def test_changing_a_frame_afterwards_changes_nothing_in_the_lake(lake):
    numbers = numpy.array([1, 2])
    with lake.transaction() as tx:
        tx.append("events", pyarrow.table({"id": numbers}))
        numbers += 2
    lake.append("events", pandas.DataFrame({"id": numbers}, copy=False))
    numbers[:] = 0
    frame = lake.sql("FROM events").df()
    frame.loc[0, "id"] = 9
    assert lake.sql("SELECT id FROM events ORDER BY id").fetchall() == [(1,), (2,), (3,), (4,)]


def test_what_pandas_calls_missing_is_null(lake):
    frame = pandas.DataFrame(
        {
            "f": [0.5, numpy.nan],
            "widened": [7, None],
            "n": pandas.array([2**62 + 1, pandas.NA]),
            "b": pandas.array([True, pandas.NA]),
            "t": pandas.to_datetime(["2026-01-01 01:00+01:00", None]).as_unit("ns"),
            "d": pandas.to_timedelta([90, None], unit="s"),
            "c": pandas.Categorical(["red", None]),
            "empty": [numpy.nan, numpy.nan],
        }
    )
    lake.sql(
        "CREATE TABLE t (f DOUBLE, widened INT, n BIGINT, b BOOLEAN, t TIMESTAMPTZ, d INTERVAL, c TEXT, empty TEXT)"
    )
    lake.append("t", frame)
    rows = [
        (0.5, 7, 2**62 + 1, True, datetime(2026, 1, 1, tzinfo=UTC), timedelta(seconds=90), "red", None),
        (None,) * 8,
    ]
    assert lake.sql("FROM t ORDER BY f").fetchall() == lake.sql("FROM f", tables={"f": frame}).fetchall() == rows
    back = lake.sql("FROM t ORDER BY f").df()
    assert list(back.iloc[0])[:7] == list(rows[0])[:7]
    assert back.iloc[1].isna().all()
    assert [str(back[name].dtype) for name in "fnb"] == ["float64", "Int64", "boolean"]


def test_a_named_index_is_a_column_and_keeps_its_nanoseconds(lake):
    index = pandas.to_datetime([1, 1_000_000_002], unit="ns")
    frame = pandas.DataFrame({"v": [1, 2]}, index=index.rename("at"))
    lake.sql('CREATE TABLE fine ("at" TIMESTAMP_NS, v INT); CREATE TABLE coarse ("at" TIMESTAMP, v INT)')
    lake.append("fine", frame)
    assert list(lake.sql("FROM fine ORDER BY v").df()["at"]) == list(index)
    with pytest.raises(rowlake.DataError, match="losing digits"):
        lake.append("coarse", frame)
    with pytest.raises(rowlake.DataError, match="index has no name"):
        lake.append("coarse", frame.rename_axis(None))
    lake.append("coarse", frame.set_axis(index.floor("s").rename("at")))
    lake.append("events", pandas.DataFrame({"id": [1, 2, 3]}).query("id != 2"))
    lake.append("events", pandas.DataFrame({"kind": ["ranged"]}).rename_axis("id"))
    assert lake.sql("SELECT list(id ORDER BY id), (SELECT count(*) FROM coarse) FROM events").fetchone() == (
        [0, 1, 3],
        2,
    )


def test_a_column_of_objects_keeps_each_value(lake):
    lake.sql('CREATE TABLE t (id INT, props JSON, "at" TIMESTAMP_NS, day DATE)')
    moments = [pandas.Timestamp(1, tz="UTC"), pandas.Timestamp(2, tz="Asia/Tokyo"), pandas.NaT]
    frame = pandas.DataFrame({"id": [1, 2, None], "props": [{"a": 1}, {"b": "x"}, numpy.nan], "at": moments})
    lake.append("t", frame.set_index("id", drop=False))
    back = lake.sql("FROM t ORDER BY id").df()
    assert (list(back["props"][:2]), [at.nanosecond for at in back["at"][:2]]) == (['{"a":1}', '{"b":"x"}'], [1, 2])
    assert back.iloc[2].isna().all()
    noon = datetime.fromisoformat("2026-07-01 12:00")
    with pytest.raises(rowlake.DataError, match="without being rounded"):
        lake.append("t", pandas.DataFrame({"day": [noon.date(), noon]}))


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("MAP(TEXT, INT)[]", [[{"a": 1}, {"b": 2}], None]),
        ("INTERVAL", [rowlake.Interval(1, 2, 3)]),
        ("HUGEINT", [2**100, None]),
        ("VARIANT", [1, "a", 2.5]),
        ("INT", []),
    ],
)
def test_objects_that_share_no_arrow_type(plain, kind, values):
    plain.sql(f"CREATE OR REPLACE TABLE objects (x {kind})")
    plain.append("objects", pandas.DataFrame({"x": values}))
    assert plain.sql("FROM objects").fetchall() == [(value,) for value in values]


@pytest.mark.parametrize("make", [list, lambda items: numpy.array(items, dtype=object)])
def test_times_within_lists_are_not_rounded(plain, make):
    plain.sql("CREATE OR REPLACE TABLE lists (fine TIMESTAMP_NS[], days DATE[])")
    plain.append("lists", pandas.DataFrame({"fine": [make([pandas.Timestamp(1)])]}))
    assert plain.sql("SELECT fine[1] AS t FROM lists").df()["t"][0].nanosecond == 1
    noon = datetime.fromisoformat("2026-07-01 12:00")
    with pytest.raises(rowlake.DataError, match="without being rounded"):
        plain.append("lists", pandas.DataFrame({"days": [make([noon.date(), noon])]}))


def test_polars_gets_a_name_for_each_column(plain):
    result = plain.sql("FROM (SELECT 1 AS id) a, (SELECT 2 AS id) b, (SELECT 3 AS id_1) c, (SELECT 4 AS id) d")
    assert result.pl().to_dicts() == [{"id": 1, "id_2": 2, "id_1": 3, "id_3": 4}]


def test_types_that_frames_lack(plain):
    key = UUID(int=7)
    result = plain.sql(
        "SELECT INTERVAL 36 HOUR AS d, [9007199254740993, NULL] AS l, $1 AS u, (2::HUGEINT * $2)::HUGEINT AS h, "
        "{'a': 1}::VARIANT AS v, 1.50::DECIMAL(4, 2) AS p, [INTERVAL 1 DAY] AS ds, MAP {'k': 1} AS m",
        [key, 2**70],
    )
    span, large, day = timedelta(hours=36), [2**53 + 1, None], [timedelta(days=1)]
    assert list(result.df().iloc[0]) == [span, large, key, 2**71, {"a": 1}, Decimal("1.50"), day, {"k": 1}]
    assert result.pl().row(0)[:7] == (span, large, key.bytes, 2**71, '{"a":1}', Decimal("1.50"), day)
    for read in (rowlake.Result.df, rowlake.Result.pl):
        with pytest.raises(rowlake.DataError, match="months"):
            read(plain.sql("SELECT INTERVAL 1 MONTH"))
        with pytest.raises(rowlake.DataError, match="infinite"):
            read(plain.sql("SELECT '-infinity'::TIMESTAMPTZ"))


def test_polars_own_types_go_in(plain):
    frame = polars.DataFrame(
        {
            "c": polars.Series(["a", None], dtype=polars.Categorical),
            "e": polars.Series(["a", "b"], dtype=polars.Enum(["a", "b"])),
            "nothing": [None, None],
            "l": [["x"], None],
            "empty": [[], None],
            "a": polars.Series([[1, 2], [3, 4]], dtype=polars.Array(polars.Int8, 2)),
            "s": [{"b": b"1"}, None],
            "d": [timedelta(days=2), None],
        }
    )
    assert plain.sql("FROM f", tables={"f": frame}).fetchall() == frame.rows()


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ({"id": 1}, "not a dict"),
        (7, "not a int"),
        (polars.Series([1]), "Arrow stream"),
        (polars.Series([{"id": 1}, None]), "row is NULL"),
        ([(1, "view")], "must be a struct or a map"),
        (pandas.DataFrame({"id": [1, "two"]}), "row 1"),
        (pandas.DataFrame({"id": [1j]}), "no Arrow form"),
        (pandas.DataFrame({"id": [1]}, index=pandas.Index([2], name="id")), "values differ"),
        (pandas.DataFrame({"id": pandas.period_range("2026", periods=1)}), "period"),
        (pandas.DataFrame([[1, 2]], columns=["id", "id"]), "two columns"),
        (pandas.DataFrame({"id": [1.5, None]}), "does not fit"),
        (pyarrow.table({"colour": pyarrow.array([], pyarrow.string())}), "colour"),
    ],
    ids=lambda given: type(given).__name__,
)
def test_what_is_no_rows_is_refused(plain, rows, cause):
    plain.sql("CREATE TABLE IF NOT EXISTS ids (id BIGINT)")
    with pytest.raises(rowlake.DatabaseError, match=cause):
        plain.append("ids", rows)


def test_a_consumer_hears_of_a_failure(plain):
    with pytest.raises(pyarrow.ArrowException, match="not a value of type"):
        pyarrow.table(plain.sql("SELECT (value || $1)::INT FROM range(3)", ["\0"]))
    with pytest.raises(rowlake.InvalidError, match="NUL"):
        plain.sql("FROM f", tables={"f": [{"a\0": 1}]}).arrow()


def test_floats_and_midnights_fit_columns_that_hold_them_exactly(lake):
    lake.sql("CREATE TABLE exact (n INT, price DECIMAL(10, 2), day DATE)")
    good = {"n": [1.0, 2.0], "price": [1.1, 2.25], "day": pandas.to_datetime(["2024-01-31", "1969-12-31"])}
    lake.append("exact", pandas.DataFrame(good))
    for name, values in [
        ("n", [1.0, 2.5]),
        ("price", [1.1, 2.255]),
        ("day", good["day"] + pandas.Timedelta(hours=1)),
        ("day", good["day"].tz_localize("UTC")),
    ]:
        with pytest.raises(rowlake.Error, match=f'column "{name}"'):
            lake.append("exact", pandas.DataFrame({**good, name: values}))
    assert lake.sql("SELECT n, price::VARCHAR, day::VARCHAR FROM exact ORDER BY n").fetchall() == [
        (1, "1.10", "2024-01-31"),
        (2, "2.25", "1969-12-31"),
    ]
