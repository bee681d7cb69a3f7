"""Sends, and requests for replies."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

from ._errors import PosternError
from ._gateways import Gateways
from ._json import given, splice
from ._merge import Merger
from ._message import Message, Outgoing, Sent, decode_sent
from ._time import Duration, millis


class _SendKey(NamedTuple):
    destination: str
    deduplicated: bool
    """A dedup_id can wait for an application's open transaction, which must not hold up other sends."""


class Sender:
    def __init__(self, gateways: Gateways) -> None:
        self._gateways = gateways
        self._merger = Merger(self._post, gateways.merge)

    def send(self, destination: str, messages: Sequence[Outgoing]) -> asyncio.Future[list[Sent]]:
        key = _SendKey(destination, any(message.deduplicated for message in messages))
        return self._merger.call(key, [message.json for message in messages])

    async def _post(self, key: _SendKey, messages: list[bytes]) -> list[Sent]:
        result = await self._gateways.call("POST", f"{key.destination}/send", splice({}, "messages", messages))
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
