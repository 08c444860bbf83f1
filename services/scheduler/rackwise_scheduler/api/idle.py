"""The servicer of IdleService."""

from collections.abc import Mapping
from dataclasses import dataclass

from rackwise.facts.names import check_name
from rackwise.runtime.access.callers import caller_account, caller_tenant, own_tenant
from rackwise.runtime.server.durations import duration_ns
from rackwise.runtime.server.paging import Pager
from rackwise.runtime.timing.clock import NS_PER_SECOND
from rackwise.runtime.timing.slices import Steps
from rackwise.v1 import idle_pb2 as pb
from rackwise.v1.allocation_pb2 import Allocation
from rackwise_scheduler.admission import Holder, Holders
from rackwise_scheduler.idleness import rules
from rackwise_scheduler.idleness.cards import IdleCards
from rackwise_scheduler.state.state import State

_DEFAULT_LEAST_NS = 30 * 60 * NS_PER_SECOND
_HOLDERS_A_STEP = 64


@dataclass(frozen=True, slots=True)
class IdleServicer:
    state: State
    cards: IdleCards
    holders: Holders

    async def ListIdleJobs(self, request: pb.ListIdleJobsRequest) -> pb.ListIdleJobsResponse:
        pager, tenant = Pager(request), own_tenant(request.tenant)
        duration_ns("least_idle_duration", request.least_idle_duration)
        if tenant:
            check_name("tenant", tenant)
        if request.pool:
            check_name("pool", request.pool)
            self.state.sharing.require_visible(request.pool, caller_tenant())
            self.state.sharing.pool(request.pool)
        page = self._page(request, tenant, pager, await self.cards.read())
        return await self.state.slices.run(caller_account(tenant), page)

    def _page(
        self, request: pb.ListIdleJobsRequest, tenant: str, pager: Pager, by_card: Mapping[str, int]
    ) -> Steps[pb.ListIdleJobsResponse]:
        found, unknown = list[tuple[str, pb.IdleJob]](), 0
        for count, key in enumerate(sorted(self.holders.by_id)):
            holder = self.holders.by_id.get(key)
            if holder and holder.gpu_milli and not holder.leaving and _matches(holder, tenant, request.pool):
                cards_ns = rules.cards_idle_ns(holder, by_card)
                unknown += cards_ns is None
                if cards_ns and key > pager.after and len(found) <= pager.size:
                    allocation = self.state.allocations.latest.stored[key]
                    idle_ns = rules.job_idle_ns(allocation, cards_ns, self.state.clock.now_ns())
                    if idle_ns and idle_ns >= self._least_ns(request, holder.owner.pool):
                        found.append((key, self._idle_job(allocation, holder.gpu_milli, idle_ns)))
            if not count % _HOLDERS_A_STEP:
                yield
        jobs, token = pager.take(found)
        return pb.ListIdleJobsResponse(jobs=jobs, next_page_token=token, unknown_jobs=unknown)

    def _least_ns(self, request: pb.ListIdleJobsRequest, pool: str) -> int:
        if request.HasField("least_idle_duration"):
            return request.least_idle_duration.ToNanoseconds()
        return self.state.sharing.pool(pool).idle_after.ToNanoseconds() or _DEFAULT_LEAST_NS

    def _idle_job(self, allocation: Allocation, gpu_milli: int, idle_ns: int) -> pb.IdleJob:
        job, is_needed = allocation.job, not self.state.bookings.can_spare(allocation)
        found = pb.IdleJob(
            allocation_id=allocation.id,
            job_id=job.id,
            tenant=job.tenant,
            user=job.user,
            pool=job.pool,
            gpu_milli=gpu_milli,
            wasted_gpu_hours=gpu_milli * idle_ns / (1000 * 3600 * NS_PER_SECOND),
            warning=allocation.idle_warning if allocation.HasField("idle_warning") else None,
            why_left_alone=rules.why_left_alone(allocation) or "its spread group is at its min_available" * is_needed,
        )
        found.idle_duration.FromNanoseconds(idle_ns)
        return found


def _matches(holder: Holder, tenant: str, pool: str) -> bool:
    return tenant in ("", holder.owner.tenant) and pool in ("", holder.owner.pool)
