"""A clock that does not believe a jump of the host's until it has lasted.

What time ends stays ended: a hold, a reservation, a token, a job at its `max_duration`. So a wall clock that is wrong
for a moment must not reach the services at all.
"""

import logging
import time

from rackwise.runtime.timing.clock import NS_PER_SECOND, STEP_NS, Clock

log = logging.getLogger(__name__)

DOUBT_SECONDS = 300
"""For this long after a jump, time goes on from where it was."""
CERTAIN_SECONDS = 24 * 3600
"""For this long after a jump forward has been believed, nothing is deleted because of it."""

# Both go on while the host sleeps, so waking up is no jump.
_SINCE_BOOT = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


class SteadyClock(Clock):
    """It keeps the offset between the wall clock and the time since boot, which only setting the clock changes."""

    def __init__(self) -> None:
        self._offset_ns = self.wall_ns() - self.since_boot_ns()
        self._doubted: tuple[int, int] | None = None  # The wall clock's offset, and since when it has had that.
        self._left: list[tuple[int, int]] = []  # Offsets that were left for a jump, and when.

    def wall_ns(self) -> int:
        return time.time_ns()

    def since_boot_ns(self) -> int:
        return time.clock_gettime_ns(_SINCE_BOOT)

    def now_ns(self) -> int:
        wall_ns, boot_ns = self.wall_ns(), self.since_boot_ns()
        offset_ns = wall_ns - boot_ns
        if abs(offset_ns - self._offset_ns) > STEP_NS and not self._believes(offset_ns, boot_ns):
            return boot_ns + self._offset_ns
        self._offset_ns, self._doubted = offset_ns, None
        return wall_ns

    def certain_ns(self) -> int:
        now_ns, boot_ns = self.now_ns(), self.since_boot_ns()
        return min([now_ns, *(boot_ns + offset_ns for offset_ns, _ in self._recently_left(boot_ns))])

    def _believes(self, offset_ns: int, boot_ns: int) -> bool:
        self._left = self._recently_left(boot_ns)
        for index, (earlier_ns, _) in enumerate(self._left):
            if abs(offset_ns - earlier_ns) <= STEP_NS:  # The clock has been put right again.
                del self._left[index:]
                return True
        if self._doubted is None or abs(offset_ns - self._doubted[0]) > STEP_NS:
            self._doubted = offset_ns, boot_ns
            about = {"seconds": (offset_ns - self._offset_ns) // NS_PER_SECOND}
            log.warning(
                "the host's clock has jumped, and is followed only if that lasts %d s", DOUBT_SECONDS, extra=about
            )
        if boot_ns - self._doubted[1] < DOUBT_SECONDS * NS_PER_SECOND:
            return False
        self._left.append((self._offset_ns, boot_ns))
        return True

    def _recently_left(self, boot_ns: int) -> list[tuple[int, int]]:
        return [each for each in self._left if boot_ns - each[1] < CERTAIN_SECONDS * NS_PER_SECOND]
