import contextvars
import gc
import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from waiting import PATIENCE, eventually

import postern


@pytest.mark.parametrize("merge", [True, False])
def test_each_thread_gets_its_own_id(url, queue, merge):
    with postern.Connection(url, merge=merge) as connection, ThreadPoolExecutor(32) as threads:
        ids = list(threads.map(lambda n: connection.send(queue, n).id, range(200)))
        assert {message.id: message.body for message in connection.browse(queue)} == {id: n for n, id in enumerate(ids)}


def test_handlers_block_side_by_side_in_the_callers_context(connection, queue, counts):
    tenant, seen = contextvars.ContextVar("tenant"), []
    stop = threading.Event()
    together = threading.Barrier(50, action=stop.set)

    def handle(_):
        seen.append(tenant.get())
        tenant.set("changed")
        together.wait(PATIENCE)

    tenant.set("acme")
    connection.send_all(queue, [postern.Outgoing()] * 50)
    connection.listen(queue, handle, concurrency=50, stop=stop)
    assert (seen, counts()) == (["acme"] * 50, {})


def test_an_async_handler_acks_nothing(connection, queue, counts):
    async def handle(_):
        pass

    connection.send(queue, "a")
    with pytest.raises(TypeError, match="AsyncConnection"):
        connection.listen(queue, handle)
    stop = threading.Event()
    connection.listen(queue, lambda message: stop.set() or handle(message), stop=stop)
    assert counts() == {"scheduled": 1}


def test_a_failure_is_logged_with_its_id_and_traceback(connection, queue, caplog):
    stop = threading.Event()

    def handle(_):
        stop.set()
        raise ValueError("odd \0 text \ud800")

    sent = connection.send(queue, "a")
    connection.listen(queue, handle, stop=stop)
    [record] = caplog.records
    assert (record.name, record.message_id, record.exc_info[0]) == ("postern", sent.id, ValueError)
    [message] = connection.browse(queue, state="scheduled")
    assert message.last_error.startswith("ValueError: odd")
    caplog.clear()


def test_a_handler_may_close_the_connection(connection, queue, counts):
    connection.send(queue, "a")
    connection.listen(queue, lambda _: connection.close())
    assert counts() == {}


def test_a_call_from_a_log_handler_fails_instead_of_hanging(connection, queue):
    stop, refusals = threading.Event(), []

    class Forwarder(logging.Handler):
        def emit(self, record):
            stop.set()
            try:
                connection.send(queue, record.getMessage())
            except postern.IllegalStateError as error:
                refusals.append(error.code)

    connection.send(queue, "a")
    logging.getLogger("postern").addHandler(forwarder := Forwarder())
    try:
        connection.listen(queue, lambda _: 1 / 0, stop=stop)
    finally:
        logging.getLogger("postern").removeHandler(forwarder)
    assert refusals == ["illegal_state"]


def test_collection_closes_a_session_and_then_its_connection(url, connection, queue, counts):
    connection.send(queue, "a")
    forgotten = postern.Connection(url)
    forgotten.open(timeout=300)
    id, consumer = forgotten.id, forgotten.session("client").consumer(queue)
    gc.collect()
    assert consumer.receive().body == "a"

    del consumer
    gc.collect()
    eventually(lambda: counts() == {"ready": 1})

    def is_open():
        return id in (item["id"] for item in connection.call("GET", "connections")["items"])

    assert is_open()
    del forgotten
    gc.collect()
    eventually(lambda: not is_open())
