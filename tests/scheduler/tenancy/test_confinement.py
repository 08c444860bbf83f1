"""A tenant's suspension, pools and sites bind every grant, also to jobs that were waiting before."""

import pytest

from rackwise import PermissionDeniedError, RefusedError
from rackwise.v1.maintenance_pb2 import TakeOfflineRequest
from rackwise.v1.reservation_pb2 import ListReservationsRequest
from rackwise.v1.tenant_pb2 import ApplyTenantsRequest
from tests.scheduler.building import states_of
from tests.scheduler.rig import node
from tests.scheduler.tenancy.calls import HOUR, find, free, offered, queue, refused, reserve, set_pool, set_tenant, take


@pytest.fixture(autouse=True)
async def _acme(rig):
    await set_tenant(rig, max_priority=9)


async def lift(rig, field):
    await rig.call(ApplyTenantsRequest(tenants=[{"name": "acme"}], resets=[{"name": "acme", "path": [field]}]))
    await rig.pass_time(0.5)


def at(site, name=""):
    return node(name or site, 2, labels={"site": site})


async def test_a_suspended_tenants_job_stays_queued_says_why_and_holds_nobody_back(rig):
    await take(rig, "busy", 4)
    await queue(rig, "big", 8, tenant="acme")
    assert (await refused(rig, 4)).reason == "KEPT_FOR_QUEUE"
    await set_tenant(rig, suspended=True)
    await take(rig, "small", 4)
    await free(rig, "busy", "small")
    await rig.restart()
    await rig.pass_time(1)
    assert (await find(rig, "big", "acme")).waiting.reason == "TENANT_SUSPENDED"
    await lift(rig, "suspended")
    assert states_of(rig) == {"big": "active"}


async def test_a_suspended_tenants_job_preempts_nobody(rig):
    await take(rig, "victim", 8, preemptible=True)
    await queue(rig, "urgent", tenant="acme", priority=5)
    await set_tenant(rig, suspended=True)
    await rig.pass_time(2)
    assert states_of(rig) == {"victim": "active", "urgent": "pending"}


@pytest.mark.parametrize("terms", [{"suspended": True}, {"sites": ["fra"]}, {"pools": ["lab"]}])
async def test_a_job_that_is_queued_again_is_held_to_the_new_terms(rig, terms):
    rig.publish(at("ams"), node("l"))
    await set_pool(rig, "lab", nodes=["l"])
    first = await take(rig, "j", tenant="acme", requeue=True)
    await set_tenant(rig, **terms)
    await rig.call(TakeOfflineRequest(node=first.shards[0].node, drain=True))
    await rig.pass_time(1)
    reason = {"suspended": "TENANT_SUSPENDED", "sites": "SITE_NOT_ALLOWED", "pools": "NOT_ENTITLED"}[
        field := next(iter(terms))
    ]
    assert (await find(rig, "j", "acme")).waiting.reason == reason
    await lift(rig, field)
    assert states_of(rig) == {"j": "active"}


async def test_a_confined_tenant_gets_only_nodes_of_its_sites(rig):
    rig.publish(at("ams"), at("fra"))
    await set_tenant(rig, sites=["fra"])
    assert (await take(rig, "j", 2, tenant="acme")).shards[0].node == "fra"
    await refused(rig, tenant="acme")
    await refused(rig, tenant="acme", uuids="n-0")
    error = await refused(rig, 0, cpu_milli=1, tenant="acme", selector="site=ams")
    assert "confined to site fra" in str(error.explanation)


async def test_offers_keep_to_the_tenants_terms(rig):
    for host in (at("ams"), at("fra")):
        rig.publish(host)
        rig.attest(host)
    assert (await offered(rig, "acme")).gpus == 4
    await set_tenant(rig, sites=["fra"])
    assert (await offered(rig, "acme")).gpus == 2
    await set_tenant(rig, suspended=True)
    assert (await offered(rig, "acme")).gpus == 0


async def test_a_reservation_keeps_to_its_tenants_terms_and_follows_them(rig):
    rig.publish(at("ams"), at("fra"))
    await set_tenant(rig, sites=["fra"])
    with pytest.raises(RefusedError, match="only 2 can be free"):
        await reserve(rig, "r", 3, HOUR, 2 * HOUR)
    assert (await reserve(rig, "r", 2, HOUR, 2 * HOUR)).device_uuids == ["fra-0", "fra-1"]
    await rig.pass_time(6)
    await set_tenant(rig, sites=["ams"], suspended=True)
    await rig.pass_time(6)
    assert (await rig.call(ListReservationsRequest())).reservations[0].device_uuids == ["ams-0", "ams-1"]
    with pytest.raises(PermissionDeniedError, match="suspended"):
        await reserve(rig, "later", 1, 3 * HOUR, 4 * HOUR)
