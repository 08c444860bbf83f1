"""A clock that moves only when told to."""

from rackwise.runtime.timing.clock import NS_PER_SECOND, Clock


class ManualClock(Clock):
    def __init__(self):
        self._seconds = 1000.0
        self.wall_offset_ns = 1_800_000_000 * NS_PER_SECOND

    def monotonic(self):
        return self._seconds

    def now_ns(self):
        return self.wall_offset_ns + round(self._seconds * NS_PER_SECOND)

    def advance(self, seconds):
        self._seconds += seconds
