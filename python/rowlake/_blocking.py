"""The blocking style of the API. It adds only what Python spells differently there: `with` and `for`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, TypeVar

from ._lake import BaseLake, named, opening
from ._results import BaseResult, BaseStream, Batch, Changes
from ._sessions import BaseSession, BaseTransaction
from ._styles import Blocking, finish
from ._types import Path, Row, Settings
from ._upkeep import BaseKeeper
from ._waiting import block

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

T = TypeVar("T")


class Stream(Blocking, BaseStream[T]):
    """An iterator of batches. As a context manager it stops its work at the end."""

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        if (batch := finish(self._next())) is None:
            raise StopIteration
        return batch

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()


class Result(Blocking, BaseResult):
    """What a statement gave. Iteration and the `fetch` methods share a position; any other reading runs the query anew.

    It is an Arrow stream, so Polars, pyarrow and DuckDB take it as it is.
    """

    def _new_stream(self) -> Stream[Batch]:
        return Stream(self._query.read(), self._batch, True)

    def batches(self) -> Stream[Batch]:
        """All the rows a batch at a time, for a result that is larger than memory."""
        return self._new_stream()

    def __iter__(self) -> Iterator[Row]:
        while (row := self._rows.popleft() if self._rows else self.fetchone()) is not None:
            yield row


class Session(Blocking, BaseSession[Result]):
    """Runs SQL, and keeps settings, temporary tables and a `BEGIN` from one call to the next."""

    _result = Result

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()


class Transaction(Blocking, BaseTransaction[Result]):
    """Statements and writes that become one snapshot. A `with` block commits it, or rolls it back at an exception."""

    _result = Result

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *failure: object) -> None:
        finish(self._exit(kind is not None))


class Keeper(Blocking, BaseKeeper):
    """A running scheduler. As a context manager it is shut down at the end."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.shutdown()


class Lake(Blocking, BaseLake[Result, Keeper, "Lake", Stream[Changes]]):
    """An open lake. Open one for each process, and share it among threads: their writes then share commits."""

    _result, _keeper, _feed = Result, Keeper, Stream

    def session(self) -> Session:
        """A session, for SQL whose settings, temporary tables or `BEGIN` must outlast a call."""
        return Session(self._handle.session())

    def transaction(self) -> Transaction:
        """Begins a transaction at the newest snapshot."""
        return Transaction(block(self._handle.begin()))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()


def open(catalog: Path, **settings: Unpack[Settings]) -> Lake:
    """Opens the lake in a SQLite file or at a `postgres://` URL, and creates it if there is none.

    `data_path` is the folder or URL of a new lake's files, which PostgreSQL requires. The other keywords are
    `catalog_schema`, `read_only`, `create`, `encrypted`, `cache_bytes`, `memory_limit`, and for queries `threads`,
    `concurrency`, `query_timeout` and `compaction_timeout`.
    """
    return Lake(block(opening(named(catalog), None, settings)))


def temporary(**settings: Unpack[Settings]) -> Lake:
    """A new lake in a temporary folder, which is removed when the lake is closed."""
    return Lake(block(opening(None, None, settings)))


def restore(backup: Path, catalog: Path, **settings: Unpack[Settings]) -> Lake:
    """Makes a new lake from a backup, and opens it."""
    return Lake(block(opening(named(catalog), named(backup), settings)))
