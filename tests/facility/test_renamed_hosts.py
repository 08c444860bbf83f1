"""A host that comes back under another name is the same node, and no other service takes a live node's name."""

import pytest

from rackwise import AlreadyExistsError, Budget, Meter, NotFoundError, Pool, job
from rackwise.v1 import allocation_pb2 as states
from rackwise.v1.assignment_pb2 import ClaimShardRequest, ReportAssignmentRequest, WatchAssignmentsRequest
from rackwise.v1.power_pb2 import METER_KIND_HOST
from tests.facility.fleet import ELSEWHERE, R01, domains, fill, join, open_fleet, registration, silence
from tests.secure import everything, refusal, until


async def assignment_of(client, node):
    updates = client.stream(WatchAssignmentsRequest(nodes=[node]))
    try:
        return (await anext(updates)).assignments[0]
    finally:
        await updates.aclose()


async def members(client):
    return {each.pool.name: list(each.pool.nodes) async for each in client.list_pools()}


@pytest.mark.parametrize("host_id", ["old", "installed-afresh"])
async def test_a_renamed_host_keeps_its_rack_and_its_old_job_frees_its_card(tmp_path, host_id):
    async with open_fleet(tmp_path) as (_, client):
        await join(client, "old")
        await client.label_node("old", R01)
        await client.apply_budgets([Budget(domain="rack:r01", cap_watts=1500)])
        held = (await client.allocate(job("train"))).allocation
        await client.call(ClaimShardRequest(node="old", allocation_id=held.id))
        await silence(client, "old")

        assert dict((await join(client, "new", host="old", host_id=host_id)).labels) == R01
        assert await fill(client) == 1
        assert [(each.nodes, each.used_watts) for each in [(await domains(client))["rack:fra/r01"]]] == [(1, 1400)]
        with pytest.raises(NotFoundError, match="node old is now named new"):
            await client.get_node("old")

        await client.release(held)
        assignment = await assignment_of(client, "new")
        resets = [{"allocation_id": held.id}]
        await client.call(ReportAssignmentRequest(node="new", generation=assignment.generation, resets=resets))
        assert (await client.get_allocation(held)).state == states.ALLOCATION_STATE_RELEASED
        assert not (await assignment_of(client, "old")).shards


async def test_marks_pools_readings_and_waiting_jobs_follow_a_host_until_another_takes_its_old_name(tmp_path):
    async def is_in_its_pool():
        return (await members(client))["private"] == ["new"]

    async with open_fleet(tmp_path) as (site, client):
        await join(client, "old", R01)
        await client.apply_pools([Pool(name="private", nodes=["old"], tenant="lab")])
        await client.push_readings([Meter(kind=METER_KIND_HOST, subject="old", watts=900)])
        await client.take_offline(node="old", reason="fan")
        waiting = await client.enqueue(job("waits", tenant="lab", pool="private"), allowed_nodes=["old"])
        await silence(client, "old")

        await join(client, "new", R01, host="old")
        assert await fill(client) == await fill(client, tenant="lab", pool="private") == 0
        assert [(each.node, each.reason) for each in await everything(client.list_offline_marks())] == [("new", "fan")]
        assert await is_in_its_pool()
        await domains(client)
        assert [(each.subject, each.watts) for each in await everything(client.list_meters())] == [("new", 900)]

        await site.stop("up")
        await site.up(ELSEWHERE)
        await join(client, "new", R01, host="old")
        await client.apply_pools([Pool(name="private", nodes=["old", "new"])])
        await client.bring_online(node="new")
        assert await fill(client) == 0

        async def has_started():
            return (await client.get_allocation(waiting)).shards

        assert (await until(has_started))[0].node == "new"
        assert await is_in_its_pool()

        assert not (await join(client, "old", host="another")).labels
        await client.take_offline(node="old")
        assert await fill(client, tenant="lab", pool="private") == 7


async def test_a_second_service_under_a_live_nodes_name_with_the_same_device_ids_is_refused(tmp_path):
    fleet = {"nodes": [{"name": "n", "gpus": 8, "model": "H100-80GB", "idle_watts": 1000, "labels": R01}]}
    async with open_fleet(tmp_path, fleet) as (_, client):
        with pytest.raises(AlreadyExistsError, match="--node-name"):
            await client.call(registration("n", host="SIM-n", host_id="simulated"))
        assert (await domains(client))["rack:fra/r01"].used_watts == 1000
        assert (await refusal(client.call(registration("m", host="SIM-n")))).reason == "DEVICE_IN_OTHER_NODE"
