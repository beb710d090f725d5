"""The Python package, against the same work in Rust and in other packages."""

import dataclasses
import os
import statistics
import subprocess
from collections.abc import Iterator
from functools import partial
from urllib.parse import urlsplit

import polars
import psycopg

from .engines import Bench, Engine, Place, check_equal, in_turns
from .report import Figure, faster, within
from .writes import commits

PEERS = ["duckdb", "deltalake", "ducklake-sdk"]


def own_database(bench: Bench) -> Place:
    """For ducklake-sdk, which cannot be given a schema."""
    place = bench.place()
    if not place.schema:
        return place
    server = bench.enter_context(psycopg.connect(place.catalog, autocommit=True))
    server.execute(f"CREATE DATABASE {place.schema}".encode())
    bench.callback(server.execute, f"DROP DATABASE {place.schema} WITH (FORCE)".encode())
    return dataclasses.replace(place, catalog=urlsplit(place.catalog)._replace(path=f"/{place.schema}").geturl())


def one_row(rust: Engine, packages: dict[str, Engine]) -> Iterator[Figure]:
    rounds, turns = 40, {rust: 100, packages["rowlake"]: 100, **{packages[name]: 2 for name in PEERS}}
    in_rust, ours, *theirs = in_turns(rounds, *(commits(engine, count, False) for engine, count in turns.items()))
    for engine, count in turns.items():
        rows = (rounds + 1) * count
        reply = engine.run("SELECT count(*), sum(id) FROM t") if engine is rust else engine.ask("totals")
        check_equal("the appended rows", reply.answers[0], [[str(rows), str(rows * (rows + 1) // 2)]])
    name = "One-row append from Python"
    yield within(name, ours, "Rust", in_rust, 1.3)
    for peer, taken in zip(PEERS, theirs, strict=True):
        yield faster(name, ours, peer, taken, 10)


def round_trip(bench: Bench, rust: Engine, packages: dict[str, Engine], count: int) -> Iterator[Figure]:
    file, id = bench.place().files / "rows.arrow", polars.col("id")
    rows = polars.select(id=polars.int_range(count))
    rows.with_columns(kind=polars.format("kind {}", id % 100), value=id.hash() % 10**6 / 100).write_ipc(file)

    def turn(engine: Engine, number: int) -> list[float]:
        reply = engine.ask("round_trip", table=f"round_{number}", file=file)
        check_equal("the rows that came back", reply.answers[0], [[str(count), str(count * (count - 1) // 2)]])
        return [sum(reply.seconds)]

    in_rust, ours, *theirs = in_turns(5, *(partial(turn, engine) for engine in [rust, *packages.values()]))
    name = f"{count:,} rows from Polars and back"
    yield within(name, ours, "Rust", in_rust, 1.1)
    for peer, taken in zip(PEERS, theirs, strict=True):
        yield faster(name, ours, peer, taken, None)


def import_time(module: str) -> float:
    code = f"import time; start = time.perf_counter(); import {module}; print(time.perf_counter() - start)"
    command = [os.environ["ROWLAKE_WHEEL_PYTHON"], "-c", code]
    return statistics.median(float(subprocess.check_output(command)) for _ in range(9))


def python(bench: Bench, count: int = 10_000_000) -> Iterator[Figure]:
    rust = bench.rowlake(bench.place())
    rust.run("CREATE TABLE t (id BIGINT, kind VARCHAR, value DOUBLE)")
    packages = {
        name: bench.package(name, own_database(bench) if name == "ducklake-sdk" else bench.place())
        for name in ["rowlake", *PEERS]
    }
    yield from one_row(rust, packages)
    yield from round_trip(bench, rust, packages, count)
    yield within("import rowlake", import_time("rowlake"), "pandas", import_time("pandas"), 0.5)
    megabytes = os.path.getsize(os.environ["ROWLAKE_WHEEL"]) / 1e6
    yield Figure("The wheel", f"{megabytes:.1f} MB", "", "", "at most 60 MB", megabytes <= 60)
