"""Gives each request of a shard its own devices, where one device could serve several requests."""

from collections.abc import Iterable, Sequence

import numpy as np

from rackwise_scheduler.planner.model.arrays import Mask


def can_match(admitted: Sequence[Mask], counts: Sequence[int]) -> Mask:
    """For many rows at once, whether `match` would succeed.

    It does exactly when every subset of the requests has as many devices as it needs between them (Hall's theorem).
    """
    serves = sum(mask.astype(np.uint8) << index for index, mask in enumerate(admitted))  # A bit for each request.
    matchable = np.ones(len(admitted[0]), np.bool_)
    for subset in range(1, 1 << len(counts)):
        need = sum(count for index, count in enumerate(counts) if subset >> index & 1)
        matchable &= np.count_nonzero(serves & subset, axis=1) >= need
    return matchable


def match(slots: Iterable[int], admitted: Sequence[Sequence[bool]], counts: Sequence[int]) -> dict[int, int] | None:
    """Maps slots to requests, or gives None if the requests cannot all be met.

    Slots are taken in the order given, and an earlier one is moved to another request rather than dropped. So no
    other way to meet the requests uses earlier slots.
    """
    request_of: dict[int, int] = {}
    room = list(counts)

    def seat(slot: int, tried: set[int]) -> bool:
        for request, may_serve in enumerate(admitted):
            if not may_serve[slot] or request in tried:
                continue
            tried.add(request)
            if room[request]:
                room[request] -= 1
            elif not any(seat(other, tried) for other, held in list(request_of.items()) if held == request):
                continue
            request_of[slot] = request
            return True
        return False

    for slot in slots:
        if not any(room):
            break
        seat(slot, set())
    return None if any(room) else request_of
