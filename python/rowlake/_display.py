"""Rows and progress, for people."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from . import _native

# The rows that a notebook shows of a result, and the characters of each value.
NOTEBOOK_ROWS = 50
_CELL_CHARACTERS = 200
# Work that ends sooner draws no progress.
_QUIET_SECONDS = 1
_BAR_WIDTH = 30


def _first(table: _native.Table, rows: int) -> tuple[_native.Table, str]:
    """Of a table that has a row more than is wanted, if its query had."""
    return table.head(rows), f"(the first {rows} rows)" if len(table) > rows else ""


def text(table: _native.Table, rows: int) -> str:
    shown, note = _first(table, rows)
    return f"{shown.grid()}\n{note}".rstrip("\n")


def html(table: _native.Table, rows: int) -> str:
    from html import escape

    def safe(value: str) -> str:
        shown = escape(value if len(value) <= _CELL_CHARACTERS else value[:_CELL_CHARACTERS] + "…")
        # A notebook takes text between dollar signs for mathematics, unless they are in different elements.
        return shown.replace("$", "<span>$</span>")

    def cell(value: str | None) -> str:
        return f"<td>{'<i>NULL</i>' if value is None else safe(value)}</td>"

    shown, note = _first(table, rows)
    head = "".join(f"<th>{safe(name)}<br><small>{safe(kind)}</small></th>" for name, kind in shown.columns())
    body = "".join(f"<tr>{''.join(map(cell, row))}</tr>" for row in shown.texts())
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>{note}"


@contextmanager
def progress_bar() -> Iterator[Callable[[float], None]]:
    """Gives a function that draws a share of the work on standard error, if a person is watching that."""
    is_watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    start, drawn = time.monotonic(), ""

    def draw(share: float) -> None:
        nonlocal drawn
        line = f"[{'#' * int(share * _BAR_WIDTH):{_BAR_WIDTH}}] {share:4.0%}"
        if is_watched and line != drawn and time.monotonic() - start > _QUIET_SECONDS:
            drawn = line
            print(f"\r{line}", end="", file=sys.stderr, flush=True)

    try:
        yield draw
    finally:
        if drawn:
            print(f"\r{' ' * len(drawn)}\r", end="", file=sys.stderr, flush=True)
