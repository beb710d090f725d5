"""The dashboard's queries on a lake whose files are on S3, and that far away."""

import contextlib
import os
import socket
import socketserver
import statistics
import sys
import threading
import time
import urllib.parse
import uuid
from collections.abc import Iterator

from .dashboard import QUERIES, ROUNDS, definition, statements, write_source
from .engines import Bench, time_agreeing
from .report import Figure, spell, within

LATENCY = 0.02


class Delayed(socketserver.BaseRequestHandler):
    """Passes a connection on to the S3 server, and holds back the start of each response."""

    def handle(self) -> None:
        server, is_asked = urllib.parse.urlsplit(os.environ["AWS_ENDPOINT_URL"]), threading.Event()

        def ask(far: socket.socket) -> None:
            with contextlib.suppress(OSError):
                while part := self.request.recv(1 << 20):
                    is_asked.set()
                    far.sendall(part)
                far.shutdown(socket.SHUT_WR)

        with socket.create_connection((server.hostname, server.port or 80)) as far, contextlib.suppress(OSError):
            for end in (far, self.request):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=ask, args=[far], daemon=True).start()
            while part := far.recv(1 << 20):
                if is_asked.is_set():
                    is_asked.clear()
                    time.sleep(LATENCY)
                self.request.sendall(part)


def remote(bench: Bench, count: int = 10_000_000) -> Iterator[Figure]:
    proxy = bench.enter_context(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Delayed))
    proxy.daemon_threads = True
    threading.Thread(target=proxy.serve_forever, daemon=True).start()
    bench.callback(proxy.shutdown)
    place = bench.place()
    write_source(source := place.files / "events.parquet", count)
    far, near = (
        bench.rowlake(AWS_ENDPOINT_URL=f"http://127.0.0.1:{proxy.server_address[1]}"),
        bench.rowlake(bench.place()),
    )
    far.ask(
        "open", catalog=place.catalog, schema=place.schema, files=f"{os.environ['ROWLAKE_TEST_S3']}/{uuid.uuid4()}/"
    )
    for engine in (far, near):
        engine.run(f"CREATE TABLE events ({definition()}, PRIMARY KEY (id))", f"INSERT INTO events FROM '{source}'")

    asked = [statements(sql, count, 1) for sql in QUERIES.values()]
    first = [[engine.run(*texts(0)).seconds[0] for engine in (far, near)] for texts in asked]
    warm = [time_agreeing(ROUNDS, texts, [far, near]) for texts in asked]
    for name, pair in zip(QUERIES, warm, strict=True):
        print(f"{name}:", ", ".join(spell(taken, "s") for taken in pair), file=sys.stderr)
    for name, times, target in (("the first time", first, None), ("warm", warm, 1.2)):
        on_s3, on_disk = map(statistics.geometric_mean, zip(*times, strict=True))
        workload = f"{len(QUERIES)} queries on S3 with {LATENCY * 1000:.0f} ms of latency, {name}"
        yield within(workload, on_s3, "the local disk", on_disk, target)
