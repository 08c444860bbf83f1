import pytest

from rackwise import InvalidArgumentError, UnavailableError
from rackwise.runtime.access.callers import ADMIN, Caller
from rackwise.runtime.server.caller_limits import BYTES_PER_CALL, CallerLimits
from rackwise.runtime.settings import RuntimeSettings
from tests.clock import ManualClock


def user(name, tenant="t"):
    return Caller(f"{tenant}/{name}", frozenset(), tenant=tenant, share=1)


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
def limits(clock):
    settings = RuntimeSettings(
        caller_calls_per_second=8, caller_max_calls=2, caller_max_streams=1, caller_max_request_bytes=8 * BYTES_PER_CALL
    )
    return CallerLimits(settings, clock)


def calls_let_in(limits, caller, size_bytes=0):
    for count in range(200):
        try:
            limits.leave(limits.enter(caller, size_bytes, stream=False), stream=False)
        except UnavailableError:
            return count
    return None


def test_a_caller_has_a_burst_and_then_its_rate_and_takes_nothing_from_another(limits, clock):
    assert calls_let_in(limits, user("a")) == 16
    clock.advance(0.5)
    limits.forget_idle()
    assert (calls_let_in(limits, user("a")), calls_let_in(limits, user("b"))) == (4, 16)
    clock.advance(1000)
    assert calls_let_in(limits, user("a")) == 16


def test_a_tenant_gains_only_so_much_from_more_users(limits):
    assert [calls_let_in(limits, user(name)) for name in "abcde"] == [16, 16, 16, 16, 0]
    assert calls_let_in(limits, user("a", "other")) == 16


def test_a_large_request_counts_as_several_and_too_large_a_one_is_refused(limits):
    assert calls_let_in(limits, user("a"), 3 * BYTES_PER_CALL) == 4
    with pytest.raises(InvalidArgumentError, match="the limit for t/b is 32768"):
        limits.enter(user("b"), 8 * BYTES_PER_CALL + 1, stream=False)


@pytest.mark.parametrize(("stream", "most", "what"), [(False, 2, "calls at once"), (True, 1, "open streams")])
def test_what_is_open_counts_until_it_ends(limits, clock, stream, most, what):
    held = [limits.enter(user("a"), 0, stream=stream) for _ in range(most)]
    clock.advance(1000)
    limits.forget_idle()
    with pytest.raises(UnavailableError, match=f"t/a is at its limit of {most} {what}"):
        limits.enter(user("a"), 0, stream=stream)
    limits.enter(user("a"), 0, stream=not stream)
    limits.leave(held[0], stream=stream)
    limits.enter(user("a"), 0, stream=stream)


def test_a_stream_is_paced_and_leaves_room_for_other_calls(limits, clock):
    accounts, started = limits.enter(user("a"), 0, stream=True), clock.monotonic()
    for _ in range(87):
        clock.advance(limits.pause_for(user("a"), accounts, 0))
    assert (clock.monotonic() - started, calls_let_in(limits, user("a"))) == (10, 8)


def test_services_and_insecure_callers_have_only_the_servers_limits(limits):
    assert calls_let_in(limits, ADMIN, 1 << 22) is None
