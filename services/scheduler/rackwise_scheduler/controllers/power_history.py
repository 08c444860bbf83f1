"""Samples every domain's power, and keeps the last hours of it in memory."""

import asyncio
from contextlib import suppress
from math import isnan, nan
from typing import NamedTuple, NoReturn

from rackwise.errors import UnavailableError
from rackwise.runtime.timing.clock import NS_PER_SECOND
from rackwise.runtime.timing.slices import Steps
from rackwise.v1.power_sharing_pb2 import GetPowerHistoryResponse
from rackwise_scheduler.planner import measured_watts
from rackwise_scheduler.spec.time_series import TIERS, TimeSeries, tier_for
from rackwise_scheduler.state.state import State

MOST_DOMAINS = 5000
"""Each takes 10 KiB. Those with a budget come first."""
MOST_NODES_OF_A_POINT = 32
_STEP_NS = TIERS[0].step_seconds * NS_PER_SECOND


class _Sample(NamedTuple):
    draw_watts: float
    estimated: float
    used_watts: float
    enforced_watts: float
    limit_watts: float


class PowerHistory:
    """Each domain's draw, bookings and limit, and the limits of each node that shares power."""

    def __init__(self, state: State) -> None:
        self._state, self._fleet = state, state.fleet
        self._domains, self._nodes = TimeSeries(len(_Sample._fields)), TimeSeries(1)

    async def run(self) -> NoReturn:
        state = self._state
        while True:
            # Early in the next step, so that drift never leaves one out.
            await asyncio.sleep((_STEP_NS * 1.1 - state.clock.now_ns() % _STEP_NS) / NS_PER_SECOND)
            steps = self.sample()
            with suppress(UnavailableError):
                while not state.slices.slice(steps):
                    await state.slices.rest()

    def sample(self) -> Steps[None]:
        state, power = self._state, self._fleet.power
        if state.views.inventory.is_stale() or state.views.facility.is_stale():
            return
        time, shared = state.clock.now_ns() // NS_PER_SECOND, state.power.limits_by_row()
        samples, by_row = dict[str, _Sample](), dict[int, tuple[int, bool]]()
        domains = [domain for domain, rows in power.rows_in.items() if rows]
        for domain in sorted(domains, key=lambda each: each not in power.limits)[:MOST_DOMAINS]:
            watts, is_estimate = yield from measured_watts(self._fleet, domain, state.power.limit_of, by_row)
            used_watts, limit = power.used_watts(domain), power.limits.get(domain)
            if limit:
                enforced_watts = state.power.enforced_watts(domain)
            else:  # The controller counts only the domains that have a budget.
                enforced_watts = used_watts + sum(shared[row][1] for row in shared.keys() & power.rows_in[domain])
            samples[domain] = _Sample(watts, is_estimate, used_watts, enforced_watts, limit.watts if limit else nan)
            yield
        self._domains.record(time, samples)
        yield
        self._nodes.record(time, {self._fleet.nodes[row].name: [watts] for row, (watts, _) in shared.items()})

    def of(self, domain: str, span_seconds: int) -> GetPowerHistoryResponse:
        now = self._state.clock.now_ns() // NS_PER_SECOND
        nodes = [self._fleet.nodes[row] for row in self._fleet.power.rows_in.get(domain, ())]
        response = GetPowerHistoryResponse(simulated=any(node.simulated for node in nodes))
        response.step.seconds = tier_for(span_seconds).step_seconds
        if domain in self._domains.began_at:
            response.start_time.seconds = self._domains.began_at[domain]
        sharing = [node.name for node in nodes if node.name in self._nodes.began_at]
        named = sharing if len(sharing) <= MOST_NODES_OF_A_POINT else []
        limits = {name: self._nodes.read(name, now, span_seconds) for name in named}
        for time, figures in self._domains.read(domain, now, span_seconds).items():
            sample = _Sample(*figures)
            response.points.add(
                draw_watts=int(sample.draw_watts),
                estimated=bool(sample.estimated),
                used_watts=int(sample.used_watts),
                enforced_watts=int(sample.enforced_watts),
                limit_watts=None if isnan(sample.limit_watts) else int(sample.limit_watts),
                node_limit_watts={name: int(of[time][0]) for name, of in limits.items() if time in of},
            ).time.seconds = time
        return response
