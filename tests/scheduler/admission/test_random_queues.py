"""Random fleets, terms and jobs, run through admission on a clock of their own."""

from dataclasses import replace
from itertools import combinations

import pytest

from rackwise_scheduler.admission import (
    Owner,
    PendingJob,
)
from rackwise_scheduler.planner import JobDemand
from tests.scheduler.admission.worlds import SECOND, World
from tests.scheduler.planner.builders import want


@pytest.mark.parametrize("seed", range(6))
def test_the_queue_drains_once_arrivals_stop_and_use_returns_to_nothing(seed):
    world = World(seed)
    world.offer_random_jobs(45, 6)
    while world.ends:
        world.now_ns = max(world.now_ns, world.ends[0][0])
        world.settle()
        assert world.evictions < 200
    assert not world.admission.queue
    assert world.started
    assert world.admission.holders.accounts.by_account == {}
    assert world.admission.fleet.usage.hosts == {}


@pytest.mark.parametrize("seed", [*range(4), 41, 63])
def test_a_job_starts_by_the_time_that_it_was_given_whatever_comes_after_it(seed):
    world, promises = World(seed, with_limits=seed % 2), {}
    world.admission.policy.tenants.clear()
    world.admission.policy.pools.clear()
    for index in range(80):
        arrival_ns = world.now_ns + world.chance.randint(0, 9) * SECOND
        while world.ends and world.ends[0][0] < arrival_ns:
            world.now_ns = world.ends[0][0]
            world.settle(seconds=1000)
        world.now_ns = arrival_ns
        job = replace(world.random_job(f"j{index}", priority=0), longest_ns=world.chance.randint(10, 200) * SECOND)
        world.offer(job)
        world.settle(seconds=1000)
        world.admission.review(world.now_ns)
        for first in world.admission.preview(world.now_ns).in_order()[:1]:
            if first.stays_first:
                promises.setdefault(first.job.id, first.forecasts[0].start_ns)
    assert promises
    for name, promised_ns in promises.items():
        assert world.started[name][1] <= promised_ns if name in world.started else promised_ns >= world.now_ns


@pytest.mark.parametrize("seed", range(20))
def test_no_smaller_set_of_victims_would_do(seed):
    world = World(seed, with_limits=False)
    admission = world.admission
    for index in range(14):
        job = world.random_job(f"j{index}", priority=0, preemptible=index % 5 > 0)
        job = replace(job, demand=replace(job.demand, nodes=1))
        if (outcome := world.admission.judge(job, 0)).admitted:
            world.start(job, outcome.attempt.placements)
    asker = PendingJob("high", Owner("x", priority=1), JobDemand(want(world.chance.choice([2, 4]), cpu_milli=30_000)))
    candidates = [holder for holder in admission.holders.by_id.values() if holder.owner.preemptible]
    with admission._context.trial(asker, asker.demand) as trial:
        everywhere = trial.mask_of(range(len(admission.fleet.nodes)))
        sets = (each for size in range(len(candidates) + 1) for each in combinations(candidates, size))
        possible = trial.attempt(candidates, everywhere).placements
        fewest = next(len(each) for each in sets if trial.attempt(each, everywhere).placements) if possible else 0
    world.admission.enqueue(asker)
    assert sum(len(victims) for _, victims in world.preemptions()) == fewest
