"""Rates, the pace of refreshes, and the number and life of sessions."""

import pytest

from rackwise import AsyncClient, UnauthenticatedError, UnavailableError
from rackwise.facts.tokens import new_token
from rackwise.v1.credential_pb2 import Credential, WhoAmIResponse
from rackwise_console import limits
from rackwise_console.rates import Pace, Rate
from rackwise_console.sessions import Sessions
from rackwise_console.settings import ConsoleSettings
from tests.clock import ManualClock
from tests.deployments import SERVICES


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
async def sessions(clock, tmp_path):
    sessions = Sessions(ConsoleSettings("", dict.fromkeys(SERVICES, "unix:/nowhere"), tmp_path), clock.monotonic)
    yield sessions
    await sessions.close()


@pytest.fixture
def begin(sessions, monkeypatch):
    def begin(holder):
        async def call(_client, _request):
            return WhoAmIResponse(credential=Credential(holder=holder, tenant=holder.rpartition("/")[0]))

        monkeypatch.setattr(AsyncClient, "call", call)
        return sessions.begin(new_token())

    return begin


def test_a_rate_allows_its_burst_and_then_its_pace_to_each_key(clock):
    rate = Rate(2, 3, "tries", clock.monotonic)
    for key in "aaab":
        rate.take(key)
    with pytest.raises(UnavailableError, match="too many tries: the limit is 2 a second"):
        rate.take("a")
    clock.advance(0.5)
    rate.take("a")
    with pytest.raises(UnavailableError):
        rate.take("a")


@pytest.mark.parametrize(("pages", "work_seconds"), [(1, 0.01), (1, 0.3), (8, 0.1)])
def test_pages_that_keep_the_pace_take_no_more_than_their_share(clock, pages, work_seconds):
    pace, began, due, worked = Pace(clock.monotonic), clock.monotonic(), [0.0] * pages, 0.0
    while (now := min(due)) < 1000:
        clock.advance(max(began + now - clock.monotonic(), 0))
        pause = pace.pause_after(work_seconds)
        assert limits.REFRESH_SECONDS <= pause <= limits.SLOWEST_REFRESH_SECONDS
        due[due.index(now)], worked = now + pause, worked + work_seconds
    assert worked / 1000 == pytest.approx(min(limits.REFRESH_SHARE, pages * work_seconds), rel=0.05)


async def test_a_session_ends_when_it_is_left_alone_and_at_last_however_busy(clock, sessions, begin):
    idle, busy = await begin("a"), await begin("b")
    for _ in range(2):
        clock.advance(limits.IDLE_SESSION_SECONDS - 1)
        sessions.find(busy.id, busy.csrf)
    with pytest.raises(UnauthenticatedError):
        sessions.find(idle.id, idle.csrf)
    while clock.monotonic() - busy.begun_at <= limits.SESSION_SECONDS:
        sessions.find(busy.id, busy.csrf)
        clock.advance(3600)
    with pytest.raises(UnauthenticatedError):
        sessions.find(busy.id, busy.csrf)


async def test_a_tenant_that_fills_the_table_signs_out_only_itself(clock, sessions, begin):
    operator, crowd = await begin("olga"), []
    for index in range(limits.MAX_SESSIONS):
        clock.advance(1)
        crowd.append(await begin(f"acme/user{index}"))
    for session in (operator, *crowd[1:]):
        assert sessions.find(session.id, session.csrf) is session
    with pytest.raises(UnauthenticatedError):
        sessions.find(crowd[0].id, crowd[0].csrf)
