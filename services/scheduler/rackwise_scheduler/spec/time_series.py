"""Recent figures of many subjects in a fixed amount of memory: finely for minutes, and coarsely for hours."""

from collections.abc import Mapping, Sequence
from math import isnan
from typing import NamedTuple

import numpy as np


class Tier(NamedTuple):
    """One resolution."""

    step_seconds: int
    steps: int


TIERS = (Tier(2, 150), Tier(20, 180), Tier(240, 180))
_GROWTH = 64


def tier_for(span_seconds: int) -> Tier:
    """The finest that reaches so far back, or else the longest."""
    return next((tier for tier in TIERS if tier.step_seconds * tier.steps >= span_seconds), TIERS[-1])


class TimeSeries:
    """A ring of steps for each tier. A step has the highest of each figure, and NaN stands for one that is missing."""

    def __init__(self, figures: int) -> None:
        self.began_at: dict[str, int] = {}
        self._column_of: dict[str, int] = {}
        self._free: list[int] = []
        self._rings = {tier: np.empty((tier.steps, 0, figures), np.float32) for tier in TIERS}
        # Which step each place of a ring has, so that one from an earlier lap is never taken for a recent one.
        self._steps = {tier: [-1] * tier.steps for tier in TIERS}

    def record(self, time: int, samples: Mapping[str, Sequence[float]]) -> None:
        """A subject that is left out is forgotten."""
        for subject in self._column_of.keys() - samples.keys():
            self._free.append(self._column_of.pop(subject))
            del self.began_at[subject]
        if new := [subject for subject in samples if subject not in self._column_of]:
            self._add(new, time)
        if not samples:
            return
        columns, values = np.array([self._column_of[each] for each in samples]), np.array(list(samples.values()))
        for tier, ring in self._rings.items():
            place = (step := time // tier.step_seconds) % tier.steps
            if self._steps[tier][place] != step:
                self._steps[tier][place], ring[place] = step, np.nan
            ring[place, columns] = np.fmax(ring[place, columns], values)

    def read(self, subject: str, now: int, span_seconds: int) -> dict[int, list[float]]:
        """By the start of each step that has a sample, oldest first."""
        if subject not in self._column_of:
            return {}
        tier = tier_for(span_seconds)
        last, steps = now // tier.step_seconds, min(-(-span_seconds // tier.step_seconds), tier.steps)
        column = self._rings[tier][:, self._column_of[subject]]
        values: list[list[float]] = column.tolist()
        places = ((step, step % tier.steps) for step in range(last - steps + 1, last + 1))
        return {
            step * tier.step_seconds: values[place]
            for step, place in places
            if self._steps[tier][place] == step and not all(map(isnan, values[place]))
        }

    def _add(self, subjects: list[str], time: int) -> None:
        if (lacking := len(subjects) - len(self._free)) > 0:
            size, added = len(self._column_of) + len(self._free), -(-lacking // _GROWTH) * _GROWTH
            self._rings = {tier: np.pad(ring, ((0, 0), (0, added), (0, 0))) for tier, ring in self._rings.items()}
            self._free += range(size, size + added)
        columns = [self._free.pop() for _ in subjects]
        for ring in self._rings.values():
            ring[:, columns] = np.nan
        self._column_of.update(zip(subjects, columns, strict=True))
        self.began_at.update(dict.fromkeys(subjects, time))
