"""What a node has done with its shard."""

from dataclasses import dataclass

from rackwise.errors import FailedPreconditionError
from rackwise.limits import MAX_OVER_SHARE_GRACE_SECONDS
from rackwise.runtime.messages import copy_of
from rackwise.runtime.timing.clock import NS_PER_SECOND
from rackwise.v1 import allocation_pb2 as pb
from rackwise_scheduler.planner import lack_of_trust
from rackwise_scheduler.spec.job_terms import least_tier
from rackwise_scheduler.state import lifecycle
from rackwise_scheduler.state.allocations import PlacedShard
from rackwise_scheduler.state.state import State
from rackwise_scheduler.state.views import require_fresh
from rackwise_scheduler.store.tables import Store
from rackwise_scheduler.writer.allocations import AllocationWriter


def not_active(allocation: pb.Allocation) -> FailedPreconditionError:
    message = f"allocation {allocation.id} is {lifecycle.state_name(allocation)}, not active"
    return FailedPreconditionError(message, reason="NOT_ACTIVE")


@dataclass(frozen=True, slots=True)
class ShardWriter:
    """Records that a node has claimed, capped, run or reset its shard. Each step writes that shard alone."""

    _store: Store
    _state: State
    _allocations: AllocationWriter

    def claim(self, placed: PlacedShard) -> PlacedShard:
        allocation = placed.allocation
        if allocation.state != pb.ALLOCATION_STATE_ACTIVE:
            raise not_active(allocation)
        if allocation.adopted:
            raise FailedPreconditionError(f"allocation {allocation.id} is adopted, so its node never touches it")
        if tier := least_tier(allocation.job, self._state.sharing.pool(allocation.job.pool)):
            self._require_attested(placed.shard, tier)
        return self.record_claim(placed._replace(allocation=self._allocations.confirm(allocation)))

    def record_claim(self, placed: PlacedShard) -> PlacedShard:
        if placed.shard.state != pb.SHARD_STATE_BOOKED:
            return placed
        shard = copy_of(placed.shard)
        shard.state = pb.SHARD_STATE_CLAIMED
        return self._put(placed, shard, "allocation.claimed")

    def record_reset(self, placed: PlacedShard, error: str) -> None:
        key, shard, state = placed.allocation.id, copy_of(placed.shard), self._state
        is_due = placed.allocation.state == pb.ALLOCATION_STATE_RELEASING and shard.state == pb.SHARD_STATE_CLAIMED
        if not is_due or (error and error == shard.reset_error):
            return
        if error or len(state.bookings.holder(key).placements) > 1:
            shard.reset_error, shard.state = error, pb.SHARD_STATE_CLAIMED if error else pb.SHARD_STATE_FREED
            self._put(placed, shard, "allocation.reset_failed" if error else "allocation.reset")
        else:
            released = lifecycle.after_last_reset(state.allocations.latest[key], placed.rank, state.clock.now_ns())
            self._allocations.put(released, "allocation.reset")

    def record_capping(self, placed: PlacedShard) -> None:
        """Only now that the node has set the caps do they lower what is booked."""
        if not placed.shard.caps_pending or placed.shard.state == pb.SHARD_STATE_FREED:
            return
        shard = copy_of(placed.shard)
        for device in shard.devices:
            if device.HasField("power_cap_watts") and device.power_cap_watts < device.power_watts:
                device.granted_power_watts = device.granted_power_watts or device.power_watts
                device.power_was_assumed |= device.power_basis == pb.POWER_BASIS_ASSUMED
                shard.power_watts -= device.power_watts - device.power_cap_watts
                device.power_watts, device.power_basis = device.power_cap_watts, pb.POWER_BASIS_CAPPED
        shard.caps_pending = False
        self._put(placed, shard, "allocation.capped")

    def record_share_use(self, placed: PlacedShard, use: pb.ShareUse, *, must_stop: bool) -> None:
        if placed.shard.state != pb.SHARD_STATE_CLAIMED:
            return
        if use != placed.shard.share_use:
            (shard := copy_of(placed.shard)).share_use.CopyFrom(use)
            self._put(placed, shard, "allocation.over_share" if use.overuse else "allocation.share_reported")
        if must_stop:
            whole = self._state.allocations.latest[placed.allocation.id]
            grace_ns = min(self._state.bookings.grace_ns(whole.job), MAX_OVER_SHARE_GRACE_SECONDS * NS_PER_SECOND)
            self._allocations.evict(whole, pb.END_REASON_OVER_SHARE, use.overuse, grace_ns)

    def record_run(self, placed: PlacedShard, run: pb.ShardRun) -> None:
        shard = copy_of(placed.shard)
        shard.run.CopyFrom(run)
        self._put(
            placed, shard, "allocation.run_ended" if run.state == pb.RUN_STATE_ENDED else "allocation.run_reported"
        )

    def _put(self, placed: PlacedShard, shard: pb.Shard, action: str) -> PlacedShard:
        allocation, journal = placed.allocation, self._store.journal
        progress = pb.ShardProgress(allocation_id=allocation.id, rank=placed.rank, shard=shard)
        progress.tenant, progress.job_id = allocation.job.tenant, allocation.job.id
        progress.shard_count, progress.revision = len(allocation.shards), journal.next_revision
        journal.put(self._store.shards, progress, action)
        return PlacedShard(allocation, placed.rank, shard, progress.revision)

    def _require_attested(self, shard: pb.Shard, tier: int) -> None:
        require_fresh(self._state.views.inventory)
        require_fresh(self._state.views.attestation)
        self._state.views.trust.expire(self._state.clock.now_ns())
        for device in shard.devices:
            if lack := lack_of_trust(self._state.fleet.passes.get(device.uuid), tier):
                raise FailedPreconditionError(f"{device.uuid} {lack}", reason="NOT_ATTESTED")
