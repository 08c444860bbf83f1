"""Sets of devices, such as reservations' cards, as masks over the fleet's slots."""

from collections.abc import Mapping

import numpy as np

from rackwise_scheduler.planner.model.arrays import Indexes, Mask

CardSets = tuple[frozenset[str], ...]

_BYTES_KEPT = 16 << 20
_MOST_MASKS, _MOST_SETS = 512, 4096


class CardMasks:
    """The masks that were asked for lately. They hold until some device changes its place."""

    def __init__(self) -> None:
        self._masks: dict[CardSets, Mask] = {}
        self._places: dict[frozenset[str], Indexes] = {}  # In the flattened mask.

    def clear(self) -> None:
        self._masks.clear()
        self._places.clear()

    def of(self, sets: CardSets, slot_of: Mapping[str, tuple[int, int]], shape: tuple[int, ...]) -> Mask:
        if (mask := self._masks.get(sets)) is not None:
            return mask
        mask = np.zeros(shape, np.bool_)
        if len(self._masks) >= min(_MOST_MASKS, _BYTES_KEPT // mask.size):
            self._masks.clear()
        if len(self._places) >= _MOST_SETS:
            self._places.clear()
        for uuids in sets:
            if uuids not in self._places:
                places = filter(None, map(slot_of.get, uuids))
                self._places[uuids] = np.array([row * shape[1] + slot for row, slot in places], np.intp)
        if sets:
            mask.put(np.concatenate([self._places[uuids] for uuids in sets]), True)
        self._masks[sets] = mask
        return mask
