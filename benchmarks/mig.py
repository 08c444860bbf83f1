"""The share of MIG slices that the planner refuses, beside first-fit and the best fixed layout found."""

import heapq
import random
import statistics
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache, partial

from benchmarks.setting import met, only_option
from rackwise_scheduler.planner import (
    DeviceDemand,
    DeviceFacts,
    Geometry,
    JobDemand,
    MigWant,
    NodeFacts,
    Planner,
    ShardDemand,
)
from rackwise_server.replay.setting import catalogue_geometry

NODES, CARDS_PER_NODE, SLICES, LOAD = 8, 8, 7, 0.9
CARDS = NODES * CARDS_PER_NODE
ARRIVALS, WARM_UP = 11_000, 1000
GEOMETRY = catalogue_geometry("H100-80GB", 81_559) or Geometry(())
PROFILES = {each.compute_slices: each for each in reversed(GEOMETRY.profiles)}  # The plain one of each size.
# By slices, each with the most that may be refused as a part of what first-fit refuses.
MIXES = {
    "1g, 2g, 3g, 4g, 7g": ({1: 1, 2: 1, 3: 1, 4: 1, 7: 1}, 0.7),
    "the four tiers": ({1: 1, 2: 1, 3: 1, 7: 1}, 1.0),
    "mostly small": ({1: 12, 2: 5, 3: 2, 7: 1}, 1.0),
}

Arrival = tuple[float, int, float]  # Its time, its slices and how long it stays.
Offer = Callable[[int], Callable[[], None] | None]  # Gives the way to release a grant, or None for a refusal.


def _erlangs(mix: dict[int, int]) -> dict[int, float]:
    jobs = LOAD * CARDS * SLICES / sum(slices * weight for slices, weight in mix.items())
    return {slices: jobs * weight for slices, weight in mix.items()}


def _arrivals(mix: dict[int, int], seed: int) -> Iterator[Arrival]:
    rng, now, rate = random.Random(seed), 0.0, sum(_erlangs(mix).values())
    for _ in range(ARRIVALS):
        now += rng.expovariate(rate)
        yield now, rng.choices(list(mix), list(mix.values()))[0], rng.expovariate(1)


def _refused_percent(offer: Offer, arrivals: Iterator[Arrival]) -> float:
    leaving: list[tuple[float, int, Callable[[], None]]] = []
    asked = refused = 0
    for index, (now, slices, stay) in enumerate(arrivals):
        while leaving and leaving[0][0] <= now:
            heapq.heappop(leaving)[2]()
        if release := offer(slices):
            heapq.heappush(leaving, (now + stay, index, release))
        if index >= WARM_UP:
            asked, refused = asked + slices, refused + slices * (release is None)
    return 100 * refused / asked


def _rackwise() -> Offer:
    planner = Planner()
    for node in range(NODES):
        cards = tuple(
            DeviceFacts(f"n{node}-{card}", "H100", 81_559, mig_geometry=GEOMETRY) for card in range(CARDS_PER_NODE)
        )
        planner.update.set_node(NodeFacts(f"n{node}", 0, 0, cards))

    def offer(slices: int) -> Callable[[], None] | None:
        shard = ShardDemand((DeviceDemand("gpu", 1, mig=MigWant(PROFILES[slices].name)),))
        planner.update.note_demand(JobDemand(shard))
        if placements := planner.place(JobDemand(shard)).placements:
            planner.update.book(placements[0])
            return partial(planner.update.unbook, placements[0])
        return None

    return offer


def _first_fit() -> Offer:
    taken = [0] * CARDS

    def flip(card: int, positions: int) -> None:
        taken[card] ^= positions

    def offer(slices: int) -> Callable[[], None] | None:
        for card in range(CARDS):
            for positions in map(PROFILES[slices].positions, PROFILES[slices].starts):
                if not taken[card] & positions:
                    flip(card, positions)
                    return partial(flip, card, positions)
        return None

    return offer


def _fixed(instances: Counter[int]) -> Offer:
    free = Counter(instances)

    def offer(slices: int) -> Callable[[], None] | None:
        if not free[slices]:
            return None
        free[slices] -= 1
        return partial(free.update, [slices])

    return offer


def _card_layouts(sizes: list[int], taken: int = 0) -> set[tuple[int, ...]]:
    """Every legal mix of instances on one card."""
    layouts: set[tuple[int, ...]] = {()}
    for size in sizes:
        for positions in map(PROFILES[size].positions, PROFILES[size].starts):
            if positions > taken and not positions & taken:
                layouts |= {tuple(sorted((size, *rest))) for rest in _card_layouts(sizes, taken | positions)}
    return layouts


def _best_fixed_layout(mix: dict[int, int]) -> Counter[int]:
    """Each card gets any legal layout, mixed ones too. The fleet's is improved, a card or two at a time, while
    Erlang's loss formula says that it can be. It is told the mix in advance.
    """
    erlangs, layouts = _erlangs(mix), sorted(_card_layouts(list(mix)))

    @cache
    def blocked(slices: int, instances: int) -> float:
        before = erlangs[slices] * blocked(slices, instances - 1) if instances else 0
        return before / (instances + before) if instances else 1

    def lost(counts: Counter[int]) -> float:
        return sum(slices * load * blocked(slices, counts[slices]) for slices, load in erlangs.items())

    cards: list[tuple[int, ...]] = [()] * CARDS
    rng = random.Random(0)
    counts: Counter[int] = Counter()
    for _ in range(60_000):
        changes = {card: rng.choice(layouts) for card in rng.sample(range(CARDS), rng.choice((1, 2)))}
        tried = Counter(counts)
        for card, layout in changes.items():
            tried.subtract(cards[card])
            tried.update(layout)
        if lost(tried) <= lost(counts):
            counts, cards = tried, [changes.get(card, layout) for card, layout in enumerate(cards)]
    return counts


def main() -> None:
    seeds = only_option(__doc__, "--seeds", 5)
    print(f"Slices refused on {CARDS} seven-slice cards at {LOAD:.0%} load, %: mean of {seeds} seeds.")
    print(f"{'Mix':<20}{'Rackwise':>10}{'first-fit':>11}{'best fixed':>12}{'ratio':>8}  target")
    for name, (mix, most) in MIXES.items():
        ours, first, fixed = (
            statistics.mean(_refused_percent(policy(), _arrivals(mix, seed)) for seed in range(seeds))
            for policy in (_rackwise, _first_fit, partial(_fixed, _best_fixed_layout(mix)))
        )
        verdict = met(ours <= most * first)
        print(f"{name:<20}{ours:>10.2f}{first:>11.2f}{fixed:>12.2f}{ours / first:>8.2f}  {most:g}: {verdict}")


if __name__ == "__main__":
    main()
