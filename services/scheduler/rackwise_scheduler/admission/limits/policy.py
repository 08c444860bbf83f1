"""Every limit on what a account may use, and which of them a grant would pass."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction

from rackwise_scheduler.admission.holders import Accounts
from rackwise_scheduler.admission.jobs import Account, Owner, Use
from rackwise_scheduler.admission.limits.guarantees import ANY_MODEL, Guarantees
from rackwise_scheduler.admission.limits.quotas import Quota, TenantTerms, excess, gpus_text
from rackwise_scheduler.admission.limits.reserves import Classes, PoolTerms
from rackwise_scheduler.planner import QUOTA_EXCEEDED, WHOLE_MILLI, Capacity, Cause, JobDemand, Shortfall

NO_TENANT_TERMS, NO_POOL_TERMS = TenantTerms(), PoolTerms()
_OWNER_BUSY = Cause("OWNER_BUSY", waiting_could_help=True)
_ABOVE_GUARANTEE = Cause("ABOVE_GUARANTEE", waiting_could_help=True)
_GUARANTEED_TO_OTHERS = Cause("GUARANTEED_TO_OTHERS", waiting_could_help=True)


@dataclass(slots=True)
class Policy:
    """The tenants' and the pools' terms, as operators have set them."""

    tenants: dict[str, TenantTerms] = field(default_factory=dict)
    pools: dict[str, PoolTerms] = field(default_factory=dict)
    owner_loads: dict[str, Fraction] = field(default_factory=dict)
    version: int = 0
    """Whoever changes the tenants or the pools moves it."""
    guarantees: dict[str, Guarantees] = field(default_factory=dict)
    """By pool, for those that have any."""

    def copy(self) -> "Policy":
        guarantees = {pool: each.copy() for pool, each in self.guarantees.items()}
        return Policy(self.tenants.copy(), self.pools.copy(), self.owner_loads.copy(), self.version, guarantees)

    def is_guaranteed(self, tenant: str, pool: str) -> bool:
        return pool in self.guarantees and tenant in self.guarantees[pool].by_tenant

    def put_guarantees(self, tenant: str, by_pool: Mapping[str, Mapping[str, int]]) -> set[str]:
        """Gives the pools in which the tenant has gained a guarantee, or lost one."""
        before = {pool for pool in self.guarantees if self.is_guaranteed(tenant, pool)}
        for pool in before | by_pool.keys():
            self.guarantees.setdefault(pool, Guarantees()).put(tenant, by_pool.get(pool))
            if not self.guarantees[pool].by_tenant:
                del self.guarantees[pool]
        return before ^ by_pool.keys()

    def quota_of(self, account: Account) -> Quota | None:
        terms = self.tenants.get(account.name, NO_TENANT_TERMS)
        return terms.quota if account.kind == "tenant" else terms.user_quotas.get(account.user, terms.user_quota)

    def owner_is_busy(self, pool: str) -> bool:
        return pool in self.owner_loads and self.owner_loads[pool] > self.pools.get(pool, NO_POOL_TERMS).max_owner_load

    def limited(self, owner: Owner) -> list[Account]:
        """Those of its accounts that have a limit, the narrowest first."""
        if not (self.tenants or self.pools or self.owner_loads):
            return []
        return [account for account in owner.accounts if self._is_limited(account)]

    def _is_limited(self, account: Account) -> bool:
        if account.kind in ("user", "tenant"):
            return self.quota_of(account) is not None
        if account.kind in ("firm", "unguaranteed"):
            return (account.pool or account.name) in self.guarantees
        terms = self.pools.get(account.name, NO_POOL_TERMS)
        if account.kind == "external":
            return bool(terms.internal_reserve) or self.owner_is_busy(account.name)
        return account.kind == "batch" and terms.interactive_ratio is not None


@dataclass(frozen=True, slots=True)
class Breach:
    """The limit that a grant would pass, and by how much."""

    account: Account
    cause: Cause
    shortfall: Shortfall
    models: frozenset[str] = frozenset()  # Cards of another model than these might do.
    left_milli: int | None = None  # For a limit on GPUs of any model: how many more it allows.


@dataclass(frozen=True, slots=True)
class Limits:
    """Holds a grant against the policy, given what each account uses now."""

    policy: Policy
    accounts: Accounts
    capacity: Capacity
    heeds_owner_load: bool = True

    def breach(self, accounts: Iterable[Account], need: Use) -> Breach | None:
        """For accounts that `Policy.limited` gave."""
        for account in accounts:
            if found := self._breach(account, need):
                return found
        return None

    def sure_breach(self, accounts: Iterable[Account], demand: JobDemand) -> Breach | None:
        """A limit that the job would pass wherever it went. What a share counts for depends on its card."""
        requests = demand.shard.requests
        if not requests or any(each.shared for each in requests):
            return None
        return self.breach(accounts, Use(demand.nodes * demand.shard.least_gpu_milli, jobs=1))

    def classes(self, pool: str) -> Classes:
        interactive = self.accounts.of(Account("interactive", pool)).gpu_milli
        batch = self.accounts.of(Account("batch", pool)).gpu_milli
        terms = self.policy.pools.get(pool, NO_POOL_TERMS)
        return Classes(pool, terms, self.capacity.usable_cards(pool), interactive, batch)

    def _breach(self, account: Account, need: Use) -> Breach | None:
        if account.kind in ("user", "tenant"):
            quota = self.policy.quota_of(account)
            whose = (
                f"user {account.user} of tenant {account.name}" if account.kind == "user" else f"tenant {account.name}"
            )
            found = quota and excess(quota, whose, self.accounts.of(account), need)
            if not (quota and found):
                return None
            left = None if quota.gpu_milli is None else max(quota.gpu_milli - self.accounts.of(account).gpu_milli, 0)
            return Breach(account, QUOTA_EXCEEDED, *found, left if left is not None and need.gpu_milli > left else None)
        if not need.gpu_milli:
            return None
        if account.kind in ("firm", "unguaranteed"):
            return self._of_guarantees(account, need)
        return self._of_batch(account, need.gpu_milli) if account.kind == "batch" else self._of_external(account, need)

    def _of_guarantees(self, account: Account, need: Use) -> Breach | None:
        """Work that cannot be preempted stays within its tenant's guarantee, or else out of everybody's."""
        guarantees = self.policy.guarantees[pool := account.pool or account.name]
        used = guarantees.parts(self.accounts.of(account))
        for part, need_milli in sorted(guarantees.parts(need).items()):
            if account.kind == "firm":
                limit_milli = guarantees.of(account.name, part)
            else:
                limit_milli = self._usable_cards(pool, part) * WHOLE_MILLI - guarantees.totals[part]
            if need_milli <= (left := max(limit_milli - used[part], 0)):
                continue
            models = frozenset(model for model in need.by_model if guarantees.part_of(model) == part)
            cards = f"{part or ', '.join(sorted(models))} GPUs" if guarantees.is_by_model else "GPUs"
            if account.kind == "firm":
                cause = _ABOVE_GUARANTEE
                message = f"tenant {account.name} is guaranteed {gpus_text(limit_milli)} {cards} in pool {pool}"
            else:
                cause, message = _GUARANTEED_TO_OTHERS, f"pool {pool} has guaranteed {cards} to other tenants"
            message += (
                f", which leaves {gpus_text(left)} for jobs that are not preemptible, and the job needs "
                f"{gpus_text(need_milli)}; a preemptible job may borrow more"
            )
            shortfall = Shortfall(pool, message, need_milli, left, "milli-GPUs")
            return Breach(account, cause, shortfall, models, None if guarantees.is_by_model else left)
        return None

    def _usable_cards(self, pool: str, part: str) -> int:
        guarantees, capacity = self.policy.guarantees[pool], self.capacity
        if part == ANY_MODEL and not guarantees.is_by_model:
            return capacity.usable_cards(pool)
        models = (model for model in capacity.cards_by_model(pool) if guarantees.part_of(model) == part)
        return sum(capacity.usable_cards(pool, model) for model in models)

    def _of_batch(self, account: Account, need_milli: int) -> Breach | None:
        classes = self.classes(account.name)
        have_milli = classes.available_milli(batch=True)
        if need_milli <= have_milli or (ruling := classes.ruling(need_milli, batch=True)).admitted:
            return None
        shortfall = Shortfall(account.name, ruling.message, need_milli, have_milli, "milli-GPUs")
        return Breach(
            account,
            Cause(ruling.reason, waiting_could_help=True, evicting_could_help=True),
            shortfall,
            left_milli=shortfall.have,
        )

    def _of_external(self, account: Account, need: Use) -> Breach | None:
        """An outside caller is told what is left for it, and nothing of the pool's size or its owner's load."""
        pool = account.name
        if self.heeds_owner_load and self.policy.owner_is_busy(pool):
            message = f"pool {pool} offers external work nothing while its owner is busy"
            return Breach(account, _OWNER_BUSY, Shortfall(pool, message, need.gpu_milli, 0, "milli-GPUs"), left_milli=0)
        limit = self.policy.pools.get(pool, NO_POOL_TERMS).external_limit_milli(self.capacity.usable_cards(pool))
        if need.gpu_milli <= (left := max(limit - self.accounts.of(account).gpu_milli, 0)):
            return None
        message = (
            f"pool {pool} keeps GPUs for its owner, which leaves {gpus_text(left)} more for external work, "
            f"and the job needs {gpus_text(need.gpu_milli)}"
        )
        cause = Cause("INTERNAL_RESERVE", waiting_could_help=True, evicting_could_help=True)
        return Breach(account, cause, Shortfall(pool, message, need.gpu_milli, left, "milli-GPUs"), left_milli=left)
