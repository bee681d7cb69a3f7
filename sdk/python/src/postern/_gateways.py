"""Failover and retries."""

import asyncio
import os
import random
import re
import ssl
import time
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict, Unpack
from urllib.parse import quote, urlencode

import httpx

from ._errors import PosternError, invalid, passing
from ._http import Http, Request, foreign, gateway_urls, problem_in
from ._json import decode, encode
from ._key import KeyCache, KeyFunction
from ._time import Duration, seconds

_SEND_ROUTE = re.compile(r"transactions|(queues|topics)/[^/]+/(send|messages)")
_CONSUME_ROUTE = re.compile(r"ack|nack|extend|.+/receive")
FIRST_PAUSE = 0.05

Query = Mapping[str, str | int | bool | Sequence[str] | None]


class ConnectionOptions(TypedDict, total=False):
    retry_for: Duration
    """How long a call keeps trying after its first failure. The default is 30 s."""
    timeout: Duration
    """How long a gateway may take, beyond any wait asked for, before a call goes to the next. The default is 30 s."""
    merge: bool
    """False gives each send and each settlement a request of its own."""
    tls: ssl.SSLContext | None
    """For a private certificate authority, or a client certificate."""
    proxy: str | None
    """The URL of a forward proxy, or "" for none. The default follows HTTP_PROXY, HTTPS_PROXY and NO_PROXY."""


class Policy(TypedDict, total=False):
    """How a call's tries differ from the usual."""

    timeout: float | None
    """Is for each try, and also declares the call safe to repeat."""
    retry_for: float | None
    deduplicated: bool
    """See Request."""


class Gateways:
    """Sends each request to the gateway in use, and moves on when that one fails."""

    def __init__(
        self,
        urls: str | Sequence[str],
        key: str | KeyFunction | None,
        *,
        retry_for: Duration = 30,
        timeout: Duration = 30,
        merge: bool = True,
        tls: ssl.SSLContext | None = None,
        proxy: str | None = None,
    ) -> None:
        self._urls = gateway_urls(urls)
        self._keys = KeyCache(key)
        self.retry_for = seconds(retry_for)
        self.timeout = seconds(timeout)
        self.merge = merge
        self.http = Http(self._urls, tls, proxy)
        self.turn = 0
        """Counts the gateways that have been given up on."""

    def move_on(self, turn: int) -> None:
        """Leaves the gateway of that turn, unless another call has done so."""
        if self.turn == turn:
            self.turn += 1

    async def call(
        self, method: str, path: str, body: object = None, query: Query | None = None, **policy: Unpack[Policy]
    ) -> Any:
        """Sends and returns JSON. Bytes are taken as encoded already."""
        content = body if body is None or isinstance(body, bytes) else encode(body)
        response = await self.respond(method, path, content, query, **policy)
        try:
            return decode(response.content) if response.content else None
        except ValueError as error:
            raise foreign(response, "outcome_unknown") from error

    async def respond(
        self, method: str, path: str, body: bytes | None, query: Query | None, **policy: Unpack[Policy]
    ) -> httpx.Response:
        timeout = policy.get("timeout")
        headers = {} if body is None else {"Content-Type": "application/json"}
        keyed = method == "POST" and _SEND_ROUTE.fullmatch(path) is not None
        if keyed:
            headers["Idempotency-Key"] = os.urandom(16).hex()
        # An apply may take long, and a repeat would not tell what the first try has changed.
        idempotent = method != "POST" and (method, path) != ("PUT", "settings")
        repeatable = keyed or timeout is not None or idempotent or _CONSUME_ROUTE.fullmatch(path) is not None
        deduplicated = policy.get("deduplicated", False)
        request = Request(method, _target(path, query), body, timeout or self.timeout, repeatable, deduplicated)
        renewed = False
        while True:
            try:
                key = await self._keys.get(self.timeout)
            except Exception as error:
                raise _unanswered(request, f"cannot get a key: {error!r}") from error
            request.headers, start = headers | key.headers, time.monotonic()
            response = await self._fail_over(request, policy.get("retry_for") or self.retry_for)
            if response.is_success:
                return response
            problem = problem_in(response)
            problem.after_unknown = request.may_have_happened
            renewable = problem.status == 401 and self._keys.forget(key)
            # These may come before the Idempotency-Key is looked up. A new key would not tell either:
            # an Idempotency-Key is its caller's, and that may be another caller.
            if keyed and request.may_have_happened and (response.is_server_error or problem.status in (401, 403, 429)):
                raise _unanswered(request, f"a response was lost, and the repeat was refused: {problem}") from problem
            # A new key that was refused only after a while was good, and has expired during a wait.
            if not renewable or (renewed and time.monotonic() - start < 1):
                raise problem
            renewed = True

    async def _fail_over(self, request: Request, retry_for: float) -> httpx.Response:
        pause, longest_pause = FIRST_PAUSE, min(max(request.timeout, FIRST_PAUSE), 1)
        give_up = None
        while True:
            for _ in self._urls:
                turn = self.turn
                try:
                    return await self.http.exchange(self._urls[turn % len(self._urls)], request)
                except PosternError as error:
                    if not passing(error):
                        raise
                    failure = error
                self.move_on(turn)
                give_up = give_up or time.monotonic() + retry_for
                if failure.code == "outcome_unknown" and request.method != "GET":
                    request.may_have_happened = True
                    if not request.repeatable:
                        raise failure
            if give_up is not None and time.monotonic() >= give_up:
                raise _unanswered(request, failure.detail, failure.status) from failure.__cause__
            await asyncio.sleep(random.uniform(pause / 2, pause))
            pause = min(2 * pause, longest_pause)


def _unanswered(request: Request, detail: str, status: int | None = None) -> PosternError:
    return PosternError("outcome_unknown" if request.may_have_happened else "unavailable", detail, status)


def _target(path: str, query: Query | None) -> str:
    # A server or a proxy would resolve these to some other route.
    if not {"", ".", ".."}.isdisjoint(path.split("/")):
        raise invalid(f"{path!r} is not a path; write it like queues/orders")
    values = {name: str(v).lower() if isinstance(v, bool) else v for name, v in (query or {}).items() if v is not None}
    return f"/v1/{quote(path)}?{urlencode(values, doseq=True)}".removesuffix("?")
