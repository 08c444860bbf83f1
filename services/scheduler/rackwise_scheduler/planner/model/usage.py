"""What is booked, by device UUID and by node name.

It is kept apart from the facts, so a booking outlives any report: of a lost card, a renumbered one, or none yet.
"""

from dataclasses import dataclass, field
from typing import TypeVar

from rackwise_scheduler.planner.model.decision import DeviceShare, Placement
from rackwise_scheduler.planner.model.record import record

T = TypeVar("T")


@record
class HostUse:
    """The shards that are booked on one node, with their totals."""

    placements: tuple[Placement, ...] = ()
    cpu_milli: int = 0
    host_memory_mib: int = 0
    host_watts: int = 0


NO_USE = HostUse()


@dataclass(slots=True)
class Usage:
    """Everything that is booked, by node, by device and by spread group.

    A node's or a device's entry is replaced and never changed, which lets a fork share them all.
    """

    hosts: dict[str, HostUse] = field(default_factory=dict)
    shares: dict[str, tuple[DeviceShare, ...]] = field(default_factory=dict)
    groups: dict[str, dict[str, int]] = field(default_factory=dict)  # Each spread group's shards, by node.

    def fork(self) -> "Usage":
        return Usage(self.hosts.copy(), self.shares.copy(), {name: each.copy() for name, each in self.groups.items()})

    def add(self, placement: Placement) -> None:
        host, shares = self.hosts.get(placement.node, NO_USE), self.shares
        self._count(placement, host, (*host.placements, placement), 1)
        for share in placement.devices:
            shares[share.uuid] = (*shares.get(share.uuid, ()), share)

    def remove(self, placement: Placement) -> None:
        host, shares = self.hosts[placement.node], self.shares
        self._count(placement, host, _without(host.placements, placement), -1)
        for share in placement.devices:
            if others := _without(shares[share.uuid], share):
                shares[share.uuid] = others
            else:
                del shares[share.uuid]

    def _count(self, placement: Placement, host: HostUse, placements: tuple[Placement, ...], sign: int) -> None:
        node = placement.node
        if group := placement.spread_group:
            members = self.groups.setdefault(group, {})
            if count := members.pop(node, 0) + sign:
                members[node] = count
            elif not members:
                del self.groups[group]
        if not placements:
            del self.hosts[node]
            return
        self.hosts[node] = HostUse(
            placements,
            host.cpu_milli + sign * placement.cpu_milli,
            host.host_memory_mib + sign * placement.host_memory_mib,
            host.host_watts + sign * placement.host_watts,
        )


def _without(items: tuple[T, ...], gone: T) -> tuple[T, ...]:
    """It is nearly always the very object, and comparing two records for equality is slow."""
    for index, item in enumerate(items):
        if item is gone:
            return items[:index] + items[index + 1 :]
    return _without(items, items[items.index(gone)])
