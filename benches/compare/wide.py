"""Rows of 23 columns, as a service's events have them."""

import pathlib

from . import offline
from .engines import Bench

COLUMNS = [
    "n AS id",
    "TIMESTAMP '2026-01-01' + to_seconds(n * 7) AS seen",
    "DATE '2026-01-01' + (n // 12000)::INTEGER AS day",
    "hash(n, 'ok') % 10 > 0 AS ok",
    *(f"(hash(n, {k}) % {10 ** (k % 5 + 1)})::INTEGER AS count_{k}" for k in range(9)),
    *(f"(hash(n, {k}, 'measure') % 100000)::DOUBLE / 100 AS measure_{k}" for k in range(5)),
    *(f"'label ' || hash(n, {k}, 'label') % {8 ** (k + 1)} AS label_{k}" for k in range(5)),
]


def wide_rows(bench: Bench, count: int) -> pathlib.Path:
    file = bench.place().files / "wide.parquet"
    offline.connect().execute(f"COPY (SELECT {', '.join(COLUMNS)} FROM range({count}) r(n)) TO '{file}'")
    return file
