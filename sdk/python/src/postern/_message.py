"""Messages on their way out and in."""

import base64
import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, Self, TypedDict, Unpack

from ._errors import invalid
from ._json import encode, given
from ._properties import Property, decode_properties, encode_properties
from ._time import Duration, instant, millis

BodyType = Literal["none", "text", "bytes", "map", "stream", "object"]
DeliveryMode = Literal["persistent", "non_persistent"]


@dataclass(frozen=True, slots=True)
class Origin:
    """The id and the time that a message had before it was sent here."""

    id: str | None = None
    timestamp: datetime | None = None


class Fields(TypedDict, total=False):
    """What a message may have besides its body. None is the same as leaving a field out."""

    properties: Mapping[str, Property | None] | None
    body_type: BodyType | None
    """Needed only for "map" and "stream"."""
    content_type: str | None
    priority: int | None
    """0 to 9. The default is 4."""
    delivery_mode: DeliveryMode | None
    ttl: Duration | None
    """0 is for ever. The default is the destination's."""
    expires_at: datetime | None
    delay: Duration | None
    deliver_at: datetime | None
    correlation_id: str | None
    reply_to: str | None
    type: str | None
    group_id: str | None
    dedup_id: str | None
    origin: Origin | None


def _encode_origin(origin: Origin) -> dict[str, Any]:
    return given(id=origin.id, timestamp=origin.timestamp and instant(origin.timestamp))


def _decode_origin(origin: dict[str, Any]) -> Origin:
    time = origin.get("timestamp")
    return Origin(origin.get("id"), time and datetime.fromisoformat(time))


# The fields that a gateway takes under another name, or in another form.
_ENCODERS: dict[str, tuple[str, Callable[[Any], object]]] = {
    "properties": ("properties", encode_properties),
    "ttl": ("ttl_ms", millis),
    "delay": ("delay_ms", millis),
    "expires_at": ("expires_at", instant),
    "deliver_at": ("deliver_at", instant),
    "origin": ("origin", _encode_origin),
}


class Outgoing:
    """A message for the calls that send several. It is encoded at once, so later changes to its body are not sent.

    A str is sent as text, bytes as bytes, None as no body, and anything else as JSON.
    """

    __slots__ = ("deduplicated", "json")

    def __init__(self, body: object = None, **fields: Unpack[Fields]) -> None:
        data: dict[str, object] = {}
        if isinstance(body, bytes | bytearray | memoryview):
            data = {"body": base64.b64encode(body).decode(), "body_type": "bytes"}
        elif body is not None:
            data = {"body": body}
        for name, value in fields.items():
            if name not in Fields.__optional_keys__:
                raise TypeError(f"a message has no field {name!r}; put your own values in properties")
            if value is not None and name in _ENCODERS:
                key, encoder = _ENCODERS[name]
                data[key] = encoder(value)
            elif value is not None:
                data[name] = value
        self.json = encode(data)
        self.deduplicated = bool(data.get("dedup_id"))


@dataclass(slots=True)
class Sent:
    """A message that is committed."""

    id: str
    timestamp: datetime
    duplicate: bool = False
    """Its dedup_id was seen before, and id and timestamp are the first message's."""
    dropped: bool = False
    """Its temporary destination has gone."""
    warning: str | None = None


def decode_sent(result: dict[str, Any]) -> list[Sent]:
    return [
        Sent(s["id"], datetime.fromisoformat(s["timestamp"]), s["duplicate"], s.get("dropped", False), s.get("warning"))
        for s in result.get("messages") or ()
    ]


@dataclass(slots=True, kw_only=True)
class Message:
    """A message that was consumed or browsed. Every field has a default, so a test can make one for a handler."""

    id: str = ""
    body: Any = None
    """A str for text, bytes for bytes, None for no body, and otherwise parsed JSON."""
    properties: dict[str, Property] = field(default_factory=dict)
    body_type: BodyType = "none"
    content_type: str | None = None
    timestamp: datetime | None = None
    priority: int = 4
    delivery_mode: DeliveryMode = "persistent"
    expires_at: datetime | None = None
    deliver_at: datetime | None = None
    correlation_id: str | None = None
    reply_to: str | None = None
    type: str | None = None
    group_id: str | None = None
    dedup_id: str | None = None
    origin: Origin | None = None
    sender: str | None = None
    traceparent: str | None = None
    destination: str | None = None
    source: str | None = None
    delivery_count: int = 0
    redelivered: bool = False
    last_error: str | None = None
    dead_letter: dict[str, str] | None = None
    """On the forwarded copy of a dead message: the id, source and reason of the one that died."""
    receipt: str = field(default="", repr=False)
    lease_expires_at: datetime | None = None
    lease_lost: bool = False
    """Turns true once the message is known to have been taken back, so that a long handler can give up."""
    acked_in_sql: bool = field(default=False, repr=False)
    """Set by postern.sql.ack, after which the lease is not extended."""

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        """Reads a message as a gateway writes it, for example in a push."""
        message = cls()
        for name, value in data.items():
            if name in _RECEIVED and value is not None:
                setattr(message, name, _DECODERS[name](value) if name in _DECODERS else value)
        if message.body_type == "bytes":
            message.body = base64.b64decode(message.body or "")
        return message


_RECEIVED = {f.name for f in dataclasses.fields(Message)}
_DECODERS: dict[str, Callable[[Any], object]] = {
    "properties": decode_properties,
    "origin": _decode_origin,
    **dict.fromkeys(("timestamp", "expires_at", "deliver_at", "lease_expires_at"), datetime.fromisoformat),
}


def reply_to(request: Message, body: object, fields: Fields) -> tuple[str, Outgoing]:
    """The destination of a reply, and the reply."""
    if not request.reply_to:
        raise invalid(f"{request.id} has no reply_to, so it cannot be replied to")
    fields["correlation_id"] = fields.get("correlation_id") or request.correlation_id or request.id
    return request.reply_to, Outgoing(body, **fields)
