"""Private. The facts that a proof covers, taken from the messages of the contract."""

from sys import intern

from rackwise.facts.proofs import Snapshot
from rackwise.v1.device_pb2 import Device
from rackwise.v1.inventory_pb2 import Node


def snapshot_of(node: Node, device: Device) -> Snapshot:
    return Snapshot(
        node=intern(node.name),
        boot_id=intern(node.boot_id),
        uuid=intern(device.uuid),
        vendor=intern(device.vendor),
        model=intern(device.model),
        memory_mib=device.memory_mib if device.HasField("memory_mib") else None,
        driver_version=intern(device.driver_version),
        simulated=device.simulated,
    )
