"""Which holders a pending job may evict, alone and together.

A job of a tenant with a guarantee may go only if its tenant would be above that guarantee with it, even after
all the other victims had left. So no victim is within its guarantee when it is queued again, and none can take its
place straight back. The exception is a job that `replaces_its_own` tenant's work within the guarantee.
"""

from collections import Counter
from collections.abc import Collection, Container, Iterable
from copy import copy
from enum import Enum, auto

from rackwise_scheduler.admission.context import Context
from rackwise_scheduler.admission.jobs import NEVER, Holder, PendingJob
from rackwise_scheduler.admission.limits.guarantees import ANY_MODEL, Guarantees
from rackwise_scheduler.admission.limits.policy import NO_POOL_TERMS

_NOTHING = Counter[str]()


class Grounds(Enum):
    """Why a pending job may evict. On any grounds, it may evict the jobs that have been idle past their notice."""

    IDLENESS = auto()
    GUARANTEE = auto()
    PRIORITY = auto()


class Candidates:
    """The holders that one pending job may evict on some grounds. It must be made outside a trial."""

    def __init__(
        self, context: Context, job: PendingJob, grounds: Grounds, now_ns: int, *, replaces_its_own: bool = False
    ) -> None:
        self.has_refused = False
        """Some holders could each have gone, but not together."""
        self.nodes: Container[str] | None = None
        """Those that have any, where that is known."""
        self._job, self._grounds, self._now_ns, pool = job, grounds, now_ns, job.owner.pool
        self._holders = holders = context.holders
        self._guarantees = context.policy.guarantees.get(pool) or Guarantees()
        self._min_run_ns = context.policy.pools.get(pool, NO_POOL_TERMS).min_run_ns
        context.pace.spend(len(holders.accounts.by_account) // 64 if self._guarantees.by_tenant else 0)
        leaving = (holders.by_id[key] for key in holders.leaving)
        self._over = context.borrowing.over(pool, ((each.owner, each.use) for each in leaving if each.use))
        self._over_milli = Counter({tenant: parts.total() for tenant, parts in self._over.items()})
        self._pace, self._replaces_its_own = context.pace, replaces_its_own
        self._tenants: Collection[str] | None = None
        self._only: Container[str] | None = None

    @property
    def has_borrowers(self) -> bool:
        return bool(self._over)

    def may_go(self, holder: Holder) -> bool:
        owner, asker = holder.owner, self._job.owner
        if holder.leaving or owner.pool != asker.pool or self._now_ns + owner.grace_ns >= self._job.gives_up_at_ns:
            return False
        if holder.id in self._holders.idle:
            return True
        if not owner.preemptible or self._grounds is Grounds.IDLENESS:
            return False
        if self._tenants is not None and owner.tenant not in self._tenants:
            return False
        if self._is_protected(holder) and not (self._is_chosen(holder) and self._is_borrowed(holder, _NOTHING)):
            return False
        if self._grounds is Grounds.PRIORITY:
            return owner.priority < asker.priority
        borrows = owner.tenant != asker.tenant and (owner.tenant in self._over or not owner.guaranteed)
        return borrows and (not self._min_run_ns or self._now_ns - holder.granted_at_ns >= self._min_run_ns)

    def may_go_together(self, victims: Collection[Holder]) -> bool:
        if not self._over:
            return True
        taken: dict[str, Counter[str]] = {}
        for holder in victims:
            taken.setdefault(holder.owner.tenant, Counter()).update(self._parts(holder))
        protected = filter(self._is_protected, victims)
        may = all(self._is_borrowed(each, taken[each.owner.tenant] - self._parts(each)) for each in protected)
        self.has_refused |= not may
        return may

    def could_free(self, holders: Collection[Holder], gpu_milli: int) -> bool:
        """By arithmetic alone, whether some that may go together hold this much."""
        if not self._over:
            return True
        by_tenant: dict[str, list[int]] = {}
        for holder in filter(self._is_protected, holders):
            by_tenant.setdefault(holder.owner.tenant, []).append(holder.gpu_milli)
        most_milli = sum(each.gpu_milli for each in holders)
        for tenant, sizes in by_tenant.items():
            may_take = sum(over - 1 + max(sizes) for over in self._over[tenant].values())
            most_milli -= max(sum(sizes) - may_take, 0)
        self.has_refused |= most_milli < gpu_milli
        return most_milli >= gpu_milli

    def levels(self) -> list[int]:
        """How far over their guarantees the other tenants are, the least first. Empty unless one is taken back."""
        others = (milli for tenant, milli in self._over_milli.items() if tenant != self._job.owner.tenant)
        return sorted(set(others)) if self._grounds is Grounds.GUARANTEE else []

    def level_of(self, victims: Iterable[Holder]) -> int:
        """That of the least of their tenants."""
        borrowed = (each for each in victims if each.id not in self._holders.idle)
        return min((self._over_milli[each.owner.tenant] for each in borrowed), default=NEVER)

    def tenants_from(self, level: int) -> list[str]:
        own = self._job.owner.tenant
        return sorted(tenant for tenant, milli in self._over_milli.items() if milli >= level and tenant != own)

    def of_tenants(self, tenants: Collection[str]) -> "Candidates":
        narrower, holders, pool = copy(self), self._holders, self._job.owner.pool
        ids = holders.idle.union(*(holders.preemptible_ids.get((pool, tenant), ()) for tenant in tenants))
        found = filter(None, map(holders.by_id.get, self._pace.through(ids, 64)))
        narrower.nodes = {placement.node for holder in found for placement in holder.placements}
        narrower._tenants, narrower.has_refused = frozenset(tenants), False
        return narrower

    def newest_borrowed(self) -> "Candidates":
        """Of each borrower, only as many jobs as may all go: those of the lowest priority, and then the newest."""
        chosen: dict[str, list[Holder]] = {}
        taken: dict[str, Counter[str]] = {tenant: Counter() for tenant in self._over}
        able = (each for each in self._holders.all() if self._is_protected(each) and self.may_go(each))
        for holder in sorted(able, key=lambda each: (each.owner.priority, -each.granted_at_ns, each.id)):
            if self._is_borrowed(holder, taken[tenant := holder.owner.tenant]):
                chosen.setdefault(tenant, []).append(holder)
                taken[tenant] += self._parts(holder)
        only = set[str]()
        for tenant, holders in chosen.items():
            for holder in sorted(holders, key=lambda each: each.gpu_milli):
                if self._is_borrowed(holder, others := taken[tenant] - self._parts(holder)):
                    only.add(holder.id)
                else:
                    taken[tenant] = others
        narrower = copy(self)
        narrower._only = only
        return narrower

    def _is_protected(self, holder: Holder) -> bool:
        owner = holder.owner
        is_guarded = owner.guaranteed and not (self._replaces_its_own and owner.tenant == self._job.owner.tenant)
        return is_guarded and holder.gpu_milli > 0 and holder.id not in self._holders.idle

    def _is_chosen(self, holder: Holder) -> bool:
        return self._only is None or holder.id in self._only

    def _is_borrowed(self, holder: Holder, taken: Counter[str]) -> bool:
        """Whether its tenant is still over its guarantee, where it has cards, without what is taken."""
        over = self._over.get(holder.owner.tenant)
        if over is not None and holder.gpu_milli and not self._guarantees.is_by_model:
            return over[ANY_MODEL] > taken[ANY_MODEL]
        return over is not None and any(over[part] > taken[part] for part in self._parts(holder))

    def _parts(self, holder: Holder) -> Counter[str]:
        return self._guarantees.parts(holder.use) if holder.use else Counter()
