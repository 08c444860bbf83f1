"""How close together jobs lie on 32 NVLink domains of 18 four-GPU nodes, and what that costs in utilisation."""

import argparse
import random
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from benchmarks.setting import met
from rackwise.facts.annotations import NVLINK_DOMAIN
from rackwise_cli.output import print_table
from rackwise_scheduler.planner import DeviceDemand, DeviceFacts, JobDemand, NodeFacts, ShardDemand
from rackwise_scheduler.replay.packing import Setting
from rackwise_scheduler.replay.timed import Run, TimedJob, replay_in_time

DOMAINS, NODES_A_DOMAIN, GPUS_A_NODE, DOMAINS_A_SWITCH = 32, 18, 4, 4
# By nodes and the GPUs on each, how many of 100 jobs have that size.
SIZES = {
    (1, 1): 30,
    (1, 2): 15,
    (1, 4): 15,
    (2, 4): 12,
    (4, 4): 10,
    (8, 4): 8,
    (16, 4): 5,
    (18, 4): 2,
    (32, 4): 2,
    (64, 4): 1,
}
MEAN_RUN_SECONDS, WARM_UP_SECONDS = 3600, 3 * 3600
LOADS_PERCENT = 70, 90, 110
MOST_POINTS_LOST = 1.0
LARGE_NODES = 16


class Way(NamedTuple):
    """The key under which the nodes give their domain, if they do, and what the jobs ask of it."""

    title: str
    key: str
    prefers: bool = False
    has_segments: bool = False

    def asked(self, job: JobDemand) -> JobDemand:
        if self.has_segments and job.nodes > 1:
            size = job.nodes if job.nodes <= NODES_A_DOMAIN else LARGE_NODES
            job = replace(job, shard=replace(job.shard, segment_within=self.key), segment_nodes=size)
        return replace(job, prefer_within=(self.key, "switch")) if self.prefers else job


UNLABELLED, LABELLED = Way("No labels", ""), Way("Labels alone", NVLINK_DOMAIN)
CLOSE = Way("prefer_within", NVLINK_DOMAIN, prefers=True)
# Under another key, one-node jobs do not spare whole domains.
UNSPARED = Way("The same, by another key", "block", prefers=True)
WAYS = UNLABELLED, LABELLED, CLOSE, UNSPARED, Way("Segments too", NVLINK_DOMAIN, prefers=True, has_segments=True)
TIMED = UNLABELLED, LABELLED, CLOSE


@dataclass(frozen=True)
class Outcome:
    """What one replay gave, between the warm-up and the last arrival."""

    fewest_percent: float
    large_fewest_percent: float
    extra_domains: float
    utilisation_percent: float
    wait_seconds: float


def fleet(key: str, domains: int = DOMAINS) -> Setting:
    """Names follow the domains, as they usually do, which is the best case for a planner that knows no domains."""
    nodes = []
    for domain in range(domains):
        labels = {key: f"d{domain:04}", "switch": f"s{domain // DOMAINS_A_SWITCH}"} if key else {}
        for name in (f"d{domain:04}-n{index:02}" for index in range(NODES_A_DOMAIN)):
            cards = tuple(DeviceFacts(f"{name}-{slot}", "GB200", 186_000, 1200) for slot in range(GPUS_A_NODE))
            nodes.append(NodeFacts(name, 144_000, 960_000, cards, labels))
    return Setting(nodes)


def demand(nodes: int, gpus: int) -> JobDemand:
    return JobDemand(ShardDemand((DeviceDemand("gpu", gpus),)), nodes)


def arrivals(seed: int, load_percent: int, hours: int) -> list[TimedJob]:
    """Each job gives a time limit of one to two times its length, so that the queue can backfill."""
    chance, mean_gpus = random.Random(seed), sum(nodes * gpus * part for (nodes, gpus), part in SIZES.items()) / 100
    per_second = load_percent / 100 * DOMAINS * NODES_A_DOMAIN * GPUS_A_NODE / mean_gpus / MEAN_RUN_SECONDS
    jobs, now = list[TimedJob](), 0.0
    while (now := now + chance.expovariate(per_second)) < hours * 3600:
        (size,), seconds = chance.choices(list(SIZES), list(SIZES.values())), chance.expovariate(1 / MEAN_RUN_SECONDS)
        most_seconds = int(seconds * chance.uniform(1, 2)) + 1
        jobs.append(TimedJob(str(len(jobs)), "default", demand(*size), int(now), int(seconds) + 1, most_seconds))
    return jobs


