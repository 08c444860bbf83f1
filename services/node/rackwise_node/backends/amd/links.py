"""Links between AMD cards, from the link types that both tools print."""

from collections.abc import Mapping
from dataclasses import replace

from rackwise_node.backends.facts import DeviceFacts, Link, LinkKind


def with_links(devices: Mapping[int, DeviceFacts], link_types: Mapping[frozenset[int], str]) -> dict[int, DeviceFacts]:
    """Both are keyed by the tool's own device numbers."""
    linked = {}
    for index, device in devices.items():
        links = (
            _link(device, peer, link_types.get(frozenset((index, peer_index)), ""))
            for peer_index, peer in devices.items()
            if peer_index != index
        )
        linked[index] = replace(device, links=tuple(link for link in links if link))
    return linked


def _link(device: DeviceFacts, peer: DeviceFacts, link_type: str) -> Link | None:
    """The tools count neither xGMI links nor PCIe switches, so this claims the least that is certain."""
    if link_type.upper() == "XGMI":
        return Link(peer.uuid, LinkKind.DIRECT, lanes=1)
    if link_type.upper() != "PCIE" or device.numa_node is None or peer.numa_node is None:
        return None
    return Link(peer.uuid, LinkKind.NUMA_NODE if device.numa_node == peer.numa_node else LinkKind.SYSTEM)
