"""The threads that run handlers, key functions and DNS lookups for the synchronous face."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import ParamSpec

from ._tasks import T

P = ParamSpec("P")


class Workers(ThreadPoolExecutor):
    """Has as many daemon threads as have been needed at once. Only the loop's thread gives it work.

    asyncio demands the base class, whose own threads will not do. They take no work once the main thread has ended,
    though a listener may be running on another, and a handler that hangs in one keeps the process from exiting.
    """

    def __init__(self) -> None:
        super().__init__()
        # With one queue for all, a thread that is awake takes quick jobs in a row, and the others sleep on.
        self._jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._idle: list[None] = []  # a count that needs no lock

    def start(self, job: Callable[[], None]) -> None:
        """The job must not raise."""
        if self._idle:
            self._idle.pop()
        else:
            threading.Thread(target=self._serve, name="postern-worker", daemon=True).start()
        self._jobs.put(job)

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()

        def job() -> None:
            try:
                future.set_result(fn(*args, **kwargs))
            except BaseException as error:
                future.set_exception(error)

        self.start(job)
        return future

    def _serve(self) -> None:
        while True:
            self._jobs.get()()
            self._idle.append(None)
