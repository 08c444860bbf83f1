"""Knows which tenants exist, and keeps admission's quotas, reserves and reservations in step with the stored ones."""

from collections.abc import Iterator, Mapping, Set
from dataclasses import replace

from rackwise.errors import NotFoundError, PermissionDeniedError, UnavailableError
from rackwise.facts.names import nearest
from rackwise.v1.capacity_pb2 import OwnerLoad
from rackwise.v1.pool_pb2 import Pool
from rackwise.v1.reservation_pb2 import Reservation
from rackwise.v1.tenant_pb2 import Tenant
from rackwise_scheduler.admission import Account, Admission, Classes, Guarantees, Standing, TenantTerms, Use
from rackwise_scheduler.spec.guarantee_terms import guarantees_of
from rackwise_scheduler.spec.jobs import DEFAULT_TENANT
from rackwise_scheduler.spec.pool_terms import exact, reserves_of
from rackwise_scheduler.spec.reservation_terms import is_open, window_of
from rackwise_scheduler.spec.tenant_terms import terms_of
from rackwise_scheduler.state.records import Records
from rackwise_scheduler.store.tables import HOLD_TOKENS_STEP, TOKEN_TENANTS_STEP, Store


class Tenancy:
    """The tenants and their reservations, with what each uses and may use."""

    def __init__(self, admission: Admission, store: Store) -> None:
        self.tenants = Records(store.journal, store.tenants)
        self.owner_loads = Records(store.journal, store.owner_loads)
        self.reservations = Records(store.journal, store.reservations)
        self.removed = Records(store.journal, store.removed_tenants)
        """Removed tenants' names. They stay refused even when no tenant is left, and any other may be named."""
        self.set_by_operators = 0
        self._out_of_money = frozenset[str]()
        self.windows = admission.windows
        self.upgrade_steps: Set[str] = store.upgrade_steps
        self._pools = store.pools
        self._admission, self._policy = admission, admission.policy
        self.tenants.observe(self._apply_tenant)
        self.removed.observe(self._apply_terms)
        store.pools.observe(self._apply_pool)
        self.owner_loads.observe(self._apply_load)
        self.reservations.observe(self._apply_reservation)

    @property
    def uses(self) -> Mapping[Account, Use]:
        return self._admission.holders.accounts.by_account

    @property
    def guarantees(self) -> Mapping[str, Guarantees]:
        """By pool."""
        return self._policy.guarantees

    def standings(self, tenant: str) -> Iterator[Standing]:
        return self._admission.borrowing.standings(tenant)

    def firm_use(self, pools: Set[str]) -> dict[str, dict[str, Use]]:
        """By pool and tenant, what the jobs hold that are not preemptible."""
        found: dict[str, dict[str, Use]] = {pool: {} for pool in pools}
        for holder in self._admission.holders.by_id.values() if pools else ():
            if holder.use and holder.owner.pool in pools and not holder.owner.preemptible:
                found[holder.owner.pool].setdefault(holder.owner.tenant, Use()).add(holder.use)
        return found

    def classes(self, pool: str) -> Classes:
        return self._admission.limits.classes(pool)

    def recent_gpu_milli(self, tenant: str, user: str | None, now_ns: int) -> float:
        return self._admission.fair_share.recent_milli((tenant, user), now_ns)

    def tenant(self, name: str) -> Tenant:
        return self.tenants.latest.get(name) or Tenant(name=name, weight=1)

    def is_known(self, name: str, being_set: Set[str] = frozenset()) -> bool:
        """`being_set` has the tenants that the same call sets."""
        if name == DEFAULT_TENANT or name in self.tenants.latest or name in being_set:
            return True
        return not (self.set_by_operators or being_set or name in self.removed.latest)

    def require_known(self, name: str, *, own_caller: bool = False, being_set: Set[str] = frozenset()) -> None:
        """A tenant's own caller is not told the others' names."""
        if own_caller and HOLD_TOKENS_STEP in self.upgrade_steps:
            raise UnavailableError("the scheduler's store was lost, and tenants wait until attestation has been told")
        if self.is_known(name, being_set):
            return
        if name in self.removed.latest:
            problem = f"tenant {name} has been removed"
        elif TOKEN_TENANTS_STEP in self.upgrade_steps:
            raise UnavailableError(f"tenant {name} is not known yet, since an upgrade waits for attestation")
        else:
            others = () if own_caller else {*self.tenants.latest, *being_set}
            problem = f"there is no tenant {name}{nearest(name, others)}"
        error = PermissionDeniedError if own_caller else NotFoundError
        raise error(problem, reason="UNKNOWN_TENANT", metadata={"tenant": name})

    def require_may_start(self, tenant: str, pool: str) -> None:
        if terms := self._policy.tenants.get(tenant):
            terms.require_may_start(tenant, pool)

    def set_out_of_money(self, names: Set[str]) -> None:
        """These tenants, and no others, are granted nothing. Their queued jobs wait, and hold nobody back."""
        changed, self._out_of_money = self._out_of_money ^ names, frozenset(names)
        for name in changed:
            self._apply_terms(None, Tenant(name=name))

    def require_no_terms(self, name: str) -> None:
        """Raises if a name that no operator chose would get what was meant for a tenant, or escape the tenants."""
        reserved = any(tenant == name for tenant, _ in self.windows.open)
        if self.set_by_operators or reserved or any(pool.tenant == name for pool in self._pools.latest.values()):
            raise PermissionDeniedError(
                f"no operator has said that this job belongs to tenant {name}; "
                f"under Kubernetes, label its namespace with rackwise.io/tenant",
                reason="TENANT_UNVERIFIED",
            )

    def _apply_tenant(self, before: Tenant | None, after: Tenant | None) -> None:
        self.set_by_operators += bool(after and not after.implicit) - bool(before and not before.implicit)
        self._apply_terms(before, after)

    def _apply_terms(self, before: Tenant | None, after: Tenant | None) -> None:
        for name in {each.name for each in (before, after) if each}:
            self._admission.set_guarantees(name, guarantees_of(tenant := self.tenants.latest.get(name)))
            if tenant:
                self._policy.tenants[name] = replace(terms_of(tenant), is_out_of_money=name in self._out_of_money)
            elif name in self.removed.latest:
                self._policy.tenants[name] = TenantTerms(suspended=True)
            else:
                self._policy.tenants.pop(name, None)
        self._policy.version += 1
        self._admission.wake()

    def _apply_pool(self, before: Pool | None, after: Pool | None) -> None:
        if after is not None:
            self._policy.pools[after.name] = reserves_of(after)
        elif before is not None:
            del self._policy.pools[before.name]
        self._policy.version += 1
        self._admission.wake()

    def _apply_load(self, before: OwnerLoad | None, after: OwnerLoad | None) -> None:
        if after is not None:
            self._policy.owner_loads[after.pool] = exact(after.load)
        elif before is not None:
            del self._policy.owner_loads[before.pool]
        self._admission.wake()

    def _apply_reservation(self, before: Reservation | None, after: Reservation | None) -> None:
        windows = self.windows.open
        if before is not None:
            windows.pop((before.tenant, before.id), None)
        if after is not None and is_open(after):
            windows[after.tenant, after.id] = window_of(after)
        self._admission.wake()
