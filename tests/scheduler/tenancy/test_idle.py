import grpc
import pytest

from rackwise import InvalidArgumentError, NotFoundError, UnavailableError
from rackwise.v1 import allocation_pb2 as pb
from rackwise.v1.idle_pb2 import ListIdleJobsRequest
from rackwise.v1.inventory_pb2 import ListReadingsResponse
from tests.scheduler.building import states_of
from tests.scheduler.submissions.fleet import FAILED, RUNNING, Fleet, host, seat
from tests.scheduler.tenancy.calls import HOUR, find, in_state, queue, set_pool, take

MINUTE = 60


class Cards:
    """Inventory's readings. Every card has been idle since long before any job came, until it is told otherwise."""

    def __init__(self, rig):
        self._rig, self.is_down, self.unknown, self.age_ms = rig, False, set(), 0
        self._worked_at = {}

    def work(self, allocation, cards=slice(None)):
        self._worked_at |= {card.uuid: self._rig.clock.now_ns() for card in allocation.shards[0].devices[cards]}

    async def ListReadings(self, _request, timeout):
        if self.is_down:
            raise grpc.aio.AioRpcError(grpc.StatusCode.UNAVAILABLE, grpc.aio.Metadata(), grpc.aio.Metadata())
        now_ns, readings = self._rig.clock.now_ns(), []
        for uuid in self._rig.scheduler.state.fleet.slot_of:
            idle_ms = None if uuid in self.unknown else (now_ns - self._worked_at.get(uuid, 0)) // 10**6
            readings.append({"device_uuid": uuid, "idle_ms": idle_ms, "age_ms": self.age_ms})
        return ListReadingsResponse(nodes=[{"readings": readings}])

    async def pass_time(self, seconds):
        self._rig.clock.advance(seconds - 1)
        self._rig.scheduler.state.views.nodes.inventory = self
        await self._rig.scheduler.idle_jobs.look()
        await self._rig.pass_time(1)


@pytest.fixture
def cards(rig):
    return Cards(rig)


async def set_terms(rig, action="WARN"):
    await set_pool(rig, idle_after={"seconds": HOUR}, when_idle=f"IDLE_ACTION_{action}")


async def idle(rig, **filters):
    return await rig.call(ListIdleJobsRequest(**filters))


async def test_a_job_is_idle_from_its_grant_or_from_the_last_work_of_any_of_its_cards(rig, cards):
    await take(rig, "never", 2, tenant="acme", user="ana")
    one_card, lately = await take(rig, "one-card", 2), await take(rig, "lately")
    await take(rig, "no-cards", 0, cpu_milli=1000)
    await cards.pass_time(HOUR)
    cards.work(one_card, slice(1))
    await cards.pass_time(HOUR - 10 * MINUTE)
    cards.work(lately)
    await cards.pass_time(10 * MINUTE)
    found = await idle(rig)
    assert [(each.job_id, each.idle_duration.seconds, each.wasted_gpu_hours) for each in found.jobs] == [
        ("never", 2 * HOUR, 4),
        ("one-card", HOUR, 2),
    ]
    assert len((await idle(rig, least_idle_duration={"seconds": MINUTE})).jobs) == 3
    first = await idle(rig, page_size=1)
    assert [each.job_id for each in (await idle(rig, page_size=1, page_token=first.next_page_token)).jobs] == [
        "one-card"
    ]
    assert [each.job_id for each in (await idle(seat(Fleet(rig), "acme/bo").rig)).jobs] == ["never"]
    assert in_state(rig, "active") == {"never", "one-card", "lately", "no-cards"}
    with pytest.raises(NotFoundError, match="did you mean default"):
        await idle(rig, pool="defualt")


@pytest.mark.parametrize("trouble", ["unknown", "old", "down"])
async def test_what_cannot_be_read_is_never_idle(rig, cards, trouble):
    await set_terms(rig, "EVICT")
    held = await take(rig, "j", 2)
    await cards.pass_time(HOUR + 1)
    assert (await rig.get(held)).HasField("idle_warning")
    cards.unknown = {held.shards[0].devices[1].uuid} if trouble == "unknown" else set()
    cards.age_ms, cards.is_down = 120_000 * (trouble == "old"), trouble == "down"
    await cards.pass_time(HOUR)
    assert states_of(rig) == {"j": "active"}
    if trouble == "down":
        with pytest.raises(UnavailableError, match="inventory"):
            await idle(rig)
    else:
        assert (len((found := await idle(rig)).jobs), found.unknown_jobs) == (0, 1)


