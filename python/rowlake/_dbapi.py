"""DB-API 2.0 (PEP 249), over a session of the blocking style."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from datetime import date, datetime, time
from typing import TYPE_CHECKING, Any, Final

from . import _blocking, _native
from ._errors import InterfaceError, ProgrammingError
from ._styles import finish
from ._types import Path, Row, Settings

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

apilevel: Final = "2.0"
# Threads may share the module and a lake, but not a connection.
threadsafety: Final = 1
paramstyle: Final = "qmark"

Date, Time, Timestamp, Binary = date, time, datetime, bytes
DateFromTicks = date.fromtimestamp


def TimeFromTicks(ticks: float) -> time:
    """The local time of day at so many seconds since 1970."""
    return TimestampFromTicks(ticks).time()


def TimestampFromTicks(ticks: float) -> datetime:
    """The instant at so many seconds since 1970, in the local zone."""
    return datetime.fromtimestamp(ticks).astimezone()


class TypeGroup:
    """Equal to the type code of each of some types. A code is the type's name in SQL."""

    def __init__(self, *beginnings: str) -> None:
        self._beginnings = beginnings

    def __eq__(self, other: object) -> bool:
        return other is self or (isinstance(other, str) and other.startswith(self._beginnings) and other[-1] != "]")

    def __hash__(self) -> int:
        return hash(self._beginnings)


_INTEGERS = [sign + name for sign in ("", "U") for name in ("TINYINT", "SMALLINT", "INTEGER", "BIGINT", "HUGEINT")]
STRING: Final = TypeGroup("VARCHAR", "JSON")
BINARY: Final = TypeGroup("BLOB", "GEOMETRY")
NUMBER: Final = TypeGroup(*_INTEGERS, "FLOAT", "DOUBLE", "DECIMAL")
DATETIME: Final = TypeGroup("DATE", "TIME", "INTERVAL")
# A row id is a BIGINT like any other.
ROWID: Final = TypeGroup()


def connect(catalog: Path | _blocking.Lake, *, autocommit: bool = False, **settings: Unpack[Settings]) -> Connection:
    """A DB-API connection to an open lake, or to one that it opens as `rowlake.open` does and closes with itself."""
    if not isinstance(catalog, _blocking.Lake):
        return Connection(_blocking.open(catalog, **settings), True, autocommit)
    if settings:
        raise TypeError(f"{', '.join(settings)} cannot be set for a lake that is open already")
    return Connection(catalog, False, autocommit)


class Connection:
    """Its first write begins a transaction, unless `autocommit` is set. A query outside one reads the newest snapshot.

    A `with` block commits, or rolls back at an exception, and closes the connection.
    """

    def __init__(self, lake: _blocking.Lake, owns_lake: bool, autocommit: bool) -> None:
        self._own_lake = lake if owns_lake else None
        self._session: _blocking.Session | None = lake.session()
        self.autocommit = autocommit

    def _open_session(self) -> _blocking.Session:
        if self._session is None:
            raise InterfaceError("the connection is closed")
        return self._session

    def _execute(self, sql: str, parameters: Sequence[Any] | None) -> _blocking.Result:
        session = self._open_session()
        if not self.autocommit and not session.in_transaction() and _native.is_write(sql):
            session.sql("BEGIN")
        return session.sql(sql, parameters)

    def _end(self, statement: str) -> None:
        if self.in_transaction:
            self._open_session().sql(statement)

    @property
    def in_transaction(self) -> bool:
        """Whether a transaction is open."""
        return self._open_session().in_transaction()

    def cursor(self) -> Cursor:
        """A new cursor. All of a connection's are in the same transaction."""
        self._open_session()
        return Cursor(self)

    def execute(self, sql: str, parameters: Sequence[Any] | None = None) -> Cursor:
        """Runs SQL in a new cursor."""
        return self.cursor().execute(sql, parameters)

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]]) -> Cursor:
        """Runs SQL in a new cursor, once for each sequence of parameters."""
        return self.cursor().executemany(sql, rows)

    def commit(self) -> None:
        """Commits the open transaction, if any. After a `ConflictError`, run it again."""
        self._end("COMMIT")

    def rollback(self) -> None:
        """Discards the open transaction, if any."""
        self._end("ROLLBACK")

    def close(self) -> None:
        """Closes the connection, and discards what has not been committed."""
        session, self._session = self._session, None
        if session is not None:
            session.close()
        if self._own_lake is not None:
            self._own_lake.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *failure: object) -> None:
        try:
            if kind is None and self._session is not None:
                self.commit()
        finally:
            self.close()


class Cursor:
    """Runs statements, and reads the last one's rows as they are asked for."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.arraysize = 1
        self.rowcount = -1
        self.description: list[tuple[str, str, None, None, None, None, None]] | None = None
        self._result: _blocking.Result | None = None
        self._is_closed = False

    def _check_open(self) -> None:
        self.connection._open_session()
        if self._is_closed:
            raise InterfaceError("the cursor is closed")

    def _reset(self) -> None:
        self._check_open()
        self._result, self.description, self.rowcount = None, None, -1

    def _rows(self) -> _blocking.Result:
        self._check_open()
        if self._result is None:
            raise ProgrammingError("the last statement gave no rows to fetch")
        return self._result

    def execute(self, sql: str, parameters: Sequence[Any] | None = None) -> Self:
        """Runs SQL, with a value for each `?`, or for `$1`, `$2` and so on."""
        self._reset()
        result = self.connection._execute(sql, parameters)
        self.rowcount = result.rowcount
        if result._query.has_rows:
            # A query runs now, as its caller expects, whether or not its rows are fetched.
            finish(result._fill(1))
            self._result = result
            self.description = [(*column, None, None, None, None, None) for column in result._table.columns()]
        return self

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]]) -> Self:
        """Runs SQL once for each sequence of parameters. `Lake.append` is much quicker for many rows."""
        self._reset()
        counts = [self.execute(sql, parameters).rowcount for parameters in rows]
        self.rowcount = -1 if -1 in counts else sum(counts)
        return self

    def fetchone(self) -> Row | None:
        """The next row, or `None` after the last."""
        return self._rows().fetchone()

    def fetchmany(self, size: int | None = None) -> list[Row]:
        """Up to so many of the next rows, or `arraysize`."""
        return self._rows().fetchmany(self.arraysize if size is None else size)

    def fetchall(self) -> list[Row]:
        """The rows that have not been fetched yet."""
        return self._rows().fetchall()

    def setinputsizes(self, sizes: object) -> None:
        """Does nothing, as DB-API allows: no memory is set aside for parameters."""

    def setoutputsize(self, size: int, column: int | None = None) -> None:
        """Does nothing, as DB-API allows: no value is cut short."""

    def close(self) -> None:
        """Stops its query, if that is still running."""
        self._result, self._is_closed = None, True

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Row:
        if (row := self.fetchone()) is None:
            raise StopIteration
        return row

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()
