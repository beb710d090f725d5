"""Loading and querying data from the TPC-H generator. These are not official TPC-H results."""

import os
import pathlib
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial

from . import offline
from .engines import Bench, Engine, Place, check_equal, time_agreeing
from .report import Figure, faster, spell, within

# Each table, with the column by which a hundredth of its rows is picked.
KEYS = {
    "lineitem": "l_partkey",
    "orders": "o_custkey",
    "partsupp": "ps_availqty",
    "part": "p_partkey",
    "customer": "c_custkey",
    "supplier": "s_suppkey",
    "nation": "n_nationkey",
    "region": "r_regionkey",
}


def source(scale: int) -> pathlib.Path:
    """The generator's Parquet files, which are kept for later runs."""
    folder = pathlib.Path(os.environ["ROWLAKE_BENCH_DATA"], f"tpch-{scale}")
    if not folder.exists():
        generator, partial_folder = pathlib.Path(sys.executable).with_name("tpchgen-cli"), folder.with_suffix(".new")
        subprocess.run([generator, "parquet", "-s", str(scale), "-o", partial_folder], check=True, stdout=sys.stderr)
        partial_folder.rename(folder)
    return folder


def load(engine: Engine, scale: int) -> float:
    create = f"CREATE TABLE {{0}} AS SELECT * FROM read_parquet('{source(scale)}/{{0}}.parquet')"
    return sum(engine.run(*map(create.format, KEYS)).seconds)


def time_queries(suite: str, *groups: list[Engine]) -> list[tuple[float, ...]]:
    """Each engine's time for each query of a suite. The engines of a group must agree on the answers."""
    times = []
    for number, sql in offline.connect(suite).execute(f"FROM {suite}_queries()").fetchall():
        times.append(time_agreeing(3, partial(lambda sql, _: [sql], sql), *groups))
        print(f"query {number}:", ", ".join(spell(taken, "s") for taken in times[-1]), file=sys.stderr)
    return list(zip(*times, strict=True))


def loaded(bench: Bench, start: Callable[[Place], Engine]) -> tuple[Place, Engine, float]:
    place = bench.place()
    engine = start(place)
    return place, engine, load(engine, 1)


def queries(bench: Bench) -> Iterator[Figure]:
    (place, ours, _), (_, duckdb, _), plain = loaded(bench, bench.rowlake), loaded(bench, bench.peer), bench.rowlake()
    for engine in (ours, duckdb):
        engine.run("CALL ducklake_flush_inlined_data('lake')")
    plain.ask("open_folders", tables={table: f"{place.files}/main/{table}/" for table in KEYS})
    times = time_queries("tpch", [ours, duckdb, plain])
    name, (own, peer, floor) = "TPC-H scale 1, geometric mean", map(statistics.geometric_mean, times)
    yield faster(name, own, "DuckDB", peer, 1)
    yield faster(name, own, "plain DataFusion", floor, 1)
    worst = max(range(len(times[0])), key=lambda query: times[0][query] / times[2][query])
    yield faster(
        "TPC-H scale 1, the worst query", times[0][worst], f"plain DataFusion, query {worst + 1},", times[2][worst], 1
    )


def deletes(bench: Bench) -> Iterator[Figure]:
    ours, duckdb, whole = (loaded(bench, start)[1] for start in (bench.rowlake, bench.peer, bench.rowlake))
    for engine in (ours, duckdb):
        engine.run(*(f"DELETE FROM {table} WHERE {key} % 100 = 37" for table, key in KEYS.items()))
    left, before = (int(engine.run("SELECT count(*) FROM lineitem").answers[0][0][0]) for engine in (ours, whole))
    if round(100 * left / before, 1) != 99:
        raise RuntimeError(f"{left} of {before} rows are left")
    own, peer, base = map(statistics.geometric_mean, time_queries("tpch", [ours, duckdb], [whole]))
    name = "TPC-H scale 1 with 1% deleted"
    yield within(name, own, "with none", base, 1.15)
    yield faster(name, own, "DuckDB", peer, None)


