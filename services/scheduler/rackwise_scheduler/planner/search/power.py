"""No grant takes a domain past its limit."""

import numpy as np

from rackwise.facts.domains import is_pdu
from rackwise.facts.watts import watts_text
from rackwise_scheduler.planner.index.columns import DeviceFlag
from rackwise_scheduler.planner.index.indexed_fleet import IndexedFleet
from rackwise_scheduler.planner.model.arrays import Indexes, Numbers
from rackwise_scheduler.planner.model.decision import Cause, Shortfall
from rackwise_scheduler.planner.model.demand import PowerTerms
from rackwise_scheduler.planner.rules.filter import Filter
from rackwise_scheduler.planner.scores.preference import cheapest
from rackwise_scheduler.planner.search.pricing import card_watts, credited_watts, declared_applies, uncapped_watts

POWER_LIMIT = Cause("POWER_LIMIT", waiting_could_help=True, evicting_could_help=True)


def least_added_watts(fleet: IndexedFleet, rows: Indexes, node_filter: Filter, terms: PowerTerms) -> Numbers:
    """For nodes that pass the other rules: no choice of their devices adds less than this."""
    shard, columns = node_filter.shard, fleet.columns
    own = np.full(len(rows), fleet.rates.core_watts(shard.cpu_milli), np.int64)
    shared = np.zeros(len(rows), np.int64)
    declared = terms.declared_watts if declared_applies(shard, terms) and terms.cap_watts is None else None
    credited = credited_watts(fleet, rows)
    room = np.maximum(np.maximum(columns.added_watts[rows], uncapped_watts(fleet, rows, terms)) - credited, 0)
    is_sharing = columns.floor_watts[rows] > 0
    for request, admitted in zip(shard.requests, node_filter.devices(fleet, rows), strict=True):
        if request.shared:
            total, watts = shared, columns.added_watts[rows]
        else:
            total, watts = own, card_watts(fleet, rows, terms)
            if declared is not None:
                watts = np.where(is_sharing, watts, columns.least_watts[rows])
        total += cheapest(np.minimum(watts, room), admitted, request.count)
    if declared is None:
        return own + shared
    is_free = columns.device_flags[rows] & (DeviceFlag.HELD | DeviceFlag.ABSENT) == 0
    unmeasured: Numbers = np.maximum(declared - (credited * is_free).sum(axis=1), 0)
    if terms.trusted:
        least = unmeasured
    else:  # An enforced figure is rounded down to whole watts on each card.
        least = np.maximum(own, unmeasured - sum(request.count for request in shard.requests))
    if fleet.power.sharing and shard.requests:  # There a declared figure does not replace a card's floor.
        least = np.where(is_sharing.any(axis=1), np.minimum(own, least), least)
    return least + shared


def describe_power(fleet: IndexedFleet, row: int, domain: str, need_watts: int) -> Shortfall:
    """For the node's tightest domain."""
    power = fleet.power
    limit, used = power.limits[domain], watts_text(power.used_watts(domain))
    lost = power.feeds.worst(domain)[1] if is_pdu(domain) else ""
    in_use = f"would carry {used} if {lost} failed," if lost else f"has {used} in use"
    margin = f" (a {watts_text(limit.cap_watts)} cap less {limit.margin_percent}%)" if limit.margin_percent else ""
    message = (
        f"{domain} {in_use} against a limit of {watts_text(limit.watts)}{margin}, "
        f"and the shard needs {watts_text(need_watts)} on node {fleet.nodes[row].name}"
    )
    if fleet.has_readings and (silent := [name for name, reading in fleet.meters_in(domain) if reading.silent]):
        message += f"; that counts the last reading of the silent meter on {silent[0]}"
    return Shortfall(domain, message, need_watts, max(power.headroom_watts(row), 0), "W")
