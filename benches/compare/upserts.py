"""Upserts of one row each, to random keys of a large table."""

import itertools
import random
import time
from collections.abc import Callable, Iterator

from .engines import Bench, Engine, Place, in_turns
from .protocol import Reply
from .report import Figure, faster, short, within
from .writes import SECONDS, failures

LARGE, SMALL = 10_000_000, 1_000_000
# Row n has the key n * FACTOR % PRIME, so that the keys differ and every file and page spans their whole range.
FACTOR, PRIME = 2_654_435_761, 4_294_967_311
MERGE = (
    "MERGE INTO t USING (SELECT {id} AS id, 'click' AS kind, 0.5 AS value) s ON t.id = s.id "
    "WHEN MATCHED THEN UPDATE SET kind = s.kind, value = s.value WHEN NOT MATCHED THEN INSERT"
)
ON_CONFLICT = (
    "INSERT INTO t VALUES ({id}, 'click', 0.5) ON CONFLICT DO UPDATE SET kind = excluded.kind, value = excluded.value"
)


def source(rows: int) -> str:
    return f"SELECT n * {FACTOR} % {PRIME} AS id, 'view' AS kind, n::DOUBLE AS value FROM range({rows}) r(n)"


def random_keys(rows: int, count: int) -> list[int]:
    return [n * FACTOR % PRIME for n in random.Random(0).sample(range(rows), count)]


def new_lake(bench: Bench, start: Callable[[Place], Engine], rows: int) -> tuple[Place, Engine]:
    """The engine has nothing of the table in its cache."""
    engine = start(place := bench.place())
    engine.run(f"CREATE TABLE t AS {source(rows)}")
    if start == bench.rowlake:
        engine.run("ALTER TABLE t ADD PRIMARY KEY (id)")
    engine.open(place)
    return place, engine


def check(engine: Engine, rows: int, changed: int) -> None:
    totals = "SELECT count(*), count(DISTINCT id), count(*) FILTER (WHERE kind = 'click' AND value = 0.5) FROM t"
    engine.expect(totals, rows, rows, changed)


def one_row(bench: Bench) -> Iterator[Figure]:
    (_, large), (_, texts), (_, small) = (new_lake(bench, bench.rowlake, rows) for rows in (LARGE, LARGE, SMALL))
    (_, duckdb), delta = new_lake(bench, bench.peer, LARGE), bench.peer()
    delta.ask("open_delta", files=bench.place().files, query=source(LARGE))
    rounds, turns = 20, {large: 100, texts: 100, small: 100, duckdb: 3, delta: 1}
    sizes, first = {engine: SMALL if engine is small else LARGE for engine in turns}, dict[Engine, list[float]]()

    def upserts(engine: Engine) -> Callable[[int], list[float]]:
        keys = iter(random_keys(sizes[engine], (rounds + 1) * turns[engine]))
        statement = {texts: ON_CONFLICT, duckdb: MERGE}.get(engine)

        def turn(_: int) -> list[float]:
            ids = [*itertools.islice(keys, turns[engine])]
            reply = engine.run(*(statement.format(id=n) for n in ids)) if statement else engine.ask("upsert", ids=ids)
            first.setdefault(engine, reply.seconds)
            return reply.seconds

        return turn

    median = dict(zip(turns, in_turns(rounds, *map(upserts, turns)), strict=True))
    keys, size = map(int, large.ask("indexes").answers[0][0])
    for engine, count in turns.items():
        check(engine, sizes[engine], (rounds + 1) * count)

    name = "One-row upsert in 10 million rows"
    yield faster(name, median[large], "DuckDB's MERGE", median[duckdb], 20)
    yield faster(name, median[large], "delta-rs's merge", median[delta], 20)
    yield within(name, median[large], "1 million rows", median[small], 2)
    yield faster(f"{name}, as text", median[texts], "DuckDB's MERGE", median[duckdb], 20)
    yield faster(f"{name}, the first of a process", first[large][0], "DuckDB's first", first[duckdb][0], None)
    yield faster(f"{name}, the one that builds the index", max(first[large]), "DuckDB's MERGE", median[duckdb], None)
    yield Figure("The index, for each key", f"{short(size / keys)} bytes", "", "", "at most 32", size <= 32 * keys)


def by_key(bench: Bench) -> Iterator[Figure]:
    (_, engine), rounds, turn = new_lake(bench, bench.rowlake, LARGE), 10, 100
    each = (rounds + 1) * turn
    keys = iter(random_keys(LARGE, 3 * each))

    def changes(statement: str) -> Callable[[int], list[float]]:
        return lambda _: engine.run(*(statement.format(id=n) for n in itertools.islice(keys, turn))).seconds

    statements = [
        ON_CONFLICT,
        "UPDATE t SET kind = 'click', value = 0.5 WHERE id = {id}",
        "DELETE FROM t WHERE id = {id}",
    ]
    upsert, update, delete = in_turns(rounds, *map(changes, statements))
    check(engine, LARGE - each, 2 * each)
    for name, taken in (("UPDATE", update), ("DELETE", delete)):
        yield within(f"One-row {name} by key in 10 million rows", taken, "an upsert", upsert, 2)


def tasks(bench: Bench) -> Iterator[Figure]:
    keys = random_keys(LARGE, 1_000_000)

    def race(start: Callable[[Place], Engine], writers: int, statement: str | None) -> tuple[float, Reply]:
        place, engine = new_lake(bench, start, LARGE)
        engine.ask("start", writers=writers, first=0, statement=statement, keys=keys)
        started = time.perf_counter()
        time.sleep(SECONDS)
        reply = engine.ask("stop")
        rate = len(reply.seconds) / (time.perf_counter() - started)
        engine.open(place)
        check(engine, LARGE, len(reply.seconds))
        return rate, reply

    best, theirs = max((race(bench.peer, writers, MERGE) for writers in (1, 2, 8)), key=lambda ran: ran[0])
    (rate, ours), name = race(bench.rowlake, 64, None), "Upserts from 64 tasks in 10 million rows"
    yield faster(name, rate, "DuckDB's best", best, 100, "a second")
    yield failures(name, [ours], [theirs])
