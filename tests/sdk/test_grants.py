"""A grant in a `with` block is renewed, tells its holder when to stop, and is released."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from rackwise import Grant, job
from rackwise._sdk.grant import GrantView
from rackwise.v1 import allocation_pb2 as pb
from tests.processes import eventually


def test_a_held_grant_outlives_its_lease_and_an_abandoned_one_does_not(client):
    with client.allocate(job("held", lease=2)) as grant:
        abandoned = client.allocate(job("abandoned", lease=2.1))
        eventually(lambda: client.get_allocation(abandoned.id).end_reason == pb.END_REASON_LEASE_EXPIRED)
        assert client.get_allocation(grant.id).state == pb.ALLOCATION_STATE_ACTIVE
        assert not grant.should_stop.is_set()
    assert grant.allocation.state == pb.ALLOCATION_STATE_RELEASED
    assert grant.allocation.end_reason == pb.END_REASON_RELEASED


def test_a_block_has_a_lease_unless_its_job_says_otherwise(client, operator):
    for asked, seconds in (({}, 60), ({"lease": 600}, 600), ({"lease": 0}, 0)):
        with client.allocate(job("j", **asked)) as grant:
            assert operator.get_allocation(grant.id).job.lease.seconds == seconds
            assert client.allocate(job("j", **asked)).id == grant.id


def test_a_block_that_is_killed_frees_its_devices(operator, monkeypatch):
    monkeypatch.setattr("rackwise._sdk.client.HOLDERS_LEASE_SECONDS", 1)
    monkeypatch.setattr(Grant, "_keep_renewing", lambda _: None)  # All that the scheduler sees of a kill.
    killed, plain = operator.allocate(job("killed")).__enter__(), operator.allocate(job("plain"))
    eventually(lambda: operator.get_allocation(killed.id).end_reason == pb.END_REASON_LEASE_EXPIRED)
    assert not operator.get_allocation(plain.id).job.HasField("lease")


def test_a_job_has_a_lease_while_its_program_waits_in_the_queue_and_none_afterwards(client, operator):
    held = operator.allocate(job("held", gpus=1))
    with ThreadPoolExecutor() as pool:
        waiter = pool.submit(client.allocate, job("next", uuids=held.uuids), wait=True, timeout=60)
        eventually(lambda: [each for each in operator.list_queue() if each.job.lease.seconds == 60])
        held.release()
        assert not operator.get_allocation(waiter.result().id).job.HasField("lease")


def test_a_block_that_raises_still_releases(client):
    with pytest.raises(ZeroDivisionError), client.allocate(job("failing")):
        raise ZeroDivisionError
    assert client.find_allocation("failing").state == pb.ALLOCATION_STATE_RELEASED


async def test_async_with_allocates_and_releases_in_one_statement(suite):
    async with suite.async_client() as client:
        async with client.allocate(job("direct")) as grant:
            assert (await client.get_allocation(grant.id)).state == pb.ALLOCATION_STATE_ACTIVE
        assert (await client.get_allocation(grant.id)).state == pb.ALLOCATION_STATE_RELEASED


def test_the_holder_learns_of_an_eviction_and_its_reason(client, operator):
    with client.allocate(job("evicted", grace=1)) as grant:
        operator.evict(grant.id, reason="new fan", grace=600)
        eventually(grant.should_stop.is_set)
        assert grant.allocation.state == pb.ALLOCATION_STATE_EVICTING
        assert "new fan" in grant.allocation.end_message
    assert grant.allocation.state == pb.ALLOCATION_STATE_RELEASED


def test_the_holder_learns_of_a_forced_release(client, operator):
    with client.allocate(job("forced", grace=1)) as grant:
        operator.force_release(grant.id)
        eventually(grant.should_stop.is_set)
    assert grant.allocation.end_reason == pb.END_REASON_FORCED


def test_the_holder_does_not_stop_because_renew_is_unreachable(connect, relay):
    relay.unreachable.add("Renew")
    with connect(relay.address).allocate(job("cut-off", grace=1)) as grant:
        eventually(lambda: len(relay.requests["Renew"]) >= 3)
        assert not grant.should_stop.is_set()


@pytest.mark.parametrize(
    ("durations", "pause_seconds"),
    [({}, 5), ({"lease": 3}, 1), ({"lease": 600, "grace": 6}, 2), ({"grace": 0}, 5), ({"grace": 0.001}, 1 / 3)],
)
def test_renewals_come_three_times_within_the_lease_and_the_grace(durations, pause_seconds):
    assert GrantView(pb.Allocation(job=job("j", **durations)))._renew_seconds() == pause_seconds
