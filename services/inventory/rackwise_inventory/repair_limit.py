"""Lets checks and repairs take only a part of the fleet out of service, since a fault in them strikes everywhere."""

import logging
from collections.abc import Iterable, Mapping
from itertools import islice

from rackwise.facts.names import clipped
from rackwise.repairs import failure_of, fault_id_of, is_from_a_check, is_open, is_under_way
from rackwise.runtime.timing.clock import Clock, timestamp
from rackwise.v1.check_pb2 import (
    CHECK_OUTCOME_FAILED,
    CHECK_TURN_DEFERRED,
    CHECK_TURN_GRANTED,
    CHECK_TURN_NOT_NEEDED,
    REPAIR_STATE_FAILED,
    Repair,
)
from rackwise.v1.device_pb2 import (
    DEVICE_STATE_PRESENT,
    DEVICE_STATE_RETIRED,
    HEALTH_HEALTHY,
    HEALTH_QUARANTINED,
    HEALTH_UNKNOWN,
    Device,
)
from rackwise.v1.inventory_pb2 import NODE_STATE_READY, NODE_STATE_RETIRED, GetRepairLimitResponse, Node
from rackwise_inventory.reports import clear_quarantine

log = logging.getLogger(__name__)

_MOST_NAMES = 1000


class RepairLimit:
    """Counts nodes, whether one of their cards is out or all.

    Running checks share the limit with the nodes that are out. One node beyond it may always be checked, or a fleet
    at its limit could never show that a check has been mended.
    """

    def __init__(self, percent: int, clock: Clock) -> None:
        self.out: set[str] = set()
        self.waiting: set[str] = set()
        self.spared: set[str] = set()
        self.checking: set[str] = set()
        self.deferred: set[str] = set()
        self._in_turn: set[str] = set()  # Those whose running checks have a place, and that are not out anyway.
        self._was_behind = False
        self._percent, self._clock, self._nodes = percent, clock, 0

    @property
    def most(self) -> int:
        return max(self._nodes * self._percent // 100, min(self._percent, 1))

    @property
    def is_behind(self) -> bool:
        """Whether checks want more of the fleet than the limit. Slow or hung ones keep it so."""
        return bool(self.deferred) or len(self.checking) > max(self.most, 1)

    def apply(self, before: Node | None, after: Node | None) -> None:
        if before is not None and before.state != NODE_STATE_RETIRED:
            self._nodes -= 1
            for names in (self.out, self.waiting, self.spared, self.checking, self.deferred, self._in_turn):
                names.discard(before.name)
        if after is not None and after.state != NODE_STATE_RETIRED:
            self._nodes += 1
            if _is_out(after):
                self.out.add(after.name)
            if _waits(after):
                self.waiting.add(after.name)
            if any(map(_is_spared, after.devices)):
                self.spared.add(after.name)
        if after is not None and after.state == NODE_STATE_READY:  # A silent node would keep its turn for good.
            turns = {device.check_turn for device in after.devices if device.state == DEVICE_STATE_PRESENT}
            if CHECK_TURN_GRANTED in turns or CHECK_TURN_NOT_NEEDED in turns:
                self.checking.add(after.name)
            if CHECK_TURN_GRANTED in turns and after.name not in self.out:
                self._in_turn.add(after.name)
            if CHECK_TURN_DEFERRED in turns:
                self.deferred.add(after.name)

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
        if node.HasField("repair"):
            self._settle_repair(node, report, stored)
        self._settle_turns(node, known)
        for device in (each for each in node.devices if each.health == HEALTH_HEALTHY):
            device.repair_failed = False
            if _is_spared(device):
                failure = failure_of(device.last_check)
                device.health_reason = clipped(f"{failure}, but too much of the fleet was out already")

    def could_go_on(self) -> set[str]:
        """The nodes whose repairs there is room for by now. Each is permitted at its next report."""
        return {name for name in self.waiting if self._has_room_for_repair(name)}

    def could_be_checked(self, names: Iterable[str]) -> list[str]:
        """As many of these as there is room for by now, so that a free place does not make the whole fleet report."""
        return list(islice(filter(self.deferred.__contains__, names), self._free_turns()))

    def warn_if_behind(self) -> None:
        if self.is_behind and not self._was_behind:
            extra = {"nodes_checking": len(self.checking), "nodes_deferred": len(self.deferred), "limit": self.most}
            log.warning("more of the fleet awaits checks than the limit has room for", extra=extra)
        self._was_behind = self.is_behind

    def summary(self) -> GetRepairLimitResponse:
        lists = {f"{state}_nodes": sorted(names)[:_MOST_NAMES] for state, names in self.by_state().items()}
        return GetRepairLimitResponse(most_nodes=self.most, **lists)

    def by_state(self) -> dict[str, set[str]]:
        return {
            "out": self.out,
            "waiting": self.waiting,
            "spared": self.spared,
            "checking": self.checking,
            "deferred": self.deferred,
        }

    def _free_turns(self) -> int:
        """Repairs that wait come first."""
        free = self.most - len(self.out) - len(self._in_turn) - len(self.waiting)
        return max(free, 0 if self._in_turn else 1)

    def _has_room_for_repair(self, name: str) -> bool:
        others_in_turn = len(self._in_turn) - (name in self._in_turn)
        return name in self.out or len(self.out) + max(others_in_turn - 1, 0) < self.most

    def _settle_turns(self, node: Node, known: Mapping[str, Device]) -> None:
        has_turn = node.name in self._in_turn or _is_out(node) or self._free_turns() > 0
        for device in (each for each in node.devices if each.awaits_check):
            earlier = known.get(device.uuid, Device())
            was_in_service = earlier.health == HEALTH_HEALTHY or earlier.check_turn == CHECK_TURN_GRANTED
            if not (was_in_service and device.health == HEALTH_UNKNOWN and device.state == DEVICE_STATE_PRESENT):
                device.check_turn = CHECK_TURN_NOT_NEEDED
            elif has_turn:
                device.check_turn = CHECK_TURN_GRANTED
            else:
                device.check_turn, device.health = CHECK_TURN_DEFERRED, HEALTH_HEALTHY
                device.health_reason = clipped(f"{device.health_reason}, once the fleet has room")

    def _settle_repair(self, node: Node, report: Node, stored: Node | None) -> None:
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
        elif _waits(node) and self._has_room_for_repair(node.name):
            repair.permit_time.CopyFrom(timestamp(self._clock.now_ns()))
        elif _waits(node) and node.name not in self.waiting:
            self._raise_alarm(node, "its repair waits")
        if _has_not_helped(repair) and (earlier is None or earlier.state != REPAIR_STATE_FAILED):
            for device in (each for each in node.devices if each.uuid in repair.device_uuids):
                device.repair_failed = device.health != HEALTH_HEALTHY

    def _raise_alarm(self, node: Node, what: str) -> None:
        extra = {"node": node.name, "effect": what, "nodes_out": len(self.out), "limit": self.most}
        log.error("checks and repairs have taken out as much of the fleet as they may", extra=extra)


def _is_out(node: Node) -> bool:
    """A failed repair keeps its place, or a fault that no repair mends would have every node rebooted in turn."""
    is_unmended = any(each.repair_failed and each.state != DEVICE_STATE_RETIRED for each in node.devices)
    return is_under_way(node.repair) or is_unmended or any(map(_is_out_by_a_check, node.devices))


def _has_not_helped(repair: Repair) -> bool:
    """One that was never tried, as for want of a reboot command, says nothing of whether repairs work."""
    return repair.state == REPAIR_STATE_FAILED and (repair.HasField("permit_time") or repair.relapse)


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