async def test_it_is_warned_and_then_evicted_with_its_grace_across_a_restart(rig, cards):
    await set_terms(rig, "EVICT")
    held = await take(rig, "j", grace=30, requeue=True)
    await cards.pass_time(59 * MINUTE)
    assert not (await rig.get(held)).alerts
    await cards.pass_time(5 * HOUR)
    assert "unless they do some work by" in (await rig.get(held)).alerts[0]
    await rig.restart()
    await cards.pass_time(14 * MINUTE)
    assert states_of(rig) == {"j": "active"}
    await cards.pass_time(2 * MINUTE)
    assert (states_of(rig), (await rig.get(held)).end_reason) == ({"j": "evicting"}, pb.END_REASON_IDLE)
    await cards.pass_time(31)
    assert (states_of(rig), (await rig.get(held)).alerts) == ({}, [])


async def test_work_takes_the_warning_away_even_if_nobody_saw_it_at_the_time(rig, cards):
    await set_terms(rig, "EVICT")
    held = await take(rig, "j")
    await cards.pass_time(HOUR + 1)
    cards.work(held)
    await cards.pass_time(MINUTE)
    assert not (await rig.get(held)).alerts
    await cards.pass_time(HOUR)
    rig.clock.advance(MINUTE)
    cards.work(held)
    await cards.pass_time(2 * HOUR)
    assert (states_of(rig), (await rig.get(held)).HasField("idle_warning")) == ({"j": "active"}, True)


async def test_a_pool_that_begins_to_evict_gives_the_whole_notice_and_one_that_stops_takes_it_back(rig, cards):
    await set_terms(rig)
    held = await take(rig, "j")
    await cards.pass_time(HOUR + 1)
    await cards.pass_time(HOUR)
    await set_terms(rig, "EVICT")
    await cards.pass_time(MINUTE)
    assert (states_of(rig), "evicted" in (await rig.get(held)).alerts[0]) == ({"j": "active"}, True)
    await set_pool(rig)
    await cards.pass_time(HOUR)
    assert (states_of(rig), (await rig.get(held)).alerts) == ({"j": "active"}, [])


async def test_if_wanted_only_those_go_that_a_waiting_job_needs(rig, cards):
    await set_terms(rig, "EVICT_IF_WANTED")
    busy = await take(rig, "busy", 2, preemptible=True, priority=-1)
    for name, gpus in (("four", 4), ("one", 1), ("another", 1)):
        await take(rig, name, gpus, priority=9, grace=30)
    await queue(rig, "too-large", 8, priority=-5)
    for _ in range(3):
        rig.clock.advance(HOUR)
        cards.work(busy)
        await cards.pass_time(2)
    assert in_state(rig, "active") == {"busy", "four", "one", "another"}
    await queue(rig, "waits", 2)
    await cards.pass_time(2)
    assert in_state(rig, "evicting") == {"four"}
    assert (await find(rig, "four")).end_reason == pb.END_REASON_IDLE


async def test_a_spread_group_keeps_its_minimum(rig, cards):
    await set_terms(rig, "EVICT")
    for index in range(4):
        await take(rig, f"r{index}", spread_group="web", min_available=3)
    for _ in range(4):
        await cards.pass_time(HOUR + 1)
    assert len(in_state(rig, "active")) == 3
    assert {each.why_left_alone for each in (await idle(rig)).jobs} == {"its spread group is at its min_available"}


async def test_a_submitted_job_is_told_and_fails_and_a_service_is_left_alone(rig, cards):
    rig.publish(host("a"))
    fleet = Fleet(rig)
    await set_terms(rig, "EVICT")
    await fleet.submit("train", needs={"gpus": 1})
    await fleet.submit("web", needs={"gpus": 1}, service={"replicas": 1})
    await fleet.settle()
    await cards.pass_time(HOUR + 1)
    assert "its GPUs are idle" in (await fleet.jobs("train"))[0].message
    await cards.pass_time(HOUR)
    await fleet.settle()
    (train,), (web,) = await fleet.jobs("train"), await fleet.jobs("web")
    assert (train.state, train.cause, web.state, web.attempts) == (FAILED, pb.END_CAUSE_IDLE, RUNNING, 1)


@pytest.mark.parametrize("terms", [{"when_idle": "IDLE_ACTION_EVICT"}, {"idle_after": {"seconds": 0}}])
async def test_a_pool_must_say_after_how_long(rig, terms):
    with pytest.raises(InvalidArgumentError, match="idle_after"):
        await set_pool(rig, **terms)
