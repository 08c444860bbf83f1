"""What Linux knows about a PCI device, for the facts that a vendor's tool leaves out."""

from dataclasses import replace
from pathlib import Path

from rackwise_node.backends.facts import DeviceFacts

PCI_DEVICES = Path("/sys/bus/pci/devices")


def with_numa_node(device: DeviceFacts, pci_devices: Path = PCI_DEVICES) -> DeviceFacts:
    if device.numa_node is not None or not device.pci_address:
        return device
    try:
        node = int((pci_devices / device.pci_address / "numa_node").read_text())
    except (OSError, ValueError):
        return device
    return replace(device, numa_node=node) if node >= 0 else device
