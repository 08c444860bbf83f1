"""Max-min fair sharing of watts, under many budgets at once.

All jobs' limits rise together, as parts of their cards' own, and those of a higher priority rise first. A job stops
where one of its budgets is used up, and the others go on.
"""

from collections.abc import Generator
from dataclasses import dataclass

import numpy as np

from rackwise_scheduler.planner import Indexes, Mask, Numbers, Reals
from rackwise_scheduler.power_sharing.budgets import ROUNDING_WATTS, Matrix

_BITS = 10
"""A priority's limits rise from nothing to full in 2 ** _BITS levels."""
_MOST_ROUNDS = 16
"""Jobs that span budgets can form a long chain. Past this, the rest of it keeps to a level that surely fits."""


@dataclass(frozen=True, slots=True, eq=False)
class Jobs:
    """For each card: its job, that job's place in the order of priority, and the most that the job's cards take."""

    job: Indexes
    rank: Numbers
    full_watts: Numbers
    count: int

    @staticmethod
    def of(groups: Numbers, priorities: Numbers, ceilings: Numbers) -> "Jobs":
        codes, job = np.unique(groups, return_inverse=True)
        jobs = Jobs(job, np.unique(-priorities, return_inverse=True)[1].astype(np.int64), ceilings, len(codes))
        return Jobs(job, jobs.rank, jobs.most(ceilings), len(codes))

    def most(self, watts: Numbers) -> Numbers:
        """For each card, the highest figure among its job's cards."""
        most = np.zeros(self.count, np.int64)
        np.maximum.at(most, self.job, watts)
        return most[self.job]

    def any(self, cards: Mask) -> Mask:
        """The cards of the jobs that have one of these."""
        found = np.zeros(self.count, np.bool_)
        found[self.job[cards]] = True
        return found[self.job]


def level(matrix: Matrix, room_watts: Reals, jobs: Jobs, low: Numbers, high: Numbers) -> Generator[None, None, Numbers]:
    """Limits between the two, which add up to no more than the room wherever `low` does."""
    watts, rising = low.copy(), high > low
    for rounds in range(1, _MOST_ROUNDS + 1):
        open_part = matrix.only(rising[matrix.card])
        left = room_watts - matrix.totals(watts) + ROUNDING_WATTS
        is_tight = open_part.totals(high - low) > left
        tight = open_part.only(is_tight[open_part.constraint])
        free = rising & ~jobs.any(tight.cards_in(is_tight))
        watts[free], rising = high[free], rising & ~free
        if not rising.any():
            break
        levels = yield from _highest_levels(tight, left, jobs, low, high)
        of_job = np.full(jobs.count, np.iinfo(np.int64).max)
        np.minimum.at(of_job, jobs.job[tight.card], levels[tight.constraint])
        # A budget is used up only if none of its jobs is stopped sooner by another.
        is_used_up = np.ones(matrix.constraints, np.bool_)
        is_used_up[tight.constraint[of_job[jobs.job[tight.card]] < levels[tight.constraint]]] = False
        done = rising & (jobs.any(tight.cards_in(is_used_up)) | (rounds == _MOST_ROUNDS))
        steps = of_job[jobs.job[done]] - (jobs.rank[done] << _BITS)
        watts[done] = np.clip(steps * jobs.full_watts[done] >> _BITS, low[done], high[done])
        if not (rising := rising & ~done).any():
            break
    return watts


def _highest_levels(
    matrix: Matrix, left_watts: Reals, jobs: Jobs, low: Numbers, high: Numbers
) -> Generator[None, None, Numbers]:
    """For each constraint, as if it were the only one. They are all bisected at once."""
    card, constraint = matrix.card, matrix.constraint
    first, full_watts, least, most = jobs.rank[card] << _BITS, jobs.full_watts[card], low[card], high[card]
    left_watts = left_watts + matrix.totals(low)
    levels = np.zeros(matrix.constraints, np.int64)
    for bit in reversed(range(_BITS + int(jobs.rank[card].max()).bit_length())):
        watts = ((levels + (1 << bit))[constraint] - first) * full_watts >> _BITS
        watts = np.minimum(np.maximum(watts, least), most)
        levels += (np.bincount(constraint, watts * matrix.weight, matrix.constraints) <= left_watts) << bit
        yield
    return levels
