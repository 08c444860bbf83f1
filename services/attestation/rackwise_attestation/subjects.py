"""The devices that can be challenged, kept from inventory's changes."""

from rackwise.facts.proofs import Snapshot
from rackwise.runtime.snapshots import snapshot_of
from rackwise.v1.device_pb2 import DEVICE_STATE_PRESENT
from rackwise.v1.inventory_pb2 import NODE_STATE_RETIRED, Node


class Subjects:
    def __init__(self) -> None:
        self.by_node: dict[str, list[tuple[Snapshot, bytes]]] = {}
        """Each device's snapshot, with its digest."""

    def apply(self, before: Node | None, after: Node | None) -> None:
        if before is not None:
            self.by_node.pop(before.name, None)
        if after is not None and after.state != NODE_STATE_RETIRED:
            snapshots = [snapshot_of(after, device) for device in after.devices if device.state == DEVICE_STATE_PRESENT]
            self.by_node[after.name] = [(snapshot, snapshot.digest()) for snapshot in snapshots]
