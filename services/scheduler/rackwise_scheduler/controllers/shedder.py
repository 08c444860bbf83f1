"""Brings a domain back under its limit, in rounds: first by lower caps, and then by evictions.

Bookings can be acted on at once. Readings are acted on only once they were taken after the last round took effect,
or one reading would evict job after job.
"""

from functools import partial
from typing import NamedTuple

from rackwise.facts.domains import is_pdu
from rackwise.facts.names import clipped
from rackwise.facts.watts import watts_text
from rackwise.runtime.timing.clock import NS_PER_SECOND
from rackwise.runtime.timing.slices import Steps
from rackwise.v1 import allocation_pb2 as pb
from rackwise.v1.power_pb2 import OVER_BUDGET_ACTION_EVICT, Budget
from rackwise_scheduler.decisions.decider import Decider
from rackwise_scheduler.planner import Fleet, Placement, Reading, shedding
from rackwise_scheduler.state.lifecycle import booked_shards, is_holding, is_stuck
from rackwise_scheduler.state.state import State
from rackwise_scheduler.writer.allocations import AllocationWriter

_CAP_PATIENCE_NS = 15 * NS_PER_SECOND


class _Job(NamedTuple):
    """One that has a shard in the domain."""

    allocation: pb.Allocation
    consumer: shedding.Consumer
    watts: int


class _Round(NamedTuple):
    """The caps to lower, by allocation and device, or else the jobs to evict."""

    caps: dict[str, dict[str, int]]
    victims: list[_Job]
    staying: list[_Job]


_NOTHING = _Round({}, [], [])


