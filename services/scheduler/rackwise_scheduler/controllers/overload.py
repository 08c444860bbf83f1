"""Raises an alarm for a domain that is over its limit, and has load shed there."""

import logging

from rackwise.runtime.timing.clock import timestamp
from rackwise.runtime.timing.slices import Steps
from rackwise.v1 import power_pb2
from rackwise_scheduler.controllers.shedder import Shedder
from rackwise_scheduler.decisions.decider import Decider
from rackwise_scheduler.metrics import count_alarm
from rackwise_scheduler.planner import Fleet, shedding
from rackwise_scheduler.state.state import State
from rackwise_scheduler.writer.findings import FindingsWriter

log = logging.getLogger(__name__)

_CHECK_SECONDS = 1.0


class Overload:
    """Watches each domain's use against its power limit."""

    def __init__(self, state: State, decider: Decider, writer: FindingsWriter, shedder: Shedder) -> None:
        self._decider = decider
        self._state, self._writer, self._fleet, self._shedder = state, writer, state.fleet, shedder
        self._checked_at = float("-inf")
        # Each budget as it was when its domain last fitted it, or at this scheduler's first look.
        self._earlier: dict[str, power_pb2.Budget] | None = None

    def steps(self) -> Steps[None]:
        """Each domain that may be over is looked at about once a second."""
        state, now = self._state, self._state.clock.monotonic()
        if now - self._checked_at < _CHECK_SECONDS or not self._can_judge():
            return
        self._checked_at, power, suspects = now, self._fleet.power, set(state.alarms.latest)
        suspects |= state.power.stuck_over(now)
        budgets = dict(state.views.building.budgets)
        for domain in budgets:
            if self._may_be_over(domain):
                suspects.add(domain)
            yield
        self._remember_budgets(budgets, suspects)
        # Innermost first, since what is shed in a rack also counts for its row.
        for domain in sorted(suspects, key=lambda each: (len(power.rows_in.get(each, ())), each)):
            if self._can_judge():
                yield from self._check(domain)
            yield

    def _can_judge(self) -> bool:
        views = self._state.views
        return self._state.commits.can_commit() and not (views.inventory.is_stale() or views.facility.is_stale())

    def _remember_budgets(self, budgets: dict[str, power_pb2.Budget], suspects: set[str]) -> None:
        earlier = budgets if self._earlier is None else self._earlier
        self._earlier = dict(budgets)
        for domain in suspects:
            if self._earlier.pop(domain, None) and domain in earlier:
                self._earlier[domain] = earlier[domain]

    def _may_be_over(self, domain: str) -> bool:
        power = self._fleet.power
        return domain in power.limits and power.used_watts(domain) > power.limits[domain].watts

    def _check(self, domain: str) -> Steps[None]:
        def judge(decider: Decider, _now_ns: int) -> tuple[int, bool]:
            fleet = decider.admission.fleet
            with decider.admission.without_staged(domain):
                used_watts = shedding.settled_watts(fleet, domain)
                sheds = budget and used_watts > budget.limit_watts and self._calls_for_shedding(fleet, budget)
            return used_watts, bool(sheds)

        state, budget = self._state, self._state.views.building.budgets.get(domain)
        used_watts, sheds = (yield from self._decider.think(judge)) if self._may_be_over(domain) else (0, False)
        if budget != state.views.building.budgets.get(domain):
            return
        if domain in state.power.stuck_over(state.clock.monotonic()):  # Nothing is shed for limits that will not fall.
            used_watts = max(used_watts, state.power.enforced_watts(domain))
        if budget and used_watts > budget.limit_watts:
            self._raise_alarm(domain, used_watts)
            if sheds:
                yield from self._shedder.shed(budget, used_watts)
        elif domain in state.alarms.latest:
            self._writer.end_alarm(state.alarms.latest[domain])
            log.info("a domain is within its budget again", extra={"domain": domain})

    def _calls_for_shedding(self, fleet: Fleet, budget: power_pb2.Budget) -> bool:
        """A guess that appears, as with an upgrade or a new host, shows no more load than there was before."""
        if budget.when_over < power_pb2.OVER_BUDGET_ACTION_CAP:
            return False
        earlier = (self._earlier or {}).get(budget.domain)
        if earlier is None or budget.limit_watts < earlier.limit_watts or budget.when_over > earlier.when_over:
            return True
        return shedding.known_watts(fleet, budget.domain) > budget.limit_watts

    def _raise_alarm(self, domain: str, used_watts: int) -> None:
        limit_watts = self._fleet.power.limits[domain].watts
        if domain not in self._state.alarms.latest:
            now = timestamp(self._state.clock.now_ns())
            self._writer.raise_alarm(
                power_pb2.PowerAlarm(domain=domain, used_watts=used_watts, limit_watts=limit_watts, create_time=now)
            )
            count_alarm(domain)
            log.warning(
                "a domain is over its budget",
                extra={"domain": domain, "used_watts": used_watts, "limit_watts": limit_watts},
            )
