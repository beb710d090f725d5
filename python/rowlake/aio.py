"""Rowlake for asyncio: the API of `rowlake`, with a coroutine for each method that waits.

Cancelling a task cancels its query. A write that is cancelled is either whole or absent.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Generator
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from . import _native
from ._lake import BaseLake, named, opening
from ._results import BaseResult, BaseStream, Batch, Changes
from ._sessions import BaseSession, BaseTransaction
from ._styles import Awaiting
from ._types import Path, Row, Settings
from ._upkeep import BaseKeeper
from ._waiting import wait

if TYPE_CHECKING:
    from types import TracebackType

    from typing_extensions import Self, Unpack

__all__ = ["Keeper", "Lake", "Opening", "Result", "Session", "Stream", "Transaction", "open", "restore", "temporary"]

T = TypeVar("T")
H = TypeVar("H", bound="AbstractAsyncContextManager[Any, None]")


class Opening(Generic[H]):
    """A lake or a transaction to come. Await it, or use it in `async with`."""

    def __init__(self, call: _native.Call[T], make: Callable[[T], H]) -> None:
        async def made() -> H:
            return make(await wait(call))

        self._made = made

    def __await__(self) -> Generator[Any, None, H]:
        return self._made().__await__()

    async def __aenter__(self) -> H:
        self._handle = await self
        return self._handle

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        await self._handle.__aexit__(kind, error, trace)


class Stream(Awaiting, BaseStream[T]):
    """An asynchronous iterator of batches. As a context manager it stops its work at the end."""

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        if (batch := await self._next()) is None:
            raise StopAsyncIteration
        return batch

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *failure: object) -> None:
        self.close()


class Result(Awaiting, BaseResult):
    """What a statement gave. Iteration and the `fetch` methods share a position; any other reading runs the query anew."""

    def _new_stream(self) -> Stream[Batch]:
        return Stream(self._query.read(), self._batch, True)

    def batches(self) -> Stream[Batch]:
        """All the rows a batch at a time, for a result that is larger than memory."""
        return self._new_stream()

    async def __aiter__(self) -> AsyncIterator[Row]:
        while (row := await self._fetchone()) is not None:
            yield row


class Session(Awaiting, BaseSession[Result]):
    """Runs SQL, and keeps settings, temporary tables and a `BEGIN` from one call to the next."""

    _result = Result

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *failure: object) -> None:
        await self.close()


class Transaction(Awaiting, BaseTransaction[Result]):
    """Statements and writes that become one snapshot. `async with` commits it, or rolls it back at an exception."""

    _result = Result

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *failure: object) -> None:
        await self._exit(kind is not None)


class Keeper(Awaiting, BaseKeeper):
    """A running scheduler. As a context manager it is shut down at the end."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *failure: object) -> None:
        await self.shutdown()


class Lake(Awaiting, BaseLake[Result, Keeper, "Lake", Stream[Changes]]):
    """An open lake. Open one for each process, and share it among tasks: their writes then share commits."""

    _result, _keeper, _feed = Result, Keeper, Stream

    def session(self) -> Session:
        """A session, for SQL whose settings, temporary tables or `BEGIN` must outlast a call."""
        return Session(self._handle.session())

    def transaction(self) -> Opening[Transaction]:
        """Begins a transaction at the newest snapshot."""
        return Opening(self._handle.begin(), Transaction)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *failure: object) -> None:
        await self.close()


def open(catalog: Path, **settings: Unpack[Settings]) -> Opening[Lake]:
    """As `rowlake.open`."""
    return Opening(opening(named(catalog), None, settings), Lake)


def temporary(**settings: Unpack[Settings]) -> Opening[Lake]:
    """As `rowlake.temporary`."""
    return Opening(opening(None, None, settings), Lake)


def restore(backup: Path, catalog: Path, **settings: Unpack[Settings]) -> Opening[Lake]:
    """As `rowlake.restore`."""
    return Opening(opening(named(catalog), named(backup), settings), Lake)
