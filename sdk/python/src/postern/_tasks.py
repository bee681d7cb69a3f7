"""Tasks that outlive their callers, and ways to stop waiting."""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Protocol, TypeVar

T = TypeVar("T")
Work = Coroutine[Any, Any, T]

_POLL_INTERVAL = 0.05

# An event loop holds its tasks only weakly.
_spawned: set[asyncio.Task[Any]] = set()


def spawn(work: Work[T]) -> asyncio.Task[T]:
    task = asyncio.create_task(work)
    _spawned.add(task)
    task.add_done_callback(_spawned.discard)
    return task


async def shielded(work: Work[T]) -> T:
    """Runs work to its end, even if the caller is cancelled."""
    return await asyncio.shield(spawn(work))


async def wind_down_on_cancel(work: Work[T], wind_down: Callable[[], object]) -> T:
    """Turns a cancellation into a call of wind_down, and passes it on when work has ended, or at a second one."""
    task = spawn(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        wind_down()
        await asyncio.wait([task])
        raise


async def resolve(result: T | Awaitable[T]) -> T:
    """The result of a function of the application's, which may or may not be async."""
    return await result if inspect.isawaitable(result) else result


class Event(Protocol):
    """An event of asyncio, threading or multiprocessing."""

    def is_set(self) -> bool: ...


class Stop:
    """Is set when any of its events is."""

    def __init__(self, *events: Event | None) -> None:
        self._events = [event for event in events if event is not None]

    def is_set(self) -> bool:
        return any(event.is_set() for event in self._events)

    async def wait(self, *tasks: asyncio.Task[Any], timeout: float | None = None) -> None:
        """Also returns when one of tasks ends, or the time is up."""
        watchers = [asyncio.create_task(_wait_for(event)) for event in self._events]
        try:
            await asyncio.wait([*watchers, *tasks], timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for watcher in watchers:
                watcher.cancel()

    async def race(self, work: Work[T], head_start: float = 0) -> T | None:
        """Returns None if a stop cuts work short, which it does no sooner than head_start after the beginning."""
        task, safe_until = spawn(work), time.monotonic() + head_start
        try:
            await self.wait(task)
            if not task.done():
                await asyncio.wait([task], timeout=safe_until - time.monotonic())
        finally:
            await _cancel(task)
        return None if task.cancelled() else task.result()


async def _cancel(task: asyncio.Task[Any]) -> None:
    """Waits for the task to end.

    A second cancellation keeps httpx from closing its socket, on which a receive would go on taking messages. But httpx
    can also swallow one that comes just as a connection is made, so it is repeated after a while.
    """
    if not task.cancelling():
        task.cancel()
    while not task.done():
        await asyncio.wait([task], timeout=1)
        task.cancel()


async def _wait_for(event: Event) -> None:
    if isinstance(event, asyncio.Event):
        await event.wait()
    while not event.is_set():  # noqa: ASYNC110 - the other kinds of event cannot wake a loop
        await asyncio.sleep(_POLL_INTERVAL)
