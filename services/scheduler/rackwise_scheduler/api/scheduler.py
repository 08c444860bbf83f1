"""The servicer of SchedulerService."""

from collections.abc import AsyncGenerator
from dataclasses import asdict, dataclass, replace

from rackwise.errors import FailedPreconditionError, RackwiseError, invalid_field
from rackwise.facts.names import check_count, check_text
from rackwise.facts.selector import parse_selector
from rackwise.limits import MAX_BATCH_SIZE, MAX_ID_BYTES, MAX_NODES
from rackwise.runtime.access import caller_name
from rackwise.runtime.watches import watch
from rackwise.status import to_call_error
from rackwise.v1 import scheduler_pb2 as pb
from rackwise.v1.allocation_pb2 import END_REASON_EVICTED, END_REASON_RELEASED, Allocation, AllocationChange
from rackwise_scheduler.api.jobs import duration_ns, not_supported, read_job
from rackwise_scheduler.api.lookup import Lookup
from rackwise_scheduler.controllers.leases import Leases
from rackwise_scheduler.lifecycle import is_holding, state_name
from rackwise_scheduler.planner.stats import count_fleet
from rackwise_scheduler.state.views import require_fresh
from rackwise_scheduler.writer import AlreadyEnded, Ask, Writer


@dataclass(frozen=True, slots=True)
class SchedulerServicer:
    writer: Writer
    lookup: Lookup
    leases: Leases

    async def Allocate(self, request: pb.AllocateRequest) -> pb.AllocateResponse:
        return pb.AllocateResponse(allocation=await self._allocate(_read_request(request)))

    async def BatchAllocate(self, request: pb.BatchAllocateRequest) -> pb.BatchAllocateResponse:
        def decide(each: pb.AllocateRequest) -> Allocation | AlreadyEnded | RackwiseError:
            try:
                return self.writer.allocate(_read_request(each))
            except RackwiseError as error:
                return error

        check_count("requests", request.requests, MAX_BATCH_SIZE)
        self.writer.journal.check_capacity()
        response = pb.BatchAllocateResponse()
        for outcome in await self.writer.journal.durably(lambda: [decide(each) for each in request.requests]):
            if isinstance(outcome, RackwiseError):
                response.results.add(error=to_call_error(outcome))
            else:
                response.results.add(allocation=await self._resolve(outcome))
        return response

    async def Adopt(self, request: pb.AdoptRequest) -> pb.AdoptResponse:
        ask = _read_request(pb.AllocateRequest(job=request.job, request_id=request.request_id))
        if not ask.shard.requests or not all(each.uuids for each in ask.shard.requests):
            raise invalid_field("job.uuids", "must name the GPUs that the workload runs on")
        return pb.AdoptResponse(allocation=await self._allocate(replace(ask, shard=replace(ask.shard, adopting=True))))

    async def Release(self, request: pb.ReleaseRequest) -> pb.ReleaseResponse:
        allocation = await self.lookup.change_if_found(
            request, lambda found: self.writer.end(found, END_REASON_RELEASED)
        )
        return pb.ReleaseResponse(allocation=allocation)

    async def Renew(self, request: pb.RenewRequest) -> pb.RenewResponse:
        def renew(allocation: Allocation) -> Allocation:
            if not is_holding(allocation):
                why = f": {allocation.end_message}" if allocation.end_message else ""
                raise FailedPreconditionError(
                    f"allocation {allocation.id} is {state_name(allocation)}{why}", reason="ALLOCATION_ENDED"
                )
            self.leases.renew(allocation)
            return allocation

        return pb.RenewResponse(allocation=await self.lookup.change(request, renew))

    async def GetAllocation(self, request: pb.GetAllocationRequest) -> pb.GetAllocationResponse:
        return pb.GetAllocationResponse(allocation=await self.lookup.change(request, lambda found: found))

    async def ListAllocations(self, request: pb.ListAllocationsRequest) -> pb.ListAllocationsResponse:
        allocations, token = await self.lookup.archive.page(request)
        return pb.ListAllocationsResponse(allocations=allocations, next_page_token=token)

    async def WatchAllocations(
        self, request: pb.WatchAllocationsRequest
    ) -> AsyncGenerator[pb.WatchAllocationsResponse]:
        def matches(allocation: Allocation) -> bool:
            return (
                request.tenant in ("", allocation.job.tenant)
                and request.job_id in ("", allocation.job.id)
                and request.allocation_id in ("", allocation.id)
            )

        async for position, changes in watch(self.writer.journal, self.writer.allocations, request, matches):
            yield pb.WatchAllocationsResponse(
                position=position, changes=[AllocationChange(event=event, allocation=each) for event, each in changes]
            )

    async def Evict(self, request: pb.EvictRequest) -> pb.EvictResponse:
        check_text("reason", request.reason)
        grace_ns = duration_ns("grace", request.grace) if request.HasField("grace") else None
        message = request.reason or f"evicted by {caller_name()}"
        allocation = await self.lookup.change(
            request, lambda found: self.writer.evict(found, END_REASON_EVICTED, message, grace_ns)
        )
        return pb.EvictResponse(allocation=allocation)

    async def ForceRelease(self, request: pb.ForceReleaseRequest) -> pb.ForceReleaseResponse:
        check_text("reason", request.reason)
        message = request.reason or f"released by force by {caller_name()}"
        allocation = await self.lookup.change(request, lambda found: self.writer.force_release(found, message))
        return pb.ForceReleaseResponse(allocation=allocation)

    async def GetStats(self, request: pb.GetStatsRequest) -> pb.GetStatsResponse:
        stats = count_fleet(self.writer.planner.fleet, parse_selector("selector", request.selector))
        response = pb.GetStatsResponse(
            **asdict(stats),
            allocations=len(self.writer.allocations.latest),
            basis=self.writer.views.basis(),
            stale_views=[view.mirror.service for view in self.writer.views.all if view.is_stale()],
        )
        return await self.writer.journal.durably(lambda: response)

    async def GetPowerUse(self, request: pb.GetPowerUseRequest) -> pb.GetPowerUseResponse:
        check_count("domains", request.domains, MAX_BATCH_SIZE)
        require_fresh(self.writer.views.inventory)
        power = self.writer.planner.fleet.power
        used = await self.writer.journal.durably(lambda: {name: power.used_watts(name) for name in request.domains})
        return pb.GetPowerUseResponse(used_watts=used)

    async def _allocate(self, ask: Ask) -> Allocation:
        self.writer.journal.check_capacity()
        return await self._resolve(await self.writer.journal.durably(lambda: self.writer.allocate(ask)))

    async def _resolve(self, outcome: Allocation | AlreadyEnded) -> Allocation:
        if isinstance(outcome, Allocation):
            return outcome
        return await self.lookup.change(
            pb.GetAllocationRequest(allocation_id=outcome.allocation_id), lambda found: found
        )


def _read_request(request: pb.AllocateRequest) -> Ask:
    job, shard = read_job(request.job, caller_name())
    check_text("request_id", request.request_id, MAX_ID_BYTES)
    check_count("allowed_nodes", request.allowed_nodes, MAX_NODES)
    if request.queue:
        raise not_supported("queue", "waiting in a queue")
    return Ask(job, shard, request.request_id, request.allowed_nodes, request.validate_only)
