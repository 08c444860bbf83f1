"""Which tenants exist, and what removing, suspending and confining one does, with real tokens."""

import pytest

from rackwise import (
    FailedPreconditionError,
    FieldReset,
    NotFoundError,
    PermissionDeniedError,
    Pool,
    Quota,
    RefusedError,
    Tenant,
    TenantUser,
    UnauthenticatedError,
    UnavailableError,
    job,
)
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_ACTIVE, ALLOCATION_STATE_EVICTING, ALLOCATION_STATE_PENDING
from rackwise.v1.pool_pb2 import ApplyPoolsRequest
from rackwise.v1.scheduler_pb2 import AllocateRequest
from rackwise.v1.tenant_pb2 import ApplyTenantsRequest
from tests.secure import everything, refusal, until

TWO_SITES = {
    "nodes": [
        {"name": site, "gpus": 2, "model": "H100-80GB", "labels": {"site": site}} for site in ("ams", "fra", "lon")
    ]
}
ONE_GPU = Quota(gpu_milli=1000)


@pytest.fixture
async def admin(site):
    return (await site.up(TWO_SITES)).client()


async def stored(admin, name):
    (status,) = await everything(admin.list_tenants(tenant=name))
    return status.tenant


async def test_removing_a_tenant_never_makes_it_unlimited(site, admin):
    await admin.apply_tenants([Tenant(name="acme", quota=ONE_GPU)])
    ana = await site.caller("ana", "tenant-user", tenant="acme")
    running = (await ana.allocate(job("runs", grace=600))).allocation
    waiting = await ana.enqueue(job("waits"))
    for removal in ({"remove": "acme"}, {"prune": True}):
        error = await refusal(admin.apply_tenants([], **removal))
        assert isinstance(error, FailedPreconditionError)
        assert "1 token and 2 jobs" in error.message
    await admin.apply_tenants([], remove="acme", force=True, validate_only=True)
    assert (await refusal(ana.allocate(job("more")))).reason == "QUOTA_EXCEEDED"

    await admin.apply_tenants([], remove="acme", force=True)
    assert isinstance(await refusal(ana.allocate(job("more"))), UnauthenticatedError)
    assert [(each.id, each.state) for each in await everything(admin.list_allocations())] == [
        (running.id, ALLOCATION_STATE_EVICTING)
    ]
    assert (await admin.get_allocation(waiting.id)).end_message == "its tenant was removed"
    await site.stop("up")
    await site.up(TWO_SITES)
    for call in (admin.allocate(job("j", tenant="acme")), admin.create_token("ana", "tenant-user", tenant="acme")):
        assert (await refusal(call)).message == "tenant acme has been removed"
    await admin.allocate(job("j", tenant="any-other"))
    await admin.apply_tenants([Tenant(name="acme")])
    await admin.allocate(job("j", tenant="acme"))


async def test_once_a_tenant_is_set_a_mistyped_one_is_refused(site, admin):
    early = await site.caller("ana", "tenant-user", tenant="reserch")
    response = await admin.apply_tenants([Tenant(name="research", quota=ONE_GPU)])
    assert "tenant reserch has tokens or jobs and is not set" in response.warnings[0]
    for call in (
        admin.create_token("bo", "tenant-user", tenant="reserch"),
        admin.allocate(job("j", tenant="reserch")),
        admin.set_tenant_user(TenantUser(name="bo", weight=2), tenant="reserch"),
        admin.suspend_tenant("reserch"),
    ):
        error = await refusal(call)
        assert (type(error), error.message) == (NotFoundError, "there is no tenant reserch; did you mean research?")
    error = await refusal(early.allocate(job("j")))
    assert (type(error), error.message) == (PermissionDeniedError, "there is no tenant reserch")
    await admin.allocate(job("of the default tenant"))
    await admin.apply_tenants([], remove="research")
    assert (await refusal(early.allocate(job("j")))).reason == "UNKNOWN_TENANT"


async def test_a_tenants_admin_cannot_make_the_other_tenants_unknown(site, admin):
    boss = await site.caller("boss", "tenant-admin", tenant="acme")
    await boss.set_tenant_user(TenantUser(name="ana", quota=ONE_GPU))
    await admin.allocate(job("j", tenant="other"))


