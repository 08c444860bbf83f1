"""What the scheduler does with, and without, the other services' facts."""

import pytest

from rackwise import FailedPreconditionError, RefusedError, UnavailableError, job
from rackwise.v1 import allocation_pb2 as states
from rackwise.v1 import scheduler_pb2 as pb
from rackwise.v1.assignment_pb2 import ClaimShardRequest
from rackwise.v1.attestation_pb2 import VERDICT_FAILED
from rackwise.v1.event_pb2 import WatchPosition
from tests.scheduler.rig import node


async def test_only_a_fresh_pass_on_todays_facts_admits_external_work(rig):
    async def admitted():
        try:
            return bool(await rig.allocate(job("x", external=True), validate_only=True))
        except RefusedError as error:
            return error.reason

    assert await admitted() == "NOT_ATTESTED"
    rig.attest(node("n"), verdict=VERDICT_FAILED)
    assert await admitted() == "NOT_ATTESTED"
    rig.attest(node("n"), seconds=10)
    assert await admitted() is True
    rig.publish(node("n", boot_id="after a restart"))
    assert await admitted() == "NOT_ATTESTED"
    rig.attest(node("n", boot_id="after a restart"), seconds=10)
    assert await admitted() is True
    await rig.pass_time(10)
    assert await admitted() == "NOT_ATTESTED"


async def test_an_expired_verdict_stops_a_claim_but_nothing_that_runs(rig):
    rig.attest(node("n"), seconds=10)
    held = await rig.allocate(job("x", external=True))
    await rig.pass_time(11)
    with pytest.raises(FailedPreconditionError, match="no fresh passing attestation verdict"):
        await rig.call(ClaimShardRequest(node="n", allocation_id=held.id))
    assert await rig.get(held) == held


@pytest.mark.parametrize(
    ("service", "refused"),
    [("inventory", {"plain", "in-rack", "external"}), ("facility", {"in-rack"}), ("attestation", {"external"})],
)
async def test_a_stale_view_refuses_just_the_grants_that_depend_on_it(rig, service, refused):
    rig.publish(node("racked", labels={"rack": "r1"}))
    rig.attest(node("n"))
    held = await rig.allocate(job("held", lease=60))
    rig.unreachable.add(service)
    await rig.pass_time(15)
    assert not (await rig.stats()).stale_views
    await rig.pass_time(0.5)
    assert (await rig.stats()).stale_views == [service]
    found = set()
    for each in (job("plain"), job("in-rack", selector="rack"), job("external", external=True)):
        try:
            await rig.allocate(each, validate_only=True)
        except UnavailableError as error:
            found.add(each.id if error.reason == "STALE_VIEW" and service in error.message else error.message)
    assert found == refused
    await rig.call(pb.RenewRequest(allocation_id=held.id))
    assert (await rig.release(held)).state == states.ALLOCATION_STATE_RELEASED


async def test_a_new_scheduler_starts_stale_and_forgets_no_booking(rig):
    held = await rig.allocate(job("a"))
    await rig.restart(with_views=False)
    with pytest.raises(UnavailableError, match="view of inventory is stale"):
        await rig.allocate(job("b"))
    assert await rig.allocate(job("a")) == held
    rig.publish(node("n"))
    assert (await rig.allocate(job("b"))).shards[0].devices[0].uuid == "n-1"


async def test_answers_alone_do_not_freshen_a_view_whose_watch_lags(rig):
    view = rig.scheduler.state.views.inventory
    rig.clock.advance(16)
    view.note_latest(WatchPosition(revision=view.mirror.revision + 1), rig.clock.monotonic())
    assert view.is_stale()
    rig.unreachable.add("inventory")
    rig.publish(node("m"))
    assert not view.is_stale()
