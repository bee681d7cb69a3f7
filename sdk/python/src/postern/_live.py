"""Live subscriptions to a topic."""

import asyncio
import re
from collections import deque
from collections.abc import Callable, Sequence
from typing import Self

from ._errors import PosternError, invalid, log
from ._events import EventStream, ServerEvent
from ._gateways import Gateways
from ._json import decode, encode
from ._lease import Plugin, outlast
from ._message import Message
from ._tasks import Event, Stop, resolve

# How often a gateway writes to an idle stream.
_HEARTBEAT = 15


class LiveSubscription:
    """Entering it waits until whatever is sent from then on is sure to arrive."""

    def __init__(
        self,
        gateways: Gateways,
        topic: str,
        selector: str | None,
        plugins: Sequence[Plugin],
        typed: bool,
        on_gap: Callable[[], object] | None,
        *stops: Event | None,
    ) -> None:
        if not re.fullmatch("topics/[^/]+", topic):
            raise invalid(f"{topic!r} is not a topic; write topics/NAME, or use listen for a queue or a subscription")
        self._gateways = gateways
        self._topic = topic
        self._query = {
            "selector": selector,
            "plugin": [name if config is None else f"{name}:{encode(config).decode()}" for name, config in plugins],
            "typed": "true" if typed else None,
        }
        self._on_gap = on_gap or (lambda: log.warning("messages of %s may have been missed", topic))
        self._exited = asyncio.Event()
        self._stop = Stop(*stops, self._exited)
        self._stream: EventStream | None = None
        self._turn = 0  # of the stream's gateway
        self._events: deque[ServerEvent] = deque()
        self._ready = False

    async def __aenter__(self) -> Self:
        while not (self._ready or self._stop.is_set()):
            await self._stop.race(self._read())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._exited.set()
        await self._hang_up()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Message:
        while not self._stop.is_set():
            if not self._events:
                await self._stop.race(self._read())
                continue
            event = self._events.popleft()
            if event.name == "gap":
                await resolve(self._on_gap())
            elif event.name == "problem":
                log.warning("the stream of %s reported a problem: %s", self._topic, event.data.decode())
            elif not event.name and event.data:
                return Message.from_json(decode(event.data))
        raise StopAsyncIteration

    async def _read(self) -> None:
        """Makes some progress. If it is cancelled, the next call resumes after the last whole event."""
        try:
            if self._stream is None:
                response = await self._gateways.respond("GET", f"{self._topic}/stream", None, self._query)
                self._stream = EventStream(response, _HEARTBEAT + self._gateways.timeout)
                self._turn = self._gateways.turn
            events = await self._stream.read()
        except PosternError as error:
            if not self._ready:
                raise
            await outlast(error, self._topic, self._stop)
            return
        except asyncio.CancelledError:
            await self._hang_up()
            raise
        if events is None:
            self._gateways.move_on(self._turn)
            await self._hang_up()
            await asyncio.sleep(0.25)
            return
        for event in events:
            self._ready = self._ready or event.name == "ready"
            if event.id:
                self._query["last_event_id"] = event.id
        self._events += events

    async def _hang_up(self) -> None:
        stream, self._stream = self._stream, None
        if stream is not None:
            await stream.close()
