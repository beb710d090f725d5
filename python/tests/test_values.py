"""Python's values, through rows, parameters and results."""

import dataclasses
import enum
import math
from collections import namedtuple
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy
import pandas
import pytest
import rowlake

OSLO = ZoneInfo("Europe/Oslo")
NOON = datetime.fromisoformat("2026-07-01 12:00:00.000001")
KEY = UUID("0198a1b2-c3d4-7e5f-8a6b-7c8d9e0f1a2b")

SAME = [
    ("BOOLEAN", True),
    ("TINYINT", -128),
    ("BIGINT", -(2**63)),
    ("UBIGINT", 2**64 - 1),
    ("HUGEINT", -(2**127)),
    ("UHUGEINT", 2**128 - 1),
    ("DOUBLE", 0.1),
    ("DOUBLE", math.inf),
    ("DECIMAL(38, 10)", Decimal("-1234567890123456789012345678.0123456789")),
    ("DECIMAL(38, 38)", Decimal("1E-38")),
    ("DECIMAL(9, 2)", Decimal("15E+3")),
    ("VARCHAR", "grüß\0 \N{DUCK}"),
    ("JSON", '{"a": [1, null]}'),
    ("BLOB", b"\0\xff\\x41"),
    ("UUID", KEY),
    ("DATE", date.min),
    ("TIME", time(23, 59, 59, 999999)),
    ("TIMETZ", time(1, tzinfo=timezone(timedelta(minutes=30)))),
    ("TIMESTAMP", NOON.replace(year=9999)),
    ("TIMESTAMP_NS", NOON.replace(year=1969)),
    ("TIMESTAMPTZ", NOON.replace(tzinfo=OSLO)),
    ("INTERVAL", timedelta(days=-400, microseconds=1)),
    ("INTERVAL", rowlake.Interval(months=1, days=2, microseconds=3)),
    ("DATE[][]", [[date(2026, 1, 1), None], [], None]),
    ("STRUCT(price DECIMAL(4, 2), tags VARCHAR[])", {"price": Decimal("1.50"), "tags": ["a"]}),
    ("MAP(INT, UUID)", {1: KEY, 2: None}),
    ("VARIANT", {"at": NOON, "n": [2**70, Decimal("0.12345678901234567890123"), None], "id": KEY, "b": b"\0", "e": {}}),
]


def test_each_value_comes_back_as_it_went_in(lake):
    for index, (kind, value) in enumerate(SAME):
        lake.sql(f"CREATE TABLE t{index} (v {kind})")
        lake.append(f"t{index}", [{"v": value}, {"v": None}])
        if kind != "VARIANT":
            lake.sql(f"INSERT INTO t{index} VALUES ($1)", [value])
    for _ in ("inlined", "flushed"):
        for index, (kind, value) in enumerate(SAME):
            found = [row[0] for row in lake.sql(f"SELECT v FROM t{index} ORDER BY rowid")]
            assert found == [value, None, value][: 2 if kind == "VARIANT" else 3], kind
            assert type(found[0]) is type(value), kind
        lake.flush_inlined_data()


@pytest.mark.parametrize(
    "value", [value for kind, value in SAME if kind not in ("VARIANT", "TIMETZ", "UHUGEINT")], ids=repr
)
def test_a_parameter_has_the_type_of_its_value(plain, value):
    ((found,),) = plain.sql("SELECT $1", [value]).fetchall()
    assert (found, type(found)) == (value, type(value))


def stored(lake, kind, value, **options):
    lake.sql(f"CREATE OR REPLACE TABLE one (v {kind})")
    lake.append("one", [{"v": value}], **options)
    return lake.sql("FROM one").fetchone()[0]


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Point:
    x: int


@pytest.mark.parametrize(
    ("kind", "value", "expected"),
    [
        ("INT", 3.0, 3),
        ("INT", "300.00", 300),
        ("DECIMAL(4, 2)", 19.99, Decimal("19.99")),
        ("DECIMAL(4, 2)", Decimal("1.2" + "0" * 50), Decimal("1.20")),
        ("FLOAT", 0.1, float(numpy.float32(0.1))),
        ("DOUBLE", Decimal("0.1"), 0.1),
        ("DATE", "2026-07-01", date(2026, 7, 1)),
        ("TIMESTAMP", NOON.replace(tzinfo=OSLO), NOON.replace(hour=10)),
        ("TIMESTAMPTZ", "2026-07-01T12:00:00.000001+02:00", NOON.replace(tzinfo=OSLO)),
        ("JSON", {"d": Decimal("0.10"), "on": date(2026, 7, 1)}, '{"d":0.10,"on":"2026-07-01"}'),
        ("VARCHAR", Colour.RED, "red"),
        ("STRUCT(x INT)", Point(1), {"x": 1}),
        ("STRUCT(x INT)", namedtuple("Pair", "x")(1), {"x": 1}),
        ("BLOB", bytearray(b"a"), b"a"),
        ("BIGINT[]", numpy.array([1, 2]), [1, 2]),
        ("BOOLEAN", numpy.True_, True),
        ("TIMESTAMP", numpy.datetime64(NOON, "ns"), NOON),
        ("TIMESTAMP", pandas.NaT, None),
        ("INT", pandas.NA, None),
    ],
)
def test_a_value_of_another_type_is_stored_if_nothing_is_lost(plain, kind, value, expected):
    assert stored(plain, kind, value) == expected


