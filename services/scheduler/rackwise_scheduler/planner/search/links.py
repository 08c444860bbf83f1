"""Orders the sets of a node's GPUs by how well they are connected."""

from collections.abc import Iterable, Sequence
from itertools import combinations
from math import comb

from rackwise_scheduler.planner.model.facts import DeviceFacts

_MOST_SETS = 500


def best_connected_first(devices: Sequence[DeviceFacts], slots: Sequence[int], size: int) -> list[tuple[int, ...]]:
    """A collective runs at the pace of its slowest link, so the worst pair counts first, and then the sum.

    Gives nothing where there is nothing to choose. With too many sets to try, one is grown from each GPU.
    """
    if not 1 < size < len(slots):
        return []
    score = {(a, b): devices[a].link_scores.get(devices[b].uuid, 0) for a in slots for b in slots if a != b}
    if len(set(score.values())) == 1:
        return []

    def quality(pairs: Iterable[tuple[int, int]]) -> tuple[int, int]:
        scores = [score[pair] for pair in pairs]
        return min(scores), sum(scores)

    def grow(seed: int) -> tuple[int, ...]:
        chosen = [seed]
        while len(chosen) < size:
            rest = (slot for slot in slots if slot not in chosen)
            chosen.append(max(rest, key=lambda slot: quality((slot, other) for other in chosen)))
        return tuple(chosen)

    sets = combinations(slots, size) if comb(len(slots), size) <= _MOST_SETS else map(grow, slots)
    return sorted(sets, key=lambda chosen: quality(combinations(chosen, 2)), reverse=True)
