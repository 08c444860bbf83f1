"""Lets checks and repairs take only a part of the fleet out of service, since a fault in them strikes everywhere."""

import logging
from collections.abc import Mapping

from rackwise.facts.names import clipped
from rackwise.repairs import failure_of, fault_id_of, is_from_a_check, is_open, is_under_way
from rackwise.runtime.timing.clock import Clock, timestamp
from rackwise.v1.check_pb2 import CHECK_OUTCOME_FAILED
from rackwise.v1.device_pb2 import (
    DEVICE_STATE_PRESENT,
    DEVICE_STATE_RETIRED,
    HEALTH_HEALTHY,
    HEALTH_QUARANTINED,
    HEALTH_UNKNOWN,
    Device,
)
from rackwise.v1.inventory_pb2 import NODE_STATE_RETIRED, GetRepairLimitResponse, Node
from rackwise_inventory.reports import clear_quarantine

log = logging.getLogger(__name__)

_MOST_NAMES = 1000


class RepairLimit:
    """Counts nodes, whether one of their cards is out or all."""

    def __init__(self, percent: int, clock: Clock) -> None:
        self.out: set[str] = set()
        self.waiting: set[str] = set()
        self.spared: set[str] = set()
        self._percent, self._clock, self._nodes = percent, clock, 0

    @property
    def most(self) -> int:
        return max(self._nodes * self._percent // 100, min(self._percent, 1))

    def apply(self, before: Node | None, after: Node | None) -> None:
        if before is not None and before.state != NODE_STATE_RETIRED:
            self._nodes -= 1
            for names in (self.out, self.waiting, self.spared):
                names.discard(before.name)
        if after is not None and after.state != NODE_STATE_RETIRED:
            self._nodes += 1
            if _is_out(after):
                self.out.add(after.name)
            if _waits(after):
                self.waiting.add(after.name)
            if any(map(_is_spared, after.devices)):
                self.spared.add(after.name)

    def settle(self, node: Node, report: Node, stored: Node | None, known: Mapping[str, Device]) -> None:
        """Decides what follows from the checks and the repair that a node reports."""
        has_room = node.name in self.out or len(self.out) < self.most
        for device in node.devices:
            if device.state != DEVICE_STATE_PRESENT:
                continue
            check, earlier = device.last_check, known.get(device.uuid, Device()).last_check
            if check.id != earlier.id and check.outcome == CHECK_OUTCOME_FAILED and not device.fault_id:
                if has_room:
                    device.health, device.fault_id = HEALTH_QUARANTINED, fault_id_of(check)
                    device.health_reason = clipped(failure_of(check))
                else:
                    check.spared = True
                    self._raise_alarm(node, f"{device.uuid} failed its check, and stays in service")
            if check.spared and device.health == HEALTH_HEALTHY:
                device.health_reason = clipped(f"{failure_of(check)}, but too much of the fleet was out already")
        if node.HasField("repair"):
            self._settle_repair(node, report, stored, has_room=has_room)

    def could_go_on(self) -> set[str]:
        """The nodes whose repairs there is room for by now. Each is permitted at its next report."""
        return self.waiting if len(self.out) < self.most else self.waiting & self.out

    def summary(self) -> GetRepairLimitResponse:
        out, waiting, spared = (sorted(each)[:_MOST_NAMES] for each in (self.out, self.waiting, self.spared))
        return GetRepairLimitResponse(most_nodes=self.most, out_nodes=out, waiting_nodes=waiting, spared_nodes=spared)

    def _settle_repair(self, node: Node, report: Node, stored: Node | None, *, has_room: bool) -> None:
        repair = node.repair
        earlier = stored.repair if stored is not None and stored.repair.id == repair.id else None
        repair.ClearField("permit_time")
        if earlier is not None and earlier.HasField("permit_time"):
            repair.permit_time.CopyFrom(earlier.permit_time)
            mended = set(repair.repaired_uuids) - set(earlier.repaired_uuids)
            mended &= {device.uuid for device in report.devices if not device.fault_id}
            reported = {device.uuid: device for device in report.devices}
            for device in (each for each in node.devices if each.uuid in mended and each.fault_id):
                clear_quarantine(device)
                device.health, device.health_reason = reported[device.uuid].health, reported[device.uuid].health_reason
        elif _waits(node) and has_room:
            repair.permit_time.CopyFrom(timestamp(self._clock.now_ns()))
        elif _waits(node) and node.name not in self.waiting:
            self._raise_alarm(node, "its repair waits")

    def _raise_alarm(self, node: Node, what: str) -> None:
        extra = {"node": node.name, "effect": what, "nodes_out": len(self.out), "limit": self.most}
        log.error("checks and repairs have taken out as much of the fleet as they may", extra=extra)


def _is_out(node: Node) -> bool:
    return is_under_way(node.repair) or any(map(_is_out_by_a_check, node.devices))


def _is_out_by_a_check(device: Device) -> bool:
    """A cleared card keeps its place until it is back in service, since failing again takes it out regardless."""
    is_on_trial = device.health == HEALTH_UNKNOWN and device.cleared_fault_id == fault_id_of(device.last_check)
    return device.state == DEVICE_STATE_PRESENT and (is_from_a_check(device.fault_id) or is_on_trial)


def _waits(node: Node) -> bool:
    """A card that an operator has retired is theirs to deal with."""
    repair = node.repair
    if not is_open(repair) or repair.HasField("permit_time"):
        return False
    return any(each.uuid in repair.device_uuids and each.state != DEVICE_STATE_RETIRED for each in node.devices)


def _is_spared(device: Device) -> bool:
    return device.last_check.spared and device.state == DEVICE_STATE_PRESENT and not device.fault_id
