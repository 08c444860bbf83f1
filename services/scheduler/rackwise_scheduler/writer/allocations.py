"""Every change to an allocation after it was granted or queued."""

import re
import secrets
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from rackwise.runtime.messages import copy_of
from rackwise.v1 import allocation_pb2 as pb
from rackwise_scheduler.state import lifecycle
from rackwise_scheduler.state.job_power import power_share
from rackwise_scheduler.state.state import State
from rackwise_scheduler.store.tables import Store, shard_key
from rackwise_scheduler.writer.actor import as_scheduler
from rackwise_scheduler.writer.ended_requests import EndedRequests


def _random_parts() -> Iterator[str]:
    """Many at a time, since each call to the kernel hands the GIL to another thread."""
    while True:
        yield from re.findall(".{8}", secrets.token_hex(512))


@dataclass(frozen=True, slots=True)
class AllocationWriter:
    """Ends, evicts and annotates the allocations that exist."""

    _store: Store
    _state: State
    _ended_requests: EndedRequests
    _random_parts: Iterator[str] = field(default_factory=_random_parts)

    def end(
        self,
        allocation: pb.Allocation,
        reason: "pb.EndReason.ValueType",
        message: str = "",
        *,
        final: bool = False,
        by: str = "",
    ) -> pb.Allocation:
        """With `final`, the job is not queued again, or if it already has been, that allocation ends too."""
        after = lifecycle.ended(allocation, reason, message, self._state.clock.now_ns())
        if after is None:
            if final and (queued_again := self._state.allocations.latest.get(allocation.successor_id)):
                self.end(queued_again, reason, message, final=True, by=by)
            return allocation
        if allocation.state != pb.ALLOCATION_STATE_EVICTING:
            after.ended_by = by
        successor = None if final else lifecycle.successor(after)
        if successor is None:
            return self._put_ended(after)
        successor.id = after.successor_id = self.new_id()
        self._put_ended(after)
        with as_scheduler():
            self.put(successor, "allocation.requeued")
        return after

    def evict(
        self,
        allocation: pb.Allocation,
        reason: "pb.EndReason.ValueType",
        message: str,
        grace_ns: int | None = None,
        *,
        by: str = "",
    ) -> pb.Allocation:
        if allocation.state == pb.ALLOCATION_STATE_PENDING:
            return self.end(allocation, reason, message, final=True, by=by)
        if grace_ns is None:
            grace_ns = self._state.bookings.grace_ns(allocation.job)
        after = lifecycle.evicting(allocation, reason, message, self._state.clock.now_ns(), grace_ns)
        if after is None:
            return allocation
        after.ended_by = by
        self.put(after, "allocation.evicting")
        return after if grace_ns else self.end(after, reason)

    def restart_grace(self, allocation: pb.Allocation) -> None:
        self.put(lifecycle.with_grace_from(allocation, self._state.clock.now_ns()), "allocation.evicting")

    def doubt(self, allocation: pb.Allocation, backup_time_ns: int) -> None:
        if after := lifecycle.unconfirmed(allocation, backup_time_ns):
            self.put(after, "allocation.unconfirmed")

    def confirm(self, allocation: pb.Allocation) -> pb.Allocation:
        """Takes it whole, or as stored."""
        if not (lifecycle.is_holding(allocation) and lifecycle.is_unconfirmed(allocation)):
            return allocation  # A pending one stays unconfirmed, since it may turn out to be running already.
        after = copy_of(self._state.allocations.latest[allocation.id])
        after.ClearField("unconfirmed_time")
        return self.put(after, "allocation.confirmed")

    def set_holders_lease(self, allocation: pb.Allocation, lease_ns: int) -> pb.Allocation:
        after = lifecycle.with_holders_lease(allocation, lease_ns)
        return self.put(after, "allocation.leased") if after else allocation

    def force_release(self, allocation: pb.Allocation, message: str, *, by: str = "") -> pb.Allocation:
        if allocation.state == pb.ALLOCATION_STATE_RELEASED:
            return allocation
        after = lifecycle.forced(allocation, message, self._state.clock.now_ns())
        after.ended_by = by
        return self._put_ended(after)

    def lower_caps(self, allocation: pb.Allocation, caps_watts: Mapping[str, int]) -> None:
        self.put(lifecycle.with_lower_caps(allocation, caps_watts), "allocation.capping")

    def set_alerts(self, allocation: pb.Allocation, alerts: list[str]) -> None:
        if alerts != list(allocation.alerts):
            after = copy_of(allocation)
            after.alerts[:] = alerts
            self.put(after, "allocation.alerted" if alerts else "allocation.recovered")

    def set_idle_warning(self, allocation: pb.Allocation, warning: pb.IdleWarning | None) -> pb.Allocation:
        if warning == (allocation.idle_warning if allocation.HasField("idle_warning") else None):
            return allocation
        after = copy_of(allocation)
        after.ClearField("idle_warning")
        if warning is not None:
            after.idle_warning.CopyFrom(warning)
        return self.put(after, "allocation.idle" if warning else "allocation.not_idle")

    def new_id(self) -> str:
        """Ids sort by age. The random part keeps them unique after a commit is taken back."""
        return f"a{self._store.journal.next_revision:09x}-{next(self._random_parts)}"

    def _put_ended(self, allocation: pb.Allocation) -> pb.Allocation:
        self._ended_requests.remember(allocation)
        if not allocation.HasField("power") and (share := power_share(self._state.power, allocation)):
            allocation.power.CopyFrom(share)
        return self.put(allocation, f"allocation.{lifecycle.state_name(allocation)}")

    def put(self, allocation: pb.Allocation, action: str) -> pb.Allocation:
        """Takes a whole allocation, which has all that its shards' own records say, and so replaces them."""
        store, allocation.revision = self._store, self._store.journal.next_revision
        if (closed_ms := self._state.billing.closed_until_ms) * 10**6 > self._state.clock.now_ns():
            lifecycle.meter_outside(allocation, store.allocations.latest.get(allocation.id), closed_ms)
        keys = (shard_key(allocation.id, rank) for rank in range(len(allocation.shards)))
        absorbed = [(store.shards, key) for key in keys if key in store.shards.latest]
        store.journal.put(store.allocations, allocation, action, absorbed=absorbed)
        return allocation
