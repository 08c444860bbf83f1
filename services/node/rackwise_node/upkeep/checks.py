"""Decides when each card is checked, keeps work off it until then, and records what was found."""

import asyncio
import logging
import secrets
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from google.protobuf.json_format import MessageToDict, ParseDict
from pydantic import TypeAdapter

from rackwise.repairs import failure_of, fault_id_of
from rackwise.runtime.timing.clock import Clock, timestamp
from rackwise.v1 import check_pb2 as pb
from rackwise_node.assignment.acceptance import Acceptance
from rackwise_node.assignment.holdings import Holdings
from rackwise_node.backends.interface import HostNotReadyError
from rackwise_node.machine import Machine
from rackwise_node.monitor.card import Card
from rackwise_node.monitor.health import CheckDue, Condition
from rackwise_node.monitor.monitor import Monitor
from rackwise_node.settings import NodeSettings
from rackwise_node.state.state_file import StateFile
from rackwise_node.upkeep.steps import CheckSteps

log = logging.getLogger(__name__)

_REASONS = {
    CheckDue.NEW: pb.CHECK_REASON_NEW,
    CheckDue.ERROR: pb.CHECK_REASON_GPU_ERROR,
    CheckDue.CLEARED: pb.CHECK_REASON_CLEARED,
    CheckDue.REQUESTED: pb.CHECK_REASON_REQUESTED,
    CheckDue.REPAIRED: pb.CHECK_REASON_REPAIRED,
}
_WORDS = {
    CheckDue.NEW: "before its first job",
    CheckDue.ERROR: "after an error of its driver",
    CheckDue.CLEARED: "before its quarantine ends",
    CheckDue.REQUESTED: "at an operator's request",
    CheckDue.REPAIRED: "after its repair",
}
_ENDING_A_QUARANTINE = (CheckDue.CLEARED, CheckDue.REPAIRED)
_RANKS = (pb.CHECK_OUTCOME_NOT_RUN, pb.CHECK_OUTCOME_PASSED, pb.CHECK_OUTCOME_FAILED)


def checks_file(path: Path) -> StateFile[dict[str, Any]]:
    """Each card's last check."""
    return StateFile(path, TypeAdapter(dict[str, dict[str, Any]]), "check each card again")


