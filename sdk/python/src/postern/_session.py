"""JMS-style sessions."""

from collections.abc import Iterable
from typing import Self, Unpack, get_args

from ._consumer import AsyncConsumer
from ._errors import IllegalStateError, PosternError, RolledBackError, invalid, passing
from ._gateways import Gateways
from ._json import splice
from ._keeper import Keeper
from ._lease import ConsumerOptions, Leaser
from ._ledger import Ledger, Unsettled
from ._ledger import Mode as Mode
from ._message import Fields, Outgoing, Sent, decode_sent
from ._send import Sender
from ._settle import Settler, or_warn, redeliver
from ._tasks import shielded


class AsyncSession:
    """Groups the messages of its consumers, and extends their leases until it settles them.

    An acknowledge, a commit, a rollback or a close that has begun goes on even if its caller is cancelled.
    """

    def __init__(self, gateways: Gateways, sender: Sender, settler: Settler, keeper: Keeper, mode: Mode) -> None:
        if mode not in get_args(Mode):
            raise invalid(f"{mode!r} is not a mode; choose from {', '.join(get_args(Mode))}")
        self._gateways = gateways
        self._sender = sender
        self._settler = settler
        self._keeper = keeper
        self._ledger = Ledger(settler, keeper, mode)
        self._sends: list[bytes] = []

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def consumer(self, source: str, **options: Unpack[ConsumerOptions]) -> AsyncConsumer:
        """Returns a consumer of a queue or a subscription."""
        return AsyncConsumer(self, self._ledger, Leaser(self._gateways, self._settler, self._keeper, source, **options))

    async def send(self, destination: str, body: object = None, **fields: Unpack[Fields]) -> Sent | None:
        """Is the connection's send, except that a transacted session keeps the message, and returns None."""
        return next(iter(await self.send_all(destination, [Outgoing(body, **fields)])), None)

    async def send_all(self, destination: str, messages: Iterable[Outgoing]) -> list[Sent]:
        """Is the connection's send_all, except that a transacted session keeps the messages, and returns none."""
        self._ledger.check_not_closed()
        if self._ledger.mode != "transacted":
            return await self._sender.send(destination, list(messages))
        self._sends.append(splice({"destination": destination}, "messages", (message.json for message in messages)))
        return []

    async def acknowledge(self) -> None:
        """Acks everything that a client session's consumers have delivered. In the other modes it does nothing."""
        self._ledger.check_not_closed()
        if self._ledger.mode == "client":
            await shielded(self._acknowledge(self._ledger.take()))

    async def recover(self) -> None:
        """Hands back what is not yet acked, to be redelivered at once."""
        self._check(self._ledger.mode != "transacted", "a transacted session has rollback instead of recover")
        await self._rewind("the session recovered")

    async def commit(self) -> list[Sent]:
        """Sends and acks in one transaction, of at most 1,000 of each.

        A failure is a RolledBackError, or has the code "outcome_unknown". Either way the next transaction has begun.
        """
        self._check(self._ledger.mode == "transacted", "commit needs a transacted session")
        sends, self._sends = self._sends, []
        return await shielded(self._commit(self._ledger.take(), sends))

    async def rollback(self) -> None:
        """Discards the transaction's sends, and hands back what it received."""
        self._check(self._ledger.mode == "transacted", "rollback needs a transacted session")
        await self._rewind("the session rolled back")

    async def close(self) -> None:
        """Ends the session's receives and listeners, and rolls back or recovers.

        It does not wait for a running handler, whose message is redelivered. To let that finish, stop listening first.
        """
        self._ledger.closed.set()
        await shielded(self._close())

    def _check(self, allowed: bool, otherwise: str) -> None:
        self._ledger.check_not_closed()
        if not allowed:
            raise IllegalStateError(otherwise)

    async def _rewind(self, why: str) -> None:
        self._sends = []
        await shielded(self._ledger.hand_back(self._ledger.take(), redeliver(why)))

    async def _acknowledge(self, unsettled: Unsettled) -> None:
        if unsettled.lost is not None:
            await or_warn(self._ledger.hand_back(unsettled, redeliver("the session's connection was lost")))
            raise unsettled.lost
        try:
            await self._settler.ack(unsettled.receipts)
        finally:
            await self._keeper.attachments.leave(*unsettled.sources)

    async def _commit(self, unsettled: Unsettled, sends: list[bytes]) -> list[Sent]:
        try:
            if unsettled.lost is not None:
                raise unsettled.lost
            if not (unsettled.receipts or sends):
                return []
            body = splice({"ack": unsettled.receipts}, "send", sends)
            return decode_sent(await self._gateways.call("POST", "transactions", body))
        except PosternError as error:
            if error.code == "outcome_unknown":
                raise
            if not passing(error):
                await or_warn(self._settler.settle(redeliver(f"the commit failed: {error}"), unsettled.receipts))
            detail = f"the transaction was rolled back: {error.detail}"
            raise RolledBackError(error.code, detail, error.status) from error
        finally:
            await self._keeper.attachments.leave(*unsettled.sources)

    async def _close(self) -> None:
        receivers, self._ledger.receivers = self._ledger.receivers, {}
        try:
            await self._ledger.flush()
            await self._rewind("the session closed")
        finally:
            await self._keeper.attachments.leave(*receivers.values())
