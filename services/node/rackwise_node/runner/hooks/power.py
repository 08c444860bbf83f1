"""Sets a shard's power caps, and restores its cards' own limits."""

from dataclasses import dataclass

from rackwise.errors import FailedPreconditionError, UnavailableError
from rackwise.v1.allocation_pb2 import POWER_BASIS_SHARED, DeviceGrant
from rackwise.v1.assignment_pb2 import AssignedShard
from rackwise.v1.job_pb2 import SHARING_MODE_EXCLUSIVE
from rackwise_node.assignment.holdings import Holdings
from rackwise_node.hardware.power_limits import PowerLimits
from rackwise_node.monitor.card import Card
from rackwise_node.monitor.monitor import Monitor
from rackwise_node.runner.hooks.hook import Hook, reset_each_card
from rackwise_node.runner.shard import Prepared, Shard

_ORDER_SECONDS = 5.0


@dataclass(frozen=True, slots=True)
class PowerHook(Hook):
    """Holds a shard's cards to the watts that were booked for them."""

    name = "power"
    is_hardware = True

    holdings: Holdings
    limits: PowerLimits
    monitor: Monitor

    def applies(self, prepared: Prepared) -> bool:
        shared = self.limits.shared.ordered.watts
        return any(
            grant.power_cap_watts or grant.power_basis == POWER_BASIS_SHARED or grant.uuid in shared
            for grant in prepared.assigned.shard.devices
        )

    async def run(self, shard: Shard, prepared: Prepared) -> None:
        assigned, pulse = prepared.assigned, self.holdings.pulse
        await pulse.until(lambda: not self._why_early(assigned), _ORDER_SECONDS)
        if why := self._why_early(assigned):
            raise UnavailableError(why, reason="AWAITING_POWER")
        await self.limits.correct()
        if self.limits.why_uncapped(assigned.shard) and self.limits.unset():
            # The scheduler books what such a card has, if its budgets can make room for that.
            await pulse.until(lambda: not self.limits.why_uncapped(assigned.shard), _ORDER_SECONDS)
        if why := self.limits.why_uncapped(assigned.shard):
            raise FailedPreconditionError(why, reason="DEVICE_FAILED")

    async def undo(self, shard: Shard, assigned: AssignedShard) -> None:
        async def restore(_grant: DeviceGrant, card: Card) -> None:
            await self.limits.restore(card)

        await reset_each_card(
            shard, (grant for grant in assigned.shard.devices if grant.power_cap_watts), self.monitor, restore
        )

    def _why_early(self, assigned: AssignedShard) -> str:
        """A job's own minimum is never gone under, so it waits until others have given those watts back."""
        shared, job = self.limits.shared, assigned.job
        for grant in (each for each in assigned.shard.devices if each.power_basis == POWER_BASIS_SHARED):
            if not (watts := max(shared.ordered.watts.get(grant.uuid, 0), shared.tolerated_watts.get(grant.uuid, 0))):
                return f"the scheduler has not yet ordered a power limit for {grant.uuid}"
            insists = grant.mode == SHARING_MODE_EXCLUSIVE and (job.min_gpu_watts or job.full_power)
            if insists and watts < grant.power_watts:
                return f"{grant.uuid} has {watts} W so far, and the job needs {grant.power_watts} W"
        return ""
