"""The event loop behind the synchronous face. A process has one, on a daemon thread that starts at the first call."""

import asyncio
import atexit
import contextlib
import contextvars
import functools
import os
import sys
import threading
import weakref
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Generic

from ._errors import IllegalStateError, PosternError, log
from ._tasks import T, Work, spawn
from ._workers import Workers

# How long an exit waits for the closing of what the application left open.
_EXIT_PATIENCE = 2

Close = Callable[[], Awaitable[None]]


class _Call(Generic[T]):
    """Unlike asyncio.run_coroutine_threadsafe, it lets the caller wait for cancelled work to wind down."""

    __slots__ = ("_begin", "_context", "_done", "_future")

    def __init__(self, begin: Callable[[], asyncio.Future[T]]) -> None:
        self._begin = begin
        self._context = contextvars.copy_context()
        self._done = threading.Lock()
        self._done.acquire()
        self._future: asyncio.Future[T] | None = None

    def start(self) -> asyncio.Future[T]:
        try:
            future = self._context.run(self._begin)
        except Exception as error:
            future = asyncio.Future()
            future.set_exception(error)
        future.add_done_callback(lambda _: self._done.release())
        self._future = future
        return future

    def cancel(self) -> None:
        (self._future or self.start()).cancel()

    def wait(self) -> asyncio.Future[T]:
        while self._future is None or not self._future.done():
            self._done.acquire(timeout=0.5)  # on Windows, only a wait that ends lets Ctrl-C through
        return self._future


class Loop:
    def __init__(self) -> None:
        self._starting = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._thread: int | None = None
        self._workers = Workers()
        self._inbox: deque[Callable[[], object]] = deque()
        self._woken = False
        self._unclosed: set[Close] = set()

    def run(self, work: Work[T]) -> T:
        """Blocks until work ends. Ctrl-C cancels it, and is raised once it has wound down, or at a second Ctrl-C."""
        try:
            self._started()
        except BaseException:
            work.close()
            raise
        return self.call(lambda: spawn(work))

    def call(self, begin: Callable[[], asyncio.Future[T]]) -> T:
        """Is run for work that needs no task."""
        loop, call = self._started(), _Call(begin)
        try:
            self._post(loop, call.start)
            future = call.wait()
        except BaseException:
            self._woken = False  # the interruption may have come between setting this and waking the loop
            self._post(loop, call.cancel)
            if not call.wait().cancelled():
                call.wait().exception()  # or asyncio would log that nobody looked
            raise
        return future.result()

    def on_worker(self, function: Callable[[], T]) -> asyncio.Future[T]:
        """Is a cheaper asyncio.to_thread, for a function that does not raise."""
        loop, context = asyncio.get_running_loop(), contextvars.copy_context()
        future: asyncio.Future[T] = loop.create_future()
        self._workers.start(lambda: self._post(loop, functools.partial(future.set_result, context.run(function))))
        return future

    async def let_callers_run(self) -> None:
        """Gives a turn to the tasks that have just been answered and, on this loop, to such threads."""
        await asyncio.sleep(0)
        if threading.get_ident() == self._thread:
            await self.on_worker(lambda: None)  # a worker queues for the interpreter behind them

    def _post(self, loop: asyncio.AbstractEventLoop, callback: Callable[[], object]) -> None:
        """Wakes the loop once for many callbacks. Each waking is a system call, at which threads change places."""
        self._inbox.append(callback)
        if not self._woken:
            self._woken = True
            loop.call_soon_threadsafe(self._empty_inbox)

    def _empty_inbox(self) -> None:
        self._woken = False
        while self._inbox:
            self._inbox.popleft()()

    def close_with(self, owner: object, close: Close) -> None:
        """Has close called when owner is collected, or at exit."""
        self._unclosed.add(close)
        weakref.finalize(owner, self._collected, close).atexit = False

    def close_all(self) -> None:
        async def close() -> None:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_EXIT_PATIENCE):
                    await asyncio.gather(*map(self._close, self._unclosed.copy()))

        if self._loop is not None:
            self.run(close())

    def _collected(self, close: Close) -> None:
        """Must not block, since the collector may run on any thread, the loop's included."""
        if self._loop is not None and self is _current:
            self._loop.call_soon_threadsafe(lambda: spawn(self._close(close)))
        else:
            self._unclosed.discard(close)

    async def _close(self, close: Close) -> None:
        try:
            await close()
        except PosternError as error:
            log.warning("cannot close what was left open: %s", error)
        finally:
            self._unclosed.discard(close)

    def _started(self) -> asyncio.AbstractEventLoop:
        if self is not _current:
            raise IllegalStateError("this was made before a fork, and belongs to the parent process; make another")
        if threading.get_ident() == self._thread:
            raise IllegalStateError("a call from Postern's own thread, as in a log handler, would never return")
        if sys.is_finalizing():
            raise IllegalStateError("the interpreter is exiting")
        if self._loop is None:
            with self._starting:
                if self._loop is None:
                    loop = asyncio.new_event_loop()
                    loop.set_default_executor(self._workers)
                    thread = threading.Thread(target=loop.run_forever, name="postern", daemon=True)
                    thread.start()
                    self._loop, self._thread = loop, thread.ident
        return self._loop


_current = Loop()
# A child shares its parent's sockets and selector, which collecting the parent's loop could close.
_inherited: list[Loop] = []


def current_loop() -> Loop:
    return _current


def _after_fork() -> None:
    global _current
    _inherited.append(_current)
    _current = Loop()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
atexit.register(lambda: _current.close_all())
