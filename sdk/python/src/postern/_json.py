"""JSON to and from a gateway."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from ._errors import invalid

_encoder = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"))


@dataclass(frozen=True, slots=True)
class RawJSON:
    """A received body that is beyond Python's parser: nested hundreds deep, or with thousands of digits in a number."""

    text: str


def encode(value: object) -> bytes:
    try:
        return _encoder.encode(value).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise invalid(f"this cannot be sent as JSON: {error}") from error


def given(**fields: object) -> dict[str, Any]:
    """The fields that are not None."""
    return {name: value for name, value in fields.items() if value is not None}


def splice(fields: dict[str, Any], name: str, items: Iterable[bytes]) -> bytes:
    """Encodes fields, with one more that is a list of items that are encoded already."""
    return encode({**fields, name: []})[:-2] + b",".join(items) + b"]}"


def decode(content: bytes) -> Any:
    """Keeps a body that Python cannot parse from failing the other messages of its response."""
    text = content.decode()
    try:
        return json.loads(text)
    except json.JSONDecodeError:
        raise
    except (RecursionError, ValueError):
        pass
    bodies, rest, at = [], [], 0
    for start, end in _bodies(text):
        bodies.append(text[start:end])
        rest += [text[at:start], "NaN"]  # no gateway writes this constant, so it can mark the place
        at = end
    parsed = map(_decode_body, bodies)
    return json.loads("".join(rest) + text[at:], parse_constant=lambda _: next(parsed))


def _decode_body(text: str) -> Any:
    try:
        return json.loads(text)
    except (RecursionError, ValueError):
        return RawJSON(text)


_TOKEN = re.compile(r'(?P<body>"body"\s*:)|"(?:[^"\\]++|\\.)*+"|(?P<open>[\[{])|(?P<close>[\]}])|(?P<comma>,)')


def _bodies(text: str) -> Iterator[tuple[int, int]]:
    """Finds the values of the outermost members named body."""
    start, depth = None, 0
    for token in _TOKEN.finditer(text):
        if start is None:
            if token.lastgroup == "body":
                start = token.end()
        elif depth == 0 and token.lastgroup in ("close", "comma"):
            yield start, token.start()
            start = None
        else:
            depth += (token.lastgroup == "open") - (token.lastgroup == "close")
