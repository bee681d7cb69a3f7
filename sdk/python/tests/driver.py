"""Carries out the steps of ../../conformance/scenarios.json, which the Go test there sends as lines of JSON.

It judges nothing: each line out says what happened. Its arguments are a face, threads or asyncio, and gateways' URLs.
Steps come one at a time, so it does no harm that the synchronous face blocks the driver's own event loop.
"""

import asyncio
import contextlib
import inspect
import io
import json
import logging
import signal
import sys
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import postern


async def settled(result):
    return await result if inspect.isawaitable(result) else result


def label(message):
    if message.body_type == "object":
        return message.body_type
    return f"{message.body}#{message.delivery_count}" if message.redelivered else message.body


def error_name(error):
    if isinstance(error, postern.PosternError):
        return f"rolled_back {error.code}" if isinstance(error, postern.RolledBackError) else error.code
    return repr(error)


def fields_of(body, step):
    return {
        "properties": {"name": body},
        "group_id": step.get("group"),
        "dedup_id": body if step.get("dedup") else None,
        "priority": 99 if body == "bad" else None,
    }


class Driver:
    """The steps. A subclass has what differs between the faces."""

    def __init__(self, urls):
        self.urls = urls
        self.connections, self.sessions, self.consumers, self.receipts = {}, {}, {}, {}
        self.stops = defaultdict(self.Event)
        self.gate = self.Event()
        self.listeners = []
        self.heard, self.running, self.most_at_once = [], [], 0
        self.key, self.key_calls = None, 0
        self.log = io.StringIO()
        logging.getLogger("postern").addHandler(logging.StreamHandler(self.log))

    def fetch_key(self):
        self.key_calls += 1
        return self.key

    def connection(self, name):
        if name not in self.connections:
            self.connections[name] = self.Connection(self.urls, self.key and self.fetch_key, retry_for=2, timeout=5)
        return self.connections[name]

    @contextlib.contextmanager
    def handling(self, message, step):
        self.receipts[label(message)] = message.receipt
        self.running.append(message.id)
        self.most_at_once = max(self.most_at_once, len(self.running))
        self.heard.append(f"{step['connection']}: {label(message)}" if "connection" in step else label(message))
        try:
            yield
        finally:
            self.running.remove(message.id)
        match message.body, message.redelivered:
            case "fail", False:
                raise ValueError("it failed")
            case "panic", False:
                raise self.Panic
            case "dead", _:
                raise postern.DeadLetter("it can never work")
            case "retry", False:
                raise postern.RetryAfter(1)

    def in_background(self, listening):
        async def listen():
            try:
                await listening
            except postern.PosternError as error:
                self.heard.append(error_name(error))

        self.listeners.append(asyncio.create_task(listen()))

    async def run(self, step):
        if step["do"] == "key":
            [self.key] = step["bodies"]
            return None
        name, path, selector = step.get("connection"), step.get("path"), step.get("selector")
        connection, session = self.connection(name), self.sessions.get(step.get("session"))
        messages = [postern.Outgoing(body, **fields_of(body, step)) for body in step.get("bodies", [])]
        wait = step["wait_ms"] / 1000 if "wait_ms" in step else None
        match step["do"]:
            case "connect":
                timeout = step.get("timeout_ms", 10_000) / 1000
                await settled(connection.open(timeout=timeout, client_id=step.get("client_id")))
            case "disconnect":
                await settled(connection.close())
            case "id":
                return [connection.id or ""]
            case "receipt":
                return [self.receipts[step["bodies"][0]]]
            case "reported" | "reported_loss":
                return [json.dumps(step.get("bodies", ["connection_lost"])[0] in self.log.getvalue())]
            case "key_calls" | "most_at_once" as count:
                return [str(getattr(self, count))]
            case "put":
                await settled(connection.put(path, **step.get("settings", {})))
            case "get":
                described = await settled(connection.get(path))
                return [str(described[field]) for field in ("path", "lease_ms") if field in described]
            case "delete":
                await settled(connection.delete(path))
            case "temporary_queue" | "temporary_topic" as method:
                return [await settled(getattr(connection, method)())]
            case "open":
                self.sessions[step["session"]] = connection.session(step["mode"])
            case "acknowledge" | "recover" | "commit" | "rollback" | "close" as method:
                await settled(getattr(session, method)())
            case "send":
                await settled((session or connection).send_all(path, messages))
            case "apply_nothing":
                await settled(connection.call("PUT", "settings", {}))
            case "send_each":
                return await self.send_each(connection, step)
            case "receive":
                if "consumer" not in step or step["consumer"] not in self.consumers:
                    self.consumers[step.get("consumer")] = session.consumer(path, selector=selector)
                message = await settled(self.consumers[step.get("consumer")].receive(wait))
                return message and [label(message)]
            case "close_consumer":
                await settled(self.consumers[step["consumer"]].close())
            case "listen":
                handler, stop = self.handler(connection, step), self.stops[name]
                if session:
                    self.in_background(self.start(session.consumer(path).listen, handler, stop=stop))
                else:
                    self.in_background(self.start(connection.listen, path, handler, step.get("concurrency", 16), stop))
            case "subscribe":
                options = {"selector": selector, "on_gap": lambda: self.heard.append("gap"), "stop": self.stops[name]}
                await self.subscribe(connection.subscribe(path, **options))
            case "heard":
                return self.heard.copy()
            case "open_gate":
                self.gate.set()
            case "stop":
                self.stops.pop(name).set()
            case "join":
                await asyncio.gather(*self.listeners)
            case "request":
                replies = connection.request_all(path, messages, replies=step.get("replies"), wait=wait or 30)
                return sorted(map(label, await settled(replies)))
            case "browse":
                return await self.labels(connection.browse(path, selector=selector))
            case "relay_typed":
                message = await settled(connection.session().consumer(path, typed=True).receive())
                await settled(connection.send(path, "relayed", properties=message.properties))
            case "round_trip":
                return await round_trip(connection, path)
            case unknown:
                raise ValueError(f"unknown step {unknown}")
        return None


