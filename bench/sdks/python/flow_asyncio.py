"""Sends and consumes as a user of the asyncio SDK, or of aio-pika, would. See ../../README.md for its commands."""

import asyncio
import contextlib
import sys
from collections.abc import AsyncIterator, Awaitable, Callable

import aio_pika
from flow import PREFETCH, SENDERS, Flow

import postern

Send = Callable[[str], Awaitable[object]]


@contextlib.asynccontextmanager
async def use_postern(url: str, queue: str, flow: Flow) -> AsyncIterator[Send]:
    async def handle(message: postern.Message) -> None:
        flow.deliver(message.body)

    path, stop = f"queues/{queue}", asyncio.Event()
    async with postern.AsyncConnection(url) as connection, asyncio.TaskGroup() as tasks:
        tasks.create_task(connection.listen(path, handle, stop=stop))
        yield lambda body: connection.send(path, body)
        stop.set()


@contextlib.asynccontextmanager
async def use_rabbitmq(url: str, queue: str, flow: Flow) -> AsyncIterator[Send]:
    """All senders share a channel, so that the broker can confirm several at once."""

    async def handle(message: aio_pika.abc.AbstractIncomingMessage) -> None:
        flow.deliver(message.body.decode())
        await message.ack()

    async def send(body: str) -> None:
        message = aio_pika.Message(body.encode(), delivery_mode=aio_pika.DeliveryMode.PERSISTENT)
        await out.default_exchange.publish(message, queue)

    async with await aio_pika.connect(url) as sending, await aio_pika.connect(url) as receiving:
        out = await sending.channel(publisher_confirms=True)
        async with receiving.channel() as channel:
            await channel.set_qos(PREFETCH)
            await (await channel.get_queue(queue)).consume(handle)
            yield send


async def keep_sending(flow: Flow, send: Send) -> None:
    while flow.running():
        if flow.backed_up():
            await asyncio.sleep(0.005)
        else:
            await send(flow.next_body())


async def main(system: str, url: str, queue: str) -> None:
    flow = Flow()
    async with {"postern": use_postern, "rabbitmq": use_rabbitmq}[system](url, queue, flow) as send:
        while command := await asyncio.to_thread(sys.stdin.readline):
            flow.begin(command)
            await asyncio.gather(*(keep_sending(flow, send) for _ in range(SENDERS)))
            while not flow.all_arrived():  # noqa: ASYNC110 - an event would cost each delivery something
                await asyncio.sleep(0.001)
            flow.report()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
