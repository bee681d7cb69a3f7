"""Keeps a connection alive on the gateways."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from ._attachment import Attachments
from ._errors import IllegalStateError, PosternError, log, passing
from ._gateways import Gateways
from ._json import given
from ._link import Link
from ._tasks import Stop, T, spawn
from ._time import millis


class Identity(NamedTuple):
    """What each of a keeper's links is made with."""

    timeout: float
    client_id: str | None
    label: str | None


class Keeper:
    """Lasts until a close. It has no link, and holds nothing on the gateways, until it is opened."""

    def __init__(self, gateways: Gateways) -> None:
        self._gateways = gateways
        self._identity: Identity | None = None
        self._replacing = asyncio.Lock()
        self._heartbeats: asyncio.Task[None] | None = None
        self.link: Link | None = None
        self.attachments = Attachments(gateways)
        self.closed = asyncio.Event()

    def check_not_closed(self) -> None:
        if self.closed.is_set():
            raise IllegalStateError("the connection is closed")

    async def open(self, identity: Identity) -> None:
        async with self._replacing:
            if self._identity is not None:
                raise IllegalStateError("the connection is open already")
            await self._connect(identity)
            self._identity = identity
            self._heartbeats = spawn(Stop(self.closed).race(self._keep_alive(identity.timeout)))

    def end(self) -> None:
        """Stops everything in this process that uses the connection."""
        self.closed.set()
        if self.link is not None:
            self.link.end()

    async def disconnect(self) -> None:
        async with self._replacing:
            if self.link is not None and self._heartbeats is not None:
                await self._delete(self.link.id)
                await asyncio.wait([self._heartbeats])
                self._heartbeats = None

    async def on_link(self, call: Callable[[Link | None], Awaitable[T]]) -> T:
        """Makes a call that names the connection. If that shows it to be lost, tries once more, on a new one."""
        retried = False
        while True:
            link = await self._current()
            try:
                return await call(link)
            except PosternError as error:
                if error.code != "connection_lost" or link is None:
                    raise
                if not link.ended:
                    link.end()
                    log.warning("the connection was lost; opening another: %s", error)
                if retried:
                    raise
                retried = True

    async def _current(self) -> Link | None:
        if self.link is None or self._identity is None or not self.link.ended:
            return self.link
        async with self._replacing:
            self.check_not_closed()
            try:
                if self.link.ended:
                    await self._connect(self._identity)
            except PosternError as error:
                if error.code not in ("in_use", "quota_exceeded"):
                    raise
                detail = f"the connection was lost, and cannot be replaced yet: {error}"
                raise PosternError("connection_lost", detail) from error
            return self.link

    async def _connect(self, identity: Identity) -> None:
        """Sets the client ID in a second call. Otherwise a retry could find the ID taken by its own first try."""
        timeout = max(identity.timeout / 4, 1)
        settings = given(timeout_ms=millis(identity.timeout), label=identity.label)
        link = Link((await self._gateways.call("POST", "connections", settings, timeout=timeout))["id"])
        try:
            if identity.client_id is not None:
                name = {"client_id": identity.client_id}
                await self._gateways.call("PUT", f"connections/{link.id}", name, timeout=timeout)
        except PosternError as error:
            if not passing(error):
                with contextlib.suppress(PosternError):  # then it times out
                    await self._delete(link.id)
            raise
        self.link = link
        if self.closed.is_set():
            link.end()

    async def _delete(self, id: str) -> None:
        try:
            await self._gateways.call("DELETE", f"connections/{id}")
        except PosternError as error:
            if error.code != "connection_lost":
                raise

    async def _keep_alive(self, lifetime: float) -> None:
        # A gateway that hangs must be given up on while there is time to ask others.
        timeout = min(lifetime / 4, self._gateways.timeout)

        async def beat(link: Link | None) -> None:
            assert link is not None
            await self._gateways.call("PUT", f"connections/{link.id}", {}, timeout=timeout)

        rest = interval = lifetime / 3
        while True:
            await asyncio.sleep(rest)
            start = time.monotonic()
            try:
                await self.on_link(beat)
                rest = interval - (time.monotonic() - start)
            except PosternError as error:
                if not self.closed.is_set():
                    log.warning("a heartbeat failed; trying again: %s", error)
                rest = min(interval / 2, 1)
