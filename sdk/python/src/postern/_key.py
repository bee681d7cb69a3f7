"""The key that a connection shows to the gateways."""

import asyncio
from collections.abc import Awaitable, Callable

from ._tasks import resolve

KeyFunction = Callable[[], str | Awaitable[str]]


class Key:
    """An object of its own, so that its refusal can be told from that of an earlier key with the same text."""

    def __init__(self, text: str) -> None:
        text = text.strip()
        if not (text.isascii() and text.isprintable()):
            raise ValueError("the key has characters that no API key or token has")
        self.headers = {"Authorization": f"Bearer {text}"} if text else {}


class KeyCache:
    """Holds the key, and calls the application's function when it has none."""

    def __init__(self, key: str | KeyFunction | None) -> None:
        self._fetch = key if callable(key) else None
        self._key = None if callable(key) else Key(key or "")
        self._fetching = asyncio.Lock()

    async def get(self, timeout: float) -> Key:
        if self._key is not None:
            return self._key
        async with asyncio.timeout(timeout), self._fetching:
            if self._key is None:
                assert self._fetch is not None
                self._key = Key(await resolve(self._fetch()))
            return self._key

    def forget(self, refused: Key) -> bool:
        """Returns whether another key can be had."""
        if self._fetch is not None and self._key is refused:
            self._key = None
        return self._fetch is not None
