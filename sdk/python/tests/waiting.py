import time

PATIENCE = 20


def eventually(condition):
    """Waits for a change on the gateway, which nothing announces."""
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
