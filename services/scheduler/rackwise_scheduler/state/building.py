"""The scheduler's mirror of facility, and how its budgets, holds, outages and readings reach the fleet."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import grpc

from rackwise.facts.names import clipped
from rackwise.facts.watts import DEFAULT_FLOOR_PERCENT
from rackwise.runtime.messages import copy_of
from rackwise.runtime.timing.clock import Clock
from rackwise.runtime.timing.timers import Timers
from rackwise.runtime.watch.facility_facts import fact_key, has_begun, has_ended
from rackwise.runtime.watch.mirror import Mirror
from rackwise.v1 import power_pb2 as pb
from rackwise.v1.facility_pb2 import FacilityFact, WatchFacilityRequest, WatchFacilityResponse
from rackwise.v1.facility_pb2_grpc import FacilityServiceStub
from rackwise_scheduler.planner import Limit, Reading, Updates
from rackwise_scheduler.spec.drain_terms import planned_drain_of

K = TypeVar("K")
V = TypeVar("V")


class Building(Mirror[FacilityFact]):
    def __init__(self, channel: grpc.aio.Channel, planner: Updates, clock: Clock) -> None:
        self.facility = facility = FacilityServiceStub(channel)
        super().__init__(
            "facility",
            lambda start: facility.WatchFacility(WatchFacilityRequest(start=start)),
            lambda change: change.fact,
            fact_key,
        )
        self.budgets: dict[str, pb.Budget] = {}
        """As they are in force, with any curtailment."""
        self.curtailments: dict[str, pb.Curtailment] = {}
        self.curtailed: dict[str, pb.Curtailment] = {}
        """By domain, the one that sets its limit now."""
        self.curtailment_lead_ns = 0
        self.outages: dict[str, pb.FeedOutage] = {}
        self.meter_reports = 0
        self.drains: dict[str, list[pb.Hold]] = {}
        """By domain, the drains that are in force."""
        self.holds_judged = 0
        self.on_change: Callable[[], None] = lambda: None
        """Runs before a change is acknowledged, so that a drain has begun when its call returns."""
        self._planner, self._clock = planner, clock
        self._holds: dict[str, dict[str, pb.Hold]] = {}
        self._given: dict[str, pb.Budget] = {}
        self._curtailments_of: dict[str, dict[str, pb.Curtailment]] = {}
        self._turns = Timers()  # For each domain, when one of its holds next begins or ends.
        self._budget_turns = Timers()  # The same for its curtailments.
        self._judged_at_ns = 0
        self._readings: dict[tuple[int, str], Reading] = {}
        self.observe(self._apply)

    def receive(self, response: WatchFacilityResponse) -> None:
        self._apply_meters(response)
        self.meter_reports += bool(self.budgets and (response.meters or response.all_meters))
        super().receive(response)
        if response.changes:
            self.on_change()

    def advance(self, now_ns: int) -> bool:
        """Begins and ends the holds and curtailments that are due, and says whether any holds were."""
        due, budgets_due = self._turns.pop_due(now_ns), self._budget_turns.pop_due(now_ns)
        if now_ns < self._judged_at_ns:  # The clock was set back, so one that had ended may be in force again.
            due, budgets_due, self._judged_at_ns = list(self._holds), list(self._curtailments_of), now_ns
        for domain in due:
            self._judge_holds(domain, now_ns)
        for domain in budgets_due:
            self._judge_budget(domain, now_ns)
        return bool(due)

    def _apply(self, before: FacilityFact | None, after: FacilityFact | None) -> None:
        fact = after or before
        assert fact is not None
        if domain := fact.budget.domain:
            _keep(self._given, domain, after.budget if after else None)
            self._judge_budget(domain, self._clock.now_ns())
        elif domain := fact.curtailment.domain:
            for by_id in (self.curtailments, self._curtailments_of.setdefault(domain, {})):
                _keep(by_id, fact.curtailment.id, after.curtailment if after else None)
            self._judge_budget(domain, self._clock.now_ns())
        elif domain := fact.outage.domain:
            outage = _keep(self.outages, domain, after.outage if after else None)
            self._planner.set_feed(domain, outage.reason if outage else None)
        elif domain := fact.hold.domain:
            hold, now_ns = copy_of(after.hold) if after else None, self._clock.now_ns()
            if hold and not hold.HasField("create_time"):
                hold.create_time.FromNanoseconds(now_ns)  # Older stores lack it, and a drain's pacing is timed from it.
            _keep(self._holds.setdefault(domain, {}), fact_key(fact), hold)
            self._judge_holds(domain, now_ns)

    def _judge_budget(self, domain: str, now_ns: int) -> None:
        """A curtailment takes hold early, so that the draw has fallen by its start."""
        budget, lowest, turns_ns = self._given.get(domain), None, list[int]()
        for each in self._curtailments_of.get(domain, {}).values():
            self._judged_at_ns = max(self._judged_at_ns, now_ns)
            from_ns, until_ns = (
                each.start_time.ToNanoseconds() - self.curtailment_lead_ns,
                each.end_time.ToNanoseconds(),
            )
            turns_ns += [time_ns for time_ns in (from_ns, until_ns) if time_ns > now_ns]
            if budget and from_ns <= now_ns < until_ns and each.limit_watts < budget.limit_watts:
                budget, lowest = copy_of(budget), each
                budget.cap_watts, budget.limit_watts = each.cap_watts, each.limit_watts
                budget.when_over = pb.OVER_BUDGET_ACTION_EVICT
        if turns_ns:
            self._budget_turns.set(domain, min(turns_ns))
        _keep(self.curtailed, domain, lowest)
        if budget != self.budgets.get(domain):
            _keep(self.budgets, domain, budget)
            self._planner.set_limit(domain, _limit_of(budget) if budget else None)

    def _judge_holds(self, domain: str, now_ns: int) -> None:
        holds, self._judged_at_ns = list(self._holds.get(domain, {}).values()), max(self._judged_at_ns, now_ns)
        in_force = [hold for hold in holds if has_begun(hold, now_ns) and not has_ended(hold, now_ns)]
        self.holds_judged += 1
        reasons = clipped("; ".join(dict.fromkeys(hold.reason for hold in in_force if hold.reason)))
        self._planner.set_hold(domain, reasons if in_force else None)
        _keep(self.drains, domain, [hold for hold in in_force if hold.drain] or None)
        planned = (planned_drain_of(hold) for hold in holds if hold.drain and not has_begun(hold, now_ns))
        self._planner.set_planned_drain(domain, min(planned, key=lambda drain: drain.start_ns, default=None))
        times_ns = (time.ToNanoseconds() for hold in holds for time in (hold.start_time, hold.end_time))
        if coming := [time_ns for time_ns in times_ns if time_ns > now_ns]:
            self._turns.set(domain, min(coming))
        if not holds:
            self._holds.pop(domain, None)

    def _apply_meters(self, response: WatchFacilityResponse) -> None:
        changes: dict[tuple[int, str], Reading | None] = dict.fromkeys(self._readings) if response.all_meters else {}
        for meter in response.meters:
            key, reading = (
                (meter.kind, meter.subject),
                Reading(meter.watts, meter.read_time.ToNanoseconds(), meter.silent),
            )
            known = self._readings.get(key)
            # After a crash, facility may have gone back to its last checkpoint.
            stale = known is not None and known.taken_at_ns > reading.taken_at_ns
            changes[key] = replace(known, silent=meter.silent) if known and stale else reading
        by_kind: dict[int, dict[str, Reading | None]] = {kind: {} for kind in pb.MeterKind.values()}
        for (kind, subject), changed in changes.items():
            by_kind[kind][subject] = _keep(self._readings, (kind, subject), changed)
        self._planner.set_readings(by_kind[pb.METER_KIND_GPU], by_kind[pb.METER_KIND_HOST])
        for pdu, of_pdu in by_kind[pb.METER_KIND_PDU].items():
            self._planner.set_pdu_reading(pdu, of_pdu)


def _limit_of(budget: pb.Budget) -> Limit:
    floor_percent = budget.floor_percent or DEFAULT_FLOOR_PERCENT if budget.share_power else 0
    return Limit(budget.limit_watts, budget.cap_watts, budget.margin_percent, floor_percent)


def _keep(values: dict[K, V], key: K, value: V | None) -> V | None:
    if value is None:
        values.pop(key, None)
    else:
        values[key] = value
    return value
