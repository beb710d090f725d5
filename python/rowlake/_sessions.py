"""What runs SQL and takes rows: the part that a lake, a session and a transaction have in common, and the last two."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from operator import length_hint
from typing import Any, Generic, TypeVar, cast

from . import _frames, _native
from ._errors import invalid
from ._results import BaseResult
from ._styles import Style, operation
from ._types import EpochUnit, Merge, OnBadRow, OnConflict, Rows

R = TypeVar("R", bound=BaseResult)

# The longest list that an event loop converts by itself.
_FEW_ROWS = 100


class Executor(Style, Generic[R]):
    _handle: _native.Lake | _native.Session
    _result: type[R]

    async def _sql(self, sql: str, parameters: Sequence[Any] = (), tables: Mapping[str, Rows] | None = None) -> R:
        if isinstance(parameters, Mapping | set | str | bytes):
            raise invalid("parameters are a list or a tuple of values, for $1, $2 and so on, or for each ?")

        values = list(parameters)

        def request() -> _native.Request:
            given = [(name, _frames.incoming(rows, has_types=False)) for name, rows in (tables or {}).items()]
            return _native.Request(sql, values, given)

        is_quick = not tables and all(
            isinstance(value, str | bytes) or length_hint(value) <= _FEW_ROWS for value in values
        )
        ready = request() if is_quick else await self._compute(request)
        return self._result(await self._run(self._handle.execute(ready)))

    @operation
    async def sql(
        self, sql: str, parameters: Sequence[Any] | None = None, *, tables: Mapping[str, Rows] | None = None
    ) -> R:
        """Runs a statement, or several that are separated by semicolons, and returns the last one's result.

        `parameters` are the values of `$1`, `$2` and so on, or of each `?`. The statements can read each of `tables`
        under its name. A write is done on return. A query runs when its result is read, at the snapshot of this call.
        """
        return await self._sql(sql, () if parameters is None else parameters, tables)


class Writer(Executor[R]):
    async def _write(
        self,
        kind: str,
        table: str,
        rows: Rows,
        settings: dict[str, Any],
        on_bad_row: OnBadRow | None,
        position: tuple[str, int] | None = None,
    ) -> int | None:
        write = _native.Write(self._handle, table, kind, settings, position, on_bad_row is not None)
        try:
            if type(rows) is list and len(rows) <= _FEW_ROWS:
                call = write.send(_frames.incoming(rows, has_types=True))
            else:
                has_types = not settings.get("new_columns")
                call = await self._compute(lambda: write.send(_frames.incoming(rows, has_types=has_types)))
        except BaseException:
            write.discard()
            raise
        number, bad = await self._run(call)
        if on_bad_row is not None:
            for index, error in bad:
                error.row = index
                on_bad_row(error)
        return number

    @operation
    async def append(
        self,
        table: str,
        rows: Rows,
        *,
        new_columns: bool = False,
        epoch_unit: EpochUnit | None = None,
        on_bad_row: OnBadRow | None = None,
    ) -> int:
        """Adds rows to `table` or `schema.table`. A lake commits them and returns the snapshot; a transaction counts them.

        `rows` is a pandas or Polars frame, any Arrow stream, or dicts. Columns are matched by name, and those left out
        get their defaults. `new_columns` adds those that the table lacks. With `epoch_unit`, a number goes into a
        timestamp. One bad row fails the write, unless `on_bad_row` is given: that is called with each one's error once
        the others are written.
        """
        settings = {"new_columns": new_columns, "epoch_unit": epoch_unit}
        return cast("int", await self._write("append", table, rows, settings, on_bad_row))

    @operation
    async def upsert(
        self,
        table: str,
        rows: Rows,
        *,
        on_conflict: OnConflict = "replace",
        merge: Mapping[str, Merge] | None = None,
        ordering_column: str | None = None,
        operation_column: str | None = None,
        epoch_unit: EpochUnit | None = None,
        on_bad_row: OnBadRow | None = None,
    ) -> int:
        """Writes rows by their primary key, in order. It takes and returns what `append` does.

        A row whose key the table has sets the columns that it gives. With `on_conflict="keep"` it is left out, and with
        `"patch"` its NULLs are. So is a row whose `ordering_column` is less than the table's. `operation_column` says of
        each row whether it is a delete. `merge`, such as `{"hits": "sum"}`, combines columns with the stored row's.
        """
        settings = upsert_settings(on_conflict, merge, ordering_column, operation_column, epoch_unit)
        return cast("int", await self._write("upsert", table, rows, settings, on_bad_row))

    @operation
    async def delete_keys(self, table: str, keys: Rows) -> int:
        """Deletes the rows that have these primary keys, and returns what `append` does."""
        return cast("int", await self._write("delete", table, keys, {}, None))


def upsert_settings(
    on_conflict: OnConflict,
    merge: Mapping[str, Merge] | None,
    ordering: str | None,
    operation: str | None,
    epoch_unit: EpochUnit | None,
) -> dict[str, Any]:
    if merge and on_conflict != "replace":
        raise invalid("give only one of on_conflict and merge")
    return {
        "on_conflict": on_conflict,
        "merge": list((merge or {}).items()),
        "ordering_column": ordering,
        "operation_column": operation,
        "epoch_unit": epoch_unit,
    }


class BaseSession(Executor[R]):
    _handle: _native.Session

    def __init__(self, handle: _native.Session) -> None:
        self._handle = handle

    async def _close(self) -> None:
        if call := self._handle.close():
            await self._run(call)

    @operation
    async def in_transaction(self) -> bool:
        """Whether a `BEGIN` is waiting for its `COMMIT` or `ROLLBACK`."""
        return await self._run(self._handle.in_transaction())

    @operation
    async def close(self) -> None:
        """Rolls back any open transaction, and removes the temporary tables."""
        await self._close()


class BaseTransaction(Writer[R]):
    _handle: _native.Session

    def __init__(self, handle: _native.Session) -> None:
        self._handle, self._is_ended = handle, False

    async def _commit(self, position: tuple[str, int] | None = None) -> int | None:
        call = self._handle.commit(position)
        self._is_ended = True
        return await self._run(call)

    async def _rollback(self) -> None:
        self._is_ended = True
        if call := self._handle.close():
            await self._run(call)

    async def _exit(self, has_failed: bool) -> None:
        try:
            if not self._is_ended and not has_failed:
                await self._commit()
        finally:
            if not self._is_ended:
                await self._rollback()

    @operation
    async def set_commit_message(self, author: str, message: str, extra_info: str | None = None) -> None:
        """Records who makes the commit and why, for `snapshots()` and `DESCRIBE HISTORY`."""
        await self._run(self._handle.set_commit_message(author, message, extra_info))

    @operation
    async def commit(self) -> int:
        """Commits durably, and returns the snapshot. After a `ConflictError`, begin again."""
        return cast("int", await self._commit())

    @operation
    async def commit_once(self, producer: str, sequence: int) -> int | None:
        """Commits unless the producer has committed this sequence number or a higher one, and then returns `None`."""
        return await self._commit((producer, sequence))

    @operation
    async def rollback(self) -> None:
        """Discards the changes, if it has not ended yet."""
        await self._rollback()
