"""What is set aside on many nodes, as arrays, so that a decision can leave it free without booking each part."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from rackwise_scheduler.planner.index.card_masks import CardSets
from rackwise_scheduler.planner.index.indexed_fleet import IndexedFleet
from rackwise_scheduler.planner.model.arrays import Indexes, Mask, Numbers
from rackwise_scheduler.planner.model.decision import Placement
from rackwise_scheduler.planner.model.demand import ShardDemand


@dataclass(frozen=True, slots=True, eq=False)
class Footprint:
    """Some placements, with one value for each. It holds for as long as `Footprints.version` stays the same."""

    rows: Indexes
    cpu_milli: Numbers
    host_memory_mib: Numbers
    host_watts: Numbers
    card_watts: Numbers  # By slot too.
    whole_cards: Mask

    @staticmethod
    def joined(parts: Sequence["Footprint"]) -> "Footprint":
        return Footprint(*(np.concatenate([getattr(part, each.name) for part in parts]) for each in fields(Footprint)))


class Footprints:
    """Makes footprints, and tells what they leave of the fleet as it is now."""

    def __init__(self, fleet: IndexedFleet) -> None:
        self._fleet = fleet
        self._latest: tuple[Mask, Indexes, Mask] | None = None

    @property
    def version(self) -> int:
        return self._fleet.layout_version

    def of(self, placements: Sequence[Placement]) -> Footprint:
        fleet, shape = self._fleet, (len(placements), len(self._fleet.columns.slot_numbers))
        rows = [fleet.row_of[each.node] for each in placements]
        watts, whole = np.zeros(shape, np.int64), np.zeros(shape, np.bool_)
        for index, placement in enumerate(placements):
            fleet.pace.spend_anyway(not index % 4)
            for share in placement.devices:
                if (place := fleet.slot_of.get(share.uuid)) and place[0] == rows[index]:
                    watts[index, place[1]], whole[index, place[1]] = share.power_watts or 0, not share.shared
        of_hosts = np.array([(each.cpu_milli, each.host_memory_mib, each.host_watts) for each in placements], np.int64)
        cpu_milli, memory_mib, host_watts = of_hosts.reshape(-1, 3).T
        return Footprint(np.array(rows, np.intp), cpu_milli, memory_mib, host_watts, watts, whole)

    def open_rows(self, footprint: Footprint, shard: ShardDemand) -> Mask:
        """All the fleet's rows but those on which the footprint surely leaves the shard no room."""
        columns, rows = self._fleet.columns, footprint.rows
        is_left = np.maximum(columns.free_cpu_milli[rows] - footprint.cpu_milli, 0) >= shard.cpu_milli
        is_left &= (
            np.maximum(columns.free_host_memory_mib[rows] - footprint.host_memory_mib, 0) >= shard.host_memory_mib
        )
        for request in shard.requests:
            cards = (columns.free_compute_milli.take(rows, axis=0) >= request.least_milli) & ~footprint.whole_cards
            is_left &= np.count_nonzero(cards, axis=1) >= request.count
        is_open = np.ones(len(self._fleet.nodes), np.bool_)
        is_open[rows[~is_left]] = False
        return is_open

    def added_watts(self, footprint: Footprint) -> Numbers:
        """What booking each placement would add now."""
        return footprint.host_watts + self._lacking_watts(footprint.rows, footprint.card_watts)

    def watts_at_limits(self, sets: CardSets) -> tuple[Indexes, Numbers]:
        """The rows of these cards, and what the cards would add there if each ran at its limit, or its floor."""
        mask = self._fleet.mask_of(*sets)
        if self._latest is None or self._latest[0] is not mask:
            self._latest = mask, (rows := np.flatnonzero(mask.any(axis=1))), mask[rows]
        _, rows, cards = self._latest
        watts = self._fleet.columns.limit_watts.take(rows, axis=0)
        if self._fleet.power.sharing:
            floors = self._fleet.columns.floor_watts.take(rows, axis=0)
            watts = np.where(floors, floors, watts)
        return rows, self._lacking_watts(rows, watts * cards)

    def _lacking_watts(self, rows: Indexes, wanted_watts: Numbers) -> Numbers:
        """A card that is held, or that has a reading, already counts for some of them."""
        columns = self._fleet.columns
        counted = columns.booked_watts.take(rows, axis=0)
        if self._fleet.draw.gpu_readings:
            counted = np.maximum(counted, columns.measured_watts.take(rows, axis=0))
        lacking: Numbers = np.maximum(wanted_watts - counted, 0).sum(axis=1)
        return lacking
