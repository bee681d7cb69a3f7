"""What the two programs share: numbered messages, and the count of those that have arrived."""

import itertools
import json
import time

SENDERS = 64
MAX_BACKLOG = 10_000
PREFETCH = 200
PATIENCE = 30


class Flow:
    """Is safe for threads, since each change is one operation on a built-in type."""

    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._underway: set[int] = set()
        self._arrived: list[int] = []
        self._twice: list[int] = []
        self._start = self._end = 0.0

    def begin(self, command: str) -> None:
        name, seconds = command.split()
        if name != "flow":
            raise ValueError(f"{name} is not a command")
        self._arrived.clear()
        self._start = time.monotonic()
        self._end = self._start + float(seconds)

    def running(self) -> bool:
        return time.monotonic() < self._end

    def backed_up(self) -> bool:
        return len(self._underway) > MAX_BACKLOG

    def next_body(self) -> str:
        number = next(self._numbers)
        self._underway.add(number)
        return f"{number:012}".ljust(256)

    def deliver(self, body: str) -> None:
        number = int(body[:12])
        try:
            self._underway.remove(number)
        except KeyError:
            self._twice.append(number)
        self._arrived.append(number)

    def all_arrived(self) -> bool:
        if self._twice:
            raise RuntimeError(f"message {self._twice[0]} arrived twice")
        if time.monotonic() > self._end + PATIENCE:
            raise RuntimeError("some messages did not arrive")
        return not self._underway

    def report(self) -> None:
        print(json.dumps({"count": len(self._arrived), "seconds": time.monotonic() - self._start}), flush=True)
