"""The servicer of CapacityService."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass
from functools import partial

from rackwise.errors import FailedPreconditionError, PermissionDeniedError, invalid_field
from rackwise.facts.names import check_name, check_range
from rackwise.facts.selector import EVERYTHING
from rackwise.limits import MAX_AMOUNT_ASKED
from rackwise.runtime.access.callers import caller_tenant, caller_user, own_tenant
from rackwise.v1 import capacity_pb2 as pb
from rackwise.v1.job_pb2 import WORKLOAD_CLASS_BATCH, WORKLOAD_CLASS_INTERACTIVE, Job, WorkloadClass
from rackwise.v1.pool_pb2 import Pool
from rackwise_scheduler.admission import Account, Use
from rackwise_scheduler.api.long_calls import durably
from rackwise_scheduler.api.pools import pool_status
from rackwise_scheduler.api.watches import responses
from rackwise_scheduler.decisions.decider import Decider
from rackwise_scheduler.planner import DEFAULT_POOL, WHOLE_MILLI, DeviceDemand, JobDemand, ShardDemand
from rackwise_scheduler.spec.pool_terms import check_ratio
from rackwise_scheduler.spec.tenant_terms import entitled
from rackwise_scheduler.state.state import State
from rackwise_scheduler.state.views import require_fresh
from rackwise_scheduler.writer.pools import PoolWriter

_ONE_CARD = JobDemand(ShardDemand((DeviceDemand("gpu", 1),)))


@dataclass(frozen=True, slots=True)
class CapacityServicer:
    state: State
    decider: Decider
    pools: PoolWriter

    async def GetCapacity(self, request: pb.GetCapacityRequest) -> pb.GetCapacityResponse:
        return await durably(self.state, self.decider.think(partial(self._capacity, request.pool)))

    async def CheckClass(self, request: pb.CheckClassRequest) -> pb.CheckClassResponse:
        def check() -> pb.CheckClassResponse:
            classes = self.state.tenancy.classes(self._pool(request.pool).name)
            ruling = classes.ruling(request.gpu_milli, batch=request.workload_class == WORKLOAD_CLASS_BATCH)
            return pb.CheckClassResponse(admitted=ruling.admitted, reason=ruling.reason, message=ruling.message)

        check_range("gpu_milli", request.gpu_milli, MAX_AMOUNT_ASKED, least=1)
        if request.workload_class not in WorkloadClass.values():
            raise invalid_field("workload_class", f"is {request.workload_class}, which is no class")
        return await self.state.commits.durably(check)

    async def GetOffer(self, request: pb.GetOfferRequest) -> pb.GetOfferResponse:
        if tenant := own_tenant(request.tenant):
            check_name("tenant", tenant)
        found = await durably(
            self.state, self.decider.think(lambda *at: self._offer(self._pool(request.pool), tenant, *at))
        )
        return pb.GetOfferResponse(offer=found)

    async def ReportOwnerLoad(self, request: pb.ReportOwnerLoadRequest) -> pb.ReportOwnerLoadResponse:
        check_name("pool", pool := request.pool or DEFAULT_POOL)
        if not request.HasField("load"):
            raise invalid_field("load", "is required")
        check_ratio("load", request.load)
        stored = await self.state.commits.durably(lambda: self.pools.report_owner_load(pool, request.load))
        return pb.ReportOwnerLoadResponse(owner_load=stored)

    def WatchOwnerLoads(self, request: pb.WatchOwnerLoadsRequest) -> AsyncGenerator[pb.WatchOwnerLoadsResponse]:
        return responses(pb.WatchOwnerLoadsResponse, "owner_load", self.state.tenancy.owner_loads.watch(request))

    def _pool(self, name: str) -> Pool:
        check_name("pool", name := name or DEFAULT_POOL)
        self.state.sharing.require_visible(name, caller_tenant())
        require_fresh(self.state.views.inventory)
        self.decider.catch_up()
        return self.state.sharing.pool(name)

    def _offer(self, pool: Pool, tenant: str, decider: Decider, now_ns: int) -> pb.Offer:
        """Nothing, wherever Allocate would turn such a job away."""
        user = caller_user() or next(iter(pool.users), "")
        job = Job(tenant=tenant, user=user, pool=pool.name, external=True)
        try:
            job = entitled(job, self.state.tenancy.tenant(tenant), own_caller=False)
            pending_job = decider.pending.job_for(job, _ONE_CARD, frozenset())
        except (PermissionDeniedError, FailedPreconditionError):
            return pb.Offer()
        if decider.admission.verdicts_unknown:
            return pb.Offer()
        gpus, memory_mib = decider.admission.offer(pending_job, now_ns)
        return pb.Offer(gpus=gpus, memory_mib=memory_mib)

    def _capacity(self, name: str, decider: Decider, now_ns: int) -> pb.GetCapacityResponse:
        state, tenancy, pool = self.state, self.state.tenancy, self._pool(name)
        classes, jobs = (
            tenancy.classes(pool.name),
            sum(n for (of, _), n in state.bookings.live.items() if of == pool.name),
        )
        windows = [each for each in tenancy.windows.open.values() if each.pool == pool.name]
        response = pb.GetCapacityResponse(
            usable_gpus=classes.gpus,
            external_limit_gpu_milli=classes.terms.external_limit_milli(classes.gpus),
            external_used_gpu_milli=tenancy.uses.get(Account("external", pool.name), Use()).gpu_milli,
            owner_load=state.tenancy.owner_loads.latest.get(pool.name),
            queued_jobs=state.pending.in_pool(pool.name),
            reserved_gpus=sum(len(each.uuids) for each in windows if each.start_ns <= now_ns < each.end_ns),
            revision=state.commits.next_revision - 1,
        )
        response.offer.CopyFrom(self._offer(pool, "", decider, now_ns))
        response.pool.CopyFrom(pool_status(decider, pool, jobs))
        stats = decider.admission.planner.capacity.count(EVERYTHING, pool.name)
        response.total_memory_mib, response.free_memory_mib = stats.total_memory_mib, stats.free_memory_mib
        for workload_class, reserved, used in (
            (WORKLOAD_CLASS_INTERACTIVE, classes.reserve_milli, classes.interactive_milli),
            (WORKLOAD_CLASS_BATCH, classes.batch_share_milli, classes.batch_milli),
        ):
            available = classes.available_milli(batch=workload_class == WORKLOAD_CLASS_BATCH)
            response.classes.add(
                workload_class=workload_class,
                reserved_gpu_milli=reserved,
                used_gpu_milli=used,
                available_gpu_milli=available,
                available_gpus=available // WHOLE_MILLI,
            )
        return response
