"""Lets calls that overlap share a request."""

import asyncio
import copy
from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from ._errors import PosternError, passing
from ._loop import current_loop
from ._tasks import Work, spawn

MAX_BATCH = 1000
"""The gateway's limit on one call."""
# Keeps a request under nginx's default limit, and a large call from holding up small ones.
_MAX_BYTES = 512 << 10
# How long a request that an open transaction may be holding up keeps the next from starting.
_QUEUE_PATIENCE = 0.1

Key = TypeVar("Key", bound=Hashable)
Item = TypeVar("Item", str, bytes)
Result = TypeVar("Result")


@dataclass(slots=True)
class _Flight:
    """A request, which is cancelled when its last caller leaves."""

    task: asyncio.Task[Any]
    callers: int


class _Call(asyncio.Future[list[Result]], Generic[Item, Result]):
    """One caller's items, which are never split, and the future of their results."""

    __slots__ = ("flight", "items", "size")

    def __init__(self, items: list[Item]) -> None:
        super().__init__()
        self.items: list[Item] = items
        self.size = sum(map(len, items))
        self.flight: _Flight | None = None

    def cancel(self, msg: object = None) -> bool:
        cancelled = super().cancel(msg)
        if cancelled and self.flight is not None:
            self.flight.callers -= 1
            if self.flight.callers == 0:
                self.flight.task.cancel()
        return cancelled


class Merger(Generic[Key, Item, Result]):
    """A key has one request in flight, and the calls that come meanwhile make up the next."""

    def __init__(
        self,
        request: Callable[[Key, list[Item]], Work[list[Result]]],
        enabled: bool,
        may_be_held: Callable[[Key], bool],
    ) -> None:
        """may_be_held says whether a key's requests can wait for an application's open transaction."""
        self._request: Callable[[Key, list[Item]], Work[list[Result]]] = request
        self._enabled = enabled
        self._may_be_held: Callable[[Key], bool] = may_be_held
        # It has a key for as long as a request is in flight.
        self._queues: dict[Key, deque[_Call[Item, Result]]] = {}

    def call(self, key: Key, items: list[Item]) -> asyncio.Future[list[Result]]:
        """Gives a result for each item, once the request that carried them has been answered."""
        call: _Call[Item, Result] = _Call(items)
        if not (self._enabled and 0 < len(items) < MAX_BATCH and call.size < _MAX_BYTES):
            return spawn(self._request(key, items))
        if key in self._queues:
            self._queues[key].append(call)
        else:
            self._queues[key] = deque()
            spawn(self._drain(key, [call]))
        return call

    async def _drain(self, key: Key, batch: list[_Call[Item, Result]]) -> None:
        try:
            while batch:
                if self._may_be_held(key):
                    await asyncio.wait([spawn(self._send(key, batch))], timeout=_QUEUE_PATIENCE)
                else:
                    await self._send(key, batch)
                await self._gather(self._queues[key], len(batch))
                batch = self._next(self._queues[key])
        finally:
            for call in (*batch, *self._queues.pop(key)):  # there are some only if the loop is shutting down
                call.cancel()

    async def _gather(self, queue: deque[_Call[Item, Result]], answered: int) -> None:
        """Waits for as long as the callers who have just been answered keep calling again.

        If they missed the next request, they and the rest would take turns in half-full ones.
        """
        everyone, before = len(queue) + answered, -1
        while everyone > 1 and before < len(queue) < everyone:
            before = len(queue)
            await current_loop().let_callers_run()

    def _next(self, queue: deque[_Call[Item, Result]]) -> list[_Call[Item, Result]]:
        batch: list[_Call[Item, Result]] = []
        count = size = 0
        while queue:
            count, size = count + len(queue[0].items), size + queue[0].size
            if count > MAX_BATCH or size > _MAX_BYTES:
                break
            batch.append(queue.popleft())
        return batch

    async def _send(self, key: Key, batch: list[_Call[Item, Result]]) -> None:
        """Answers every call. If the request is refused, it tries each half, so that a bad call fails alone."""
        batch = [call for call in batch if not call.done()]
        if not batch:
            return
        request = spawn(self._request(key, [item for call in batch for item in call.items]))
        flight = _Flight(request, len(batch))
        for call in batch:
            call.flight = flight
        await asyncio.wait([request])
        if request.cancelled():
            for call in batch:
                call.cancel()
        elif (error := request.exception()) is None:
            results, at = request.result(), 0
            for call in batch:
                if not call.done():
                    call.set_result(results[at : at + len(call.items)])
                at += len(call.items)
        elif len(batch) > 1 and _divisible(error):
            await self._send(key, batch[: len(batch) // 2])
            await self._send(key, batch[len(batch) // 2 :])
        else:
            for call in batch:
                if not call.done():
                    call.set_exception(_own_copy(error))


def _own_copy(error: BaseException) -> BaseException:
    """An exception that several callers raised would gather all their tracebacks."""
    if not isinstance(error, PosternError):
        return error
    own = copy.copy(error)
    own.__cause__ = error.__cause__
    return own


def _divisible(error: BaseException) -> bool:
    """Whether a refusal may be the fault of one call, and the others can safely go again."""
    if not isinstance(error, PosternError) or error.status in (None, 401, 404):
        return False
    if error.code == "conflict":
        return False  # each half with the cause in it would wait again
    if error.status in (400, 413, 422):
        return True  # every try of that request meets the same refusal
    # A try whose response was lost may yet be stored, and the halves go under other idempotency keys.
    return error.status in range(400, 500) and not error.after_unknown and not passing(error)
