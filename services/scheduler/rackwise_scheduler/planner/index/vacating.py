"""What the meters would read if some jobs had stopped. It counts only on a fall that is certain."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import filterfalse

from rackwise_scheduler.planner.index.indexed_fleet import IndexedFleet
from rackwise_scheduler.planner.index.updates import Updates
from rackwise_scheduler.planner.model.decision import Placement
from rackwise_scheduler.planner.power.draw import Reading
from rackwise_scheduler.planner.power.feeds import SCALE


class Vacating:
    """Lowers the fleet's readings as if some jobs had stopped, and remembers how to put them back."""

    def __init__(self, fleet: IndexedFleet) -> None:
        self._fleet, self._update = fleet, Updates(fleet)
        self._of_gpus: dict[str, Reading] = {}
        self._of_hosts: dict[str, Reading] = {}
        self._of_pdus: dict[str, Reading] = {}

    def lower_for(self, unbooked: Iterable[Placement]) -> None:
        """It replaces the last call's changes, so an empty list puts every reading back."""
        fleet = self._fleet
        self._put_back()
        if not (fleet.has_readings and fleet.power.limits):
            return
        unbooked = fleet.pace.through(unbooked, 8)
        freed = {share.uuid for placement in unbooked for share in placement.devices if self._is_idle(share.uuid)}
        most_saved: dict[int, int] = {}
        for uuid in filterfalse(self._counts_for_its_floor, freed):
            row, reading = fleet.slot_of[uuid][0], fleet.draw.gpu_readings.get(uuid)
            most_saved[row] = most_saved.get(row, 0) + (reading.watts if reading else self._limit_watts(uuid))
            if reading:
                self._of_gpus[uuid] = reading
        hosts = {}
        for row, watts in fleet.pace.through(most_saved.items(), 2):
            if reading := fleet.draw.host_readings.get(name := fleet.nodes[row].name):
                self._of_hosts[name], hosts[name] = reading, _lowered(reading, watts, self._most_watts(row))
        self._set_readings(dict.fromkeys(self._of_gpus), hosts)
        for pdu in {pdu for row in most_saved for pdu in fleet.power.group_of(row)} & fleet.power.pdu_readings.keys():
            fleet.pace.spend(8)
            parts = {row: fleet.power.feeds.share(fleet.power.group_of(row), pdu) for row in fleet.power.rows_in[pdu]}
            saved = sum(most_saved.get(row, 0) * part for row, part in parts.items()) // SCALE
            rest = -(-sum(self._most_watts(row) * part for row, part in parts.items()) // SCALE)
            self._of_pdus[pdu] = fleet.power.pdu_readings[pdu]
            self._update.set_pdu_reading(pdu, _lowered(self._of_pdus[pdu], saved, rest))

    def _put_back(self) -> None:
        self._set_readings(self._of_gpus, self._of_hosts)
        for pdu, reading in self._of_pdus.items():
            self._fleet.pace.spend_anyway(4)
            self._update.set_pdu_reading(pdu, reading)
        self._of_gpus, self._of_hosts, self._of_pdus = {}, {}, {}

    def _set_readings(self, of_gpus: Mapping[str, Reading | None], of_hosts: Mapping[str, Reading]) -> None:
        for uuid in of_gpus:
            self._fleet.pace.spend_anyway()
            self._update.set_readings({uuid: of_gpus[uuid]}, {})
        for name, reading in of_hosts.items():
            self._fleet.pace.spend_anyway()
            self._update.set_readings({}, {name: reading})

    def _counts_for_its_floor(self, uuid: str) -> bool:
        """Its reading is then left out of every meter above it already."""
        return (
            bool(self._fleet.columns.floor_watts[self._fleet.slot_of[uuid]]) and uuid in self._fleet.draw.gpu_readings
        )

    def _is_idle(self, uuid: str) -> bool:
        device = self._fleet.device(uuid)
        return device is not None and not device.foreign_processes and uuid not in self._fleet.usage.shares

    def _limit_watts(self, uuid: str) -> int:
        device = self._fleet.device(uuid)
        return (device and self._fleet.rates.limit_watts(device)) or 0

    def _most_watts(self, row: int) -> int:
        """What the node could draw with the work that stays, whatever that work declared."""
        node = self._fleet.nodes[row]
        host = self._fleet.usage.hosts.get(node.name)
        busy = (device.uuid for device in node.devices if not self._is_idle(device.uuid))
        return node.idle_watts + (host.host_watts if host else 0) + sum(map(self._limit_watts, busy))


def _lowered(reading: Reading, most_saved_watts: int, most_of_rest_watts: int) -> Reading:
    """Only what the rest could not be drawing is surely the leavers'."""
    return replace(reading, watts=reading.watts - min(max(reading.watts - most_of_rest_watts, 0), most_saved_watts))
