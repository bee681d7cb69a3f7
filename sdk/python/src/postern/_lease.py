"""Takes messages from a source, and keeps their leases."""

import asyncio
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypedDict

from ._errors import PosternError, curable, log
from ._gateways import Gateways
from ._json import given
from ._keeper import Keeper
from ._link import Link
from ._merge import MAX_BATCH
from ._message import Message
from ._settle import RELEASE, Settlement, Settler, lease_lost, lost_in, or_warn
from ._tasks import Stop, spawn
from ._time import Duration, millis

MAX_WAIT = 60.0
"""The gateway's limit on one receive."""
# A receive that is cut off may have leased messages that nobody hears of. That is likeliest
# when it has just begun, so a stop gives it this long to return them, for a release.
_HEAD_START = 0.2


class Plugin(NamedTuple):
    name: str
    config: object = None


class ConsumerOptions(TypedDict, total=False):
    selector: str | None
    plugins: Sequence[Plugin]
    lease: Duration | None
    """How soon a message comes back if this process dies. The default is the source's."""
    label: str | None
    """Names the consumer in reports."""
    typed: bool
    """Gives numbers among the properties their JMS types: Byte, Short, Int, int, Float and float."""


class Lease:
    __slots__ = ("interrupt", "leaser", "link", "message")

    def __init__(self, message: Message, leaser: "Leaser", link: Link | None) -> None:
        self.message = message
        self.leaser = leaser
        self.link = link
        self.interrupt: Callable[[], object] | None = None
        """Cancels the handler that has the message."""

    @property
    def ended_with_link(self) -> bool:
        return self.link is not None and self.link.ended

    def drop(self) -> None:
        """Stops extending it."""
        self.leaser.leases.pop(self.message.receipt, None)
        if self.link is not None:
            self.link.on_end.pop(self.message.receipt, None)

    def lose(self) -> None:
        self.drop()
        if not self.message.acked_in_sql:
            self.message.lease_lost = True
            if self.interrupt is not None:
                self.interrupt()


def drop(leases: Iterable[Lease]) -> list[str]:
    """Stops extending leases, and returns the receipts of those that have not ended with their connection."""
    receipts = []
    for lease in leases:
        lease.drop()
        if not lease.ended_with_link:
            receipts.append(lease.message.receipt)
    return receipts


class Leaser:
    """Extends the leases that it takes until they are dropped."""

    def __init__(
        self,
        gateways: Gateways,
        settler: Settler,
        keeper: Keeper,
        source: str,
        *,
        selector: str | None = None,
        plugins: Sequence[Plugin] = (),
        lease: Duration | None = None,
        label: str | None = None,
        typed: bool = False,
    ) -> None:
        self._gateways = gateways
        self.settler = settler
        self.keeper = keeper
        self.source = source
        self._label = label
        self._lease_ms = None if lease is None else millis(lease)
        self._options = given(
            selector=selector,
            plugins=[given(name=name, config=config) for name, config in plugins] or None,
            lease_ms=self._lease_ms,
            consumer=label,
            typed=typed or None,
        )
        self.leases: dict[str, Lease] = {}
        self._extending = False
        self._failing = False  # the latest extension failed, and that has been logged

    async def take(
        self, stop: Stop, limit: int, wait: float, ack: Sequence[str], follow: Sequence[str] = ()
    ) -> list[Lease] | None:
        """Attaches if need be, acks, and receives. Returns None if it was stopped, when the acks may not have arrived.

        The next messages of the groups of the receipts in follow may come too.
        """
        deadline = time.monotonic() + wait

        async def receive(link: Link | None) -> list[Lease]:
            if link is not None:
                await self.keeper.attachments.attach(self.source, link, self._label)
            left = max(deadline - time.monotonic(), 0)
            body = self._options | given(
                max=min(limit, MAX_BATCH),
                wait_ms=millis(left),
                ack=ack or None,
                follow=follow or None,
                connection=link and link.id,
            )
            timeout = left + self._gateways.timeout
            return self._hold(await self._gateways.call("POST", f"{self.source}/receive", body, timeout=timeout), link)

        async with self.keeper.attachments.using(self.source):
            try:
                leases = await stop.race(self.keeper.on_link(receive), _HEAD_START)
            except PosternError:
                if stop.is_set():
                    return None
                raise
            if leases and stop.is_set():
                await self.release(leases)
                return []
            return leases

    async def release(self, leases: Iterable[Lease]) -> None:
        """Hands back messages that the application never saw."""
        await or_warn(self.settler.settle(RELEASE, drop(leases)))

    def _hold(self, result: dict[str, Any], link: Link | None) -> list[Lease]:
        if lost := lost_in(result.get("ack_failed")):
            log.warning("cannot settle messages: %s", lease_lost(len(lost)))
        for problem in result.get("problems") or ():
            log.warning("a plugin failed on %s: %s (%s)", self.source, problem["detail"], problem["code"])
        if link is not None and link.ended:
            return []  # the gateways have taken them back
        leases = [Lease(Message.from_json(data), self, link) for data in result["messages"]]
        for lease in leases:
            self.leases[lease.message.receipt] = lease
            if link is not None:
                link.on_end[lease.message.receipt] = lease.lose
        if leases and not self._extending:
            self._extend_after(self._interval(leases[0].message))
        return leases

    def _interval(self, message: Message) -> float:
        """A third of the lease.

        A source's own lease is known only by its end on the database's clock, so the bounds limit
        the harm of a wrong clock here.
        """
        if self._lease_ms is not None:
            return self._lease_ms / 3000
        left = message.lease_expires_at.timestamp() - time.time() if message.lease_expires_at else 0
        return min(max(left / 3, 0.025), 5) if left > 0 else 0.25

    def _extend_after(self, interval: float) -> None:
        self._extending = True
        asyncio.get_running_loop().call_later(interval, lambda: spawn(self._extend(interval)))

    async def _extend(self, interval: float) -> None:
        """Comes round again until there is no lease left."""
        if not self.leases:
            self._extending = False
            return
        # A gateway extends the rest at once, but responds only when no open transaction has
        # any of the receipts. So the next extension does not wait for this one.
        self._extend_after(interval)
        # A gateway that hangs must be given up on while there is time to ask another.
        timeout = min(max(round(interval), 1), self._gateways.timeout)
        extension = Settlement("extend", lease_ms=self._lease_ms, source=self.source, timeout=timeout)
        # A transaction keeps what it has acked from other consumers, and an extension would wait for it.
        receipts = [receipt for receipt, lease in self.leases.items() if not lease.message.acked_in_sql]
        try:
            for receipt in await self.settler.settle(extension, receipts):
                if receipt in self.leases:
                    self.leases[receipt].lose()
            self._failing = False
        except PosternError as error:
            if not self._failing:
                log.warning("cannot extend leases on %s: %s", self.source, error)
            self._failing = True


async def outlast(error: PosternError, path: str, stop: Stop) -> None:
    """Raises the error of a receive, unless it is worth trying again."""
    if not curable(error):
        raise error
    log.warning("cannot receive from %s; trying again: %s", path, error)
    await stop.wait(timeout=1)
