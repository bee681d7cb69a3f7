"""A connection's use of a source."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from ._errors import PosternError, curable, log
from ._gateways import Gateways
from ._json import given
from ._link import Link
from ._tasks import shielded, spawn


@dataclass(slots=True)
class _Attachment:
    link: Link | None = None
    """On which it may be attached."""
    certain: bool = False
    calling: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Keeps attaching and detaching in order."""


class Attachments:
    """The gateways keep one attachment for each source, so this counts its users.

    Those are listeners, consumers, and the messages that sessions hold. Detaching can take the
    source's leases away, so a user leaves only once it has stopped receiving and has settled.
    """

    def __init__(self, gateways: Gateways) -> None:
        self._gateways = gateways
        self._users: Counter[str] = Counter()
        self._attachments: dict[str, _Attachment] = {}

    def use(self, source: str) -> None:
        """Counts a user, who must leave once. It contacts no gateway."""
        self._users[source] += 1

    async def leave(self, *sources: str) -> None:
        self._users.subtract(sources)
        unused = {source for source in sources if self._users[source] == 0}
        for source in unused:
            del self._users[source]
        for source in unused & self._attachments.keys():
            await shielded(self._detach(source))

    @contextlib.asynccontextmanager
    async def using(self, source: str) -> AsyncIterator[None]:
        self.use(source)
        try:
            yield
        finally:
            await self.leave(source)

    async def attach(self, source: str, link: Link, label: str | None) -> None:
        """The caller is a user of source."""
        attachment = self._attachments.setdefault(source, _Attachment())
        async with attachment.calling:
            if not (attachment.link is link and attachment.certain):
                attachment.link, attachment.certain = link, False
                await self._gateways.call("PUT", f"{source}/consumers/{link.id}", given(consumer=label))
                attachment.certain = True

    async def _detach(self, source: str) -> None:
        """Keeps trying in the background after an outage, or else a standby would wait for ever."""
        if (attachment := self._attachments.get(source)) is None:
            return
        async with attachment.calling:
            if self._users[source] or (link := attachment.link) is None:
                return
            attachment.certain = False
            try:
                if not link.ended:
                    await self._gateways.call("DELETE", f"{source}/consumers/{link.id}")
            except PosternError as error:
                if error.code not in ("not_found", "connection_lost"):
                    log.warning("cannot detach from %s: %s", source, error)
                    if curable(error):
                        asyncio.get_running_loop().call_later(1, lambda: spawn(self._detach(source)))
                        return
            attachment.link = None
            if not self._users[source]:
                del self._attachments[source]
