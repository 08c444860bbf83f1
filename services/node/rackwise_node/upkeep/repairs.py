"""Brings quarantined cards back without an operator: drain, reset or reboot, check, and return to service."""

import asyncio
import logging
import secrets
from functools import partial
from typing import NoReturn

from google.protobuf.json_format import MessageToDict, ParseDict

from rackwise.facts.names import clipped
from rackwise.repairs import is_open
from rackwise.runtime.timing.clock import NS_PER_SECOND, Clock, timestamp
from rackwise.v1 import check_pb2 as pb
from rackwise.v1.device_pb2 import DEVICE_STATE_MISSING, DEVICE_STATE_RETIRED
from rackwise.v1.inventory_pb2 import Node
from rackwise_node.assignment.holdings import Holdings
from rackwise_node.backends.driver_calls import DriverCalls
from rackwise_node.backends.facts import Recovery
from rackwise_node.backends.interface import BackendError
from rackwise_node.hardware.power_limits import PowerLimits
from rackwise_node.machine import Machine
from rackwise_node.monitor.card import Card
from rackwise_node.monitor.health import CheckDue, Condition
from rackwise_node.monitor.monitor import Monitor
from rackwise_node.settings import NodeSettings
from rackwise_node.state.state_file import StateFile
from rackwise_node.upkeep.checks import Checks
from rackwise_node.upkeep.programs import run_program
from rackwise_node.upkeep.repair_file import RepairRecord

log = logging.getLogger(__name__)

_RESET_SECONDS = 300.0
_GRANT_NEWS_SECONDS = 2.0  # A grant that was made just before the drain may still be on its way here.


