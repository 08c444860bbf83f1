"""The servicer of SchedulerService."""

import asyncio
import time
from collections.abc import AsyncGenerator
from dataclasses import asdict, dataclass, replace

from rackwise.errors import FailedPreconditionError, NotFoundError, RackwiseError, UnavailableError, invalid_field
from rackwise.facts.names import check_count, check_text, quoted
from rackwise.facts.selector import parse_selector
from rackwise.limits import MAX_BATCH_SIZE, MAX_NODES_DESCRIBED, MIN_LEASE_SECONDS
from rackwise.runtime.access.callers import caller_account, caller_name, own_tenant, require_user
from rackwise.runtime.server.durations import duration_ns
from rackwise.runtime.timing.clock import NS_PER_SECOND
from rackwise.runtime.timing.slices import Steps
from rackwise.status import to_call_error
from rackwise.v1 import scheduler_pb2 as pb
from rackwise.v1.allocation_pb2 import (
    ALLOCATION_STATE_PENDING,
    END_REASON_EVICTED,
    END_REASON_FORGOTTEN,
    END_REASON_RELEASED,
    Allocation,
)
from rackwise_scheduler.api.asks import read_ask
from rackwise_scheduler.api.domain_use import domain_use
from rackwise_scheduler.api.long_calls import durably, settled_since
from rackwise_scheduler.api.lookup import Lookup, Target, tag_span_with
from rackwise_scheduler.api.node_use import use_of_nodes
from rackwise_scheduler.api.watches import responses
from rackwise_scheduler.controllers.leases import Leases
from rackwise_scheduler.decisions.decider import Decider
from rackwise_scheduler.decisions.plans import Ask, Plans
from rackwise_scheduler.decisions.queue_view import QueueView
from rackwise_scheduler.metrics import count_refusal
from rackwise_scheduler.planner import Mode
from rackwise_scheduler.state.job_power import with_power
from rackwise_scheduler.state.lifecycle import has_its_id, job_as_asked, state_name
from rackwise_scheduler.state.state import State
from rackwise_scheduler.state.views import require_fresh
from rackwise_scheduler.writer.allocations import AllocationWriter
from rackwise_scheduler.writer.grants import AlreadyEnded, GrantWriter

_EXAMPLES = 5
_TURN_SECONDS = 0.003


