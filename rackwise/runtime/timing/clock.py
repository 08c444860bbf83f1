"""Time, behind an interface so that tests can move it."""

import asyncio
import time
from collections.abc import Callable
from typing import NoReturn

from google.protobuf.timestamp_pb2 import Timestamp

NS_PER_SECOND = 1_000_000_000
STEP_NS = 60 * NS_PER_SECOND
"""The wall clock has jumped, and not merely been corrected, if it moves by more than this at once."""


class Clock:
    """The host's monotonic and wall clocks."""

    def monotonic(self) -> float:
        return time.monotonic()

    def now_ns(self) -> int:
        return time.time_ns()

    def wall_ns(self) -> int:
        """What the host's clock shows, right or wrong. TLS judges certificates by it."""
        return self.now_ns()

    def certain_ns(self) -> int:
        """A time that has surely passed. Whatever deletes by age asks for this."""
        return self.now_ns()


def timestamp(time_ns: int) -> Timestamp:
    seconds, nanos = divmod(time_ns, NS_PER_SECOND)
    return Timestamp(seconds=seconds, nanos=nanos)


class RunningTime:
    """Seconds for which this process was able to act.

    Timeouts that punish others, such as a lease or a heartbeat's, count on this, so that a frozen or blocked
    server does not wake up and blame its callers.
    """

    def __init__(self, clock: Clock, longest_step_seconds: float = 1.0) -> None:
        self._clock = clock
        self._longest_step_seconds = longest_step_seconds
        self._last = clock.monotonic()
        self.seconds = 0.0

    def advance(self, *, counts: bool = True) -> None:
        now = self._clock.monotonic()
        if counts:
            self.seconds += min(now - self._last, self._longest_step_seconds)
        self._last = now


async def every(seconds: float, tick: Callable[[], object]) -> NoReturn:
    while True:
        await asyncio.sleep(seconds)
        tick()