def cycle():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("INT", 1.5),
        ("INT", "1.5"),
        ("INT", Decimal("1.5")),
        ("INT", 2**31),
        ("INT", math.nan),
        ("BOOLEAN", 2),
        ("HUGEINT", 10**40),
        ("DOUBLE", 2**53 + 1),
        ("DOUBLE", Decimal("0.12345678901234567890")),
        ("FLOAT", 0.123456789012),
        ("DECIMAL(4, 2)", Decimal("1.005")),
        ("DECIMAL(4, 2)", 1.005),
        ("DECIMAL(4, 2)", "1e-3"),
        ("DECIMAL(4, 2)", Decimal("1E+999999999")),
        ("DECIMAL(4, 2)[]", [Decimal("1.005")]),
        ("DATE", NOON),
        ("DATE", "2026-07-01 12:00:00"),
        ("TIME", NOON),
        ("TIMETZ", time(1, tzinfo=OSLO)),
        ("TIMESTAMP_MS", NOON),
        ("TIMESTAMP", "2026-07-01 12:00:00.0000001"),
        ("TIMESTAMP", pandas.Timestamp(1)),
        ("TIMESTAMP", 1782907200),
        ("INTERVAL", pandas.Timedelta(1)),
        ("VARCHAR", "\ud800"),
        ("VARCHAR", b"\xff"),
        ("VARCHAR", object()),
        ("JSON", cycle()),
        ("JSON", {"a": [math.inf]}),
        ("JSON", [b"a"]),
    ],
    ids=lambda value: ascii(value)[:30].split(" at ")[0],
)
def test_nothing_is_rounded_silently(plain, kind, value):
    with pytest.raises(rowlake.DataError, match='"v"') as raised:
        stored(plain, kind, value)
    assert raised.value.row == 0


def test_an_epoch_number_needs_its_unit_and_is_not_rounded(plain):
    assert stored(plain, "TIMESTAMPTZ", 1500, epoch_unit="ms") == datetime(1970, 1, 1, 0, 0, 1, 500000, UTC)
    with pytest.raises(rowlake.DataError, match="losing digits"):
        stored(plain, "TIMESTAMP", 1500, epoch_unit="ns")


def test_an_instant_comes_in_the_zone_of_its_session(plain):
    # The second half past two of that night.
    instant = datetime(2026, 10, 25, 2, 30, tzinfo=OSLO, fold=1)
    with plain.session() as session:
        assert session.sql("SELECT $1", [instant]).fetchone()[0].isoformat() == "2026-10-25T01:30:00+00:00"
        for zone, expected in ("Europe/Oslo", "02:30:00+01:00"), ("Asia/Kolkata", "07:00:00+05:30"):
            session.sql(f"SET TimeZone = '{zone}'")
            found = session.sql("SELECT $1", [instant]).fetchone()[0]
            assert (found.isoformat(), found.tzinfo) == (f"2026-10-25T{expected}", ZoneInfo(zone))


@pytest.mark.parametrize(
    "value",
    ["'infinity'::DATE", "'10000-01-01'::DATE", "'2026-01-01 00:00:00.000000001'::TIMESTAMP_NS", "'24:00:00'::TIME"],
)
def test_what_python_cannot_hold_is_an_error(plain, value):
    with pytest.raises(rowlake.DataError, match='column "v"'):
        plain.sql(f"SELECT {value} AS v").fetchall()


def test_parameters_that_are_lists_and_those_that_are_wrong(plain):
    among = "SELECT count(*) FROM range(5) WHERE value IN $1"
    assert [plain.sql(among, [items]).fetchone()[0] for items in ([1, 3, 9], [])] == [2, 0]
    for parameters, cause in ([[1, "a"]], "no type in common"), ([object()], "class object"), ({"a": 1}, "a list"):
        with pytest.raises(rowlake.InvalidError, match=cause):
            plain.sql("SELECT $1", parameters)


def test_new_columns_get_the_types_of_their_values(lake):
    row = {"id": 1, "at": NOON.replace(tzinfo=UTC), "key": KEY, "price": Decimal("1.5")}
    lake.append("events", [row, {"id": 2, "price": Decimal("1.25")}], new_columns=True)
    result = lake.sql('SELECT "at", key, price FROM events ORDER BY id')
    assert result.types == ["TIMESTAMP WITH TIME ZONE", "UUID", "DECIMAL(38,9)"]
    assert result.fetchall() == [(row["at"], KEY, Decimal("1.5")), (None, None, Decimal("1.25"))]
