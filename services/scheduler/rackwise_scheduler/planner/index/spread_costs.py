"""What each node shares with a spread group's jobs, kept up to date so that a group's size costs a grant nothing."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from rackwise_scheduler.planner.fleet import Fleet
from rackwise_scheduler.planner.model.arrays import Numbers

_COUNT_BITS = 24
_GROUPS_KEPT = 64


@dataclass(slots=True)
class _Group:
    costs: Numbers
    jobs_in: Counter[str] = field(default_factory=Counter)  # By rack and by PDU.


class SpreadCosts:
    """A cost for each node: the racks and PDUs that it shares with the group, then its own jobs, and then theirs."""

    def __init__(self) -> None:
        self._groups: dict[str, _Group] = {}

    def clear(self) -> None:
        """For when a node joins or moves."""
        self._groups.clear()

    def of(self, fleet: Fleet, name: str) -> Numbers | None:
        """None for a group with no jobs yet. The costs are shared, so they must not be changed."""
        if not (members := fleet.usage.groups.get(name)):
            return None
        if (group := self._groups.pop(name, None)) is None:
            group = _Group(np.zeros(len(fleet.nodes), np.int64))
            _count(fleet, group, members)
            if len(self._groups) >= _GROUPS_KEPT:
                del self._groups[next(iter(self._groups))]
        self._groups[name] = group
        return group.costs

    def note(self, fleet: Fleet, name: str, node: str, change: int) -> None:
        if group := self._groups.get(name):
            _count(fleet, group, {node: change})


def _count(fleet: Fleet, group: _Group, changes: dict[str, int]) -> None:
    by_domain: dict[str, int] = {}
    for node, change in changes.items():
        if (row := fleet.row_of.get(node)) is not None:
            group.costs[row] += change << _COUNT_BITS
            for domain in fleet.power.domains_of[row]:
                if domain.startswith(("rack:", "pdu:")):
                    by_domain[domain] = by_domain.get(domain, 0) + change
    for domain, change in by_domain.items():
        before = group.jobs_in[domain]
        group.jobs_in[domain] = after = before + change
        group.costs[list(fleet.power.rows_in[domain])] += (bool(after) - bool(before) << 2 * _COUNT_BITS) + change
