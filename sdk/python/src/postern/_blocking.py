"""The synchronous face. Each call runs its asyncio twin, where the details are documented, on the background loop."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from typing import Any, Self, Unpack

from ._connection import AsyncConnection, State
from ._consumer import AsyncConsumer
from ._gateways import ConnectionOptions, Query
from ._handler import Handler, on_threads
from ._lease import ConsumerOptions, Plugin
from ._loop import Loop, current_loop
from ._message import Fields, Message, Outgoing, Sent
from ._session import AsyncSession, Mode
from ._tasks import Event, T, Work
from ._time import Duration


class Connection:
    """A client of gateways on one database, for any number of threads. Making it contacts no gateway.

    urls is a list, or a string with commas, and the first is used until it fails. key is an API key or an OIDC token,
    or a function that returns one, which is called at the first request and whenever a gateway refuses its result.

    It is closed when it is collected, or at exit. After a fork, the child's starts afresh, and is not open.
    """

    def __init__(
        self,
        urls: str | Sequence[str],
        key: str | Callable[[], str] | None = None,
        **options: Unpack[ConnectionOptions],
    ) -> None:
        fetch = functools.partial(asyncio.to_thread, key) if callable(key) else key
        self._make_core = functools.partial(AsyncConnection, urls, fetch, **options)
        self._cores: dict[Loop, AsyncConnection] = {}
        _ = self._core  # checks the arguments now

    @property
    def _core(self) -> AsyncConnection:
        loop = current_loop()
        if loop not in self._cores:
            loop.close_with(self, self._cores.setdefault(loop, self._make_core()).close)
        return self._cores[loop]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def open(self, *, timeout: Duration = 10, client_id: str | None = None, label: str | None = None) -> None:
        """Makes a connection on the gateways, and keeps it alive until close. It is optional."""
        _run(self._core.open(timeout=timeout, client_id=client_id, label=label))

    def close(self) -> None:
        """Ends the listeners, sessions and live subscriptions, and whatever open made. It waits for no handler."""
        _run(self._core.close())

    @property
    def id(self) -> str | None:
        """The id of the open connection, for routes that take one."""
        return self._core.id

    def send(self, destination: str, body: object = None, **fields: Unpack[Fields]) -> Sent:
        """Stores a message, and returns after the commit. Retries never double it.

        A str is sent as text, bytes as bytes, None as no body, and anything else as JSON.
        """
        [sent] = self.send_all(destination, [Outgoing(body, **fields)])
        return sent

    def send_all(self, destination: str, messages: Iterable[Outgoing]) -> list[Sent]:
        """Stores up to 1,000 messages, all or none."""
        return current_loop().call(functools.partial(self._core._sender.send, destination, list(messages)))

    def listen(
        self,
        source: str,
        handler: Handler,
        concurrency: int = 16,
        stop: Event | None = None,
        **options: Unpack[ConsumerOptions],
    ) -> None:
        """Calls handler for each message, on other threads. Returning acks, and raising nacks.

        It outlasts any outage, and raises if a gateway refuses it. When stop is set, or at Ctrl-C, it lets running
        handlers finish and releases the rest.
        """
        _run(self._core._listen(source, on_threads(handler), concurrency, stop, options))

    def session(self, mode: Mode = "auto") -> "Session":
        """Starts a session. It contacts no gateway."""

        async def start() -> AsyncSession:
            return self._core.session(mode)

        return Session(self, current_loop(), _run(start()))

    def request(
        self,
        destination: str,
        body: object = None,
        *,
        replies: int | None = None,
        wait: Duration = 30,
        typed: bool = False,
        **fields: Unpack[Fields],
    ) -> list[Message]:
        """Sends a message, and returns the replies that come in time. A topic needs the number to wait for."""
        return self.request_all(destination, [Outgoing(body, **fields)], replies=replies, wait=wait, typed=typed)

    def request_all(
        self,
        destination: str,
        messages: Iterable[Outgoing],
        *,
        replies: int | None = None,
        wait: Duration = 30,
        typed: bool = False,
    ) -> list[Message]:
        """Is request for several messages. On a queue it waits for one reply to each."""
        return _run(self._core.request_all(destination, list(messages), replies=replies, wait=wait, typed=typed))

    def reply(self, request: Message, body: object = None, **fields: Unpack[Fields]) -> Sent:
        """Sends to the request's reply_to. The default correlation_id is the request's, or else its id."""
        return _run(self._core.reply(request, body, **fields))

    @contextlib.contextmanager
    def subscribe(
        self,
        topic: str,
        *,
        selector: str | None = None,
        plugins: Sequence[Plugin] = (),
        typed: bool = False,
        on_gap: Callable[[], object] | None = None,
        stop: Event | None = None,
    ) -> Iterator[Iterator[Message]]:
        """Gives a topic's messages from the start of the `with`, with nothing missed, or else calls on_gap."""
        loop = current_loop()
        on_gap = on_gap and functools.partial(asyncio.to_thread, on_gap)
        live = self._core.subscribe(topic, selector=selector, plugins=plugins, typed=typed, on_gap=on_gap, stop=stop)
        try:
            yield _iterate(loop, loop.run(live.__aenter__()))
        finally:
            loop.run(live.__aexit__(None, None, None))

    def browse(
        self, source: str, *, state: State = "ready", selector: str | None = None, typed: bool = False
    ) -> Iterator[Message]:
        """Yields a source's messages without consuming them."""
        yield from _iterate(current_loop(), self._core.browse(source, state=state, selector=selector, typed=typed))

    def put(self, path: str, /, **settings: object) -> dict[str, Any]:
        """Creates a queue, a topic or a subscription, or changes the settings that are given, and describes it."""
        return _run(self._core.put(path, **settings))

    def get(self, path: str) -> dict[str, Any]:
        """Returns the settings and counts of a queue, a topic or a subscription."""
        return _run(self._core.get(path))

    def delete(self, path: str) -> None:
        """Removes a queue, a topic or a subscription, with its messages."""
        _run(self._core.delete(path))

    def temporary_queue(self) -> str:
        """Creates a queue that ends with the open connection, or else after an idle minute, and returns its path."""
        return _run(self._core.temporary_queue())

    def temporary_topic(self) -> str:
        """Is like temporary_queue."""
        return _run(self._core.temporary_topic())

    def call(self, method: str, path: str, json: object = None, *, query: Query | None = None) -> Any:
        """Reaches any JSON route by its path under /v1/, with this connection's key and failover."""
        return _run(self._core.call(method, path, json, query=query))


