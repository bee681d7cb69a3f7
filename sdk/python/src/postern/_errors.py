"""The errors that calls raise, and the log of those that have no caller."""

import logging

log = logging.getLogger("postern")


class PosternError(Exception):
    """A gateway's refusal, or the lack of any response.

    When no gateway responds, `code` is "outcome_unknown" if the call may have taken effect, else "unavailable".
    """

    def __init__(self, code: str, detail: str, status: int | None = None, position: int | None = None) -> None:
        super().__init__(code, detail)
        self.code = code
        self.detail = detail
        self.status = status
        """The HTTP status, if there was a response."""
        self.position = position
        """With "invalid_selector", the place of the fault in characters, from 1."""
        self.after_unknown = False
        """Whether this refusal followed a try that may have taken effect."""

    def __str__(self) -> str:
        return f"{self.detail} ({self.code})"


class RolledBackError(PosternError):
    """A commit certainly did not happen. `code` says why."""


class IllegalStateError(PosternError):
    """The session's mode, or a close, forbids the call."""

    def __init__(self, detail: str) -> None:
        super().__init__("illegal_state", detail)
        self.args = (detail,)  # what copy and pickle pass to the constructor


def invalid(detail: str) -> PosternError:
    return PosternError("invalid", detail)


def passing(error: PosternError) -> bool:
    """Whether the error may go away by itself."""
    return error.code in ("unavailable", "outcome_unknown")


def curable(error: PosternError) -> bool:
    """Whether work in the background should try again after the error."""
    return passing(error) or error.code in ("internal", "connection_lost")
