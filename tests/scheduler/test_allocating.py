import asyncio

import pytest
from google.protobuf.json_format import ParseDict

from rackwise import AlreadyExistsError, InvalidArgumentError, Job, RefusedError, UnavailableError, job
from rackwise.status import from_call_error
from rackwise.v1 import allocation_pb2 as states
from rackwise.v1 import scheduler_pb2 as pb
from rackwise.v1.event_pb2 import WatchStart
from rackwise_scheduler.api import scheduler as api
from tests.scheduler.rig import node

MPS = "SHARING_MODE_MPS"


async def test_a_grant_belongs_to_a_tenant_and_a_user_and_records_what_it_saw(rig):
    allocation = await rig.allocate(job("a", gpus=2, models="H100"))
    assert (allocation.job.tenant, allocation.job.user, allocation.state) == (
        "default",
        "admin",
        states.ALLOCATION_STATE_ACTIVE,
    )
    (shard,) = allocation.shards
    assert (shard.node, shard.power_watts, [device.uuid for device in shard.devices]) == ("n", 1400, ["n-0", "n-1"])
    assert allocation.basis.inventory_revision == 1


async def test_the_same_job_again_is_the_same_allocation_however_its_defaults_are_written(rig):
    first = await rig.allocate(Job(id="a", gpus=1))
    spelt_out = {"id": "a", "gpus": 1, "tenant": "default", "nodes": 1, "sharing": {"mode": 1}, "lease": "0s"}
    assert await rig.allocate(ParseDict(spelt_out, Job())) == first
    with pytest.raises(AlreadyExistsError, match="differs in gpus"):
        await rig.allocate(job("a", gpus=2))
    assert (await rig.allocate(job("a", tenant="other"))).id != first.id


async def test_racing_callers_never_share_a_card(rig):
    outcomes = await asyncio.gather(*(rig.allocate(job(f"j{index}")) for index in range(5)), return_exceptions=True)
    granted = [each.shards[0].devices[0].uuid for each in outcomes if not isinstance(each, RefusedError)]
    assert sorted(granted) == ["n-0", "n-1"]


async def test_validate_only_and_a_refusal_write_nothing(rig):
    planned = await rig.allocate(job("a", gpus=2), validate_only=True)
    assert (planned.id, planned.state, planned.shards[0].node) == ("", states.ALLOCATION_STATE_UNSPECIFIED, "n")
    with pytest.raises(RefusedError, match="needs 3 GPUs on one node, and node n has 2") as refused:
        await rig.allocate(job("a", gpus=3))
    assert (refused.value.reason, refused.value.metadata["need"], refused.value.metadata["have"]) == (
        "TOO_FEW_GPUS",
        "3",
        "2",
    )
    assert (rig.journal.revision, (await rig.stats()).available_devices) == (0, 2)


async def test_a_batch_is_answered_in_order_and_each_on_its_own(rig):
    jobs = [job("a"), job("big", gpus=2), job(""), job("a"), job("b")]
    response = await rig.call(pb.BatchAllocateRequest(requests=[pb.AllocateRequest(job=each) for each in jobs]))
    outcomes = [each.allocation.job.id or from_call_error(each.error).reason for each in response.results]
    assert outcomes == ["a", "GPUS_IN_USE", "INVALID_ARGUMENT", "a", "b"]