class Shedder:
    """Chooses the caps and the evictions that bring a domain under its limit."""

    def __init__(self, state: State, decider: Decider, writer: AllocationWriter, longest_grace_ns: int) -> None:
        self._decider = decider
        self._state, self._writer, self._fleet = state, writer, state.fleet
        self._longest_grace_ns = longest_grace_ns
        # An earlier scheduler may have just shed load, so readings from before the start prove nothing either.
        self._started_ns = state.clock.now_ns()
        self._shed_at_ns: dict[str, int] = {}  # By node: when a round last took effect there.
        self._freed_at_ns: dict[str, int] = {}  # By node: when any job last left.
        self._capped_at_ns: dict[str, int] = {}  # By domain.
        state.allocations.observe(self._apply, from_now=True)
        state.allocations.observe_shards(self._apply_shard)

    def shed(self, budget: Budget, used_watts: int) -> Steps[None]:
        state, domain, latest = self._state, budget.domain, self._state.allocations.latest
        caps, victims, staying = yield from self._decider.think(partial(self._plan, budget))
        for key, of_devices in caps.items():
            if budget == state.views.building.budgets.get(domain) and key in latest and is_holding(latest[key]):
                self._cap(latest[key], of_devices)
            yield
        limit = watts_text(budget.limit_watts)
        message = f"evicted to save power: {domain} had {watts_text(used_watts)} in use against a limit of {limit}"
        if curtailment := state.views.building.curtailed.get(domain):
            message = clipped(f"{message}, under a curtailment" + f" ({curtailment.reason})" * bool(curtailment.reason))
        for key in (job.allocation.id for job in self._still_needed(victims, staying)):
            if budget == state.views.building.budgets.get(domain) and (victim := latest.get(key)):
                grace_ns = min(state.bookings.grace_ns(victim.job), self._longest_grace_ns)
                self._writer.evict(victim, pb.END_REASON_OVER_BUDGET, message, grace_ns)
            yield

    def _plan(self, budget: Budget, decider: Decider, now_ns: int) -> _Round:
        with decider.admission.without_staged(budget.domain):
            return self._round(budget, decider, now_ns)

    def _round(self, budget: Budget, decider: Decider, now_ns: int) -> _Round:
        fleet, domain = decider.admission.fleet, budget.domain
        if domain not in fleet.power.limits:
            return _NOTHING
        staying, leaving = list[_Job](), list[_Job]()
        for holder in fleet.pace.through(decider.admission.holders.on_rows(fleet.power.rows_in.get(domain, ())), 1):
            # On a fork, the job may have ended since.
            allocation = self._state.allocations.latest.get(holder.id) or pb.Allocation(id=holder.id)
            job = _job(fleet, allocation, tuple(holder.placements))
            (leaving if self._is_leaving(allocation, now_ns) else staying).append(job)
        staying.sort(key=lambda job: _order(job, fleet))
        capping = {job.allocation.id for job in fleet.pace.through(staying, 8) if _is_capping(job.allocation)}
        if capping and now_ns - self._capped_at_ns.get(domain, self._started_ns) < _CAP_PATIENCE_NS:
            return _NOTHING
        gone = [job.consumer for job in leaving]
        booked_watts = watts = shedding.booked_excess_watts(fleet, domain, gone)
        if not any(_is_stopping_victim(job.allocation) for job in leaving) and self._has_fresh_readings(fleet, domain):
            watts = max(watts, shedding.metered_excess_watts(fleet, domain, self._shows_the_present))
        if watts <= 0:
            return _NOTHING
        cappable = (job.consumer for job in staying if job.consumer.allocation_id not in capping)
        caps = shedding.lower_caps(fleet, domain, cappable, watts)
        if caps or budget.when_over < OVER_BUDGET_ACTION_EVICT:
            return _Round(caps, [], [])
        preemptible = {
            job.allocation.id: job for job in fleet.pace.through(staying, 16) if job.allocation.job.preemptible
        }
        consumers = [job.consumer for job in preemptible.values()]
        victims = shedding.victims_by_booking(fleet, domain, consumers, gone) if booked_watts > 0 else []
        if not victims and watts > booked_watts:
            # A reading may not say which job draws the excess, so jobs go one at a time.
            victims = [key for key, job in preemptible.items() if job.watts][:1]
        return _Round({}, [preemptible[key] for key in victims], staying)

    def _still_needed(self, victims: list[_Job], staying: list[_Job]) -> list[_Job]:
        """A job that has left while the round was planned spares one of the last victims."""
        stored, chosen = self._state.allocations.latest.stored, {job.consumer.allocation_id for job in victims}
        others = (job for job in staying if job.consumer.allocation_id not in chosen)
        spare_watts = sum(job.watts for job in others if job.consumer.allocation_id not in stored)
        while spare_watts and victims and victims[-1].watts <= spare_watts:
            spare_watts -= victims.pop().watts
        return victims

    def _cap(self, allocation: pb.Allocation, of_devices: dict[str, int]) -> None:
        self._writer.lower_caps(allocation, of_devices)
        for row, _ in filter(None, map(self._fleet.slot_of.get, of_devices)):
            self._capped_at_ns |= dict.fromkeys(self._fleet.power.domains_of[row], self._state.clock.now_ns())

    def _is_leaving(self, allocation: pb.Allocation, now_ns: int) -> bool:
        """As soon as evicting it for power would make it."""
        if allocation.state == pb.ALLOCATION_STATE_EVICTING:
            return allocation.eviction_deadline.ToNanoseconds() <= now_ns + self._longest_grace_ns
        return not is_holding(allocation)

    def _has_fresh_readings(self, fleet: Fleet, domain: str) -> bool:
        since_ns, meters = self._latest(self._shed_at_ns, domain), fleet.pace.through(fleet.meters_in(domain), 8)
        if (lent_at := self._state.power.last_lent_at(domain)) is not None:
            # Until every card is down to its floor, a reading shows watts that the power controller takes back.
            clock = self._state.clock
            lent_at_ns = clock.now_ns() - int((clock.monotonic() - lent_at) * NS_PER_SECOND)
            since_ns = max(since_ns, lent_at_ns + _CAP_PATIENCE_NS)
        return all(reading.silent or reading.taken_at_ns > since_ns for _, reading in meters)

    def _shows_the_present(self, subject: str, reading: Reading) -> bool:
        """A silent meter can never show that shedding has worked, and another may still show a job that has left."""
        fleet = self._fleet
        if is_pdu(subject) and subject in fleet.power.rows_in:
            freed_ns = self._latest(self._freed_at_ns, subject)
        else:
            node = fleet.nodes[fleet.slot_of[subject][0]].name if subject in fleet.slot_of else subject
            freed_ns = self._freed_at_ns.get(node, 0)
        return not reading.silent and reading.taken_at_ns > freed_ns

    def _latest(self, times_ns: dict[str, int], domain: str) -> int:
        nodes = (self._fleet.nodes[row].name for row in self._fleet.power.rows_in.get(domain, ()))
        return max([self._started_ns, *(times_ns.get(node, 0) for node in nodes)])

    def _apply(self, before: pb.Allocation | None, after: pb.Allocation | None) -> None:
        if before is None:
            return
        whole = self._state.allocations.latest.whole
        still = {shard.node: shard for shard in booked_shards(after and whole(after))}
        for shard in booked_shards(whole(before)):
            self._apply_shard(before, shard, still.get(shard.node))

    def _apply_shard(self, allocation: pb.Allocation, before: pb.Shard, after: pb.Shard | None) -> None:
        if freed := after is None or after.state == pb.SHARD_STATE_FREED:
            self._freed_at_ns[before.node] = self._state.clock.now_ns()
        if allocation.end_reason == pb.END_REASON_OVER_BUDGET if freed else before.caps_pending:
            self._shed_at_ns[before.node] = self._state.clock.now_ns()


def _is_stopping_victim(allocation: pb.Allocation) -> bool:
    """One whose reset is failing, or whose node is silent, must not hold up the rest for ever."""
    return allocation.end_reason == pb.END_REASON_OVER_BUDGET and not is_stuck(allocation)


def _is_capping(allocation: pb.Allocation) -> bool:
    return any(shard.caps_pending for shard in allocation.shards)


def _order(job: _Job, fleet: Fleet) -> tuple[int, int, int]:
    """Lowest priority first; then the hungriest, so that fewer have to give; then the newest."""
    fleet.pace.spend_anyway()
    return job.allocation.job.priority, -job.watts, -job.allocation.grant_time.ToNanoseconds()


def _job(fleet: Fleet, allocation: pb.Allocation, placements: tuple[Placement, ...]) -> _Job:
    readings, watts = fleet.draw.gpu_readings, sum(placement.host_watts for placement in placements)
    for share in (share for placement in placements for share in placement.devices):
        watts += max(share.power_watts or 0, readings[share.uuid].watts if share.uuid in readings else 0)
    return _Job(allocation, shedding.Consumer(allocation.id, placements, not allocation.adopted), watts)
