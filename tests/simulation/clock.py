"""The clock of the scheduler's host."""

from rackwise.runtime.timing.clock import NS_PER_SECOND, Clock, timestamp

_START_NS = 1_800_000_000 * NS_PER_SECOND
_SLOW_STEP_SECONDS = 0.02


class JumpingClock(Clock):
    def __init__(self, loop, chance):
        self._loop, self._chance, self._offset_ns = loop, chance, _START_NS
        self.read_at = {}
        """For each wall time that was read, the true time."""

    def monotonic(self):
        # Work takes time now and then, so that what is done in turns is cut short at any point.
        if self._chance.random() < 0.01:
            self._loop.now += self._chance.uniform(0, _SLOW_STEP_SECONDS)
        return self._loop.now

    def now_ns(self):
        now_ns = self._offset_ns + int(self._loop.now * NS_PER_SECOND)
        self.read_at[now_ns] = self._loop.now
        return now_ns

    def jump(self, seconds):
        self._offset_ns += int(seconds * NS_PER_SECOND)

    def after(self, seconds):
        return timestamp(self.now_ns() + int(seconds * NS_PER_SECOND))
