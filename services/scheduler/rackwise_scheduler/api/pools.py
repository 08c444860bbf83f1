"""The servicer of PoolService."""

from collections import Counter
from collections.abc import AsyncGenerator
from dataclasses import dataclass

from rackwise.facts.selector import EVERYTHING
from rackwise.runtime.paging import Pager
from rackwise.runtime.watches import watch
from rackwise.v1 import pool_pb2 as pb
from rackwise_scheduler.planner.demand import DeviceDemand
from rackwise_scheduler.planner.stats import count_fleet, free_virtual_gpus
from rackwise_scheduler.pool_changes import plan_pools
from rackwise_scheduler.pool_terms import virtual_gpu
from rackwise_scheduler.state.views import require_fresh
from rackwise_scheduler.writer import Writer


@dataclass(frozen=True, slots=True)
class PoolServicer:
    writer: Writer

    async def ApplyPools(self, request: pb.ApplyPoolsRequest) -> pb.ApplyPoolsResponse:
        def apply() -> pb.ApplyPoolsResponse:
            writer = self.writer
            require_fresh(writer.views.inventory)
            stored, nodes = writer.sharing.pools.latest, writer.planner.fleet.nodes
            differences, warnings = plan_pools(request.pools, stored, nodes, prune=request.prune)
            writer.change_pools(differences, validate_only=request.validate_only)
            return pb.ApplyPoolsResponse(differences=differences, warnings=warnings)

        return await self.writer.journal.durably(apply)

    async def ListPools(self, request: pb.ListPoolsRequest) -> pb.ListPoolsResponse:
        def page() -> pb.ListPoolsResponse:
            jobs = Counter(each.job.pool for each in self.writer.allocations.latest.values())
            names = (name for name in sorted(self.writer.sharing.all_pools()) if name > pager.after)
            pools, token = pager.take((name, self._status(name, jobs[name])) for name in names)
            return pb.ListPoolsResponse(pools=pools, next_page_token=token)

        pager = Pager(request)
        return await self.writer.journal.durably(page)

    async def WatchPools(self, request: pb.WatchPoolsRequest) -> AsyncGenerator[pb.WatchPoolsResponse]:
        async for position, changes in watch(self.writer.journal, self.writer.sharing.pools, request):
            yield pb.WatchPoolsResponse(
                position=position, changes=[pb.PoolChange(event=event, pool=pool) for event, pool in changes]
            )

    def _status(self, name: str, allocations: int) -> pb.PoolStatus:
        pool, fleet = self.writer.sharing.pool(name), self.writer.planner.fleet
        stats = count_fleet(fleet, EVERYTHING, name)
        return pb.PoolStatus(
            pool=pool,
            total_devices=stats.total_devices,
            available_devices=stats.available_devices,
            total_virtual_gpus=stats.total_devices * pool.sharing_ratio,
            available_virtual_gpus=free_virtual_gpus(
                fleet, virtual_gpu(pool, DeviceDemand("gpu", 1, virtual=True, pool=name))
            ),
            allocations=allocations,
        )
