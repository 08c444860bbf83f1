"""Runs a trace through the planner, with no server and nothing stored."""

import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from rackwise_scheduler.planner import (
    WHOLE_MILLI,
    JobDemand,
    Limit,
    NodeFacts,
    Packing,
    Placement,
    Planner,
    PoolFacts,
    Pools,
    ShardDemand,
)


@dataclass(frozen=True, slots=True)
class Setting:
    """What a trace runs on."""

    nodes: Sequence[NodeFacts]
    limits_watts: Mapping[str, int] = field(default_factory=dict)
    pools: tuple[PoolFacts, ...] = ()
    floor_percents: Mapping[str, int] = field(default_factory=dict)
    """Of the domains that share power."""

    @property
    def gpus(self) -> int:
        return sum(len(node.devices) for node in self.nodes)

    def with_packing(self, packing: Packing) -> "Setting":
        """In every pool."""
        return replace(self, pools=tuple(replace(pool, packing=packing) for pool in Pools(self.pools).by_name.values()))

    def planner(self) -> Planner:
        planner = Planner()
        planner.update.set_pools(Pools(self.pools))
        for node in self.nodes:
            planner.update.set_node(node)
        for domain, watts in self.limits_watts.items():
            planner.update.set_limit(domain, Limit(watts, floor_percent=self.floor_percents.get(domain, 0)))
        return planner


def offer_each(planner: Planner, jobs: Iterable[ShardDemand]) -> Iterator[Placement | str]:
    """Offers each job once, in order, and books it if it fits. For one that does not, gives the refusal's reason."""
    for shard in jobs:
        planner.update.note_demand(job := JobDemand(shard))
        if (proposal := planner.place(job)).placements:
            planner.update.book(proposal.placements[0])
        yield proposal.placements[0] if proposal.placements else proposal.reason()


def asked_milli(job: ShardDemand) -> int:
    return sum(request.count * (request.compute_milli or WHOLE_MILLI) for request in job.requests)


def shuffled(sizes_milli: Sequence[int], seed: int, total_milli: int | None = None) -> list[int]:
    """Indexes of jobs. With a total, it is cut short or gets random draws until the demand has just reached that."""
    rng, every = random.Random(seed), range(len(sizes_milli))
    order = rng.sample(every, len(every))
    if total_milli is None or not any(sizes_milli):
        return order
    count = 0
    while total_milli > 0:
        if count == len(order):
            order.append(rng.choice(every))
        total_milli -= sizes_milli[order[count]]
        count += 1
    return order[:count]
