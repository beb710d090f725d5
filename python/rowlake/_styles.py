"""One definition of each method for both styles of the API, the blocking one and asyncio's.

A method is written as a coroutine, and awaits nothing but `_run` and `_compute`. In the blocking style those never suspend,
so the coroutine ends at its first step, and no event loop is needed.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Coroutine
from types import MethodType
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, cast, overload

from . import _native, _waiting

P = ParamSpec("P")
T = TypeVar("T")


class Style:
    async def _run(self, call: _native.Call[T], tick: _waiting.Tick | None = None) -> T:
        """Sees a call through."""
        raise NotImplementedError

    async def _compute(self, work: Callable[[], T]) -> T:
        """Does work in Python that may take long."""
        raise NotImplementedError


class Blocking(Style):
    async def _run(self, call: _native.Call[T], tick: _waiting.Tick | None = None) -> T:
        return _waiting.block(call, tick)

    async def _compute(self, work: Callable[[], T]) -> T:
        return work()


class Awaiting(Style):
    async def _run(self, call: _native.Call[T], tick: _waiting.Tick | None = None) -> T:
        return await _waiting.wait(call, tick)

    async def _compute(self, work: Callable[[], T]) -> T:
        import asyncio

        return await asyncio.to_thread(work)


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine of the blocking style."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        return cast("T", end.value)
    raise RuntimeError("a blocking method was suspended")


class operation(Generic[P, T]):
    """Makes a coroutine a plain method of the blocking classes, and leaves it a coroutine in asyncio's."""

    def __init__(self, method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]) -> None:
        @functools.wraps(method)
        def blocking(handle: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
            return finish(method(handle, *args, **kwargs))

        self._blocking, self._awaiting = blocking, method

    @overload
    def __get__(self, handle: None, owner: type) -> Callable[Concatenate[Any, P], Any]: ...
    @overload
    def __get__(self, handle: Blocking, owner: type) -> Callable[P, T]: ...
    @overload
    def __get__(self, handle: Awaiting, owner: type) -> Callable[P, Coroutine[Any, Any, T]]: ...
    def __get__(self, handle: Style | None, owner: type) -> Callable[..., Any]:
        method = self._blocking if issubclass(owner, Blocking) else self._awaiting
        return method if handle is None else MethodType(method, handle)
