"""What operators have set offline in each node, which the node's repairs must leave alone."""

from collections.abc import Callable

from rackwise.runtime.watch.mirror import Mirror
from rackwise.v1.inventory_pb2 import Node
from rackwise.v1.maintenance_pb2 import OfflineMark
from rackwise_scheduler.planner import Fleet
from rackwise_scheduler.state.records import Records
from rackwise_scheduler.store.tables import mark_key


class OfflineHardware:
    """The committed offline marks, by node."""

    def __init__(self, marks: Records[OfflineMark], nodes: Mirror[Node], fleet: Fleet) -> None:
        self.on_change: Callable[[str], None] = lambda _: None
        """It is given the name of each node for which an answer may have changed."""
        self._marks, self._fleet = marks, fleet
        self._nodes: set[str] = set()
        self._devices: set[str] = set()
        self._told: dict[str, list[str] | None] = {}  # None for a node whose devices were not known.
        marks.observe_commits(self._apply_mark)
        nodes.observe(self._apply_node)

    def of(self, node: str) -> tuple[bool, list[str]]:
        """Whether the node must count as offline, and its offline devices."""
        devices = self._devices_of(node)
        if devices == []:
            self._told.pop(node, None)
        else:
            self._told[node] = devices
        return node in self._nodes or devices is None, devices or []

    def _devices_of(self, node: str) -> list[str] | None:
        if not self._devices:
            return []
        if (row := self._fleet.row_of.get(node)) is None:
            return None
        return [each.uuid for each in self._fleet.nodes[row].devices if each.uuid in self._devices and not each.retired]

    def _apply_mark(self, _before: OfflineMark | None, mark: OfflineMark) -> None:
        targets, target = (self._nodes, mark.node) if mark.node else (self._devices, mark.device_uuid)
        (targets.add if mark_key(mark) in self._marks.committed else targets.discard)(target)
        if mark.node:
            self.on_change(mark.node)
        elif place := self._fleet.slot_of.get(target):
            self.on_change(self._fleet.nodes[place[0]].name)

    def _apply_node(self, _before: Node | None, node: Node | None) -> None:
        if node is not None and self._devices_of(node.name) != self._told.get(node.name, []):
            self.on_change(node.name)
