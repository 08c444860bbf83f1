"""Raises an alarm for a domain that is over its limit and, if its budget says so, sheds load there."""

import logging
from collections.abc import Sequence

from rackwise.facts.watts import watts_text
from rackwise.runtime.clock import NS_PER_SECOND, timestamp
from rackwise.runtime.metrics import meter
from rackwise.v1 import allocation_pb2 as pb
from rackwise.v1 import power_pb2
from rackwise_scheduler.lifecycle import booked_shards
from rackwise_scheduler.planner.decision import Placement
from rackwise_scheduler.planner.power import shedding
from rackwise_scheduler.state.bookings import placements_of
from rackwise_scheduler.writer import Writer

log = logging.getLogger(__name__)

_CHECK_SECONDS = 1.0
_CAP_PATIENCE_NS = 15 * NS_PER_SECOND
_over_watts = meter.create_gauge("rackwise.power.over_budget", "W", "How far a domain is over its limit.")
_alarms = meter.create_counter("rackwise.power.alarms", description="Times that a domain has gone over its limit.")


class Overload:
    def __init__(self, writer: Writer) -> None:
        self._writer, self._fleet = writer, writer.planner.fleet
        self._checked_at = float("-inf")
        # An earlier scheduler may have just shed load, so readings from before the start prove nothing either.
        self._started_ns = writer.clock.now_ns()
        self._shed_at_ns: dict[str, int] = {}
        self._capped_at_ns: dict[str, int] = {}

    def tick(self) -> None:
        writer, power, now = self._writer, self._fleet.power, self._writer.clock.monotonic()
        if now - self._checked_at < _CHECK_SECONDS or not writer.journal.can_commit():
            return
        self._checked_at = now
        if writer.views.inventory.is_stale() or writer.views.facility.is_stale():
            return
        suspects = {domain for domain, limit in power.limits.items() if power.used_watts(domain) > limit.watts}
        # Innermost first, since what is shed in a rack also counts for its row.
        for domain in sorted(
            suspects.union(writer.alarms.latest), key=lambda each: (len(power.rows_in.get(each, ())), each)
        ):
            used_watts = shedding.settled_watts(self._fleet, domain) if domain in suspects else 0
            if domain in suspects and used_watts > power.limits[domain].watts:
                self._raise_alarm(domain, used_watts)
                self._shed(domain, writer.views.building.budgets[domain].when_over, used_watts)
            elif domain in writer.alarms.latest:
                writer.end_alarm(domain)
                _over_watts.set(0, {"domain": domain})
                log.info("a domain is within its budget again", extra={"domain": domain})

    def _raise_alarm(self, domain: str, used_watts: int) -> None:
        limit_watts = self._fleet.power.limits[domain].watts
        _over_watts.set(used_watts - limit_watts, {"domain": domain})
        if domain not in self._writer.alarms.latest:
            now = timestamp(self._writer.clock.now_ns())
            self._writer.raise_alarm(
                power_pb2.PowerAlarm(domain=domain, used_watts=used_watts, limit_watts=limit_watts, create_time=now)
            )
            _alarms.add(1, {"domain": domain})
            log.warning(
                "a domain is over its budget",
                extra={"domain": domain, "used_watts": used_watts, "limit_watts": limit_watts},
            )

    def _shed(self, domain: str, action: "power_pb2.OverBudgetAction.ValueType", used_watts: int) -> None:
        """One round. Bookings can be acted on at once; readings only once they show the last round's effect."""
        if action < power_pb2.OVER_BUDGET_ACTION_CAP:
            return
        writer, fleet, now_ns = self._writer, self._fleet, self._writer.clock.now_ns()
        allocations = writer.bookings.in_domain(domain)
        active = sorted((each for each in allocations if each.state == pb.ALLOCATION_STATE_ACTIVE), key=self._order)
        leaving = [each for each in allocations if each.state != pb.ALLOCATION_STATE_ACTIVE]
        capping = {each.id for each in active if any(shard.caps_pending for shard in each.shards)}
        if capping and now_ns - self._capped_at_ns.get(domain, self._started_ns) < _CAP_PATIENCE_NS:
            self._shed_at_ns[domain] = now_ns
            return
        if stopping := any(map(_will_stop, leaving)):
            self._shed_at_ns[domain] = now_ns
        gone = list(map(_holder, leaving))
        booked_watts = shedding.booked_excess_watts(fleet, domain, gone)
        since_ns = self._shed_at_ns.get(domain, self._started_ns)
        fresh = all(reading.silent or reading.taken_at_ns > since_ns for _, reading in fleet.meters_in(domain))
        watts = max(booked_watts, shedding.metered_excess_watts(fleet, domain) if fresh and not stopping else 0)
        if watts <= 0:
            return
        holders = {each.id: _holder(each) for each in active}
        caps = shedding.lower_caps(
            fleet, domain, [holder for key, holder in holders.items() if key not in capping], watts
        )
        for allocation_id, of_devices in caps.items():
            writer.lower_caps(writer.allocations.latest[allocation_id], of_devices)
            self._shed_at_ns[domain] = self._capped_at_ns[domain] = now_ns
        if caps or action < power_pb2.OVER_BUDGET_ACTION_EVICT:
            return
        preemptible = [holders[each.id] for each in active if each.job.preemptible]
        # A reading does not say which job draws the excess, so for that, jobs go one at a time.
        victims = shedding.victims_by_booking(fleet, domain, preemptible, gone) if booked_watts > 0 else []
        if not victims and watts > booked_watts:
            victims = [holder.allocation_id for holder in preemptible if self._watts(holder.placements)][:1]
        limit = watts_text(fleet.power.limits[domain].watts)
        for allocation_id in victims:
            message = f"{domain} has {watts_text(used_watts)} in use against a limit of {limit}"
            writer.evict(writer.allocations.latest[allocation_id], pb.END_REASON_OVER_BUDGET, message)
            self._shed_at_ns[domain] = now_ns

    def _order(self, allocation: pb.Allocation) -> tuple[int, int, int]:
        """Lowest priority first; then the hungriest, so that fewer have to give; then the newest."""
        return allocation.job.priority, -self._watts(placements_of(allocation)), -allocation.create_time.ToNanoseconds()

    def _watts(self, placements: Sequence[Placement]) -> int:
        readings = self._fleet.draw.gpu_readings
        watts = sum(placement.host_watts for placement in placements)
        for share in (share for placement in placements for share in placement.devices):
            watts += max(share.power_watts or 0, readings[share.uuid].watts if share.uuid in readings else 0)
        return watts


def _will_stop(allocation: pb.Allocation) -> bool:
    """One whose reset is failing, or whose node is silent, must not hold up the rest for ever."""
    stuck = bool(allocation.alerts) or any(shard.reset_error for shard in allocation.shards)
    return allocation.state == pb.ALLOCATION_STATE_EVICTING or not stuck


def _holder(allocation: pb.Allocation) -> shedding.Holder:
    claimed = frozenset(shard.node for shard in booked_shards(allocation) if shard.state == pb.SHARD_STATE_CLAIMED)
    return shedding.Holder(allocation.id, placements_of(allocation), claimed, allocation.job.min_gpu_watts)
