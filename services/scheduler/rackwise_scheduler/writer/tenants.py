"""Sets and removes tenants, with pools beside them, in one transaction."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

from rackwise.conflicts import require_as_read
from rackwise.errors import FailedPreconditionError, InvalidArgumentError
from rackwise.limits import MAX_REMOVED_TENANTS
from rackwise.v1 import tenant_pb2 as pb
from rackwise.v1.allocation_pb2 import END_REASON_EVICTED, Allocation
from rackwise.v1.pool_pb2 import ApplyPoolsResponse
from rackwise.v1.reservation_pb2 import Reservation
from rackwise_scheduler.spec.guarantee_terms import beyond_own_terms
from rackwise_scheduler.spec.jobs import DEFAULT_TENANT
from rackwise_scheduler.spec.reservation_terms import is_open
from rackwise_scheduler.spec.tenant_changes import absent_from_fleet, check_pools_exist, like_others, plan_tenants
from rackwise_scheduler.state.lifecycle import has_its_id
from rackwise_scheduler.state.state import State
from rackwise_scheduler.store.tables import UPGRADE_STEPS, Store
from rackwise_scheduler.writer.allocations import AllocationWriter
from rackwise_scheduler.writer.pools import PoolWriter
from rackwise_scheduler.writer.reservations import ReservationWriter

_NAMES_SHOWN = 10


def removed_by(differences: Iterable[pb.TenantDifference]) -> set[str]:
    return {each.before.name for each in differences if not each.HasField("after")}


@dataclass(frozen=True, slots=True)
class TenantWriter:
    """Sets and removes tenants, and ends the jobs and reservations of one that is removed."""

    _store: Store
    _state: State
    _allocations: AllocationWriter
    _pools: PoolWriter
    _reservations: ReservationWriter

    def apply(
        self, request: pb.ApplyTenantsRequest, tokens: Counter[str], *, validate_only: bool
    ) -> pb.ApplyTenantsResponse:
        """`tokens` counts each tenant's. All is checked before anything is changed."""
        tenancy, fleet = self._state.tenancy, self._state.fleet
        differences = plan_tenants(request, tenancy.tenants.latest)
        as_read = {tenant.name: tenant for tenant in request.as_read}
        require_as_read("tenant", as_read, differences, tenancy.tenant, derived=["implicit"])
        for tenant in request.tenants if request.known_only else ():
            tenancy.require_known(tenant.name)
        removed, pools = removed_by(differences), self._apply_pools(request, differences, validate_only=True)
        check_pools_exist(request.tenants, _pools_after(self._state, pools))
        jobs, reservations = _jobs_of(self._state, removed), _reservations_of(self._state, removed)
        holdings = _holdings(removed, tokens, jobs, reservations)
        if not request.force:
            _require_unused(removed, holdings)
        warnings = [f"removing tenant {name} ends its {what}" for name, what in holdings.items()]
        warnings += self._pools.check_guarantees(differences) if pools is None else ()
        warnings += islice((text for each in differences for text in beyond_own_terms(each.after)), _NAMES_SHOWN)
        warnings += _newly_refused(self._state, request, tokens)
        warnings += like_others(differences, tenancy.tenants.latest)
        if fleet.nodes:
            nodes = fleet.nodes if any(each.sites for each in request.tenants) else ()
            sites = {node.labels.get("site", "") for node in nodes}
            warnings += absent_from_fleet(request.tenants, self._state.capacity.models, sites)
        if not validate_only:
            self._apply_pools(request, differences, validate_only=False)
            for reservation in reservations:
                self._reservations.cancel(reservation)
            for allocation in jobs:
                self._allocations.evict(allocation, END_REASON_EVICTED, "its tenant was removed")
            refused = [name for name in tokens if not tenancy.is_known(name)] if removed else []
            self.change(differences)
            # With the last tenant gone any name may be used again, but not by a token that was being refused.
            for name in filter(tenancy.is_known, refused):
                if name not in tenancy.tenants.latest:
                    self._bar(name)
        return pb.ApplyTenantsResponse(differences=differences, pools=pools, warnings=warnings)

    def _apply_pools(
        self, request: pb.ApplyTenantsRequest, changes: Sequence[pb.TenantDifference], *, validate_only: bool
    ) -> ApplyPoolsResponse | None:
        if not request.HasField("pools"):
            return None
        being_set = {each.name for each in request.tenants if not request.known_only}
        try:
            return self._pools.apply(
                request.pools, validate_only=validate_only, tenants_being_set=being_set, tenant_changes=changes
            )
        except InvalidArgumentError as error:
            error.metadata["field"] = f"pools.{error.metadata['field']}"
            raise

    def change(self, differences: Sequence[pb.TenantDifference]) -> None:
        for difference in differences:
            if difference.HasField("after"):
                self._store.journal.put(self._store.tenants, difference.after, "tenant.set")
                if barred := self._state.tenancy.removed.latest.get(difference.after.name):
                    self._store.journal.put(self._store.removed_tenants, barred, "tenant.unbarred", removed=True)
            else:
                self._bar(difference.before.name)
                self._store.journal.put(self._store.tenants, difference.before, "tenant.removed", removed=True)
        self._state.pending.catch_up()  # Otherwise the next question would be the one to move their jobs.

    def _bar(self, name: str) -> None:
        removed = self._store.removed_tenants
        if name != DEFAULT_TENANT and name not in removed.latest:
            if len(removed.latest) >= MAX_REMOVED_TENANTS:
                self._store.journal.put(removed, next(iter(removed.latest.values())), "tenant.unbarred", removed=True)
            self._store.journal.put(removed, pb.Tenant(name=name), "tenant.barred")

    async def keep_implicit(self, names: Iterable[str]) -> None:
        """Stores the tenants that an upgraded fleet knows only by their tokens."""
        store = self._store
        new = set(names) - store.tenants.latest.keys() - store.removed_tenants.latest.keys() - {DEFAULT_TENANT}
        self.change([pb.TenantDifference(after=pb.Tenant(name=name, weight=1, implicit=True)) for name in sorted(new)])
        await store.journal.settled()

    async def finish_step(self, step: str) -> None:
        await self._store.journal.checkpoint(UPGRADE_STEPS, {step: None})
        self._store.upgrade_steps.discard(step)


