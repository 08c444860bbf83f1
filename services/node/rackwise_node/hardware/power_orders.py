"""Carries out one node's power orders, and says what came of them."""

import asyncio
from collections.abc import Callable
from typing import NoReturn

from rackwise.facts.watts import PRESSING
from rackwise.v1.power_sharing_pb2 import PowerOrder, PowerReport
from rackwise_node.assignment.acceptance import Acceptance
from rackwise_node.assignment.holdings import Holdings
from rackwise_node.hardware.power_limits import PowerLimits
from rackwise_node.monitor.monitor import Monitor

_RETRY_SECONDS = 2.0
_WATCH_SECONDS = 1.0


class PowerOrders:
    """Sets the ordered limits at once, and watches the cards whose jobs have lent their watts."""

    def __init__(self, acceptance: Acceptance, holdings: Holdings, limits: PowerLimits, monitor: Monitor) -> None:
        self._acceptance, self._holdings, self._limits, self._monitor = acceptance, holdings, limits, monitor
        self._shared, self._pulse = limits.shared, holdings.pulse
        self._waiting: PowerOrder | None = None
        self._owes_report = False
        self._failed: set[str] = set()
        self._pressing: set[str] = set()

    def receive(self, order: PowerOrder) -> None:
        """It counts at once, so that a job which is granted after it cannot start under an earlier one."""
        self._waiting = order
        self._take_waiting()
        self._pulse.fire()

    def note_break(self) -> None:
        """The scheduler may be a new one, which does not know that this node has limits."""
        self._owes_report |= bool(self._shared.ordered.watts)
        self._pulse.fire()

    async def run(self, send: Callable[[PowerReport], None]) -> NoReturn:
        done = None
        while True:
            await self._pulse.until(lambda: self._shared.ordered is not done or self._has_work())  # noqa: B023
            self._take_waiting()
            done, is_saved = self._shared.ordered, self._shared.save()
            if done.watts:
                await self._limits.correct()
            if done is not self._shared.ordered:
                continue
            failed = self._limits.unset() if is_saved else set(done.watts)
            self._owes_report |= failed != self._failed
            self._failed = failed
            if self._owes_report and self._acceptance.owns_name:
                self._owes_report = False
                if done.watts:
                    send(self._report())
            if failed:
                await self._pulse.until(lambda: self._shared.ordered is not done, _RETRY_SECONDS)  # noqa: B023

    async def keep_watching_lenders(self) -> NoReturn:
        """A reading takes several seconds to reach the scheduler, and all that time a job that wakes would crawl."""
        cards, shared = self._monitor.cards, self._shared
        while True:
            await self._pulse.until(lambda: shared.lent - self._pressing)
            await asyncio.sleep(_WATCH_SECONDS)
            watched = [cards[uuid] for uuid in shared.lent - self._pressing if uuid in cards]
            await asyncio.gather(*(self._monitor.read(card) for card in watched if card.takes_readings))
            for card in watched:
                draw, limit = card.sample and card.sample.power_watts, card.facts.power_limit_watts
                if draw and limit and draw >= PRESSING * limit and card.facts.uuid in shared.lent:
                    self._pressing.add(card.facts.uuid)
                    self._owes_report = True
                    self._pulse.fire()

    def _take_waiting(self) -> None:
        """Until inventory has accepted this host under its name, an order may be meant for another."""
        if self._waiting and self._acceptance.owns_name:
            order, self._waiting = self._waiting, None
            if self._shared.take(order):
                self._pressing.clear()
                self._owes_report |= order.awaits_report
            else:
                self._owes_report = True

    def _has_work(self) -> bool:
        if self._acceptance.owns_name and (self._waiting or self._owes_report):
            return True
        return bool(self._failed or (self._shared.ordered.watts and self._limits.unset()))

    def _report(self) -> PowerReport:
        ordered = self._shared.ordered
        report = PowerReport(node=self._holdings.assignment.node, term=ordered.term, sequence=ordered.sequence)
        for uuid, watts in ordered.watts.items():
            card, has_failed = self._monitor.cards.get(uuid), uuid in self._failed
            found = (card.facts.power_limit_watts or 0) if card and has_failed else 0
            report.limits.add(
                device_uuid=uuid, watts=max(watts, found), failed=has_failed, pressing=uuid in self._pressing
            )
        return report
