"""The device nodes through which a process on the host uses an AMD card."""

from contextlib import suppress
from pathlib import Path

from rackwise_node.backends.amd.visibility import KFD_NODES
from rackwise_node.backends.handover import HostNodes
from rackwise_node.cgroups import device_numbers
from rackwise_node.cgroups.device_numbers import DeviceNumber

_DRM_MAJOR = 226


def host_nodes(pci_address: str, root: Path) -> HostNodes:
    """All cards share kfd, whose driver shows a process only those whose render nodes its control group allows."""
    own = set(device_numbers.of_pci_device(root, pci_address))
    # A partition is no PCI device, so only the driver's topology has its render node.
    for properties in (root / KFD_NODES.relative_to("/")).glob("*/properties"):
        with suppress(OSError, KeyError, ValueError):
            values = {name: int(value) for name, value in map(str.split, properties.read_text().splitlines())}
            if values["drm_render_minor"] > 0 and _address(values["domain"], values["location_id"]) == pci_address:
                own.add(DeviceNumber(_DRM_MAJOR, values["drm_render_minor"]))
    return HostNodes(frozenset(own), device_numbers.matching(root, ["/dev/kfd"]))


def _address(domain: int, location: int) -> str:
    return f"{domain:04x}:{location >> 8 & 0xFF:02x}:{location >> 3 & 0x1F:02x}.{location & 7}"
