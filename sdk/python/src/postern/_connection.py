"""The asyncio face."""

import asyncio
import re
import weakref
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Literal, Self, Unpack

from ._errors import PosternError, invalid
from ._gateways import ConnectionOptions, Gateways, Query
from ._handler import AsyncHandler, Runner, in_tasks
from ._json import given
from ._keeper import Identity, Keeper
from ._key import KeyFunction
from ._lease import ConsumerOptions, Leaser, Plugin
from ._link import Link
from ._live import LiveSubscription
from ._message import Fields, Message, Outgoing, Sent, reply_to
from ._pool import Pool
from ._send import Sender
from ._session import AsyncSession, Mode
from ._settle import Settler, or_warn
from ._tasks import Event, shielded
from ._time import Duration, seconds

State = Literal["ready", "scheduled", "leased", "dead"]


class AsyncConnection:
    """A client of gateways on one database, for the tasks of one event loop. Making it contacts no gateway.

    urls is a list, or a string with commas, and the first is used until it fails. key is an API key or an OIDC token,
    or a function that returns one, which is called at the first request and whenever a gateway refuses its result.
    """

    def __init__(
        self, urls: str | Sequence[str], key: str | KeyFunction | None = None, **options: Unpack[ConnectionOptions]
    ) -> None:
        self._gateways = Gateways(urls, key, **options)
        self._sender = Sender(self._gateways)
        self._settler = Settler(self._gateways)
        self._keeper = Keeper(self._gateways)
        self._sessions: weakref.WeakSet[AsyncSession] = weakref.WeakSet()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def open(self, *, timeout: Duration = 10, client_id: str | None = None, label: str | None = None) -> None:
        """Makes a connection on the gateways, and keeps it alive until close. It is optional.

        Listeners and sessions can then consume from an exclusive source, and their messages come back within timeout
        if this process dies. Only one connection at a time has a client_id.
        """
        if self._keeper.closed.is_set():
            self._keeper = Keeper(self._gateways)
            self._gateways.http.closed = False
        await self._keeper.open(Identity(seconds(timeout), client_id, label))

    async def close(self) -> None:
        """Ends the listeners, sessions and live subscriptions, and whatever open made.

        It does not wait for running handlers. To let them finish, stop listening first.
        """
        self._keeper.end()
        await shielded(self._close(self._keeper, list(self._sessions)))

    async def _close(self, keeper: Keeper, sessions: list[AsyncSession]) -> None:
        try:
            await asyncio.gather(*(or_warn(session.close()) for session in sessions))
            await keeper.disconnect()
        finally:
            if keeper is self._keeper:
                await self._gateways.http.close()

    @property
    def id(self) -> str | None:
        """The id of the open connection, for routes that take one. It changes when a lost connection is replaced."""
        link = self._keeper.link
        return None if link is None or self._keeper.closed.is_set() else link.id

    async def send(self, destination: str, body: object = None, **fields: Unpack[Fields]) -> Sent:
        """Stores a message, and returns after the commit. Retries never double it.

        A str is sent as text, bytes as bytes, None as no body, and anything else as JSON.
        """
        [sent] = await self._sender.send(destination, [Outgoing(body, **fields)])
        return sent

    async def send_all(self, destination: str, messages: Iterable[Outgoing]) -> list[Sent]:
        """Stores up to 1,000 messages, all or none."""
        return await self._sender.send(destination, list(messages))

    async def listen(
        self,
        source: str,
        handler: AsyncHandler,
        concurrency: int = 16,
        stop: Event | None = None,
        **options: Unpack[ConsumerOptions],
    ) -> None:
        """Calls handler for each message. Returning acks, and raising nacks, with the source's backoff.

        It outlasts any outage, and raises if a gateway refuses it. When stop is set, it lets running handlers finish
        and releases the rest. When it is cancelled, so are they. A handler is also cancelled if its lease is lost.
        """
        await self._listen(source, in_tasks(handler), concurrency, stop, options)

    async def _listen(
        self, source: str, runner: Runner, concurrency: int, stop: Event | None, options: ConsumerOptions
    ) -> None:
        leaser = Leaser(self._gateways, self._settler, self._keeper, source, **options)
        await Pool(leaser, runner, concurrency, stop).listen()

    def session(self, mode: Mode = "auto") -> AsyncSession:
        """Starts a session. It contacts no gateway."""
        session = AsyncSession(self._gateways, self._sender, self._settler, self._keeper, mode)
        self._sessions.add(session)
        return session

    async def request(
        self,
        destination: str,
        body: object = None,
        *,
        replies: int | None = None,
        wait: Duration = 30,
        typed: bool = False,
        **fields: Unpack[Fields],
    ) -> list[Message]:
        """Sends a message, and returns the replies that come in time, which may be none.

        A topic needs the number of replies to wait for. It is not repeated once a gateway may have taken it.
        """
        return await self._sender.request(destination, [Outgoing(body, **fields)], replies, wait, typed)

    async def request_all(
        self,
        destination: str,
        messages: Iterable[Outgoing],
        *,
        replies: int | None = None,
        wait: Duration = 30,
        typed: bool = False,
    ) -> list[Message]:
        """Is request for several messages. On a queue it waits for one reply to each."""
        return await self._sender.request(destination, list(messages), replies, wait, typed)

    async def reply(self, request: Message, body: object = None, **fields: Unpack[Fields]) -> Sent:
        """Sends to the request's reply_to. The default correlation_id is the request's, or else its id."""
        destination, message = reply_to(request, body, fields)
        [sent] = await self._sender.send(destination, [message])
        return sent

    def subscribe(
        self,
        topic: str,
        *,
        selector: str | None = None,
        plugins: Sequence[Plugin] = (),
        typed: bool = False,
        on_gap: Callable[[], object] | None = None,
        stop: Event | None = None,
    ) -> AbstractAsyncContextManager[AsyncIterator[Message]]:
        """Gives a topic's messages from the start of the `async with`, with no acks and nothing stored.

        It outlasts any outage, and resumes on any gateway with nothing missed or repeated, or else calls on_gap.
        """
        self._keeper.check_not_closed()
        return LiveSubscription(self._gateways, topic, selector, plugins, typed, on_gap, stop, self._keeper.closed)

    async def browse(
        self, source: str, *, state: State = "ready", selector: str | None = None, typed: bool = False
    ) -> AsyncIterator[Message]:
        """Yields a source's messages without consuming them."""
        query = given(state=state, selector=selector, typed=typed or None)
        while True:
            page = await self._gateways.call("GET", f"{source}/messages", query=query)
            for data in page["items"]:
                yield Message.from_json(data)
            if not page.get("next"):
                return
            query["after"] = page["next"]

    async def put(self, path: str, /, **settings: object) -> dict[str, Any]:
        """Creates a queue, a topic or a subscription, or changes the settings that are given, and describes it."""
        return dict(await self._gateways.call("PUT", _checked(path), settings))

    async def get(self, path: str) -> dict[str, Any]:
        """Returns the settings and counts of a queue, a topic or a subscription."""
        return dict(await self._gateways.call("GET", _checked(path)))

    async def delete(self, path: str) -> None:
        """Removes a queue, a topic or a subscription, with its messages."""
        try:
            await self._gateways.call("DELETE", _checked(path))
        except PosternError as error:
            if not (error.code == "not_found" and error.after_unknown):  # else a try whose response was lost did it
                raise

    async def temporary_queue(self) -> str:
        """Creates a queue with a generated name, and returns its path.

        After open it ends with the connection, which alone may consume from it. Otherwise it ends after an idle minute.
        """
        return await self._temporary("queues")

    async def temporary_topic(self) -> str:
        """Is like temporary_queue."""
        return await self._temporary("topics")

    async def _temporary(self, kind: str) -> str:
        async def create(link: Link | None) -> str:
            # A retry may leave a spare one, which nobody knows of and which ends by itself.
            settings = given(connection=link and link.id)
            return str((await self._gateways.call("POST", kind, settings, timeout=self._gateways.timeout))["path"])

        return await self._keeper.on_link(create)

    async def call(self, method: str, path: str, json: object = None, *, query: Query | None = None) -> Any:
        """Reaches any JSON route by its path under /v1/, with this connection's key and failover."""
        return await self._gateways.call(method.upper(), path, json, query)


def _checked(path: str) -> str:
    if not re.fullmatch("queues/[^/]+|topics/[^/]+(/subscriptions/[^/]+)?", path):
        raise invalid(f"{path!r} is not a path; write queues/NAME, topics/NAME or topics/NAME/subscriptions/NAME")
    return path
