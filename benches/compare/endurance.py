"""An hour of a server under a memory limit, with mixed queries, writers, a paused process and clients that vanish.

No write may fail unless a paused process holds SQLite's lock, and every acknowledged row has to be there once. Memory has
to stay under its cap, and memory, threads, connections and the catalog's size have to level off.
"""

import contextlib
import itertools
import os
import pathlib
import random
import re
import signal
import socket
import statistics
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import psycopg

from .engines import Bench, Place, resident

# The cap has room for the limit, the cache's budget, and code and threads.
LIMIT_MIB, CAP_MIB = 256, 256 + 256 + 128
WRITERS, COUNTERS, FACTS = 4, 1_000, 600_000
PERIODS = 6
# How much higher a median may be in the last period than in any earlier one.
LEVEL = 1.1
# Each measure, with how far it swings by design.
MEASURES = {"Memory, MiB": 0, "Threads": 3, "Sockets": 3, "Catalog connections": 2, "Catalog, MiB": 2}

SETUP = f"""
    CALL set_option('expire_older_than', '1 minute'); CALL set_option('delete_older_than', '1 minute');
    CREATE TABLE events (writer INT, number BIGINT, text VARCHAR);
    CREATE TABLE counters AS SELECT value AS id, 0 AS n FROM range({COUNTERS});
    CREATE TABLE facts AS SELECT value AS id, repeat(md5(value::VARCHAR), 8) AS text FROM range({FACTS})
"""
# Each with its answer, or the SQLSTATE of its failure.
HEAVY: list[tuple[str, int | str]] = [
    ("SELECT max(n) FROM (SELECT row_number() OVER (ORDER BY text) AS n FROM facts)", FACTS),
    ("SELECT count(*) FROM facts a JOIN facts b ON a.id = b.id AND a.text >= b.text", FACTS),
    ("SELECT count(*) FROM (SELECT DISTINCT text FROM facts)", FACTS),
    ("SELECT array_length(array_agg(text)) FROM facts, range(100)", "53200"),
    ("SET statement_timeout = 500; SELECT sum(a.id % (b.id + 1)) FROM facts a, facts b", "57014"),
]
Connection = psycopg.Connection[tuple[Any, ...]]


