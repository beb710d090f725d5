"""The rows of statements and of change feeds."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Generic, TypeVar

from . import _display, _frames, _native
from ._errors import CancelledError, invalid
from ._styles import Style, operation
from ._types import Row, Seconds, duration
from ._waiting import block

if TYPE_CHECKING:
    import pandas
    import polars
    import pyarrow

T = TypeVar("T")

# The rows that become tuples at once. That holds the GIL.
_CONVERTED_ROWS = 2048


class Columns:
    def __init__(self, table: _native.Table) -> None:
        self._table = table

    @property
    def columns(self) -> list[str]:
        """The columns' names."""
        return [name for name, _ in self._table.columns()]

    @property
    def types(self) -> list[str]:
        """The columns' types, as SQL names them."""
        return [kind for _, kind in self._table.columns()]

    def __repr__(self) -> str:
        return f"<rowlake.{type(self).__name__} ({', '.join(map(' '.join, self._table.columns()))})>"

    def __arrow_c_schema__(self) -> object:
        return self._table.__arrow_c_schema__()


class Batch(Columns):
    """Some rows, in memory. Polars, pyarrow and DuckDB take a batch as it is."""

    def __len__(self) -> int:
        return len(self._table)

    def fetchall(self) -> list[Row]:
        """The rows as tuples."""
        return [row for part in self._table.split(_CONVERTED_ROWS) for row in part.rows()]

    def arrow(self) -> pyarrow.RecordBatch:
        """The rows in pyarrow."""
        import pyarrow

        return pyarrow.record_batch(self)

    def df(self) -> pandas.DataFrame:
        """The rows in pandas."""
        return _frames.to_pandas(self._table)

    def pl(self) -> polars.DataFrame:
        """The rows in Polars."""
        return _frames.to_polars(self._table)

    def __arrow_c_array__(self, requested_schema: object = None) -> tuple[object, object]:
        return self.__arrow_c_schema__(), self._table.array()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._table.__arrow_c_stream__()

    def _repr_html_(self) -> str:
        return _display.html(self._table, _display.NOTEBOOK_ROWS)


class Changes(Batch):
    """Changes that one snapshot made to a table: `snapshot_id`, `rowid` and `change_type`, and then its columns."""

    def __init__(self, table: _native.Table, snapshot: int, is_last: bool) -> None:
        super().__init__(table)
        self.snapshot = snapshot
        """The snapshot."""
        self.is_last = is_last
        """Whether these are its last rows. If so, following again after it resumes here."""


class _Late(Exception):
    """Ends a wait."""


class BaseStream(Style, Generic[T]):
    def __init__(self, reader: _native.Reader, make: Callable[[_native.Table, int, bool], T], is_query: bool) -> None:
        self._reader, self._make, self._is_query, self._is_closed = reader, make, is_query, False

    async def _next(self, tick: Callable[[], None] | None = None) -> T | None:
        try:
            while not self._is_closed and await self._run(self._reader.ready(), tick):
                if taken := self._reader.take():
                    return self._make(*taken)
        except _Late:
            raise
        except BaseException as error:
            if self._is_closed and isinstance(error, CancelledError):
                return None
            # A feed loses nothing by an interrupted wait, and can be read on. A query must stop working.
            if self._is_query:
                self._reader.close()
            raise
        return None

    @operation
    async def poll(self, timeout: Seconds) -> T | None:
        """The next batch, or `None` if none comes in about so many seconds."""
        span = duration("timeout", timeout)
        deadline = time.monotonic() + (span.total_seconds() if span else 0)

        def tick() -> None:
            if time.monotonic() >= deadline:
                raise _Late

        try:
            return await self._next(tick)
        except _Late:
            return None

    def close(self) -> None:
        """Stops the work, and ends the iteration, also one that is waiting in another thread or task."""
        self._is_closed = True
        self._reader.close()


def _tables(query: _native.Query) -> Iterator[_native.Table]:
    reader = query.read()
    try:
        while block(reader.ready()):
            if taken := reader.take():
                yield taken[0]
    finally:
        reader.close()


class BaseResult(Style, Columns):
    def __init__(self, query: _native.Query) -> None:
        super().__init__(query.empty())
        self._query = query
        self._stream: BaseStream[Batch] | None = None
        self._parts: deque[_native.Table] = deque()
        self._rows: deque[Row] = deque()

    def _new_stream(self) -> BaseStream[Batch]:
        raise NotImplementedError

    @staticmethod
    def _batch(table: _native.Table, _snapshot: int, _is_last: bool) -> Batch:
        return Batch(table)

    @property
    def rowcount(self) -> int:
        """The rows that a write added, updated or deleted, and -1 for any other statement."""
        return -1 if self._query.changed is None else self._query.changed

    async def _fill(self, size: float) -> None:
        """Reads until so many rows are waiting. After an exception no row has been lost."""
        if self._stream is None:
            self._stream = self._new_stream()
        while len(self._rows) < size:
            if self._parts:
                self._rows.extend(self._parts[0].rows())
                self._parts.popleft()
            elif (batch := await self._stream._next()) is not None:
                self._parts.extend(batch._table.split(_CONVERTED_ROWS))
            else:
                break

    async def _fetchone(self) -> Row | None:
        if not self._rows:
            await self._fill(1)
        return self._rows.popleft() if self._rows else None

    @operation
    async def fetchone(self) -> Row | None:
        """The next row as a tuple, or `None` after the last."""
        return await self._fetchone()

    @operation
    async def fetchmany(self, size: int) -> list[Row]:
        """Up to so many of the next rows, as tuples."""
        await self._fill(size)
        return [self._rows.popleft() for _ in range(min(size, len(self._rows)))]

    @operation
    async def fetchall(self) -> list[Row]:
        """The rows that have not been fetched yet, as tuples."""
        await self._fill(float("inf"))
        rows, self._rows = list(self._rows), deque()
        return rows

    async def _whole(self, convert: Callable[[_native.Table], T], limit: int | None = None) -> T:
        table = await self._run(self._query.collect(limit))
        return await self._compute(lambda: convert(table))

    @operation
    async def arrow(self) -> pyarrow.Table:
        """All the rows in pyarrow, without a copy."""
        return await self._whole(_frames.to_arrow)

    @operation
    async def df(self) -> pandas.DataFrame:
        """All the rows in pandas. Integers and booleans with NULLs get its nullable types, so that none is rounded."""
        return await self._whole(_frames.to_pandas)

    @operation
    async def pl(self) -> polars.DataFrame:
        """All the rows in Polars, without a copy."""
        return await self._whole(_frames.to_polars)

    @operation
    async def show(self, rows: int = 20) -> None:
        """Prints the first rows as a table."""
        if rows < 0:
            raise invalid("the number of rows cannot be negative")
        print(await self._whole(lambda table: _display.text(table, rows), rows + 1))

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Runs the query as its consumer reads, whose thread it blocks."""
        return _native.export_batches(self._table, _tables(self._query))

    def _repr_html_(self) -> str | None:
        if not self.columns:
            return None
        return _display.html(block(self._query.collect(_display.NOTEBOOK_ROWS + 1)), _display.NOTEBOOK_ROWS)
