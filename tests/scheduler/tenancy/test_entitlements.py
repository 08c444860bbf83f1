import pytest

from rackwise import PermissionDeniedError, job
from rackwise.runtime.access.callers import Caller, Permission
from rackwise.v1.job_pb2 import WORKLOAD_CLASS_BATCH, WORKLOAD_CLASS_INTERACTIVE
from rackwise.v1.scheduler_pb2 import AllocateRequest, ReleaseRequest, WatchAllocationsRequest
from tests.scheduler.rig import node
from tests.scheduler.tenancy.calls import queue, set_tenant, take
from tests.servicer_double import ServicerDouble


def as_user(rig, tenant, user):
    caller = Caller(f"{tenant}/{user}", frozenset({Permission.ALLOCATE, Permission.READ_OWN}), tenant=tenant, user=user)
    return ServicerDouble(rig.scheduler.servicers, authenticate=lambda _: caller)


async def test_a_tenants_terms_fill_in_its_jobs(rig):
    rig.attest(node("n", 8))
    await set_tenant(rig, external_only=True, classes=[WORKLOAD_CLASS_BATCH], max_priority=3)
    granted = (await as_user(rig, "acme", "ana").call(AllocateRequest(job=job("j", priority=3)))).allocation.job
    assert (granted.tenant, granted.user, granted.external) == ("acme", "ana", True)
    assert granted.workload_class == WORKLOAD_CLASS_BATCH


@pytest.mark.parametrize(
    "asked",
    [
        {"priority": 4},
        {"grace": {"seconds": 3601}},
        {"workload_class": WORKLOAD_CLASS_INTERACTIVE},
        {"user": "bo"},
        {"tenant": "x"},
    ],
)
async def test_a_tenants_caller_cannot_ask_for_more_than_it_was_given_and_an_operator_can(rig, asked):
    await set_tenant(rig, classes=[WORKLOAD_CLASS_BATCH], max_priority=3)
    await set_tenant(rig, "x")
    with pytest.raises(PermissionDeniedError):
        await as_user(rig, "acme", "ana").call(AllocateRequest(job={"id": "j", "gpus": 1, **asked}))
    await rig.call(AllocateRequest(job={"id": "j", "gpus": 1, "tenant": "acme"} | asked))


async def test_an_operator_who_asks_for_a_tenant_gets_only_what_the_tenant_would(rig):
    with pytest.raises(PermissionDeniedError, match="a priority above 0"):
        await rig.call(AllocateRequest(job=job("j", tenant="acme", priority=1), for_tenant=True))
    for for_tenant in (False, True):
        request = AllocateRequest(job=job(f"j{for_tenant}", power_watts=1), for_tenant=for_tenant)
        assert ((await rig.call(request)).allocation.shards[0].power_watts == 1) is not for_tenant


async def test_a_grant_that_follows_anothers_release_is_the_schedulers_own(rig):
    await take(rig, "held", 8, tenant="rival", user="bo")
    await queue(rig, "next", tenant="acme")
    await as_user(rig, "rival", "bo").call(ReleaseRequest(job_id="held"))
    _, history = await rig.server.read(WatchAllocationsRequest(start={}), 2)
    assert [change.event.actor for change in history.changes] == ["admin", "admin", "rival/bo", "scheduler"]
