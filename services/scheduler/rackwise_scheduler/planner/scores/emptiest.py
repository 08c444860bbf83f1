"""Levels the load: the emptiest card, and then the emptiest node. It breaks up whole nodes first."""

from rackwise_scheduler.planner.index.indexed_fleet import IndexedFleet
from rackwise_scheduler.planner.model.arrays import Numbers, Rows
from rackwise_scheduler.planner.model.demand import DeviceDemand
from rackwise_scheduler.planner.scores import best_fit


def card_costs(fleet: IndexedFleet, rows: Rows, request: DeviceDemand) -> Numbers | None:
    costs = best_fit.card_costs(fleet, rows, request)
    if costs is None or request.mig is not None or request.virtual:
        return costs
    return (1 << best_fit.CARD_BITS) - 1 - costs


def node_costs(fleet: IndexedFleet, rows: Rows) -> Numbers:
    return (1 << best_fit.NODE_BITS) - 1 - best_fit.node_costs(fleet, rows)
