"""A share of a card: compute and memory, of which one left out follows the other in proportion.

The one that follows is rounded down, so that shares whose stated parts fill a card exactly do fit on it. It is
never rounded to nothing. Each function takes the grantable memory of cards, with 0 where that is unknown.
"""

import numpy as np

from rackwise_scheduler.planner.columns import Numbers
from rackwise_scheduler.planner.demand import WHOLE_MILLI, DeviceDemand


def memory_needed_mib(request: DeviceDemand, card_mib: Numbers) -> Numbers:
    if request.memory_mib:
        return np.full_like(card_mib, request.memory_mib)
    return np.maximum(card_mib * request.compute_milli // WHOLE_MILLI, np.minimum(card_mib, 1))


def compute_needed_milli(request: DeviceDemand, card_mib: Numbers) -> Numbers:
    if request.compute_milli:
        return np.full_like(card_mib, request.compute_milli)
    in_proportion: Numbers = request.memory_mib * WHOLE_MILLI // np.maximum(card_mib, 1)
    return np.maximum(in_proportion, np.int64(1))
