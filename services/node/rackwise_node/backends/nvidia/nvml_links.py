"""The paths between the cards of a host, from NVML."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

import pynvml

from rackwise_node.backends.device_ids import pci_address
from rackwise_node.backends.facts import DeviceFacts, Link, LinkKind
from rackwise_node.backends.interface import DeviceLostError
from rackwise_node.backends.nvidia.nvml_calls import Handle, if_known

_PCIE_PATHS = {
    pynvml.NVML_TOPOLOGY_INTERNAL: LinkKind.PCIE_SWITCH,  # Two GPUs on one board share its switch.
    pynvml.NVML_TOPOLOGY_SINGLE: LinkKind.PCIE_SWITCH,
    pynvml.NVML_TOPOLOGY_MULTIPLE: LinkKind.PCIE_SWITCHES,
    pynvml.NVML_TOPOLOGY_HOSTBRIDGE: LinkKind.HOST_BRIDGE,
    pynvml.NVML_TOPOLOGY_NODE: LinkKind.NUMA_NODE,
    pynvml.NVML_TOPOLOGY_SYSTEM: LinkKind.SYSTEM,
}


@dataclass(frozen=True, slots=True)
class NvLinks:
    """Where a card's active NVLinks end."""

    to_switches: int
    to_address: Counter[str]


@dataclass(frozen=True, slots=True)
class Card:
    handle: Handle
    facts: DeviceFacts
    nvlinks: NvLinks
    minor_number: int | None


def read_nvlinks(handle: Handle) -> NvLinks:
    to_switches = 0
    to_address: Counter[str] = Counter()
    for link in range(pynvml.NVML_NVLINK_MAX_LINKS):
        if if_known(pynvml.nvmlDeviceGetNvLinkState, handle, link) != pynvml.NVML_FEATURE_ENABLED:
            continue
        far_end = if_known(pynvml.nvmlDeviceGetNvLinkRemoteDeviceType, handle, link)
        if far_end == pynvml.NVML_NVLINK_DEVICE_TYPE_SWITCH:
            to_switches += 1
        elif pci := if_known(pynvml.nvmlDeviceGetNvLinkRemotePciInfo, handle, link):
            to_address[pci_address(pci.busId)] += 1
    del to_address[""]
    return NvLinks(to_switches, to_address)


def link_between(card: Card, peer: Card) -> Link | None:
    lanes = card.nvlinks.to_address[peer.facts.pci_address]
    lanes += min(card.nvlinks.to_switches, peer.nvlinks.to_switches)
    if lanes:
        return Link(peer.facts.uuid, LinkKind.DIRECT, lanes)
    with suppress(DeviceLostError):  # It may be the peer that has just gone.
        level = if_known(pynvml.nvmlDeviceGetTopologyCommonAncestor, card.handle, peer.handle)
        if level in _PCIE_PATHS:
            return Link(peer.facts.uuid, _PCIE_PATHS[level])
    return None
