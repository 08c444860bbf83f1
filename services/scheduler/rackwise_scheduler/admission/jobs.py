"""Who asks, who holds, and what a grant uses."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from rackwise_scheduler.planner import WHOLE_MILLI, JobDemand, Placement, record

NEVER = 1 << 62
"""As a time, or as a length of time: without end."""
FEW_NODES = 16
"""What concerns more nodes than this is worked out by arithmetic where it can be, and not by booking each."""
NS_A_UNIT = 25_000
"""About what one unit of the planner's `Pace` takes."""


class Account(NamedTuple):
    """A set of jobs whose use is added up, and can be limited."""

    kind: str
    """Of a tenant: user, tenant, guarantee (what counts against that) or firm (the part that is not preemptible).
    Of a pool: batch, interactive, external or unguaranteed (what is neither preemptible nor guaranteed)."""
    name: str  # The tenant, or the pool.
    user: str = ""
    pool: str = ""  # For guarantee and firm.


@dataclass(frozen=True)
class Owner:
    """Whose a job is, and the terms on which it competes with others."""

    tenant: str
    user: str = ""
    pool: str = "default"
    batch: bool = False
    external: bool = False
    priority: int = 0
    preemptible: bool = False
    grace_ns: int = 0
    guaranteed: bool = False  # Its tenant has a guarantee in its pool.

    @cached_property
    def accounts(self) -> tuple[Account, ...]:
        """The narrowest first."""
        own = [Account("user", self.tenant, self.user), Account("tenant", self.tenant)]
        if self.guaranteed or self.preemptible:
            own.append(Account("guarantee", self.tenant, pool=self.pool))
        if not self.preemptible:
            firm = Account("firm", self.tenant, pool=self.pool)
            own.append(firm if self.guaranteed else Account("unguaranteed", self.pool))
        outside = (Account("external", self.pool),) if self.external else ()
        return *own, *outside, Account("batch" if self.batch else "interactive", self.pool)


class Rank(NamedTuple):
    """How urgent a pending job is. The higher comes first."""

    is_within_guarantee: bool
    priority: int


@record
class PendingJob:
    """A job that has no place yet: one that is being asked about, or one in the queue."""

    id: str  # Empty unless it is in the queue.
    owner: Owner
    demand: JobDemand
    longest_ns: int = NEVER  # From its grant until it must be gone, its grace included.
    allowed_nodes: frozenset[str] = frozenset()
    max_verdict_age_ns: int = 0
    queued_at_ns: int = 0
    gives_up_at_ns: int = NEVER


@dataclass(slots=True)
class Use:
    """What some jobs count for in quotas and reserves."""

    gpu_milli: int = 0
    memory_mib: int = 0
    milliwatts: int = 0
    jobs: int = 0
    by_model: dict[str, int] = field(default_factory=dict)
    unsized_gpus: int = 0  # Those whose memory is unknown.

    def times(self, count: int) -> "Use":
        """As one job that has this much on each of so many nodes."""
        total = Use()
        total.add(self, count)
        total.jobs = self.jobs
        return total

    def add(self, other: "Use", times: int = 1) -> None:
        self.gpu_milli += times * other.gpu_milli
        self.memory_mib += times * other.memory_mib
        self.milliwatts += times * other.milliwatts
        self.jobs += times * other.jobs
        self.unsized_gpus += times * other.unsized_gpus
        for model, milli in other.by_model.items():
            if total := self.by_model.get(model, 0) + times * milli:
                self.by_model[model] = total
            else:
                self.by_model.pop(model, None)


def use_of(placements: Iterable[Placement]) -> Use:
    use = Use(jobs=1)
    for placement in placements:
        use.milliwatts += placement.host_watts * WHOLE_MILLI
        for share in placement.devices:
            milli = share.counted_milli
            use.gpu_milli += milli
            use.memory_mib += share.memory_mib or 0
            use.unsized_gpus += share.is_gpu and not share.memory_mib
            use.milliwatts += (share.most_watts or share.power_watts or 0) * milli
            use.by_model[share.model] = use.by_model.get(share.model, 0) + milli
    return use


@dataclass(slots=True, eq=False)
class Holder:
    """A job that has devices booked. It is replaced and never changed, but freezing it would triple its cost."""

    id: str
    owner: Owner
    placements: Collection[Placement]
    use: Use | None  # None once its job has stopped, and only waits for a reset.
    granted_at_ns: int
    gone_by_ns: int = NEVER
    leaving: bool = False  # It is being evicted, or has stopped.
    _by_node: dict[str, Placement] | None = field(default=None, init=False, repr=False)

    def on(self, node: str) -> Placement:
        """For a node that it has a shard on, at a cost that its other nodes do not raise."""
        if len(self.placements) <= FEW_NODES:
            return next(each for each in self.placements if each.node == node)
        if self._by_node is None or node not in self._by_node:
            self._by_node = {each.node: each for each in self.placements}
        return self._by_node[node]

    def forget(self, node: str) -> None:
        """Its placement there has been replaced."""
        if self._by_node:
            self._by_node.pop(node, None)

    @property
    def gpu_milli(self) -> int:
        return self.use.gpu_milli if self.use else 0
