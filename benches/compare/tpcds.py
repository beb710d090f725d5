"""The 99 queries of TPC-DS, with the data and the texts of DuckDB's extension. These are not official TPC-DS results."""

import os
import pathlib
import statistics
from collections.abc import Iterator

from . import offline
from .engines import Bench
from .report import Figure, faster, within
from .tpch import time_queries


def source(scale: float) -> pathlib.Path:
    """A Parquet file for each table, which are kept for later runs."""
    folder = pathlib.Path(os.environ["ROWLAKE_BENCH_DATA"], f"tpcds-{scale:g}")
    if not folder.exists():
        partial_folder = folder.with_name(f"{folder.name}.new")
        partial_folder.mkdir(parents=True, exist_ok=True)
        with offline.connect("tpcds") as generator:
            for (table,) in generator.execute(f"CALL dsdgen(sf = {scale}); SHOW TABLES").fetchall():
                generator.execute(f"COPY {table} TO '{partial_folder}/{table}.parquet'")
        partial_folder.rename(folder)
    return folder


def queries(bench: Bench, scale: float = 1) -> Iterator[Figure]:
    engines, files = [start(bench.place()) for start in (bench.rowlake, bench.peer)], sorted(source(scale).iterdir())
    for engine in engines:
        engine.run(*(f"CREATE TABLE {file.stem} AS SELECT * FROM read_parquet('{file}')" for file in files))
        engine.run("CALL ducklake_flush_inlined_data('lake')")
    own, peer = time_queries("tpcds", engines)
    name, worst = f"TPC-DS scale {scale:g}", max(range(len(own)), key=lambda query: own[query] / peer[query])
    yield faster(
        f"{name}, geometric mean", statistics.geometric_mean(own), "DuckDB", statistics.geometric_mean(peer), 2
    )
    yield within(f"{name}, the worst query", own[worst], f"DuckDB, query {worst + 1},", peer[worst], 1.5)
