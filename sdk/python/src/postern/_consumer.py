"""A session's consumers."""

import asyncio
import contextlib
import math
import time
from collections import deque
from typing import Self

from ._errors import IllegalStateError, PosternError
from ._handler import AsyncHandler, Runner, in_tasks, report
from ._lease import MAX_WAIT, Lease, Leaser, drop, outlast
from ._ledger import Ledger
from ._message import Message
from ._settle import or_warn, redeliver
from ._tasks import Event, Stop, shielded, spawn, wind_down_on_cancel
from ._time import Duration, seconds


class AsyncConsumer:
    """Takes a source's messages for a session, one at a time. It fetches nothing ahead."""

    def __init__(self, session: object, ledger: Ledger, leaser: Leaser) -> None:
        self._session = session  # the connection, which closes it, holds it only weakly
        self._ledger = ledger
        self._leaser = leaser
        self._attachments = leaser.keeper.attachments
        self._closed = asyncio.Event()
        # Messages, and their acks, whose receives were cancelled during the ack.
        self._unclaimed: deque[tuple[Message, asyncio.Task[None]]] = deque()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def receive(self, timeout: Duration | None = None) -> Message | None:
        """Returns the next message, or None if none comes in time. A timeout of 0 does not wait.

        If it is cancelled, it releases what it has taken. A message whose ack is under way goes to the next receive.
        """
        if self._unclaimed:
            return await self._once_acked(*self._unclaimed.popleft())
        self._check_not_closed()
        if self not in self._ledger.receivers:  # keeps a standby from taking over between one receive and the next
            self._ledger.receivers[self] = self._leaser.source
            self._attachments.use(self._leaser.source)
        lease = await self._take(math.inf if timeout is None else seconds(timeout))
        if lease is None or self._ledger.is_closed():
            await shielded(self._leaser.release([lease] if lease else []))
            self._check_not_closed()
            return None
        if not self._ledger.automatic:
            self._ledger.admit(lease)
            return lease.message
        return await self._once_acked(lease.message, spawn(self._ledger.finish(drop([lease]))))

    async def listen(self, handler: AsyncHandler, *, stop: Event | None = None) -> None:
        """Calls handler for each message, until stop is set or the consumer or its session closes.

        A session runs one handler at a time, over all its consumers. If one fails, the automatic modes have its message
        redelivered at once, and the others go on to the next. DeadLetter and RetryAfter take it out of the session.
        """
        await self._listen(in_tasks(handler), stop)

    async def close(self) -> None:
        """Ends the consumer's receives and listeners. What it has delivered stays with the session. It is optional."""
        self._closed.set()
        if self._ledger.receivers.pop(self, None) is not None:
            await shielded(self._leave())

    def _check_not_closed(self) -> None:
        self._ledger.check_not_closed()
        if self._closed.is_set():
            raise IllegalStateError("the consumer is closed")

    def _stop_at(self, *events: Event | None) -> Stop:
        return Stop(*events, self._closed, self._ledger.closed, self._leaser.keeper.closed)

    async def _leave(self) -> None:
        await self._ledger.flush()
        await self._attachments.leave(self._leaser.source)

    async def _once_acked(self, message: Message, acking: asyncio.Task[None]) -> Message:
        try:
            await asyncio.shield(acking)
        except asyncio.CancelledError:
            self._unclaimed.appendleft((message, acking))
            raise
        return message

    async def _take(self, timeout: float) -> Lease | None:
        """Is _next for a caller who may be cancelled."""
        cancelled = asyncio.Event()
        taking = spawn(self._next(self._stop_at(cancelled), timeout))

        async def give_back() -> None:
            with contextlib.suppress(PosternError):
                if lease := await taking:
                    await self._leaser.release([lease])

        try:
            return await asyncio.shield(taking)
        except asyncio.CancelledError:
            cancelled.set()
            await shielded(give_back())
            raise

    async def _next(self, stop: Stop, timeout: float) -> Lease | None:
        deadline = time.monotonic() + timeout
        while not stop.is_set():
            done, leases = self._ledger.take_done(), None
            wait = min(max(deadline - time.monotonic(), 0), MAX_WAIT)
            try:
                leases = await self._leaser.take(stop, 1, wait, done, self._ledger.followed(self._leaser.source))
            finally:
                if leases is None:
                    self._ledger.ack_later(done)
            if leases:
                return leases[0]
            if time.monotonic() >= deadline:
                break
        return None

    async def _listen(self, runner: Runner, stop: Event | None) -> None:
        self._check_not_closed()
        cancelled, lease = asyncio.Event(), None

        def interrupt() -> None:
            cancelled.set()
            if lease is not None and lease.interrupt is not None:
                lease.interrupt()

        async def run(stop: Stop) -> None:
            nonlocal lease
            self._attachments.use(self._leaser.source)
            try:
                while not stop.is_set():
                    try:
                        lease = await self._next(stop, math.inf)
                    except PosternError as error:
                        await outlast(error, self._leaser.source, stop)
                        continue
                    if lease is not None:
                        await self._deliver(lease, runner, stop)
            finally:
                await self._leave()

        await wind_down_on_cancel(run(self._stop_at(stop, cancelled)), interrupt)

    async def _deliver(self, lease: Lease, runner: Runner, stop: Stop) -> None:
        ledger = self._ledger
        async with ledger.turn:
            if stop.is_set() or lease.message.lease_lost:
                await self._leaser.release([lease])
                return
            ledger.admit(lease)
            _, error = await runner(lease)
            if error is not None:
                failure = report(lease, error)
                if failure.chosen:
                    await or_warn(ledger.hand_back(ledger.take(only=lease), failure.nack))
                if ledger.automatic:
                    await or_warn(ledger.hand_back(ledger.take(), redeliver(failure.nack.reason or "")))
            elif ledger.automatic:
                unsettled = ledger.take()
                await ledger.finish(unsettled.receipts)
                await self._attachments.leave(*unsettled.sources)
