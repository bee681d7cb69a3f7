"""Sends and consumes as a user of the synchronous SDK, or of pika, would. See ../../README.md for its commands."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any

import pika
from flow import PREFETCH, SENDERS, Flow

import postern

Send = Callable[[str], object]


@contextlib.contextmanager
def use_postern(url: str, queue: str, flow: Flow) -> Iterator[Send]:
    path, stop = f"queues/{queue}", threading.Event()
    with ThreadPoolExecutor() as thread, postern.Connection(url) as connection:
        listening = thread.submit(connection.listen, path, lambda message: flow.deliver(message.body), stop=stop)
        yield lambda body: connection.send(path, body)
        stop.set()
        listening.result()


@contextlib.contextmanager
def use_rabbitmq(url: str, queue: str, flow: Flow) -> Iterator[Send]:
    """All senders share a channel, so that the broker can confirm several at once.

    That is about twice as fast as a BlockingConnection for each thread.
    """
    persistent = pika.BasicProperties(delivery_mode=pika.DeliveryMode.Persistent)
    unconfirmed: dict[int, SimpleQueue[bool]] = {}

    def send(body: str) -> None:
        answer: SimpleQueue[bool] = SimpleQueue()
        out.basic_publish(
            "", queue, body.encode(), persistent, on_publish=lambda tag: unconfirmed.update({tag: answer})
        )
        if not answer.get():
            raise RuntimeError("RabbitMQ did not confirm a message")

    def confirm(frame: Any) -> None:
        last = frame.method.delivery_tag
        for tag in [tag for tag in list(unconfirmed) if tag <= last] if frame.method.multiple else [last]:
            unconfirmed.pop(tag).put(isinstance(frame.method, pika.spec.Basic.Ack))

    def handle(_: object, delivery: Any, __: object, body: bytes) -> None:
        flow.deliver(body.decode())
        channel.basic_ack(delivery.delivery_tag)

    with pika.Connection(pika.URLParameters(url)) as sending, pika.Connection(pika.URLParameters(url)) as receiving:
        out, channel = sending.channel(), receiving.channel()
        out.confirm_delivery(confirm)
        channel.basic_qos(prefetch_count=PREFETCH)
        channel.basic_consume(queue, handle)
        yield send


def keep_sending(flow: Flow, send: Send) -> None:
    while flow.running():
        if flow.backed_up():
            time.sleep(0.005)
        else:
            send(flow.next_body())


def main(system: str, url: str, queue: str) -> None:
    flow = Flow()
    use = {"postern": use_postern, "rabbitmq": use_rabbitmq}[system]
    with use(url, queue, flow) as send, ThreadPoolExecutor(SENDERS) as threads:
        for command in sys.stdin:
            flow.begin(command)
            for sending in [threads.submit(keep_sending, flow, send) for _ in range(SENDERS)]:
                sending.result()
            while not flow.all_arrived():
                time.sleep(0.001)
            flow.report()


if __name__ == "__main__":
    main(*sys.argv[1:])
