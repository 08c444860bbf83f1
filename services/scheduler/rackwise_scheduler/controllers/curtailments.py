"""Records what each curtailed domain draws, for its report."""

import asyncio
from contextlib import suppress
from typing import NoReturn

from rackwise.errors import UnavailableError
from rackwise.runtime.messages import copy_of
from rackwise.runtime.timing.clock import NS_PER_SECOND, timestamp
from rackwise.v1.facility_pb2 import FacilityFact
from rackwise.v1.power_pb2 import Curtailment
from rackwise.v1.power_sharing_pb2 import GetCurtailmentReportResponse as Report
from rackwise_scheduler.planner import measured_watts
from rackwise_scheduler.spec import curtailment_reports as reports
from rackwise_scheduler.state.state import State
from rackwise_scheduler.writer.power_limits import PowerLimitWriter

_LOOK_SECONDS = 1.0
_SAVE_SECONDS = 10.0
_BEFORE_NS = 5 * NS_PER_SECOND


class Curtailments:
    """Samples a domain from just before its limits fall until its curtailment ends."""

    def __init__(self, state: State, writer: PowerLimitWriter) -> None:
        self._state, self._building, self._writer = state, state.views.building, writer
        self._open: dict[str, Report] = {}
        self._unsaved: set[str] = set()
        self._saved_at = float("-inf")
        self._building.observe(self._apply)

    async def run(self) -> NoReturn:
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            with suppress(UnavailableError):
                await self.sample()

    async def sample(self) -> None:
        views, now_ns = self._state.views, self._state.clock.now_ns()
        until_ns = now_ns + self._building.curtailment_lead_ns + _BEFORE_NS
        under_way = [
            each
            for each in self._building.curtailments.values()
            if each.start_time.ToNanoseconds() <= until_ns and now_ns < each.end_time.ToNanoseconds()
        ]
        for curtailment in () if views.inventory.is_stale() or views.facility.is_stale() else under_way:
            if curtailment.id not in self._open:
                self._open[curtailment.id] = await self._writer.report(curtailment.id)
            if reports.is_due(curtailment, self._open[curtailment.id], now_ns):
                await self._add_sample(curtailment, self._open[curtailment.id])
        ended = self._open.keys() - {each.id for each in under_way}
        if ended or self._state.clock.monotonic() - self._saved_at >= _SAVE_SECONDS:
            await self.save()
            for key in ended:
                del self._open[key]

    async def save(self) -> None:
        self._saved_at, keys, stored = self._state.clock.monotonic(), set(self._unsaved), self._building.curtailments
        if keys:
            await self._writer.save_reports({key: self._open.get(key) if key in stored else None for key in keys})
            self._unsaved -= keys

    async def report(self, curtailment: Curtailment) -> Report:
        report = copy_of(self._open.get(curtailment.id) or await self._writer.report(curtailment.id))
        return reports.with_figures(curtailment, report, self._state.clock.now_ns())

    async def _add_sample(self, curtailment: Curtailment, report: Report) -> None:
        state, domain = self._state, curtailment.domain
        watts, is_estimate = await state.slices.run("", measured_watts(state.fleet, domain, state.power.limit_of))
        report.samples.add(
            time=timestamp(state.clock.now_ns()),
            draw_watts=watts,
            enforced_watts=state.power.enforced_watts(domain),
            estimated=is_estimate,
        )
        self._unsaved.add(curtailment.id)

    def _apply(self, before: FacilityFact | None, after: FacilityFact | None) -> None:
        if before is not None and after is None and before.curtailment.id:
            self._unsaved.add(before.curtailment.id)
