"""The threads that run handlers, key functions and DNS lookups for the synchronous face."""

import functools
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, ParamSpec

from ._tasks import T

P = ParamSpec("P")
_Mailbox = queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]]]


class Workers(ThreadPoolExecutor):
    """Has as many daemon threads as have been needed at once.

    asyncio demands the base class, whose own threads will not do. They take no work once the main thread has ended,
    though a listener may be running on another, and a handler that hangs in one keeps the process from exiting.
    """

    def __init__(self) -> None:
        super().__init__()
        self._idle: list[_Mailbox] = []

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        try:
            mailbox = self._idle.pop()
        except IndexError:
            mailbox = _Mailbox()
            threading.Thread(target=self._serve, args=[mailbox], name="postern-worker", daemon=True).start()
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()
        mailbox.put((functools.partial(fn, *args, **kwargs), future))
        return future

    def _serve(self, mailbox: _Mailbox) -> None:
        while True:
            self._run(mailbox, *mailbox.get())

    def _run(self, mailbox: _Mailbox, job: Callable[[], T], future: Future[T]) -> None:
        try:
            finish = functools.partial(future.set_result, job())
        except BaseException as error:
            finish = functools.partial(future.set_exception, error)
        self._idle.append(mailbox)  # first, so that the job that this result leads to needs no new thread
        finish()
