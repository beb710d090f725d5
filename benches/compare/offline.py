"""A DuckDB that downloads nothing."""

import importlib
import pathlib

import duckdb


def connect(*extensions: str) -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False})
    for name in extensions:
        package = importlib.import_module(f"duckdb_extension_{name}")
        (extension,) = pathlib.Path(package.__path__[0]).rglob("*.duckdb_extension")
        connection.execute(f"LOAD '{extension}'")
    connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    return connection


def attachment(catalog: str, schema: str | None, files: str) -> str:
    """The SQL that opens a lake, and makes it the default."""
    kind, option = ("postgres", f"METADATA_SCHEMA '{schema}'") if schema else ("sqlite", "META_JOURNAL_MODE 'WAL'")
    return f"ATTACH 'ducklake:{kind}:{catalog}' AS lake (DATA_PATH '{files}/', {option}); USE lake"
