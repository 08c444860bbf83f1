"""The servicer of PoolService."""

from collections import Counter
from collections.abc import AsyncGenerator
from dataclasses import dataclass

from rackwise.facts.selector import EVERYTHING
from rackwise.limits import MAX_PAGE_SIZE
from rackwise.runtime.access.callers import caller_tenant, may_see
from rackwise.runtime.server.paging import Pager
from rackwise.v1 import pool_pb2 as pb
from rackwise_scheduler.api.long_calls import durably
from rackwise_scheduler.api.watches import responses
from rackwise_scheduler.decisions.decider import Decider
from rackwise_scheduler.planner import DeviceDemand
from rackwise_scheduler.spec.pool_terms import virtual_gpu
from rackwise_scheduler.state.state import State
from rackwise_scheduler.writer.pools import PoolWriter


@dataclass(frozen=True, slots=True)
class PoolServicer:
    state: State
    decider: Decider
    writer: PoolWriter

    async def ApplyPools(self, request: pb.ApplyPoolsRequest) -> pb.ApplyPoolsResponse:
        return await self.state.commits.durably(lambda: self.writer.apply(request, validate_only=request.validate_only))

    async def ListPools(self, request: pb.ListPoolsRequest) -> pb.ListPoolsResponse:
        def page(decider: Decider, _now_ns: int) -> pb.ListPoolsResponse:
            def status(pool: pb.Pool) -> pb.PoolStatus:
                if tenant in ("", pool.tenant):
                    return pool_status(decider, pool, jobs[pool.name])
                return _as_a_tenant_sees_it(pool, jobs[pool.name])

            jobs, visible = Counter[str](), self.state.sharing.visible_pools(tenant)
            for (pool, owner), count in self.state.bookings.live.items():
                jobs[pool] += count * may_see(owner)
            pools, token = pager.take((name, status(visible[name])) for name in sorted(visible) if name > pager.after)
            return pb.ListPoolsResponse(pools=pools, next_page_token=token)

        pager, tenant = Pager(request), caller_tenant()
        return await durably(self.state, self.decider.think(page))

    def WatchPools(self, request: pb.WatchPoolsRequest) -> AsyncGenerator[pb.WatchPoolsResponse]:
        return responses(pb.WatchPoolsResponse, "pool", self.state.sharing.pools.watch(request))

    def WatchPoolMembers(self, request: pb.WatchPoolMembersRequest) -> AsyncGenerator[pb.WatchPoolMembersResponse]:
        return responses(pb.WatchPoolMembersResponse, "members", self.state.sharing.members.watch(request))


def pool_status(decider: Decider, pool: pb.Pool, allocations: int) -> pb.PoolStatus:
    capacity = decider.admission.planner.capacity
    stats = capacity.count(EVERYTHING, pool.name)
    return pb.PoolStatus(
        pool=pool,
        total_devices=stats.total_devices,
        available_devices=stats.available_devices,
        total_virtual_gpus=stats.total_devices * pool.sharing_ratio,
        available_virtual_gpus=capacity.free_virtual_gpus(
            virtual_gpu(pool, DeviceDemand("gpu", 1, virtual=True, pool=pool.name))
        ),
        allocations=allocations,
        withheld_nodes=capacity.withheld_nodes(pool.name)[:MAX_PAGE_SIZE],
    )


def _as_a_tenant_sees_it(pool: pb.Pool, allocations: int) -> pb.PoolStatus:
    """Its terms, and not how much of it others use. GetOffer says what outside work could get."""
    status = pb.PoolStatus(pool=pool, allocations=allocations, counts_hidden=True)
    for field in ("users", "nodes", "device_uuids", "selector", "internal_reserve", "max_owner_load"):
        status.pool.ClearField(field)
    return status
