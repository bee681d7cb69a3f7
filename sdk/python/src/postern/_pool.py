"""The handlers of one listener."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable

from ._errors import PosternError, invalid
from ._handler import Runner, report
from ._lease import MAX_WAIT, Lease, Leaser, drop, outlast
from ._merge import MAX_BATCH
from ._settle import or_warn
from ._tasks import Event, Stop, Work, spawn, wind_down_on_cancel

# A pool whose handlers are quicker than a round trip would mostly wait for
# receives, so it fetches ahead what they can finish in about that time.
_ROUND_TRIP = 0.002
_MAX_AHEAD = 256
# How long a receive waits for the last handlers of a batch. A gateway acks a whole batch far more cheaply than parts.
_BATCH_PATIENCE = 0.005
# How long a message may wait for a handler before it is released to other consumers.
_SLOT_PATIENCE = 0.1
# Limits a receive that carries acks, since only its response shows that they arrived.
_ACKING_WAIT = 1.0


class Pool:
    def __init__(self, leaser: Leaser, runner: Runner, concurrency: int, stop: Event | None) -> None:
        if concurrency < 1:
            raise invalid(f"the concurrency is {concurrency}; it must be at least 1")
        leaser.keeper.check_not_closed()
        self._leaser = leaser
        self._runner = runner
        self._concurrency = concurrency
        self._ending = asyncio.Event()
        self._stop = Stop(stop, self._ending, leaser.keeper.closed)
        self._ended = asyncio.Event()  # no receive is under way, and none will be
        self._tasks: set[asyncio.Task[None]] = set()
        self._changed = asyncio.Event()  # wakes the loop that receives

        self._waiting: deque[Lease] = deque()  # fetched, and without a worker yet
        self._workers = 0
        self._unfinished: set[Lease] = set()  # of the latest batch
        self._done: list[Lease] = []  # for the next receive to ack
        self._receive_ahead = True  # whether there is about to be a next receive
        # A moving average of a message's time. It takes a hundred quick ones in a row to start fetching ahead.
        self._pace = _SLOT_PATIENCE

    async def listen(self) -> None:
        await wind_down_on_cancel(self._run(), self._interrupt)

    def _interrupt(self) -> None:
        self._ending.set()
        for lease in self._leaser.leases.values():
            if lease.interrupt is not None:
                lease.interrupt()

    async def _run(self) -> None:
        async with self._leaser.keeper.attachments.using(self._leaser.source):
            self._start(self._stop.wait()).add_done_callback(lambda _: self._changed.set())
            try:
                while await self._room():
                    await self._receive()
            finally:
                self._ending.set()
                self._ended.set()
                self._receive_ahead = False
                self._release_waiting()
                self._ack(self._take_done())
                while self._tasks:
                    await asyncio.wait(self._tasks)

    def _start(self, work: Work[None]) -> asyncio.Task[None]:
        task = spawn(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _room(self) -> bool:
        """Waits until a receive is due. Returns False once the listener is stopped."""
        if not await self._until(lambda: not self._waiting, _SLOT_PATIENCE):
            self._release_waiting()
        await self._until(lambda: not self._unfinished or self._ahead() == 0, _BATCH_PATIENCE)
        if self._workers == self._concurrency:  # no receive is in sight to carry these
            self._ack(self._take_done())
        await self._until(lambda: self._workers < self._concurrency, None)
        return not self._stop.is_set()

    async def _until(self, ready: Callable[[], bool], patience: float | None) -> bool:
        if ready():
            return True  # and spare the timer
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(patience):
                while not (ready() or self._stop.is_set()):
                    self._changed.clear()
                    await self._changed.wait()
        return ready()

    def _ahead(self) -> int:
        """How many to fetch beyond the free workers. A lone worker gets none, so that a failure is not overtaken."""
        if self._concurrency == 1:
            return 0
        each = int(_ROUND_TRIP / max(self._pace, 1e-6))
        return max(min(self._concurrency * each, _MAX_AHEAD - self._concurrency), 0)

    async def _receive(self) -> None:
        acks = self._take_done()
        self._ack(acks[MAX_BATCH:])
        del acks[MAX_BATCH:]
        limit = self._concurrency - self._workers + self._ahead()
        self._receive_ahead = False
        try:
            leases = await self._leaser.take(self._stop, limit, _ACKING_WAIT if acks else MAX_WAIT, acks)
        except PosternError as error:
            self._ack(acks)
            await outlast(error, self._leaser.source, self._stop)
            return
        if leases is None:
            self._ack(acks)
            return
        self._waiting, self._unfinished, self._receive_ahead = deque(leases), set(leases), True
        while self._workers < self._concurrency and (lease := self._next()):
            self._workers += 1
            self._start(self._work(lease))

    def _next(self) -> Lease | None:
        while self._waiting and not self._stop.is_set():
            lease = self._waiting.popleft()
            if not lease.message.lease_lost:
                return lease
            self._unfinished.discard(lease)
        return None

    async def _work(self, lease: Lease | None) -> None:
        """Handles one message, and then those that wait."""
        settler = self._leaser.settler
        try:
            while lease is not None:
                seconds, error = await self._runner(lease)
                if error is not None:
                    seconds += _ROUND_TRIP
                    if self._stop.is_set():  # or a receive that is being cut off could take the message again
                        await self._ended.wait()
                    await or_warn(settler.settle(report(lease, error).nack, drop([lease])))
                elif self._receive_ahead:
                    self._done.append(lease)
                else:
                    await or_warn(settler.ack(drop([lease])))
                self._pace += (seconds - self._pace) / 32
                self._unfinished.discard(lease)
                lease = self._next()
                if not self._waiting:
                    self._changed.set()
        finally:
            if lease is not None:
                lease.drop()
            self._workers -= 1
            self._changed.set()

    def _take_done(self) -> list[str]:
        done, self._done = self._done, []
        return drop(done)

    def _ack(self, receipts: list[str]) -> None:
        """For receipts that no receive is known to have acked."""
        if receipts:
            self._start(or_warn(self._leaser.settler.ack(receipts)))

    def _release_waiting(self) -> None:
        if self._waiting:
            self._start(self._leaser.release(self._waiting))
            self._waiting, self._pace = deque(), _SLOT_PATIENCE