class Checks:
    """One node's checks. Whether one, or its failure, takes a working card out of service is for inventory to say."""

    def __init__(
        self,
        machine: Machine,
        settings: NodeSettings,
        acceptance: Acceptance,
        holdings: Holdings,
        monitor: Monitor,
        file: StateFile[dict[str, Any]],
        clock: Clock,
    ) -> None:
        self._machine, self._settings, self._acceptance = machine, settings, acceptance
        self._holdings, self._monitor, self._file, self._clock = holdings, monitor, file, clock
        self._steps = CheckSteps(machine.name, settings)
        self._requests: dict[str, str] = {}
        self._turns: dict[str, pb.CheckTurn.ValueType] = {}
        self._running: dict[str, asyncio.Task[None]] = {}
        self._unused: set[str] = set()  # Since their last check, so any error was that check's own doing.
        self._held: dict[str, str] = {}
        self._has_steps: dict[str, bool] = {}

    def last(self, uuid: str) -> pb.Check | None:
        return ParseDict(record, pb.Check()) if (record := self._file.records.get(uuid)) else None

    def request(self, uuid: str, request_id: str) -> None:
        if self._requests.get(uuid, "") != request_id:
            self._requests[uuid] = request_id
            self._holdings.pulse.fire()

    def note_turn(self, uuid: str, turn: "pb.CheckTurn.ValueType") -> None:
        if self._turns.get(uuid, pb.CHECK_TURN_UNSPECIFIED) != turn:
            self._turns[uuid] = turn
            self._holdings.pulse.fire()

    def is_running(self, uuid: str) -> bool:
        return uuid in self._running

    def hold_on(self, card: Card) -> str:
        """Why the card must take no work yet; empty if it may. A busy card works on, and is checked once it is idle."""
        if not (due := self.due(card)) or not (due in _ENDING_A_QUARANTINE or self._has_any_step(card)):
            return ""
        holders = self._holdings.of_card(card.facts.uuid) or ()
        is_busy = card.finding.foreign or any(self._holdings.is_running(each.allocation_id) for each in holders)
        return "" if is_busy and due not in _ENDING_A_QUARANTINE else f"it is to be checked {_WORDS[due]}"

    def due(self, card: Card) -> CheckDue | None:
        uuid, noted = card.facts.uuid, card.health.record.check_due
        if self._machine.observe_only:
            return None
        if noted is CheckDue.REPAIRED and not card.health.status.fault_id:
            return noted
        last = self._file.records.get(uuid)
        unasked = noted or (None if last else CheckDue.NEW)
        if unasked is CheckDue.ERROR and uuid in self._unused:
            unasked = None
        if unasked in self._settings.check_when and not card.health.status.fault_id and self._has_any_step(card):
            return unasked
        is_requested = self._requests.get(uuid, "") not in ("", (last or {}).get("requestId"))
        return CheckDue.REQUESTED if is_requested else None

    def is_up_to_date(self) -> bool:
        """Whether every card that could have been checked by now has been."""
        return not self._running and all(self._is_deferred(card.facts.uuid) for card in self._ready())

    async def probe_host(self) -> None:
        """For cards whose driver does not say whether their fabric is up."""
        cards = {card.backend: card for card in self._monitor.cards.values() if card.facts.hides_fabric_state}
        for backend, card in () if self._machine.observe_only else cards.items():
            self._monitor.note_host(backend, await self._steps.host_fault(card))

    async def keep_probing_host(self) -> NoReturn:
        """A host that could start no work is tried until it can."""
        while True:
            await self._holdings.pulse.until(lambda: self._monitor.not_ready)
            await asyncio.sleep(self._settings.monitor_seconds)
            for backend in list(self._monitor.not_ready):
                card = next((each for each in self._monitor.cards.values() if each.backend is backend), None)
                self._monitor.note_host(backend, await self._steps.host_fault(card) if card else "")

    async def run(self) -> NoReturn:
        pulse = self._holdings.pulse
        await pulse.until(lambda: not self._machine.simulated or self._requests or self._settings.check_programs)
        async with asyncio.TaskGroup() as group:
            while True:
                await pulse.until(lambda: self._holds() != self._held or self._startable() or self._taken())
                for uuid in self._taken():
                    self._unused.discard(uuid)
                    if task := self._running.get(uuid):
                        task.cancel()
                for card in self._startable():
                    task = self._running[card.facts.uuid] = group.create_task(self._check(card))
                    task.add_done_callback(partial(self._ended, card.facts.uuid))
                if self._held != self._holds():
                    self._held = self._holds()
                    self._monitor.report_soon()

    def _ended(self, uuid: str, task: asyncio.Task[None]) -> None:
        """Whoever took the card back gets time to use it."""
        task.get_loop().call_later(self._settings.monitor_seconds * task.cancelled(), self._allow_another, uuid)

    def _allow_another(self, uuid: str) -> None:
        del self._running[uuid]
        self._holdings.pulse.fire()

    def _holds(self) -> dict[str, str]:
        return {uuid: why for uuid, card in self._monitor.cards.items() if (why := self.hold_on(card))}

    def _taken(self) -> list[str]:
        """A job that was granted a card just before its hold took effect comes first."""
        checked = [uuid for uuid, task in self._running.items() if not task.cancelling() and not task.done()]
        granted = [uuid for uuid in {*checked, *self._unused} if self._holdings.of_card(uuid)]
        return [*granted, *filter(self._is_deferred, checked)]

    def _is_deferred(self, uuid: str) -> bool:
        return self._turns.get(uuid) == pb.CHECK_TURN_DEFERRED

    def _startable(self) -> list[Card]:
        return [card for card in self._ready() if self._has_turn(card)]

    def _has_turn(self, card: Card) -> bool:
        """Only a check that keeps a healthy card from work waits for one."""
        if self._turns.get(card.facts.uuid) in (pb.CHECK_TURN_GRANTED, pb.CHECK_TURN_NOT_NEEDED):
            return True
        is_held = card.health.status.condition is Condition.HEALTHY and self.hold_on(card)
        return not (is_held or self._is_deferred(card.facts.uuid))

    def _ready(self) -> list[Card]:
        return [
            card
            for uuid, card in self._monitor.cards.items()
            if uuid not in self._running and self.due(card) and self._can_be_checked(card)
        ]

    def _can_be_checked(self, card: Card) -> bool:
        uuid, monitor = card.facts.uuid, self._monitor
        return (
            self._acceptance.owns_name
            and self._holdings.of_card(uuid) == []
            and not (card.processes or card.unscrubbed or uuid in monitor.away or uuid in monitor.in_repair)
            and monitor.has_driver_of(card)
            and card.health.status.condition is not Condition.UNKNOWN
            and not monitor.host_fault_of(card)
        )

    def _has_any_step(self, card: Card) -> bool:
        if card.facts.uuid not in self._has_steps:
            self._has_steps[card.facts.uuid] = self._steps.has_any_for(card)
        return self._has_steps[card.facts.uuid]

    async def _check(self, card: Card) -> None:
        uuid, monitor = card.facts.uuid, self._monitor
        await monitor.loans.recall([uuid])
        await monitor.read(card)
        if uuid in monitor.loans or not self._can_be_checked(card) or not (due := self.due(card)):
            await asyncio.sleep(self._settings.monitor_seconds * (uuid in monitor.loans))
            return
        began_ns, began_at, fault_id = self._clock.now_ns(), self._clock.monotonic(), card.health.status.fault_id
        check = pb.Check(id=secrets.token_hex(8), reason=_REASONS[due], start_time=timestamp(began_ns))
        check.request_id, noted = self._requests.get(uuid, ""), card.health.record.check_due
        try:
            with monitor.loans.lent(uuid):
                check.steps.extend(await self._steps.run(card, due.value))
        except HostNotReadyError as error:
            monitor.note_host(card.backend, str(error))
            return
        check.duration.FromMilliseconds(round(1000 * (self._clock.monotonic() - began_at)))
        await monitor.read(card)
        check.outcome = max((step.outcome for step in check.steps), key=_RANKS.index, default=_RANKS[0])
        if card.health.status.fault_id not in ("", fault_id) and check.outcome != pb.CHECK_OUTCOME_FAILED:
            check.outcome = pb.CHECK_OUTCOME_FAILED
            check.steps.add(name="readings", outcome=check.outcome, message=card.health.status.reason)
        self._record(card, check, due, noted)

    def _record(self, card: Card, check: pb.Check, due: CheckDue, noted: CheckDue | None) -> None:
        uuid, has_failed = card.facts.uuid, check.outcome == pb.CHECK_OUTCOME_FAILED
        if has_failed:
            log.warning("a card failed its check", extra={"device": uuid, "cause": failure_of(check)})
        if has_failed and due in _ENDING_A_QUARANTINE:
            self._monitor.quarantine(card, failure_of(check), fault_id_of(check))
        self._file.records[uuid] = MessageToDict(check)
        if not self._machine.simulated:
            self._file.save_if_possible()
        self._unused.add(uuid)
        self._turns.pop(uuid, None)
        if card.health.record.check_due in (noted, CheckDue.ERROR):  # One that was cleared meanwhile gets another.
            self._monitor.note_checked(card)
        self._monitor.report_soon()
