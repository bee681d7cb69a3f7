"""Sends, and requests for replies."""

import asyncio
import time
from collections.abc import Sequence
from typing import NamedTuple

from ._errors import PosternError
from ._gateways import FIRST_PAUSE, Gateways
from ._json import given, splice
from ._merge import Merger
from ._message import Message, Outgoing, Sent, decode_sent
from ._tasks import spawn
from ._time import Duration, millis


class _SendKey(NamedTuple):
    destination: str
    deduplicated: bool
    """Every message has a dedup_id. That can wait for an open transaction, which must not hold up other sends."""


class Sender:
    def __init__(self, gateways: Gateways) -> None:
        self._gateways = gateways
        self._merger = Merger(self._post, gateways.merge, lambda key: key.deduplicated)

    def send(self, destination: str, messages: Sequence[Outgoing]) -> asyncio.Future[list[Sent]]:
        items = [message.json for message in messages]
        if not any(message.deduplicated for message in messages):
            return self._merger.call(_SendKey(destination, False), items)
        if not all(message.deduplicated for message in messages):
            # It may be held up, and only one Idempotency-Key for all its tries keeps it from doubling.
            return spawn(self._post(_SendKey(destination, False), items))
        return spawn(self._send_deduplicated(_SendKey(destination, True), items))

    async def _send_deduplicated(self, key: _SendKey, items: list[bytes]) -> list[Sent]:
        """A conflict does not say whose dedup_id an open transaction has, so after one each caller goes on alone."""
        give_up = None
        while True:
            try:
                return await (self._post(key, items) if give_up else self._merger.call(key, items))
            except PosternError as error:
                if error.code != "conflict" or (give_up and time.monotonic() > give_up):
                    raise
            give_up = give_up or time.monotonic() + self._gateways.retry_for
            await asyncio.sleep(FIRST_PAUSE)

    async def _post(self, key: _SendKey, messages: list[bytes]) -> list[Sent]:
        body = splice({}, "messages", messages)
        result = await self._gateways.call("POST", f"{key.destination}/send", body, deduplicated=key.deduplicated)
        sent = decode_sent(result or {})
        if len(sent) != len(messages):
            detail = f"the response names {len(sent)} messages, not {len(messages)}; check the URL and any proxy"
            raise PosternError("outcome_unknown", detail)
        return sent

    async def request(
        self, destination: str, messages: Sequence[Outgoing], replies: int | None, wait: Duration, typed: bool
    ) -> list[Message]:
        body = splice(given(replies=replies, wait_ms=millis(wait)), "messages", (message.json for message in messages))
        result = await self._gateways.call("POST", f"{destination}/request", body, {"typed": typed or None})
        return [Message.from_json(data) for data in result["messages"]]
