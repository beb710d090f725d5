"""The readers of Iceberg, Delta and DuckLake. Each gives what a query of the table `t` finds."""

import importlib
import os
import pathlib

import deltalake
import duckdb
import pyarrow as pa
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.table import StaticTable
from support import ROWLAKE, Case

S3 = {"s3.endpoint": os.environ["AWS_ENDPOINT_URL"], "s3.region": "us-east-1"} | {
    f"s3.{name.lower().replace('_', '-')}": os.environ[f"AWS_{name}"] for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY")
}


def connect():
    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False})
    for name in ("sqlite_scanner", "httpfs", "ducklake", "avro", "iceberg", "delta"):
        package = importlib.import_module(f"duckdb_extension_{name}")
        (extension,) = pathlib.Path(package.__path__[0]).rglob("*.duckdb_extension")
        connection.execute(f"LOAD '{extension}'")
    return connection.execute("SET TimeZone = 'UTC'")


DUCKDB = connect()


def ask(source, query):
    """Rows as the lake's CSV has them. The source is a table function or Arrow rows."""
    if not isinstance(source, str):
        DUCKDB.register("given", source)
        source = "given"
    rows = DUCKDB.sql(f"WITH t AS (FROM {source}) {query}").project("COLUMNS(*)::VARCHAR").fetchall()
    return [",".join(value or "" for value in row) for row in rows]


def pyiceberg(location, version=None, where="true"):
    return StaticTable.from_metadata(location, S3).scan(where, snapshot_id=version).to_arrow()


def delta_rs(location, version=None, where="true"):
    options = {"AWS_ALLOW_HTTP": "true"} if location.startswith("s3:") else None
    table = deltalake.DeltaTable(location, version=version, storage_options=options)
    return pa.table(deltalake.QueryBuilder().register("t", table).execute(f"SELECT * FROM t WHERE {where}"))


def duckdb_iceberg(location, version=None, where="true"):
    at = f", snapshot_from_id => {version}" if version else ""
    return f"(FROM iceberg_scan('{location}'{at}) WHERE {where})"


def duckdb_delta(location, version=None, where="true"):
    at = "" if version is None else f", version => {version}"
    return f"(FROM delta_scan('{location}'{at}) WHERE {where})"


READERS = {"iceberg": [pyiceberg, duckdb_iceberg], "delta": [delta_rs, duckdb_delta]}


class Interop(Case):
    def rowlake(self, *words):
        done = self.command(ROWLAKE, *self.lake, *map(str, words))
        self.assertEqual(done.returncode, 0, done.stderr)
        return done

    def refused(self, naming, *words):
        done = self.command(ROWLAKE, *self.lake, *map(str, words))
        self.assertEqual(done.returncode, 1, done.stderr)
        self.assertIn(naming, done.stderr)

    def export(self, table="t"):
        return {format: self.rowlake("export", format, table).stdout.splitlines()[-1] for format in READERS}

    def agree(self, exports, query, expected=None, number=None, where="true", without=()):
        """Every reader gives the lake's answer, or that for an earlier export by its `number` from 0."""
        if expected is None:
            expected = self.sql(f"WITH t AS (FROM main.t WHERE {where}) {query}")
        self.assertTrue(expected)
        for format, location in exports.items():
            version = None if number is None else number + (format == "iceberg")
            for reader in [reader for reader in READERS[format] if reader not in without]:
                self.assertEqual(ask(reader(location, version, where), query), expected, f"{reader.__name__}: {where}")
        return expected

    def as_ducklake(self, query, table="t"):
        DUCKDB.execute(f"ATTACH 'ducklake:sqlite:{self.folder}/lake.sqlite' AS lake (READ_ONLY)")
        try:
            return ask(f"lake.{table}", query)
        finally:
            DUCKDB.execute("DETACH lake")

    def files(self, folder="lake.sqlite.files"):
        found = (file for file in (self.folder / folder).rglob("*") if file.name != "rowlake-owner")
        return {file: (file.stat().st_mtime_ns, file.stat().st_size) for file in found if file.is_file()}

    def serve_catalog(self, *flags, **properties):
        self.serve("--iceberg-rest", "127.0.0.1:0", *flags)
        self.url = self.server.stderr.readline().split()[-1]
        return RestCatalog("lake", uri=self.url, **properties)
