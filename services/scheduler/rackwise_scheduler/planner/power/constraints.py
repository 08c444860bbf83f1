"""Every limit above some nodes, as rows of one sparse matrix."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from rackwise.facts.domains import is_pdu
from rackwise_scheduler.planner.model.arrays import Indexes, Reals
from rackwise_scheduler.planner.power.feeds import SCALE
from rackwise_scheduler.planner.power.ledger import PowerLedger


@dataclass(frozen=True, slots=True, eq=False)
class Constraints:
    """A place has one constraint, and a PDU has one for the loss of each other feed.

    An entry says how much of each watt that a node draws counts in a constraint. They are sorted by node. They hold
    until `PowerLedger.shape_version` moves.
    """

    domains: list[str]
    lost_feeds: list[str]
    entry_constraints: Indexes
    entry_rows: Indexes
    entry_weights: Reals

    def spare_watts(self, ledger: PowerLedger) -> Reals:
        """What each has left, by the ledger as it is now."""
        limits, load = ledger.limits, ledger.feeds.load
        return np.array(
            [
                limits[domain].watts - (load(domain, lost) / SCALE if is_pdu(domain) else ledger.used_watts(domain))
                for domain, lost in zip(self.domains, self.lost_feeds, strict=True)
            ],
            np.float64,
        )

    def totals(self, watts_by_row: Reals) -> Reals:
        weighted = self.entry_weights * watts_by_row[self.entry_rows]
        return np.bincount(self.entry_constraints, weighted, len(self.domains)).astype(np.float64)


def constraints_of(ledger: PowerLedger, domains: Iterable[str]) -> Constraints:
    """Of those that have a limit."""
    names, lost_feeds, entries, feeds = list[str](), list[str](), list[tuple[int, int, float]](), ledger.feeds
    for domain in sorted(each for each in domains if each in ledger.limits and each not in feeds.down):
        for lost in feeds.partners(domain) or [""] if is_pdu(domain) else [""]:
            for row in ledger.rows_in.get(domain, ()):
                weight = feeds.share(ledger.group_of(row), domain, lost) / SCALE if is_pdu(domain) else 1.0
                entries.append((row, len(names), weight))
            names.append(domain)
            lost_feeds.append(lost)
    rows, constraints, weights = np.array(sorted(entries), np.float64).reshape(-1, 3).T
    return Constraints(names, lost_feeds, constraints.astype(np.intp), rows.astype(np.intp), weights.copy())
