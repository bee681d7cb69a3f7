"""Signals, forks and exits, each in a process of its own."""

import contextlib
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from waiting import PATIENCE, eventually

import postern

PRELUDE = """
import asyncio, os, signal, sys, threading, postern
url, queue = sys.argv[1:]
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
"""


class Program:
    def __init__(self, process):
        self.process = process

    def says(self):
        return self.process.stdout.readline().strip()

    def ctrl_c(self):
        self.process.send_signal(signal.SIGINT)

    def finish(self):
        """Ends its input, and returns the rest of its output, complaints included."""
        self.process.stdin.close()
        self.process.wait(PATIENCE)
        return self.process.stdout.read()


@pytest.fixture
def start(url, queue):
    with contextlib.ExitStack() as started:

        def start(source, url=url):
            process = subprocess.Popen(
                [sys.executable, "-u", "-c", PRELUDE + textwrap.dedent(source), url, queue],
                cwd=Path(postern.__path__[0]).parent,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            started.enter_context(process)
            started.callback(process.kill)
            return Program(process)

        yield start


def test_ctrl_c_lets_handlers_finish(start, connection, queue, counts):
    connection.send(queue, "a")
    program = start("""
        interrupted = threading.Event()
        def on_ctrl_c(*_):
            interrupted.set()
            raise KeyboardInterrupt
        signal.signal(signal.SIGINT, on_ctrl_c)
        def handle(message):
            print(message.body)
            interrupted.wait()
            connection.send(queue, "from the handler", delay=3600)
            print("finished")
        connection = postern.Connection(url)
        try:
            connection.listen(queue, handle)
        except KeyboardInterrupt:
            print("interrupted")
    """)
    assert program.says() == "a"
    program.ctrl_c()
    assert program.finish() == "finished\ninterrupted\n"
    assert counts() == {"scheduled": 1}


def test_a_second_ctrl_c_leaves_a_handler_that_hangs(start, connection, queue, counts):
    connection.send(queue, "a")
    program = start("""
        def on_ctrl_c(*_):
            print("signal")
            raise KeyboardInterrupt
        signal.signal(signal.SIGINT, on_ctrl_c)
        def handle(message):
            print(message.body)
            threading.Event().wait()
        connection = postern.Connection(url)
        connection.open(timeout=300)
        try:
            connection.listen(queue, handle)
        except KeyboardInterrupt:
            print("interrupted")
    """)
    assert program.says() == "a"
    program.ctrl_c()
    assert program.says() == "signal"
    assert counts() == {"leased": 1}
    program.ctrl_c()
    assert program.finish() == "signal\ninterrupted\n"
    assert counts() == {"ready": 1}


def test_a_signal_can_set_stop(start, connection, queue, counts):
    connection.send(queue, "a")
    program = start("""
        stop = threading.Event()
        signal.signal(signal.SIGTERM, lambda *_: stop.set())
        postern.Connection(url).listen(queue, lambda message: print(message.body), stop=stop)
        print("stopped")
    """)
    assert program.says() == "a"
    program.process.terminate()
    assert (program.finish(), counts()) == ("stopped\n", {})


def test_ctrl_c_in_asyncio_hands_the_message_back(start, connection, queue, counts):
    connection.send(queue, "a")
    program = start("""
        async def handle(message):
            print(message.body)
            await asyncio.Event().wait()
        async def main():
            async with postern.AsyncConnection(url) as connection:
                await connection.listen(queue, handle)
        try:
            asyncio.run(main())
        except KeyboardInterrupt:
            print("interrupted")
    """)
    assert program.says() == "a"
    program.ctrl_c()
    assert program.finish().endswith("the handler was cancelled\ninterrupted\n")
    assert counts() == {"ready": 1}


def test_asyncio_ends_with_a_listener_and_a_connection_forgotten(start, connection, queue, counts):
    connection.send(queue, "a")
    program = start("""
        async def main():
            began = asyncio.Event()
            async def handle(message):
                began.set()
                await asyncio.Event().wait()
            connection = postern.AsyncConnection(url)
            await connection.open()
            listening = asyncio.create_task(connection.listen(queue, handle))
            await began.wait()
        asyncio.run(main())
        print("ended")
    """)
    assert program.finish().splitlines()[1:] == ["ended"]
    eventually(lambda: counts() == {"ready": 1})  # the receive that was cut off may have to release it
    assert [message.delivery_count for message in connection.browse(queue)] == [1]


@pytest.mark.parametrize("opening", ["connection.open(timeout=300)", ""])
@pytest.mark.parametrize(("mode", "left"), [("client", {"ready": 1}), ("dups_ok", {})])
def test_an_exit_closes_what_was_forgotten(start, connection, queue, counts, opening, mode, left):
    connection.send(queue, "a")
    program = start(f"""
        connection = postern.Connection(url)
        {opening}
        session = connection.session("{mode}")
        print(session.consumer(queue).receive().body)
    """)
    assert (program.finish(), counts()) == ("a\n", left)


def test_a_listener_outlives_the_main_thread(start, url, connection, queue, counts):
    source = """
        stop = threading.Event()
        def listen():
            threading.main_thread().join()
            postern.Connection(url).listen(queue, lambda message: (print(message.body), stop.set()), stop=stop)
        threading.Thread(target=listen).start()
    """
    connection.send(queue, "a")
    # A name has to be looked up, which also takes a thread.
    assert start(source, url.replace("127.0.0.1", "localhost")).finish() == "a\n"
    assert counts() == {}


def test_a_forked_child_sends_and_leaves_its_parent_alone(start, connection, queue, counts):
    connection.send(queue, "a")
    program = start("""
        import gc, warnings
        warnings.simplefilter("ignore", DeprecationWarning)  # about forking with threads
        connection = postern.Connection(url)
        connection.open()
        with connection.session("client") as session:
            session.consumer(queue).receive()
            if os.fork() == 0:
                print(connection.id)
                connection.send(queue, "from the child")
                try:
                    session.acknowledge()
                except postern.IllegalStateError:
                    print("refused")
                del connection
                gc.collect()
                sys.exit()
            os.wait()
            print(session.consumer(queue).receive().body)
            session.acknowledge()
    """)
    assert (program.finish(), counts()) == ("None\nrefused\nfrom the child\n", {})
