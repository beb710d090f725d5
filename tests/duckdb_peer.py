"""DuckDB with its ducklake extension, for the Rust tests to talk to.

Each line of input is a JSON string of SQL. Each line of output is the last statement's result,
as {"rows": ["1 a", ...]} with the values as DuckDB spells them, or {"error": "..."}.
"""

import importlib
import json
import pathlib
import sys

import duckdb


def connect() -> duckdb.DuckDBPyConnection:
    """Connects with the extensions loaded from their packages, so that nothing is downloaded."""
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    connection = duckdb.connect(config=offline)
    for name in ("sqlite_scanner", "postgres_scanner", "httpfs", "tpch", "ducklake"):
        package = importlib.import_module(f"duckdb_extension_{name}")
        (extension,) = pathlib.Path(package.__path__[0]).rglob("*.duckdb_extension")
        connection.execute(f"LOAD '{extension}'")
    connection.execute("SET TimeZone = 'UTC'")
    return connection


def run(connection: duckdb.DuckDBPyConnection, sql: str) -> list[str]:
    result = connection.sql(sql)
    if result is None:
        return []
    rows = result.project("COLUMNS(*)::VARCHAR").fetchall()
    return [" ".join("NULL" if value is None else value for value in row) for row in rows]


def main() -> None:
    connection = connect()
    for line in sys.stdin:
        try:
            reply = {"rows": run(connection, json.loads(line))}
        except duckdb.Error as error:
            reply = {"error": str(error)}
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main()
