"""Progress. Once the faults stop and the limits are lifted, every job gets its turn and every device comes back.

The leader that saw the last fault does all this, since a restart would hide whatever had stuck in its memory.
"""

import asyncio
from collections import Counter

from rackwise import job
from rackwise.v1 import allocation_pb2 as states
from rackwise.v1 import capacity_pb2, maintenance_pb2, mig_pb2, pool_pb2, reservation_pb2, submission_pb2, tenant_pb2
from rackwise.v1 import scheduler_pb2 as pb
from tests.simulation.hardware import CPU_MILLI
from tests.simulation.operators import SHARED_POOL, TENANTS, plain_pools
from tests.simulation.submitters import SERVICE

# A clock that was set back delays every deadline by as much.
_PATIENCE_SECONDS = 1200
_YEAR_SECONDS = 365 * 86_400


class _StuckError(Exception):
    pass


async def lack_of_progress(world):
    try:
        await _lift_limits(world)
        await _run_everything(world)
        if world.shares_power and (limited := await world.building.stop_sharing()):
            raise _StuckError(f"{', '.join(limited)} did not get their own limits back")
        await _find_nothing_in_use(world)
        await _take_everything(world)
    except _StuckError as error:
        return [f"once the faults had stopped, {error}"]
    return []


async def _must(world, request):
    if (response := await world.network.call(request)) is None:
        error = next((call.error for call in reversed(world.record.calls) if call.request is request), None)
        raise _StuckError(f"{request.DESCRIPTOR.name} failed: {error}")
    return response


async def _lift_limits(world):
    for name in world.hardware.sound:
        world.hardware.mend(name, _YEAR_SECONDS)
    world.publishers["facility"].meters = []
    await asyncio.sleep(3)
    await _must(world, pool_pb2.ApplyPoolsRequest(pools=plain_pools(), prune=True))
    named = [{"name": each} for each in TENANTS]
    await _must(world, tenant_pb2.ApplyTenantsRequest(tenants=named, resets=named))
    await _must(world, capacity_pb2.ReportOwnerLoadRequest(pool="default", load=0))
    for mark in (await _must(world, maintenance_pb2.ListOfflineMarksRequest())).marks:
        kind = mark.WhichOneof("target")
        await _must(world, maintenance_pb2.BringOnlineRequest(**{kind: getattr(mark, kind)}))


async def _run_everything(world):
    """Only a job that runs and has no end of its own is released. The scheduler must bring about all the rest."""
    give_up_at = world.loop.now + _PATIENCE_SECONDS
    while True:
        live = (await _must(world, pb.ListAllocationsRequest(page_size=1000))).allocations
        windows = (await _must(world, reservation_pb2.ListReservationsRequest())).reservations
        cards = (await _must(world, mig_pb2.ListMigCardsRequest(page_size=1000))).cards
        jobs = (await _must(world, submission_pb2.ListJobsRequest(page_size=1000))).jobs
        if not (live or jobs or windows or any(card.fixed_profile for card in cards)):
            return
        if world.loop.now > give_up_at:
            left = [f"{each.id} is still {states.AllocationState.Name(each.state)}" for each in live]
            left += [f"{each.id} is still {submission_pb2.JobState.Name(each.state)}" for each in jobs]
            raise _StuckError(", ".join([*left, *(f"{each.id} is still open" for each in windows)]))
        for card in (each for each in cards if each.fixed_profile):
            await world.network.call(mig_pb2.ResetPartitionRequest(device_uuid=card.device_uuid))
        for tenant, name in sorted({(each.tenant, each.name) for each in jobs if each.name.startswith(SERVICE)}):
            await _must(world, submission_pb2.StopSubmissionRequest(tenant=tenant, name=name))
        for each in live:
            ends_by_itself = each.job.HasField("lease") or each.job.HasField("max_duration") or each.HasField("attempt")
            if each.state == states.ALLOCATION_STATE_ACTIVE and not ends_by_itself:
                await _must(world, pb.ReleaseRequest(allocation_id=each.id, final=True))
        await asyncio.sleep(3)


async def _find_nothing_in_use(world):
    """What a commit that was taken back had left behind would still be counted."""
    for each in (await _must(world, tenant_pb2.ListTenantsRequest())).tenants:
        for use in (each.use, *each.use_by_user.values()):
            if use.gpu_milli or use.memory_mib or use.watts or use.jobs or use.queued_jobs:
                raise _StuckError(f"{each.tenant.name} has no job, and is counted as using {use}")
    idle_watts = Counter()
    for host in world.hardware.sound.values():
        idle_watts[f"rack:{host.labels['rack']}"] += host.idle_watts
    for rack, use in sorted((await _must(world, pb.GetDomainUseRequest(domains=idle_watts))).domains.items()):
        if use.used_watts != idle_watts[rack] or use.HasField("alarm"):
            raise _StuckError(f"{rack} idles at {idle_watts[rack]} W, and is counted as {use}")


async def _take_everything(world):
    for name, host in world.hardware.sound.items():
        pool = SHARED_POOL if name in plain_pools()[1].nodes else ""
        whole = job(f"all-of-{name}", gpus=len(host.devices), cpu_milli=CPU_MILLI, pool=pool, external=True, user="ana")
        await _must(world, pb.AllocateRequest(job=whole, allowed_nodes=[name], request_id=whole.id))
