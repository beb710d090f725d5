"""The two ways to see a call of the extension module through: blocking the thread, and awaiting it."""

from __future__ import annotations

import itertools
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

from . import _native

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")
Tick = Callable[[], object]

# The time between two chances for Ctrl-C to be heard, and between two ticks.
_TICK_MILLISECONDS = 50
# How long Ctrl-C waits for work to stop. Work that takes longer, such as a commit, ends by itself.
_STOP_MILLISECONDS = 500


def block(call: _native.Call[T], tick: Tick | None = None) -> T:
    """Waits without the GIL. An exception meanwhile, from a signal or from `tick`, cancels the call."""
    try:
        while not call.wait(_TICK_MILLISECONDS):
            if tick:
                tick()
    except BaseException:
        call.cancel()
        call.wait(_STOP_MILLISECONDS)
        raise
    return call.result()


_tokens = itertools.count()
_awaited: dict[int, asyncio.Future[None]] = {}
_processes_with_waker: set[int] = set()


async def wait(call: _native.Call[T], tick: Tick | None = None) -> T:
    """Waits on the running event loop. Cancelling the task cancels the call."""
    import asyncio

    if os.getpid() not in _processes_with_waker:
        threading.Thread(target=_wake_loops, name="rowlake-asyncio", daemon=True).start()
        _processes_with_waker.add(os.getpid())
    token, ended = next(_tokens), asyncio.get_running_loop().create_future()
    _awaited[token] = ended
    try:
        call.start(token)
        while tick and not (await asyncio.wait([ended], timeout=_TICK_MILLISECONDS / 1000))[0]:
            tick()
        await ended
    except BaseException:
        call.cancel()
        raise
    finally:
        del _awaited[token]
    return call.result()


def _wake_loops() -> None:
    """Tells each event loop of its calls that have ended, so that no thread of the runtime waits for the GIL."""
    while True:
        by_loop: dict[asyncio.AbstractEventLoop, list[asyncio.Future[None]]] = {}
        for ended in filter(None, map(_awaited.get, _native.finished())):
            by_loop.setdefault(ended.get_loop(), []).append(ended)
        while by_loop:
            loop, futures = by_loop.popitem()
            # The loop may have been closed.
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(_resolve, futures)


def _resolve(futures: list[asyncio.Future[None]]) -> None:
    for future in futures:
        if not future.done():
            future.set_result(None)
