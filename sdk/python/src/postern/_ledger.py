"""What a session has yet to settle."""

import asyncio
from typing import Literal, NamedTuple

from ._errors import IllegalStateError, PosternError
from ._keeper import Keeper
from ._lease import Lease, drop
from ._merge import MAX_BATCH
from ._settle import Settlement, Settler, or_warn
from ._tasks import spawn

Mode = Literal["auto", "dups_ok", "client", "transacted"]

_LAZY_ACK_DELAY = 0.1


class Unsettled(NamedTuple):
    receipts: list[str]
    sources: list[str]
    """One for each message, to be left after settling."""
    lost: PosternError | None
    """Set if some of the messages went back with their connection."""


class Ledger:
    """The state that a session shares with its consumers."""

    def __init__(self, settler: Settler, keeper: Keeper, mode: Mode) -> None:
        self._settler = settler
        self._keeper = keeper
        self._held: list[Lease] = []  # delivered, and not yet settled
        self._done: list[str] = []  # the receipts that dups_ok has yet to ack
        self._flushing = asyncio.Lock()  # makes a close wait for a lazy ack under way
        self.mode = mode
        self.automatic = mode in ("auto", "dups_ok")
        self.closed = asyncio.Event()
        self.turn = asyncio.Lock()
        """Held while a handler runs."""
        self.receivers: dict[object, str] = {}
        """The source of each consumer, from its first receive until it closes."""

    def is_closed(self) -> bool:
        return self.closed.is_set() or self._keeper.closed.is_set()

    def check_not_closed(self) -> None:
        if self.is_closed():
            raise IllegalStateError("the session is closed")

    def admit(self, lease: Lease) -> None:
        self._held.append(lease)
        self._keeper.attachments.use(lease.leaser.source)

    def take(self, only: Lease | None = None) -> Unsettled:
        """Takes everything out of the session, or else one message."""
        if only is None:
            taken, self._held = self._held, []
        elif only in self._held and not only.ended_with_link:
            taken = [only]
            self._held.remove(only)
        else:
            taken = []
        receipts, lost = drop(taken), None
        if len(receipts) < len(taken):
            detail = "the connection was lost while the session held messages, so they are all delivered again"
            lost = PosternError("connection_lost", detail)
        return Unsettled(receipts, [lease.leaser.source for lease in taken], lost)

    async def hand_back(self, unsettled: Unsettled, how: Settlement) -> None:
        try:
            await self._settler.settle(how, unsettled.receipts)
        finally:
            await self._keeper.attachments.leave(*unsettled.sources)

    def followed(self, source: str) -> list[str]:
        """A receipt for each group of which the session holds messages from source."""
        if self.automatic or self._keeper.link is None:
            return []
        latest = {
            lease.message.group_id: lease.message.receipt
            for lease in self._held
            if lease.message.group_id and lease.link and lease.leaser.source == source and not lease.message.lease_lost
        }
        return list(latest.values())[-MAX_BATCH:]

    async def finish(self, receipts: list[str]) -> None:
        """Acks for the automatic modes.

        It only logs a failure: the ack may have been committed, so the application has to get the message all the same.
        """
        if self.mode == "dups_ok":
            self.ack_later(receipts)
        else:
            await or_warn(self._settler.ack(receipts))

    def ack_later(self, receipts: list[str]) -> None:
        if receipts and not self._done:
            asyncio.get_running_loop().call_later(_LAZY_ACK_DELAY, lambda: self._done and spawn(self.flush()))
        self._done += receipts

    def take_done(self) -> list[str]:
        """Takes as many of the lazy acks as a receive can carry."""
        done, self._done = self._done[:MAX_BATCH], self._done[MAX_BATCH:]
        return done

    async def flush(self) -> None:
        async with self._flushing:
            done, self._done = self._done, []
            await or_warn(self._settler.ack(done))
