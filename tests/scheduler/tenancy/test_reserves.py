import pytest

from rackwise import InvalidArgumentError
from rackwise.v1 import capacity_pb2, inventory_pb2
from tests.scheduler.building import budget, racked, states_of
from tests.scheduler.rig import node
from tests.scheduler.tenancy.calls import (
    HOUR,
    capacity,
    free,
    of_model,
    offered,
    queue,
    refused,
    reserve,
    set_pool,
    set_tenant,
    take,
)


@pytest.fixture
def ten(rig):
    host = node("n", 10)
    rig.publish(host)
    rig.attest(host)
    return rig


async def test_batch_may_take_three_but_not_four_at_the_high_water_mark(ten):
    await set_pool(ten, interactive_ratio=0.5, batch_hard_cap=0.2)
    granted = await take(ten, "interactive", 4)
    assert "interactive work may fill it" in granted.explanation.notes[0]
    interactive, batch = (await capacity(ten)).classes
    assert (interactive.reserved_gpu_milli, interactive.used_gpu_milli, interactive.available_gpus) == (5000, 4000, 6)
    assert (batch.reserved_gpu_milli, batch.used_gpu_milli, batch.available_gpus) == (5000, 0, 3)
    assert (await refused(ten, 4, batch=True)).reason == "BATCH_HARD_CAP"
    ruling = await ten.call(capacity_pb2.CheckClassRequest(workload_class="WORKLOAD_CLASS_BATCH", gpu_milli=3000))
    assert (ruling.admitted, ruling.reason) == (True, "BATCH_FITS")
    await take(ten, "batch", 3, batch=True)


async def test_batch_never_takes_an_idle_reserve_and_interactive_may_fill_the_pool(ten):
    await set_pool(ten, interactive_ratio=0.3)
    assert (await refused(ten, 8, batch=True)).reason == "BATCH_SHARE_FULL"
    assert (await refused(ten, 8, batch=True, wait=True)).metadata["never_fits"]
    await take(ten, "all", 10)


async def test_cards_that_are_out_of_service_count_only_while_a_job_holds_them(rig):
    rig.publish(node("m", 2))
    await take(rig, "on m", uuids="m-0")
    rig.publish(node("m", 2, state=inventory_pb2.NODE_STATE_SILENT))
    assert (await capacity(rig)).usable_gpus == 9


@pytest.mark.parametrize(("fraction", "left"), [(0.8, 2), (0.7, 3), (0.9, 1), (0.85, 1), (1, 0), (0, 10)])
async def test_external_work_gets_exactly_what_is_offered(ten, fraction, left):
    await set_pool(ten, internal_reserve=fraction)
    for index in range(left):
        offer = await offered(ten)
        assert (offer.gpus, offer.memory_mib) == (left - index, (left - index) * 80_000)
        await take(ten, f"j{index}", external=True)
    assert (await offered(ten)).gpus == 0
    assert (await refused(ten, external=True)).reason == ("INTERNAL_RESERVE" if fraction else "GPUS_IN_USE")


async def test_strictly_above_the_owners_load_nothing_is_offered(ten):
    async def report(load):
        await ten.call(capacity_pb2.ReportOwnerLoadRequest(load=load))

    await report(0.80)
    assert (await offered(ten)).gpus == 10
    await report(0.801)
    await ten.restart()
    assert (await offered(ten)).gpus == 0
    assert (await refused(ten, external=True)).reason == "OWNER_BUSY"
    await take(ten, "the owner's")
    await queue(ten, "outside", external=True)
    await set_pool(ten, max_owner_load=0.9)
    await ten.pass_time(0.5)
    assert states_of(ten)["outside"] == "active"
    with pytest.raises(InvalidArgumentError, match="load is nan"):
        await report(float("nan"))


async def test_the_offer_leaves_out_what_allocate_would_refuse(rig):
    async def offer_is(expected, tenant="market"):
        assert (await offered(rig, tenant)).gpus == expected
        names = [f"j{index}" for index in range(expected)]
        for name in names:
            await take(rig, name, external=True, tenant=tenant)
        await refused(rig, external=True, tenant=tenant)
        await free(rig, *names, tenant=tenant)

    await offer_is(0)
    rig.publish(host := racked("n"))
    rig.attest(host)
    await take(rig, "a share", compute_milli=100)
    await offer_is(7)
    await reserve(rig, "r", 1, HOUR, 2 * HOUR)
    await offer_is(6)
    rig.publish(budget(5200))
    await offer_is(5)
    await set_tenant(rig, "market", quota={"memory_mib": 330_000})
    await offer_is(4)
    await set_tenant(rig, "acme")
    await queue(rig, "large", 6, tenant="acme")
    await offer_is(0)


@pytest.mark.parametrize(
    "terms",
    [
        {"interactive_ratio": 0},
        {"interactive_ratio": 1},
        {"internal_reserve": 1.01},
        {"batch_hard_cap": 0.5},
        {"max_owner_load": float("nan")},
    ],
)
async def test_a_wrong_ratio_is_refused(rig, terms):
    with pytest.raises(InvalidArgumentError, match=r"pools\[0\]"):
        await set_pool(rig, **terms)


@pytest.mark.parametrize("quota", [{"memory_mib": 200_000}, {"watts": 1500}])
async def test_an_offer_of_mixed_models_holds_whichever_are_granted_first(rig, quota):
    rig.publish(large := node("n", 4), small := of_model("small", 8, "L4", 23_000, 72))
    for host in (large, small):
        rig.attest(host)
    await set_tenant(rig, "market", quota=quota)
    assert (await offered(rig, "market")).gpus == 3
    for index in range(3):
        await take(rig, f"j{index}", external=True, tenant="market")
