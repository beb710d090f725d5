"""DuckDB, delta-rs and pyiceberg as a process that answers the requests of `benches/worker`."""

import itertools
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

import duckdb
import pyarrow as pa

from . import offline
from .protocol import Reply, serve


def row(number: int) -> pa.Table:
    return pa.table({"id": [number], "kind": ["click"], "value": [0.5]})


class Peer:
    def __init__(self) -> None:
        self.duckdb = duckdb.connect()
        self.append: Callable[[pa.Table], object]
        self.merge: Callable[[pa.Table], object]
        self.read: Callable[[], pa.Table] | None = None
        self.stopping = threading.Event()
        self.writers: list[Future[Reply]] = []

    def open(self, catalog: str, schema: str | None, files: str, memory_limit: int | None) -> Reply:
        self.duckdb.close()
        self.duckdb = offline.connect("sqlite_scanner", "postgres_scanner", "ducklake")
        if memory_limit:
            self.duckdb.execute(f"SET memory_limit = '{memory_limit}B'")
        reply = Reply()
        reply.time(lambda: self.duckdb.execute(offline.attachment(catalog, schema, files)))
        return reply

    def open_delta(self, files: str, query: str | None = None) -> Reply:
        import deltalake

        deltalake.write_deltalake(files, self.duckdb.execute(query).to_arrow_table() if query else row(0))
        table = deltalake.DeltaTable(files)
        self.merge = lambda rows: (
            table.merge(rows, f"t.id = s.id AND t.id = {rows['id'][0]}", source_alias="s", target_alias="t")
            .when_matched_update_all()
            .when_not_matched_insert_all()
            .execute()
        )
        self.append = lambda rows: deltalake.write_deltalake(table, rows, mode="append")
        self.read = lambda: pa.table(deltalake.QueryBuilder().register("t", table).execute("SELECT * FROM t"))
        return Reply()

    def open_iceberg(self, catalog: str, files: str) -> Reply:
        from pyiceberg.catalog import load_catalog

        tables = load_catalog("lake", type="sql", uri=f"sqlite:///{catalog}", warehouse=f"file://{files}")
        tables.create_namespace("main")
        table = tables.create_table("main.t", row(0).schema)
        table.append(row(0))
        self.append, self.read = table.append, lambda: table.scan().to_arrow()
        return Reply()

    def run(self, statements: list[str]) -> Reply:
        if self.read:
            self.duckdb.register("t", self.read())
        reply = Reply()
        for sql in statements:
            rows = reply.time(partial(lambda sql: self.duckdb.execute(sql).to_arrow_table(), sql))
            reply.answer(zip(*(column.to_pylist() for column in rows.columns), strict=True))
        return reply

    def commit(self, ids: list[int]) -> Reply:
        reply = Reply()
        for number in ids:
            reply.time(partial(self.append, row(number)))
        return reply

    def upsert(self, ids: list[int]) -> Reply:
        reply = Reply()
        for number in ids:
            reply.time(partial(self.merge, row(number)))
        return reply

    def start(self, writers: int, first: int, statement: str, keys: list[int] | None = None) -> Reply:
        def write(cursor: duckdb.DuckDBPyConnection, start: int) -> Reply:
            reply = Reply()
            for number in itertools.takewhile(lambda _: not self.stopping.is_set(), itertools.count(start, writers)):
                try:
                    reply.time(
                        partial(cursor.execute, statement.replace("{id}", str(keys[number] if keys else number)))
                    )
                except duckdb.Error:
                    reply.failures += 1
            return reply

        self.stopping.clear()
        threads = ThreadPoolExecutor(writers)
        cursors = [self.duckdb.cursor().execute("USE lake") for _ in range(writers)]
        self.writers = [threads.submit(write, cursor, first + number) for number, cursor in enumerate(cursors)]
        return Reply()

    def stop(self) -> Reply:
        self.stopping.set()
        replies = [writer.result() for writer in self.writers]
        seconds = [taken for reply in replies for taken in reply.seconds]
        return Reply(seconds, failures=sum(reply.failures for reply in replies))


if __name__ == "__main__":
    serve(Peer())
