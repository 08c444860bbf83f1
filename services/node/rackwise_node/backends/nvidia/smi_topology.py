"""Parses the matrix of `nvidia-smi topo -m`."""

import re
from collections.abc import Sequence
from dataclasses import replace

from rackwise_node.backends.facts import DeviceFacts, Link, LinkKind
from rackwise_node.backends.tool_output import OutputError

_ESCAPE = re.compile(r"\x1b\[[0-9;]*m")
_GPU = re.compile(r"GPU[0-9]+")
_NVLINKS = re.compile(r"NV([0-9]{1,3})")
_PCIE_PATHS = {
    "PIX": LinkKind.PCIE_SWITCH,
    "PXB": LinkKind.PCIE_SWITCHES,
    "PHB": LinkKind.HOST_BRIDGE,
    "NODE": LinkKind.NUMA_NODE,
    "SYS": LinkKind.SYSTEM,
    "SOC": LinkKind.SYSTEM,  # Its name on old drivers.
}


def with_topology(devices: Sequence[DeviceFacts], output: str) -> tuple[DeviceFacts, ...]:
    """Add links and NUMA nodes to the devices, which must be in nvidia-smi's own order."""
    lines = [line.split() for line in _ESCAPE.sub("", output).splitlines()]
    table = [words for words in lines if words and _GPU.fullmatch(words[0])]
    rows = [words[1:] for words in table[1:]]
    if len(rows) != len(devices) or any(
        len(row) < len(rows) or row[position] != "X" for position, row in enumerate(rows)
    ):
        raise OutputError(f"it is not a matrix of {len(devices)} GPUs")
    has_numa = bool(table) and "NUMA Affinity" in " ".join(table[0])
    return tuple(
        replace(device, links=_links(row, devices), numa_node=_numa_node(row) if has_numa else None)
        for device, row in zip(devices, rows, strict=True)
    )


def _links(row: list[str], devices: Sequence[DeviceFacts]) -> tuple[Link, ...]:
    links = []
    for peer, path in zip(devices, row, strict=False):  # The row goes on to network cards.
        if nvlinks := _NVLINKS.fullmatch(path):
            links.append(Link(peer.uuid, LinkKind.DIRECT, int(nvlinks[1])))
        elif path in _PCIE_PATHS:
            links.append(Link(peer.uuid, _PCIE_PATHS[path]))
    return tuple(links)


def _numa_node(row: list[str]) -> int | None:
    """After the paths come the CPUs, then the node. A range of nodes names none."""
    affinities = [word for word in row if word[0].isdigit() or word == "N/A"]
    node = affinities[1] if len(affinities) > 1 else ""
    return int(node) if re.fullmatch(r"[0-9]{1,4}", node) else None
