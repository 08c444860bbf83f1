"""Finds the best node for one shard that also has the power for it."""

import numpy as np

from rackwise_scheduler.planner.index.indexed_fleet import IndexedFleet
from rackwise_scheduler.planner.model.arrays import Indexes, Mask, Numbers
from rackwise_scheduler.planner.model.decision import Placement
from rackwise_scheduler.planner.model.demand import PowerTerms
from rackwise_scheduler.planner.model.record import record
from rackwise_scheduler.planner.rules.filter import PASSED
from rackwise_scheduler.planner.rules.kinds import Reads
from rackwise_scheduler.planner.scores.preference import INFEASIBLE, sparing_domains
from rackwise_scheduler.planner.search.power import least_added_watts
from rackwise_scheduler.planner.search.ranking import Ranking
from rackwise_scheduler.planner.search.selection import Selection

_NO_ROWS = np.zeros(0, np.intp)
_FEW_CHANGES, _FEW_NEIGHBOURS = 8, 48


@record
class Search:
    """The search for one shard's node: a ranking, with the job's terms for power and spreading."""

    fleet: IndexedFleet
    ranking: Ranking
    terms: PowerTerms
    spread: Numbers | None = None
    spares_domains: bool = False

    def candidates(self, allowed: Mask | None) -> int:
        """How many nodes could take a shard, power aside."""
        self.ranking.refresh(self.fleet)
        if allowed is None:
            return self.ranking.tally.passing
        return int(np.count_nonzero((self.ranking.steps == PASSED) & allowed))

    def best(self, allowed: Mask | None, *, frugal: bool = False) -> Placement | None:
        """`frugal` puts the fewest watts before every other preference."""
        ranking = self.ranking
        ranking.refresh(self.fleet)
        if not ranking.tally.passing:
            return None
        is_plain = self.spread is None and not (frugal or self.spares_domains)
        if not is_plain:
            ranking.sharpen(self.fleet)
        costs = ranking.costs if allowed is None else np.where(allowed, ranking.costs, INFEASIBLE)
        if costs.item(first := int(costs.argmin())) == INFEASIBLE:
            return None
        if is_plain and self._may_have_power(first):
            first = ranking.cheapest(self.fleet, costs, first)
            if self._may_have_power(first) and (placement := self._place_on(first, frugal=False)):
                return placement
        # Power is not in the costs, since one grant changes the headroom of a whole rack or site.
        costs = costs.copy()
        costs[self.short_of_power(allowed)] = INFEASIBLE
        if is_plain:
            while costs.item(row := ranking.cheapest(self.fleet, costs, int(costs.argmin()))) != INFEASIBLE:
                if placement := self._place_on(row, frugal=False):
                    return placement
                costs[row] = INFEASIBLE
            return None
        if not len(rows := (costs != INFEASIBLE).nonzero()[0]):
            return None
        keys = self._keys(rows)
        # The first choice nearly always has the power, which saves sorting the rest.
        if not frugal and (placement := self._place_on(rows.item(_least(keys)), frugal=False)):
            return placement
        self.fleet.pace.spend(len(rows) // 256)
        for row in rows[np.lexsort([*keys, self.least_added_watts(rows)] if frugal else keys)]:
            if placement := self._place_on(int(row), frugal=frugal):
                return placement
        return None

    def best_first(self, rows: Indexes) -> Indexes:
        """For nodes that pass every rule, in a ranking that has been sharpened."""
        self.ranking.refresh(self.fleet)
        self.fleet.pace.spend(1 + len(rows) // 256)
        return rows[np.lexsort(self._keys(rows))]

    def reluctance(self, rows: Indexes) -> Numbers:
        """Small numbers, which rise with nearness to the job's spread group, and then for a whole NVLink domain."""
        nearness = np.zeros(len(rows), np.int64)
        if self.spread is not None:
            nearness += np.unique(self.spread[rows], return_inverse=True)[1]
        return 2 * nearness + (self.fleet.domain_room(rows).is_whole if self.spares_domains else 0)

    def short_of_power(self, allowed: Mask | None) -> Indexes:
        """The nodes that pass every rule, and surely lack the watts."""
        fleet, ranking, declared_watts = self.fleet, self.ranking, self.terms.declared_watts or 0
        if not fleet.power.limits:
            return _NO_ROWS
        shard = ranking.shard
        cards = sum(request.count for request in shard.requests)
        most_watts = cards * fleet.most_card_watts + fleet.rates.core_watts(shard.cpu_milli) + declared_watts
        # A meter moves a headroom with no change to a row, and a PDU's depends on its partners' nodes too.
        can_follow = self._watts_are_ranked and not (fleet.has_readings or fleet.power.feeds.limits)
        ranking.refresh(fleet)
        if can_follow and self._all_still_have_power(most_watts):
            return _NO_ROWS
        rows = _NO_ROWS
        if (headrooms := fleet.power.headrooms_below(most_watts, len(fleet.nodes))) is not None:
            watts = most_watts if self._has_own_floor else ranking.watts
            is_tight = watts > (headrooms - declared_watts if declared_watts else headrooms)
            is_tight &= ranking.steps == PASSED
            rows = (is_tight if allowed is None else is_tight & allowed).nonzero()[0]
            if len(rows) and not self._watts_are_ranked:
                rows = rows[self.least_added_watts(rows) > headrooms[rows]]
        if can_follow and allowed is None and not len(rows):
            ranking.all_powered_at = fleet.changes.position, fleet.power.terms_version
        return rows

    def least_added_watts(self, rows: Indexes) -> Numbers:
        """For nodes that pass the other rules: no choice of their devices adds less than this."""
        if self._watts_are_ranked:
            self.ranking.refresh(self.fleet)
            return self.ranking.watts[rows].astype(np.int64)
        return least_added_watts(self.fleet, rows, self.ranking.filter, self.terms)

    def needed_watts(self, row: int) -> int:
        """For a node that passes the other rules."""
        if self._watts_are_ranked and not self.fleet.has_readings and len(self.ranking.shard.requests) < 2:
            return int(self.ranking.watts[row])
        selection = Selection(self.fleet, row, self.ranking, self.terms)
        return selection.added_watts(selection.least_power() or {})

    def _keys(self, rows: Indexes) -> list[Numbers]:
        """The order of preference, with the weightiest key last."""
        keys = [self.ranking.costs[rows]]
        if self.spares_domains:
            self.fleet.pace.spend(1 + len(rows) // 2048)
            keys = sparing_domains(self.fleet, rows, keys[0])
        return keys if self.spread is None else [*keys, self.spread[rows]]

    @property
    def _watts_are_ranked(self) -> bool:
        terms, fleet = self.terms, self.fleet
        is_derived = terms.declared_watts is None and terms.cap_watts is None and not self._has_own_floor
        return is_derived and bool(fleet.power.limits) and not fleet.draw.gpu_readings

    @property
    def _has_own_floor(self) -> bool:
        return bool(self.terms.own_floor_watts and self.fleet.power.sharing)

    def _all_still_have_power(self, most_watts: int) -> bool:
        """Looks only at the domains of the nodes that have changed since none was short."""
        fleet, ranking = self.fleet, self.ranking
        position, version = ranking.all_powered_at
        is_recent = version == fleet.power.terms_version and fleet.changes.position - position <= _FEW_CHANGES
        ranking.all_powered_at = -1, -1
        if (
            not is_recent
            or ranking.filter.reads is Reads.ANYTHING
            or (changed := fleet.changes.since(position)) is None
        ):
            return False
        for row in changed:
            for rows, spare in fleet.power.places_below(most_watts, row):
                if len(rows) > _FEW_NEIGHBOURS:
                    return False
                if any(ranking.steps.item(each) == PASSED and ranking.watts.item(each) > spare for each in rows):
                    return False
        ranking.all_powered_at = fleet.changes.position, version
        return True

    def _may_have_power(self, row: int) -> bool:
        if not self._watts_are_ranked or self.ranking.shard.adopting:
            return True
        return bool(self.ranking.watts.item(row) <= self.fleet.power.headroom_watts(row))

    def _place_on(self, row: int, *, frugal: bool) -> Placement | None:
        self.fleet.pace.spend()
        headroom_watts = self.fleet.power.headroom_watts(row)
        if self.ranking.shard.adopting:
            headroom_watts = max(headroom_watts, 0)  # Cards in foreign use already count, even past the limit.
        selection = Selection(self.fleet, row, self.ranking, self.terms)
        choice = selection.least_power_within(headroom_watts) if frugal else selection.within(headroom_watts)
        return None if choice is None else selection.placement(choice)


def _least(keys: list[Numbers]) -> int:
    """The place that `np.lexsort` would put first."""
    places = (keys[-1] == keys[-1].min()).nonzero()[0]
    for key in keys[-2:0:-1]:
        values = key[places]
        places = places[values == values.min()]
    return int(places[keys[0][places].argmin()])
