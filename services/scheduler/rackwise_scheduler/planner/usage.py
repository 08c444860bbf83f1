"""What is booked, by device UUID and by node name.

It is kept apart from the facts, so a booking outlives any report: of a lost card, a renumbered one, or none yet.
"""

from collections import Counter
from dataclasses import dataclass, field

from rackwise_scheduler.planner.decision import DeviceShare, Placement


@dataclass(slots=True)
class HostUse:
    placements: list[Placement] = field(default_factory=list)
    cpu_milli: int = 0
    host_memory_mib: int = 0
    host_watts: int = 0


@dataclass(slots=True)
class Usage:
    hosts: dict[str, HostUse] = field(default_factory=dict)
    shares: dict[str, list[DeviceShare]] = field(default_factory=dict)
    groups: dict[str, Counter[str]] = field(default_factory=dict)  # Each spread group's shards, by node.

    def add(self, placement: Placement) -> None:
        self._count(placement, 1).placements.append(placement)
        for share in placement.devices:
            self.shares.setdefault(share.uuid, []).append(share)

    def remove(self, placement: Placement) -> None:
        host = self._count(placement, -1)
        host.placements.remove(placement)
        if not host.placements:
            del self.hosts[placement.node]
        for share in placement.devices:
            self.shares[share.uuid].remove(share)
            if not self.shares[share.uuid]:
                del self.shares[share.uuid]

    def _count(self, placement: Placement, sign: int) -> HostUse:
        if group := placement.spread_group:
            members = self.groups.setdefault(group, Counter())
            members += Counter({placement.node: sign})  # Which drops a node whose count is zero.
            if not members:
                del self.groups[group]
        host = self.hosts.get(placement.node) or self.hosts.setdefault(placement.node, HostUse())
        host.cpu_milli += sign * placement.cpu_milli
        host.host_memory_mib += sign * placement.host_memory_mib
        host.host_watts += sign * placement.host_watts
        return host
