"""Which nodes are in each domain, and which devices in each node, kept from inventory's changes."""

from sys import intern

from rackwise.facts.domains import domains_of
from rackwise.v1.inventory_pb2 import HOST_DRAW_BASIS_ESTIMATED, NODE_STATE_RETIRED, Node


class Membership:
    def __init__(self) -> None:
        self.nodes_in: dict[str, set[str]] = {}
        self.domains_of: dict[str, tuple[str, ...]] = {}
        self.devices_in: dict[str, tuple[str, ...]] = {}
        self.node_of: dict[str, str] = {}
        self.estimated_watts: dict[str, int] = {}
        """By node, for those whose own draw is an estimate."""
        self.cappable: set[str] = set()
        """The nodes that can lower the power limit of some card."""
        self._renamed_to: dict[str, str] = {}

    def present_name(self, node: str) -> str:
        return self._renamed_to.get(node, node)

    def apply(self, before: Node | None, after: Node | None) -> None:
        if before is not None:
            for domain in self.domains_of.pop(before.name):
                self.nodes_in[domain].remove(before.name)
                if not self.nodes_in[domain]:
                    del self.nodes_in[domain]
            for uuid in self.devices_in.pop(before.name):
                if self.node_of.get(uuid) == before.name:
                    del self.node_of[uuid]
            for former in before.former_names:
                if self._renamed_to.get(former) == before.name:
                    del self._renamed_to[former]
            self.estimated_watts.pop(before.name, None)
            self.cappable.discard(before.name)
        if after is not None:
            name = after.name
            self.domains_of[name] = () if after.state == NODE_STATE_RETIRED else domains_of(after.labels)
            self.devices_in[name] = tuple(intern(device.uuid) for device in after.devices)
            self.node_of.update(dict.fromkeys(self.devices_in[name], name))
            self._renamed_to.update(dict.fromkeys(after.former_names, name))
            if after.idle_watts_basis == HOST_DRAW_BASIS_ESTIMATED:
                self.estimated_watts[name] = after.idle_watts
            if any(device.power_cappable for device in after.devices):
                self.cappable.add(name)
            for domain in self.domains_of[name]:
                self.nodes_in.setdefault(domain, set()).add(name)
