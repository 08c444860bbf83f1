"""Guarantees on random fleets. No job ends by itself here, so whatever a tenant gets back, it has taken back."""

import random
from collections import Counter
from dataclasses import replace
from fractions import Fraction
from itertools import combinations, product

import pytest

from rackwise_scheduler.admission import (
    ANY_MODEL,
    Admission,
    Grounds,
    Holder,
    Owner,
    PendingJob,
    PoolTerms,
    TenantTerms,
    use_of,
)
from rackwise_scheduler.planner import JobDemand
from tests.scheduler.planner.builders import node, planner_of, want

pytestmark = pytest.mark.slow

SECOND, HOUR = 10**9, 3600 * 10**9
SEEDS = range(40)


class Lab:
    """Tenants x, y and z have guarantees, and w has none. The sums here are the test's own."""

    def __init__(self, seed, sizes=(1, 1, 2, 4), most_nodes=2, shares=()):
        self.chance = chance = random.Random(seed)
        self.sizes, self.most_nodes, self.shares, self.tenants = sizes, most_nodes, shares, "wxyz"
        self.nodes = {
            f"n{index}": (chance.choice([2, 4, 8]), chance.choice("AAB")) for index in range(chance.randint(2, 5))
        }
        planner = planner_of(*(node(name, gpus, model=model) for name, (gpus, model) in self.nodes.items()))
        self.admission = admission = Admission(planner, 1000 * SECOND, 0)
        self.by_model, self.min_run_ns = chance.random() < 0.4, chance.choice([0, 0, 60 * SECOND])
        admission.policy.pools["default"] = PoolTerms(min_run_ns=self.min_run_ns)
        self.guaranteed = Counter()
        for gpus, model in self.nodes.values():
            self.guaranteed.update((chance.choice("xxxyyyzzzw"), self.part(model)) for _ in range(gpus))
        for tenant in "xyz":
            parts = {part: 1000 * self.guaranteed[tenant, part] for part in {self.part("A"), self.part("B")}}
            admission.policy.tenants[tenant] = TenantTerms()
            admission.set_guarantees(tenant, {"default": parts})
        self.unguaranteed = {part: self.guaranteed.pop(("w", part), 0) for part in (ANY_MODEL, "A", "B")}
        self.now_ns, self.jobs, self.evictions, self.reclaims = 0, {}, Counter(), 0

    def part(self, model):
        return model if self.by_model else ANY_MODEL

    def held(self, holders):
        shares = ((each, share) for each in holders for placement in each.placements for share in placement.devices)
        held = Counter()
        for holder, share in shares:
            held[holder.owner.tenant, self.part(share.model)] += Fraction(share.counted_milli, 1000)
        return held

    @property
    def staying(self):
        return [each for each in self.admission.holders.by_id.values() if not each.leaving]

    @property
    def pending(self):
        return [self.admission.queue.job(slot) for slot in self.admission.queue.slot_of.values()]

    def offer(self):
        chance, tenant = self.chance, self.chance.choice(self.tenants)
        terms = {"priority": chance.choice([0, 0, 1, 2]), "preemptible": chance.random() < 0.75}
        owner = Owner(tenant, grace_ns=chance.choice([0, 5, 30]) * SECOND, guaranteed=tenant != "w", **terms)
        shard = want(count=chance.choice(self.sizes), models=chance.choice([(), (), ("A",), ("B",)]) * self.by_model)
        demand = JobDemand(shard, chance.choice([1, 1, 1, self.most_nodes]))
        if self.shares:
            demand = demand.with_each_request(**chance.choice(self.shares))
        job = PendingJob(f"j{len(self.jobs)}", owner, demand, queued_at_ns=self.now_ns)
        self.jobs[job.id] = job
        if self.admission.idle.ever(job).placements:
            self.admission.enqueue(job)

    def end_one(self):
        if self.staying:
            self.admission.replace_holder(self.chance.choice(self.staying).id, None, self.now_ns)

    def start(self):
        admission, started = self.admission, False
        for job, outcome in admission.tries(self.now_ns):
            if placements := outcome.attempt.placements:
                admission.dequeue(job.id)
                holder = Holder(job.id, job.owner, placements, use_of(placements), self.now_ns)
                admission.replace_holder(job.id, holder, self.now_ns)
                started = True
        return started

    def step(self, seconds):
        """Says whether anything happened, or is about to."""
        admission, self.now_ns, happened = self.admission, self.now_ns + seconds * SECOND, False
        for key in sorted(admission.holders.leaving):
            if admission.holders.by_id[key].gone_by_ns <= self.now_ns:
                admission.replace_holder(key, None, self.now_ns)
                admission.enqueue(self.jobs[key])
                happened = True
        admission.reconsider_preemptors(self.now_ns)
        admission.wake()
        happened |= self.start()
        while job := admission.next_preemptor(self.now_ns):
            with admission.evicting(found := admission.victims_for(job, self.now_ns), self.now_ns) as victims:
                self.check_victims(found, victims)
                for victim in victims:
                    leaving = replace(victim, gone_by_ns=self.now_ns + victim.owner.grace_ns, leaving=True)
                    admission.replace_holder(victim.id, leaving, self.now_ns)
                    self.evictions[victim.id] += 1
            happened |= found.place is not None
        self.check_firm_work()
        return happened or bool(admission.holders.leaving)

    def settle(self):
        """Long enough for every grace, every minimum running time, and a backfill reservation to widen."""
        before, quiet = self.evictions.total(), 0
        while quiet < 3:
            quiet = 0 if self.step(2 * 3600 if quiet else 10) else quiet + 1
            assert self.evictions.total() - before <= 3 * len(self.jobs), "jobs evict each other without end"
            assert self.now_ns < 10_000 * HOUR, "a job is promised a place that it never takes"

    def check_victims(self, found, victims):
        asker = found.job.owner
        assert all(each.owner.preemptible for each in victims)
        assert self.are_borrowed([each for each in victims if each.owner.tenant != asker.tenant])
        if found.grounds is Grounds.PRIORITY:
            assert all(each.owner.priority < asker.priority for each in victims)
            return
        self.reclaims += len(victims)
        assert all(each.owner.tenant != asker.tenant for each in victims)
        assert all(self.now_ns - each.granted_at_ns >= self.min_run_ns for each in victims)
        if found.place:
            holder = Holder("", asker, found.place.placements, None, 0)
            after = self.held([*self.staying, holder])
            assert all(after[key] <= self.guaranteed[key] for key in self.held([holder]))

    def are_borrowed(self, victims):
        left = self.held(self.staying) - self.held(victims)
        return all(
            any(left[key] + gpus > self.guaranteed[key] for key, gpus in self.held([each]).items()) for each in victims
        )

    def check_firm_work(self):
        for (tenant, part), gpus in self.held(each for each in self.staying if not each.owner.preemptible).items():
            assert gpus <= (self.unguaranteed[part] if tenant == "w" else self.guaranteed[tenant, part])

    def nodes_within_guarantee(self, job):
        request, held = job.demand.shard.requests[0], self.held(self.staying)
        return [
            name
            for name, (gpus, model) in self.nodes.items()
            if gpus >= request.count
            and model in (request.models or [model])
            and held[key := (job.owner.tenant, self.part(model))] + request.count * job.demand.nodes
            <= self.guaranteed[key]
        ]

    def cost(self, victims):
        """How far over its guarantee the least of their tenants is, negated, and how many they are."""
        above = (
            self.held(each for each in self.staying if each.owner.guaranteed or each.owner.preemptible)
            - self.guaranteed
        )
        overs = (sum(gpus for (tenant, _), gpus in above.items() if tenant == each.owner.tenant) for each in victims)
        return -min(overs, default=1000), len(victims)

    def ways_to_reclaim(self, job, name):
        """By trying every set of the node's jobs."""
        here = {
            each: len(each.on(name).devices) for each in self.staying if name in {on.node for on in each.placements}
        }
        lacking = job.demand.shard.requests[0].count - self.nodes[name][0] + sum(here.values())
        able = [each for each in here if each.owner.preemptible and each.owner.tenant != job.owner.tenant]
        for victims in (victims for count in range(len(able) + 1) for victims in combinations(able, count)):
            if sum(map(here.get, victims)) >= lacking and self.are_borrowed(victims):
                yield victims

    def play(self, rounds, check):
        for _ in range(rounds):
            for _ in range(self.chance.randint(1, 6)):
                self.end_one() if self.chance.random() < 0.25 else self.offer()
                self.step(self.chance.choice([0, 1, 10]))
            self.settle()
            check()