class Service(contextlib.ExitStack):
    def __init__(self, place: Place) -> None:
        super().__init__()
        self.place, self.stop, self.done = place, threading.Event(), Counter[str]()
        url = f"{place.catalog}{'&' if '?' in place.catalog else '?'}schema={place.schema}&application_name="
        self.name = f"{place.schema}_server"
        self.lakes = [url + name if place.schema else place.catalog for name in (self.name, "other")]
        # The numbers that each writer was told are written, and those of which the paused process was told nothing.
        self.written: list[list[int]] = [[] for _ in range(WRITERS + 1)]
        self.in_doubt: set[int] = set()
        subprocess.run(self.command(1, "sql", SETUP), check=True, capture_output=True)
        timeouts = ["--write-timeout", "10", "--idle-transaction-timeout", "10"]
        serve = self.command(0, "--memory-limit", f"{LIMIT_MIB}MiB", "serve", "--listen", "127.0.0.1:0", *timeouts)
        log = place.files.with_name("log")
        self.server = subprocess.Popen(serve, stderr=self.enter_context(log.open("w")))
        self.callback(self.server.wait)
        self.callback(self.server.terminate)
        while not (found := re.search(r"listening on 127.0.0.1:(\d+)", log.read_text())):
            require(self.server.poll() is None, log.read_text())
            time.sleep(0.1)
        self.port = int(found[1])

    def command(self, lake: int, *arguments: str) -> list[str]:
        rowlake = os.environ["ROWLAKE_BENCH_COMMAND"]
        return [rowlake, "--lake", self.lakes[lake], "--data-path", str(self.place.files), *arguments]

    def connect(self) -> Connection:
        return psycopg.connect(host="127.0.0.1", port=self.port, user="rowlake", dbname="rowlake", autocommit=True)

    def rounds(self, pause: float) -> Iterator[int]:
        return itertools.takewhile(lambda _: not self.stop.wait(pause), itertools.count())

    def is_written(self, client: Connection, statement: str) -> bool:
        try:
            client.execute(statement.encode())
        except psycopg.Error as error:
            if self.place.schema or not re.search(r"process \d+ \(rowlake\)", str(error)):
                raise
            self.done["refused"] += 1
            return False
        self.done["writes"] += 1
        return True

    def write(self, writer: int) -> None:
        with self.connect() as client:
            for number in self.rounds(0.1):
                if self.is_written(client, insert(writer, number)):
                    self.written[writer].append(number)

    def update(self) -> None:
        with self.connect() as client:
            total = 0
            for number in self.rounds(0.5):
                total += self.is_written(client, f"UPDATE counters SET n = n + 1 WHERE id = {number * 7919 % COUNTERS}")
                if number % 10 == 0:
                    found = client.execute("SELECT count(*), sum(n) FROM counters").fetchone()
                    require(found == (COUNTERS, total), f"after {total} updates the counters have {found}")

    def read(self) -> None:
        with self.connect() as client:
            for number in self.rounds(2):
                told = len(self.written[number % WRITERS])
                query = "SELECT count(*) >= %s AND count(*) = count(DISTINCT number) FROM events WHERE writer = %s"
                require(
                    client.execute(query, [told, number % WRITERS]).fetchone() == (True,), "rows are lost or doubled"
                )
                self.done["queries"] += 1

    def strain(self) -> None:
        for number in self.rounds(20):
            query, expected = HEAVY[number % len(HEAVY)]
            with self.connect() as client:
                try:
                    found = client.execute(query.encode()).fetchall()[0][0]
                except psycopg.Error as error:
                    found = error.sqlstate if error.sqlstate == expected else str(error)
            require(found == expected, f"{query} gave {found}")
            self.done["queries"] += 1

    def vanish(self) -> None:
        """The clients' sockets stay open for longer than the server waits, so it has to let go by itself."""
        left: list[Connection | socket.socket] = []
        for number in self.rounds(5):
            if number % 4 == 0:
                left.append(socket.create_connection(("127.0.0.1", self.port)))
            else:
                left.append(client := self.connect())
                client.pgconn.send_query(f"BEGIN; {insert(-1, number)}".encode() if number % 4 == 1 else b"FROM facts")
                if number % 4 == 3:
                    client.close()
            self.done["vanished"] += 1
            if len(left) > 200:
                left.pop(0).close()
        for client_or_socket in left:
            client_or_socket.close()

    def pause(self) -> None:
        """Another process writes without a break, and is stopped for longer than anyone waits."""
        numbers, chance = itertools.count(), random.Random(1)
        for _ in self.rounds(15):
            pipe = subprocess.PIPE
            with subprocess.Popen(self.command(1, "sql"), stdin=pipe, stderr=pipe, text=True) as other:
                threading.Timer(chance.uniform(0.2, 0.4), other.send_signal, [signal.SIGSTOP]).start()
                threading.Timer(15, other.send_signal, [signal.SIGCONT]).start()
                mine = [*itertools.islice(numbers, 1_000)]
                _, told = other.communicate("".join(f"{insert(WRITERS, number)};\n" for number in mine))
            count = told.splitlines().count("1 row")
            require(
                count == len(mine) or "25P03" in told or "connection" in told,
                f"the paused process failed: {told[-300:]}",
            )
            self.written[WRITERS] += mine[:count]
            self.in_doubt.update(mine[count : count + 1])
            self.done.update(pauses=1, refused=count < len(mine))

    def sample(self) -> list[int]:
        process, place = pathlib.Path(f"/proc/{self.server.pid}"), self.place
        require(resident(self.server.pid, "VmHWM") >> 20 <= CAP_MIB, f"memory has passed {CAP_MIB} MiB")
        opened = []
        for descriptor in (process / "fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                opened.append(str(descriptor.readlink()))
        if place.schema:
            with psycopg.connect(place.catalog) as server:
                query = """SELECT (SELECT count(*) FROM pg_stat_activity WHERE application_name = %s),
                           sum(pg_total_relation_size(oid)) FROM pg_class WHERE relkind = 'r' AND relnamespace = %s::regnamespace"""
                ((connections, size),) = server.execute(query, [self.name, place.schema])
        else:
            connections = opened.count(f"{place.catalog}-wal")
            size = sum(os.path.getsize(place.catalog + suffix) for suffix in ("", "-wal"))
        threads, sockets = len([*(process / "task").iterdir()]), sum(name.startswith("socket:") for name in opened)
        return [resident(self.server.pid, "VmRSS") >> 20, threads, sockets, connections, int(size) >> 20]

    def check_rows(self) -> None:
        with self.connect() as client:
            found = client.execute("SELECT writer, number FROM events WHERE text = 'event ' || number").fetchall()
            client.execute("FROM check_health()")
        told = [(writer, number) for writer, numbers in enumerate(self.written) for number in numbers]
        certain = sorted(row for row in found if row[0] != WRITERS or row[1] not in self.in_doubt)
        require(certain == told and len(set(found)) == len(found), "the rows are not those that were acknowledged")
        subprocess.run(self.command(1, "verify"), check=True, capture_output=True)


def insert(writer: int, number: int) -> str:
    return f"INSERT INTO events VALUES ({writer}, {number}, 'event {number}')"


def require(holds: bool, fault: str) -> None:
    if not holds:
        raise RuntimeError(fault)


def endure(catalog: str, minutes: float) -> None:
    with Bench(catalog) as bench, Service(bench.place()) as service, ThreadPoolExecutor(WRITERS + 5) as threads:
        loads: list[Callable[[], None]] = [service.update, service.read, service.strain, service.vanish, service.pause]
        running = [*map(threads.submit, loads + [partial(service.write, writer) for writer in range(WRITERS)])]
        began, medians = time.monotonic(), []
        try:
            for period in range(1, PERIODS + 1):
                samples = []
                while time.monotonic() - began < 60 * minutes * period / PERIODS:
                    time.sleep(2)
                    for load in running:
                        if load.done():
                            load.result()
                    samples.append(service.sample())
                medians.append([*map(statistics.median_low, zip(*samples, strict=True))])
                counts = [service.done[kind] for kind in ("writes", "refused", "queries", "pauses", "vanished")]
                peak = resident(service.server.pid, "VmHWM") >> 20
                cells = [catalog, round(minutes * period / PERIODS), *counts, peak, *medians[-1]]
                print(f"| {' | '.join(map(str, cells))} |", flush=True)
        finally:
            service.stop.set()
        for load in running:
            load.result()
        service.check_rows()
    for (name, swing), (*earlier, last) in zip(MEASURES.items(), zip(*medians, strict=True), strict=True):
        require(
            last <= max(max(earlier) * LEVEL, max(earlier) + swing), f"{catalog}: {name} went from {earlier} to {last}"
        )


def main() -> None:
    columns = ["Catalog", "Minute", "Writes", "Refused", "Queries", "Pauses", "Clients gone", "Peak, MiB", *MEASURES]
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|", flush=True)
    with ThreadPoolExecutor() as threads:
        minutes = float(sys.argv[1]) if len(sys.argv) > 1 else 60
        runs = [threads.submit(endure, catalog, minutes) for catalog in ("SQLite", "PostgreSQL")]
        for run in runs:
            run.add_done_callback(lambda ended: ended.exception() and print(ended.exception(), file=sys.stderr))
    sys.exit(any(run.exception() for run in runs))


main()
