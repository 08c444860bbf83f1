"""What a decision costs inside the scheduler, with every rule on and a budget on every rack.

Each figure is CPU time, and those that are compared are taken in alternating blocks.
"""

import argparse
import gc
import random
import time
import tracemalloc
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import count, repeat
from statistics import median

from benchmarks import targets
from benchmarks.power import NODES_PER_RACK, WATTS
from benchmarks.setting import trace_file
from rackwise.errors import RackwiseError
from rackwise.v1.allocation_pb2 import Allocation
from rackwise.v1.pool_pb2 import Pool
from rackwise_cli.output import print_table
from rackwise_scheduler.admission import (
    Admission,
    Holder,
    Owner,
    PendingJob,
    PoolTerms,
    Quota,
    TenantTerms,
    use_of,
)
from rackwise_scheduler.decisions.answers import fill_allocation, refusal_error
from rackwise_scheduler.planner import (
    DEFAULT_POOL,
    DeviceDemand,
    DeviceShare,
    JobDemand,
    Limit,
    Mode,
    NodeFacts,
    Pass,
    Placement,
    Planner,
    PoolFacts,
    Pools,
    ShardDemand,
)
from rackwise_server.files.trace import read_jobs, read_nodes

BLOCKS, BLOCK_JOBS = 9, 500
TIMES, LOADED_ALLOCATIONS = 10, 100_000
CARD_MIB = 32_768
OWNER = Owner("acme", "ada", batch=True, external=True)
ONE_GPU = ShardDemand((DeviceDemand("gpu", 1),))


def _nodes(times: int) -> list[NodeFacts]:
    def copy(index: int, node: NodeFacts) -> NodeFacts:
        devices = tuple(
            replace(card, uuid=f"n{index}/{slot}", memory_mib=CARD_MIB, power_limit_watts=WATTS[card.model])
            for slot, card in enumerate(node.devices)
        )
        return replace(node, name=f"n{index:05}", devices=devices, labels={"rack": f"r{index // NODES_PER_RACK}"})

    return [copy(*each) for each in enumerate(read_nodes(trace_file("openb_node_list_gpu_node.csv")) * times)]


def _on_all_terms(shard: ShardDemand) -> JobDemand:
    """In a pool, attested, and apart from other tenants."""
    requests = tuple(
        replace(each, pool=DEFAULT_POOL, least_tier=1, sole_tenant=OWNER.tenant * each.shared)
        for each in shard.requests
    )
    return JobDemand(replace(shard, requests=requests, pool=DEFAULT_POOL))


