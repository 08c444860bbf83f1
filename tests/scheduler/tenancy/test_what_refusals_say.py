"""A refusal names what an operator has set, and advises waiting only where that can help."""

import pytest

from rackwise.v1.power_pb2 import Hold
from tests.scheduler.building import RACK, budget, racked
from tests.scheduler.tenancy.calls import find, of_model, queue, refused, set_pool, set_tenant, take


def could_help(explanation):
    return any(each.waiting_could_help or each.evicting_could_help for each in explanation.rejections)


async def test_full_nodes_beside_held_ones_are_refused_with_the_hold_and_its_reason(rig):
    rig.publish(racked("held"), Hold(domain=RACK, reason="new PDU"))
    await take(rig, "busy", 8)
    error = await refused(rig, 8)
    assert error.reason == "GPUS_IN_USE"
    assert "rack:r1, which is on hold (new PDU)" in error.message


@pytest.mark.parametrize("is_full", [False, True])
async def test_waiting_cannot_help_eight_gpus_under_a_quota_of_four(rig, is_full):
    await set_tenant(rig, quota={"gpu_milli": 4000})
    if is_full:
        await take(rig, "busy", 8)
    for wait in (False, True):
        error = await refused(rig, 8, tenant="acme", wait=wait)
        assert "quota of 4 GPUs" in error.message
        assert error.metadata["never_fits"] == "true"
        assert not could_help(error.explanation)


async def test_waiting_can_help_where_the_quota_is_only_in_use_or_another_model_is_busy(rig):
    await set_tenant(rig, quota={"gpu_milli": 4000, "gpu_milli_by_model": {"L4": 0}})
    rig.publish(of_model("l4", 4, "NVIDIA L4"))
    await take(rig, "own", 2, tenant="acme")
    assert could_help((await refused(rig, 4, tenant="acme")).explanation)
    await take(rig, "busy", 6)
    assert could_help((await refused(rig, tenant="acme")).explanation)


async def test_waiting_cannot_help_more_nodes_more_watts_or_more_batch_work_than_there_can_be(rig):
    await take(rig, "busy")
    assert not could_help((await refused(rig, 8, nodes=2)).explanation)
    await set_pool(rig, interactive_ratio=0.5)
    assert not could_help((await refused(rig, 5, batch=True)).explanation)
    rig.publish(racked("n"), budget(2000))
    assert could_help((await refused(rig, 2)).explanation)
    assert not could_help((await refused(rig, 3)).explanation)


async def test_a_waiting_job_says_so_once_a_lower_quota_leaves_it_no_hope(rig):
    await take(rig, "busy", 8)
    await set_tenant(rig, quota={"gpu_milli": 8000})
    assert could_help((await queue(rig, "j", 8, tenant="acme")).explanation)
    await set_tenant(rig, quota={"gpu_milli": 4000})
    assert not could_help((await find(rig, "j", "acme")).explanation)


async def test_a_large_fleets_idle_copy_is_built_between_calls(rig, monkeypatch):
    monkeypatch.setattr("rackwise_scheduler.admission.fitting.idle_fleet._NODES_FOR_A_REFUSAL", 0)
    await take(rig, "busy")
    assert "never_fits" not in (await refused(rig, 8, nodes=2)).metadata
    await rig.pass_time(0.5)
    assert "never_fits" in (await refused(rig, 8, nodes=2)).metadata
