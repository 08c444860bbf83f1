"""Booking host memory for what does not fit in a share, and hearing from nodes how shares are used."""

import pytest

from rackwise import FailedPreconditionError, InvalidArgumentError, Pool, RefusedError, job
from rackwise.v1 import allocation_pb2 as pb
from rackwise.v1.assignment_pb2 import ClaimShardRequest, ReportAssignmentRequest
from rackwise.v1.job_pb2 import OPTIMIZATION_BALANCED
from rackwise.v1.pool_pb2 import ApplyPoolsRequest
from rackwise_scheduler.metrics import POOL_SPILLED, scheduler_gauges
from rackwise_scheduler.submissions.outcomes import Verdict, judged
from tests.scheduler.rig import node


async def allow(rig, spill_mib=30_000, **terms):
    await rig.call(ApplyPoolsRequest(pools=[Pool(name="default", spill_mib=spill_mib, **terms)]))


async def booked(rig, **needs):
    (shard,) = (held := await rig.allocate(job("j", **needs))).shards
    await rig.release(held)
    return shard.devices[0].memory_mib, shard.devices[0].spill_mib, shard.host_memory_mib


async def report(rig, held, must_stop=False, **use):
    shares = [{"allocation_id": held.id, "use": use, "must_stop": must_stop}]
    await rig.call(ReportAssignmentRequest(node="n", shares=shares))
    await rig.pass_time(0.5)
    return await rig.get(held)


@pytest.mark.parametrize(
    ("needs", "expected"),
    [
        ({"memory_mib": 10_000, "host_memory_mib": 5}, (10_000, 30_000, 30_005)),
        ({"compute_milli": 250, "gpus": 2}, (20_000, 30_000, 60_000)),
        ({"time_slice_ms": 10, "spill_mib": 1000}, (8000, 1000, 1000)),
        ({"memory_mib": 110_000}, (80_000, 30_000, 30_000)),
        ({"virtual": True, "memory_mib": 100_000}, (80_000, 30_000, 110_000)),
        ({"memory_mib": 10_000, "spill_mib": 0}, (10_000, 0, 0)),
        ({"memory_mib": 10_000, "no_shim": True}, (10_000, 0, 0)),
        ({}, (80_000, 0, 0)),
    ],
)
async def test_each_share_books_the_pools_spill_or_its_own(rig, needs, expected):
    await allow(rig, sharing_ratio=4, optimization=OPTIMIZATION_BALANCED)
    assert await booked(rig, **needs) == expected


async def test_a_share_that_could_not_spill_is_refused_with_the_cause(rig):
    async def refusal(**needs):
        with pytest.raises(RefusedError) as refused:
            await rig.allocate(job("j", **needs))
        return refused.value.reason

    rig.publish(small := node("n", host_memory_mib=50_000))
    with pytest.raises(FailedPreconditionError, match="lets a share spill nothing"):
        await rig.allocate(job("j", memory_mib=1000, spill_mib=1))
    assert await refusal(memory_mib=80_001) == "GPU_MEMORY_TOO_SMALL"
    await allow(rig)
    with pytest.raises(FailedPreconditionError, match="at most 30000 MiB"):
        await rig.allocate(job("j", memory_mib=1000, spill_mib=30_001))
    with pytest.raises(FailedPreconditionError, match="is a whole card"):
        await rig.allocate(job("j", virtual=True, spill_mib=1))
    for needs in ({}, {"mig": "small"}, {"memory_mib": 1000, "no_shim": True}):
        with pytest.raises(InvalidArgumentError, match="spill_mib"):
            await rig.allocate(job("j", spill_mib=1000, **needs))
    assert await refusal(memory_mib=110_001) == "GPU_MEMORY_TOO_SMALL"
    await rig.allocate(job("first", memory_mib=1000))
    assert await refusal(memory_mib=1000) == "HOST_MEMORY_IN_USE"
    without_shim = node("n", host_memory_mib=small.host_memory_mib)
    for device in without_shim.devices:
        device.supports_spill = False
    rig.publish(without_shim)
    assert await refusal(memory_mib=1000, spill_mib=1) == "SHARING_UNSUPPORTED"
    assert await booked(rig, memory_mib=1000, spill_mib=0) == (1000, 0, 0)


async def test_what_a_job_has_spilled_is_in_the_metrics_and_outlasts_a_restart(rig):
    async def spilled_bytes():
        return [value async for gauge, value, _ in scheduler_gauges(rig.scheduler.state) if gauge is POOL_SPILLED]

    await allow(rig)
    held = await rig.allocate(job("j", memory_mib=1000))
    assert not (await report(rig, held, spilled_mib=5)).shards[0].HasField("share_use")
    await rig.call(ClaimShardRequest(node="n", allocation_id=held.id))
    await report(rig, held, spilled_mib=5, peak_spilled_mib=7)
    await rig.restart()
    assert await spilled_bytes() == [5 << 20]
    assert judged(await rig.release(held), 0, ())[1].gpu_use.peak_spilled_mib == 7
    assert await spilled_bytes() == [0]


async def test_a_job_that_must_stop_gets_a_short_grace_and_has_failed_by_its_own_fault(rig):
    held = await rig.allocate(job("j", memory_mib=1000, grace=3600, requeue=True))
    await rig.call(ClaimShardRequest(node="n", allocation_id=held.id))
    assert (await report(rig, held, overuse="it uses too much")).alerts == ["it uses too much"]
    evicting = await report(rig, held, overuse="it stayed over", must_stop=True)
    assert (evicting.end_reason, evicting.end_message) == (pb.END_REASON_OVER_SHARE, "it stayed over")
    await rig.pass_time(10)
    ended = await rig.get(held)
    assert (ended.state, ended.successor_id) == (pb.ALLOCATION_STATE_RELEASING, "")
    verdict, attempt = judged(ended, 0, ())
    assert (verdict, attempt.cause, attempt.message) == (Verdict.FAILED, pb.END_CAUSE_OVER_SHARE, "it stayed over")
