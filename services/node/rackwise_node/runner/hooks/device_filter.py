"""Lets a job's processes open only the devices that it was granted."""

import asyncio
from dataclasses import dataclass

from rackwise.errors import FailedPreconditionError
from rackwise_node.cgroups import device_filter
from rackwise_node.cgroups.tree import GroupTree
from rackwise_node.hardware.device_access import device_rules
from rackwise_node.monitor.monitor import Monitor
from rackwise_node.runner.hooks.hook import Hook
from rackwise_node.runner.journal import Kind
from rackwise_node.runner.shard import Prepared, Shard
from rackwise_node.settings import NodeSettings


@dataclass(frozen=True, slots=True)
class DeviceFilterHook(Hook):
    """Attaches a device filter to a job's control group, or replaces it. The filter goes with the group."""

    name = "device-filter"

    settings: NodeSettings
    monitor: Monitor
    tree: GroupTree

    def applies(self, prepared: Prepared) -> bool:
        # A container has its engine's filter. A job may start a virtual machine, whose cards then have other nodes.
        return prepared.workload.kind in (Kind.LOCAL, Kind.COMMAND, Kind.VM) and self.tree.root is not None

    async def run(self, shard: Shard, prepared: Prepared) -> None:
        if (group := shard.group) is None:
            return
        granted, handed_over, cards = prepared.assigned.shard, prepared.needs.device_nodes, dict(self.monitor.cards)
        rules = await asyncio.to_thread(device_rules, granted, handed_over, cards, self.settings)
        try:
            device_filter.attach(group.path, rules)
        except OSError as error:
            raise FailedPreconditionError(f"cannot attach the job's device filter: {error.strerror}") from None
