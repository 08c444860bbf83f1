"""Binds a shard's cards to vfio-pci for a virtual machine, and binds them back."""

from dataclasses import dataclass

from rackwise.v1.allocation_pb2 import DeviceGrant
from rackwise.v1.assignment_pb2 import AssignedShard
from rackwise_node.hardware.passthrough import Passthrough
from rackwise_node.monitor.card import Card
from rackwise_node.monitor.monitor import Monitor
from rackwise_node.runner.hooks.hook import Hook, reset_each_card
from rackwise_node.runner.journal import Kind
from rackwise_node.runner.shard import Prepared, Shard


@dataclass(frozen=True, slots=True)
class VfioHook(Hook):
    """Takes a virtual machine's cards from their own driver."""

    name = "vfio"
    is_hardware = True

    passthrough: Passthrough
    monitor: Monitor

    def applies(self, prepared: Prepared) -> bool:
        return prepared.workload.kind == Kind.VM

    async def run(self, shard: Shard, prepared: Prepared) -> None:
        await self.passthrough.bind(shard.id, self.passthrough.plan(prepared.assigned.shard))

    async def undo(self, shard: Shard, assigned: AssignedShard) -> None:
        async def take_back(grant: DeviceGrant, _card: Card) -> None:
            await self.passthrough.take_back(grant.uuid)

        own = [grant for grant in assigned.shard.devices if self.passthrough.holder_of(grant.uuid) == shard.id]
        await reset_each_card(shard, own, self.monitor, take_back)
