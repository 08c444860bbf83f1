"""Chooses the fewest domains of a tree that have room for a job: first at the tightest level, then at each wider one.

It is a knapsack over the tree. Each branch offers some amounts of room, each at its least cost. A cost is one integer,
whose highest digit counts the tightest domains, whose next digits count the wider ones, and whose last breaks ties.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rackwise_scheduler.planner.model.arrays import Indexes, Numbers
from rackwise_scheduler.planner.model.pace import Pace

_COST_BITS = 61
_TOO_DEAR = 1 << _COST_BITS


class _Offer(NamedTuple):
    room: int
    cost: int


@dataclass(frozen=True, slots=True)
class _Branch:
    """One domain, with its offers. Branches of one shape make the same offers."""

    shape: Hashable
    offers: list[_Offer]
    leaf: int = -1
    children: Sequence["_Branch"] = ()
    taken: Sequence[NDArray[np.int16]] = ()
    """For each child and each need, the room to take from it when only it and earlier children are used."""

    def leaves(self, need: int) -> Iterator[int]:
        if not self.children:
            yield self.leaf
        for child, taken in zip(reversed(self.children), reversed(self.taken), strict=True):
            if need > 0 and (room := taken.item(need)):
                yield from child.leaves(room)
                need -= room


def fewest_domains(need: int, rooms: Numbers, ties: Numbers, parents: Sequence[Numbers], pace: Pace) -> Indexes:
    """Gives places in `rooms`, which has the room of each tightest domain and adds up to at least `need`.

    `parents` has, for each wider level, the domain that each of them is in. Among equal choices, the least sum of
    `ties` wins.
    """
    rooms = np.minimum(rooms, need)
    most_room = np.sort(rooms)[::-1].cumsum()
    fewest = int(most_room.searchsorted(need)) + 1
    # A domain that falls short even beside the largest others is in no best choice.
    useful = np.flatnonzero(rooms >= need - (most_room[fewest - 2] if fewest > 1 else 0))
    if fewest == 1:
        return useful[[int(ties[useful].argmin())]]
    if len(useful) == fewest:
        return useful
    # A choice of more domains than the fewest overflows a digit, which only makes it dearer still.
    digit_bits = fewest.bit_length()
    tie_bits = _COST_BITS - digit_bits * (len(parents) + 1)
    ties = ties >> max((int(ties.max()) * fewest).bit_length() - tie_bits, 0)
    weights = [1 << tie_bits + digit_bits * place for place in range(len(parents), -1, -1)]
    branches = {}
    for leaf in pace.through(useful.tolist(), 16):
        offer = _Offer(rooms.item(leaf), weights[0] + ties.item(leaf))
        branches[leaf] = _Branch(offer, [offer], leaf)
    for codes, weight in zip((*parents, np.zeros_like(rooms)), (*weights[1:], 0), strict=True):
        families: dict[int, list[int]] = {}
        for leaf in branches:
            families.setdefault(codes.item(leaf), []).append(leaf)
        branches = {
            family[0]: _joined([branches[leaf] for leaf in family], weight, need, fewest, pace)
            for family in families.values()
        }
    (root,) = branches.values()
    return np.fromiter(root.leaves(need), np.intp)


def _joined(branches: Sequence[_Branch], weight: int, need: int, most_alike: int, pace: Pace) -> _Branch:
    children, alike = [], Counter[Hashable]()
    for branch in pace.through(branches, 32):
        alike[branch.shape] += 1
        if alike[branch.shape] <= most_alike:
            children.append(branch)
    needs = np.arange(min(need, sum(child.offers[-1].room for child in children if child.offers)) + 1)
    costs, taken = np.where(needs, _TOO_DEAR, 0), []
    for child in children:
        before, costs, rooms = costs, costs.copy(), np.zeros(len(needs), np.int16)
        pace.spend()
        for offer in pace.through(child.offers, 2):
            with_it = before.take(needs - offer.room, mode="clip") + offer.cost
            rooms[with_it < costs] = offer.room
            np.minimum(costs, with_it, out=costs)
        taken.append(rooms)
    # More room never costs less, so only the most room at each cost is worth offering.
    steps = np.flatnonzero(costs < np.append(costs[1:], _TOO_DEAR))[1:]
    offers = list(map(_Offer, steps.tolist(), (costs[steps] + weight).tolist()))
    return _Branch(tuple(offers), offers, children=children, taken=taken)
