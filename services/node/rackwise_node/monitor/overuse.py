"""Pure rules: which jobs on a card use more memory than their shares, and how long each may."""

from collections.abc import Mapping
from typing import NamedTuple

TOLERANCE_MIB = 256
"""The driver takes memory for a job's kernels and stacks without any call that the job could have been refused."""
CROWDING_SECONDS = 2.0


class Overuse(NamedTuple):
    """One job's, on one card."""

    used_mib: int
    share_mib: int
    crowds_neighbours: bool  # What it has taken is memory that another job has booked.

    def allowed_seconds(self, setting_seconds: float) -> float:
        return min(setting_seconds, CROWDING_SECONDS) if self.crowds_neighbours else setting_seconds


def overuse(card_mib: int, shares_mib: Mapping[str, int], used_mib: Mapping[str, int]) -> dict[str, Overuse]:
    """By job. `shares_mib` has all who have booked part of the card."""
    excess_mib = {job: used_mib.get(job, 0) - share for job, share in shares_mib.items()}
    over = [job for job, excess in excess_mib.items() if excess > TOLERANCE_MIB]
    crowds = len(shares_mib) > 1 and sum(map(excess_mib.__getitem__, over)) > card_mib - sum(shares_mib.values())
    return {job: Overuse(used_mib[job], shares_mib[job], crowds) for job in over}
