"""Ranks MIG positions by the room that they leave for the profiles in demand.

A layout's *room* adds up, over the kinds of request lately seen: the kind's share of the demand, times its slices,
times the part of its legal positions that is still free. A position's cost is the room that it takes away. Counting
free positions instead does worse, since it makes a small profile's many positions worth more than an empty card.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from rackwise_scheduler.planner.model.arrays import Numbers
from rackwise_scheduler.planner.model.demand import WHOLE_MILLI
from rackwise_scheduler.planner.model.mig_geometry import TIERS, Layout, MigWant, Profile

NO_POSITION, NO_PROFILE, _NOT_YET_KNOWN = -1, -2, -3
LOSS_BITS = 12
_MOST_MEMORY_GIB = 511
_LOSS_PER_SLICE = 400
_WANTS_KEPT, _TABLES_KEPT = 32, 256
_LONGEST_REFIT, _FADING = 256, 0.8


@dataclass(frozen=True, slots=True)
class Position:
    """One legal place for a MIG instance on a card, with the room that taking it loses."""

    profile: Profile
    start: int
    loss: int


class MigIndex:
    """Cards with equal layouts share a code, so a request is worked out once for each layout and not each card."""

    def __init__(self) -> None:
        self.layouts: list[Layout | None] = [None]
        self._codes: dict[Layout | None, int] = {None: 0}
        self._tables: dict[MigWant, Numbers] = {}
        self._rooms: dict[Layout, float] = {}
        self._seen: Counter[MigWant] = Counter()
        self._weights = {MigWant(tier): 1.0 for tier in TIERS}
        self._arrivals = 0

    def code_of(self, layout: Layout | None) -> int:
        if layout not in self._codes:
            self._codes[layout] = len(self.layouts)
            self.layouts.append(layout)
        return self._codes[layout]

    def note_demand(self, want: MigWant) -> bool:
        """Learns from an arrival, granted or not, and says whether every cost has changed. Old arrivals fade."""
        self._seen[want] += 1
        self._arrivals += 1
        if self._seen.total() < min(max(self._arrivals // 4, 4), _LONGEST_REFIT):
            return False
        weights = {want: _FADING * weight for want, weight in self._weights.items()}
        for seen, count in self._seen.items():
            weights[seen] = weights.get(seen, 0) + count
        self._weights = dict(sorted(weights.items(), key=lambda each: -each[1])[:_WANTS_KEPT])
        for cache in (self._seen, self._tables, self._rooms):
            cache.clear()
        return True

    def costs(self, want: MigWant, codes: Numbers) -> Numbers:
        """For each card: NO_PROFILE, NO_POSITION, or its best position's cost. By memory, the least comes first."""
        table = self._tables.get(want, np.zeros(0, np.int64))
        if len(table) < len(self.layouts):
            if len(self._tables) >= _TABLES_KEPT:
                self._tables.clear()
            table = np.pad(table, (0, len(self.layouts) - len(table)), constant_values=_NOT_YET_KNOWN)
            self._tables[want] = table
        for code in set(codes[table[codes] == _NOT_YET_KNOWN].tolist()):
            table[code] = self._cost(self.layouts[code], want)
        return table[codes]

    def milli(self, want: MigWant, codes: Numbers) -> Numbers:
        """The part of each card that the instance would take; 0 where it has no such profile."""
        by_code = np.zeros(len(self.layouts), np.int64)
        for code in set(codes.ravel().tolist()):
            if (layout := self.layouts[code]) and (profile := layout.profile_for(want)):
                by_code[code] = profile.compute_slices * WHOLE_MILLI // layout.geometry.compute_slices
        return by_code[codes]

    def positions(self, layout: Layout, profile: Profile) -> list[Position]:
        room = self._room(layout)
        losses = ((start, room - self._room(layout.adding(profile, start))) for start in layout.free_starts(profile))
        most = (1 << LOSS_BITS) - 1
        return [Position(profile, start, min(max(round(loss * _LOSS_PER_SLICE), 0), most)) for start, loss in losses]

    def _cost(self, layout: Layout | None, want: MigWant) -> int:
        if layout is None or (profile := layout.profile_for(want)) is None:
            return NO_PROFILE
        if not (positions := self.positions(layout, profile)):
            return NO_POSITION
        gib = min((profile.memory_mib or 0) >> 10, _MOST_MEMORY_GIB) if want.memory_mib else 0
        # An operator's instance is of no other use, so it goes before any card is cut up.
        return gib << LOSS_BITS | (0 if layout.fixed else min(position.loss for position in positions))

    def _room(self, layout: Layout) -> float:
        if layout not in self._rooms:
            room = 0.0
            for want, weight in self._weights.items():
                if profile := layout.profile_for(want):
                    room += weight * profile.compute_slices * len(layout.free_starts(profile)) / len(profile.starts)
            self._rooms[layout] = room / sum(self._weights.values())
        return self._rooms[layout]
