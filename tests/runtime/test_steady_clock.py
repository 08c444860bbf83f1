from hypothesis import given, settings
from hypothesis import strategies as st

from rackwise.runtime.timing.clock import NS_PER_SECOND
from rackwise.runtime.timing.steady_clock import CERTAIN_SECONDS, DOUBT_SECONDS, SteadyClock

DAY = 86_400


class Host(SteadyClock):
    def __init__(self):
        self.seconds, self.error_seconds = 0, 0
        super().__init__()

    def since_boot_ns(self):
        return self.seconds * NS_PER_SECOND

    def wall_ns(self):
        return self.true_ns() + self.error_seconds * NS_PER_SECOND

    def true_ns(self):
        return (1_800_000_000 + self.seconds) * NS_PER_SECOND

    def errors_after(self, seconds, error_seconds):
        """Of the time and of the certain time, once the wall clock has been that wrong for so long."""
        self.error_seconds = error_seconds
        self.now_ns()
        self.seconds += seconds
        return tuple((each - self.true_ns()) // NS_PER_SECOND for each in (self.now_ns(), self.certain_ns()))


@settings(max_examples=30)
@given(st.lists(st.tuples(st.integers(0, DOUBT_SECONDS - 1), st.integers(61, 400 * DAY), st.sampled_from([-1, 1]))))
def test_no_jump_that_is_soon_over_is_seen(jumps):
    clock = Host()
    for seconds, size, sign in jumps:
        assert clock.errors_after(seconds, sign * size) == (0, 0)
        assert clock.errors_after(DAY, 0) == (0, 0)


def test_a_small_correction_is_followed_at_once():
    assert Host().errors_after(0, 30) == (30, 30)


def test_a_jump_that_lasts_is_followed_and_deletes_nothing_for_a_day():
    clock = Host()
    assert clock.errors_after(DOUBT_SECONDS, 20 * DAY) == (20 * DAY, 0)
    assert clock.errors_after(CERTAIN_SECONDS, 20 * DAY) == (20 * DAY, 20 * DAY)


def test_the_way_back_from_a_jump_is_followed_at_once():
    clock = Host()
    clock.errors_after(DOUBT_SECONDS, 20 * DAY)
    assert clock.errors_after(0, 0) == (0, 0)
