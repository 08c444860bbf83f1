from hypothesis import given
from hypothesis import strategies as st

from rackwise.runtime.timing.clock import RunningTime
from rackwise.runtime.timing.timers import Timers
from tests.clock import ManualClock


@given(
    st.lists(st.tuples(st.sampled_from(["set", "set", "cancel", "pop"]), st.sampled_from("abcd"), st.integers(0, 9)))
)
def test_timers_agree_with_a_plain_dictionary(steps):
    timers, model = Timers(), {}
    for action, key, time in steps:
        if action == "set":
            timers.set(key, time)
            model[key] = time
        elif action == "cancel":
            timers.cancel(key)
            model.pop(key, None)
        else:
            due = [key for _, key in sorted((at, key) for key, at in model.items() if at <= time)]
            assert timers.pop_due(time) == due
            model = {key: at for key, at in model.items() if key not in due}
        assert {key for key in "abcd" if key in timers} == model.keys()


def test_a_timer_that_is_put_off_again_and_again_fires_once_and_stays_small():
    timers = Timers()
    timers.set("other", 5)
    for due_at in range(10_000):
        timers.set("lease", due_at)
    assert len(timers._heap) < 100
    assert [timers.pop_due(now) for now in (9998, 9999, 20_000)] == [["other"], ["lease"], []]


def test_running_time_leaves_out_a_freeze_and_time_that_does_not_count():
    clock = ManualClock()
    running = RunningTime(clock)
    for seconds, counts in ((0.5, True), (3600, True), (0.5, False)):
        clock.advance(seconds)
        running.advance(counts=counts)
    assert running.seconds == 1.5
