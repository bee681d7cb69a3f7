"""The Python client of Postern: producers, listener pools and JMS-style sessions, over any number of gateways.

Destinations and sources are named by their paths, such as "queues/orders", "topics/prices" and
"topics/prices/subscriptions/audit". Lengths of time are seconds, or a timedelta.
"""

from . import sql
from ._blocking import Connection, Consumer, Session
from ._connection import AsyncConnection
from ._consumer import AsyncConsumer
from ._errors import IllegalStateError, PosternError, RolledBackError
from ._gateways import ConnectionOptions
from ._handler import DeadLetter, RetryAfter
from ._json import RawJSON
from ._lease import ConsumerOptions, Plugin
from ._message import Fields, Message, Origin, Outgoing, Sent
from ._properties import Byte, Float, Int, Short
from ._session import AsyncSession, Mode

__all__ = [
    "AsyncConnection",
    "AsyncConsumer",
    "AsyncSession",
    "Byte",
    "Connection",
    "ConnectionOptions",
    "Consumer",
    "ConsumerOptions",
    "DeadLetter",
    "Fields",
    "Float",
    "IllegalStateError",
    "Int",
    "Message",
    "Mode",
    "Origin",
    "Outgoing",
    "Plugin",
    "PosternError",
    "RawJSON",
    "RetryAfter",
    "RolledBackError",
    "Sent",
    "Session",
    "Short",
    "sql",
]