def replay(jobs: Sequence[TimedJob], way: Way) -> Outcome:
    setting, end = fleet(way.key), jobs[-1].submit_seconds
    asked = [replace(job, demand=way.asked(job.demand)) for job in jobs]
    runs = [run for run in replay_in_time(setting, asked) if run]
    assert len(runs) == len(jobs)
    counted = [run for run in runs if WARM_UP_SECONDS <= run.start_seconds <= end]
    extra = [(len(run.placements), _extra_domains(run)) for run in counted if len(run.placements) > 1]
    busy = (max(min(run.start_seconds + run.seconds, end) - max(run.start_seconds, WARM_UP_SECONDS), 0) for run in runs)
    gpu_seconds = sum(seconds * run.gpu_milli / 1000 for seconds, run in zip(busy, runs, strict=True))
    return Outcome(
        100 * statistics.mean(not count for _, count in extra),
        100 * statistics.mean(not count for nodes, count in extra if nodes >= LARGE_NODES),
        statistics.mean(count for _, count in extra),
        100 * gpu_seconds / setting.gpus / (end - WARM_UP_SECONDS),
        statistics.mean(run.wait_seconds for run in runs if run.job.submit_seconds >= WARM_UP_SECONDS),
    )


def _extra_domains(run: Run) -> int:
    """Beyond what it would need in an empty fleet. They are read from the names, and not asked of the planner."""
    return len({each.node.partition("-")[0] for each in run.placements}) - -(-len(run.placements) // NODES_A_DOMAIN)


def decision_times(domains: int) -> list[str]:
    """Of the planner alone, on a fleet in which each domain has a random number of its nodes busy."""
    times = []
    for way in TIMED:
        planner, chance = fleet(way.key, domains).planner(), random.Random(0)
        for first in range(0, domains * NODES_A_DOMAIN, NODES_A_DOMAIN):
            for node in planner.fleet.nodes[first : first + chance.randint(0, NODES_A_DOMAIN)]:
                planner.update.book(*planner.place(demand(1, GPUS_A_NODE), planner.mask_of([node.name])).placements)
        for nodes in (1, 8, 64):
            seconds = []
            for _ in range(15):
                began = time.process_time()
                assert planner.place(way.asked(demand(nodes, GPUS_A_NODE))).placements
                seconds.append(time.process_time() - began)
            times.append(f"{1000 * statistics.median(seconds):.2f}")
    return [" / ".join(times[size::3]) for size in range(3)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--hours", type=int, default=7)
    arguments, rows, lost = parser.parse_args(), [], []
    for load in LOADS_PERCENT:
        traces = [arrivals(seed, load, arguments.hours) for seed in range(arguments.seeds)]
        outcomes = {way: [replay(jobs, way) for jobs in traces] for way in WAYS}
        for way, of_seeds in outcomes.items():
            means = (
                statistics.mean(column) for column in zip(*(vars(each).values() for each in of_seeds), strict=True)
            )
            rows.append((f"{load}%", way.title, *(f"{mean:.2f}" for mean in means)))
        for *without, close in zip(outcomes[UNLABELLED], outcomes[LABELLED], outcomes[CLOSE], strict=True):
            lost.append(max(each.utilisation_percent for each in without) - close.utilisation_percent)
    print(f"Means of {arguments.seeds} seeds, each of {arguments.hours} hours.")
    print_table(
        ("load", "", "in the fewest, %", "from 16 nodes, %", "extra domains", "utilisation, %", "wait, s"), rows
    )
    verdict = met(max(lost) < MOST_POINTS_LOST)
    print(f"With the preference, utilisation fell by {max(lost):.2f} points in the worst run: {verdict}.")
    print(f"Milliseconds to place a job ({' / '.join(way.title for way in TIMED)}):")
    timed = [(str(domains * NODES_A_DOMAIN), *decision_times(domains)) for domains in (DOMAINS, 20 * DOMAINS)]
    print_table(("fleet's nodes", "1 node", "8 nodes", "64 nodes"), timed)


if __name__ == "__main__":
    main()
