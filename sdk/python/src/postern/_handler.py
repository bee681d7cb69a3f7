"""Runs the application's handlers, and reads their verdicts."""

import asyncio
import inspect
import time
import traceback
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from ._errors import log
from ._lease import Lease
from ._loop import current_loop
from ._message import Message
from ._settle import Settlement, nack, redeliver
from ._time import Duration, millis

Handler = Callable[[Message], object]
AsyncHandler = Callable[[Message], Awaitable[object]]


class DeadLetter(Exception):
    """Raised by a handler to say that its message can never work. The message is dead at once."""

    def __init__(self, reason: object = "the handler gave the message up") -> None:
        super().__init__(reason)
        self.reason = str(reason)


class RetryAfter(Exception):
    """Raised by a handler to have its message again after a delay, in place of the source's backoff.

    It counts towards max_deliveries.
    """

    def __init__(self, seconds: Duration, reason: object = "the handler asked to try again later") -> None:
        super().__init__(seconds, reason)
        self.delay_ms = max(millis(seconds), 0)
        self.reason = str(reason)

    def __str__(self) -> str:
        return self.reason


class Outcome(NamedTuple):
    seconds: float
    """The handler's own time, without that of handing it to a task or a thread."""
    error: BaseException | None = None


Runner = Callable[[Lease], Awaitable[Outcome]]


def in_tasks(handler: AsyncHandler) -> Runner:
    """Gives each call a task, which is cancelled if its lease is interrupted."""

    async def call(message: Message) -> Outcome:
        start = time.perf_counter()
        try:
            if inspect.isawaitable(result := handler(message)):
                await result
        except Exception as error:
            return Outcome(time.perf_counter() - start, error)
        return Outcome(time.perf_counter() - start)

    async def run(lease: Lease) -> Outcome:
        task = asyncio.create_task(call(lease.message))
        lease.interrupt = task.cancel
        try:
            return await task
        except asyncio.CancelledError as error:
            return Outcome(0, error)
        finally:
            lease.interrupt = None

    return run


def on_threads(handler: Handler) -> Runner:
    """Gives each call a thread, which nothing interrupts."""
    misuse = "the handler is async, so it needs an AsyncConnection"
    if inspect.iscoroutinefunction(handler):
        raise TypeError(misuse)

    def call(message: Message) -> Outcome:
        start = time.perf_counter()
        try:
            if inspect.iscoroutine(result := handler(message)):
                result.close()
                raise TypeError(misuse)
        except BaseException as error:
            return Outcome(time.perf_counter() - start, error)
        return Outcome(time.perf_counter() - start)

    return lambda lease: current_loop().on_worker(lambda: call(lease.message))


class Failure(NamedTuple):
    nack: Settlement
    chosen: bool
    """Whether the handler asked for this nack."""


def report(lease: Lease, error: BaseException) -> Failure:
    """Logs a handler's error, and returns what should become of its message."""
    if isinstance(error, DeadLetter):
        failure = Failure(nack(error.reason, dead_letter=True), chosen=True)
    elif isinstance(error, RetryAfter):
        failure = Failure(nack(error.reason, delay_ms=error.delay_ms), chosen=True)
    elif isinstance(error, asyncio.CancelledError):
        failure = Failure(redeliver("the handler was cancelled"), chosen=False)
    else:
        failure = Failure(nack("".join(traceback.format_exception_only(error)).strip()), chosen=False)
    log.warning(
        "a handler failed on %s from %s: %s",
        lease.message.id,
        lease.leaser.source,
        failure.nack.reason,
        exc_info=error if isinstance(error, Exception) and not failure.chosen else None,
        extra={"message_id": lease.message.id},
    )
    return failure
