"""Keeps a group's jobs apart: the fewest racks and PDUs shared with the group, and then other nodes."""

from collections import Counter

import numpy as np

from rackwise_scheduler.planner.columns import Numbers
from rackwise_scheduler.planner.fleet import Fleet

_COUNT_BITS = 24


def spread_costs(fleet: Fleet, group: str) -> Numbers | None:
    """None for a group with no jobs yet. Last comes the number of jobs shared with, which evens the racks out."""
    members = {
        fleet.row_of[name]: count for name, count in fleet.usage.groups.get(group, {}).items() if name in fleet.row_of
    }
    if not members:
        return None
    costs = np.zeros(len(fleet.nodes), np.int64)
    jobs_in: Counter[str] = Counter()
    for row, count in members.items():
        costs[row] += count << _COUNT_BITS
        for domain in fleet.power.domains_of[row]:
            if domain.startswith(("rack:", "pdu:")):
                jobs_in[domain] += count
    for domain, count in jobs_in.items():
        costs[list(fleet.power.rows_in[domain])] += (1 << 2 * _COUNT_BITS) + count
    return costs
