import asyncio
import subprocess
import sys
import threading
from pathlib import Path

import psycopg
import pytest
from psycopg import rows
from waiting import PATIENCE, eventually

import postern


@pytest.fixture
def db(database_url):
    with psycopg.connect(database_url) as db:
        yield db


def test_a_send_is_part_of_the_transaction(connection, queue, db):
    postern.sql.send(db, queue, "never")
    db.rollback()
    id = postern.sql.send(db.cursor(), queue, b"\0%s", properties={"n": postern.Short(2), "x": 1e3}, priority=7)
    assert list(connection.browse(queue)) == []
    db.commit()
    [message] = connection.browse(queue, typed=True)
    assert (message.id, message.body, message.priority) == (id, b"\0%s", 7)
    assert {name: type(value) for name, value in message.properties.items()} == {"n": postern.Short, "x": float}


@pytest.mark.parametrize("factory", [rows.dict_row, rows.namedtuple_row, rows.scalar_row])
def test_any_row_factory_gives_the_id(connection, queue, db, factory):
    id = postern.sql.send(db.cursor(row_factory=factory), queue, "a")
    db.commit()
    assert [message.id for message in connection.browse(queue)] == [id]


def test_errors_have_their_codes(connection, queue, db):
    with pytest.raises(postern.PosternError) as missing, db.transaction():
        postern.sql.send(db, "queues/missing", "a")
    assert missing.value.code == "not_found"

    connection.send(queue, "a")
    acked = connection.session().consumer(queue).receive()
    with pytest.raises(postern.PosternError) as stale, db.transaction():
        postern.sql.ack(db, acked)
    assert stale.value.code == "lease_lost"

    db.read_only = True
    with pytest.raises(psycopg.errors.ReadOnlySqlTransaction), db.transaction():
        postern.sql.send(db, queue, "a")


def test_an_open_ack_holds_up_no_other_lease(connection, queue, counts, db, caplog):
    connection.send_all(queue, [postern.Outgoing("in SQL"), postern.Outgoing("other")])
    stop, outlived, handled = threading.Event(), threading.Event(), []

    def handle(message):
        if message.body == "in SQL":
            with db.transaction():
                postern.sql.ack(db, message)
                assert outlived.wait(PATIENCE)
        else:

            def extended_past_its_first_lease():
                [leased] = (m for m in connection.browse(queue, state="leased") if m.id == message.id)
                return (leased.lease_expires_at - message.lease_expires_at).total_seconds() > 1.5

            eventually(extended_past_its_first_lease)
            outlived.set()
            stop.set()
        handled.append((message.delivery_count, message.lease_lost))

    connection.listen(queue, handle, stop=stop, lease=1.5)
    assert (handled, counts(), caplog.messages) == ([(1, False), (1, False)], {}, [])


async def test_an_async_handler_acks_and_sends(url, database_url, queue, connection):
    stop = asyncio.Event()
    async with postern.AsyncConnection(url) as client, await psycopg.AsyncConnection.connect(database_url) as db:

        async def handle(message):
            stop.set()
            async with db.transaction():
                await postern.sql.ack_async(db, message)
                await postern.sql.send_async(db, queue, f"after {message.body}", delay=3600)

        await client.send(queue, "a")
        await client.listen(queue, handle, stop=stop)
        with pytest.raises(TypeError, match="async"):
            postern.sql.ack(db, postern.Message())
    assert [message.body for message in connection.browse(queue, state="scheduled")] == ["after a"]


def test_psycopg_is_not_imported():
    program = "import postern, sys; print('psycopg' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], cwd=Path(postern.__path__[0]).parent) == b"False\n"
