"""Times and lengths of time, as a gateway writes them."""

import math
from datetime import datetime, timedelta

from ._errors import invalid

Duration = float | timedelta


def seconds(duration: Duration) -> float:
    return duration.total_seconds() if isinstance(duration, timedelta) else duration


def millis(duration: Duration) -> int:
    """Never rounds a short duration down to 0, which often means never."""
    length = seconds(duration)
    if not math.isfinite(length):
        raise invalid(f"{length} is not a length of time")
    return max(round(length * 1000), 1) if length > 0 else math.floor(length * 1000)


def instant(time: datetime) -> str:
    if time.utcoffset() is None:
        raise invalid(f"{time} has no time zone; give it one, as datetime.now(UTC) does")
    return time.isoformat()
