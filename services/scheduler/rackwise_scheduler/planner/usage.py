"""What is booked, by device UUID and by node name.

It is kept apart from the facts, so a booking outlives any report: of a lost card, a renumbered one, or none yet.
"""

from dataclasses import dataclass, field

from rackwise_scheduler.planner.decision import DeviceShare, Placement


@dataclass(slots=True)
class HostUse:
    shards: int = 0
    cpu_milli: int = 0
    host_memory_mib: int = 0


@dataclass(slots=True)
class Usage:
    hosts: dict[str, HostUse] = field(default_factory=dict)
    shares: dict[str, list[DeviceShare]] = field(default_factory=dict)

    def add(self, placement: Placement) -> None:
        self._count(placement, 1)
        for share in placement.devices:
            self.shares.setdefault(share.uuid, []).append(share)

    def remove(self, placement: Placement) -> None:
        self._count(placement, -1)
        for share in placement.devices:
            self.shares[share.uuid].remove(share)
            if not self.shares[share.uuid]:
                del self.shares[share.uuid]

    def _count(self, placement: Placement, sign: int) -> None:
        host = self.hosts.setdefault(placement.node, HostUse())
        host.shards += sign
        host.cpu_milli += sign * placement.cpu_milli
        host.host_memory_mib += sign * placement.host_memory_mib
        if not host.shards:
            del self.hosts[placement.node]
