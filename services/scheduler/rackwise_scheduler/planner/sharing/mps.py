"""A share of a card: compute and memory, of which one left out follows the other in proportion.

The one that follows is rounded down, so that shares whose stated parts fill a card exactly do fit on it. It is
never rounded to nothing. Each function takes the grantable memory of a card or of many, with 0 where that is unknown.
"""

from typing import TypeVar

from rackwise_scheduler.planner.model.arrays import Numbers
from rackwise_scheduler.planner.model.demand import WHOLE_MILLI, DeviceDemand

Sizes = TypeVar("Sizes", int, Numbers)


def memory_needed_mib(request: DeviceDemand, card_mib: Sizes) -> Sizes | int:
    if request.memory_mib and request.spill_mib:  # What passes the card's size is in host memory.
        on_card: Sizes = request.memory_mib - (request.memory_mib - card_mib) * (request.memory_mib > card_mib)
        return on_card
    if request.memory_mib:
        return request.memory_mib
    in_proportion = card_mib * request.compute_milli // WHOLE_MILLI
    needed: Sizes = in_proportion + ((in_proportion == 0) & (card_mib > 0))
    return needed


def compute_needed_milli(request: DeviceDemand, card_mib: Sizes) -> Sizes | int:
    if request.compute_milli:
        return request.compute_milli
    in_proportion = memory_needed_mib(request, card_mib) * WHOLE_MILLI // (card_mib + (card_mib == 0))
    needed: Sizes = in_proportion + (in_proportion == 0)
    return needed
