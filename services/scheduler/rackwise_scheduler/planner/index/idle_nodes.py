"""How many nodes of each NVLink domain stand idle, kept up from the rows that change."""

from typing import NamedTuple

import numpy as np

from rackwise_scheduler.planner.index.change_log import ChangeLog
from rackwise_scheduler.planner.index.columns import Columns, DeviceFlag, NodeFlag
from rackwise_scheduler.planner.index.levels import Level
from rackwise_scheduler.planner.model.arrays import Indexes, Mask, Numbers

_OUT_OF_SERVICE, _IDLE, _BUSY = _USES = range(3)


class DomainRoom(NamedTuple):
    """For each of some nodes, what is left of its domain."""

    is_whole: Mask
    """The domain has several idle nodes, and no job holds any of its cards."""
    idle_nodes: Numbers


class IdleNodes:
    """Counts each domain's idle and busy nodes. A fleet without the label never asks, and so pays nothing."""

    def __init__(self) -> None:
        self._level: Level | None = None
        self._position = -1
        self._uses: Numbers = np.zeros(0, np.int64)
        self._counts: Numbers = np.zeros((0, len(_USES)), np.int64)

    def around(self, rows: Indexes, level: Level, columns: Columns, changes: ChangeLog) -> DomainRoom:
        if level is not self._level or self._position != changes.position:
            self._catch_up(level, columns, changes)
        idle, codes = self._counts[:, _IDLE].copy(), level.codes[rows]
        idle[-1] = 0  # The last entry counts the nodes that are in no domain.
        return DomainRoom(((idle > 1) & (self._counts[:, _BUSY] == 0))[codes], idle[codes])

    def _catch_up(self, level: Level, columns: Columns, changes: ChangeLog) -> None:
        changed = changes.since(self._position) if level is self._level else None
        if changed is None:
            rows = np.arange(len(level.codes))
            self._uses, self._counts = (
                np.zeros_like(level.codes),
                np.zeros((len(level.names) + 1, len(_USES)), np.int64),
            )
        else:
            rows = np.fromiter(changed, np.intp, len(changed))
            np.subtract.at(self._counts, (level.codes[rows], self._uses[rows]), 1)
        is_busy = (columns.device_flags[rows] & DeviceFlag.HELD.value).any(axis=1)
        is_in_service = columns.node_flags[rows] & ~NodeFlag.IN_DOMAIN.value == 0
        self._uses[rows] = np.where(is_busy, _BUSY, np.where(is_in_service, _IDLE, _OUT_OF_SERVICE))
        np.add.at(self._counts, (level.codes[rows], self._uses[rows]), 1)
        self._level, self._position = level, changes.position
