"""Rowlake's Python package and its peers, each as a process that appends a row or a Polars frame and reads it back."""

import importlib
import sys
from functools import partial
from typing import Any

import polars

from . import offline
from .protocol import Reply, serve

COLUMNS = "(id BIGINT, kind VARCHAR, value DOUBLE)"


class Package:
    """It answers `commit` and `round_trip` as `benches/worker` does, on a table `t` that `open` makes."""

    def connect(self, catalog: str, schema: str | None, files: str) -> None:
        raise NotImplementedError

    def create(self, table: str) -> None:
        raise NotImplementedError

    def row(self, number: int) -> Any:
        """In the form that the package appends soonest."""
        return polars.DataFrame({"id": [number], "kind": ["click"], "value": [0.5]})

    def append(self, table: str, rows: Any) -> None:
        raise NotImplementedError

    def read(self, table: str) -> polars.DataFrame:
        raise NotImplementedError

    def open(self, catalog: str, schema: str | None, files: str, memory_limit: None) -> Reply:
        reply = Reply()
        reply.time(lambda: self.connect(catalog, schema, files))
        self.create("t")
        return reply

    def commit(self, ids: list[int]) -> Reply:
        reply = Reply()
        for number in ids:
            reply.time(partial(self.append, "t", self.row(number)))
        return reply

    def totals(self) -> Reply:
        reply, rows = Reply(), self.read("t")
        reply.answer([(len(rows), rows["id"].sum())])
        return reply

    def round_trip(self, table: str, file: str) -> Reply:
        with open(file, "rb") as source:
            reply, rows = Reply(), polars.read_ipc(source.read())
        self.create(table)
        reply.time(lambda: self.append(table, rows))
        back = reply.time(lambda: self.read(table))
        reply.answer([(len(back), back["id"].sum())])
        return reply


class Rowlake(Package):
    def connect(self, catalog: str, schema: str | None, files: str) -> None:
        self.lake = importlib.import_module("rowlake").open(catalog, catalog_schema=schema, data_path=files)

    def create(self, table: str) -> None:
        self.lake.sql(f"CREATE TABLE {table} {COLUMNS}")

    def row(self, number: int) -> Any:
        return [{"id": number, "kind": "click", "value": 0.5}]

    def append(self, table: str, rows: Any) -> None:
        self.lake.append(table, rows)

    def read(self, table: str) -> polars.DataFrame:
        rows: polars.DataFrame = self.lake.sql(f"FROM {table}").pl()
        return rows


class DuckDB(Package):
    def connect(self, catalog: str, schema: str | None, files: str) -> None:
        self.duckdb = offline.connect("sqlite_scanner", "postgres_scanner", "ducklake")
        self.duckdb.execute(offline.attachment(catalog, schema, files))

    def create(self, table: str) -> None:
        self.duckdb.execute(f"CREATE TABLE {table} {COLUMNS}")

    def row(self, number: int) -> Any:
        return [number, "click", 0.5]

    def append(self, table: str, rows: Any) -> None:
        if isinstance(rows, list):
            self.duckdb.execute(f"INSERT INTO {table} VALUES (?, ?, ?)", rows)
        else:
            self.duckdb.execute(f"INSERT INTO {table} FROM rows")

    def read(self, table: str) -> polars.DataFrame:
        return self.duckdb.sql(f"FROM {table}").pl()


class Delta(Package):
    def connect(self, catalog: str, schema: str | None, files: str) -> None:
        self.deltalake, self.files = importlib.import_module("deltalake"), files
        self.tables: dict[str, Any] = {}

    def create(self, table: str) -> None:
        self.deltalake.write_deltalake(f"{self.files}/{table}", self.row(0).clear())
        self.tables[table] = self.deltalake.DeltaTable(f"{self.files}/{table}")

    def append(self, table: str, rows: Any) -> None:
        self.deltalake.write_deltalake(self.tables[table], rows, mode="append")

    def read(self, table: str) -> polars.DataFrame:
        return polars.read_delta(self.tables[table])


class Sdk(Package):
    def connect(self, catalog: str, schema: str | None, files: str) -> None:
        self.sdk = importlib.import_module("ducklake")
        url = catalog.replace("postgres://", "postgresql://") if schema else f"sqlite:///{catalog}"
        self.lake = self.sdk.create(url, data_path=files)
        self.tables: dict[str, Any] = {}

    def create(self, table: str) -> None:
        types = {"id": self.sdk.Int64(), "kind": self.sdk.Varchar(), "value": self.sdk.Float64()}
        self.tables[table] = self.lake.create_table(table, types)

    def append(self, table: str, rows: Any) -> None:
        self.tables[table].write_polars(rows)

    def read(self, table: str) -> polars.DataFrame:
        rows: polars.DataFrame = self.tables[table].read_polars()
        return rows


PACKAGES = {"rowlake": Rowlake, "duckdb": DuckDB, "deltalake": Delta, "ducklake-sdk": Sdk}

if __name__ == "__main__":
    serve(PACKAGES[sys.argv[1]]())
