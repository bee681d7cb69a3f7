"""Acks, nacks and extensions."""

from collections.abc import Awaitable
from typing import Any, Literal, NamedTuple

from ._errors import PosternError, log
from ._gateways import Gateways
from ._json import given
from ._merge import MAX_BATCH, Merger


class Settlement(NamedTuple):
    """What is done to some receipts. Calls with equal settlements can share a request."""

    verb: Literal["ack", "nack", "extend"]
    reason: str | None = None
    delay_ms: int | None = None
    dead_letter: bool | None = None
    release: bool | None = None
    lease_ms: int | None = None
    source: str | None = None
    """An extension waits for any transaction that has one of its receipts, which must not hold up other sources."""
    timeout: float | None = None


RELEASE = Settlement("nack", release=True)


def nack(reason: str, *, delay_ms: int | None = None, dead_letter: bool | None = None) -> Settlement:
    # The text of an exception may hold anything, and a nack that was refused would leave its message leased.
    return Settlement("nack", reason[:4000].encode(errors="replace").decode(), delay_ms, dead_letter)


def redeliver(reason: str) -> Settlement:
    return nack(reason, delay_ms=0)


class Settler:
    def __init__(self, gateways: Gateways) -> None:
        self._gateways = gateways
        self._merger = Merger(self._post, gateways.merge, lambda _: True)

    async def settle(self, how: Settlement, receipts: list[str]) -> list[str]:
        """Returns the receipts whose leases were lost."""
        lost: list[str] = []
        for at in range(0, len(receipts), MAX_BATCH):
            chunk = receipts[at : at + MAX_BATCH]
            results = await self._merger.call(how, chunk)
            lost += (receipt for receipt, is_lost in zip(chunk, results, strict=True) if is_lost)
        return lost

    async def ack(self, receipts: list[str]) -> None:
        if lost := await self.settle(Settlement("ack"), receipts):
            raise lease_lost(len(lost))

    async def _post(self, how: Settlement, receipts: list[str]) -> list[bool]:
        body = given(
            receipts=receipts,
            reason=how.reason,
            delay_ms=how.delay_ms,
            dead_letter=how.dead_letter,
            release=how.release,
            lease_ms=how.lease_ms,
        )
        # An extension stops trying when the next has begun.
        result = await self._gateways.call("POST", how.verb, body, timeout=how.timeout, retry_for=how.timeout)
        lost = lost_in(result.get("failed"))
        return [receipt in lost for receipt in receipts]


def lost_in(failures: list[dict[str, Any]] | None) -> set[str]:
    """Leaves out the receipts that have acked their messages already, which is what a retry is told."""
    return {failure["receipt"] for failure in failures or () if failure["code"] != "gone"}


def lease_lost(count: int) -> PosternError:
    detail = f"{count} of the messages had been handed out again or removed, so their work may be repeated"
    return PosternError("lease_lost", detail)


async def or_warn(settling: Awaitable[object]) -> None:
    """Logs a failure to settle. The lease's end brings such a message back."""
    try:
        await settling
    except PosternError as error:
        log.warning("cannot settle messages: %s", error)
