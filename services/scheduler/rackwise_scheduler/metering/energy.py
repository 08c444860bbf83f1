"""Adds up the readings of whole cards, and the time that cards were held back, for each line and hour.

A share of a card has no reading of its own.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from rackwise.v1.allocation_pb2 import Allocation
from rackwise.v1.job_pb2 import SHARING_MODE_EXCLUSIVE
from rackwise.v1.usage_pb2 import UsageDay
from rackwise_scheduler.metering.amounts import HOUR_MS
from rackwise_scheduler.metering.lines import milliseconds
from rackwise_scheduler.metering.store import energy_key
from rackwise_scheduler.state.lifecycle import is_holding
from rackwise_scheduler.state.state import State

# One reading speaks for no longer than this. The time before that is estimated.
_LONGEST_GAP_MS = 120_000


@dataclass(slots=True)
class _Cards:
    model: str
    site: str
    uuids: list[str]
    granted_at_ns: int
    counted_until_ms: int


class Energy:
    """Counts the energy that each allocation's whole cards were measured to draw."""

    def __init__(self, state: State) -> None:
        self.unsaved: dict[str, UsageDay] = {}
        self._state, self._readings = state, state.fleet.draw.gpu_readings
        self._started_ms = state.clock.now_ns() // 10**6
        self._cards: dict[str, list[_Cards]] = {}
        state.allocations.observe(self._apply, from_now=True)

    def sample(self) -> int:
        """Counts everything up to now, and gives that time."""
        latest, now_ms = self._state.allocations.latest.stored, self._state.clock.now_ns() // 10**6
        for allocation in latest.values() if self._readings else ():
            if is_holding(allocation):
                self._count(allocation, now_ms)
        for key, by_model in self._state.power.held_back.take_all(latest).items():
            if key in latest and is_holding(latest[key]):
                self._add_held_back(key, by_model, now_ms)
        self._cards = {key: cards for key, cards in self._cards.items() if key in latest}
        return now_ms

    def _apply(self, before: Allocation | None, after: Allocation | None) -> None:
        if self._readings and before is not None and is_holding(before) and not (after and is_holding(after)):
            self._count(before, now_ms := self._state.clock.now_ns() // 10**6)
            self._add_held_back(before.id, self._state.power.held_back.take(before.id), now_ms)

    def _add_held_back(self, allocation_id: str, by_model: Mapping[str, int], now_ms: int) -> None:
        if now_ms <= self._state.billing.closed_until_ms:
            return
        day, hour = divmod((now_ms - 1) // HOUR_MS, 24)
        for model, gpu_milli_ms in by_model.items():
            record = self.unsaved.setdefault(energy_key(allocation_id, day, model), UsageDay())
            record.hours[hour].held_back_gpu_milli_ms += gpu_milli_ms

    def _count(self, allocation: Allocation, now_ms: int) -> None:
        if allocation.id not in self._cards:
            self._cards[allocation.id] = self._whole_cards(allocation)
        for cards in () if self._state.views.facility.is_stale() else self._cards[allocation.id]:
            readings = [reading for uuid in cards.uuids if (reading := self._readings.get(uuid))]
            if len(readings) < len(cards.uuids) or any(
                reading.silent or reading.taken_at_ns < cards.granted_at_ns for reading in readings
            ):
                continue
            watts = sum(each.watts for each in readings)
            time_ms = max(cards.counted_until_ms, now_ms - _LONGEST_GAP_MS, self._state.billing.closed_until_ms)
            while time_ms < now_ms:
                day, hour = divmod(time_ms // HOUR_MS, 24)
                step_ms = min(now_ms - time_ms, HOUR_MS - time_ms % HOUR_MS)
                record = self.unsaved.setdefault(energy_key(allocation.id, day, cards.model, cards.site), UsageDay())
                record.measured_ms[hour] += step_ms
                record.hours[hour].measured_millijoules += watts * step_ms
                time_ms += step_ms
            cards.counted_until_ms = time_ms

    def _whole_cards(self, allocation: Allocation) -> list[_Cards]:
        uuids: dict[tuple[str, str], list[str]] = {}
        for shard in allocation.shards:
            for device in shard.devices:
                if device.mode == SHARING_MODE_EXCLUSIVE:
                    uuids.setdefault((device.model, shard.site), []).append(device.uuid)
        since = allocation.grant_time.ToNanoseconds(), max(milliseconds(allocation.grant_time), self._started_ms)
        return [_Cards(model, site, each, *since) for (model, site), each in uuids.items()]
