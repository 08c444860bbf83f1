"""Parses the JSON of `xpu-smi discovery`, `topology -m` and `stats`."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from statistics import fmean

from rackwise_node.backends.device_ids import pci_address, with_stable_ids
from rackwise_node.backends.facts import DeviceFacts, Link, LinkKind, Sample
from rackwise_node.backends.tool_output import (
    OutputError,
    fields,
    first_known,
    items,
    load_json,
    mebibytes,
    number,
    text,
    whole,
)

_PATHS = {  # Best first.
    "XL": LinkKind.DIRECT,
    "PIX": LinkKind.PCIE_SWITCH,
    "PXB": LinkKind.PCIE_SWITCHES,
    "PHB": LinkKind.HOST_BRIDGE,
    "NODE": LinkKind.NUMA_NODE,
    "SYS": LinkKind.SYSTEM,
}


def is_xpu_smi(document: object) -> bool:
    entries = map(fields, items(document) or [document])
    return "device_list" in fields(document) or any("pci_bdf_address" in entry for entry in entries)


def parse_facts(output: str, host: str) -> dict[int, DeviceFacts]:
    """The list of all devices, or the details of one. By xpu-smi's device id."""
    document = _load(output)
    listed = fields(document).get("device_list", document)
    entries = [] if listed is None else list(map(fields, listed if isinstance(listed, list) else [listed]))
    if not all(entry.keys() & {"device_name", "pci_bdf_address"} for entry in entries):
        raise OutputError("it is not the output of `xpu-smi discovery`")
    # Virtual functions are parts of a listed card, except in a virtual machine, which has only those.
    entries = [entry for entry in entries if entry.get("device_function_type") != "virtual"] or entries
    device_ids = [whole(entry.get("device_id")) for entry in entries]
    indexes = [position if known is None else known for position, known in enumerate(device_ids)]
    if len(set(indexes)) != len(indexes):
        raise OutputError("two devices have the same device_id")
    return dict(zip(indexes, with_stable_ids([_facts(entry) for entry in entries], host), strict=True))


def with_topology(devices: Mapping[int, DeviceFacts], output: str) -> dict[int, DeviceFacts]:
    """Add links. The matrix is of tiles, so two cards get the best path between any two of theirs."""
    paths: dict[tuple[int | None, int | None], list[str]] = defaultdict(list)
    for entry in map(fields, items(fields(_load(output)).get("topo_list"))):
        ends = whole(entry.get("local_device_id")), whole(entry.get("remote_device_id"))
        paths[ends].append(text(entry.get("link_type")))
    linked = {}
    for index, device in devices.items():
        links = []
        for peer_index, peer in devices.items():
            between = paths[index, peer_index]
            if peer_index != index and (best := next((path for path in _PATHS if path in between), None)):
                links.append(Link(peer.uuid, _PATHS[best], lanes=between.count("XL")))
        linked[index] = replace(device, links=tuple(links))
    return linked


def parse_sample(output: str) -> Sample:
    document = _load(output)
    stats = fields(next(iter(items(document)), document))
    if not stats.keys() & {"device_id", "device_index", "device_level", "tile_level", "pci_bdf"}:
        raise OutputError("it is not the output of `xpu-smi stats`")
    return Sample(
        temperature_celsius=_reading(stats, "GPU_CORE_TEMPERATURE", "temperature", "gpu_core_celsius", max),
        utilization_percent=_reading(stats, "GPU_UTILIZATION", "utilization", "gpu_percent", fmean),
        memory_used_mib=_reading(stats, "MEMORY_USED", "memory", "used_mib", sum),
        power_watts=_reading(stats, "POWER", "power", "gpu_power_w", sum),
    )


def _load(output: str) -> object:
    document = load_json(output)
    if error := text(fields(document).get("error")):
        raise OutputError(f"it reports an error: {error}")
    return document


def _facts(entry: Mapping[str, object]) -> DeviceFacts:
    memory_mib = first_known(
        mebibytes(entry.get("memory_physical_size_byte"), bare_unit="B"),
        mebibytes(entry.get("memory_physical_size"), bare_unit="MiB"),
    )
    return DeviceFacts(
        uuid=text(entry.get("uuid")),
        vendor="intel",
        model=text(entry.get("device_name")),
        memory_mib=memory_mib or None,
        compute_units=whole(entry.get("number_of_eus")) or None,
        pci_address=pci_address(text(entry.get("pci_bdf_address"))),
        driver_version=text(entry.get("driver_version")),
    )


def _reading(
    stats: Mapping[str, object], metric: str, section: str, key: str, combine: Callable[[list[float]], float]
) -> int | None:
    """The whole card's value, or else its tiles' combined. Releases name it by `metric` or by `key`."""

    def listed(metrics: object) -> list[object]:
        named = f"XPUM_STATS_{metric}"
        return [each.get("value") for each in map(fields, items(metrics)) if each.get("metrics_type") == named]

    of_card = listed(stats.get("device_level"))
    of_tiles = [each for tile in items(stats.get("tile_level")) for each in listed(fields(tile).get("data_list"))]
    by_key = [
        fields(tile).get("current", tile)
        for name, tile in fields(fields(stats.get(section)).get(key)).items()
        if name.startswith("tile")
    ]
    for values in (of_card, of_tiles, by_key):
        if known := [value for value in map(number, values) if value is not None]:
            return whole(combine(known))
    return None
