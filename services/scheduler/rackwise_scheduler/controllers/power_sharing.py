"""Runs the power controller's rounds, stores what safety needs, and sends the nodes their orders."""

import asyncio
import logging
from collections.abc import Sequence
from typing import NoReturn, TypeVar

from rackwise.errors import UnavailableError
from rackwise.runtime.timing.slices import Steps
from rackwise.v1 import power_sharing_pb2 as pb
from rackwise_scheduler.power_sharing import Answer, Raises
from rackwise_scheduler.state.assignments import Assignments
from rackwise_scheduler.state.state import State
from rackwise_scheduler.state.views import require_fresh
from rackwise_scheduler.writer.power_limits import PowerLimitWriter

log = logging.getLogger(__name__)

T = TypeVar("T")

_LOOK_SECONDS = 0.2
_ROUND_SECONDS = 1.0
_REST_FOR_EACH_SECOND = 50
_LONGEST_REST_SECONDS = 3.0
_SAVE_SECONDS = 10.0


class PowerSharing:
    """Has a round each second, and sooner after a grant, a new budget or a node's report."""

    def __init__(self, state: State, writer: PowerLimitWriter, assignments: Assignments) -> None:
        self._state, self._power, self._writer, self._assignments = state, state.power, writer, assignments
        self._term = self._term_seen = 0
        self._round_at = self._saved_at = float("-inf")
        self._seen: object = None
        self._spent_seconds = 0.0
        self._power.restore(writer.load(), is_current=not writer.is_from_a_backup)

    async def run(self) -> NoReturn:
        while True:
            # A round costs more on a large fleet, so there they come less often.
            rest_seconds = min(_REST_FOR_EACH_SECOND * self._spent_seconds, _LONGEST_REST_SECONDS)
            self._spent_seconds = 0.0
            await asyncio.sleep(max(rest_seconds, _LOOK_SECONDS))
            if self._power.is_needed and self._is_due():
                await self.round()

    async def round(self) -> None:
        state, power = self._state, self._power
        self._round_at, self._seen = state.clock.monotonic(), self._facts()
        if not (self._term > self._term_seen or await self._begin_term()):
            return
        state.views.building.advance(state.clock.now_ns())
        rollbacks = state.commits.rollbacks
        raises = await self._think(power.round(state.clock.monotonic(), may_raise=self._may_raise()))
        self._send()
        if not (raises or power.has_new_cards) and state.clock.monotonic() - self._saved_at < _SAVE_SECONDS:
            return
        if await self._save(raises) and raises and rollbacks == state.commits.rollbacks and self._may_raise():
            await self._think(power.make(raises, state.clock.monotonic()))
            self._send()

    def take(self, reports: Sequence[pb.PowerReport]) -> None:
        state, power = self._state, self._power
        for report in reports:
            if report.term == self._term:
                answers = (Answer(each.device_uuid, each.watts, each.failed, each.pressing) for each in report.limits)
                power.take_report(report.node, report.sequence, answers, state.clock.monotonic())
        for report in (each for each in reports if each.term != self._term):
            require_fresh(state.views.inventory)
            if report.node not in state.fleet.row_of:
                raise UnavailableError(f"the scheduler has not yet heard of node {report.node}", reason="STALE_VIEW")
            # A store that was lost or restored can be behind its nodes, which would then ignore all that it orders.
            self._term_seen = max(self._term_seen, report.term)
            power.take_earlier_report(report.node, (each.device_uuid for each in report.limits))

    def _facts(self) -> object:
        fleet = self._state.fleet
        return self._state.commits.next_revision, fleet.facts_version, fleet.power.limits_version

    def _is_due(self) -> bool:
        is_late = self._state.clock.monotonic() - self._round_at >= _ROUND_SECONDS
        return is_late or self._power.has_news or self._seen != self._facts()

    def _may_raise(self) -> bool:
        views = self._state.views
        return self._state.commits.can_commit() and not (views.inventory.is_stale() or views.facility.is_stale())

    async def _begin_term(self) -> bool:
        """Until it knows the nodes and the budgets, it could not tell which cards share power."""
        if not self._may_raise():
            return False
        try:
            term = await self._writer.begin_term(after=self._term_seen)
        except UnavailableError:
            return False
        if self._term:
            self._power.begin_term()
        self._term = term
        return True

    async def _think(self, steps: Steps[T]) -> T:
        state = self._state
        while True:
            began = state.clock.monotonic()
            done = state.slices.slice(steps)
            self._spent_seconds += state.clock.monotonic() - began
            if done:
                return done.value
            await state.slices.rest()

    async def _save(self, raises: Raises | None) -> bool:
        self._saved_at, unsaved = self._state.clock.monotonic(), self._power.take_unsaved(raises)
        try:
            if unsaved:
                await self._writer.save(unsaved)
        except UnavailableError as error:
            self._power.put_back(unsaved)
            log.debug("no power limit rises until it can be stored", extra={"cause": error.message})
            return False
        return True

    def _send(self) -> None:
        for node, (limits, is_awaited) in self._power.take_orders().items():
            order = pb.PowerOrder(node=node, term=self._term, sequence=self._power.sequence, awaits_report=is_awaited)
            for uuid, watts, at_most, lent, tolerated in limits:
                order.limits.add(device_uuid=uuid, watts=watts, at_most=at_most, lent=lent, tolerated_watts=tolerated)
            self._assignments.order_power(order)
