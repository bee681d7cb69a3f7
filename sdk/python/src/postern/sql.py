"""Sends and acks inside the application's own PostgreSQL transaction.

Each function takes a connection or a cursor of psycopg 3, and neither commits nor rolls back.
"""

import contextlib
import inspect
from collections.abc import Awaitable, Iterator, Mapping
from typing import Any, LiteralString, Protocol, Unpack

from ._errors import PosternError
from ._message import Fields, Message, Outgoing

__all__ = ["ack", "ack_async", "send", "send_async"]

_SEND = "SELECT postern.send(%s::text, %s::text::json, %s::boolean) AS id"
_ACK = "SELECT postern.ack(%s::text)"
_CODES = {
    "PT400": "malformed",
    "PT404": "not_found",
    "PT409": "lease_lost",
    "PT413": "too_large",
    "PT422": "invalid",
    "PT429": "quota_exceeded",
}


class _Database(Protocol):
    def execute(self, query: LiteralString, params: Any, /) -> Any: ...


class _AsyncDatabase(Protocol):
    def execute(self, query: LiteralString, params: Any, /) -> Awaitable[Any]: ...


def send(db: _Database, destination: str, body: object = None, *, notify: bool = True, **fields: Unpack[Fields]) -> str:
    """Stores a message, and returns its id. A transaction that will be prepared needs notify=False."""
    with _problems():
        return _id_in(_execute(db, _SEND, destination, Outgoing(body, **fields).json.decode(), notify).fetchone())


async def send_async(
    db: _AsyncDatabase, destination: str, body: object = None, *, notify: bool = True, **fields: Unpack[Fields]
) -> str:
    """Is send for an async connection."""
    with _problems():
        cursor = await db.execute(_SEND, (destination, Outgoing(body, **fields).json.decode(), notify))
        return _id_in(await cursor.fetchone())


def ack(db: _Database, message: Message) -> None:
    """Finishes a message. If it raises, the transaction must roll back. A handler returns only after the commit."""
    message.acked_in_sql = True
    with _problems():
        _execute(db, _ACK, message.receipt).fetchone()


async def ack_async(db: _AsyncDatabase, message: Message) -> None:
    """Is ack for an async connection."""
    message.acked_in_sql = True
    with _problems():
        await (await db.execute(_ACK, (message.receipt,))).fetchone()


def _execute(db: _Database, query: LiteralString, *params: object) -> Any:
    cursor = db.execute(query, params)
    if inspect.iscoroutine(cursor):
        cursor.close()
        raise TypeError("this connection is async, so it needs send_async or ack_async")
    return cursor


def _id_in(row: Any) -> str:
    """Copes with the application's row factory."""
    if isinstance(row, str):
        return row
    if isinstance(row, Mapping):
        return str(row["id"])
    return str(row[0] if isinstance(row, tuple | list) else row.id)


@contextlib.contextmanager
def _problems() -> Iterator[None]:
    """Gives Postern's own errors the codes that they have over HTTP."""
    try:
        yield
    except Exception as error:
        state = getattr(error, "sqlstate", None)
        if state not in _CODES:
            raise
        raise PosternError(_CODES[state], str(error).partition("\n")[0], int(state[2:])) from error
