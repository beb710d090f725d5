"""Lakes to measure on, and the processes that are measured."""

import contextlib
import json
import math
import os
import pathlib
import re
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any

import psycopg

from . import embedded
from .protocol import Reply, Rows


@dataclass(frozen=True)
class Place:
    """Somewhere for one lake: a SQLite file, or a PostgreSQL server and a schema."""

    catalog: str
    schema: str | None
    files: pathlib.Path

    def execute(self, script: str) -> None:
        """Runs SQL on the catalog itself."""
        if self.schema:
            with psycopg.connect(self.catalog, autocommit=True, options=f"-c search_path={self.schema}") as server:
                server.execute(script.encode())
        else:
            with contextlib.closing(sqlite3.connect(self.catalog)) as database:
                database.executescript(script)

    def bytes(self) -> int:
        return sum(file.stat().st_size for file in self.files.rglob("*.parquet"))


def resident(process: int, kind: str) -> int:
    """The bytes in a line of a process's status."""
    status = pathlib.Path(f"/proc/{process}/status").read_text()
    return int(re.findall(rf"{kind}:\s*(\d+) kB", status)[0]) << 10


class Engine:
    """A process that answers the requests of `benches/worker`."""

    def __init__(self, command: Sequence[str], **variables: str) -> None:
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=os.environ | variables)

    def send(self, do: str, **arguments: Any) -> None:
        print(json.dumps({"do": do, **arguments}, default=str), file=self.process.stdin, flush=True)

    def receive(self) -> Reply:
        line = self.process.stdout.readline() if self.process.stdout else ""
        if not line:
            raise RuntimeError(f"{self.process.args!r} has stopped")
        return Reply(**json.loads(line))

    def ask(self, do: str, **arguments: Any) -> Reply:
        self.send(do, **arguments)
        return self.receive()

    def open(self, place: Place, memory_limit: int | None = None) -> float:
        """Takes a new handle, and gives the seconds that this took."""
        return self.ask("open", **vars(place), memory_limit=memory_limit).seconds[0]

    def run(self, *statements: str) -> Reply:
        return self.ask("run", statements=statements)

    def expect(self, query: str, *values: object) -> None:
        check_equal(query, self.run(query).answers[0], [[str(value) for value in values]])

    def memory(self, kind: str = "VmHWM") -> int:
        """Resident bytes: their peak, or with VmRSS the present ones."""
        return resident(self.process.pid, kind)

    def close(self) -> None:
        if self.process.returncode is None:
            self.process.communicate()


class Bench(contextlib.ExitStack):
    """What one workload uses on one kind of catalog. All of it is gone afterwards."""

    def __init__(self, catalog: str) -> None:
        super().__init__()
        self.catalog = catalog

    def place(self) -> Place:
        folder = pathlib.Path(self.enter_context(tempfile.TemporaryDirectory()))
        (folder / "files").mkdir()
        if self.catalog == "SQLite":
            return Place(str(folder / "lake.sqlite"), None, folder / "files")
        place = Place(os.environ["ROWLAKE_TEST_POSTGRES"], f"bench_{uuid.uuid4().hex}", folder / "files")
        self.callback(drop_schema, place)
        return place

    def rowlake(self, place: Place | None = None, **variables: str) -> Engine:
        return self._start([os.environ["ROWLAKE_BENCH_WORKER"]], place, **variables)

    def peer(self, place: Place | None = None) -> Engine:
        """Given a place, it is DuckDB."""
        return self._start([sys.executable, "-m", "compare.peer"], place)

    def package(self, name: str, place: Place) -> Engine:
        """One of `packages.PACKAGES`, in the environment that has Rowlake's wheel."""
        return self._start([os.environ["ROWLAKE_WHEEL_PYTHON"], "-m", "compare.packages", name], place)

    def embedded(self, name: str, path: str) -> Engine:
        return self._start(embedded.command(name, path), None)

    def _start(self, command: list[str], place: Place | None, **variables: str) -> Engine:
        engine = Engine(command, **variables)
        self.callback(engine.close)
        if place:
            engine.open(place)
        return engine


def drop_schema(place: Place) -> None:
    """One table at a time, since a transaction cannot lock 10,000 of them."""
    with psycopg.connect(place.catalog, autocommit=True, options="-c synchronous_commit=off") as server:
        for (table,) in server.execute("SELECT tablename FROM pg_tables WHERE schemaname = %s", [place.schema]):
            server.execute(f"DROP TABLE {place.schema}.{table}".encode())
        server.execute(f"DROP SCHEMA IF EXISTS {place.schema}".encode())


def check_equal(what: str, rows: Rows, expected: Rows) -> None:
    """Rows may come in any order, numbers may differ in their last digits, and times in their spelling."""

    def value(text: str) -> tuple[float, str]:
        if re.fullmatch(r"\d{4}-\d\d-\d\d[T ][\d:.]{8,}", text):
            return (0, datetime.fromisoformat(text).isoformat())
        return (float(text), "") if re.fullmatch(r"-?[\d.]+(e[-+]?\d+)?", text, re.IGNORECASE) else (0, text)

    def is_same(a: str, b: str) -> bool:
        (x, s), (y, t) = value(a), value(b)
        return s == t and math.isclose(x, y, rel_tol=1e-12, abs_tol=1e-5)

    if len(rows) != len(expected):
        raise RuntimeError(f"{what}: {len(rows)} rows, where {len(expected)} were expected")
    for found, wanted in zip(*(sorted(side, key=lambda row: [*map(value, row)]) for side in (rows, expected))):
        if len(found) != len(wanted) or not all(map(is_same, found, wanted)):
            raise RuntimeError(f"{what}: {found}, where {wanted} was expected")


def in_turns(rounds: int, *contenders: Callable[[int], list[float]]) -> list[float]:
    """Each one's median time. They take turns, so that a slow spell hits them all; round 0 only warms up."""
    times = [[contender(number) for contender in contenders] for number in range(rounds + 1)]
    return [statistics.median(taken for turn in own for taken in turn) for own in zip(*times[1:], strict=True)]


def time_agreeing(rounds: int, statements: Callable[[int], list[str]], *groups: list[Engine]) -> list[float]:
    """Each engine's median time for the statements of each round. The engines of a group must agree on the answers."""

    def turn(engine: Engine, agreed: dict[str, Rows], number: int) -> list[float]:
        asked = statements(number)
        reply = engine.run(*asked)
        for sql, rows in zip(asked, reply.answers, strict=True):
            check_equal(sql, rows, agreed.setdefault(sql, rows))
        return reply.seconds

    answers: list[dict[str, Rows]] = [{} for _ in groups]
    turns = [partial(turn, engine, agreed) for group, agreed in zip(groups, answers) for engine in group]
    return in_turns(rounds, *turns)
