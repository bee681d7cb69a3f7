"""Sends and consumes as a user of the synchronous SDK, or of pika, would. See ../../README.md for its commands."""

import contextlib
import functools
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import pika
from flow import PREFETCH, SENDERS, Flow
from pika.adapters.blocking_connection import BlockingChannel

import postern

Send = Callable[[str], object]


@contextlib.contextmanager
def in_background(work: Callable[[], object], stop: Callable[[], object]) -> Iterator[None]:
    with ThreadPoolExecutor() as thread:
        working = thread.submit(work)
        try:
            yield
        finally:
            stop()
            working.result()


@contextlib.contextmanager
def use_postern(url: str, queue: str, flow: Flow) -> Iterator[list[Send]]:
    path, stop = f"queues/{queue}", threading.Event()
    with (
        postern.Connection(url) as connection,
        in_background(lambda: connection.listen(path, lambda m: flow.deliver(m.body), stop=stop), stop.set),
    ):
        yield [functools.partial(connection.send, path)] * SENDERS


@contextlib.contextmanager
def use_rabbitmq(url: str, queue: str, flow: Flow) -> Iterator[list[Send]]:
    """Each thread has a connection of its own, as pika requires."""
    persistent = pika.BasicProperties(delivery_mode=pika.DeliveryMode.Persistent)

    def connect() -> BlockingChannel:
        return opened.enter_context(pika.BlockingConnection(pika.URLParameters(url))).channel()

    def sender() -> Send:
        out = connect()
        out.confirm_delivery()
        return lambda body: out.basic_publish("", queue, body.encode(), persistent)

    def handle(_: BlockingChannel, delivery: pika.spec.Basic.Deliver, __: pika.BasicProperties, body: bytes) -> None:
        flow.deliver(body.decode())
        channel.basic_ack(delivery.delivery_tag or 0)

    with contextlib.ExitStack() as opened:
        channel = connect()
        channel.basic_qos(prefetch_count=PREFETCH)
        channel.basic_consume(queue, handle)
        stop = functools.partial(channel.connection.add_callback_threadsafe, channel.stop_consuming)
        with in_background(channel.start_consuming, stop):
            yield [sender() for _ in range(SENDERS)]


def keep_sending(flow: Flow, send: Send) -> None:
    while flow.running():
        if flow.backed_up():
            time.sleep(0.005)
        else:
            send(flow.next_body())


def main(system: str, url: str, queue: str) -> None:
    flow = Flow()
    use = {"postern": use_postern, "rabbitmq": use_rabbitmq}[system]
    with use(url, queue, flow) as senders, ThreadPoolExecutor(SENDERS) as threads:
        for command in sys.stdin:
            flow.begin(command)
            for sending in [threads.submit(keep_sending, flow, send) for send in senders]:
                sending.result()
            while not flow.all_arrived():
                time.sleep(0.001)
            flow.report()


if __name__ == "__main__":
    main(*sys.argv[1:])
