"""Sets a shard's power caps, and restores its cards' own limits."""

from dataclasses import dataclass

from rackwise.errors import FailedPreconditionError
from rackwise.v1.allocation_pb2 import DeviceGrant
from rackwise.v1.assignment_pb2 import AssignedShard
from rackwise_node.hardware.power_limits import PowerLimits
from rackwise_node.monitor.card import Card
from rackwise_node.monitor.monitor import Monitor
from rackwise_node.runner.hooks.hook import Hook, reset_each_card
from rackwise_node.runner.shard import Prepared, Shard


@dataclass(frozen=True, slots=True)
class PowerHook(Hook):
    """Holds a shard's cards to the watts that were booked for them."""

    name = "power"
    is_hardware = True

    limits: PowerLimits
    monitor: Monitor

    def applies(self, prepared: Prepared) -> bool:
        return any(grant.power_cap_watts for grant in prepared.assigned.shard.devices)

    async def run(self, shard: Shard, prepared: Prepared) -> None:
        await self.limits.correct()
        if why := self.limits.why_uncapped(prepared.assigned.shard):
            raise FailedPreconditionError(why, reason="DEVICE_FAILED")

    async def undo(self, shard: Shard, assigned: AssignedShard) -> None:
        async def restore(_grant: DeviceGrant, card: Card) -> None:
            await self.limits.restore(card)

        await reset_each_card(
            shard, (grant for grant in assigned.shard.devices if grant.power_cap_watts), self.monitor, restore
        )
