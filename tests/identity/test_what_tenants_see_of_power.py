"""A tenant is told what keeps work off a node, and nothing of the work that is there."""

from rackwise import PermissionDeniedError, Tenant, job
from rackwise.v1.facility_pb2 import ListDomainsRequest
from rackwise.v1.inventory_pb2 import GetNodeRequest, ListNodesRequest
from rackwise.v1.maintenance_pb2 import GetObstaclesRequest, PreviewDrainRequest
from rackwise.v1.power_pb2 import Budget
from rackwise.v1.power_sharing_pb2 import GetPowerHistoryRequest, ListNodePowerRequest
from tests.secure import refusal

RACK = "rack:fra/r1"


async def test_another_tenants_job_changes_no_answer_that_a_tenant_gets(site):
    admin = (await site.up()).client()
    await admin.apply_tenants([Tenant(name="ours"), Tenant(name="secret")])
    await admin.apply_budgets([Budget(domain=RACK, cap_watts=10_000)])
    ana = await site.caller("ana", "tenant-admin", tenant="ours")
    obstacles = GetObstaclesRequest(nodes=["n"], domains=[RACK])
    node, nodes = GetNodeRequest(node="n"), ListNodesRequest(name_contains="N", with_heartbeats=True)

    async def answers():
        return [await ana.call(each) for each in (obstacles, node, nodes, ListDomainsRequest(names=[RACK]))]

    before = await answers()
    await admin.allocate(job("secret-plan", tenant="secret", grace=600))
    assert await answers() == before
    assert (before[1].HasField("heartbeat_time"), len(before[2].nodes), before[2].heartbeat_times) == (False, 1, {})
    assert (await admin.call(node)).HasField("heartbeat_time")

    await admin.hold_domain(RACK, drain=True, reason="leak")
    assert (await ana.call(obstacles)).nodes["n"].occupied
    assert await ana.call(obstacles) == await admin.call(obstacles)
    assert "secret" not in str(await answers())
    for kind in (PreviewDrainRequest, GetPowerHistoryRequest, ListNodePowerRequest):
        assert isinstance(await refusal(ana.call(kind(domain=RACK))), PermissionDeniedError)
    assert (await admin.call(PreviewDrainRequest(domain=RACK))).jobs[0].tenant == "secret"
