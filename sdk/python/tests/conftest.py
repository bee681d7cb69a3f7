"""These tests find a gateway and its database through the environment. This starts both, and runs them:

scripts/test ./sdk/conformance -run TestPython -v
"""

import asyncio
import inspect
import os
import uuid

import pytest

import postern


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Runs an async test in a loop of its own."""
    test = pyfuncitem.obj
    if not inspect.iscoroutinefunction(test):
        return None
    arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters}
    asyncio.run(asyncio.wait_for(test(**arguments), 30))
    return True


@pytest.fixture
def url():
    return os.environ["POSTERN_URL"]


@pytest.fixture
def database_url():
    return os.environ["DATABASE_URL"]


@pytest.fixture
def connection(url):
    with postern.Connection(url) as connection:
        yield connection


@pytest.fixture
def queue(connection):
    """Nothing comes back to it by itself while a test runs."""
    hour = 3_600_000
    return connection.put(f"queues/{uuid.uuid4()}", lease_ms=hour, backoff={"min_ms": hour, "max_ms": hour})["path"]


@pytest.fixture
def counts(connection, queue):
    """Returns the queue's counts that are not 0."""

    def counts():
        counts = connection.get(queue)["counts"]
        return {state: counts[state] for state in ("ready", "scheduled", "leased", "dead") if counts[state]}

    return counts
