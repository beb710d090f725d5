"""A materialized view of daily totals: reading it, refreshing it, and what it costs the writers."""

import itertools
import pathlib
import statistics
import time
from collections.abc import Callable, Iterator

from .dashboard import CHDB, COLUMNS, FILE, NEW_EVENT, RATE, write_source
from .engines import Bench, Engine, check_equal, in_turns
from .report import Figure, faster, within

DAILY = "SELECT date_trunc('day', ts) AS day, kind, count(*) AS n, avg(ms) AS ms FROM events GROUP BY ALL"
READ = "SELECT * FROM daily"
# The nine views beside `daily`.
OTHERS = [
    "SELECT kind, count(*), sum(ms) FROM events GROUP BY ALL",
    "SELECT country, count(*), avg(ms) FROM events GROUP BY ALL",
    "SELECT country, kind, min(ms), max(ms) FROM events GROUP BY ALL",
    "SELECT date_trunc('hour', ts), count(*) FROM events GROUP BY ALL",
    "SELECT date_trunc('day', ts), stddev(ms) FROM events GROUP BY ALL",
    "SELECT date_trunc('day', ts), count(DISTINCT country) FROM events GROUP BY ALL",
    "SELECT props->>'plan', count(*) FROM events GROUP BY ALL",
    "SELECT id, url, ms FROM events WHERE ms > 899000",
    "SELECT date_trunc('month', day), sum(n) FROM daily GROUP BY ALL",
]
INSERT = f"INSERT INTO events VALUES ({NEW_EVENT})"
CHANGED = 1000
# Longer than the scheduler lets a view lag, so that each turn has reads at every distance from a refresh.
SECONDS = 12


def with_events(engine: Engine, source: pathlib.Path, *views: str) -> Engine:
    engine.run(
        f"CREATE TABLE events AS FROM read_parquet('{source}')",
        *(
            f"CREATE MATERIALIZED VIEW {f'view_{number}' if number else 'daily'} AS {query}"
            for number, query in enumerate(views)
        ),
    )
    return engine


def check(engine: Engine, view: str = READ, query: str = DAILY) -> None:
    check_equal(view, *engine.run(view, query).answers)


def reads(bench: Bench, ours: Engine, source: pathlib.Path, count: int) -> Iterator[Figure]:
    """The peers are measured first, and without writers."""
    duckdb = bench.embedded("duckdb", str(source.with_name("events.duckdb")))
    with_events(duckdb, source).run("CHECKPOINT")
    chdb = bench.embedded("chdb", str(source.with_name("chdb")))
    columns = ", ".join(f"{name} {types[1]}" for name, types in COLUMNS.items())
    chdb.run(
        f"CREATE TABLE events ({columns}) ENGINE = MergeTree ORDER BY id",
        """CREATE MATERIALIZED VIEW daily ENGINE = AggregatingMergeTree ORDER BY (day, kind) AS
            SELECT date_trunc('day', ts) AS day, kind, countState() AS n, avgState(ms) AS ms
            FROM events GROUP BY day, kind""",
        f"INSERT INTO events SELECT * FROM file('{source}', Parquet)",
        "OPTIMIZE TABLE events FINAL",
    )
    merged = "SELECT day, kind, countMerge(n), avgMerge(ms) FROM daily GROUP BY day, kind"
    (expected,) = duckdb.run(DAILY).answers

    def contender(engine: Engine, sql: str) -> Callable[[int], list[float]]:
        def turn(_: int) -> list[float]:
            reply = engine.run(*[sql] * 5)
            check_equal(sql, reply.answers[-1], expected)
            return reply.seconds

        return turn

    quiet, query, view = in_turns(5, contender(ours, READ), contender(duckdb, DAILY), contender(chdb, merged))
    ours.ask("start", writers=50, first=count, statement=INSERT, rate=RATE, maintained=True)
    began, times = time.perf_counter(), list[float]()
    while time.perf_counter() - began < 2 * SECONDS:
        times += ours.run(READ).seconds
        time.sleep(0.02)
    commits = ours.ask("stop")
    ours.expect("SELECT sum(n) FROM daily", count + len(commits.seconds))
    check(ours)

    name = f"Reading a view of {count:,} events"
    for own, taken in ((f"{name} beside writers", statistics.median(times)), (f"{name}, just refreshed", quiet)):
        yield faster(own, taken, f"The query in {FILE}", query, 30)
        yield faster(own, taken, f"The view in {CHDB}", view, 1)


def refreshes(large: Engine, small: Engine, count: int) -> Iterator[Figure]:
    changes: dict[str, Callable[[int, int], str]] = {
        "new rows": lambda rows, turn: (
            f"INSERT INTO events SELECT * REPLACE (id + {(turn + 2) * count} AS id) FROM events "
            f"WHERE id BETWEEN {rows - CHANGED} AND {rows - 1}"
        ),
        "updates of neighbouring rows": lambda rows, turn: (
            f"UPDATE events SET ms = ms + 1 WHERE id >= {turn * CHANGED} AND id < {(turn + 1) * CHANGED}"
        ),
        "updates all over the table": lambda rows, turn: (
            f"UPDATE events SET ms = ms + 1 WHERE id % {rows // CHANGED} = {turn} AND id < {rows}"
        ),
    }

    def contender(engine: Engine, rows: int, change: Callable[[int, int], str]) -> Callable[[int], list[float]]:
        def turn(number: int) -> list[float]:
            seconds = engine.run(change(rows, number), "REFRESH MATERIALIZED VIEW daily").seconds[1:]
            engine.expect("SELECT last_refresh_kind FROM materialized_views()", "incremental")
            return seconds

        return turn

    for what, change in changes.items():
        ours, base = in_turns(9, contender(large, count, change), contender(small, count // 10, change))
        name = f"A refresh after {CHANGED:,} {what}, among {count:,}"
        yield within(name, ours, f"among {count // 10:,}", base, 1.5)
    for engine in (large, small):
        check(engine)


def commits(bench: Bench, source: pathlib.Path, count: int) -> Iterator[Figure]:
    viewed, plain = (with_events(bench.rowlake(bench.place()), source, *views) for views in ([DAILY, *OTHERS], []))

    def contender(engine: Engine) -> Callable[[int], list[float]]:
        ids = itertools.count(count, 100_000)

        def turn(_: int) -> list[float]:
            engine.ask("start", writers=1, first=next(ids), statement=INSERT, maintained=True)
            began = time.perf_counter()
            time.sleep(SECONDS)
            reply = engine.ask("stop")
            check_equal("failed commits", [[str(reply.failures)]], [["0"]])
            return [len(reply.seconds) / (time.perf_counter() - began)]

        return turn

    ours, base = in_turns(3, contender(viewed), contender(plain))
    for number, query in enumerate(OTHERS, 1):
        check(viewed, f"FROM view_{number}", query)
    yield faster("One-row commits with ten views and the scheduler", ours, "with none", base, 0.9, "a second")


def views(bench: Bench, count: int = 10_000_000) -> Iterator[Figure]:
    folder = bench.place().files
    source, tenth = folder / "events.parquet", folder / "tenth.parquet"
    write_source(source, count)
    write_source(tenth, count // 10)
    read, large, small = (with_events(bench.rowlake(bench.place()), file, DAILY) for file in (source, source, tenth))
    yield from reads(bench, read, source, count)
    yield from refreshes(large, small, count)
    yield from commits(bench, source, count)