def waits_for_nobody_of_its_own(lab, job):
    """Within a tenant, room is kept for the job that is first, as it is under a quota."""
    firm = [each for each in lab.pending if each.owner.tenant == job.owner.tenant and not each.owner.preemptible]
    return job.owner.preemptible or firm == [job]


def test_a_tenant_within_its_guarantee_always_gets_a_gpu_back():
    reclaims = 0
    for seed in SEEDS:
        lab = Lab(seed)

        def check(lab=lab, seed=seed):
            for job in lab.pending:
                is_small = (job.demand.nodes, job.demand.shard.requests[0].count) == (1, 1)
                own = [each for each in lab.pending if each.owner.tenant == job.owner.tenant and each is not job]
                is_first = not any(map(lab.nodes_within_guarantee, own)) and waits_for_nobody_of_its_own(lab, job)
                assert not (is_small and is_first and lab.nodes_within_guarantee(job)), f"seed {seed}: {job.id} waits"

        lab.play(8, check)
        reclaims += lab.reclaims
    assert reclaims > len(SEEDS)


def test_with_jobs_of_one_gpu_no_tenant_is_left_below_its_guarantee():
    for seed in SEEDS:
        lab = Lab(seed, sizes=[1], most_nodes=1)

        def check(lab=lab, seed=seed):
            waiting = [job for job in lab.pending if waits_for_nobody_of_its_own(lab, job) or not lab.by_model]
            assert not any(map(lab.nodes_within_guarantee, waiting)), f"seed {seed}"

        lab.play(10, check)