@dataclass(frozen=True, slots=True)
class SchedulerServicer:
    state: State
    decider: Decider
    plans: Plans
    grants: GrantWriter
    allocations: AllocationWriter
    lookup: Lookup
    leases: Leases

    async def Allocate(self, request: pb.AllocateRequest) -> pb.AllocateResponse:
        await self.state.commits.turn()
        return pb.AllocateResponse(allocation=await self._allocate(read_ask(self.state, request)))

    async def BatchAllocate(self, request: pb.BatchAllocateRequest) -> pb.BatchAllocateResponse:
        check_count("requests", request.requests, MAX_BATCH_SIZE)
        state, account, response = self.state, caller_account(), pb.BatchAllocateResponse()
        state.commits.check_capacity()
        outcomes: list[Allocation | AlreadyEnded | RackwiseError] = []
        rollbacks, until = state.commits.rollbacks, time.monotonic() + _TURN_SECONDS
        for each in request.requests:
            if outcomes and time.monotonic() > until:  # A long batch goes in turns, so that it holds up nobody else.
                await state.commits.keep_up(for_anyone=False)
                await asyncio.sleep(0)
                until = time.monotonic() + _TURN_SECONDS
            try:
                outcomes.append(await state.slices.run(account, self._decide(read_ask(state, each))))
            except RackwiseError as error:
                outcomes.append(error)
        await settled_since(state, rollbacks)
        for outcome in outcomes:
            if isinstance(outcome, RackwiseError):
                response.results.add(error=to_call_error(outcome))
            else:
                response.results.add(allocation=await self._resolve(outcome))
        return response

    async def Adopt(self, request: pb.AdoptRequest) -> pb.AdoptResponse:
        ask = read_ask(self.state, pb.AllocateRequest(job=request.job, request_id=request.request_id), adopting=True)
        requests, job = ask.demand.shard.requests, ask.job
        if not requests or not all(each.uuids for each in requests):
            raise invalid_field("job.uuids", "must name the GPUs that the workload runs on")
        if any(each.mode not in (Mode.WHOLE, Mode.MPS) or each.virtual for each in requests):
            raise invalid_field("job.sharing", "must be the whole card, or an MPS share, for work that already runs")
        if job.requeue:
            raise invalid_field("job.requeue", "does not apply to work that already runs")
        if job.power_watts or job.min_gpu_watts or job.full_power:
            raise invalid_field(
                "job.power_watts", "and min_gpu_watts and full_power do not apply to work that already runs"
            )
        adopting = replace(ask.demand, shard=replace(ask.demand.shard, adopting=True))
        return pb.AdoptResponse(allocation=await self._allocate(replace(ask, demand=adopting)))

    async def Release(self, request: pb.ReleaseRequest) -> pb.ReleaseResponse:
        def release(found: Allocation) -> Allocation:
            require_user(found.job.user)
            if request.only_if_pending and found.shards:
                raise FailedPreconditionError(
                    f"job {quoted(found.job.id)} has left the queue and started, so it was left as it is",
                    reason="ALREADY_STARTED",
                )
            ended = self.allocations.end(found, END_REASON_RELEASED, final=request.final, by=caller_name())
            # In the same commit, so that whoever waited for these GPUs hears as soon as the caller does.
            self.grants.start_what_was_freed()
            return ended

        self.state.slices.note_call(caller_account())
        return pb.ReleaseResponse(allocation=await self.lookup.change_if_found(request, release))

    async def Renew(self, request: pb.RenewRequest) -> pb.RenewResponse:
        def renew(allocation: Allocation) -> Allocation:
            require_user(allocation.job.user)
            if allocation.end_reason == END_REASON_FORGOTTEN:  # Its holder goes on, as with any job that has no record.
                raise NotFoundError(f"allocation {allocation.id} is not booked: {allocation.end_message}")
            if not has_its_id(allocation):
                why = f": {allocation.end_message}" if allocation.end_message else ""
                raise FailedPreconditionError(
                    f"allocation {allocation.id} is {state_name(allocation)}{why}", reason="ALLOCATION_ENDED"
                )
            if request.HasField("lease") and self.state.commits.can_commit():
                allocation = self.allocations.set_holders_lease(allocation, lease_ns)
            return self.leases.renew(allocation)

        if 0 < (lease_ns := duration_ns("lease", request.lease)) < MIN_LEASE_SECONDS * NS_PER_SECOND:
            raise invalid_field("lease", f"must be 0, for no lease, or at least {MIN_LEASE_SECONDS} second")
        return pb.RenewResponse(allocation=await self.lookup.change(request, renew))

    async def GetAllocation(self, request: pb.GetAllocationRequest) -> pb.GetAllocationResponse:
        narrowed = await self.lookup.on_node(request, request.node) if request.node else None
        found = narrowed or await self._find(request)
        if request.prefer_own and not request.allocation_id and (own := await self.lookup.own_namesake(found)):
            found = await self._find(pb.GetAllocationRequest(allocation_id=own))
        return pb.GetAllocationResponse(allocation=found if narrowed else with_power(self.state.power, found))

    async def ListAllocations(self, request: pb.ListAllocationsRequest) -> pb.ListAllocationsResponse:
        request.tenant = own_tenant(request.tenant)
        await self.state.commits.settled()
        allocations, token = await self.lookup.archive.page(request)
        shown = (with_power(self.state.power, each) for each in allocations)
        return pb.ListAllocationsResponse(allocations=shown, next_page_token=token)

    def WatchAllocations(self, request: pb.WatchAllocationsRequest) -> AsyncGenerator[pb.WatchAllocationsResponse]:
        def matches(allocation: Allocation) -> bool:
            return (
                tenant in ("", allocation.job.tenant)
                and request.job_id in ("", allocation.job.id)
                and request.allocation_id in ("", allocation.id)
            )

        tenant = own_tenant(request.tenant)
        return responses(pb.WatchAllocationsResponse, "allocation", self.state.allocations.watch(request, matches))

    async def Evict(self, request: pb.EvictRequest) -> pb.EvictResponse:
        check_text("reason", request.reason)
        grace_ns = duration_ns("grace", request.grace) if request.HasField("grace") else None
        message = request.reason or f"evicted by {caller_name()}"
        allocation = await self.lookup.change(
            request,
            lambda found: self.allocations.evict(found, END_REASON_EVICTED, message, grace_ns, by=caller_name()),
        )
        return pb.EvictResponse(allocation=allocation)

    async def ForceRelease(self, request: pb.ForceReleaseRequest) -> pb.ForceReleaseResponse:
        check_text("reason", request.reason)
        message = request.reason or f"released by force by {caller_name()}"

        def force(found: Allocation) -> Allocation:
            named = (found.job.tenant, found.job.id)
            others = () if request.allocation_id else self.state.allocations.latest.values()
            live = [each for each in others if (each.job.tenant, each.job.id) == named]
            if len(live) > 1:
                choices = ", ".join(f"{each.id} ({state_name(each)})" for each in live)
                raise FailedPreconditionError(
                    f"that job has several allocations, so name one: {choices}", reason="AMBIGUOUS"
                )
            return self.allocations.force_release(live[0] if live else found, message, by=caller_name())

        allocation = await self.lookup.change(request, force)
        return pb.ForceReleaseResponse(allocation=allocation)

    async def GetStats(self, request: pb.GetStatsRequest) -> pb.GetStatsResponse:
        stats = self.state.capacity.count(parse_selector("selector", request.selector))
        response = pb.GetStatsResponse(
            **asdict(stats),
            allocations=len(self.state.allocations.latest),
            basis=self.state.views.basis(),
            stale_views=[view.mirror.service for view in self.state.views.all if view.is_stale()],
        )
        return await self.state.commits.durably(lambda: response)

    async def Explain(self, request: pb.ExplainRequest) -> pb.ExplainResponse:
        def try_job() -> Steps[pb.ExplainResponse]:
            try:
                allocation = yield from self.plans.dry_run(ask, _EXAMPLES)
            except RackwiseError as error:
                if error.explanation is None:
                    raise
                return pb.ExplainResponse(reason=error.reason, message=error.message, explanation=error.explanation)
            return pb.ExplainResponse(allocation=allocation, explanation=allocation.explanation)

        if not request.HasField("job"):
            found = await self._find(request, forecasts=True)
            why = found.waiting
            return pb.ExplainResponse(
                allocation=found, reason=why.reason, message=why.message, explanation=found.explanation
            )
        if request.job_id or request.allocation_id:
            raise invalid_field("job", "cannot be combined with job_id or allocation_id")
        ask = read_ask(self.state, pb.AllocateRequest(job=request.job, allowed_nodes=request.allowed_nodes))
        return await durably(self.state, try_job(), ask.job.tenant)

    async def GetDomainUse(self, request: pb.GetDomainUseRequest) -> pb.GetDomainUseResponse:
        check_count("domains", request.domains, MAX_BATCH_SIZE)
        require_fresh(self.state.views.inventory)
        use = await self.state.commits.durably(
            lambda: {name: domain_use(self.state, name) for name in set(request.domains)}
        )
        return pb.GetDomainUseResponse(domains=use)

    async def GetNodeUse(self, request: pb.GetNodeUseRequest) -> pb.GetNodeUseResponse:
        check_count("nodes", request.nodes, MAX_NODES_DESCRIBED)
        require_fresh(self.state.views.inventory)
        use = await self.state.commits.durably(lambda: use_of_nodes(self.state, request.nodes))
        return pb.GetNodeUseResponse(nodes=use)

    def WatchPowerAlarms(self, request: pb.WatchPowerAlarmsRequest) -> AsyncGenerator[pb.WatchPowerAlarmsResponse]:
        return responses(pb.WatchPowerAlarmsResponse, "alarm", self.state.alarms.watch(request))

    async def _allocate(self, ask: Ask) -> Allocation:
        self.state.commits.check_capacity()
        try:
            allocation = await self._resolve(await durably(self.state, self._decide(ask), ask.job.tenant))
        except UnavailableError as error:
            # A call that pauses may have been stored before another's commit failed, and is then not refused.
            if error.reason != "STORE_FAILED" or (stored := self._stored_for(ask)) is None:
                raise
            allocation = stored
        tag_span_with(allocation)
        return allocation

    def _stored_for(self, ask: Ask) -> Allocation | None:
        live = None if ask.validate_only else self.state.bookings.of_job(ask.job.tenant, ask.job.id)
        stored = live and self.state.allocations.committed.get(live.id)
        is_its_own = stored and job_as_asked(stored) == ask.job and ask.request_id in ("", *stored.request_ids)
        return stored if is_its_own else None

    async def _resolve(self, outcome: Allocation | AlreadyEnded) -> Allocation:
        if isinstance(outcome, Allocation):
            return outcome
        return await self.lookup.change(
            pb.GetAllocationRequest(allocation_id=outcome.allocation_id), lambda found: found
        )

    async def _find(self, target: Target, *, forecasts: bool = False) -> Allocation:
        found = await self.lookup.change(target, lambda found: found)
        if found.state != ALLOCATION_STATE_PENDING:
            return found
        return await durably(self.state, self._shown(found, forecasts=forecasts), found.job.tenant)

    def _shown(self, pending: Allocation, *, forecasts: bool = False) -> Steps[Allocation]:
        """It says where it stands, unless it has left the queue meanwhile."""

        def show(decider: Decider, now_ns: int) -> Allocation:
            allocation = self.state.allocations.latest.get(pending.id)
            if allocation is None or allocation.state != ALLOCATION_STATE_PENDING:
                return allocation or pending
            return QueueView(decider, now_ns, forecasts=forecasts).shown(allocation)

        return self.decider.think(show)

    def _decide(self, ask: Ask) -> Steps[Allocation | AlreadyEnded]:
        try:
            outcome = yield from self.grants.allocate(ask)
        except RackwiseError as error:
            if not ask.validate_only:
                count_refusal(error)
            raise
        if isinstance(outcome, Allocation) and outcome.state == ALLOCATION_STATE_PENDING and outcome.id:
            return (yield from self._shown(outcome))
        return outcome