async def test_an_oversized_batch_books_none_of_its_jobs(rig):
    with pytest.raises(InvalidArgumentError, match="requests has 1001 entries; the limit is 1000"):
        await rig.call(pb.BatchAllocateRequest(requests=[pb.AllocateRequest(job=job("a"))] * 1001))
    assert rig.journal.revision == 0


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"id": ""}, "job.id"),
        ({"id": " "}, "job.id"),
        ({"id": "x" * 257}, "job.id"),
        ({"id": "a\nb"}, "job.id"),
        ({"tenant": "a/b"}, "job.tenant"),
        ({"gpus": -1}, "job.gpus"),
        ({"gpus": 0}, "job.gpus"),
        ({"gpus": 0, "cpuMilli": 1, "models": ["T4"]}, "job.gpus"),
        ({"nodes": -1}, "job.nodes"),
        ({"nodes": 2, "uuids": ["n-0"]}, "job.uuids"),
        ({"keepWithin": "rack:r1"}, "job.keep_within"),
        ({"preferWithin": ["rack", ""]}, "job.prefer_within[1]"),
        ({"preferWithin": ["rack", "rack"]}, "job.prefer_within"),
        ({"preferWithin": list("abcde")}, "job.prefer_within"),
        ({"segmentNodes": -1}, "job.segment_nodes"),
        ({"nodes": 6, "segmentNodes": 4}, "job.segment_nodes"),
        ({"segmentWithin": "rack"}, "job.segment_within"),
        ({"segmentNodes": 1, "segmentWithin": "a b"}, "job.segment_within"),
        ({"minAvailable": 1}, "job.min_available"),
        ({"powerWatts": -1}, "job.power_watts"),
        ({"minGpuWatts": 100, "sharing": {"mode": MPS, "computeMilli": 1}}, "job.min_gpu_watts"),
        ({"cpuMilli": -1}, "job.cpu_milli"),
        ({"hostMemoryMib": 2**62}, "job.host_memory_mib"),
        ({"minMemoryMib": -5}, "job.min_memory_mib"),
        ({"models": ["--"]}, "job.models"),
        ({"uuids": ["n-0", "n-1"]}, "job.uuids"),
        ({"gpus": 2, "uuids": ["n-0", "n-0"]}, "job.uuids"),
        ({"selector": "a=("}, "job.selector"),
        ({"sharing": {"mode": MPS}}, "job.sharing"),
        ({"sharing": {"mode": MPS, "computeMilli": -1}}, "job.sharing.compute_milli"),
        ({"sharing": {"mode": MPS, "computeMilli": 1001}}, "job.sharing.compute_milli"),
        ({"sharing": {"mode": MPS, "memoryMib": -1}}, "job.sharing.memory_mib"),
        ({"sharing": {"memoryMib": 100}}, "job.sharing.mode"),
        ({"sharing": {"mode": 99}}, "job.sharing.mode"),
        ({"sharing": {"mode": "SHARING_MODE_MIG"}}, "job.sharing.mig_profile"),
        ({"sharing": {"mode": "SHARING_MODE_MIG", "migProfile": "huge"}}, "job.sharing.mig_profile"),
        ({"sharing": {"mode": "SHARING_MODE_MIG", "migProfile": "small", "computeMilli": 1}}, "job.sharing.mode"),
        ({"sharing": {"mode": "SHARING_MODE_TIME_SLICE", "memoryMib": 1}}, "job.sharing.time_slice_ms"),
        ({"sharing": {"mode": "SHARING_MODE_TIME_SLICE", "timeSliceMs": -1}}, "job.sharing.time_slice_ms"),
        ({"sharing": {"mode": MPS, "virtualGpu": True}}, "job.sharing.mode"),
        ({"lease": "-1s"}, "job.lease"),
        ({"lease": "0.2s"}, "job.lease"),
        ({"grace": "99999999s"}, "job.grace"),
        ({"requests": [{"name": "a", "count": 1}]}, "job.requests"),
        ({"gpus": 0, "requests": [{"name": "a"}]}, "job.requests[0].count"),
        ({"gpus": 0, "requests": [{"name": "a", "count": 1}] * 2}, "job.requests[1].name"),
    ],
)
async def test_a_malformed_job_is_refused_by_the_name_of_its_field(rig, fields, named):
    with pytest.raises(InvalidArgumentError) as refused:
        await rig.allocate(ParseDict({"id": "a", "gpus": 1} | fields, Job()))
    assert refused.value.metadata["field"] == named
    assert refused.value.message.startswith(named)
    assert rig.journal.revision == 0


async def test_a_share_larger_than_any_card_is_a_refusal(rig):
    with pytest.raises(RefusedError, match="80000 MiB of grantable memory, and the job needs 90000"):
        await rig.allocate(job("a", memory_mib=90_000))


async def test_allowed_nodes_narrow_the_choice(rig):
    rig.publish(node("z", 8))
    assert (await rig.allocate(job("a"), allowed_nodes=["z"])).shards[0].node == "z"


async def test_a_late_release_does_not_free_the_next_job_of_that_id(rig):
    first = await rig.allocate(job("a"))
    late = pb.ReleaseRequest(job_id="a", allocation_id=first.id)
    await rig.call(late)
    second = await rig.allocate(job("a"))
    assert (await rig.call(late)).allocation.id == first.id
    assert (await rig.get(second)).state == states.ALLOCATION_STATE_ACTIVE


