"""What the meters of hosts and PDUs show beyond the cards, steadied.

Such a meter and the cards' own are read at different moments, so each change of a limit shows for some seconds as a
load that is not there. Acting on that would change the limits again, without end.
"""

from collections import deque
from math import exp

import numpy as np

from rackwise_scheduler.planner import Reals

_SURE_SECONDS = 25.0
"""A load that has shown for this long counts in full."""
_MEAN_SECONDS = 120.0


class SteadyExcess:
    """For each constraint, a slow mean that is never below what has shown all the time lately."""

    def __init__(self) -> None:
        self._recent: deque[tuple[float, Reals]] = deque()
        self._watts: Reals = np.zeros(0)

    def of(self, excess_watts: Reals, now: float) -> Reals:
        recent = self._recent
        if not recent:
            self._watts = excess_watts
        elif (seconds := now - recent[-1][0]) >= 1:
            self._watts = excess_watts + (self._watts - excess_watts) * exp(-seconds / _MEAN_SECONDS)
        else:
            return self._watts
        recent.append((now, excess_watts))
        while len(recent) > 1 and now - recent[1][0] >= _SURE_SECONDS:
            recent.popleft()
        self._watts = np.maximum(self._watts, np.minimum.reduce([each for _, each in recent]))
        return self._watts
