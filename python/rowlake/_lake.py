"""An open lake, in either style."""

from __future__ import annotations

import atexit
import os
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import Any, Generic, SupportsIndex, TypeVar, cast

from . import _display, _native
from ._results import BaseResult, BaseStream, Changes
from ._sessions import Writer, upsert_settings
from ._styles import operation
from ._types import (
    Adopted,
    EpochUnit,
    Exported,
    Imported,
    Merge,
    OnBadRow,
    OnConflict,
    Path,
    Rows,
    Settings,
    TableFormat,
    completed,
    instant,
)
from ._upkeep import BaseKeeper, Upkeep
from ._waiting import block

R = TypeVar("R", bound=BaseResult)
K = TypeVar("K", bound=BaseKeeper)
# The style's own classes of a lake and of a feed.
L = TypeVar("L")
F = TypeVar("F", bound=BaseStream[Changes])

_OVERVIEW = """
    SELECT table_schema AS schema, table_name AS name,
        string_agg(column_name || ' ' || data_type, ', ' ORDER BY ordinal_position) AS columns
    FROM information_schema.columns WHERE table_schema <> 'information_schema' GROUP BY 1, 2 ORDER BY 1, 2
"""


def opening(catalog: Path | None, backup: Path | None, settings: Settings) -> _native.Call[_native.Lake]:
    defaults = {"read_only": False, "create": True, "encrypted": False}
    return _native.open(catalog, backup, completed(Settings, {**defaults, **settings}))


def named(place: Path) -> str:
    """A path as text. It refuses `None`, which to `opening` means a temporary lake."""
    return os.fspath(place)


@atexit.register
def _close_all() -> None:
    if call := _native.close_all():
        block(call)


def _paths(given: Path | Iterable[Path]) -> list[str]:
    return [os.fspath(given)] if isinstance(given, str | os.PathLike) else [named(path) for path in given]


