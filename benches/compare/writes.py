"""Small writes."""

import itertools
import statistics
import time
from collections.abc import Callable, Iterator

from .engines import Bench, Engine, Place, in_turns
from .protocol import Reply
from .report import Figure, faster, within
from .wide import wide_rows

CREATE = "CREATE TABLE t AS SELECT 0::BIGINT AS id, 'click' AS kind, 0.5::DOUBLE AS value"
INSERT = "INSERT INTO t VALUES ({id}, 'click', 0.5)"
COUNT = "SELECT count(*), count(DISTINCT id) FROM t WHERE kind = 'click' AND value = 0.5"
SECONDS = 5


def new_lake(bench: Bench, start: Callable[[Place], Engine]) -> tuple[Place, Engine]:
    place = bench.place()
    engine = start(place)
    engine.run(CREATE)
    return place, engine


def commits(engine: Engine, each_turn: int, as_text: bool) -> Callable[[int], list[float]]:
    def turn(number: int) -> list[float]:
        ids = range(number * each_turn + 1, (number + 1) * each_turn + 1)
        reply = engine.run(*(INSERT.format(id=n) for n in ids)) if as_text else engine.ask("commit", ids=[*ids])
        return reply.seconds

    return turn


def insert(bench: Bench) -> Iterator[Figure]:
    lakes = [new_lake(bench, start) for start in (bench.rowlake, bench.rowlake, bench.rowlake, bench.peer)]
    (_, texts), (_, appends), (bare, _), (_, duckdb) = lakes
    floor, delta, iceberg, elsewhere = bench.rowlake(), bench.peer(), bench.peer(), bench.place().files
    floor.ask("open_floor", catalog=bare.catalog, schema=bare.schema)
    delta.ask("open_delta", files=elsewhere / "delta")
    iceberg.ask("open_iceberg", catalog=elsewhere / "iceberg.sqlite", files=elsewhere / "iceberg")

    rounds, turns = 40, {texts: 100, appends: 100, floor: 100, duckdb: 5, delta: 1, iceberg: 1}
    medians = in_turns(rounds, *(commits(engine, count, engine in (texts, duckdb)) for engine, count in turns.items()))
    for place, engine in lakes:
        engine.open(place)
    for engine, count in turns.items():
        (lakes[2][1] if engine is floor else engine).expect(COUNT, *[(rounds + 1) * count + 1] * 2)

    name, median = "One-row INSERT as text", dict(zip(turns, medians, strict=True))
    yield faster(name, median[texts], "DuckDB", median[duckdb], 10)
    yield within(name, median[texts], "bare SQL", median[floor], 1.5)
    yield faster(name, median[texts], "delta-rs", median[delta], None)
    yield faster(name, median[texts], "pyiceberg", median[iceberg], None)
    yield within("One-row append", median[appends], "bare SQL", median[floor], 1.5)


def race(place: Place, engines: list[Engine], writers: int, statement: str | None) -> tuple[float, list[Reply]]:
    """The rate at which the engines together commit to a new lake, and what each has to report."""
    started = time.perf_counter()
    for number, engine in enumerate(engines):
        engine.send("start", writers=writers, first=number * 10**9 + 1, statement=statement)
    time.sleep(SECONDS)
    for engine in engines:
        engine.send("stop")
    elapsed = time.perf_counter() - started
    replies = [(engine.receive(), engine.receive())[1] for engine in engines]
    done = sum(len(reply.seconds) for reply in replies)
    engines[0].open(place)
    engines[0].expect(COUNT, done + 1, done + 1)
    return done / elapsed, replies


def failures(workload: str, ours: list[Reply], theirs: list[Reply]) -> Figure:
    failed, peer = (sum(reply.failures for reply in replies) for replies in (ours, theirs))
    return Figure(f"{workload}: failed", str(failed), f"DuckDB {peer:,}", "", "none", failed == 0)


def tasks(bench: Bench) -> Iterator[Figure]:
    def race_of(start: Callable[[Place], Engine], writers: int, statement: str | None) -> tuple[float, list[Reply]]:
        place, engine = new_lake(bench, start)
        return race(place, [engine], writers, statement)

    best, theirs = max((race_of(bench.peer, writers, INSERT) for writers in (1, 2, 8)), key=lambda ran: ran[0])
    (_, (alone,)), (rate, ours) = (race_of(bench.rowlake, writers, None) for writers in (1, 64))
    name, slow = "Appends from 64 tasks", statistics.quantiles(ours[0].seconds, n=100)[-1]
    yield faster(name, rate, "DuckDB's best", best, 200, "a second")
    yield within(f"{name}: p99", slow, "a lone commit", statistics.median(alone.seconds), 20)
    yield failures(name, ours, theirs)


def processes(bench: Bench) -> Iterator[Figure]:
    def race_of(start: Callable[[Place], Engine]) -> tuple[float, list[Reply]]:
        place, first = new_lake(bench, start)
        return race(place, [first, *(start(place) for _ in range(7))], 1, INSERT)

    (rate, ours), (peer, theirs) = race_of(bench.rowlake), race_of(bench.peer)
    name, counts = "INSERTs from 8 processes", [len(reply.seconds) for reply in ours]
    share = min(counts) / statistics.mean(counts)
    yield faster(name, rate, "DuckDB", peer, 10, "a second")
    yield Figure(
        f"{name}: least share", f"{min(counts):,} rows", "an even one", f"{share:.2f}x", "at least 0.5x", share >= 0.5
    )
    yield failures(name, ours, theirs)


def update(bench: Bench) -> Iterator[Figure]:
    rows, rounds, each_turn = 73_246, 10, 20
    source = wide_rows(bench, rows)

    def updates(engine: Engine) -> Callable[[int], list[float]]:
        engine.run(f"CREATE TABLE t AS SELECT * FROM read_parquet('{source}')")
        statements = (f"UPDATE t SET count_0 = -1 WHERE id = {n * 7919 % rows}" for n in itertools.count())
        return lambda _: engine.run(*itertools.islice(statements, each_turn)).seconds

    engines = [bench.rowlake(bench.place()), bench.peer(bench.place())]
    ours, theirs = in_turns(rounds, *map(updates, engines))
    for engine in engines:
        totals = "SELECT count(*), count(DISTINCT id), count(*) FILTER (WHERE count_0 = -1) FROM t"
        engine.expect(totals, rows, rows, (rounds + 1) * each_turn)
    yield faster(f"One-row UPDATE in a file of {rows:,} rows", ours, "DuckDB", theirs, 5)