def loading(bench: Bench) -> Iterator[Figure]:
    totals = "SELECT count(*), sum(l_extendedprice), max(l_shipdate), sum(length(l_comment)) FROM {}"
    (expected,) = offline.connect().execute(totals.format(f"'{source(1)}/lineitem.parquet'")).fetchall()

    def once(start: Callable[[Place], Engine]) -> tuple[float, float, float]:
        place, engine, seconds = loaded(bench, start)
        memory = engine.memory()
        engine.expect(totals.format("lineitem"), *expected)
        engine.close()
        return seconds, place.bytes() / 1e6, memory / 1e6

    runs = [(*once(bench.rowlake), *once(bench.peer)) for _ in range(3)]
    seconds, size, memory, peer_seconds, peer_size, peer_memory = map(statistics.median, zip(*runs, strict=True))
    name = "Loading TPC-H scale 1"
    yield faster(name, seconds, "DuckDB", peer_seconds, 1)
    yield within(f"{name}: files", size, "DuckDB", peer_size, 1, "MB")
    against = f"DuckDB {spell(peer_memory, 'MB')}"
    yield Figure(f"{name}: memory", spell(memory, "MB"), against, "", "within 1 GB", memory <= 1000)


def scale_ten(bench: Bench) -> Iterator[Figure]:
    scan = "SELECT l_returnflag, count(*), sum(l_extendedprice), max(l_comment) FROM lineitem GROUP BY l_returnflag"
    join = """SELECT o_orderpriority, count(*), sum(l_quantity) FROM lineitem JOIN orders ON l_orderkey = o_orderkey
              WHERE o_orderdate < DATE '1993-01-01' GROUP BY o_orderpriority"""

    def at(scale: int) -> tuple[float, float, float, float]:
        engine, judge = bench.rowlake(), offline.connect()
        for table in KEYS:
            judge.execute(f"CREATE VIEW {table} AS FROM '{source(scale)}/{table}.parquet'")

        def checked(sql: str) -> float:
            reply = engine.run(*[sql] * 3)
            check_equal(sql, reply.answers[0], [[*map(str, row)] for row in judge.execute(sql).fetchall()])
            return statistics.median(reply.seconds)

        engine.open(bench.place(), memory_limit=2 * 10**9)
        seconds = load(engine, scale)
        for table, key in KEYS.items():
            checked(f"SELECT count(*), sum({key}) FROM {table}")
        return seconds, checked(scan), checked(join), engine.memory() / 1e6

    (small_load, small_scan, small_join, _), (large_load, large_scan, large_join, memory) = at(1), at(10)
    yield within("Loading scale 10 under a 2 GB limit", large_load, "scale 1", small_load, 12)
    yield within("Scanning its lineitem", large_scan, "scale 1", small_scan, 12)
    yield within("Joining that to its orders", large_join, "scale 1", small_join, 12)
    yield Figure("Memory for all three", spell(memory, "MB"), "", "", "within 2 GB", memory <= 2000)


def small_memory(bench: Bench) -> Iterator[Figure]:
    limit, engine, judge = 1 << 30, bench.rowlake(), offline.connect("tpch")
    judge.execute("SET memory_limit = '1GiB'")
    for table in KEYS:
        judge.execute(f"CREATE VIEW {table} AS FROM '{source(10)}/{table}.parquet'")
    engine.open(bench.place(), memory_limit=limit)
    load(engine, 10)
    own = theirs = 0.0
    for number, sql in judge.execute("FROM tpch_queries()").fetchall():
        reply, began = engine.run(sql), time.perf_counter()
        expected = judge.execute(sql).fetchall()
        own, theirs = own + reply.seconds[0], theirs + time.perf_counter() - began
        check_equal(sql, reply.answers[0], [[*map(str, row)] for row in expected])
        print(f"query {number}: {spell(reply.seconds[0], 's')}, {engine.memory() >> 20} MiB", file=sys.stderr)
    name = "TPC-H scale 10 under a limit of 1 GiB"
    yield faster(f"{name}: all 22", own, "DuckDB on the generator's files", theirs, None)
    yield within(f"{name}: memory", engine.memory() / 2**20, "the limit", limit / 2**20, 1.5, "MiB")