def test_shares_are_taken_back_without_a_loop_and_never_from_within_a_guarantee():
    slices = {"time_slice_ms": 50, "time_quantum_ms": 100, "compute_milli": 500}
    shares = [{}, slices, {"compute_milli": 300}, {"memory_mib": 50_000}, {"memory_mib": 60_000, "compute_milli": 10}]
    seeds = (0, 1, 35, 57, 370, 586, 659, 1347)  # In the later ones, priorities, models and guarantees pull apart.
    labs = [Lab(seed, sizes=(1, 2), shares=shares) for seed in seeds]
    for lab in labs:
        lab.play(12, lambda: None)
    assert sum(lab.reclaims for lab in labs) > len(labs)


def test_on_a_full_fleet_the_victims_are_the_best_that_any_node_has_and_none_are_missed():
    seen = Counter()
    for seed in SEEDS:
        lab = Lab(seed, sizes=(1, 1, 1, 2, 3), most_nodes=1)
        lab.tenants = lab.chance.sample("wxyz", 3)
        for _ in range(30):
            lab.offer()
            lab.start()
            for job in lab.pending:
                lab.admission.dequeue(job.id)
        for tenant, gpus in product("xyz", (1, 2, 3, 4)):
            job = PendingJob("own", Owner(tenant, guaranteed=True), JobDemand(want(count=gpus)))
            if nodes := lab.nodes_within_guarantee(job):
                found = lab.admission.victims_for(job, HOUR)
                best = min((lab.cost(way) for name in nodes for way in lab.ways_to_reclaim(job, name)), default=None)
                assert (found.place and lab.cost(found.victims)) == best, f"seed {seed}: {gpus} for {tenant}"
                seen[best and min(best[1], 2)] += 1
    assert min(seen[kind] for kind in (None, 1, 2)) > 2, seen


def test_the_check_for_loops_finds_one_where_every_tenant_counts_as_a_borrower(monkeypatch):
    everyone = {tenant: Counter(dict.fromkeys((ANY_MODEL, "A", "B"), 99_000)) for tenant in "wxyz"}
    monkeypatch.setattr("rackwise_scheduler.admission.limits.borrowing.Borrowing.over", lambda *_: everyone)
    monkeypatch.setattr(Lab, "check_victims", lambda *_: None)

    def play_all():
        for seed in SEEDS:
            Lab(seed, sizes=[1], most_nodes=1).play(10, lambda: None)

    with pytest.raises(AssertionError, match="without end"):
        play_all()