def _pools_after(state: State, planned: ApplyPoolsResponse | None) -> set[str]:
    names = set(state.sharing.all_pools())
    return names | {each.after.name for each in planned.differences} if planned else names


def _jobs_of(state: State, tenants: Collection[str]) -> list[Allocation]:
    live = state.allocations.latest.values() if tenants else ()
    return [each for each in live if each.job.tenant in tenants and has_its_id(each)]


def _reservations_of(state: State, tenants: Collection[str]) -> list[Reservation]:
    stored = state.tenancy.reservations.latest.values() if tenants else ()
    return [each for each in stored if each.tenant in tenants and is_open(each)]


def _holdings(
    tenants: Collection[str], tokens: Counter[str], jobs: Iterable[Allocation], reservations: Iterable[Reservation]
) -> dict[str, str]:
    """What each tenant has, in words. One that has nothing is left out."""
    counts = {
        "token": tokens,
        "job": Counter(each.job.tenant for each in jobs),
        "reservation": Counter(each.tenant for each in reservations),
    }
    words = {
        name: [f"{of[name]} {kind}{'s' * (of[name] > 1)}" for kind, of in counts.items() if of[name]]
        for name in sorted(tenants)
    }
    return {name: " and ".join(parts) for name, parts in words.items() if parts}


def _require_unused(removed: Collection[str], holdings: dict[str, str]) -> None:
    for name, what in holdings.items():
        raise FailedPreconditionError(
            f"tenant {name} cannot be removed while it has {what}; force the removal to end them, or suspend it",
            reason="TENANT_IN_USE",
        )
    if DEFAULT_TENANT in removed:
        raise FailedPreconditionError(
            "tenant default always exists, so removing it lifts its limits; force the removal if you mean that",
            reason="TENANT_IN_USE",
        )


def _newly_refused(state: State, request: pb.ApplyTenantsRequest, tokens: Counter[str]) -> list[str]:
    """The first tenant that is set makes all the other names unknown."""
    tenancy = state.tenancy
    if tenancy.set_by_operators or request.known_only or not request.tenants:
        return []
    in_use = {*tokens, *(each.job.tenant for each in state.allocations.latest.values())}
    known = {DEFAULT_TENANT, *tenancy.tenants.latest, *tenancy.removed.latest, *(each.name for each in request.tenants)}
    return [
        f"tenant {name} has tokens or jobs and is not set, so its new jobs are refused until it is"
        for name in sorted(in_use - known)[:_NAMES_SHOWN]
    ]
