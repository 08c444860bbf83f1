"""The queue: its jobs, their order, and the sets of jobs that are alike."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from rackwise_scheduler.admission.jobs import NEVER, Account, Owner, PendingJob
from rackwise_scheduler.admission.limits.borrowing import Borrowing, Draw, draw_of
from rackwise_scheduler.admission.limits.needs import Shares, shares_of
from rackwise_scheduler.admission.limits.policy import NO_TENANT_TERMS, Policy
from rackwise_scheduler.admission.queue.columns import Coded, JobColumns, empty_columns
from rackwise_scheduler.admission.queue.fair_share import FairShare
from rackwise_scheduler.planner import Indexes, Mask, Numbers, Pace, ShardDemand, twin_of

_LEAST_SLOTS = 64
_ABOVE_ANY_PRIORITY = 1 << 33


class PendingJobs:
    """The jobs in the queue. A set of them is a mask over its slots."""

    borrowing: Borrowing

    def __init__(self, policy: Policy, fair_share: FairShare, pace: Pace) -> None:
        self.slot_of: dict[str, int] = {}
        self.columns = empty_columns()
        self.tenant, self.user, self.pool, self.owner = (
            Coded[str](),
            Coded[tuple[str, str]](),
            Coded[str](),
            Coded[Owner](),
        )
        self.kind = Coded[Hashable]()
        """Jobs of one kind want the same sort of hardware."""
        self.family = Coded[Hashable]()
        """Jobs of one family ask the same, but for the amounts."""
        self.group = Coded[Hashable]()
        """Jobs of one group differ only in how long they run."""
        self.draw, self.shares = Coded[Draw | None](), Coded[Shares | None]()
        self._policy, self._fair_share, self._pace = policy, fair_share, pace
        self._jobs: list[PendingJob | None] = []
        self._free_slots: list[int] = []
        self._priorities: Counter[int] = Counter()
        self._arrivals = 0
        self._is_woken = False
        self._eased: set[Account] | None = set()  # None if any limit may have been.

    def __len__(self) -> int:
        return len(self.slot_of)

    @property
    def _coded(self) -> dict[str, Coded[Any]]:
        return {name: each for name, each in vars(self).items() if isinstance(each, Coded)}

    def fork(self, policy: Policy, pace: Pace) -> "PendingJobs":
        """No job joins or leaves it. Nor does it need the values of families and groups, which can be many."""
        coded = {name: twin_of(each) for name, each in self._coded.items() if each not in (self.family, self.group)}
        coded |= {"family": self.family.only_codes(), "group": self.group.only_codes()}
        return twin_of(self, _policy=policy, _pace=pace, columns=twin_of(self.columns), **coded)

    def has(self, job: PendingJob) -> bool:
        """Whether it still waits, and on the same terms."""
        return job.id in self.slot_of and self._jobs[self.slot_of[job.id]] is job

    def job(self, slot: int) -> PendingJob:
        job = self._jobs[slot]
        assert job is not None
        return job

    def add(self, job: PendingJob) -> None:
        slot = self.slot_of[job.id] = self._free_slots.pop() if self._free_slots else self._new_slot()
        owner, shard = job.owner, job.demand.shard
        self._jobs[slot], self._arrivals = job, self._arrivals + 1
        self._priorities[owner.priority] += 1
        self.tenant.put(slot, owner.tenant)
        self.user.put(slot, (owner.tenant, owner.user))
        self.pool.put(slot, owner.pool)
        self.owner.put(slot, owner)
        self.kind.put(slot, (owner.pool, _sort_of_hardware(shard), job.allowed_nodes))
        self.family.put(slot, _family(job))
        self.group.put(slot, (job.demand, job.allowed_nodes, job.max_verdict_age_ns, owner))
        self.draw.put(slot, draw_of(job))
        self.shares.put(slot, shares_of(job))
        values = JobColumns(
            priority=owner.priority,
            queued_at_ns=job.queued_at_ns,
            arrival=self._arrivals,
            longest_ns=job.longest_ns,
            nodes=job.demand.nodes,
            cards=sum(each.count for each in shard.requests),
            gpu_milli=shard.least_gpu_milli,
            whole_cards=sum(each.count for each in shard.requests if not each.shared),
            card_milli=max((each.least_milli for each in shard.requests), default=0),
            cpu_milli=shard.cpu_milli,
            host_memory_mib=shard.host_memory_mib,
            live=True,
            batch=owner.batch,
            external=owner.external,
            preemptible=owner.preemptible,
            guaranteed=owner.guaranteed,
            needs_trust=any(each.least_tier for each in shard.requests),
            tried=False,
            lacks_room=False,
            is_kept_out=False,
            at_limit=False,
            searched=False,
        )
        for name, column in vars(self.columns).items():
            column[slot] = getattr(values, name)

    def remove(self, job_id: str) -> PendingJob:
        job = self.job(slot := self.slot_of.pop(job_id))
        self._priorities -= Counter([job.owner.priority])
        for coded in self._coded.values():
            coded.clear(slot)
        self._jobs[slot], self.columns.live[slot] = None, False
        self._free_slots.append(slot)
        if not self.slot_of:
            self._jobs.clear()
            self._free_slots.clear()
            if len(self.columns.live) > _LEAST_SLOTS:
                self._resize(_LEAST_SLOTS)
        return job

    def wake(self, eased: Iterable[Account] | None) -> None:
        """Something was freed, and these limits have eased; None if any may have. `reopen` acts on that later."""
        self._is_woken = True
        if eased is None:
            self._eased = None
        elif self._eased is not None:
            self._eased.update(eased)

    def reopen(self) -> None:
        if not self._is_woken:
            return
        self._is_woken, self.columns.tried[:] = False, False
        if self._eased is None:
            self.columns.at_limit[:] = False
            self.columns.lacks_room &= ~self.columns.is_kept_out
            self.columns.is_kept_out[:] = False
        for account in self._eased or ():
            self.columns.at_limit[self.in_account(account)] = False
        self._eased = set()

    def held_by_limits(self) -> Mask:
        self.reopen()
        return self.columns.at_limit

    def is_unlike_the_rest(self, job_id: str) -> bool:
        """Whether no other job wants its sort of hardware, or none has its owner."""
        slot = self.slot_of[job_id]
        return 1 in (self.kind.count_like(slot), self.owner.count_like(slot))

    def ids_of(self, pools: Iterable[str], tenants: Iterable[str]) -> list[str]:
        """The jobs that are in one of these pools, or are one of these tenants'."""
        slots = np.flatnonzero(self.pool.having_any(pools) | self.tenant.having_any(tenants))
        return [self.job(slot).id for slot in slots.tolist()]

    def mask_of(self, job_ids: Iterable[str]) -> Mask:
        mask = np.zeros(len(self.columns.live), np.bool_)
        mask[[self.slot_of[each] for each in job_ids if each in self.slot_of]] = True
        return mask

    def asking_as_much(self, slot: int, *, cards_only: bool = False) -> Mask:
        """Wherever this job finds no place, neither do these."""
        matches, columns = self.family.like(slot), self.columns
        of_hosts = () if cards_only else (columns.cpu_milli, columns.host_memory_mib)
        for amount in (columns.nodes, columns.cards, columns.card_milli, *of_hosts):
            matches &= amount >= amount[slot]
        return matches

    def running_as_long(self, slot: int, least_ns: int | None = None) -> Mask:
        """Where this job would stay too long, so would these. One without an end may go where a long one may not."""
        longest_ns = self.columns.longest_ns
        least_ns = longest_ns[slot] if least_ns is None else least_ns
        matches: Mask = (longest_ns >= least_ns) & ((longest_ns < NEVER) == (longest_ns[slot] < NEVER))
        return matches

    def in_account(self, account: Account) -> Mask:
        if account.kind in ("user", "tenant"):
            name = account.name
            return self.user.having((name, account.user)) if account.kind == "user" else self.tenant.having(name)
        if account.kind == "firm":
            return self.tenant.having(account.name) & self.pool.having(account.pool) & ~self.columns.preemptible
        if account.kind == "unguaranteed":
            return self.pool.having(account.name) & ~(self.columns.preemptible | self.columns.guaranteed)
        of_kind = self.columns.external if account.kind == "external" else self.columns.batch
        return self.pool.having(account.name) & (~of_kind if account.kind == "interactive" else of_kind)

    def within_guarantee(self, *, on_any_model: bool = True) -> Mask:
        """The jobs that their tenants' guarantees have room for: on any model that they accept, or else on some."""
        if not self._policy.guarantees:
            return np.zeros(len(self.columns.live), np.bool_)
        rooms = np.zeros(len(self.draw.values) + 1, np.int64)  # The last is for the slots without a job.
        self._pace.spend(len(self.draw) // 4 + len(self.columns.live) // 2048)
        for code, draw in self.draw.in_use():
            if draw:
                rooms[code] = (min if on_any_model else max)(self.borrowing.room(draw).values(), default=0)
        needs = self._shard_needs(at_most=on_any_model) * self.columns.nodes
        within: Mask = (needs > 0) & (needs <= rooms[self.draw.codes])
        return within

    def _shard_needs(self, *, at_most: bool) -> Numbers:
        if not (shapes := [(code, shares) for code, shares in self.shares.in_use() if shares]):
            return self.columns.gpu_milli
        self._pace.spend(len(shapes) // 32)
        by_code = np.zeros(len(self.shares.values) + 1, np.int64)
        for code, shares in shapes:
            need = self.borrowing.shard_need(shares)
            by_code[code] = need.most_milli if at_most else need.least_milli
        of_shares = by_code[self.shares.codes]
        return np.where(of_shares, of_shares, self.columns.gpu_milli)

    def ranks(self) -> Numbers:
        """By slot, a number that compares as the job's `Rank` does."""
        priority = self.columns.priority
        return priority + _ABOVE_ANY_PRIORITY * self.within_guarantee() if self._policy.guarantees else priority

    def first(self, among: Mask, now_ns: int, *, heeds_guarantees: bool = True) -> int | None:
        """By rank, then by the tenant's recent use for its weight, then by the user's, then by age."""
        slots = np.flatnonzero(among)
        self._pace.spend(2 + len(slots) // 2048)
        for key in self._keys(now_ns, heeds_guarantees=heeds_guarantees):
            if len(slots) < 2:
                break
            values = key(slots)
            slots = slots[values == values.min()]
        return int(slots[0]) if len(slots) else None

    def in_order(self, among: Mask, reserved: Mask, now_ns: int) -> Indexes:
        """Within a rank, the jobs that have a backfill reservation come first."""
        slots = np.flatnonzero(among)
        self._pace.spend(len(slots) // 128)
        return slots[np.lexsort([key(slots) for key in self._keys(now_ns, reserved)][::-1])]

    def position(self, slot: int, among: Mask, reserved: Mask, now_ns: int) -> int:
        """The job's place in that order, from 1."""
        slots, ahead = np.flatnonzero(among), 0
        for key in self._keys(now_ns, reserved):
            own = (values := key(slots))[slots.searchsorted(slot)]
            ahead += int(np.count_nonzero(values < own))
            slots = slots[values == own]
        return ahead + 1

    def _keys(
        self, now_ns: int, reserved: Mask | None = None, *, heeds_guarantees: bool = True
    ) -> Iterator[Callable[[Indexes], Numbers | Mask]]:
        """Each gives a value for some slots, and the lowest comes first. One that all jobs share is left out."""
        if heeds_guarantees and self._policy.guarantees:
            yield lambda slots: ~self.within_guarantee()[slots]
        if len(self._priorities) > 1:
            yield lambda slots: -self.columns.priority[slots]
        if reserved is not None:
            yield lambda slots: ~reserved[slots]
        if len(self.tenant) > 1:
            yield lambda slots: self._scores(self.tenant, slots, now_ns)
        if len(self.user) > 1:
            yield lambda slots: self._scores(self.user, slots, now_ns)
        yield self.columns.queued_at_ns.take
        yield self.columns.arrival.take

    def _scores(self, column: Coded[Any], slots: Indexes, now_ns: int) -> Numbers:
        """Each job's tenant's or user's recent use, for its weight."""
        codes, scores = column.codes[slots], np.zeros(len(column.values), np.int64)
        for code in np.flatnonzero(np.bincount(codes)).tolist():
            tenant, user = column.values[code] if column is self.user else (column.values[code], None)
            terms = self._policy.tenants.get(tenant, NO_TENANT_TERMS)
            weight = terms.weight if user is None else terms.user_weights.get(user, 1)
            scores[code] = round(1000 * self._fair_share.recent_milli((tenant, user), now_ns) / weight)
        return scores[codes]

    def _new_slot(self) -> int:
        if len(self._jobs) == len(self.columns.live):
            self._resize(len(self._jobs) * 5 // 4 + _LEAST_SLOTS)
        self._jobs.append(None)
        return len(self._jobs) - 1

    def _resize(self, slots: int) -> None:
        padding = 0, max(slots - len(self.columns.live), 0)
        self.columns = JobColumns(**{name: np.pad(each[:slots], padding) for name, each in vars(self.columns).items()})
        for coded in self._coded.values():
            coded.codes = np.pad(coded.codes[:slots], padding, constant_values=-1)


def _family(job: PendingJob) -> Hashable:
    demand = replace(job.demand, nodes=0, shard=replace(job.demand.shard, cpu_milli=0, host_memory_mib=0))
    # A declared figure is split over the cards, so with one, more cards are not always harder to place.
    if len(demand.shard.requests) == 1 and demand.power.declared_watts is None:
        (request,) = demand.shard.requests
        demand = demand.with_each_request(count=0, compute_milli=min(request.compute_milli, 1))
    return demand, job.allowed_nodes, job.max_verdict_age_ns


def _sort_of_hardware(shard: ShardDemand) -> Hashable:
    sorts = [(each.models, each.min_memory_mib, each.uuids, each.runtime, each.least_tier) for each in shard.requests]
    return frozenset(sorts), shard.selector, shard.sites
