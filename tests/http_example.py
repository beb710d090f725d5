"""Runs the HTTP example as its user would: ingest, the dashboard, a clean stop and a restart."""

import contextlib
import http.client
import json
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator


@contextlib.contextmanager
def service(program: str, catalog: str) -> Iterator[http.client.HTTPConnection]:
    with subprocess.Popen([program, catalog, "127.0.0.1:0"], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield http.client.HTTPConnection(process.stdout.readline().split()[-1])
        finally:
            process.send_signal(signal.SIGTERM)
        assert process.wait(timeout=60) == 0


def ask(client: http.client.HTTPConnection, path: str, body: object = None, tag: str = "") -> tuple[int, str, bytes]:
    headers = {"Content-Type": "application/json", "If-None-Match": tag}
    client.request("POST" if body else "GET", path, json.dumps(body) if body else None, headers)
    reply = client.getresponse()
    return reply.status, reply.getheader("ETag", ""), reply.read()


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        with service(sys.argv[1], f"{folder}/lake.sqlite") as client:
            assert ask(client, "/events", [{"page": "/", "millis": 12.5}])[0] == 201
            _, tag, _ = ask(client, "/dashboard")
            assert ask(client, "/dashboard", tag=tag)[0] == 304
            assert ask(client, "/events", [{"page": "/", "millis": 3}])[0] == 201
            assert ask(client, "/health")[0] == 200
        with service(sys.argv[1], f"{folder}/lake.sqlite") as client:
            status, _, body = ask(client, "/dashboard", tag=tag)
            assert (status, json.loads(body)) == (200, [{"page": "/", "views": 2, "slowest": 12.5}])


if __name__ == "__main__":
    main()
