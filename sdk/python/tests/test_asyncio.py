import asyncio
import contextlib

import pytest

import postern


async def cancel(task):
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


async def test_a_send_cancelled_before_its_turn_is_never_made(url, queue):
    async with postern.AsyncConnection(url) as connection:
        first, second, third = (asyncio.create_task(connection.send(queue, body)) for body in "abc")
        await asyncio.sleep(0)
        await cancel(second)
        await asyncio.gather(first, third)
        assert [message.body async for message in connection.browse(queue)] == ["a", "c"]


async def test_sends_beyond_one_request_keep_their_order(url, queue):
    bodies = [*range(2100), *(letter * 200_000 for letter in "abcdef")]
    async with postern.AsyncConnection(url) as connection:
        ids = [sent.id for sent in await asyncio.gather(*(connection.send(queue, body) for body in bodies))]
        assert ids == sorted(set(ids))
        assert (await connection.call("GET", f"messages/{ids[-1]}"))["body"] == bodies[-1]


@pytest.mark.parametrize("in_session", [False, True])
async def test_cancelling_a_listener_cancels_its_handler(url, queue, in_session):
    began, cleaned_up = asyncio.Event(), []

    async def handle(message):
        began.set()
        try:
            await asyncio.Event().wait()
        finally:
            await connection.send(queue, "cleaned up")
            cleaned_up.append(message.body)

    async with postern.AsyncConnection(url) as connection:
        await connection.send(queue, "a")
        consumer = connection.session().consumer(queue)
        listening = asyncio.create_task(consumer.listen(handle) if in_session else connection.listen(queue, handle))
        await began.wait()
        await cancel(listening)
        assert cleaned_up == ["a"]
        assert [message.body async for message in connection.browse(queue)] == ["a", "cleaned up"]


@pytest.mark.parametrize("mode", ["auto", "client"])
async def test_a_receive_cancelled_at_any_moment_loses_nothing(url, queue, counts, mode):
    async with postern.AsyncConnection(url) as connection, connection.session(mode) as session:
        await connection.send_all(queue, map(postern.Outgoing, range(10)))
        consumer, got, patience, cancelled = session.consumer(queue), [], 0.0001, 0
        while len(got) < 10:
            try:
                async with asyncio.timeout(patience):
                    message = await consumer.receive()
            except TimeoutError:
                patience, cancelled = patience * 2, cancelled + 1
            else:
                got.append((message.body, message.delivery_count))
                patience = 0.0001
        await session.acknowledge()
    assert cancelled >= 10
    assert (sorted(got), counts()) == ([(n, 1) for n in range(10)], {})


async def test_a_cancelled_commit_goes_on(url, queue):
    async with postern.AsyncConnection(url) as connection, connection.session("transacted") as session:
        await session.send(queue, "a")
        committing = asyncio.create_task(session.commit())
        await asyncio.sleep(0)
        await cancel(committing)
        assert (await session.consumer(queue).receive()).body == "a"


async def test_a_subscription_resumes_after_a_cancelled_wait(url):
    async with postern.AsyncConnection(url) as connection:
        topic = await connection.temporary_topic()
        async with connection.subscribe(topic) as messages:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(anext(messages), 0.01)
            await connection.send(topic, "a\u2028b\x85c")
            assert (await anext(messages)).body == "a\u2028b\x85c"


async def test_close_ends_a_subscription_that_waits(url):
    async with postern.AsyncConnection(url) as connection:
        topic = await connection.temporary_topic()
        async with connection.subscribe(topic) as messages:
            waiting = asyncio.ensure_future(anext(messages, "the end"))
            await connection.close()
            assert await waiting == "the end"


async def test_a_key_function_that_fails_is_tried_again(url, queue):
    keys = [""]

    async def key():
        return keys.pop(1)

    async with postern.AsyncConnection(url, key) as connection:
        with pytest.raises(postern.PosternError, match="cannot get a key") as failure:
            await connection.send(queue, "a")
        assert (failure.value.code, type(failure.value.__cause__)) == ("unavailable", IndexError)
        keys.append("")
        await connection.send(queue, "b")
        assert [message.body async for message in connection.browse(queue)] == ["b"]


def test_a_second_loop_is_refused(url, queue):
    connection = postern.AsyncConnection(url)

    async def send():
        async with connection:
            await connection.send(queue, "a")

    asyncio.run(send())
    with pytest.raises(postern.IllegalStateError, match="another event loop"):
        asyncio.run(send())
