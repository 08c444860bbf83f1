"""The servicer of FacilityService."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass

from rackwise.runtime.enforcement import Enforcement
from rackwise.runtime.paging import Pager
from rackwise.runtime.store.collection import Collection
from rackwise.runtime.store.journal import Journal
from rackwise.runtime.watches import watch
from rackwise.v1 import facility_pb2 as pb
from rackwise_facility.budgets import plan_budgets
from rackwise_facility.gpu_power import GpuPower
from rackwise_facility.membership import Membership


@dataclass(frozen=True, slots=True)
class FacilityServicer:
    journal: Journal
    budgets: Collection[pb.Budget]
    membership: Membership
    gpu_power: GpuPower
    enforcement: Enforcement
    catch_up: Callable[[], Awaitable[None]]
    """Waits until the membership has every node that inventory has now."""
    used_watts: Callable[[Sequence[str]], Awaitable[Mapping[str, int]]]

    async def ApplyBudgets(self, request: pb.ApplyBudgetsRequest) -> pb.ApplyBudgetsResponse:
        await self.catch_up()
        differences, warnings = plan_budgets(
            request.budgets, self.budgets.latest, self.membership.nodes_in, prune=request.prune
        )
        response = pb.ApplyBudgetsResponse(differences=differences, warnings=warnings)
        if request.validate_only:
            await self.journal.settled()
            return response
        for difference in differences:
            if difference.HasField("after"):
                self.journal.put(self.budgets, difference.after, "budget.set")
            else:
                self.journal.put(self.budgets, difference.before, "budget.removed", removed=True)
        response.enforced = await self.enforcement.commit()
        return response

    async def ListDomains(self, request: pb.ListDomainsRequest) -> pb.ListDomainsResponse:
        pager = Pager(request)
        await self.catch_up()
        names = sorted(self.membership.nodes_in.keys() | self.budgets.committed.keys())
        domains, token = pager.take((name, self._describe(name)) for name in names if name > pager.after)
        used_watts = await self.used_watts([domain.name for domain in domains])
        for domain in domains:
            if domain.name in used_watts:
                domain.used_watts = used_watts[domain.name]
        return pb.ListDomainsResponse(domains=domains, next_page_token=token)

    async def WatchBudgets(self, request: pb.WatchBudgetsRequest) -> AsyncGenerator[pb.WatchBudgetsResponse]:
        async for position, changes in watch(self.journal, self.budgets, request):
            yield pb.WatchBudgetsResponse(
                position=position, changes=[pb.BudgetChange(event=event, budget=budget) for event, budget in changes]
            )

    async def AcknowledgeBudgets(self, request: pb.AcknowledgeBudgetsRequest) -> pb.AcknowledgeBudgetsResponse:
        return pb.AcknowledgeBudgetsResponse(latest=self.enforcement.acknowledge(request.acknowledgement))

    def _describe(self, name: str) -> pb.Domain:
        budget, nodes = self.budgets.committed.get(name), self.membership.nodes_in.get(name, ())
        readings = self.gpu_power.readings_of(nodes)
        return pb.Domain(
            name=name,
            limit_watts=budget.limit_watts if budget else None,
            budget=budget,
            nodes=len(nodes),
            measured_gpu_watts=sum(readings) if readings else None,
            measured_gpus=len(readings),
        )
