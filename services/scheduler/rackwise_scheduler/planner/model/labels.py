"""Which rows have which labels, so that a selector is answered without a walk over the fleet."""

from collections.abc import Iterator, Mapping

import numpy as np

from rackwise.facts.selector import Selector
from rackwise_scheduler.planner.model.arrays import Mask
from rackwise_scheduler.planner.model.twins import twin_of

_ANY_VALUE = ""
_MASKS_KEPT = 256


class LabelIndex:
    """The rows that have each label, with the answers to recent selectors."""

    def __init__(self) -> None:
        self._rows_with: dict[tuple[str, str], set[int]] = {}
        self._masks: dict[Selector, Mask] = {}

    def fork(self) -> "LabelIndex":
        fork = twin_of(self)
        fork._rows_with = {pair: rows.copy() for pair, rows in self._rows_with.items()}
        return fork

    def replace(self, row: int, before: Mapping[str, str], after: Mapping[str, str]) -> None:
        if before == after:
            return
        self._masks.clear()
        for pair in _pairs(before):
            self._rows_with[pair].remove(row)
            if not self._rows_with[pair]:
                del self._rows_with[pair]
        for pair in _pairs(after):
            self._rows_with.setdefault(pair, set()).add(row)

    def has(self, key: str) -> bool:
        return (key, _ANY_VALUE) in self._rows_with

    def rows_by_value(self, key: str) -> dict[str, set[int]]:
        return {value: rows for (each, value), rows in self._rows_with.items() if each == key and value != _ANY_VALUE}

    def matching(self, selector: Selector, rows: int) -> Mask:
        mask = self._masks.get(selector)
        if mask is None or len(mask) != rows:
            mask = np.ones(rows, np.bool_)
            for requirement in selector.requirements:
                found = np.zeros(rows, np.bool_)
                for value in requirement.values or (_ANY_VALUE,):
                    found[list(self._rows_with.get((requirement.key, value), ()))] = True
                mask &= found != requirement.negated
            if len(self._masks) >= _MASKS_KEPT:
                self._masks.clear()
            self._masks[selector] = mask
        return mask


def _pairs(labels: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    for key, joined in labels.items():
        for value in {_ANY_VALUE, *joined.split(",")}:
            yield key, value