class Bench:
    """Admission and the planner, called as the writer calls them."""

    def __init__(self, nodes: Sequence[NodeFacts], cap_percent: int = 100, holders: Sequence[Holder] = ()) -> None:
        self.admission = admission = Admission(Planner(), 10**14, 0)
        self.fleet, self.update = admission.fleet, admission.planner.update
        self.held: deque[str] = deque()
        self.gpus = sum(len(node.devices) for node in nodes)
        self._ids, self._pool = count(), Pool(name=DEFAULT_POOL)
        admission.policy.tenants[OWNER.tenant] = TenantTerms(quota=Quota(10**9), user_quota=Quota(10**9))
        admission.policy.pools[DEFAULT_POOL] = PoolTerms(Fraction(1, 1000), internal_reserve=Fraction(1, 1000))
        self.update.set_pools(Pools((PoolFacts("other"),)))
        for holder in holders:  # As at a restart, the bookings come before the nodes.
            self.admission.replace_holder(holder.id, holder, 0)
        for node in nodes:
            self.update.set_node(node)
            for card in node.devices:
                self.update.set_pass(card.uuid, Pass(1))
        for rack, rows in self.fleet.power.rows_in.items():
            watts = sum(card.power_limit_watts or 0 for row in rows for card in nodes[row].devices)
            self.update.set_limit(rack, Limit(watts * cap_percent // 100))

    def decide(self, job: JobDemand) -> Allocation | RackwiseError:
        """It learns from the job, judges and explains it, and books it if it fits."""
        self.update.note_demand(job)
        outcome = self.admission.admit(PendingJob("", OWNER, job), 0)
        if not outcome.admitted:
            return refusal_error("job", outcome.refusal())
        allocation, plan = Allocation(), outcome.attempt.proposal.plan()
        fill_allocation(allocation, plan, job, self._pool, self.fleet, keep_all=False)
        placements = tuple(map(_as_booked, plan.placements))
        self.held.append(key := str(next(self._ids)))
        self.admission.replace_holder(key, Holder(key, OWNER, placements, use_of(placements), 0), 0)
        return allocation

    def release_any(self, rng: random.Random) -> None:
        self.held.rotate(rng.randrange(len(self.held)))
        self.admission.replace_holder(self.held.pop(), None, 0)

    def fill(self, jobs: Iterator[JobDemand], percent: int) -> "Bench":
        """Until the jobs have asked for that part of the GPUs."""
        milli = self.gpus * 10 * percent
        while milli > 0:
            self.decide(job := next(jobs))
            milli -= job.shard.least_gpu_milli
        return self

    def microseconds(self, jobs: Iterator[JobDemand], rng: random.Random | None, kind: type) -> float:
        """The mean over a block, of the decisions of that kind. With `rng`, a job leaves for each that is granted."""
        spent_ns = []
        for job in [next(jobs) for _ in range(BLOCK_JOBS)]:
            start_ns = time.thread_time_ns()
            answer = self.decide(job)
            if isinstance(answer, kind):
                spent_ns.append(time.thread_time_ns() - start_ns)
            if rng and isinstance(answer, Allocation):
                self.release_any(rng)
        return sum(spent_ns) / len(spent_ns) / 1000


def _as_booked(placement: Placement) -> Placement:
    shares = (replace(share, tenant=OWNER.tenant) if share.shared else share for share in placement.devices)
    return replace(placement, devices=tuple(shares)) if any(each.shared for each in placement.devices) else placement


def _drawn(jobs: Sequence[JobDemand]) -> Iterator[JobDemand]:
    rng = random.Random(0)
    while True:
        yield rng.choice(jobs)


def _all_different(jobs: Sequence[JobDemand]) -> Iterator[JobDemand]:
    for index, job in enumerate(_drawn(jobs)):
        cpu_milli, memory_mib = job.shard.cpu_milli + index % 997, job.shard.host_memory_mib + index // 997
        yield replace(job, shard=replace(job.shard, cpu_milli=cpu_milli, host_memory_mib=memory_mib))


def _alternately(blocks: Mapping[str, Callable[[], float]]) -> dict[str, float]:
    gc.collect()
    gc.freeze()  # Or each side would pay for sweeping the other's objects.
    rounds = [{name: block() for name, block in blocks.items()} for _ in range(BLOCKS)]
    gc.unfreeze()
    return {name: median(each[name] for each in rounds) for name in blocks}


def _verdict(ratio: float, must: float, aim: float) -> str:
    return f"{ratio:.2f}: " + ("meets the aim" if ratio <= aim else "met" if ratio <= must else "MISSED")


def _by_size(trace: Sequence[JobDemand]) -> None:
    def row(title: str, benches: Sequence[Bench], jobs: Callable[[], Iterator[JobDemand]], *, leave: bool) -> float:
        def block(bench: Bench) -> Callable[[], float]:
            stream, rng = jobs(), random.Random(0) if leave else None
            return lambda: bench.microseconds(stream, rng, Allocation)

        small, large = _alternately({str(each.gpus): block(each) for each in benches}).values()
        rows.append((title, f"{small:.0f}", f"{large:.0f}", _verdict(large / small, 2, 1.3)))
        return large / small

    rows: list[tuple[str, ...]] = []
    fleets, one = (_nodes(1), _nodes(TIMES)), _on_all_terms(ONE_GPU)
    row("One GPU each, as the fleet fills", [Bench(nodes) for nodes in fleets], lambda: repeat(one), leave=False)
    half_full = [Bench(nodes).fill(_drawn(trace), 50) for nodes in fleets]
    row("The trace's mix, half full, with departures", half_full, lambda: _drawn(trace), leave=True)
    for bench in half_full:
        for rack, limit in list(bench.fleet.power.limits.items()):
            bench.update.set_limit(rack, Limit(limit.watts * 3 // 4))
    row("The same, with the racks capped at 75%", half_full, lambda: _drawn(trace), leave=True)
    all_different = row("The same, and no two jobs alike", half_full, lambda: _all_different(trace), leave=True)
    print("A grant, in microseconds. The ratio must be at most 2, and the aim is 1.3.")
    print_table(("jobs", *(f"{len(nodes):,} nodes" for nodes in fleets), "ratio"), rows)
    targets.record("all_different", all_different)
    print("\nMemory that jobs which all differ leave behind, in MB.")
    print_table(
        ("nodes", "after 1,000", "after 3,000"),
        [(f"{len(bench.fleet.nodes):,}", *_left_behind(bench, trace)) for bench in half_full],
    )


def _left_behind(bench: Bench, trace: Sequence[JobDemand]) -> Iterator[str]:
    jobs, rng = _all_different(trace[::-1]), random.Random(1)
    tracemalloc.start()
    for blocks in (1000 // BLOCK_JOBS, 2000 // BLOCK_JOBS):
        for _ in range(blocks):
            bench.microseconds(jobs, rng, Allocation)
        yield f"{tracemalloc.get_traced_memory()[0] / 1e6:.1f}"
    tracemalloc.stop()


def _refusals(trace: Sequence[JobDemand]) -> None:
    def row(title: str, jobs: Callable[[], Iterator[JobDemand]], cap_percent: int, *, leave: bool) -> None:
        half, full = Bench(nodes).fill(jobs(), 50), Bench(nodes, cap_percent).fill(jobs(), 130)
        for_half, for_full, rng = jobs(), jobs(), random.Random(0)

        def refusal() -> float:
            if leave:  # Enough for the fleet to keep changing, and few enough for it to stay full.
                for _ in range(BLOCK_JOBS // 10):
                    full.release_any(rng)
            return full.microseconds(for_full, None, RackwiseError)

        grant, refused = _alternately(
            {"grant": lambda: half.microseconds(for_half, rng, Allocation), "refusal": refusal}
        ).values()
        rows.append((title, f"{grant:.0f}", f"{refused:.0f}", _verdict(refused / grant, 3, 1)))

    rows: list[tuple[str, ...]] = []
    nodes, one = _nodes(1), _on_all_terms(ONE_GPU)
    row("One GPU each", lambda: repeat(one), 100, leave=False)
    row("The trace's mix, with departures", lambda: _drawn(trace), 100, leave=True)
    row("The same, full by its racks' power", lambda: _drawn(trace), 60, leave=True)
    print("\nA refusal on a full fleet, and a grant on a half-full one, in microseconds. At most 3; the aim is 1.")
    print_table(("jobs", "grant", "refusal", "ratio"), rows)


def _loading() -> None:
    def holders() -> list[Holder]:
        cards = [(node.name, card) for node in nodes for card in node.devices]
        made = []
        for index in range(LOADED_ALLOCATIONS):
            name, card = cards[index % len(cards)]
            share = DeviceShare(
                card.uuid, "gpu", Mode.MPS, 300, CARD_MIB * 3 // 10, card.power_limit_watts, tenant=OWNER.tenant
            )
            placements = (Placement(name, (share,), 1000, 4096),)
            made.append(Holder(f"a{index}", OWNER, placements, use_of(placements), 0))
        return made

    nodes, job = _nodes(TIMES), _on_all_terms(ShardDemand((DeviceDemand("gpu", 1, compute_milli=100),)))
    made, start = holders(), time.thread_time()
    assert isinstance(Bench(nodes, holders=made).decide(job), Allocation)
    seconds = time.thread_time() - start
    del made
    tracemalloc.start()
    nodes = _nodes(TIMES)
    bench = Bench(nodes, holders=holders())
    bench.decide(job)
    megabytes = tracemalloc.get_traced_memory()[0] / 1e6
    tracemalloc.stop()
    print(
        f"\nWith {len(nodes):,} nodes and {LOADED_ALLOCATIONS:,} allocations, the planner and admission take "
        f"{seconds:.1f} s to load and grant once, and hold {megabytes:.0f} MB."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("size", "refusals", "loading"))
    only = parser.parse_args().only
    trace = [_on_all_terms(shard) for _, shard in read_jobs(trace_file("openb_pod_list_default.csv"))]
    if only in (None, "size"):
        _by_size(trace)
    if only in (None, "refusals"):
        _refusals(trace)
    if only in (None, "loading"):
        _loading()


if __name__ == "__main__":
    main()
