"""The devices that can be challenged, kept from inventory's changes."""

from dataclasses import dataclass

from rackwise.facts.proofs import Snapshot
from rackwise.snapshots import snapshot_of
from rackwise.v1.device_pb2 import DEVICE_STATE_PRESENT
from rackwise.v1.inventory_pb2 import NODE_STATE_RETIRED, Node


@dataclass(frozen=True, slots=True)
class Subject:
    snapshot: Snapshot
    digest: bytes


class Subjects:
    def __init__(self) -> None:
        self.by_node: dict[str, list[Subject]] = {}
        self.by_uuid: dict[str, Subject] = {}

    def apply(self, before: Node | None, after: Node | None) -> None:
        for subject in self.by_node.pop(before.name, ()) if before else ():
            if self.by_uuid.get(subject.snapshot.uuid) is subject:  # It may have moved to another node.
                del self.by_uuid[subject.snapshot.uuid]
        if after is not None and after.state != NODE_STATE_RETIRED:
            snapshots = [snapshot_of(after, device) for device in after.devices if device.state == DEVICE_STATE_PRESENT]
            self.by_node[after.name] = [Subject(snapshot, snapshot.digest()) for snapshot in snapshots]
            self.by_uuid |= {subject.snapshot.uuid: subject for subject in self.by_node[after.name]}
