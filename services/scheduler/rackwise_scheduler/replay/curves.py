"""How fast a workload runs, and what it draws, under a power limit."""

from dataclasses import dataclass

import numpy as np

from rackwise_scheduler.planner import Reals


@dataclass(frozen=True, slots=True)
class Curve:
    """Limits and draws are parts of a card's own limit, and speeds are parts of the speed there."""

    name: str
    limits: tuple[float, ...]
    speeds: tuple[float, ...]
    draws: tuple[float, ...]

    def at(self, limits: Reals) -> tuple[Reals, Reals]:
        """The speeds and the draws, on straight lines between the points. Below the first, the line runs to nothing."""
        known = (0.0, *self.limits)
        return np.interp(limits, known, (0.0, *self.speeds)), np.interp(limits, known, (0.0, *self.draws))