@pytest.mark.parametrize("restart", [False, True])
async def test_a_late_allocate_does_not_revive_a_released_job(rig, restart):
    first = await rig.allocate(job("a"), request_id="r1")
    assert (await rig.allocate(job("a"), request_id="r2")).id == first.id
    await rig.release(first)
    if restart:
        await rig.restart()
    for request_id in ("r1", "r2"):
        late = await rig.allocate(job("a"), request_id=request_id)
        assert (late.id, late.state) == (first.id, states.ALLOCATION_STATE_RELEASED)
    assert (await rig.stats()).allocated_devices == 0
    assert (await rig.allocate(job("a"), request_id="r3")).id != first.id


async def test_releasing_twice_or_nothing_is_fine_and_another_tenants_job_is_not_found(rig):
    held = await rig.allocate(job("a", tenant="acme"))
    for request in (pb.ReleaseRequest(job_id="a"), pb.ReleaseRequest(tenant="other", allocation_id=held.id)):
        assert not (await rig.call(request)).HasField("allocation")
    answers = [await rig.call(pb.ReleaseRequest(tenant="acme", job_id="a")) for _ in range(2)]
    assert answers[0] == answers[1]
    assert answers[0].allocation.end_reason == states.END_REASON_RELEASED


async def test_a_failed_commit_takes_back_the_grant_and_its_retry_works(rig):
    rig.break_disk()
    with pytest.raises(UnavailableError, match="disk is full"):
        await rig.allocate(job("a", gpus=2), request_id="r")
    rig.mend_disk()
    assert (await rig.stats()).available_devices == 2
    assert (await rig.allocate(job("a", gpus=2), request_id="r")).revision == 1


async def test_a_failed_release_keeps_the_card_and_the_request_id(rig):
    held = await rig.allocate(job("a", gpus=2), request_id="r")
    rig.break_disk()
    with pytest.raises(UnavailableError):
        await rig.release(held)
    rig.mend_disk()
    with pytest.raises(RefusedError):
        await rig.allocate(job("b"))
    assert await rig.allocate(job("a", gpus=2), request_id="r") == held


async def test_lists_page_in_order_of_grant_and_filter(rig):
    rig.publish(node("z", 8))
    held = [await rig.allocate(job(f"j{index}", tenant=f"t{index % 2}")) for index in range(6)]
    await rig.release(held[0])

    async def listed(**filters):
        request, found = pb.ListAllocationsRequest(page_size=2, **filters), []
        while True:
            response = await rig.call(request)
            found += [each.job.id for each in response.allocations]
            if not (token := response.next_page_token):
                return found
            request.page_token = token

    assert await listed() == ["j1", "j2", "j3", "j4", "j5"]
    assert await listed(tenant="t0") == ["j2", "j4"]
    assert await listed(node="n") == ["j1"]
    assert await listed(user="nobody") == []
    assert await listed(states=[states.ALLOCATION_STATE_RELEASED]) == ["j0"]
    with pytest.raises(InvalidArgumentError, match="page_token"):
        await rig.call(pb.ListAllocationsRequest(page_token="wrong"))


async def test_a_watch_shows_a_tenants_live_jobs_or_its_whole_history(rig):
    await rig.release(await rig.allocate(job("gone", tenant="acme")))
    await rig.allocate(job("other"))
    await rig.allocate(job("live", tenant="acme"))
    (snapshot,) = await rig.server.read(pb.WatchAllocationsRequest(tenant="acme"))
    assert [change.allocation.job.id for change in snapshot.changes] == ["live"]
    _, history = await rig.server.read(pb.WatchAllocationsRequest(tenant="acme", start=WatchStart()), 2)
    assert [(change.event.revision, change.event.action, change.event.actor) for change in history.changes] == [
        (1, "allocation.granted", "admin"),
        (2, "allocation.released", "admin"),
        (4, "allocation.granted", "admin"),
    ]


async def test_a_long_batch_lets_other_callers_in(rig, monkeypatch):
    monkeypatch.setattr(api, "_TURN_SECONDS", 0)
    rig.publish(node("z", 8))
    servicer = rig.scheduler.servicers[0][1]
    requests = [pb.AllocateRequest(job=job(f"j{index}", user="u")) for index in range(4)]
    batch, single = await asyncio.gather(
        servicer.BatchAllocate(pb.BatchAllocateRequest(requests=requests)),
        servicer.Allocate(pb.AllocateRequest(job=job("single", user="u"))),
    )
    assert batch.results[0].allocation.revision < single.allocation.revision < batch.results[-1].allocation.revision
