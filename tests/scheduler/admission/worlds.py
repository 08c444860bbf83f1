"""Random fleets, terms and jobs, with admission on a clock of their own."""

import heapq
import random
from dataclasses import replace
from fractions import Fraction

from rackwise_scheduler.admission import (
    NEVER,
    Admission,
    Holder,
    Owner,
    PendingJob,
    PoolTerms,
    Quota,
    TenantTerms,
    use_of,
)
from rackwise_scheduler.planner import JobDemand, Limit, Pass
from tests.scheduler.planner.builders import node, planner_of, want

SECOND = 10**9


class World:
    def __init__(self, seed, *, with_limits=True):
        self.chance = chance = random.Random(seed)
        nodes = [
            node(f"n{index}", chance.choice([2, 4, 8]), model=chance.choice("AAB"), labels={"rack": f"r{index % 2}"})
            for index in range(chance.randint(1, 5))
        ]
        self.admission = Admission(planner_of(*nodes), 1000 * SECOND, 0)
        self.now_ns, self.ends, self.started, self.evictions = 0, [], {}, 0
        for uuid in self.admission.fleet.slot_of:
            self.admission.planner.update.set_pass(uuid, Pass(1))
        if with_limits:
            self._set_limits()

    def _set_limits(self):
        chance, policy = self.chance, self.admission.policy

        def quota():
            some = {
                "gpu_milli": 1000 * chance.randint(2, 12),
                "by_model": {"A": 4000},
                "watts": 700 * chance.randint(2, 9),
            }
            return Quota(**dict(chance.sample(sorted(some.items()), 1))) if chance.random() < 0.6 else None

        for tenant in "xyz":
            policy.tenants[tenant] = TenantTerms(chance.randint(1, 3), quota(), quota())
        ratio, cap, kept = (Fraction(chance.randint(1, 7), 10) for _ in range(3))
        policy.pools["default"] = PoolTerms(
            chance.choice([None, ratio]), Fraction(4, 5), chance.choice([None, cap]), kept
        )
        if chance.random() < 0.6:
            self.admission.planner.update.set_limit("rack:r0", Limit(700 * chance.randint(4, 12)))

    def random_job(self, name, **owner):
        chance = self.chance
        shape = chance.choice([{"count": chance.choice([1, 1, 2, 4, 8])}, {"compute_milli": chance.choice([250, 600])}])
        shard = want(
            **shape, cpu_milli=chance.choice([0, 8000, 40_000]), models=chance.choice([(), (), ("A",), ("B",)])
        )
        terms = {name: chance.random() < 0.3 for name in ("batch", "external", "preemptible")}
        terms |= {"priority": chance.choice([0, 0, 1, 2]), "grace_ns": chance.choice([0, 5]) * SECOND} | owner
        longest_ns = chance.choice([NEVER, chance.randint(10, 200) * SECOND])
        demand = JobDemand(shard, chance.choice([1, 1, 1, 2]))
        return PendingJob(name, Owner(chance.choice("xyz"), chance.choice("uv"), **terms), demand, longest_ns)

    def start(self, job, placements, seconds=None):
        gone_by_ns = min(self.now_ns + job.longest_ns, NEVER)
        holder = Holder(job.id, job.owner, placements, use_of(placements), self.now_ns, gone_by_ns)
        self.admission.replace_holder(job.id, holder, self.now_ns)
        end_ns = min(self.now_ns + (seconds or self.chance.randint(5, 200)) * SECOND, gone_by_ns)
        heapq.heappush(self.ends, (end_ns, job.id))
        self.started[job.id] = job, self.now_ns

    def offer_random_jobs(self, count, most_seconds_apart):
        for index in range(count):
            self.now_ns += self.chance.randint(0, most_seconds_apart) * SECOND
            self.offer(self.random_job(f"j{index}"))
            self.settle()

    def settle(self, *, preempt=True, seconds=None):
        admission = self.admission
        while self.ends and self.ends[0][0] <= self.now_ns:
            admission.replace_holder(heapq.heappop(self.ends)[1], None, self.now_ns)
        if admission.reconsider_preemptors(self.now_ns):
            admission.wake()
        self._start_all(seconds)
        started = None
        while started != len(self.started):
            started = len(self.started)
            admission.wake()  # As the scheduler does each second, since time and starts move fair share.
            self._start_all(seconds)
        for slot in self.chance.sample(
            sorted(self.admission.queue.slot_of.values()), min(len(self.admission.queue), 3)
        ):
            outcome = admission.judge(self.admission.queue.job(slot), self.now_ns)
            assert not outcome.admitted, "a job that could start was passed over"
        for job, victims in self.preemptions() if preempt else ():
            for victim in victims:
                assert victim.owner.preemptible
                assert victim.owner.priority < job.owner.priority
                gone_by_ns = min(self.now_ns + victim.owner.grace_ns, victim.gone_by_ns)
                admission.replace_holder(victim.id, replace(victim, gone_by_ns=gone_by_ns, leaving=True), self.now_ns)
                heapq.heappush(self.ends, (gone_by_ns, victim.id))
                self.evictions += 1
                admission.enqueue(replace(self.started[victim.id][0], id=f"{victim.id}+"))
        self.check_accounts()

    def preemptions(self):
        while job := self.admission.next_preemptor(self.now_ns):
            with self.admission.evicting(self.admission.victims_for(job, self.now_ns), self.now_ns) as victims:
                yield job, victims

    def _start_all(self, seconds):
        for job, outcome in self.admission.tries(self.now_ns):
            if outcome.admitted:
                self.admission.dequeue(job.id)
                self.start(job, outcome.attempt.placements, seconds)

    def check_accounts(self):
        admission = self.admission
        for account, use in admission.holders.accounts.by_account.items():
            assert min(use.gpu_milli, use.memory_mib, use.milliwatts, *use.by_model.values()) >= 0
            assert use.gpu_milli == sum(holder.gpu_milli for holder in admission.holders.in_account(account))
        assert sum(len(host.placements) for host in admission.fleet.usage.hosts.values()) == sum(
            len(holder.placements) for holder in admission.holders.by_id.values()
        ), "a trial left something booked"
        assert all(
            admission.fleet.power.used_watts(name) <= limit.watts
            for name, limit in admission.fleet.power.limits.items()
        )

    def offer(self, job):
        if fits := bool(self.admission.idle.ever(job).placements):
            self.admission.enqueue(job)
        return fits
