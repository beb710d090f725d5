"""The same work at two sizes, of which the larger is ten times the smaller."""

import statistics
from collections.abc import Callable, Iterator

from .engines import Bench, Engine, Place
from .report import Figure, within

# Each step's name and seconds.
Steps = Iterator[tuple[str, float]]


def took(engine: Engine, *statements: str) -> float:
    return sum(engine.run(*statements).seconds)


def listed(pattern: str, count: int) -> str:
    return ", ".join(map(pattern.format, range(count)))


def rows(engine: Engine, _: Place, count: int) -> Steps:
    yield "load", took(engine, f"CREATE TABLE t AS SELECT value AS id, 'row ' || value AS name FROM range({count})")
    yield "update a tenth", took(engine, "UPDATE t SET name = 'new' WHERE id % 10 = 0")
    yield "scan", took(engine, "SELECT sum(id), max(name) FROM t")
    engine.expect("SELECT count(*), count(nullif(name, 'new')) FROM t", count, count - count // 10)


def tuples(engine: Engine, _: Place, count: int) -> Steps:
    engine.run("CREATE TABLE t (id BIGINT, name VARCHAR)")
    yield "insert literals", took(engine, "INSERT INTO t VALUES " + listed("({0}, 'row {0}')", count))
    yield "insert expressions", took(engine, "INSERT INTO t VALUES " + listed("({0} + 1, upper('row {0}'))", count))
    engine.expect("SELECT count(*), sum(id) FROM t", 2 * count, count * count)


def columns(engine: Engine, _: Place, count: int) -> Steps:
    # Only the smaller table could be inlined.
    yield (
        "create",
        took(engine, f"CREATE TABLE t ({listed('c{} INT', count)}) TBLPROPERTIES (data_inlining_row_limit = 0)"),
    )
    yield "insert a row", took(engine, f"INSERT INTO t VALUES ({listed('{}', count)})")
    yield "select one", took(engine, "SELECT c7 FROM t")
    yield "select all", took(engine, "FROM t")
    yield "select all by name", took(engine, f"SELECT {listed('c{}', count)} FROM t")
    yield "update one", took(engine, "UPDATE t SET c0 = 5")
    engine.expect(f"SELECT c0, c{count - 1} FROM t", 5, count - 1)


def tables(engine: Engine, place: Place, count: int) -> Steps:
    yield "create each", took(engine, *(f"CREATE TABLE t{n} (id BIGINT, name VARCHAR)" for n in range(count)))
    yield "insert into each", took(engine, *(f"INSERT INTO t{n} VALUES ({n}, 'row')" for n in range(count)))
    yield "open and list", engine.open(place) + took(engine, "FROM information_schema.columns")
    yield "flush all", took(engine, "CALL flush_inlined_data()")
    engine.expect(f"FROM t{count - 1}", count - 1, "row")


def snapshots(engine: Engine, _: Place, count: int) -> Steps:
    engine.run("CREATE TABLE t (id BIGINT)")
    yield "commit each", took(engine, *(f"INSERT INTO t VALUES ({n})" for n in range(count)))
    yield "read the feed", took(engine, f"SELECT sum(id) FROM table_changes('t', 1, {count + 1})")
    yield "flush and expire", took(engine, "CALL flush_inlined_data()", "VACUUM RETAIN 0 HOURS")
    engine.expect("SELECT count(*), max(id) FROM t", count, count - 1)


SIZES: list[tuple[str, Callable[[Engine, Place, int], Steps], int]] = [
    ("rows", rows, 1_000_000),
    ("VALUES tuples", tuples, 10_000),
    ("columns", columns, 1_000),
    ("tables", tables, 300),
    ("snapshots", snapshots, 1_000),
]


def tenfold(bench: Bench) -> Iterator[Figure]:
    for what, work, small in SIZES:
        times: dict[str, dict[int, list[float]]] = {}
        for count in [small, 10 * small] * 3:
            with Bench(bench.catalog) as run:
                place = run.place()
                for step, seconds in work(run.rowlake(place), place, count):
                    times.setdefault(step, {}).setdefault(count, []).append(seconds)
        for step, by_size in times.items():
            few, many = map(statistics.median, by_size.values())
            yield within(f"{10 * small:,} {what}: {step}", many, f"{small:,} {what}", few, 12)