class Threads(Driver):
    Connection, Event, Panic = postern.Connection, threading.Event, SystemExit
    threads = ThreadPoolExecutor(100)

    def start(self, function, *args, **options):
        return asyncio.wrap_future(self.threads.submit(function, *args, **options))

    def handler(self, connection, step):
        def handle(message):
            with self.handling(message, step):
                if "work_ms" in step:
                    time.sleep(step["work_ms"] / 1000)
                if label(message).startswith("hold"):
                    self.gate.wait()
                if message.body == "until lost":
                    while not message.lease_lost:
                        time.sleep(0.01)
                    self.heard.append("lost")
            if message.reply_to:
                connection.reply(message, f"re {message.body}")

        return handle

    async def subscribe(self, subscription):
        entered = contextlib.ExitStack()
        messages = entered.enter_context(subscription)

        def collect():
            with entered:
                for message in messages:
                    self.heard.append(label(message))

        self.in_background(self.start(collect))

    async def labels(self, messages):
        return [label(message) for message in messages]

    async def send_each(self, connection, step):
        def send(body):
            try:
                if body == "impatient":
                    signal.signal(signal.SIGALRM, signal.default_int_handler)
                    signal.setitimer(signal.ITIMER_REAL, 0.05)
                return connection.send(step["path"], body, **fields_of(body, step)).id
            except KeyboardInterrupt:
                return "cancelled"
            except postern.PosternError as error:
                return error_name(error)

        # Only a call on the main thread can be interrupted.
        sends = [None if body == "impatient" else self.start(send, body) for body in step["bodies"]]
        sends = [sending or send("impatient") for sending in sends]
        return [await settled(sending) for sending in sends]


class Asyncio(Driver):
    Connection, Event, Panic = postern.AsyncConnection, asyncio.Event, AssertionError

    def start(self, function, *args, **options):
        return function(*args, **options)

    def handler(self, connection, step):
        async def handle(message):
            with self.handling(message, step):
                if "work_ms" in step:
                    await asyncio.sleep(step["work_ms"] / 1000)
                if label(message).startswith("hold"):
                    await self.gate.wait()
                if message.body == "until lost":
                    try:
                        await asyncio.Event().wait()
                    finally:
                        self.heard.append("lost" if message.lease_lost else "cancelled")
            if message.reply_to:
                await connection.reply(message, f"re {message.body}")

        return handle

    async def subscribe(self, subscription):
        entered = contextlib.AsyncExitStack()
        messages = await entered.enter_async_context(subscription)

        async def collect():
            async with entered:
                async for message in messages:
                    self.heard.append(label(message))

        self.in_background(collect())

    async def labels(self, messages):
        return [label(message) async for message in messages]

    async def send_each(self, connection, step):
        async def send(body):
            try:
                async with asyncio.timeout(0.05 if body == "impatient" else None):
                    return (await connection.send(step["path"], body, **fields_of(body, step))).id
            except TimeoutError:
                return "cancelled"
            except postern.PosternError as error:
                return error_name(error)

        return await asyncio.gather(*map(send, step["bodies"]))


async def round_trip(connection, path):
    """Sends a value of each kind, and names those that come back unchanged."""
    fields = {
        "properties": {"long": 2**63 - 1, "small": -7, "double": 2.0, "text": "é\n", "flag": True},
        "priority": 0,
        "expires_at": datetime(2100, 1, 1, tzinfo=UTC),
        "origin": postern.Origin("ID:elsewhere"),
    }
    consumer = connection.session().consumer(path)
    unchanged = []
    for body in (None, "a\0é<", b"\0\xff" * (4 << 20), {"id": 2**53 + 1, "list": [1.5, "x"]}):
        sent = await settled(connection.send(path, body, **fields))
        stored = postern.Message.from_json(await settled(connection.call("GET", f"messages/{sent.id}")))
        message = await settled(consumer.receive())
        same = body == message.body == stored.body and all(getattr(message, name) == fields[name] for name in fields)
        if same and all(type(message.properties[name]) is type(v) for name, v in fields["properties"].items()):
            unchanged.append(message.body_type)
    return unchanged


async def main(face, *urls):
    driver = {"threads": Threads, "asyncio": Asyncio}[face](urls)
    while line := await asyncio.to_thread(sys.stdin.readline):
        try:
            outcome = {"got": await driver.run(json.loads(line))}
        except Exception as error:
            outcome = {"error": error_name(error)}
        print(json.dumps(outcome), flush=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
