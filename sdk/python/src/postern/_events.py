"""Reads a gateway's server-sent events."""

import asyncio
from typing import NamedTuple

import httpx


class ServerEvent(NamedTuple):
    name: str
    id: str
    data: bytes


class EventStream:
    """Splits lines itself, since httpx also ends them at characters that JSON may hold, such as U+2028."""

    def __init__(self, response: httpx.Response, longest_silence: float) -> None:
        self._response = response
        self._chunks = response.aiter_raw()
        self._longest_silence = longest_silence
        self._partial: list[bytes] = []  # the line so far
        self._fields: dict[bytes, bytes] = {}  # the event so far

    async def read(self) -> list[ServerEvent] | None:
        """Returns the events that the next chunk completes, or None if the stream has broken."""
        try:
            async with asyncio.timeout(self._longest_silence):
                chunk = await anext(self._chunks)
        except (StopAsyncIteration, httpx.RequestError, httpx.StreamError, OSError):
            return None
        *ends, rest = chunk.split(b"\n")
        events = []
        for end in ends:
            line, self._partial = b"".join([*self._partial, end]).rstrip(b"\r"), []
            if line:
                name, _, value = line.partition(b": ")
                self._fields[name] = value
            else:
                field, self._fields = self._fields.get, {}
                events.append(
                    ServerEvent(field(b"event", b"").decode(), field(b"id", b"").decode(), field(b"data", b""))
                )
        self._partial.append(rest)
        return events

    async def close(self) -> None:
        await self._response.aclose()