class Repairs:
    """One node's repair. Each state is stored before its work begins, and can be taken up again after a restart."""

    def __init__(
        self,
        machine: Machine,
        settings: NodeSettings,
        holdings: Holdings,
        monitor: Monitor,
        checks: Checks,
        limits: PowerLimits,
        file: StateFile[RepairRecord],
        clock: Clock,
    ) -> None:
        self._machine, self._settings, self._holdings, self._monitor = machine, settings, holdings, monitor
        self._checks, self._limits, self._file, self._clock = checks, limits, file, clock
        self._record = file.records.get("node", RepairRecord()) if not machine.simulated else RepairRecord()
        self.repair = ParseDict(self._record.repair, pb.Repair())
        self.is_allowed = settings.allow_repair and not (machine.simulated or machine.observe_only)
        self._permitted: tuple[str, int] | None = None
        self._stored: tuple[str, int] | None = None
        self._retired: set[str] = set()
        self._missing: set[str] = set()  # Inventory knows which have turned up in another node instead.
        self._put_off: dict[str, pb.RepairMethod.ValueType] = {}  # By card, what an offline mark has prevented.
        self._driver = DriverCalls(_RESET_SECONDS)
        if is_open(self.repair) and not self.is_allowed:
            self._end("allow_repair was turned off")

    def note_stored(self, node: Node) -> None:
        """What inventory has on record."""
        self._stored = node.repair.id, node.repair.state
        self._retired = {device.uuid for device in node.devices if device.state == DEVICE_STATE_RETIRED}
        self._missing = {device.uuid for device in node.devices if device.state == DEVICE_STATE_MISSING}
        self._holdings.pulse.fire()

    def permit(self, stored: pb.Repair) -> None:
        """Inventory has room for it, and the scheduler has heard."""
        self._permitted = stored.id, stored.method
        self._holdings.pulse.fire()

    def answers_for(self, uuid: str) -> bool:
        """Inventory's quarantine of such a card outlasts the node's own, until the card has passed its check."""
        return is_open(self.repair) and uuid in self.repair.device_uuids

    async def run(self) -> NoReturn:
        steps = {
            pb.REPAIR_STATE_WAITING: self._wait_for_permit,
            pb.REPAIR_STATE_DRAINING: self._drain,
            pb.REPAIR_STATE_RESTARTING: self._restart,
            pb.REPAIR_STATE_CHECKING: self._check,
        }
        while True:
            await steps.get(self.repair.state, self._begin)()

    async def _begin(self) -> None:
        """A report carries one repair, and inventory must hear of the last one's end to let its cards back in."""
        await self._holdings.pulse.until(lambda: self._stored == (self.repair.id, self.repair.state) and self._faulty())
        faulty = self._faulty()
        relapsed, hopeless = list(filter(self._has_relapsed, faulty)), list(filter(self._why_not, faulty))
        marked = [uuid for uuid in faulty if self._offline(uuid, self._method_for([uuid]))]
        uuids = relapsed or hopeless or marked[:1] or faulty
        self.repair = pb.Repair(
            id=secrets.token_hex(8),
            start_time=timestamp(self._clock.now_ns()),
            device_uuids=uuids,
            cause=clipped(self._monitor.fault_of(uuids[0])),
            relapse=bool(relapsed),
        )
        if relapsed:
            self._end(f"{uuids[0]} has failed again since its last repair")
        elif hopeless:
            self._end(self._why_not(uuids[0]))
        else:
            self.repair.method = self._method_for(uuids)
            if not self._yields_to_marks():
                self._enter(pb.REPAIR_STATE_WAITING)

    async def _wait_for_permit(self) -> None:
        wanted = self.repair.id, self.repair.method
        await self._holdings.pulse.until(lambda: self._permitted == wanted or not self._still_wanted())
        if not self._is_called_off():
            self._enter(pb.REPAIR_STATE_DRAINING)

    async def _drain(self) -> None:
        """A job on a broken card may never be cleared away, so one that has been told to go is given only so long."""
        pulse = self._holdings.pulse
        if self.repair.method == pb.REPAIR_METHOD_REBOOT:
            await asyncio.sleep(_GRANT_NEWS_SECONDS)
        while (obstacle := self._in_the_way()) and not self._is_called_off():
            self._enter(pb.REPAIR_STATE_DRAINING, obstacle)
            await pulse.until(lambda: self._in_the_way() != obstacle or not self._still_wanted())
        if is_open(self.repair):
            await pulse.until(lambda: not self._shards_here(), self._settings.reset_timeout_seconds)
            if not self._is_called_off() and not self._in_the_way():
                self._record.tried_at_ns |= dict.fromkeys(self.repair.device_uuids, self._clock.now_ns())
                self._record.rebooted_from = ""
                self._enter(pb.REPAIR_STATE_RESTARTING)

    async def _restart(self) -> None:
        refused: dict[str, str] = {}
        if not self._record.rebooted_from:  # If the service has only just started, much may have changed.
            pulse, count = self._holdings.pulse, len(self.repair.device_uuids)
            await pulse.until(lambda: not self._in_the_way() or len(self._marked()) == count)
            if self._yields_to_marks():
                return
        try:
            if self.repair.method == pb.REPAIR_METHOD_REBOOT:
                await self._reboot()
            else:
                refused = await self._reset()
        except BackendError as failure:
            self._go_further(str(failure))
            return
        await self._monitor.detect()
        await self._limits.correct()  # A card comes back with its own limit.
        for card in self._cards():
            if card.facts.uuid not in refused:
                self._monitor.note_repaired(card)
                await self._monitor.read(card)
        self._enter(pb.REPAIR_STATE_CHECKING, next(iter(refused.values()), ""))

    async def _reset(self) -> dict[str, str]:
        """Returns why each card that could not be reset was not, and raises if that is all of them."""
        refused, cards = {}, self._cards()
        for card in cards:
            uuid, backend = card.facts.uuid, card.backend
            self._monitor.in_repair.add(uuid)
            try:
                await self._monitor.loans.recall([uuid])
                async with self._monitor.without(backend):
                    await self._driver.run(backend, "hardware reset", uuid, partial(backend.reset_hardware, uuid))
            except BackendError as failure:
                refused[uuid] = str(failure)
            finally:
                self._monitor.in_repair.discard(uuid)
        if refused and len(refused) == len(cards):
            raise BackendError(next(iter(refused.values())))
        return refused

    async def _reboot(self) -> None:
        """It returns only in a later boot. The command is run once, whatever becomes of this service."""
        seconds = self._settings.reboot_timeout_seconds
        if self._record.rebooted_from not in ("", self._machine.boot_id):
            return
        if not self._record.rebooted_from:
            self._record.rebooted_from = self._machine.boot_id
            self._save()
            if self._file.unsaved or not self._settings.reboot_command:
                raise BackendError(
                    "the node cannot store its state" if self._file.unsaved else "it has no reboot_command"
                )
            variables = {"RACKWISE_NODE": self._machine.name, "RACKWISE_DEVICES": ",".join(self.repair.device_uuids)}
            ending = await run_program(self._settings.reboot_command, variables, seconds)
            if ending.status is None or ending.status > 0:  # A shutdown may well end it with a signal.
                raise BackendError(f"the reboot command failed: {ending.last_line}")
        await asyncio.sleep(seconds)
        raise BackendError(f"the host was still up {seconds:g} s after its reboot command")

    async def _check(self) -> None:
        def is_settled() -> bool:
            return all(card.health.status.fault_id or self._is_fit(card) for card in self._cards())

        pulse, seconds = self._holdings.pulse, self._settings.reboot_timeout_seconds
        await pulse.until(is_settled, seconds)
        await pulse.until(lambda: not any(map(self._checks.is_running, self.repair.device_uuids)))
        for card in self._cards():
            if self._is_fit(card):
                self.repair.device_uuids.remove(card.facts.uuid)
                self.repair.repaired_uuids.append(card.facts.uuid)
            else:
                why = self._monitor.host_fault_of(card) or card.health.status.reason or "it could not be checked"
                self._monitor.quarantine(card, why)
        if not self.repair.device_uuids:
            self._end("")
            return
        first = self._monitor.cards.get(uuid := self.repair.device_uuids[0])
        found = f"{uuid}: {first.health.status.reason}" if first else f"{uuid} is missing"
        self._go_further(self.repair.message or found)  # The message is that of a reset which was refused.

    def _go_further(self, failure: str) -> None:
        if self.repair.method == pb.REPAIR_METHOD_RESET and self._settings.reboot_command:
            self.repair.method = pb.REPAIR_METHOD_REBOOT
            self._enter(pb.REPAIR_STATE_WAITING, f"a reset did not help: {failure}")
        else:
            self._end(failure)

    def _is_called_off(self) -> bool:
        """Ends it if an operator has cleared or retired all its cards, or set them offline."""
        if is_open(self.repair):
            self.repair.device_uuids[:] = self._still_out()
            if not self.repair.device_uuids:
                self._enter(pb.REPAIR_STATE_CALLED_OFF, "an operator cleared or retired its cards first")
        return not is_open(self.repair) or self._yields_to_marks()

    def _yields_to_marks(self) -> bool:
        """Leaves out the cards that an offline mark covers, and ends it if that is all. They get another later."""
        marked = self._marked()
        for uuid in marked:
            self._put_off[uuid] = self.repair.method
            self._record.tried_at_ns.pop(uuid, None)
        if others := [uuid for uuid in self.repair.device_uuids if uuid not in marked]:
            self.repair.device_uuids[:] = others
            return False
        why = next(iter(marked.values()))
        self._enter(pb.REPAIR_STATE_CALLED_OFF, f"{why}; it begins anew after `rackwise online`")
        return True

    def _marked(self) -> dict[str, str]:
        return {uuid: why for uuid in self.repair.device_uuids if (why := self._offline(uuid, self.repair.method))}

    def _offline(self, uuid: str, method: "pb.RepairMethod.ValueType") -> str:
        """Whoever set hardware offline may be at work on it, and a reboot restarts every card."""
        assignment = self._holdings.assignment
        if assignment.offline:
            return "the node is offline"
        takes_all = method == pb.REPAIR_METHOD_REBOOT
        touched = (each for each in assignment.offline_device_uuids if takes_all or each == uuid)
        return next((f"{each} is offline" for each in touched), "")

    def _end(self, message: str) -> None:
        self._record.given_up.update(self.repair.device_uuids)
        self._enter(pb.REPAIR_STATE_FAILED if self.repair.device_uuids else pb.REPAIR_STATE_DONE, message)

    def _enter(self, state: "pb.RepairState.ValueType", message: str = "") -> None:
        self.repair.state, self.repair.message = state, clipped(message)
        self._save()
        about = {"state": pb.RepairState.Name(state), "devices": list(self.repair.device_uuids), "detail": message}
        log.log(
            logging.ERROR if state == pb.REPAIR_STATE_FAILED else logging.INFO,
            "the state of a repair has changed",
            extra=about,
        )
        self._monitor.report_soon()

    def _save(self) -> None:
        self._record.repair = MessageToDict(self.repair)
        self._file.records["node"] = self._record
        self._file.save_if_possible()

    def _faulty(self) -> list[str]:
        """The cards that want a repair. That cannot be told before the scheduler has said what is offline."""
        monitor, given_up = self._monitor, self._record.given_up
        if not self._holdings.has_heard:
            return []
        if cleared := {uuid for uuid in given_up if not self._monitor.is_quarantined(uuid)}:
            given_up -= cleared
            self._save()
        self._put_off = {uuid: method for uuid, method in self._put_off.items() if self._offline(uuid, method)}
        left_alone = given_up | self._retired | self._put_off.keys()
        faulty = [*filter(monitor.is_quarantined, monitor.cards), *filter(monitor.was_lost, sorted(self._missing))]
        return [uuid for uuid in faulty if uuid not in left_alone]

    def _has_relapsed(self, uuid: str) -> bool:
        tried_at_ns, seconds = self._record.tried_at_ns.get(uuid), self._settings.repair_interval_seconds
        return tried_at_ns is not None and self._clock.now_ns() - tried_at_ns < seconds * NS_PER_SECOND

    def _why_not(self, uuid: str) -> str:
        if (card := self._monitor.cards.get(uuid)) and card.sample and card.sample.row_remap_failed:
            return f"{uuid} has run out of spare memory rows, and must be replaced"
        if self._method_for([uuid]) == pb.REPAIR_METHOD_REBOOT and not self._settings.reboot_command:
            return f"{uuid} needs a reboot, and the node has no reboot_command"
        return ""

    def _method_for(self, uuids: list[str]) -> "pb.RepairMethod.ValueType":
        """No reset can name a card that the driver no longer lists."""
        cards = map(self._monitor.cards.get, uuids)
        can_reset = all(card and _could_be_reset(card) for card in cards)
        return pb.REPAIR_METHOD_RESET if can_reset else pb.REPAIR_METHOD_REBOOT

    def _cards(self) -> list[Card]:
        return [self._monitor.cards[uuid] for uuid in self.repair.device_uuids if uuid in self._monitor.cards]

    def _still_out(self) -> list[str]:
        kept = (uuid for uuid in self.repair.device_uuids if uuid not in self._retired)
        return list(filter(self._monitor.is_quarantined, kept))

    def _still_wanted(self) -> set[str]:
        return set(self._still_out()) - self._marked().keys()

    def _is_fit(self, card: Card) -> bool:
        return (
            card.health.status.condition is Condition.HEALTHY and card.health.record.check_due is not CheckDue.REPAIRED
        )

    def _shards_here(self) -> list[str]:
        takes_all, uuids = self.repair.method == pb.REPAIR_METHOD_REBOOT, self.repair.device_uuids
        return [
            each.allocation_id
            for each in self._holdings.assignment.shards
            if takes_all or any(grant.uuid in uuids for grant in each.shard.devices)
        ]

    def _in_the_way(self) -> str:
        """Foreign processes are never killed, by a reboot either."""
        if not self._holdings.has_heard:
            return "it waits to hear from the scheduler"
        if any(map(self._holdings.is_running, self._shards_here())):
            return "it waits for jobs to stop"
        cards = self._monitor.cards.values() if self.repair.method == pb.REPAIR_METHOD_REBOOT else self._cards()
        used = next((card for card in cards if card.finding.foreign and card.sample), None)
        return f"it waits for foreign processes to leave {used.facts.uuid}" if used else ""


def _could_be_reset(card: Card) -> bool:
    return card.backend.resets_hardware and not (card.sample and card.sample.recovery is Recovery.REBOOT)
