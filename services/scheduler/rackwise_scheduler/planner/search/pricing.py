"""What a shard would add to its node's draw."""

from collections.abc import Sequence

import numpy as np

from rackwise_scheduler.planner.index.indexed_fleet import IndexedFleet
from rackwise_scheduler.planner.model.arrays import Numbers, Rows
from rackwise_scheduler.planner.model.decision import PowerBasis
from rackwise_scheduler.planner.model.demand import PowerTerms, ShardDemand
from rackwise_scheduler.planner.model.record import record


@record
class Price:
    """The watts that one shard would book on one node."""

    booked_watts: int
    added_watts: int
    """Less than is booked where its cards' readings already count."""
    host_watts: int
    fixed: dict[int, tuple[int, PowerBasis]]
    """By slot, the cards that are booked neither at their limit nor at a floor."""


def card_watts(fleet: IndexedFleet, rows: Rows, terms: PowerTerms) -> Numbers:
    """What taking each card whole would add, short of a declared figure."""
    added, columns = uncapped_watts(fleet, rows, terms), fleet.columns
    if terms.cap_watts is None:
        return added
    capped = np.minimum(added, np.maximum(columns.least_watts[rows], terms.cap_watts))
    return np.where(columns.floor_watts[rows], added, capped)


def uncapped_watts(fleet: IndexedFleet, rows: Rows, terms: PowerTerms) -> Numbers:
    """A card that shares power rises from its minimum to the job's floor, and any other from nothing to its limit."""
    columns = fleet.columns
    if not (terms.own_floor_watts and fleet.power.sharing):
        return columns.added_watts[rows]
    own = np.maximum(np.minimum(columns.limit_watts[rows], terms.own_floor_watts) - columns.booked_watts[rows], 0)
    return np.where(columns.floor_watts[rows], own, columns.added_watts[rows])


def credited_watts(fleet: IndexedFleet, rows: Rows) -> Numbers:
    """The most that each card's reading takes off a grant. On top of a greater meter, a grant counts in full."""
    columns = fleet.columns
    counts_in_full = columns.host_meter_leads[rows] != 0
    if fleet.power.pdu_readings:
        counts_in_full |= fleet.power.pdu_meters_lead(rows)
    credited: Numbers = columns.measured_watts[rows] * ~counts_in_full[:, np.newaxis]
    return credited


def rise_watts(fleet: IndexedFleet, row: int, slot: int, booked_watts: int) -> int:
    """What booking these watts adds to one card: on top of its reading, but not past its limit."""
    measured_watts = int(fleet.columns.measured_watts[row, slot])
    if not measured_watts or not (limit_watts := fleet.nodes[row].devices[slot].power_limit_watts):
        return booked_watts
    return max(booked_watts - measured_watts, min(booked_watts, limit_watts - measured_watts), 0)


def declared_applies(shard: ShardDemand, terms: PowerTerms) -> bool:
    """Any job on a shared card can drive it to its limit, so a job of shares alone has nothing to declare."""
    return terms.declared_watts is not None and not (shard.requests and all(each.shared for each in shard.requests))


def price(
    fleet: IndexedFleet, row: int, whole: Sequence[int], shared: Sequence[int], shard: ShardDemand, terms: PowerTerms
) -> Price:
    limits: list[int] = fleet.columns.added_watts[row].tolist()
    host_watts = fleet.rates.core_watts(shard.cpu_milli)
    derived = host_watts + sum(limits[slot] for slot in whole)
    is_plain = terms.declared_watts is None and terms.cap_watts is None and not fleet.draw.gpu_readings
    if is_plain and not (terms.own_floor_watts and fleet.power.sharing):
        watts = derived + sum(limits[slot] for slot in shared)
        return Price(watts, watts, host_watts, {})
    declared = terms.declared_watts if declared_applies(shard, terms) else None
    fixed: dict[int, tuple[int, PowerBasis]] = {}
    devices = fleet.nodes[row].devices
    sharing = {slot for slot in whole if devices[slot].floor_watts}
    if sharing or terms.cap_watts is not None:
        caps = card_watts(fleet, slice(row, row + 1), terms)[0].tolist()
        for slot in sharing:
            derived += (devices[slot].power_limit_watts or 0) - limits[slot]
            limits[slot] = caps[slot]
        fixed = {slot: (caps[slot], PowerBasis.CAPPED) for slot in whole if caps[slot] < limits[slot]}
        host_watts += max((declared or 0) - derived, 0)  # A limit cannot take away what the cards never drew.
    elif declared is not None and (declared >= derived or terms.trusted):
        each, extra = divmod(declared, len(whole) or 1)
        fixed = {slot: (each + (index < extra), PowerBasis.DECLARED) for index, slot in enumerate(whole)}
        host_watts = 0 if whole else declared
    elif declared is not None and whole:
        cap, least = (declared - host_watts) // len(whole), fleet.columns.least_watts[row].tolist()
        if all(least[slot] <= cap for slot in whole):
            fixed = {slot: (cap, PowerBasis.CAPPED) for slot in whole if cap < limits[slot]}
    cards = {slot: fixed[slot][0] if slot in fixed else limits[slot] for slot in (*whole, *shared)}
    added = sum(rise_watts(fleet, row, slot, watts) for slot, watts in cards.items())
    return Price(host_watts + sum(cards.values()), host_watts + added, host_watts, fixed)
