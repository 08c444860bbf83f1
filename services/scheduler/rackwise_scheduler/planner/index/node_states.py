"""Gives equal codes to nodes that are alike in every column, so that one of them can be judged for all."""

from hashlib import blake2b

import numpy as np

from rackwise_scheduler.planner.index.columns import Columns
from rackwise_scheduler.planner.model.arrays import Indexes

_SPARE_CODES = 4096


class NodeStates:
    """A code for each row, which is equal for nodes that are equal in every column of their state."""

    def __init__(self) -> None:
        self.stale_rows: set[int] = set()
        self.generation = 0
        """A code keeps its meaning for as long as this stays the same."""
        self._codes: Indexes = np.zeros(0, np.intp)
        self._code_of: dict[bytes, int] = {}

    def codes(self, columns: Columns) -> Indexes:
        """By row."""
        if not self.stale_rows:
            return self._codes
        if missing := len(columns.node_flags) - len(self._codes):
            self._codes = np.pad(self._codes, (0, missing))
        if len(self._code_of) > 2 * len(self._codes) + _SPARE_CODES:
            self._drop_unused()
        for row in self.stale_rows:
            state = columns.of_hosts[:, row].tobytes() + columns.of_cards[:, row].tobytes()
            self._codes[row] = self._code_of.setdefault(blake2b(state, digest_size=16).digest(), len(self._code_of))
        self.stale_rows.clear()
        return self._codes

    def distinct(self, columns: Columns, rows: Indexes) -> tuple[Indexes, Indexes]:
        """The first of the rows that is in each state, and for every row, the index of that one."""
        codes, order = self.codes(columns)[rows], np.arange(len(rows))
        first = np.empty(len(self._code_of), np.intp)
        first[codes] = len(rows)
        np.minimum.at(first, codes, order)
        leaders = first[codes]
        leads = leaders == order
        return rows[leads], (leads.cumsum() - 1)[leaders]

    def _drop_unused(self) -> None:
        digests = list(self._code_of)
        used, self._codes = np.unique(self._codes, return_inverse=True)
        self._code_of = {digests[old]: new for new, old in enumerate(used.tolist())}
        self.generation += 1