async def test_the_default_tenants_quota_outlasts_pruning(admin):
    await admin.apply_tenants([Tenant(name="default", quota=ONE_GPU)])
    await admin.apply_tenants([Tenant(name="acme")], prune=True)
    assert (await refusal(admin.apply_tenants([], remove="default"))).reason == "TENANT_IN_USE"
    assert (await refusal(admin.allocate(job("j", gpus=2)))).reason == "QUOTA_EXCEEDED"


async def test_a_field_that_a_call_leaves_out_is_kept(site, admin):
    await admin.apply_tenants([Tenant(name="acme", quota=ONE_GPU, user_quota=ONE_GPU, external_only=True)])
    boss = await site.caller("boss", "tenant-admin", tenant="acme")
    await boss.set_tenant_user(TenantUser(name="ana", quota=Quota(watts=700)))
    await boss.set_tenant_user(TenantUser(name="ana", weight=3))
    await admin.apply_tenants([Tenant(name="acme", quota=Quota(watts=5000), users=[TenantUser(name="bo")])])
    assert await stored(admin, "acme") == Tenant(
        name="acme",
        weight=1,
        quota=Quota(gpu_milli=1000, watts=5000),
        user_quota=ONE_GPU,
        external_only=True,
        users=[
            TenantUser(name="ana", weight=3, quota=Quota(gpu_milli=1000, watts=700)),
            TenantUser(name="bo", weight=1),
        ],
    )
    await admin.apply_tenants([Tenant(name="acme")], resets=[FieldReset(name="acme", path=["quota", "gpu_milli"])])
    assert (await stored(admin, "acme")).quota == Quota(watts=5000)


async def test_pruning_resets_a_tenants_weight_and_lifts_a_restriction_only_by_name(admin):
    restrictions = {
        "quota": Quota(gpu_milli=1000, gpu_milli_by_model={"H100": 1000}, watts=700),
        "user_quota": ONE_GPU,
        "classes": ["WORKLOAD_CLASS_BATCH"],
        "external_only": True,
        "max_priority": -1,
        "max_grace": {"seconds": 60},
        "pools": ["default"],
        "sites": ["fra"],
    }
    users = [TenantUser(name="ana", weight=2, quota=Quota(gpu_milli=0)), TenantUser(name="bo", weight=2)]
    await admin.apply_tenants([Tenant(name="acme", weight=3, users=users, **restrictions)])
    await admin.apply_tenants([Tenant(name="acme", quota=ONE_GPU)], prune=True)
    ana = TenantUser(name="ana", weight=1, quota=Quota(gpu_milli=0))
    assert await stored(admin, "acme") == Tenant(name="acme", weight=1, users=[ana], **restrictions)
    resets = [FieldReset(name="acme", path=[field]) for field in (*restrictions, "users")]
    await admin.apply_tenants([Tenant(name="acme")], prune=True, resets=resets)
    assert await stored(admin, "acme") == Tenant(name="acme", weight=1)

    await admin.apply_tenants([Tenant(name="acme", max_priority=5, max_grace={"seconds": 7200})])
    await admin.apply_tenants([Tenant(name="acme")], prune=True)
    assert await stored(admin, "acme") == Tenant(name="acme", weight=1)


async def test_a_new_tenant_that_differs_from_another_only_in_case_gets_a_warning(admin):
    await admin.apply_tenants([Tenant(name="a")])
    (warning,) = (await admin.apply_tenants([Tenant(name="A")])).warnings
    assert "tenant A is new" in warning
    assert "did you mean a?" in warning
    assert not (await admin.apply_tenants([Tenant(name="A", weight=2), Tenant(name="b")])).warnings


