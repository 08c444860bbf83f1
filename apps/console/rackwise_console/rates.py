"""How often each visitor may ask, and how often the open pages should refresh."""

from collections.abc import Callable

from rackwise import UnavailableError
from rackwise.runtime.timing.buckets import Buckets
from rackwise_console import limits


class Rate:
    """Refuses a visitor who asks too often."""

    def __init__(self, per_second: float, burst: int, what: str, clock: Callable[[], float]) -> None:
        self._per_second, self._burst, self._what, self._clock = per_second, burst, what, clock
        self._buckets = Buckets(limits.MAX_RATE_KEYS)

    def take(self, key: str) -> None:
        now = self._clock()
        if self._buckets.owed_seconds(key, now) * self._per_second + 1 > self._burst:
            message = f"too many {self._what}: the limit is {self._per_second:g} a second. Try again in a moment"
            raise UnavailableError(message, reason="CALLER_LIMIT")
        self._buckets.spend(key, 1 / self._per_second, now)


class Pace:
    """Spaces all pages' refreshes by what they cost, so that watching a fleet does not slow its grants."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._paid_at = 0.0

    def pause_after(self, work_seconds: float) -> float:
        now = self._clock()
        owed = min(max(self._paid_at - now, 0) + work_seconds / limits.REFRESH_SHARE, limits.SLOWEST_REFRESH_SECONDS)
        self._paid_at = now + owed
        return max(owed, limits.REFRESH_SECONDS)
