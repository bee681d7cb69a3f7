"""One request to one gateway."""

import asyncio
import functools
import ipaddress
import json
import ssl
import urllib.request
from collections.abc import Sequence
from dataclasses import dataclass, field

import httpx

from ._errors import IllegalStateError, PosternError, passing

_parse_url = functools.lru_cache(maxsize=1024)(httpx.URL)


@dataclass(slots=True)
class Request:
    method: str
    target: str
    body: bytes | None
    timeout: float
    repeatable: bool
    deduplicated: bool
    """Makes a conflict a refusal, unless an earlier try can be its cause."""
    headers: dict[str, str] = field(default_factory=dict)
    may_have_happened: bool = False
    """Whether a try that failed may have taken effect."""


def gateway_urls(urls: str | Sequence[str]) -> list[str]:
    texts = [text.strip().rstrip("/") for text in (urls.split(",") if isinstance(urls, str) else urls)]
    if not texts:
        raise ValueError("no gateway URL is given; name one, such as http://localhost:7470")
    for text in texts:
        if "@" in text:
            raise ValueError("a gateway URL has a user name or a password; pass the key as key")
        try:
            url = httpx.URL(text)
        except httpx.InvalidURL:
            url = httpx.URL()
        if url.scheme not in ("http", "https") or not url.host or url.query or url.fragment:
            raise ValueError(f"{text!r} is not a gateway URL; write it like http://localhost:7470")
    return texts


def proxy_for(gateway: str) -> str | None:
    """The proxy that HTTP_PROXY, HTTPS_PROXY and NO_PROXY name. A gateway on this machine has none."""
    url = _parse_url(gateway)
    try:
        local = ipaddress.ip_address(url.host).is_loopback
    except ValueError:
        local = url.host == "localhost"
    proxy = None if local else urllib.request.getproxies().get(url.scheme)
    if proxy is None or urllib.request.proxy_bypass(url.netloc.decode()):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


class Http:
    """Uses httpx's transport alone. Its client would add cookies, and a line in the log for each request."""

    def __init__(self, urls: list[str], tls: ssl.SSLContext | None, proxy: str | None) -> None:
        if tls is None and all(_parse_url(url).scheme == "http" for url in urls):
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # spares the loading of certificates, which is slow
        # Any limit could be used up by receives that wait, and leave no connection for an ack.
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=64, keepalive_expiry=30)
        verify = tls or httpx.create_ssl_context()
        self._transports = {
            url: httpx.AsyncHTTPTransport(
                verify=verify, proxy=proxy_for(url) if proxy is None else proxy or None, limits=limits
            )
            for url in urls
        }
        self._loop: asyncio.AbstractEventLoop | None = None
        self._busy = 0
        self.closed = False
        """Requests still work, but no socket is kept after the last."""

    async def close(self) -> None:
        self.closed = True
        if self._busy == 0:
            for transport in self._transports.values():
                await transport.aclose()

    async def exchange(self, gateway: str, request: Request) -> httpx.Response:
        """Returns a response that another gateway would not better. Its body has been read, unless it is a stream."""
        self._loop = self._loop or asyncio.get_running_loop()
        if self._loop is not asyncio.get_running_loop():
            raise IllegalStateError("the connection belongs to another event loop; make one for each loop")
        self._busy += 1
        try:
            async with asyncio.timeout(request.timeout if request.repeatable else None):
                response = await self._send(gateway, request)
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            detail = f"cannot reach {gateway}: {error!r}; check the URL, and that a gateway is running"
            raise PosternError("unavailable", detail) from error
        except (httpx.RequestError, OSError) as error:
            why = f"it took longer than {request.timeout:g} s" if isinstance(error, TimeoutError) else repr(error)
            raise PosternError("outcome_unknown", f"no response came from {gateway}: {why}") from error
        finally:
            self._busy -= 1
            if self.closed:
                await self.close()
        if response.is_error:
            problem = problem_in(response)
            keyed_conflict = problem.code == "conflict" and "Idempotency-Key" in request.headers
            if keyed_conflict and (request.may_have_happened or not request.deduplicated):
                problem.code = "outcome_unknown"  # an earlier try may still be running
            if passing(problem):
                raise problem
        return response

    async def _send(self, gateway: str, request: Request) -> httpx.Response:
        # Connecting gives up before the whole try does, since that shows that nothing was sent.
        extensions = {"timeout": {"connect": request.timeout * 0.9}}
        url = _parse_url(gateway + request.target)
        sent = httpx.Request(request.method, url, headers=request.headers, content=request.body, extensions=extensions)
        response = await self._transports[gateway].handle_async_request(sent)
        response.request = sent
        if not (response.is_success and response.headers.get("Content-Type") == "text/event-stream"):
            # Reading it here makes a response that is cut short count as a failure.
            await response.aread()
        return response


def problem_in(response: httpx.Response) -> PosternError:
    """Also copes with the error pages of proxies."""
    status = response.status_code
    try:
        problem = json.loads(response.content)
        return PosternError(problem["code"], problem["detail"], status, problem.get("position"))
    except (ValueError, KeyError, TypeError):
        return foreign(response, "outcome_unknown" if status > 500 else "internal")


def foreign(response: httpx.Response, code: str) -> PosternError:
    detail = f"the {response.status_code} from {response.url.host} is not a gateway's; check the URL and any proxy"
    return PosternError(code, detail, response.status_code)
