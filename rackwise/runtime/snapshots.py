"""The facts that a proof covers, taken from the messages of the contract."""

from rackwise.facts.proofs import Snapshot
from rackwise.v1.device_pb2 import Device
from rackwise.v1.inventory_pb2 import Node


def snapshot_of(node: Node, device: Device) -> Snapshot:
    return Snapshot(
        node=node.name,
        boot_id=node.boot_id,
        uuid=device.uuid,
        vendor=device.vendor,
        model=device.model,
        memory_mib=device.memory_mib if device.HasField("memory_mib") else None,
        driver_version=device.driver_version,
        simulated=device.simulated,
    )