class BaseLake(Writer[R], Upkeep[K], Generic[R, K, L, F]):
    _handle: _native.Lake
    _feed: Callable[..., F]

    def __init__(self, handle: _native.Lake) -> None:
        self._handle, self._upkeep = handle, handle.upkeep()

    def _lake(self, handle: _native.Lake) -> L:
        return cast("L", type(self)(handle))

    @operation
    async def append_once(
        self,
        producer: str,
        sequence: int,
        table: str,
        rows: Rows,
        *,
        new_columns: bool = False,
        epoch_unit: EpochUnit | None = None,
        on_bad_row: OnBadRow | None = None,
    ) -> int | None:
        """As `append`, exactly once: if the producer has committed this sequence number or a higher one, it returns `None`.

        So after any error, a crash included, send the same write again. A producer's writes take effect in the order in
        which they began, and when one fails, so do those that wait behind it.
        """
        settings = {"new_columns": new_columns, "epoch_unit": epoch_unit}
        return await self._write("append", table, rows, settings, on_bad_row, (producer, sequence))

    @operation
    async def upsert_once(
        self,
        producer: str,
        sequence: int,
        table: str,
        rows: Rows,
        *,
        on_conflict: OnConflict = "replace",
        merge: Mapping[str, Merge] | None = None,
        ordering_column: str | None = None,
        operation_column: str | None = None,
        epoch_unit: EpochUnit | None = None,
        on_bad_row: OnBadRow | None = None,
    ) -> int | None:
        """As `upsert`, exactly once, in the way of `append_once`."""
        settings = upsert_settings(on_conflict, merge, ordering_column, operation_column, epoch_unit)
        return await self._write("upsert", table, rows, settings, on_bad_row, (producer, sequence))

    @operation
    async def producers(self) -> dict[str, int]:
        """The highest sequence number that each producer has committed."""
        return await self._run(self._handle.producers())

    @operation
    async def current_snapshot(self) -> int:
        """The newest snapshot, or the one that this handle is fixed at."""
        return await self._run(self._handle.current_snapshot())

    @operation
    async def last_changed(self, table: str) -> int:
        """The last snapshot that changed or compacted a table. While it stays the same, so does the table."""
        return await self._run(self._handle.last_changed(table))

    @operation
    async def at(self, point: int | datetime) -> L:
        """The whole lake as it was at a snapshot or a time, read-only. The handle needs no closing."""
        point = point if isinstance(point, SupportsIndex) else instant(point)
        return self._lake(await self._run(self._handle.at(point)))

    @operation
    async def confined_to(self, folders: Iterable[Path]) -> L:
        """A handle on the same lake for SQL that others write. It can name only files in these folders or URLs."""
        return self._lake(await self._run(self._handle.confined_to(_paths(folders))))

    @operation
    async def follow(self, table: str, after: int | None = None) -> F:
        """An endless iterator of the changes that any process makes to a table after a snapshot, or from now on."""
        if after is None:
            after = await self._run(self._handle.current_snapshot())
        return self._feed(await self._run(self._handle.follow(table, after)), Changes, False)

    @operation
    async def import_files(
        self,
        /,
        table: str,
        files: Path | Iterable[Path],
        *,
        rejects: Path | None = None,
        new_columns: bool = False,
        progress: Callable[[float], object] | bool = True,
        **reading: str | int | bool | list[str],
    ) -> Imported:
        """Loads CSV, JSON or Parquet files, folders, patterns or URLs in one commit, and creates the table if need be.

        Rows that do not fit go to the CSV file `rejects`, or else fail the import. Other keywords are the options of
        `read_csv`, such as `delimiter`. A long import draws its progress in a terminal or a notebook; a function as
        `progress` is called with the share that is done instead.
        """
        pairs = [
            (name, item) for name, given in reading.items() for item in (given if isinstance(given, list) else [given])
        ]
        settings = {
            "rejects": None if rejects is None else os.fspath(rejects),
            "new_columns": new_columns,
            "reading": [(name, str(item).lower() if isinstance(item, bool) else str(item)) for name, item in pairs],
        }
        counter = _native.Progress()
        with _display.progress_bar() as draw:
            report = progress if callable(progress) else draw

            def tick() -> None:
                done, whole = counter.read()
                report(min(done / whole, 1) if whole else 0)

            call = self._handle.import_files(table, _paths(files), settings, counter)
            imported = await self._run(call, tick if progress else None)
        if callable(progress):
            progress(1)
        return imported

    @operation
    async def export(self, format: TableFormat, table: str) -> Exported:
        """Adds a version to a table's export: Iceberg's or Delta's metadata over the same Parquet files."""
        return await self._run(self._handle.export(format, table))

    @operation
    async def drop_export(self, format: TableFormat, table: str) -> None:
        """Deletes every version of a table's export."""
        await self._run(self._handle.drop_export(format, table))

    @operation
    async def adopt(self, format: TableFormat, location: Path, table: str, *, share_files: bool = False) -> Adopted:
        """Creates a table from an Iceberg or Delta table's current version. With `share_files` it copies no file."""
        return await self._run(self._handle.adopt(format, os.fspath(location), table, share_files))

    def metrics(self) -> dict[str, Any]:
        """Counts of this lake's work, and the scheduler's `maintenance_error`. It asks the catalog nothing."""
        return self._handle.metrics()

    @operation
    async def close(self) -> None:
        """Stops any scheduler, rolls back open transactions, commits the writes that are waiting, and closes the lake."""
        if call := self._handle.close():
            await self._run(call)

    def __repr__(self) -> str:
        return "<rowlake.Lake>"

    def _repr_html_(self) -> str:
        query = block(self._handle.execute(_native.Request(_OVERVIEW, [], [])))
        return _display.html(block(query.collect(_display.NOTEBOOK_ROWS + 1)), _display.NOTEBOOK_ROWS)