class Session:
    """Groups the messages of its consumers, and extends their leases until it settles them."""

    def __init__(self, connection: Connection, loop: Loop, core: AsyncSession) -> None:
        self._connection = connection  # collecting it would close it
        self._loop = loop
        self._core = core
        loop.close_with(self, core.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def consumer(self, source: str, **options: Unpack[ConsumerOptions]) -> "Consumer":
        """Returns a consumer of a queue or a subscription."""
        return Consumer(self, self._loop, self._core.consumer(source, **options))

    def send(self, destination: str, body: object = None, **fields: Unpack[Fields]) -> Sent | None:
        """Is the connection's send, except that a transacted session keeps the message, and returns None."""
        return self._loop.run(self._core.send(destination, body, **fields))

    def send_all(self, destination: str, messages: Iterable[Outgoing]) -> list[Sent]:
        """Is the connection's send_all, except that a transacted session keeps the messages, and returns none."""
        return self._loop.run(self._core.send_all(destination, list(messages)))

    def acknowledge(self) -> None:
        """Acks everything that a client session's consumers have delivered. In the other modes it does nothing."""
        self._loop.run(self._core.acknowledge())

    def recover(self) -> None:
        """Hands back what is not yet acked, to be redelivered at once."""
        self._loop.run(self._core.recover())

    def commit(self) -> list[Sent]:
        """Sends and acks in one transaction. A failure is a RolledBackError, or has the code "outcome_unknown"."""
        return self._loop.run(self._core.commit())

    def rollback(self) -> None:
        """Discards the transaction's sends, and hands back what it received."""
        self._loop.run(self._core.rollback())

    def close(self) -> None:
        """Ends the session's receives and listeners, and rolls back or recovers. It waits for no handler."""
        if self._loop is current_loop():
            self._loop.run(self._core.close())


class Consumer:
    """Takes a source's messages for a session, one at a time. It fetches nothing ahead."""

    def __init__(self, session: Session, loop: Loop, core: AsyncConsumer) -> None:
        self._session = session  # collecting it would close it
        self._loop = loop
        self._core = core

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def receive(self, timeout: Duration | None = None) -> Message | None:
        """Returns the next message, or None if none comes in time. A timeout of 0 does not wait."""
        return self._loop.run(self._core.receive(timeout))

    def listen(self, handler: Handler, *, stop: Event | None = None) -> None:
        """Calls handler for each message, on another thread, until stop is set or the consumer or session closes."""
        self._loop.run(self._core._listen(on_threads(handler), stop))

    def close(self) -> None:
        """Ends the consumer's receives and listeners. What it has delivered stays with the session. It is optional."""
        if self._loop is current_loop():
            self._loop.run(self._core.close())


def _run(work: Work[T]) -> T:
    return current_loop().run(work)


def _iterate(loop: Loop, messages: AsyncIterator[Message]) -> Iterator[Message]:
    async def step() -> Message | None:
        return await anext(messages, None)

    while (message := loop.run(step())) is not None:
        yield message
