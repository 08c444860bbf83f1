"""Finds a whole job's places: at lower power limits if nothing else fits, and away from planned drains if it can."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from rackwise_scheduler.planner.index.indexed_fleet import IndexedFleet
from rackwise_scheduler.planner.model.arrays import Mask
from rackwise_scheduler.planner.model.decision import Placement
from rackwise_scheduler.planner.model.demand import JobDemand
from rackwise_scheduler.planner.scores.preference import spares_domains
from rackwise_scheduler.planner.search.gang import Gang
from rackwise_scheduler.planner.search.rankings import Rankings
from rackwise_scheduler.planner.search.shard_search import Search
from rackwise_scheduler.planner.search.uniformity import Found, on_like_cards


class JobSearch:
    """The search for whole jobs in one fleet, with the rankings that it reuses from job to job."""

    def __init__(self, fleet: IndexedFleet) -> None:
        self._fleet, self.rankings = fleet, Rankings(fleet)

    def find(self, job: JobDemand, allowed: Mask | None) -> Found:
        """The fleet must have a node."""
        found = self._search_among(job, allowed)
        if not (job.is_open_ended and found.placements):
            return found
        # The later its nodes' first drain, the longer it runs. So the soonest are ruled out, while it still fits.
        fleet = self._fleet
        drain_at_ns = fleet.columns.drain_at_ns[: len(fleet.nodes)]
        rows = [fleet.row_of[placement.node] for placement in found.placements]
        if not (first_ns := min(filter(None, drain_at_ns[rows].tolist()), default=0)):
            return found
        starts_ns = np.unique(drain_at_ns[drain_at_ns >= first_ns]).tolist()

        @cache
        def outlasting(start_ns: int) -> Found:
            later = (drain_at_ns == 0) | (drain_at_ns > start_ns)
            return self._search_among(job, later if allowed is None else later & allowed)

        if outlasting(starts_ns[-1]).placements:
            return outlasting(starts_ns[-1])
        outlasted = bisect_left(starts_ns, True, key=lambda start_ns: not outlasting(start_ns).placements)
        return outlasting(starts_ns[outlasted - 1]) if outlasted else found

    def may_fit(self, job: JobDemand, allowed: Mask | None) -> bool:
        """By arithmetic alone, which is never too strict and seldom too hopeful."""
        terms = replace(job.power, cap_watts=job.min_gpu_watts) if job.min_gpu_watts else job.power
        search = Search(self._fleet, self.rankings.of(job.shard), terms)
        return search.candidates(allowed) >= job.nodes and any(Gang(search, job, allowed).promising_areas())

    def _search_among(self, job: JobDemand, allowed: Mask | None) -> Found:
        return on_like_cards(self._fleet, job, lambda narrowed: self._search_with_caps(narrowed, allowed))

    def _search_with_caps(self, job: JobDemand, allowed: Mask | None) -> Found:
        spread = self._fleet.spread.of(self._fleet, job.spread_group) if job.spread_group else None
        search = Search(
            self._fleet, self.rankings.of(job.shard), job.power, spread, spares_domains(self._fleet, job.shard)
        )
        placements = Gang(search, job, allowed).place()
        if placements or not job.min_gpu_watts:
            return Found(search, placements)

        def capped_at(watts: int) -> Search:
            return replace(search, terms=replace(job.power, cap_watts=watts))

        def may_fit(watts: int) -> bool:
            return any(Gang(capped_at(watts), job, allowed).promising_areas())

        @cache
        def placed_at(watts: int) -> tuple[Placement, ...] | None:
            return Gang(capped_at(watts), job, allowed).place()

        # Arithmetic nearly always finds the cap. Where it is too hopeful, real attempts search below it.
        watts = _highest(may_fit, job.min_gpu_watts, self._fleet.most_card_watts - 1)
        if not placed_at(watts):
            watts = _highest(placed_at, job.min_gpu_watts, watts - 1)
        return Found(capped_at(watts), placed_at(watts))


def _highest(holds: Callable[[int], object], least: int, most: int) -> int:
    """For something that holds up to some point. Gives `least` if it does not hold even there."""
    if most <= least or not holds(least):
        return least
    return least + bisect_left(range(least + 1, most + 1), True, key=lambda watts: not holds(watts))
