"""Short ways to queue jobs on the rig, and to set its terms."""

import pytest

from rackwise import Pool, RefusedError, job
from rackwise.runtime.timing.clock import timestamp
from rackwise.v1 import capacity_pb2, reservation_pb2
from rackwise.v1.assignment_pb2 import ClaimShardRequest, ReportAssignmentRequest
from rackwise.v1.pool_pb2 import ApplyPoolsRequest
from rackwise.v1.queue_pb2 import ListQueueRequest
from rackwise.v1.scheduler_pb2 import GetAllocationRequest, ReleaseRequest
from rackwise.v1.tenant_pb2 import ApplyTenantsRequest
from tests.scheduler.building import states_of
from tests.scheduler.rig import node

HOUR = 3600


def of_model(name, gpus, model, memory_mib=80_000, watts=700):
    host = node(name, gpus)
    for device in host.devices:
        device.model, device.memory_mib, device.power_limit_watts = model, memory_mib, watts
    return host


async def take(rig, name, gpus=1, **fields):
    return await rig.allocate(job(name, gpus=gpus, **{"grace": 0} | fields))


async def queue(rig, name, gpus=1, timeout=0, **fields):
    return await rig.allocate(
        job(name, gpus=gpus, **{"grace": 0} | fields), queue=True, queue_timeout={"seconds": timeout}
    )


async def refused(rig, gpus=1, *, wait=False, **fields):
    with pytest.raises(RefusedError) as caught:
        await (queue if wait else take)(rig, "refused", gpus, **fields)
    return caught.value


async def find(rig, name, tenant=""):
    return (await rig.call(GetAllocationRequest(job_id=name, tenant=tenant))).allocation


async def free(rig, *names, tenant="", final=False):
    for name in names:
        await rig.call(ReleaseRequest(job_id=name, tenant=tenant, final=final))


async def claim(rig, allocation):
    await rig.call(ClaimShardRequest(node=allocation.shards[0].node, allocation_id=allocation.id))


async def reset(rig, allocation, error=""):
    report = {"node": allocation.shards[0].node, "generation": rig.journal.revision}
    await rig.call(ReportAssignmentRequest(**report, resets=[{"allocation_id": allocation.id, "error": error}]))


async def listed(rig, **filters):
    return (await rig.call(ListQueueRequest(**filters))).allocations


def in_state(rig, state):
    return {name for name, each in states_of(rig).items() if each == state}


async def set_tenant(rig, name="acme", **terms):
    return await rig.call(ApplyTenantsRequest(tenants=[{"name": name, **terms}], resets=[{"name": name}]))


async def make_tenants(rig, *names):
    await rig.call(ApplyTenantsRequest(tenants=[{"name": name} for name in names]))


async def set_pool(rig, name="default", **terms):
    await rig.call(ApplyPoolsRequest(pools=[Pool(name=name, **terms)], resets=[{"name": name}]))


async def capacity(rig):
    return await rig.call(capacity_pb2.GetCapacityRequest())


async def offered(rig, tenant=""):
    return (await rig.call(capacity_pb2.GetOfferRequest(tenant=tenant))).offer


async def reserve(rig, name, gpus, start_seconds, end_seconds, tenant="acme", model="H100"):
    start, end = (timestamp(rig.clock.now_ns() + seconds * 10**9) for seconds in (start_seconds, end_seconds))
    wanted = {"id": name, "tenant": tenant, "model": model, "gpus": gpus, "start_time": start, "end_time": end}
    return (await rig.call(reservation_pb2.CreateReservationRequest(reservation=wanted))).reservation


async def skip(rig, seconds):
    """Jumps ahead, and lets the scheduler act for the last second."""
    rig.clock.advance(seconds - 1)
    await rig.pass_time(1)
