"""One connection on the gateways."""

from collections.abc import Callable


class Link:
    """A keeper replaces a link that is lost."""

    def __init__(self, id: str) -> None:
        self.id = id
        self.ended = False
        self.on_end: dict[str, Callable[[], None]] = {}
        """What to call for each receipt that is held through it."""

    def end(self) -> None:
        self.ended = True
        for callback in list(self.on_end.values()):
            callback()