async def test_a_suspended_tenant_gets_nothing_new_until_it_is_resumed(site, admin):
    await admin.apply_tenants([Tenant(name="acme", quota=ONE_GPU)])
    ana = await site.caller("ana", "tenant-user", tenant="acme")
    running, waiting = await ana.allocate(job("runs")), await ana.enqueue(job("waits"))
    await admin.suspend_tenant("acme", reason="unpaid")
    await admin.apply_tenants([Tenant(name="acme", quota=ONE_GPU)], prune=True)
    for call in (ana.allocate(job("j")), ana.enqueue(job("j")), admin.allocate(job("j", tenant="acme"))):
        error = await refusal(call)
        assert (error.reason, error.message) == ("TENANT_SUSPENDED", "tenant acme is suspended: unpaid")
    assert (await ana.allocate(job("runs"))).allocation.id == running.allocation.id
    await running.release()
    held_back = await ana.get_allocation(waiting.id)
    assert (held_back.state, held_back.waiting.reason) == (ALLOCATION_STATE_PENDING, "TENANT_SUSPENDED")
    await admin.resume_tenant("acme")

    async def started():
        return (await ana.get_allocation(waiting.id)).state == ALLOCATION_STATE_ACTIVE

    await until(started)


async def test_a_confined_tenant_stays_in_its_pools_and_sites(site, admin):
    await admin.apply_pools([Pool(name="europe", nodes=["ams", "fra"])])
    error = await refusal(admin.apply_tenants([Tenant(name="acme", pools=["europ"])]))
    assert error.message.endswith("did you mean europe?")
    await admin.apply_tenants([Tenant(name="acme", pools=["europe"], sites=["fra", "lon"])])
    ana = await site.caller("ana", "tenant-user", tenant="acme")
    assert (await ana.allocate(job("first", gpus=2))).node == "fra"
    assert isinstance(await refusal(ana.allocate(job("second"))), RefusedError)
    assert (await refusal(ana.allocate(job("second", pool="default")))).reason == "NOT_ENTITLED"


async def test_a_pool_is_not_made_private_to_a_mistyped_tenant(site, admin):
    def with_its_pool(tenant, owner):
        pools = ApplyPoolsRequest(pools=[Pool(name="own", nodes=["lon"], tenant=owner)])
        return admin.call(ApplyTenantsRequest(tenants=[Tenant(name=tenant)], pools=pools))

    await admin.apply_pools([Pool(name="early", nodes=["ams"], tenant="acme")])
    assert "did you mean research?" in (await refusal(with_its_pool("research", "reserch"))).message
    await with_its_pool("research", "research")
    error = await refusal(admin.apply_pools([Pool(name="own", tenant="reserch")]))
    assert (error.reason, "did you mean research?" in error.message) == ("UNKNOWN_TENANT", True)
    await admin.apply_pools([Pool(name="early", sharing_ratio=2)])

    await site.stop("up")
    grown = {"tenants": [{"name": "lab"}], "pools": [{"name": "labs", "nodes": ["fra"], "tenant": "lab"}]}
    admin = (await site.up(TWO_SITES | grown)).client()
    assert (await admin.allocate(job("j", tenant="lab", pool="labs"))).node == "fra"


async def test_a_name_that_no_operator_chose_gets_no_tenants_terms(admin):
    def from_namespace(name):
        return admin.call(AllocateRequest(job=job("j", tenant=name), for_tenant=True, tenant_unverified=True))

    await from_namespace("acme-dev")
    await admin.apply_pools([Pool(name="own", nodes=["lon"], tenant="acme")])
    assert (await refusal(from_namespace("acme"))).reason == "TENANT_UNVERIFIED"
    await admin.apply_tenants([Tenant(name="research")])
    for name in ("research", "default"):
        assert (await refusal(from_namespace(name))).reason == "TENANT_UNVERIFIED"


async def test_while_the_other_service_is_down_no_tenant_is_removed_and_no_token_made(site):
    admin = (await site.apart()).client(retry_seconds=0)
    await admin.apply_tenants([Tenant(name="acme")])
    await site.stop("attestation")
    assert isinstance(await refusal(admin.apply_tenants([], remove="acme", force=True)), UnavailableError)
    await site.stop("scheduler")
    await site.serve("attestation")
    error = await refusal(site.client(retry_seconds=0).create_token("ana", "tenant-user", tenant="acme"))
    assert isinstance(error, UnavailableError)
