"""Every limit on what a account may use, and which of them a grant would pass."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from fractions import Fraction

from rackwise_scheduler.admission.holders import Accounts
from rackwise_scheduler.admission.jobs import Account, Owner, Use
from rackwise_scheduler.admission.limits.quotas import Quota, TenantTerms, excess, gpus_text
from rackwise_scheduler.admission.limits.reserves import Classes, PoolTerms
from rackwise_scheduler.planner import QUOTA_EXCEEDED, Cause, JobDemand, Shortfall

NO_TENANT_TERMS, NO_POOL_TERMS = TenantTerms(), PoolTerms()
_OWNER_BUSY = Cause("OWNER_BUSY", waiting_could_help=True)


@dataclass(slots=True)
class Policy:
    """The tenants' and the pools' terms, as operators have set them."""

    tenants: dict[str, TenantTerms] = field(default_factory=dict)
    pools: dict[str, PoolTerms] = field(default_factory=dict)
    owner_loads: dict[str, Fraction] = field(default_factory=dict)
    version: int = 0
    """Whoever changes the tenants or the pools moves it."""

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
    gpus_in: Callable[[str], int]
    """A pool's usable cards."""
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
        return Classes(pool, self.policy.pools.get(pool, NO_POOL_TERMS), self.gpus_in(pool), interactive, batch)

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
        return self._of_batch(account, need.gpu_milli) if account.kind == "batch" else self._of_external(account, need)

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
        limit = self.policy.pools.get(pool, NO_POOL_TERMS).external_limit_milli(self.gpus_in(pool))
        if need.gpu_milli <= (left := max(limit - self.accounts.of(account).gpu_milli, 0)):
            return None
        message = (
            f"pool {pool} keeps GPUs for its owner, which leaves {gpus_text(left)} more for external work, "
            f"and the job needs {gpus_text(need.gpu_milli)}"
        )
        cause = Cause("INTERNAL_RESERVE", waiting_could_help=True, evicting_could_help=True)
        return Breach(account, cause, Shortfall(pool, message, need.gpu_milli, left, "milli-GPUs"), left_milli=left)
