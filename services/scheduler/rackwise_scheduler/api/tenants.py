"""The servicer of TenantService."""

from collections import Counter
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from rackwise.conflicts import require_as_read
from rackwise.errors import UnavailableError
from rackwise.facts.money import format_money
from rackwise.facts.names import check_count, check_name
from rackwise.limits import MAX_PAGE_SIZE, MAX_TENANTS
from rackwise.runtime.access.callers import caller_tenant, may_see, own_tenant
from rackwise.runtime.messages import copy_of
from rackwise.runtime.server.paging import Pager
from rackwise.v1 import tenant_pb2 as pb
from rackwise_scheduler.admission import Account, Standing, Use
from rackwise_scheduler.api.priced_pools import unpriced_for
from rackwise_scheduler.api.watches import responses
from rackwise_scheduler.controllers.tenant_tokens import TenantTokens
from rackwise_scheduler.metering.spending import SpendingCounter
from rackwise_scheduler.spec.jobs import DEFAULT_TENANT
from rackwise_scheduler.spec.tenant_changes import with_user
from rackwise_scheduler.state.state import State
from rackwise_scheduler.writer.tenants import TenantWriter, removed_by


def newly_limited(response: pb.ApplyTenantsResponse) -> str:
    """The first tenant that has a spending limit and had none; empty if there is none."""
    changes = ((each.before.monthly_spending_limit, each.after) for each in response.differences)
    return next((after.name for before, after in changes if after.monthly_spending_limit and not before), "")


@dataclass(frozen=True, slots=True)
class TenantServicer:
    state: State
    writer: TenantWriter
    tokens: TenantTokens | None
    counter: SpendingCounter

    async def ApplyTenants(self, request: pb.ApplyTenantsRequest) -> pb.ApplyTenantsResponse:
        response = await self.state.commits.durably(await self.prepare(request))
        if tenant := newly_limited(response):
            response.warnings.extend(islice(unpriced_for(self.state, tenant), 1))
            if not request.validate_only:
                await self.counter.count_briefly()
        return response

    async def prepare(self, request: pb.ApplyTenantsRequest) -> Callable[[], pb.ApplyTenantsResponse]:
        """Does all that waits for attestation. What it returns does the rest at once, so other changes can join it."""

        def apply(*, validate_only: bool) -> pb.ApplyTenantsResponse:
            return self.writer.apply(request, counts, validate_only=validate_only)

        commits, tenancy, counts = self.state.commits, self.state.tenancy, Counter[str]()
        if self.tokens and (request.prune or request.removed_names):
            counts = await self.tokens.counts()
        elif self.tokens and request.tenants and not tenancy.set_by_operators:
            with suppress(UnavailableError):  # Here they only make a warning.
                counts = await self.tokens.counts()
        if self.tokens and (request.prune or request.removed_names) and not request.validate_only:
            # The tokens and mapped groups go first, so that no failure can leave them working without the limits.
            checked = await commits.durably(lambda: apply(validate_only=True))
            if removed := removed_by(checked.differences):
                await self.tokens.revoke(removed)
        return lambda: apply(validate_only=request.validate_only)

    async def SetTenantUser(self, request: pb.SetTenantUserRequest) -> pb.SetTenantUserResponse:
        def change() -> pb.Tenant:
            tenancy.require_known(name, own_caller=bool(caller_tenant()))
            before = tenancy.tenant(name)
            after = with_user(before, request)
            if request.HasField("as_read"):
                seen = copy_of(before)
                del seen.users[:]
                seen.users.extend([request.as_read, *(user for user in before.users if user.name != request.user.name)])
                require_as_read(
                    "tenant", {name: seen}, [pb.TenantDifference(before=before, after=after)], tenancy.tenant
                )
            if after != before and not request.validate_only:
                if name not in tenancy.tenants.latest:
                    check_count("tenants", {*tenancy.tenants.latest, name}, MAX_TENANTS)
                    # Otherwise one tenant's admin could make every other tenant unknown.
                    after.implicit = bool(caller_tenant())
                self.writer.change([pb.TenantDifference(after=after)])
            return after

        name, tenancy = own_tenant(request.tenant) or DEFAULT_TENANT, self.state.tenancy
        check_name("tenant", name)
        return pb.SetTenantUserResponse(tenant=await self.state.commits.durably(change))

    async def CheckTenant(self, request: pb.CheckTenantRequest) -> pb.CheckTenantResponse:
        check_name("tenant", request.tenant)
        await self.state.commits.durably(lambda: self.state.tenancy.require_known(request.tenant))
        return pb.CheckTenantResponse()

    async def ListTenants(self, request: pb.ListTenantsRequest) -> pb.ListTenantsResponse:
        def page() -> pb.ListTenantsResponse:
            users: dict[str, set[str]] = {name: set() for name in self.state.tenancy.tenants.latest}
            holding = ((account.name, account.user) for account in tenancy.uses if account.kind == "user")
            for tenant, user in (*holding, *queued):
                users.setdefault(tenant, set()).add(user)
            names = (name for name in ([only] if only else sorted(users)) if name > pager.after)
            tenants, token = pager.take((name, status(name, users.get(name, set()))) for name in names)
            return pb.ListTenantsResponse(tenants=tenants, next_page_token=token)

        def status(tenant: str, users: set[str]) -> pb.TenantStatus:
            return pb.TenantStatus(
                tenant=self.state.tenancy.tenant(tenant),
                use=self._use(tenant, None, self.state.pending.of_tenant[tenant]),
                guarantees=map(_guarantee_use, tenancy.standings(tenant)),
                spent_this_month=self._spent(tenant),
                use_by_user={
                    user: self._use(tenant, user, queued[tenant, user]) for user in sorted(users)[:MAX_PAGE_SIZE]
                },
            )

        pager, only, tenancy = Pager(request), own_tenant(request.tenant), self.state.tenancy
        if only:
            check_name("tenant", only)
        queued = self.state.pending.by_user()
        return await self.state.commits.durably(page)

    def WatchTenants(self, request: pb.WatchTenantsRequest) -> AsyncGenerator[pb.WatchTenantsResponse]:
        watch = self.state.tenancy.tenants.watch(request, lambda tenant: may_see(tenant.name))
        return responses(pb.WatchTenantsResponse, "tenant", watch)

    def _spent(self, tenant: str) -> str:
        spent = self.state.spending.spent(tenant) if tenant in self.state.spending.limits else None
        return "" if spent is None else format_money(spent)

    def _use(self, tenant: str, user: str | None, queued_jobs: int) -> pb.QuotaUse:
        tenancy = self.state.tenancy
        use = tenancy.uses.get(Account("tenant", tenant) if user is None else Account("user", tenant, user), Use())
        return pb.QuotaUse(
            gpu_milli=use.gpu_milli,
            gpu_milli_by_model=use.by_model,
            memory_mib=use.memory_mib,
            watts=-(-use.milliwatts // 1000),
            jobs=use.jobs,
            queued_jobs=queued_jobs,
            recent_gpu_milli=round(tenancy.recent_gpu_milli(tenant, user, self.state.clock.now_ns())),
        )


def _guarantee_use(standing: Standing) -> pb.GuaranteeUse:
    return pb.GuaranteeUse(
        pool=standing.pool,
        model=standing.part,
        guaranteed_gpu_milli=standing.guaranteed_milli,
        gpu_milli=standing.held_milli,
        borrowed_gpu_milli=standing.borrowed_milli,
    )
