"""Embedded databases on their own storage, each a process in a Python environment of its own."""

import json
import os
import pathlib
import subprocess
import sys
from functools import partial

from .protocol import Reply, serve

# This DuckDB is the newest. The one that reads lakes is as old as the extensions that can be had for it.
PACKAGES = {"duckdb": ["duckdb==2.0.0"], "chdb": ["chdb==4.4.0", "chdb-core==26.12.0"]}


class DuckDB:
    def __init__(self, path: str) -> None:
        import duckdb

        self.connection = duckdb.connect(path, config={"autoinstall_known_extensions": False})
        self.connection.execute("SET enable_progress_bar = false")

    def run(self, statements: list[str]) -> Reply:
        reply = Reply()
        for sql in statements:
            reply.answer(reply.time(partial(lambda sql: self.connection.execute(sql).fetchall(), sql)))
        return reply


class ClickHouse:
    def __init__(self, path: str) -> None:
        from chdb.session import Session

        self.session = Session(path)
        self.session.query("SET session_timezone = 'UTC'")

    def run(self, statements: list[str]) -> Reply:
        reply = Reply()
        for sql in statements:
            result = reply.time(partial(self.session.query, sql, "JSONCompactEachRow"))
            reply.answer(map(json.loads, result.bytes().splitlines()))
        return reply


def command(name: str, path: str) -> list[str]:
    """What starts one of `PACKAGES` with its data at a path. The first call installs it."""
    home, wanted = pathlib.Path(os.environ["ROWLAKE_BENCH_DATA"]).with_name(f"venv-{name}"), " ".join(PACKAGES[name])
    installed = home / "installed"
    if not installed.exists() or installed.read_text() != wanted:
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        subprocess.run([home / "bin/pip", "install", "-q", *PACKAGES[name]], check=True, stdout=sys.stderr)
        installed.write_text(wanted)
    return [str(home / "bin/python"), "-m", __name__, name, path]


if __name__ == "__main__":
    serve({"duckdb": DuckDB, "chdb": ClickHouse}[sys.argv[1]](sys.argv[2]))
