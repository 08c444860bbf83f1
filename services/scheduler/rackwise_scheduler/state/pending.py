"""Keeps admission's queue in step with the pending allocations."""

import heapq
from collections import Counter
from contextlib import suppress
from dataclasses import replace

from rackwise.errors import RackwiseError
from rackwise.runtime.timing.slices import Steps, advance
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_PENDING, Allocation
from rackwise.v1.job_pb2 import Job
from rackwise.v1.pool_pb2 import Pool
from rackwise_scheduler.admission import NEVER, Admission, PendingJob
from rackwise_scheduler.planner import DEFAULT_POOL, JobDemand
from rackwise_scheduler.spec.job_terms import longest_ns, owner_of
from rackwise_scheduler.spec.jobs import read_job
from rackwise_scheduler.spec.pool_terms import in_pool
from rackwise_scheduler.state.allocations import Allocations
from rackwise_scheduler.state.sharing import Sharing

_JOBS_RECALLED = 1024
_JOBS_READ_AT_ONCE = 128


class Pending:
    """The pending allocations, as admission's queue has them."""

    def __init__(self, admission: Admission, allocations: Allocations, sharing: Sharing, default_grace_ns: int) -> None:
        self.barred: dict[str, RackwiseError] = {}
        """Those whose pool or tenant no longer allows them. They wait in case it does again."""
        self.staying_first: set[str] = set()
        """As stored."""
        self.of_tenant: Counter[str] = Counter()
        self._admission, self._queue = admission, admission.queue
        self._allocations, self._sharing, self._default_grace_ns = allocations, sharing, default_grace_ns
        self._changed_pools, self._policy = set[str](), admission.policy
        self._outdated: dict[str, None] = {}  # Their pool's or tenant's terms have changed. The oldest is last.
        self._policy_version, self._restrictions = self._policy.version, self._restrictions_now()
        # In the order of their ids, which settles the place of two that came at the same time.
        stored = allocations.latest.stored
        for key in sorted(key for key, each in stored.items() if each.state == ALLOCATION_STATE_PENDING):
            self._apply(None, stored[key])
        allocations.observe(self._apply, from_now=True)
        sharing.pools.observe(self._apply_pool)
        self._changed_pools.clear()
        self._has_other_pools = any(name != DEFAULT_POOL for name in sharing.pools.latest)
        self._recall_demand()

    def __len__(self) -> int:
        return len(self._queue) + len(self.barred)

    def in_pool(self, pool: str) -> int:
        return self._queue.pool.count(pool)

    def by_user(self) -> Counter[tuple[str, str]]:
        return self._queue.user.counts()

    def job_for(self, job: Job, demand: JobDemand, allowed_nodes: frozenset[str]) -> PendingJob:
        """Raises unless the job may use its pool, and its tenant may start it. Every grant comes through here."""
        pool, owner = self._sharing.pool(job.pool), owner_of(job, self._default_grace_ns, self._policy)
        demand = in_pool(pool, job, demand, other_pools_exist=len(self._admission.fleet.pools.by_name) > 1)
        if (terms := self._policy.tenants.get(job.tenant)) and not demand.shard.adopting:
            terms.require_may_start(job.tenant, job.pool)
            if terms.sites:
                demand = replace(demand, shard=replace(demand.shard, sites=terms.sites))
        age_ns = job.max_verdict_age.ToNanoseconds() if job.HasField("max_verdict_age") else 0
        return PendingJob("", owner, demand, longest_ns(job, owner), allowed_nodes, age_ns)

    def catch_up(self) -> None:
        """The terms of a pool and of a tenant shape what their jobs ask."""
        tenants: set[str] = set()
        if self._policy_version != self._policy.version:
            before, self._policy_version, self._restrictions = (
                self._restrictions,
                self._policy.version,
                self._restrictions_now(),
            )
            tenants = {name for name, _ in before ^ self._restrictions}
        if not (self._changed_pools or tenants):
            return
        pools, self._changed_pools, had_others = self._changed_pools, set(), self._has_other_pools
        self._has_other_pools = any(name != DEFAULT_POOL for name in self._sharing.pools.latest)
        if had_others != self._has_other_pools:
            pools.add(DEFAULT_POOL)
        keys = {*self._outdated, *self.barred, *self._queue.ids_of(pools, tenants)}
        self._outdated = dict.fromkeys(sorted(keys, reverse=True))
        advance(self.follow_terms(), _JOBS_READ_AT_ONCE)

    def follow_terms(self) -> Steps[None]:
        """Reads again the jobs whose terms have changed, of which `catch_up` does only the first few."""
        while self._outdated:
            self._enter(self._allocations.latest[self._outdated.popitem()[0]])
            yield

    def is_current(self, job: PendingJob) -> bool:
        """Comes before anything is done for a job. If its terms have changed, it is read again now."""
        if job.id in self._outdated:
            del self._outdated[job.id]
            self._enter(self._allocations.latest[job.id])
        return self._queue.has(job)

    def _apply_pool(self, before: Pool | None, after: Pool | None) -> None:
        self._changed_pools.update(each.name for each in (before, after) if each)

    def _restrictions_now(self) -> set[tuple[str, object]]:
        """Each tenant, with whatever of its terms shapes its pending jobs."""
        guaranteed = {(name, pool) for pool, each in self._policy.guarantees.items() for name in each.by_tenant}
        restricted = (
            (name, (terms.suspended, terms.is_out_of_money, terms.pools, terms.sites))
            for name, terms in self._policy.tenants.items()
        )
        return {*guaranteed, *(each for each in restricted if any(each[1]))}

    def _recall_demand(self) -> None:
        """After a restart, the packing policy learns again from the newest jobs that still run or wait."""
        for key in reversed(heapq.nlargest(_JOBS_RECALLED, self._allocations.latest)):  # Ids sort by age.
            job = self._allocations.latest[key].job
            with suppress(RackwiseError):  # Its pool no longer takes such a job, so no more will come.
                _, demand = read_job(job, "", trusted_to_declare=False)
                self._admission.planner.update.note_demand(self.job_for(job, demand, frozenset()).demand)

    def _apply(self, before: Allocation | None, after: Allocation | None) -> None:
        if before is not None:
            self.staying_first.discard(before.id)
        if after is not None and after.state == ALLOCATION_STATE_PENDING:
            if after.stays_first:
                self.staying_first.add(after.id)
            if not self._has(after.id):
                self.of_tenant[after.job.tenant] += 1
                self._enter(after)
            elif before is not None and before.allowed_nodes != after.allowed_nodes:  # One of them was renamed.
                self._enter(after)
        elif before is not None and self._has(before.id):
            self.of_tenant[before.job.tenant] -= 1
            if not self.of_tenant[before.job.tenant]:
                del self.of_tenant[before.job.tenant]
            self._outdated.pop(before.id, None)
            self._leave(before.id)

    def _has(self, key: str) -> bool:
        return key in self._queue.slot_of or key in self.barred

    def _enter(self, allocation: Allocation) -> None:
        key = allocation.id
        try:
            _, demand = read_job(allocation.job, "", trusted_to_declare=allocation.power_trusted)
            job = self.job_for(allocation.job, demand, frozenset(allocation.allowed_nodes))
        except RackwiseError as error:
            self._leave(key)
            self.barred[key] = error
            return
        gives_up_at_ns = allocation.queue_deadline.ToNanoseconds() if allocation.HasField("queue_deadline") else NEVER
        job = replace(job, id=key, queued_at_ns=allocation.queue_time.ToNanoseconds(), gives_up_at_ns=gives_up_at_ns)
        if key not in self._queue.slot_of or self._queue.job(self._queue.slot_of[key]) != job:
            self._leave(key)
            self._admission.enqueue(job, was_first=allocation.stays_first)

    def _leave(self, key: str) -> None:
        self.barred.pop(key, None)
        if key in self._queue.slot_of:
            self._admission.dequeue(key)
